//! Recognises an engine's series on a page.

use std::sync::LazyLock;

use crate::catalog::engine::{ENGINES, Quirk, Role, spellings};
use crate::parse::exposition;
use crate::parse::identity::LabelSet;

/// One series of one engine.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// A position in the catalogue's table, or `None` where a pod's annotation names the series.
    pub(in crate::parse) engine: Option<usize>,
    pub(in crate::parse) role: Role,
    pub name: String,
    labels: Vec<(String, String)>,
}

impl Pattern {
    /// The series of all known engines.
    pub fn known() -> &'static [Self] {
        static KNOWN: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
            let mut patterns = Vec::new();
            for (position, engine) in ENGINES.iter().enumerate() {
                for (role, text) in engine.series {
                    let pattern = |text: String| Pattern::new(Some(position), *role, &text);
                    patterns.extend(spellings(text).into_iter().filter_map(pattern));
                }
            }
            patterns
        });
        &KNOWN
    }

    pub(in crate::parse) fn is_known_name(name: &[u8]) -> bool {
        static NAMES: LazyLock<foldhash::HashSet<&[u8]>> =
            LazyLock::new(|| Pattern::known().iter().map(|it| it.name.as_bytes()).collect());
        NAMES.contains(name)
    }

    pub fn quirk(&self) -> Option<Quirk> {
        ENGINES[self.engine?].quirk
    }

    pub(crate) fn annotated(role: Role, text: &str) -> Option<Self> {
        Self::new(None, role, text)
    }

    /// Takes `name` or `name{label="value"}`.
    fn new(engine: Option<usize>, role: Role, text: &str) -> Option<Self> {
        let line = format!("{text} 0");
        let (_, series) = exposition::parse(line.as_bytes()).next()?;
        let series = series.ok().filter(|series| series.timestamp.is_none())?;
        let labels = series.labels().map(|(name, value)| (name.to_owned(), value.into_owned()));
        Some(Self { engine, role, name: series.name.to_owned(), labels: labels.collect() })
    }

    pub(in crate::parse) fn engine_name(&self) -> &'static str {
        self.engine.map_or("the annotated server", |position| ENGINES[position].name)
    }

    pub(in crate::parse) fn matches(&self, labels: &LabelSet<'_>) -> bool {
        self.labels.iter().all(|(name, wanted)| {
            let value = labels.first(&[name]).unwrap_or_default();
            wanted
                .strip_suffix('*')
                .map_or(value.eq_ignore_ascii_case(wanted), |start| value.starts_with(start))
        })
    }
}

//! What was skipped, dropped or doubtful on a page. A hostile page cannot make the list long.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    BrokenLine,
    TooManyNames,
    NoGpus,
    NoPods,
    Dropped,
    Clamped,
    Ratio,
    Unowned,
    Shared,
    NotShares,
    StandsStill,
}

/// The first few warnings on each topic, and a count of them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Warnings(BTreeMap<Topic, (Vec<String>, usize)>);

const KEPT: usize = 20;

impl Warnings {
    pub(crate) fn add(&mut self, topic: Topic, text: impl FnOnce() -> String) {
        let (kept, count) = self.0.entry(topic).or_default();
        *count += 1;
        if kept.len() < KEPT {
            kept.push(text());
        }
    }

    /// Each topic with its first warning and its count.
    pub fn topics(&self) -> impl Iterator<Item = (Topic, &str, usize)> {
        self.0
            .iter()
            .filter_map(|(topic, (kept, count))| Some((*topic, kept.first()?.as_str(), *count)))
    }

    pub fn into_lines(self) -> Vec<String> {
        let lines = |(kept, count): (Vec<String>, usize)| {
            kept.into_iter()
                .chain((count > KEPT).then(|| format!("... and {} more like that", count - KEPT)))
        };
        self.0.into_values().flat_map(lines).collect()
    }
}

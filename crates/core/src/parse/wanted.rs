//! Any one metric of a pod's own page, under the names that prometheus-adapter's usual rules give it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use memchr::memmem;

use super::engine::queues::Place;
use super::exposition::{self, Series};
use super::identity::LabelSet;
use crate::catalog::engine::Role;
use crate::catalog::{Fault, field, is_same_series, role_of};
use crate::selector::Selector;
use crate::text::excerpt;

/// Of one metric on one page.
pub(crate) const SERIES_LIMIT: usize = 2000;
/// Series that differ only in these say the same again, and the highest counts.
const REPEATING_LABELS: [&str; 5] = ["tp_rank", "pp_rank", "moe_ep_rank", "le", "quantile"];
/// For the name that was meant. A comparison costs the square of the length.
const MOST_EDITS: usize = 2;
const NAMES_COMPARED: usize = 500;
const LONGEST_COMPARED: usize = 80;

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub name: String,
    /// What a series' labels must pass.
    pub labels: Selector,
}

/// What one page has of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Finding {
    Lacking {
        closest: Option<String>,
    },
    /// It is there, in no series that the selector picks.
    Unmatched,
    Unusable(&'static str),
    Gauge {
        value: Result<f64, Fault>,
        timestamp: Option<i64>,
    },
    /// By a digest of their labels.
    Counters {
        counts: Result<BTreeMap<u64, f64>, Fault>,
        timestamp: Option<i64>,
    },
}

/// A name that the series may have, and what the page has under it.
struct Candidate<'a> {
    name: String,
    must_count: bool,
    /// As the page has it.
    spelled: Option<&'a str>,
    matching: Vec<Series<'a>>,
}

impl Wanted {
    pub(super) fn find(&self, text: &[u8]) -> Finding {
        let names = self.candidates();
        let position =
            |name: &[u8]| names.iter().position(|it| is_same_series(it.name.as_bytes(), name));
        let mut candidates = self.candidates();
        for (_, line) in exposition::parse_only(text, |name| position(name).is_some()) {
            let Ok(series) = line else { return Finding::Unusable("a line of it is broken") };
            let Some(position) = position(series.name.as_bytes()) else { continue };
            let candidate = &mut candidates[position];
            candidate.spelled = Some(series.name);
            if candidate.matching.len() <= SERIES_LIMIT && self.picks(&series) {
                candidate.matching.push(series);
            }
        }
        let first = candidates.iter().find_map(|candidate| candidate.finding(text));
        first.unwrap_or_else(|| Finding::Lacking { closest: self.closest(text) })
    }

    /// In order of preference.
    fn candidates<'a>(&self) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        let mut add = |name: String, must_count: bool| {
            candidates.push(Candidate { name, must_count, spelled: None, matching: Vec::new() });
        };
        for name in [Some(self.name.as_str()), self.name.strip_suffix("_sum")].into_iter().flatten()
        {
            let stem = name.strip_suffix("_per_second").unwrap_or(name);
            add(name.into(), false);
            add(format!("{stem}_total"), true);
            add(format!("{stem}_seconds_total"), true);
            add(stem.into(), true);
        }
        candidates
    }

    fn picks(&self, series: &Series<'_>) -> bool {
        let labels = LabelSet::of(series);
        self.labels.0.iter().all(|it| it.test.passes(labels.first(&[&it.key])))
    }

    fn closest(&self, text: &[u8]) -> Option<String> {
        if self.name.len() > LONGEST_COMPARED {
            return None;
        }
        let mut last = "";
        let names = exposition::parse(text).filter_map(|(_, line)| Some(line.ok()?.name));
        let names = names.filter(|name| std::mem::replace(&mut last, name) != *name);
        let forms = names.flat_map(|name| match name.strip_suffix("_total") {
            Some(stem) => vec![stem.to_owned(), format!("{stem}_per_second"), name.to_owned()],
            None => vec![name.to_owned()],
        });
        let alike = forms.filter(|form| form.len().abs_diff(self.name.len()) <= MOST_EDITS);
        let edits = |form: &str| {
            strsim::osa_distance(&self.name.replace(':', "_"), &form.replace(':', "_"))
        };
        let near = alike.take(NAMES_COMPARED).map(|form| (edits(&form), form));
        let (_, form) = near.filter(|(edits, _)| (1..=MOST_EDITS).contains(edits)).min()?;
        Some(excerpt(&form))
    }
}

impl Candidate<'_> {
    fn finding(&self, text: &[u8]) -> Option<Finding> {
        let counts = is_counter(self.spelled?, text);
        let timestamp = self.matching.iter().filter_map(|series| series.timestamp).max();
        Some(match self.matching.len() {
            _ if self.must_count && !counts => return None,
            0 => Finding::Unmatched,
            length if length > SERIES_LIMIT => {
                Finding::Unusable("in over 2,000 series; a metric selector can pick fewer")
            }
            _ if counts => Finding::Counters { counts: self.values(), timestamp },
            _ => Finding::Gauge { value: self.gauge(), timestamp },
        })
    }

    /// An engine's own gauges add up as they do with no selector.
    fn gauge(&self) -> Result<f64, Fault> {
        let values = self.values()?;
        let sum: f64 = values.values().sum();
        Ok(if self.role() == Some(Role::KvCache) { sum / values.len() as f64 } else { sum })
    }

    fn role(&self) -> Option<Role> {
        role_of(self.spelled?)
    }

    /// A sum with a bad part would be too low.
    fn values(&self) -> Result<BTreeMap<u64, f64>, Fault> {
        let mut values = BTreeMap::new();
        let is_of_queues = self.role().is_some_and(Role::is_gauge);
        let mut parts = Vec::new();
        for series in &self.matching {
            let labels = LabelSet::of(series);
            let key = if is_of_queues {
                let Place { queue, total, .. } = Place::of(&labels, true, false);
                parts.extend(total.map(|total| (digest(&queue), digest(&total))));
                queue
            } else {
                labels.key(|name| !REPEATING_LABELS.contains(&name))
            };
            let value = field::ON_PAGE.check(series.value)?;
            let highest = values.entry(digest(&key)).or_insert(value);
            *highest = value.max(*highest);
        }
        for (part, total) in parts {
            if values.contains_key(&total) {
                values.remove(&part);
            }
        }
        Ok(values)
    }
}

fn digest(key: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// By the page's word, or else by the name.
fn is_counter(name: &str, text: &[u8]) -> bool {
    let endings = ["_total", "_sum", "_count", "_bucket"];
    let family = endings.iter().find_map(|ending| name.strip_suffix(ending));
    match (type_of(name, text), family.and_then(|family| type_of(family, text))) {
        (Some(b"counter"), _) | (None, Some(b"counter" | b"histogram" | b"summary")) => true,
        (Some(b"gauge" | b"summary"), _) => false,
        _ => name.ends_with("_total") || role_of(name).is_some_and(|role| !role.is_gauge()),
    }
}

fn type_of<'a>(name: &str, text: &'a [u8]) -> Option<&'a [u8]> {
    let head = format!("# TYPE {name} ");
    let rest = &text[memmem::find(text, head.as_bytes())? + head.len()..];
    rest.split(u8::is_ascii_whitespace).next()
}

//! Picks the engines' series from a page, and sorts them by pod.

use std::collections::BTreeMap;

use super::found::Found;
use super::pattern::Pattern;
use super::{EngineReadings, SERIES_LIMIT, add_up};
use crate::catalog::PodKey;
use crate::parse::exposition::Series;
use crate::parse::identity::LabelSet;
use crate::parse::warning::{Topic, Warnings};

/// On a page with more series than this that count, no pod has any readings.
const PAGE_SERIES_LIMIT: usize = 1_500_000;
const POD_LIMIT: usize = 100_000;

pub struct EngineSeries<'a> {
    patterns: &'a [Pattern],
    /// The pod whose own page this is. Its labels then have no say in that.
    own_pod: Option<(&'a str, &'a str)>,
    /// The last line's name, which the next usually shares, and the patterns with that name.
    last_name: &'a str,
    candidates: Vec<&'a Pattern>,
    found: BTreeMap<PodKey, Vec<Found<'a>>>,
    last_bucket: Option<Bucket<'a>>,
    /// Of all pods together.
    count: usize,
}

/// Most lines that count are a histogram's, and differ from the one before only in their bound.
struct Bucket<'a> {
    /// The text of its labels on both sides of that.
    before: &'a str,
    after: &'a str,
    pod: PodKey,
    found: Found<'a>,
}

impl<'a> Bucket<'a> {
    fn new(series: &Series<'a>, pod: &PodKey, found: &Found<'a>) -> Option<Self> {
        let text = series.label_text;
        let start = text.rfind("le=\"")? + 4;
        let end = start + text[start..].find('"')?;
        let is_the_bound = text[start..end].parse() == Ok(found.bound)
            && (start == 4 || text[..start - 4].ends_with(','));
        let (before, after) = (&text[..start], &text[end..]);
        is_the_bound.then(|| Self { before, after, pod: pod.clone(), found: found.clone() })
    }

    fn next(&self, series: &Series<'_>) -> Option<Found<'a>> {
        let bound = series.label_text.strip_prefix(self.before)?.strip_suffix(self.after)?;
        let Series { value, timestamp, .. } = *series;
        Some(Found { bound: bound.parse().ok()?, value, timestamp, ..self.found.clone() })
    }
}

impl<'a> EngineSeries<'a> {
    pub fn new(patterns: &'a [Pattern], own_pod: Option<(&'a str, &'a str)>) -> Self {
        Self {
            patterns,
            own_pod,
            last_name: "",
            candidates: Vec::new(),
            found: BTreeMap::new(),
            last_bucket: None,
            count: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn offer(&mut self, series: &Series<'a>) {
        let limit = if self.own_pod.is_some() { SERIES_LIMIT } else { PAGE_SERIES_LIMIT };
        if self.count > limit || self.found.len() > POD_LIMIT {
            return;
        }
        if series.name != self.last_name {
            self.last_name = series.name;
            self.candidates = self.patterns.iter().filter(|it| it.name == series.name).collect();
            self.last_bucket = None;
        }
        if let Some(last) = &self.last_bucket
            && let Some((found, of_pod)) = last.next(series).zip(self.found.get_mut(&last.pod))
            && of_pod.len() <= SERIES_LIMIT
        {
            of_pod.push(found);
            self.count += 1;
            return;
        }
        for pattern in &self.candidates {
            let labels = LabelSet::of(series);
            if pattern.matches(&labels) {
                let found = Found::new(pattern, series, &labels, self.own_pod.is_none());
                let pod = self.pod_of(&labels);
                if self.candidates.len() == 1 && pattern.name.ends_with("_bucket") {
                    self.last_bucket = Bucket::new(series, &pod, &found);
                }
                let of_pod = self.found.entry(pod).or_default();
                if of_pod.len() <= SERIES_LIMIT {
                    of_pod.push(found);
                    self.count += 1;
                }
            }
        }
    }

    fn pod_of(&self, labels: &LabelSet<'_>) -> PodKey {
        let (namespace, pod) = self.own_pod.or_else(|| labels.scraped_pod()).unwrap_or_default();
        (namespace.to_owned(), pod.to_owned())
    }

    pub(crate) fn finish(self, warnings: &mut Warnings) -> Vec<EngineReadings> {
        if self.count > PAGE_SERIES_LIMIT || self.found.len() > POD_LIMIT {
            warnings.add(Topic::TooManyNames, || {
                format!("dropped the inference servers, which are over {POD_LIMIT} or have over {PAGE_SERIES_LIMIT} series")
            });
            return Vec::new();
        }
        self.found.into_iter().filter_map(|(pod, found)| add_up(pod, found, warnings)).collect()
    }
}

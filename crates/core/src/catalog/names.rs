//! From the name in a request to the metric that it means.

use std::collections::BTreeMap;

use super::field::{self, Field};
use super::metric::{Asked, Metric};
use super::spelling;
use crate::text::excerpt;

/// The name under which a GpuAutoscaler's answer is served.
pub const DESIRED_REPLICAS: &str = "desired_replicas";
const SUM: &str = "_sum";
/// A name that takes more edits than this to be a known one is no misspelling of it.
const MOST_EDITS: usize = 4;
const ALL_NAMES: &str = "; the names are gpu_utilization, gpu_memory_used_mib, requests_running, \
    requests_waiting, requests_in_flight, kv_cache_utilization, DCGM_FI_* and those on a pod's own \
    page, and --alias adds others";

/// The built-in names and the administrator's aliases.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub(super) aliases: BTreeMap<String, Asked>,
    /// Whether another adapter answers HPAs for the names that are not known here.
    forwards: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no metric named \"{name}\"{}", self.hint().as_deref().unwrap_or(ALL_NAMES))]
pub struct UnknownMetric {
    pub name: String,
    /// The name that it is most likely a misspelling of.
    pub closest: Option<String>,
}

impl UnknownMetric {
    pub(super) fn hint(&self) -> Option<String> {
        self.closest.as_ref().map(|name| format!("; did you mean {name}?"))
    }
}

pub fn is_recommendation(name: &str) -> bool {
    split_sum(name).0 == DESIRED_REPLICAS
}

/// The stem, and the suffix `_sum` or "".
fn split_sum(name: &str) -> (&str, &str) {
    name.strip_suffix(SUM).map_or((name, ""), |stem| (stem, SUM))
}

/// An app that is no known engine may count the same under the same name. As with an adapter, an
/// object then has the total of a rate.
fn of_counters(name: &str) -> Option<Asked> {
    let field = field::OF_COUNTERS.iter().find(|field| field.name() == name)?;
    let total = name.ends_with("_per_second");
    Some(Asked { metric: Metric::also_on_page(name, field.clone(), 1.0), total })
}

impl Names {
    pub fn forwarding(self, forwards: bool) -> Self {
        Self { forwards, ..self }
    }

    /// A name that means the same whatever any page has.
    pub fn resolve(&self, name: &str) -> Option<Asked> {
        let as_total = || Some(Asked { total: true, ..self.exact(name.strip_suffix(SUM)?)? });
        self.exact(name).or_else(as_total)
    }

    /// Such a name, or else one that is to be looked for on a pod's own page.
    pub fn resolve_any(&self, name: &str) -> Option<Asked> {
        self.resolve(name).or_else(|| spelling::on_page(name).filter(|_| !is_recommendation(name)))
    }

    fn exact(&self, name: &str) -> Option<Asked> {
        (self.aliases.get(name).cloned())
            .or_else(|| Metric::named(name).map(|metric| Asked { metric, total: false }))
            .or_else(|| of_counters(name))
            .or_else(|| spelling::resolve(name))
    }

    /// Whether it is in the catalogue or an alias. A recording rule's name may only look like one
    /// of DCGM's.
    pub fn knows(&self, name: &str) -> bool {
        let is_alias = [name, split_sum(name).0].iter().any(|it| self.aliases.contains_key(*it));
        let is_listed = |asked: Asked| asked.metric.preferred_field().is_listed();
        is_alias || is_recommendation(name) || self.resolve(name).is_some_and(is_listed)
    }

    /// It goes by the name alone, so it never changes with what is read.
    pub fn is_forwarded(&self, name: &str) -> bool {
        self.forwards && !self.knows(name)
    }

    /// The name as it is spelled here. Clients of the external metrics API send it in lower case.
    pub fn respell(&self, name: &str) -> String {
        let listed = |name: &str| self.listed().find(|known| known.eq_ignore_ascii_case(name));
        let (stem, suffix) = split_sum(name);
        if self.knows(name) {
            name.to_owned()
        } else if let Some(known) = listed(name) {
            known.to_owned()
        } else if let Some(known) = listed(stem) {
            format!("{known}{suffix}")
        } else {
            name.to_owned()
        }
    }

    /// The names to advertise, without their `_sum` forms.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        let fields = field::of_dcgm()
            .flat_map(|(field, aliases)| aliases.iter().copied().chain([field.name()]));
        let built_in = Metric::portable_names().chain(field::OF_COUNTERS.iter().map(Field::name));
        let built_in = built_in.chain(fields).filter(|name| !self.aliases.contains_key(*name));
        built_in.chain(self.aliases.keys().map(String::as_str))
    }

    /// The reason to give for a name that is not found.
    pub fn unknown(&self, name: &str) -> UnknownMetric {
        UnknownMetric { name: excerpt(name), closest: self.closest(name, MOST_EDITS) }
    }

    pub(super) fn closest(&self, name: &str, most_edits: usize) -> Option<String> {
        let (stem, suffix) = split_sum(name);
        let stem = excerpt(stem).to_lowercase();
        let edits = |known: &str| strsim::osa_distance(&stem, &known.to_lowercase());
        let (edits, known) = self.listed().map(|known| (edits(known), known)).min()?;
        (edits <= most_edits).then(|| format!("{known}{suffix}"))
    }
}

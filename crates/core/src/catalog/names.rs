//! From the name in a request to the metric that it means.

use std::collections::BTreeMap;

use super::field;
use super::metric::Metric;
use crate::text::excerpt;

/// The name under which a GpuAutoscaler's answer is served.
pub const DESIRED_REPLICAS: &str = "desired_replicas";
const SUM: &str = "_sum";
/// A name that takes more edits than this to be a known one is no misspelling of it.
const MOST_EDITS: usize = 4;
const ALL_NAMES: &str = "; the names are gpu_utilization, gpu_memory_used_mib, requests_running, \
    requests_waiting, requests_in_flight, kv_cache_utilization and DCGM_FI_*, and --alias adds \
    others";

/// What a name asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    pub metric: Metric,
    /// Over several pods: their total, not the total for each Ready pod.
    pub total: bool,
}

/// The built-in names and the administrator's aliases.
#[derive(Clone, Debug, Default)]
pub struct Names {
    aliases: BTreeMap<String, Asked>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no metric named \"{name}\"{}", self.hint().as_deref().unwrap_or(ALL_NAMES))]
pub struct UnknownMetric {
    pub name: String,
    /// The name that it is most likely a misspelling of.
    pub closest: Option<String>,
}

impl UnknownMetric {
    fn hint(&self) -> Option<String> {
        self.closest.as_ref().map(|name| format!("; did you mean {name}?"))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AliasError {
    #[error(
        "alias \"{0}\" is not of the form NEW=KNOWN, where NEW has only letters, digits and _ : . -"
    )]
    Form(String),
    #[error("alias \"{0}\" already names another metric")]
    Taken(String),
    #[error(
        "an alias points to \"{}\", which is not a metric{}", .0.name, .0.hint().unwrap_or_default()
    )]
    Unknown(UnknownMetric),
}

pub fn is_recommendation(name: &str) -> bool {
    split_sum(name).0 == DESIRED_REPLICAS
}

/// The stem, and the suffix `_sum` or "".
fn split_sum(name: &str) -> (&str, &str) {
    name.strip_suffix(SUM).map_or((name, ""), |stem| (stem, SUM))
}

fn is_valid_alias(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_:.-".contains(c))
}

impl Names {
    /// Takes aliases of the form `NEW=KNOWN`.
    pub fn new<'a>(aliases: impl IntoIterator<Item = &'a str>) -> Result<Self, AliasError> {
        let mut names = Self::default();
        for alias in aliases {
            match alias.split_once('=') {
                Some((new, known)) if is_valid_alias(new) => names.add_alias(new, known)?,
                _ => return Err(AliasError::Form(excerpt(alias))),
            }
        }
        Ok(names)
    }

    fn add_alias(&mut self, new: &str, known: &str) -> Result<(), AliasError> {
        let asked = self.resolve(known).ok_or_else(|| AliasError::Unknown(self.unknown(known)))?;
        // Any DCGM_FI_ name resolves, so only those in the catalogue count as taken.
        let clashes = |taken: Asked| taken != asked && taken.metric.preferred_field().is_listed();
        if self.exact(new).is_some_and(clashes) {
            return Err(AliasError::Taken(new.to_owned()));
        }
        self.aliases.insert(new.to_owned(), asked);
        Ok(())
    }

    pub fn resolve(&self, name: &str) -> Option<Asked> {
        let as_total = || Some(Asked { total: true, ..self.exact(name.strip_suffix(SUM)?)? });
        self.exact(name).or_else(as_total)
    }

    fn exact(&self, name: &str) -> Option<Asked> {
        match self.aliases.get(name) {
            Some(asked) => Some(asked.clone()),
            None => Metric::named(name).map(|metric| Asked { metric, total: false }),
        }
    }

    /// The name as it is spelled here. Clients of the external metrics API send it in lower case.
    pub fn respell(&self, name: &str) -> String {
        let listed = |name: &str| self.listed().find(|known| known.eq_ignore_ascii_case(name));
        let (stem, suffix) = split_sum(name);
        if self.resolve(name).is_some() {
            name.to_owned()
        } else if let Some(known) = listed(name) {
            known.to_owned()
        } else if let Some(known) = listed(stem) {
            format!("{known}{suffix}")
        } else if stem.starts_with("dcgm_fi_") {
            stem.to_uppercase() + suffix
        } else {
            name.to_owned()
        }
    }

    /// The names to advertise, without their `_sum` forms.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        let fields = field::of_dcgm()
            .flat_map(|(field, aliases)| aliases.iter().copied().chain([field.name()]));
        Metric::portable_names().chain(fields).chain(self.aliases.keys().map(String::as_str))
    }

    /// The reason to give for a name that does not resolve.
    pub fn unknown(&self, name: &str) -> UnknownMetric {
        let (stem, suffix) = split_sum(name);
        let stem = excerpt(stem).to_lowercase();
        let edits = |known: &str| strsim::osa_distance(&stem, &known.to_lowercase());
        let nearest = self.listed().map(|known| (edits(known), known)).min();
        let closest = nearest
            .filter(|(edits, _)| *edits <= MOST_EDITS)
            .map(|(_, known)| format!("{known}{suffix}"));
        UnknownMetric { name: excerpt(name), closest }
    }
}

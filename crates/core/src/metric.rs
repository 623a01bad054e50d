//! The names that can be asked for, and the fields that answer each.

use std::collections::BTreeMap;

use crate::absence::Absence;
use crate::field::{self, Aggregation, Field};
use crate::text::excerpt;

/// Something that a pod has one value of.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    name: String,
    /// In order of preference, each with the factor that converts its unit.
    fields: Vec<(Field, f64)>,
}

/// Metrics that work on any hardware, or with any inference server.
static PORTABLE: &[(&str, &[(Field, f64)])] = &[
    (
        "gpu_utilization",
        &[(field::GPU_UTIL, 1.0), (field::GR_ENGINE_ACTIVE, 100.0), (field::AMD_ACTIVITY, 1.0)],
    ),
    ("gpu_memory_used_mib", &[(field::FB_USED, 1.0), (field::AMD_VRAM, 1.0)]),
    ("requests_running", &[(field::RUNNING, 1.0)]),
    ("requests_waiting", &[(field::WAITING, 1.0)]),
    ("requests_in_flight", &[(field::IN_FLIGHT, 1.0)]),
    ("kv_cache_utilization", &[(field::KV_CACHE, 1.0)]),
];

const SUM: &str = "_sum";

impl Metric {
    pub fn portable() -> impl Iterator<Item = Self> {
        PORTABLE
            .iter()
            .map(|(name, fields)| Self { name: (*name).to_owned(), fields: fields.to_vec() })
    }

    pub fn utilization() -> Self {
        Self { name: PORTABLE[0].0.to_owned(), fields: PORTABLE[0].1.to_vec() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn fields(&self) -> &[(Field, f64)] {
        &self.fields
    }

    pub fn is_of_server(&self) -> bool {
        self.fields.iter().any(|(field, _)| field.is_of_server())
    }

    pub fn aggregation(&self) -> Aggregation {
        self.fields.first().map_or(Aggregation::Mean, |(field, _)| field.aggregation())
    }

    /// The portable metric that says much the same as this one and that one of these fields can
    /// answer.
    pub fn substitute(&self, published: &[&Field]) -> Option<&'static str> {
        let answers = |fields: &[(Field, f64)], field: &Field| {
            fields.iter().any(|(candidate, _)| candidate == field)
        };
        let (own, _) = self.fields.first()?;
        let own = if [field::SM_ACTIVE, field::TENSOR_ACTIVE].contains(own) {
            &field::GPU_UTIL
        } else {
            own
        };
        let fits = |fields: &[(Field, f64)]| {
            answers(fields, own) && published.iter().any(|f| answers(fields, f))
        };
        PORTABLE.iter().find(|(_, fields)| fits(fields)).map(|(name, _)| *name)
    }
}

impl From<Field> for Metric {
    fn from(field: Field) -> Self {
        Self { name: field.name().to_owned(), fields: vec![(field, 1.0)] }
    }
}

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

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AliasError {
    #[error(
        "alias \"{0}\" is not of the form NEW=KNOWN, where NEW has only letters, digits and _ : . -"
    )]
    Form(String),
    #[error("alias \"{0}\" already names another metric")]
    Taken(String),
    #[error("an alias points to \"{name}\", which is not a metric{}", did_you_mean(.closest))]
    Unknown { name: String, closest: Option<String> },
}

pub(crate) fn did_you_mean(closest: &Option<String>) -> String {
    closest.as_ref().map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

impl Names {
    /// Takes aliases of the form `NEW=KNOWN`.
    pub fn new<'a>(aliases: impl IntoIterator<Item = &'a str>) -> Result<Self, AliasError> {
        let mut names = Self::default();
        for alias in aliases {
            let valid = |new: &str| {
                !new.is_empty()
                    && new.chars().all(|c| c.is_ascii_alphanumeric() || "_:.-".contains(c))
            };
            let (new, known) = alias
                .split_once('=')
                .filter(|(new, _)| valid(new))
                .ok_or_else(|| AliasError::Form(excerpt(alias)))?;
            let unknown =
                || AliasError::Unknown { name: excerpt(known), closest: names.closest(known) };
            let asked = names.resolve(known).ok_or_else(unknown)?;
            let listed =
                |taken: &Asked| taken.metric.fields.iter().all(|(field, _)| field.is_listed());
            if names.exact(new).is_some_and(|taken| taken != asked && listed(&taken)) {
                return Err(AliasError::Taken(new.to_owned()));
            }
            names.aliases.insert(new.to_owned(), asked);
        }
        Ok(names)
    }

    pub fn resolve(&self, name: &str) -> Option<Asked> {
        self.exact(name)
            .or_else(|| Some(Asked { total: true, ..self.exact(name.strip_suffix(SUM)?)? }))
    }

    /// The name as it is spelled here. Clients of the external metrics API send it in lower case.
    pub fn respell(&self, name: &str) -> String {
        let (stem, suffix) = name.strip_suffix(SUM).map_or((name, ""), |stem| (stem, SUM));
        let listed = |name: &str| {
            self.listed().find(|known| known.eq_ignore_ascii_case(name)).map(str::to_owned)
        };
        match listed(name).or_else(|| Some(listed(stem)? + suffix)) {
            _ if self.resolve(name).is_some() => name.to_owned(),
            Some(known) => known,
            None if stem.starts_with("dcgm_fi_") => stem.to_uppercase() + suffix,
            None => name.to_owned(),
        }
    }

    fn exact(&self, name: &str) -> Option<Asked> {
        self.aliases.get(name).cloned().or_else(|| {
            let row = PORTABLE.iter().find(|(known, _)| *known == name);
            let metric =
                row.map(|(_, fields)| Metric { name: name.to_owned(), fields: fields.to_vec() });
            Some(Asked {
                metric: metric.or_else(|| Field::dcgm(name).map(Metric::from))?,
                total: false,
            })
        })
    }

    /// The names to advertise, without their `_sum` forms.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        let fields = field::of_dcgm()
            .flat_map(|(field, aliases)| aliases.iter().copied().chain([field.name()]));
        PORTABLE
            .iter()
            .map(|(name, _)| *name)
            .chain(fields)
            .chain(self.aliases.keys().map(String::as_str))
    }

    /// The reason to give for a name that does not resolve.
    pub fn unknown(&self, name: &str) -> Absence {
        Absence::UnknownMetric { name: excerpt(name), closest: self.closest(name) }
    }

    /// The listed name that this one is most likely a misspelling of.
    fn closest(&self, name: &str) -> Option<String> {
        let (stem, suffix) = name.strip_suffix(SUM).map_or((name, ""), |stem| (stem, SUM));
        let stem = excerpt(stem).to_lowercase();
        let distances =
            self.listed().map(|known| (strsim::osa_distance(&stem, &known.to_lowercase()), known));
        distances
            .min()
            .filter(|(distance, _)| *distance <= 4)
            .map(|(_, known)| format!("{known}{suffix}"))
    }
}

//! The metrics that can be asked for, and the fields that answer each.

use super::field::{self, Aggregation, Field, Origin};

/// A GPU that is less busy than this for a minute is idle.
pub const IDLE_PERCENT: f64 = 1.0;

/// What a name asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    pub metric: Metric,
    /// Over several pods: their total, not the total for each Ready pod.
    pub total: bool,
}

/// Something that a pod has one value of.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    name: String,
    /// At least one, in order of preference, each with the factor that converts its unit.
    fields: Vec<(Field, f64)>,
    /// Its name on a pod's own page, where it can be read from there as it is.
    series: Option<String>,
    /// Both are an alias's.
    factor: f64,
    divisor: Option<Box<Metric>>,
}

type Definition = (&'static str, &'static [(Field, f64)]);

const UTILIZATION: Definition = (
    "gpu_utilization",
    &[
        (field::GPU_UTIL, 1.0),
        (field::GR_ENGINE_ACTIVE, 100.0),
        (field::DEVICE_BUSY, 1.0),
        (field::AMD_ACTIVITY, 1.0),
    ],
);

const WAITING: Definition = ("requests_waiting", &[(field::WAITING, 1.0)]);

/// Metrics that work on any hardware, or with any engine.
static PORTABLE: &[Definition] = &[
    UTILIZATION,
    (
        "gpu_memory_used_mib",
        &[(field::FB_USED, 1.0), (field::AMD_VRAM, 1.0), (field::DEVICE_MEMORY, 1.0)],
    ),
    ("requests_running", &[(field::RUNNING, 1.0)]),
    WAITING,
    ("requests_in_flight", &[(field::IN_FLIGHT, 1.0)]),
    ("kv_cache_utilization", &[(field::KV_CACHE, 1.0)]),
];

impl Metric {
    fn defined_as((name, fields): &Definition) -> Self {
        Self::new(name, fields.to_vec())
    }

    fn new(name: &str, fields: Vec<(Field, f64)>) -> Self {
        Self { name: name.to_owned(), fields, series: None, factor: 1.0, divisor: None }
    }

    /// One that a page may also have under this name. `factor` converts the field's unit.
    pub(super) fn also_on_page(name: &str, field: Field, factor: f64) -> Self {
        Self { series: Some(name.to_owned()), ..Self::new(name, vec![(field, factor)]) }
    }

    pub(super) fn on_page(name: &str) -> Self {
        Self::also_on_page(name, field::ON_PAGE, 1.0)
    }

    pub(super) fn derived(self, name: &str, factor: f64, divisor: Option<Self>) -> Self {
        let divisor = divisor.map(Box::new).or(self.divisor);
        Self { name: name.to_owned(), factor: self.factor * factor, divisor, ..self }
    }

    pub fn portable() -> impl Iterator<Item = Self> {
        PORTABLE.iter().map(Self::defined_as)
    }

    pub(super) fn portable_names<'a>() -> impl Iterator<Item = &'a str> {
        PORTABLE.iter().map(|(name, _)| *name)
    }

    /// A portable metric, or one of DCGM's fields.
    pub(super) fn named(name: &str) -> Option<Self> {
        match PORTABLE.iter().find(|(known, _)| *known == name) {
            Some(definition) => Some(Self::defined_as(definition)),
            None => Field::dcgm(name).map(Self::from),
        }
    }

    pub fn utilization() -> Self {
        Self::defined_as(&UTILIZATION)
    }

    pub fn waiting() -> Self {
        Self::defined_as(&WAITING)
    }

    /// The factor that makes this field a utilisation in percent, if it is one.
    pub(crate) fn utilization_factor(field: &Field) -> Option<f64> {
        UTILIZATION.1.iter().find(|(known, _)| known == field).map(|(_, factor)| *factor)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// In order of preference, each with the factor that converts its unit.
    pub fn fields(&self) -> &[(Field, f64)] {
        &self.fields
    }

    pub fn preferred_field(&self) -> &Field {
        &self.fields[0].0
    }

    /// Whether the requests that a gateway holds are added to it.
    pub fn includes_held(&self) -> bool {
        [field::WAITING, field::IN_FLIGHT].contains(self.preferred_field())
    }

    /// Whether its value is that field's, with no factor and no divisor.
    pub fn is(&self, field: &Field) -> bool {
        self.preferred_field() == field && self.factor == 1.0 && self.divisor.is_none()
    }

    pub(crate) fn series(&self) -> Option<&str> {
        self.series.as_deref()
    }

    pub(crate) fn factor(&self) -> f64 {
        self.factor
    }

    pub(crate) fn divisor(&self) -> Option<&Self> {
        self.divisor.as_deref()
    }

    /// The most that it can read, if it is a percentage or a ratio.
    pub fn ceiling(&self) -> Option<f64> {
        let (field, unit) = &self.fields[0];
        Some(field.ceiling().filter(|_| self.divisor.is_none())? * unit * self.factor)
    }

    /// Whether the pods that share a GPU each have a part of it, as they have none of its temperature.
    pub(crate) fn is_divided_among_pods(&self) -> bool {
        let is_amount = self.aggregation() == Aggregation::Sum || self.ceiling().is_some();
        self.origin() == Origin::Gpu && self.divisor.is_none() && is_amount
    }

    pub fn origin(&self) -> Origin {
        self.preferred_field().origin()
    }

    pub fn aggregation(&self) -> Aggregation {
        self.preferred_field().aggregation()
    }

    /// The portable metric that says much the same as this one and that one of these fields can
    /// answer.
    pub fn substitute(&self, published: &[&Field]) -> Option<&'static str> {
        let own = self.preferred_field();
        let is_activity = [field::SM_ACTIVE, field::TENSOR_ACTIVE].contains(own);
        let alike = if is_activity { &field::GPU_UTIL } else { own };
        let fits = |(_, fields): &&Definition| {
            let answers = |field: &Field| fields.iter().any(|(known, _)| known == field);
            answers(alike) && published.iter().copied().any(answers)
        };
        PORTABLE.iter().find(fits).map(|(name, _)| *name)
    }
}

impl From<Field> for Metric {
    fn from(field: Field) -> Self {
        Self::new(field.name(), vec![(field.clone(), 1.0)])
    }
}

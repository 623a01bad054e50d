//! What a series in a store's history is about, by its labels and the rules for pages.

use std::collections::BTreeMap;

use super::device::check_on_device;
use super::dialects;
use super::engine::found::is_probe;
use super::engine::pattern::Pattern;
use super::engine::queues::Place;
use super::identity::{Device, Identity, LabelSet};
pub use super::identity::{NAMESPACE_LABELS, POD_LABELS};
use super::scale::Scale;
use crate::catalog::engine::{ENGINES, Quirk, REQUEST_TIMES, Role, spellings};
use crate::catalog::exporter::{Dialect, Published};
use crate::catalog::sharing::SliceSize;
use crate::catalog::{Field, Metric, PodKey, field};

/// With `__name__`.
pub type Labels = BTreeMap<String, String>;

fn label_set(labels: &Labels) -> LabelSet<'_> {
    let own = labels.iter().filter(|(name, _)| *name != "__name__");
    LabelSet::of_pairs(own.map(|(name, value)| (name.as_str(), value.as_str())))
}

/// A series of one device's utilization, for one pod or for none.
pub struct Utilization {
    pub device: Device,
    /// Its node, or empty.
    pub host: String,
    pub size: Option<SliceSize>,
    pub pod: Option<PodKey>,
    /// The GPU's, such as `NVIDIA L4`.
    pub model: Option<String>,
    /// Of DCGM's `GPU_UTIL`, whose own samples must show it. `None` for any other.
    pub scale: Option<Scale>,
    /// Of a device's series, those with the lowest count.
    pub preference: usize,
    /// Whether the highest of those counts, and not their mean.
    pub is_of_engine: bool,
    field: Field,
    to_field: f64,
    to_percent: f64,
}

impl Utilization {
    pub fn is_name(name: &str) -> bool {
        let field =
            Field::published_as(name).or_else(|| Some(Published::named(name)?.field.clone()));
        field.is_some_and(|field| Metric::utilization_factor(&field).is_some())
    }

    /// Whether it counts only where `GPU_UTIL` does not.
    pub fn is_profilers_name(name: &str) -> bool {
        Field::published_as(name) == Some(field::GR_ENGINE_ACTIVE)
    }

    /// `relabelled` says that some series of its instance has `exported_pod` (value rule 3).
    pub fn of(labels: &Labels, relabelled: bool) -> Option<Self> {
        let name = labels.get("__name__")?;
        let labels = label_set(labels);
        let row = Published::named(name);
        let (field, identity) = match row {
            Some(row) if !dialects::is_of_use(row.dialect, &labels) => return None,
            Some(row) => (row.field.clone(), dialects::identity(row.dialect, &labels, relabelled)),
            None => (Field::published_as(name)?, labels.identity(relabelled)),
        };
        let Identity { device, host, owner, size } = identity;
        Some(Self {
            device,
            host,
            size,
            model: labels
                .first(&["modelName", "card_model", "device_type", "devicetype", "dev_name"])
                .map(String::from),
            scale: (row.is_none() && field == field::GPU_UTIL).then_some(Scale::Percent),
            pod: owner.map(|owner| (owner.namespace, owner.pod)),
            preference: Metric::utilization().fields().iter().position(|it| it.0 == field)?,
            is_of_engine: row.is_some_and(|row| row.dialect == Dialect::Xpumd),
            to_field: row.map_or(1.0, |row| row.factor),
            to_percent: Metric::utilization_factor(&field)?,
            field,
        })
    }

    /// `None` for a sample that value rule 5 drops.
    pub fn percent(&self, raw: f64) -> Option<f64> {
        // Its zeros alone would make it look idle.
        if self.scale == Some(Scale::Unknown) {
            return None;
        }
        let raw = self.scale.map_or(Ok(raw), |scale| scale.percent(raw)).ok()?;
        let value = check_on_device(&self.field, &self.device, false, raw * self.to_field);
        Some(value.ok()? * self.to_percent)
    }
}

/// The GPU that a series is of.
pub fn gpu_of(labels: &Labels) -> String {
    label_set(labels).identity(false).device.gpu().to_owned()
}

/// What an engine says of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quantity {
    /// A gauge.
    Running,
    /// The others are counters.
    Completed,
    Refused,
    SecondsWaited,
    SecondsTaken,
}

/// What a name in a store stands for.
#[derive(Clone, Copy)]
pub struct RequestsName {
    pub quantity: Quantity,
    /// To requests or seconds.
    pub factor: f64,
    /// Of a pod's names for one quantity, the one with the lowest counts.
    pub preference: usize,
    /// Whether only an engine for LLMs has it.
    pub is_of_llm: bool,
    pattern: Option<&'static Pattern>,
}

impl RequestsName {
    pub fn of(name: &str) -> Option<Self> {
        let alike = || Pattern::known().iter().filter(|it| it.name == name);
        let is_of_llm =
            alike().all(|it| it.engine.is_some_and(|engine| ENGINES[engine].serves_llms));
        let in_table =
            Pattern::known().iter().zip(REQUEST_TIMES.len()..).find_map(|(pattern, preference)| {
                // A mesh has too many series to ask for.
                if pattern.name != name || pattern.quirk() == Some(Quirk::Sidecar) {
                    return None;
                }
                let (quantity, factor) = match pattern.role {
                    Role::Running => (Quantity::Running, 1.0),
                    Role::Completed => (Quantity::Completed, 1.0),
                    Role::Refused => (Quantity::Refused, 1.0),
                    Role::WaitSeconds => (Quantity::SecondsWaited, 1.0),
                    Role::WaitMicroseconds => (Quantity::SecondsWaited, 1e-6),
                    Role::RequestMicroseconds => (Quantity::SecondsTaken, 1e-6),
                    _ => return None,
                };
                Some(Self { quantity, factor, preference, is_of_llm, pattern: Some(pattern) })
            });
        Self::of_request_times(name).or(in_table)
    }

    /// These go first, since Triton's own figures are of the hand-over to vLLM.
    fn of_request_times(name: &str) -> Option<Self> {
        let (histogram, quantity) = match name.rsplit_once('_')? {
            (histogram, "sum") => (histogram, Quantity::SecondsTaken),
            (histogram, "count") => (histogram, Quantity::Completed),
            _ => return None,
        };
        let is_it = |known: &&str| spellings(known).iter().any(|it| it == histogram);
        let preference = REQUEST_TIMES.iter().position(is_it)?;
        let is_of_llm = !histogram.starts_with("te_");
        Some(Self { quantity, factor: 1.0, preference, is_of_llm, pattern: None })
    }
}

/// A series about the requests of one pod's engine.
pub struct Requests {
    pub name: RequestsName,
    pub pod: PodKey,
    /// Equal for the series of one scrape, and within that for those which say the same again.
    pub scrape: String,
    pub queue: String,
    /// Of a part: the `queue` that its total has, if there is one.
    pub total: Option<String>,
}

impl Requests {
    pub fn of(name: RequestsName, labels: &Labels) -> Option<Self> {
        let labels = label_set(labels);
        if name.pattern.is_some_and(|it| !it.matches(&labels)) || is_probe(&labels) {
            return None;
        }
        let is_of_queue = matches!(name.quantity, Quantity::Running | Quantity::SecondsWaited);
        let Place { queue, total, scrape, port, .. } = Place::of(&labels, is_of_queue, true);
        let on_port = |queue: String| format!("{queue}{port:?}");
        let (queue, total) = (on_port(queue), total.map(on_port));
        let (namespace, pod) = labels.scraped_pod()?;
        Some(Self { name, pod: (namespace.into(), pod.into()), scrape: scrape?, queue, total })
    }
}

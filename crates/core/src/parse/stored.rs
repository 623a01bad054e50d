//! What a series in a store's history is about, by its labels and the rules for pages.

use std::collections::BTreeMap;

use super::device::check_on_device;
use super::identity::{Device, Identity, LabelSet};
pub use super::identity::{NAMESPACE_LABELS, POD_LABELS};
use super::pattern::Pattern;
use super::queues::Place;
use super::{dialects, engine_readings};
use crate::catalog::engine::{Quirk, REQUEST_TIMES, Role};
use crate::catalog::exporter::{Dialect, Published};
use crate::catalog::sharing::SliceSize;
use crate::catalog::{Field, Metric, PodKey};

/// With `__name__`.
pub type Labels = BTreeMap<String, String>;

fn label_set(labels: &Labels) -> LabelSet<'_> {
    let own = labels.iter().filter(|(name, _)| *name != "__name__");
    LabelSet::of_pairs(own.map(|(name, value)| (name.as_str(), value.as_str())))
}

/// A series of one device's utilization, for one pod or for none.
pub struct Utilization {
    pub device: Device,
    pub size: Option<SliceSize>,
    pub pod: Option<PodKey>,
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
        let Identity { device, owner, size, .. } = identity;
        Some(Self {
            device,
            size,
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
        let value = check_on_device(&self.field, &self.device, false, raw * self.to_field);
        Some(value.ok()? * self.to_percent)
    }
}

/// What an engine says of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quantity {
    /// A gauge.
    Running,
    /// The others are counters.
    Completed,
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
    pattern: Option<&'static Pattern>,
}

impl RequestsName {
    pub fn of(name: &str) -> Option<Self> {
        let in_table = Pattern::known().iter().enumerate().find_map(|(preference, pattern)| {
            // A mesh has too many series to ask for.
            if pattern.name != name || pattern.quirk() == Some(Quirk::Sidecar) {
                return None;
            }
            let (quantity, factor) = match pattern.role {
                Role::Running => (Quantity::Running, 1.0),
                Role::Completed => (Quantity::Completed, 1.0),
                Role::WaitSeconds => (Quantity::SecondsWaited, 1.0),
                Role::WaitMicroseconds => (Quantity::SecondsWaited, 1e-6),
                Role::RequestMicroseconds => (Quantity::SecondsTaken, 1e-6),
                _ => return None,
            };
            Some(Self { quantity, factor, preference, pattern: Some(pattern) })
        });
        in_table.or_else(|| Self::of_request_times(name))
    }

    fn of_request_times(name: &str) -> Option<Self> {
        let (histogram, quantity) = match name.rsplit_once('_')? {
            (histogram, "sum") => (histogram, Quantity::SecondsTaken),
            (histogram, "count") => (histogram, Quantity::Completed),
            _ => return None,
        };
        let is_it = |known: &&str| *known == histogram || known.replace(':', "_") == histogram;
        let preference = Pattern::known().len() + REQUEST_TIMES.iter().position(is_it)?;
        Some(Self { quantity, factor: 1.0, preference, pattern: None })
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
    pub fn of(labels: &Labels) -> Option<Self> {
        let name = RequestsName::of(labels.get("__name__")?)?;
        let labels = label_set(labels);
        if name.pattern.is_some_and(|it| !it.matches(&labels)) || engine_readings::is_probe(&labels)
        {
            return None;
        }
        let is_of_queue = matches!(name.quantity, Quantity::Running | Quantity::SecondsWaited);
        let Place { queue, total, scrape, .. } = Place::of(&labels, is_of_queue, true);
        let (namespace, pod) = labels.scraped_pod()?;
        Some(Self { name, pod: (namespace.into(), pod.into()), scrape: scrape?, queue, total })
    }
}

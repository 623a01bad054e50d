//! A finished report. What is serialized here is the JSON that users rely on.

use serde::Serialize;

use crate::history::Period;
use crate::saving::{Saving, Unfit};
use crate::settings::Request;
use crate::usage::{Curve, Hours};

pub struct Report {
    pub request: Request,
    /// What was asked for, and the part of that from the first sample to the last.
    pub period: Period,
    pub seen: Period,
    /// The largest waste first.
    pub items: Vec<Item>,
    pub total: Total,
    pub curve: Curve,
    /// Why the figures may be incomplete.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
    pub most_replicas: u32,
    /// Between its first GPU and its last. The simulations leave it at 0 then.
    #[serde(skip)]
    pub hours_at_zero: f64,
    #[serde(rename = "simulated")]
    pub saving: Option<Saving>,
    pub note: Option<Note>,
    #[serde(skip)]
    pub curve: Option<Curve>,
}

/// Why nothing was simulated, or only its utilization.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(into = "String")]
pub enum Note {
    #[error("its kind is not one to scale")]
    NoReplicas,
    #[error("its pods work as one")]
    Group,
    #[error("it shares its GPUs")]
    SharesGpus,
    #[error("it is in several clusters")]
    SeveralClusters,
    #[error("most of its hours have no reading")]
    Unread,
    #[error("the history has no counter of its requests")]
    NoCounter,
    #[error("to save time, its requests are replayed only in a report on it alone")]
    LeftOut,
    #[error(transparent)]
    Unfit(Unfit),
}

impl From<Note> for String {
    fn from(note: Note) -> Self {
        note.to_string()
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub gpu_hours: f64,
    /// These two are `None` if there was no good reading at all.
    pub idle_gpu_hours: Option<f64>,
    pub utilization_percent: Option<f64>,
    /// Held with no good reading, and so neither idle nor busy.
    pub unread_gpu_hours: f64,
    pub cost: Option<f64>,
    pub idle_cost: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    #[serde(flatten)]
    pub figures: Figures,
    /// Of GPUs that no pod held. They are in none of the other figures.
    pub unheld_gpu_hours: Option<f64>,
    /// Of the savings that are worth having. `None` if none was simulated.
    pub saved_gpu_hours: Option<f64>,
    pub saved_gpu_hours_with_sleep: Option<f64>,
}

impl Figures {
    pub(super) fn new(hours: Hours, price: Option<f64>) -> Self {
        let idle = (hours.read > 0.0).then_some(hours.idle);
        Self {
            gpu_hours: hours.held,
            idle_gpu_hours: idle,
            utilization_percent: (hours.measured > 0.0)
                .then(|| (100.0 * hours.used / hours.measured).min(100.0)),
            unread_gpu_hours: (hours.held - hours.read).max(0.0),
            cost: price.map(|price| price * hours.held),
            idle_cost: price.zip(idle).map(|(price, idle)| price * idle),
        }
    }
}

impl Total {
    pub(super) fn new(
        hours: Hours,
        items: &[Item],
        unheld: Option<f64>,
        price: Option<f64>,
    ) -> Self {
        let saved = |scenario: usize| {
            let savings = items.iter().filter_map(|item| item.saving.as_ref());
            savings.map(|saving| saving.worth_having()[scenario]).reduce(|a, b| a + b)
        };
        Self {
            figures: Figures::new(hours, price),
            unheld_gpu_hours: unheld,
            saved_gpu_hours: saved(0),
            saved_gpu_hours_with_sleep: saved(1),
        }
    }
}

impl Item {
    /// As kubectl takes it.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }
}

//! A finished report. What is serialized here is the JSON that users rely on.

use serde::Serialize;

use crate::history::Period;
use crate::saving::{Saving, Scenario, Unfit};
use crate::settings::Request;
use crate::usage::{Account, Curve, Hours, Ledger, Workload};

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
    #[serde(skip)]
    pub api_version: Option<&'static str>,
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
    pub unheld_cost: Option<f64>,
    /// Of those, the whole nodes that packing the pods would have left empty.
    pub packable_gpu_hours: Option<f64>,
    pub packable_cost: Option<f64>,
    /// Of the rows, but for savings that miss the objective. `None` if none was simulated.
    pub saved_gpu_hours: Option<f64>,
    pub saved_gpu_hours_with_sleep: Option<f64>,
    pub saved_cost: Option<f64>,
    pub saved_cost_with_sleep: Option<f64>,
}

impl Figures {
    fn new(hours: Hours) -> Self {
        let idle = (hours.read > 0.0).then_some(hours.idle);
        Self {
            gpu_hours: hours.held,
            idle_gpu_hours: idle,
            utilization_percent: (hours.measured > 0.0)
                .then(|| (100.0 * hours.used / hours.measured).min(100.0)),
            unread_gpu_hours: (hours.held - hours.read).max(0.0),
            cost: known(hours.cost),
            idle_cost: known(hours.cost).and(idle).map(|_| hours.idle_cost),
        }
    }
}

/// A sum with a GPU that has no price is NaN.
fn known(cost: f64) -> Option<f64> {
    cost.is_finite().then_some(cost)
}

impl Total {
    /// `ledger` is given where the report is of all workloads.
    pub(super) fn new(hours: Hours, items: &[Item], ledger: Option<&Ledger>) -> Self {
        let savings = || items.iter().filter_map(|item| item.saving.as_ref());
        let sum = |of: fn(&Saving) -> Scenario, figure: fn(Scenario) -> f64| {
            let counted = savings().map(of).map(|it| if it.counts() { figure(it) } else { 0.0 });
            counted.reduce(|a, b| a + b).and_then(known)
        };
        let in_hours = |it: Scenario| it.saved_gpu_hours;
        let in_money = |it: Scenario| it.saved_cost.unwrap_or(f64::NAN);
        let packable = ledger.and_then(|it| it.packable);
        let has_prices = |_: &f64| hours.cost.is_finite();
        Self {
            figures: Figures::new(hours),
            unheld_gpu_hours: ledger.map(|it| it.unheld),
            unheld_cost: ledger.and_then(|it| known(it.unheld_cost)).filter(has_prices),
            packable_gpu_hours: packable.map(|it| it.hours),
            packable_cost: packable.and_then(|it| known(it.cost)).filter(has_prices),
            saved_gpu_hours: sum(|it| it.scaled, in_hours),
            saved_gpu_hours_with_sleep: sum(|it| it.with_sleep, in_hours),
            saved_cost: sum(|it| it.scaled, in_money).filter(has_prices),
            saved_cost_with_sleep: sum(|it| it.with_sleep, in_money).filter(has_prices),
        }
    }
}

impl Item {
    pub(super) fn new(
        workload: &Workload,
        account: &Account,
        ledger: &Ledger,
        saving: Option<Saving>,
    ) -> Self {
        let Workload { namespace, kind, name } = workload.clone();
        let price = known(account.hours.cost / account.hours.held);
        Self {
            namespace,
            kind,
            name,
            api_version: workload.api_version(),
            figures: Figures::new(account.hours),
            most_replicas: account.most_replicas(),
            hours_at_zero: ledger.hours_at_zero(account),
            saving: saving.map(|saving| saving.at_price(price)),
            note: None,
            curve: None,
        }
    }

    /// As kubectl takes it.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }
}

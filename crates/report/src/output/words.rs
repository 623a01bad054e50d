//! What the terminal and the page both say. Text from labels cannot steer a terminal here, but is
//! not yet fit for HTML.

use super::figures::{amount, time};
use super::manifest::{autoscaler, has_been_at_zero, should_sleep};
use super::tables::{Table, note, scenarios, workloads};
use crate::report::{Item, Report};
use crate::saving::Basis;
use crate::settings::{USUAL_COLD_START, duration_text};

/// A report for people to read.
pub struct Text {
    pub title: String,
    pub workloads: Table,
    /// Of one workload: what ran, beside the simulations.
    pub scenarios: Option<Table>,
    pub paragraphs: Vec<String>,
    /// In YAML.
    pub manifest: Option<String>,
}

impl Text {
    pub fn of(report: &Report) -> Self {
        let detailed = report.items.first().filter(|_| report.request.name.is_some());
        let manifest = detailed.and_then(|item| autoscaler(item, &report.request.assumptions));
        let [from, to] = [report.seen.start, report.seen.end].map(|it| time(it, "%F %R"));
        Self {
            title: format!("GPU-hours from {from} to {to} UTC"),
            workloads: workloads(report, detailed.is_none()),
            scenarios: detailed.and_then(|it| {
                Some(scenarios(it.saving.as_ref()?, report.request.prices.are_given()))
            }),
            paragraphs: detailed.map_or_else(|| about_all(report), about_one),
            manifest: manifest.and_then(|it| serde_saphyr::to_string(&it).ok()),
        }
    }
}

fn about_one(item: &Item) -> Vec<String> {
    let note = note(item);
    let Some(saving) = &item.saving else {
        return vec![format!("The history cannot tell what would be saved, since {note}.")];
    };
    let how = match saving.basis {
        Basis::Requests => "Simulated from its requests, under the real policy.".to_owned(),
        Basis::Utilization => format!("Simulated from its utilization alone, since {note}."),
        Basis::Idleness => format!("Only its sleep is simulated, since {note}."),
    };
    let mut advice = String::from(match saving.scaled.misses_objective() {
        true => {
            "This GpuAutoscaler has missed its objective; raise its minReplicas or maxReplicas."
        }
        false if saving.basis == Basis::Idleness => {
            "This GpuAutoscaler also scales for an objective, which may save more and was not simulated. \
             That takes a known engine or a gateway."
        }
        false => "This is the GpuAutoscaler to apply.",
    });
    if has_been_at_zero(item) {
        advice += &format!(
            " The workload already held no GPU for {} hours, and both figures leave it at 0 then.",
            amount(item.hours_at_zero)
        );
    }
    if should_sleep(item, saving) {
        advice += " It sleeps only behind a gateway, which gpuscale expose prints.";
    }
    vec![format!("{how} {}", saving.assumptions), advice]
}

fn about_all(report: &Report) -> Vec<String> {
    let hours = |hours: f64, cost: Option<f64>| match cost {
        Some(cost) => format!("{} GPU-hours (cost {})", amount(hours), amount(cost)),
        None => format!("{} GPU-hours", amount(hours)),
    };
    let total = &report.total;
    let mut paragraphs = Vec::new();
    if let Some(unheld) = total.unheld_gpu_hours.filter(|unheld| *unheld >= 0.05) {
        let packing = total.packable_gpu_hours.map(|packable| {
            let saved = hours(packable, total.packable_cost);
            format!(
                " Packing the pods and removing the empty nodes would have saved up to {saved}."
            )
        });
        let packing = packing.unwrap_or_default();
        paragraphs.push(format!(
            "Besides these, {} were held by no pod.{packing}",
            hours(unheld, total.unheld_cost)
        ));
    }
    if let Some((scaled, asleep)) = total.saved_gpu_hours.zip(total.saved_gpu_hours_with_sleep) {
        paragraphs.push(format!(
            "Simulated, scaling would have saved {}, and {} if idle workloads also sleep. {}",
            hours(scaled, total.saved_cost),
            hours(asleep, total.saved_cost_with_sleep),
            assumptions(report),
        ));
    }
    let savings = report.items.iter().flat_map(|it| &it.saving);
    if savings.flat_map(|it| [it.scaled, it.with_sleep]).any(|it| it.misses_objective()) {
        paragraphs.push("A row that has missed the objective saves nothing.".into());
    }
    paragraphs
}

fn assumptions(report: &Report) -> String {
    let given = &report.request.assumptions;
    let has =
        |basis: Basis| report.items.iter().flat_map(|it| &it.saving).any(|it| it.basis == basis);
    let as_seen = || {
        format!(
            "starts as kube-state-metrics shows them or else of {}",
            duration_text(USUAL_COLD_START)
        )
    };
    let mut parts = vec![
        given.cold_start.map_or_else(as_seen, |it| format!("a start of {}", duration_text(it))),
        format!("sleep after {}", duration_text(given.idle_timeout)),
    ];
    if has(Basis::Requests) {
        parts.push(format!("a wait of {} for 99% of requests", duration_text(given.queue_wait)));
        let as_seen = "pods that run no more at once than they have (see --slots)";
        parts.push(given.slots.map_or(as_seen.into(), |it| format!("pods that run {it} at once")));
    }
    if has(Basis::Utilization) {
        parts.push(format!("a target of {}% utilization", given.target_utilization));
    }
    format!("That assumes {}. gpuscale report NAME has each one's details.", parts.join(", "))
}

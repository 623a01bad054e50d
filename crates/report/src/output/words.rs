//! What the terminal and the page both say. Text from labels cannot steer a terminal here, but is
//! not yet fit for HTML.

use gpuscale_core::text::excerpt_of;
use jiff::Timestamp;

use super::manifest::{autoscaler, is_sleep_worth_it};
use crate::report::{Figures, Item, Note, Report};
use crate::saving::{Basis, Saving, Scenario};
use crate::settings::duration_text;

pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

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

pub(super) fn plain(text: &str) -> String {
    excerpt_of(text, 253)
}

pub(super) fn time(millis: i64, format: &str) -> String {
    Timestamp::from_millisecond(millis).unwrap_or_default().strftime(format).to_string()
}

/// With commas between the thousands, and a decimal while it is small.
pub(super) fn amount(figure: f64) -> String {
    if figure.abs() < 99.95 {
        return format!("{:.1}", (figure * 10.0).round() / 10.0 + 0.0);
    }
    let mut digits = format!("{:.0}", figure.abs());
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    if figure < 0.0 { format!("-{digits}") } else { digits }
}

pub(super) fn or_dash(figure: Option<f64>, show: impl Fn(f64) -> String) -> String {
    figure.map_or("-".into(), show)
}

impl Text {
    pub fn of(report: &Report) -> Self {
        let detailed = report.items.first().filter(|_| report.request.name.is_some());
        let manifest = detailed.and_then(|item| autoscaler(item, &report.request.assumptions));
        let [from, to] = [report.seen.start, report.seen.end].map(|it| time(it, "%F %R"));
        Self {
            title: format!("GPU-hours from {from} to {to} UTC"),
            workloads: workloads(report, detailed.is_none()),
            scenarios: detailed
                .and_then(|it| Some(scenarios(it.saving.as_ref()?, report.request.price))),
            paragraphs: detailed.map_or_else(|| about_all(report), about_one),
            manifest: manifest.and_then(|it| serde_saphyr::to_string(&it).ok()),
        }
    }
}

fn workloads(report: &Report, has_total: bool) -> Table {
    let has_price = report.request.price.is_some();
    let row = |names: [String; 2], figures: &Figures, saved: [Option<f64>; 2], basis: &str| {
        let hours = [Some(figures.gpu_hours), figures.idle_gpu_hours].map(|it| or_dash(it, amount));
        let mut cells = [names, hours].concat();
        cells.push(or_dash(figures.utilization_percent, |it| format!("{it:.0}%")));
        let money = [figures.cost, figures.idle_cost].into_iter().filter(|_| has_price);
        cells.extend(money.chain(saved).map(|it| or_dash(it, amount)));
        cells.push(basis.into());
        cells
    };
    let of_item = |item: &Item| {
        let saving = item.saving.as_ref();
        let saved = [saving.map(|it| it.scaled), saving.map(|it| it.with_sleep)];
        let basis = match saving.map(|it| it.basis) {
            Some(Basis::Requests) => "requests",
            Some(Basis::Utilization) => "utilization",
            None => &format!("cannot tell: {}", note(item)),
        };
        let names = [plain(&item.namespace), plain(&item.reference())];
        row(names, &item.figures, saved.map(|it| Some(it?.saved_gpu_hours)), basis)
    };
    let mut rows = Vec::from_iter(report.items.iter().map(of_item));
    if has_total {
        let total = &report.total;
        let saved = [total.saved_gpu_hours, total.saved_gpu_hours_with_sleep];
        rows.push(row(["total".into(), String::new()], &total.figures, saved, ""));
    }
    let mut header = vec!["NAMESPACE", "WORKLOAD", "HELD", "IDLE", "UTIL"];
    header.extend(["COST", "IDLE COST"].into_iter().filter(|_| has_price));
    header.extend(["SCALING SAVES", "WITH SLEEP", "SIMULATED FROM"]);
    Table { header, rows }
}

fn scenarios(saving: &Saving, price: Option<f64>) -> Table {
    let percent = |it: Option<f64>| or_dash(it, |it| format!("{it:.2}%"));
    let row = |name: &str, gpu_hours: f64, scenario: Option<Scenario>| {
        let saved = scenario.map(|it| it.saved_gpu_hours);
        let mut cells = vec![name.into(), amount(gpu_hours), or_dash(saved, amount)];
        cells.extend(price.map(|price| or_dash(saved, |hours| amount(hours * price))));
        cells.push(percent(scenario.and_then(|it| it.late_percent)));
        cells.push(percent(scenario.and_then(|it| it.cold_percent)));
        cells
    };
    let Saving { ran_gpu_hours, scaled, with_sleep, .. } = *saving;
    let mut header = vec!["", "GPU-HOURS", "SAVED"];
    header.extend(price.map(|_| "MONEY SAVED").into_iter().chain(["LATE", "COLD"]));
    let rows = vec![
        row("really ran", ran_gpu_hours, None),
        row("scaled, simulated", scaled.gpu_hours, Some(scaled)),
        row("with sleep, simulated", with_sleep.gpu_hours, Some(with_sleep)),
    ];
    Table { header, rows }
}

fn note(item: &Item) -> String {
    item.note.map(String::from).unwrap_or_default()
}

fn about_one(item: &Item) -> Vec<String> {
    let note = note(item);
    let Some(saving) = &item.saving else {
        return vec![format!("The history cannot tell what would be saved, since {note}.")];
    };
    let how = match saving.basis {
        Basis::Requests => "Simulated from its requests, under the real policy.".to_owned(),
        Basis::Utilization => format!("Simulated from its utilization alone, since {note}."),
    };
    let sleep = " It sleeps only behind a gateway, which gpuscale expose prints.";
    let sleep = if is_sleep_worth_it(saving) { sleep } else { "" };
    vec![
        format!("{how} {}", saving.assumptions),
        format!("This is the GpuAutoscaler to apply.{sleep}"),
    ]
}

fn about_all(report: &Report) -> Vec<String> {
    let hours = |hours: f64| match report.request.price {
        Some(price) => format!("{} GPU-hours (cost {})", amount(hours), amount(hours * price)),
        None => format!("{} GPU-hours", amount(hours)),
    };
    let total = &report.total;
    let mut paragraphs = Vec::new();
    if let Some(unheld) = total.unheld_gpu_hours.filter(|unheld| *unheld >= 0.05) {
        paragraphs.push(format!("Besides these, {} were held by no pod.", hours(unheld)));
    }
    if let Some((scaled, asleep)) = total.saved_gpu_hours.zip(total.saved_gpu_hours_with_sleep) {
        paragraphs.push(format!(
            "Simulated, scaling would have saved {}, and {} if idle workloads also sleep. {}",
            hours(scaled),
            hours(asleep),
            assumptions(report),
        ));
    }
    let is_left_out = |item: &&Item| item.note == Some(Note::LeftOut);
    if let count @ 1.. = report.items.iter().filter(is_left_out).count() {
        paragraphs.push(format!(
            "To save time, the requests of {count} workloads were not replayed. gpuscale report \
             NAME does that for one."
        ));
    }
    paragraphs
}

fn assumptions(report: &Report) -> String {
    let given = &report.request.assumptions;
    let has =
        |basis: Basis| report.items.iter().flat_map(|it| &it.saving).any(|it| it.basis == basis);
    let mut parts = vec![
        format!("a start of {}", duration_text(given.cold_start)),
        format!("sleep after {}", duration_text(given.idle_timeout)),
    ];
    if has(Basis::Requests) {
        parts.push(format!("99% of requests waiting under {}", duration_text(given.queue_wait)));
    }
    if has(Basis::Utilization) {
        parts.push(format!("a target of {}% utilization", given.target_utilization));
    }
    format!("That assumes {}. gpuscale report NAME has each one's details.", parts.join(", "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn amounts_have_thousands_or_a_decimal() {
        let shown = [0.0, -0.01, 12.34, 99.96, 999.5, -1234.0, 1_234_567.0].map(super::amount);
        assert_eq!(shown, ["0.0", "0.0", "12.3", "100", "1,000", "-1,234", "1,234,567"]);
    }
}

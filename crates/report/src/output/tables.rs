//! The tables of the terminal and the page.

use super::figures::{amount, or_dash, plain};
use crate::report::{Figures, Item, Report};
use crate::saving::{Basis, Saving, Scenario};

pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

pub(super) fn workloads(report: &Report, has_total: bool) -> Table {
    let has_prices = report.request.prices.are_given();
    let row = |names: [String; 2],
               figures: &Figures,
               saved: [String; 2],
               saved_costs: [Option<f64>; 2]| {
        let money = |sums: [Option<f64>; 2]| {
            sums.into_iter().filter(|_| has_prices).map(|it| or_dash(it, amount))
        };
        let hours = [Some(figures.gpu_hours), figures.idle_gpu_hours].map(|it| or_dash(it, amount));
        let mut cells = [names, hours].concat();
        cells.push(or_dash(figures.utilization_percent, |it| format!("{it:.0}%")));
        cells.extend(
            money([figures.cost, figures.idle_cost]).chain(saved).chain(money(saved_costs)),
        );
        cells
    };
    let of_item = |item: &Item| {
        let saving = item.saving.as_ref();
        let scenarios = [saving.map(|it| it.scaled), saving.map(|it| it.with_sleep)];
        let names = [plain(&item.namespace), plain(&item.reference())];
        let saved = scenarios.map(|it| it.map_or("-".into(), saved_cell));
        let costs = scenarios.map(|it| it.filter(Scenario::counts)?.saved_cost);
        [row(names, &item.figures, saved, costs), vec![basis(item)]].concat()
    };
    let mut rows = Vec::from_iter(report.items.iter().map(of_item));
    if has_total {
        let total = &report.total;
        let saved =
            [total.saved_gpu_hours, total.saved_gpu_hours_with_sleep].map(|it| or_dash(it, amount));
        let costs = [total.saved_cost, total.saved_cost_with_sleep];
        let cells = row(["total".into(), String::new()], &total.figures, saved, costs);
        rows.push([cells, vec![String::new()]].concat());
    }
    let of_money = |titles: [&'static str; 2]| titles.into_iter().filter(|_| has_prices);
    let mut header = vec!["NAMESPACE", "WORKLOAD", "GPU-HOURS", "IDLE HOURS", "UTIL"];
    header.extend(of_money(["COST", "IDLE COST"]).chain(["HOURS SAVED", "HOURS SAVED WITH SLEEP"]));
    header.extend(of_money(["MONEY SAVED", "MONEY SAVED WITH SLEEP"]).chain(["SIMULATED FROM"]));
    Table { header, rows }
}

fn saved_cell(scenario: Scenario) -> String {
    let saved = amount(scenario.saved_gpu_hours);
    match scenario.late_percent.filter(|late| *late > 1.05) {
        Some(late) if scenario.misses_objective() => {
            let counted = if scenario.counts() { saved } else { "-".into() };
            format!("{counted} (missed: {late:.1}% late)")
        }
        Some(late) => format!("{saved} ({late:.1}% late)"),
        None => saved,
    }
}

fn basis(item: &Item) -> String {
    let Some(saving) = &item.saving else { return format!("cannot tell: {}", note(item)) };
    let percent = 100.0 * saving.ran_gpu_hours / item.figures.gpu_hours;
    match saving.basis {
        Basis::Requests if percent < 95.0 => format!("requests, in {percent:.0}% of its hours"),
        Basis::Requests => "requests".into(),
        Basis::Utilization => "utilization".into(),
        Basis::Idleness => "idle times".into(),
    }
}

pub(super) fn scenarios(saving: &Saving, has_prices: bool) -> Table {
    let percent = |it: Option<f64>| or_dash(it, |it| format!("{it:.2}%"));
    let row = |name: &str, gpu_hours: f64, scenario: Option<Scenario>| {
        let saved = scenario.map(|it| it.saved_gpu_hours);
        let mut cells = vec![name.into(), amount(gpu_hours), or_dash(saved, amount)];
        cells.extend(has_prices.then(|| or_dash(scenario.and_then(|it| it.saved_cost), amount)));
        cells.push(percent(scenario.and_then(|it| it.late_percent)));
        cells.push(percent(scenario.and_then(|it| it.cold_percent)));
        cells
    };
    let Saving { ran_gpu_hours, scaled, with_sleep, .. } = *saving;
    let mut header = vec!["", "GPU-HOURS", "HOURS SAVED"];
    header.extend(has_prices.then_some("MONEY SAVED").into_iter().chain(["LATE", "COLD"]));
    let rows = vec![
        row("really ran", ran_gpu_hours, None),
        row("scaled, simulated", scaled.gpu_hours, Some(scaled)),
        row("with sleep, simulated", with_sleep.gpu_hours, Some(with_sleep)),
    ];
    Table { header, rows }
}

pub(super) fn note(item: &Item) -> String {
    item.note.map(String::from).unwrap_or_default()
}

//! What a reader must know of the history before believing the figures.

use std::collections::BTreeSet;

use gpuscale_core::text::excerpt;

use crate::history::{HOUR, MINUTE, Period, Store};
use crate::prices::Prices;
use crate::usage::{Account, Ledger, Owners, Workload};

/// Less than this at either end is only a slow scrape.
const SLACK: i64 = 15 * MINUTE;
/// Less than this part of the hours is not worth a word.
const NEGLIGIBLE: f64 = 0.001;

pub fn of_partial_answers(store: &Store) -> Option<String> {
    let warnings = store.warnings();
    (!warnings.is_empty()).then(|| {
        format!(
            "Prometheus gave partial answers, so hours may be missing. It said: {}",
            warnings.join("; ")
        )
    })
}

pub fn of_frozen_exporters(was_frozen: Option<bool>) -> Option<String> {
    let text = match was_frozen {
        Some(false) => return None,
        Some(true) => {
            "An exporter was frozen for a time, as its energy counters show. Its GPUs then count as held with no reading."
        }
        None => {
            "The store has refused a subquery, so an exporter that has frozen may go unnoticed."
        }
    };
    Some(text.into())
}

/// `cost` is that of the report's workloads.
pub fn of_prices(prices: &Prices, models: &BTreeSet<Option<String>>, cost: f64) -> Vec<String> {
    let list = |models: &mut dyn Iterator<Item = &Option<String>>| {
        let names = models.map(|it| it.as_deref().map_or("GPUs of no known model".into(), excerpt));
        Vec::from_iter(names.take(10)).join(", ")
    };
    let mut warnings = Vec::new();
    if prices.are_given() && cost.is_nan() {
        let unpriced = list(&mut models.iter().filter(|it| prices.of(it.as_deref()).is_none()));
        let unpriced = if unpriced.is_empty() { list(&mut [None].iter()) } else { unpriced };
        warnings.push(format!(
            "There is no price for {unpriced}, so their workloads and the total have no cost. Add \
             --price MODEL=N, or --price N for any other."
        ));
    }
    let is_one_for_all = prices.are_given() && prices.0.iter().all(|it| it.model.is_empty());
    if is_one_for_all && models.iter().flatten().count() > 1 {
        let all = list(&mut models.iter());
        warnings
            .push(format!("One price stands for {all}. Give each its own with --price MODEL=N."));
    }
    for price in prices.0.iter().filter(|it| !it.model.is_empty()) {
        if !models.iter().flatten().any(|model| price.is_for(model)) {
            let (model, all) = (excerpt(&price.model), list(&mut models.iter()));
            warnings.push(format!("The price for {model} fits no GPU. The history has {all}."));
        }
    }
    warnings
}

pub fn warnings(
    store: &Store,
    ledger: &Ledger,
    seen: Period,
    owners: &Owners<'_>,
    chosen: &[(&Workload, &Account)],
) -> Vec<String> {
    let asked = ledger.period;
    let mut warnings = Vec::from_iter(of_partial_answers(store));
    if seen.start - asked.start > SLACK {
        warnings.push(format!(
            "The history covers only the last {} of the {} that --since asks for. Prometheus' \
             retention is shorter, or it has not scraped the GPUs for longer.",
            length(asked.end - seen.start),
            length(asked.length()),
        ));
    }
    if asked.end - seen.end > SLACK {
        warnings
            .push(format!("The history of the GPUs ended {} ago.", length(asked.end - seen.end)));
    }
    let all_hours = ledger.accounts.values().map(|it| it.hours.held).sum::<f64>() + ledger.unheld;
    if ledger.missing > all_hours * NEGLIGIBLE {
        warnings.push(format!(
            "The history has gaps of {:.1} GPU-hours in all, in which a node, its exporter or \
             Prometheus was down. They count as neither held, idle nor busy.",
            ledger.missing
        ));
    }
    if ledger.unheld_in_use > all_hours * NEGLIGIBLE * 10.0 {
        warnings.push(format!(
            "{:.1} GPU-hours were at work while their series named no pod. They count as held by none.",
            ledger.unheld_in_use
        ));
    }
    let unread: f64 = chosen.iter().map(|(_, it)| it.hours.held - it.hours.read).sum();
    if unread > chosen.iter().map(|(_, it)| it.hours.held).sum::<f64>() * NEGLIGIBLE {
        warnings.push(format!(
            "{unread:.1} GPU-hours were held with no good reading, and are neither idle nor busy."
        ));
    }
    let count = |test: &dyn Fn(&Workload) -> bool| chosen.iter().filter(|(it, _)| test(it)).count();
    if count(&|it| owners.is_in_several_clusters(it)) > 0 {
        let advice = "Workloads of one name in several clusters are added up; pick a cluster with \
            --prometheus-matchers.";
        warnings.push(advice.into());
    }
    warnings.extend(
        owners.failure.iter().map(|why| format!("The pods' owners could not be looked up: {why}.")),
    );
    if let guessed @ 1.. = count(&|it| owners.is_guessed(it)) {
        let which = match chosen.len() {
            all if all == guessed => String::new(),
            all => format!(" of {guessed} of the {all} workloads"),
        };
        warnings.push(format!(
            "For want of kube-state-metrics' series, the pods{which} were grouped by their names."
        ));
    }
    warnings
}

fn length(millis: i64) -> String {
    match millis as f64 / HOUR as f64 {
        hours if hours >= 48.0 => format!("{:.1} days", hours / 24.0),
        hours if hours >= 2.0 => format!("{hours:.1} hours"),
        _ => format!("{} minutes", millis / MINUTE),
    }
}

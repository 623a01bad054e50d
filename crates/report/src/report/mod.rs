//! Makes the report: reads the history, picks the workloads, and simulates those that can be.

mod model;
mod notes;
mod simulation;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, stream};
use gpuscale_core::text::excerpt;
use gpuscale_promapi::Refusal;

pub use self::model::{Figures, Item, Note, Report, Total};
use self::simulation::Simulation;
use crate::history::{Period, Store};
use crate::saving::{Engines, Gateways, TargetRun};
use crate::settings::{Progress, Request};
use crate::usage::{Account, Hours, Ledger, Reader, Reading, Workload};

/// The workloads that get a curve of their own.
const PLOTTED: usize = 12;
/// Each may take 20 MiB.
const MOST_REPLAYS_AT_ONCE: usize = 4;
const NAMED_IN_ERRORS: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Store(#[from] Refusal),
    #[error(
        "it has no series of a GPU's utilization, such as DCGM_FI_DEV_GPU_UTIL, within --since{0}; \
         check that it scrapes dcgm-exporter or gpuscale, and any matchers"
    )]
    NoSeries(String),
    #[error(
        "its series of GPUs name no pod, so their {0:.0} GPU-hours belong to no workload; if pods \
         did hold them, run dcgm-exporter with DCGM_EXPORTER_KUBERNETES=true"
    )]
    NoPods(f64),
    #[error("no workload {wanted} held a GPU within --since; the largest that did are {others}")]
    NoSuchWorkload { wanted: String, others: String },
    #[error("several workloads have that name: {0}; pick one with -n, or as KIND/NAME")]
    Ambiguous(String),
}

type Chosen<'a> = (&'a Workload, &'a Account);

pub async fn make(
    store: &Store,
    request: &Request,
    now: i64,
    progress: Progress<'_>,
) -> Result<Report, ReportError> {
    let period = Period::before(now, request.since.as_millis() as i64);
    let no_series = || {
        ReportError::NoSeries(
            notes::of_partial_answers(store).map(|it| format!(" ({it})")).unwrap_or_default(),
        )
    };
    let names = BTreeSet::from_iter(store.names(period).await?);
    let reading = Reading::new(store, &names).ok_or_else(no_series)?;
    let mut reader = Reader::new(store, &names, &reading, period, &request.prices);
    let mut targets: HashMap<Workload, TargetRun> = HashMap::new();
    while let Some((piece, workloads)) = reader.next().await? {
        for (workload, minutes) in workloads {
            let cold_start = request.assumptions.cold_start(reader.starts.of(&workload));
            let run = targets.entry(workload).or_default();
            minutes.iter().for_each(|minute| run.add(minute, &request.assumptions, cold_start));
        }
        progress("Reading the history", (piece.end - period.start) as f64 / period.length() as f64);
    }
    let Reader { ledger, owners, starts, .. } = &reader;
    let seen = ledger.seen().ok_or_else(no_series)?;
    let chosen = choose(ledger, request)?;

    let simulation = Simulation {
        assumptions: &request.assumptions,
        engines: Engines::find(store, &names, period, owners).await?,
        gateways: Gateways::find(store, &names, period, owners).await?,
        targets: &targets,
        groups: owners.groups(),
        owners,
        starts,
    };
    let simulation = &simulation;
    let of_position = async |(position, (workload, account)): (usize, &Chosen<'_>)| {
        let (saving, note) = simulation.of(workload, account).await?;
        let curve = (position < PLOTTED).then(|| ledger.curve([*account]));
        Ok::<_, Refusal>((
            position,
            Item { note, curve, ..Item::new(workload, account, ledger, saving) },
        ))
    };
    let mut items = BTreeMap::new();
    let mut done = stream::iter(chosen.iter().enumerate())
        .map(of_position)
        .buffer_unordered(MOST_REPLAYS_AT_ONCE);
    while let Some(item) = done.next().await {
        items.extend([item?]);
        progress("Replaying requests", items.len() as f64 / chosen.len() as f64);
    }
    let items = Vec::from_iter(items.into_values());
    let mut hours = Hours::default();
    chosen.iter().for_each(|(_, account)| hours += account.hours);
    let is_of_all = request.namespace.is_none() && request.name.is_none();
    let mut warnings = notes::warnings(store, ledger, seen, owners, &chosen);
    warnings.extend(
        starts
            .failure
            .iter()
            .map(|why| format!("The pods' cold starts could not be looked up: {why}.")),
    );
    warnings.extend(notes::of_frozen_exporters(reading.was_frozen.get()));
    warnings.extend(notes::of_prices(&request.prices, reader.models(), hours.cost));
    Ok(Report {
        period,
        seen,
        request: request.clone(),
        total: Total::new(hours, &items, is_of_all.then_some(ledger)),
        curve: ledger.curve(chosen.iter().map(|(_, account)| *account)),
        warnings,
        items,
    })
}

/// The largest waste first.
fn choose<'a>(ledger: &'a Ledger, request: &Request) -> Result<Vec<Chosen<'a>>, ReportError> {
    let mut all = Vec::from_iter(&ledger.accounts);
    if all.is_empty() {
        return Err(ReportError::NoPods(ledger.unheld));
    }
    all.sort_by(|(_, a), (_, b)| {
        b.hours.idle.total_cmp(&a.hours.idle).then(b.hours.held.total_cmp(&a.hours.held))
    });
    let is_named = |workload: &Workload, wanted: &String| match wanted.split_once('/') {
        Some((kind, name)) => is_kind(&workload.kind, kind) && workload.name == name,
        None => workload.name == *wanted,
    };
    let is_wanted = |(workload, _): &Chosen<'_>| {
        request.namespace.as_ref().is_none_or(|it| *it == workload.namespace)
            && request.name.as_ref().is_none_or(|it| is_named(workload, it))
    };
    let chosen = Vec::from_iter(all.iter().copied().filter(is_wanted));
    if chosen.is_empty() {
        let name = request.name.iter().map(|name| excerpt(name));
        let namespace = request.namespace.iter().map(|it| format!("in namespace {}", excerpt(it)));
        let wanted = Vec::from_iter(name.chain(namespace)).join(" ");
        return Err(ReportError::NoSuchWorkload { wanted, others: list(&all) });
    }
    if chosen.len() > 1 && request.name.is_some() {
        return Err(ReportError::Ambiguous(list(&chosen)));
    }
    Ok(chosen)
}

/// As kubectl takes it.
fn is_kind(kind: &str, typed: &str) -> bool {
    let short = [("Deployment", "deploy"), ("StatefulSet", "sts"), ("ReplicaSet", "rs")];
    let plural = format!("{kind}s");
    [kind, &plural].iter().any(|it| it.eq_ignore_ascii_case(typed))
        || short.contains(&(kind, typed))
}

fn list(workloads: &[Chosen<'_>]) -> String {
    let describe = |(Workload { namespace, kind, name }, _): &Chosen<'_>| {
        excerpt(&format!("{}/{name} in {namespace}", kind.to_lowercase()))
    };
    Vec::from_iter(workloads.iter().take(NAMED_IN_ERRORS).map(describe)).join(", ")
}

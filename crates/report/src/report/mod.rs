//! Makes the report: reads the history, picks the workloads, and simulates those that can be.

mod model;
mod notes;
mod simulation;

use std::collections::{BTreeSet, HashMap};

use gpuscale_core::text::excerpt;

pub use self::model::{Figures, Item, Note, Report, Total};
use self::simulation::Simulation;
pub use self::simulation::api_version;
use crate::history::{Period, Store, StoreError};
use crate::saving::{Engines, TargetRun};
use crate::settings::{Progress, Request};
use crate::usage::{Account, Hours, Ledger, Reader, Workload};

/// The workloads that get a curve of their own.
const PLOTTED: usize = 12;
const NAMED_IN_ERRORS: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Store(#[from] StoreError),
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
    let mut reader = Reader::new(store, &names, period).ok_or_else(no_series)?;
    let mut targets: HashMap<Workload, TargetRun> = HashMap::new();
    while let Some((piece, workloads)) = reader.next().await? {
        for (workload, minutes) in workloads {
            let run = targets.entry(workload).or_default();
            minutes.iter().for_each(|minute| run.add(minute, &request.assumptions));
        }
        progress("Reading the history", (piece.end - period.start) as f64 / period.length() as f64);
    }
    let Reader { ledger, owners, .. } = &reader;
    let seen = ledger.seen().ok_or_else(no_series)?;
    let chosen = choose(ledger, request)?;

    let engines = Engines::find(store, &names, period, owners).await?;
    let mut simulation = Simulation::new(request, owners, &engines, &targets, &chosen, progress);
    let mut items = Vec::with_capacity(chosen.len());
    for (workload, account) in chosen.iter().copied() {
        let (saving, note) = simulation.of(workload, account).await?;
        let Workload { namespace, kind, name } = workload.clone();
        items.push(Item {
            namespace,
            kind,
            name,
            figures: Figures::new(account.hours, request.price),
            most_replicas: account.most_replicas(),
            hours_at_zero: ledger.hours_at_zero(account),
            saving,
            note,
            curve: (items.len() < PLOTTED).then(|| ledger.curve([account])),
        });
    }
    let mut hours = Hours::default();
    chosen.iter().for_each(|(_, account)| hours += account.hours);
    let is_of_all = request.namespace.is_none() && request.name.is_none();
    Ok(Report {
        period,
        seen,
        request: request.clone(),
        total: Total::new(hours, &items, is_of_all.then_some(ledger.unheld), request.price),
        curve: ledger.curve(chosen.iter().map(|(_, account)| *account)),
        warnings: notes::warnings(store, ledger, seen, owners, &chosen),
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

//! The requests that one engine runs and queues, as far as its page shows them.

use std::collections::{BTreeMap, BTreeSet};

use super::found::{Found, for_each_queue, total, with_role};
use crate::catalog::engine::{Quirk, Role};
use crate::catalog::{Fault, Field, field};

/// `None` where the page has no series for it.
type Figure = Option<Result<f64, Fault>>;

pub(super) struct Gauges {
    /// In order of field.
    pub figures: [(Field, Figure); 4],
    /// Where its queue is capped: the part of it that shows.
    pub least_waiting: Option<f64>,
}

impl Gauges {
    pub fn of(found: &[Found<'_>], quirk: Option<Quirk>) -> Self {
        let mut running = requests(found, Role::Running);
        let mut waiting = in_queues(found);
        let mut in_flight = requests(found, Role::InFlight);
        if let Some(unadmitted) = requests(found, Role::Unadmitted) {
            waiting = Some(add(unadmitted, admitted_but_not_running(found)));
            running = running.or(Some(Err(Fault::MixedQueue)));
            let admitted = requests(found, Role::Admitted).filter(|_| has_one_rank(found));
            in_flight = admitted.map(|admitted| add(admitted, unadmitted));
        }
        if let Some(backlog) = without_response(found) {
            waiting = waiting.map(|pending| add(pending, Ok(backlog)));
        } else if quirk == Some(Quirk::HidesQueue) {
            waiting = Some(Err(Fault::NotWorkedOut));
        }
        if quirk == Some(Quirk::HidesQueue) {
            running = Some(Err(Fault::NotWorkedOut));
        }
        let mut least_waiting = None;
        if has_admitted_its_most(found) {
            least_waiting = Some(waiting.and_then(Result::ok).unwrap_or(0.0));
            waiting = Some(Err(Fault::CappedQueue));
            in_flight = waiting;
        }
        let in_flight = in_flight.or(running.zip(waiting).map(|(a, b)| add(a, b)));
        let rest = in_flight.zip(waiting).map(|(all, waiting)| Ok((all? - waiting?).max(0.0)));
        let figures = [
            (field::KV_CACHE, mean_cache_use(found)),
            (field::IN_FLIGHT, in_flight),
            (field::RUNNING, running.or(rest)),
            (field::WAITING, waiting),
        ];
        Self { figures, least_waiting }
    }
}

fn add(a: Result<f64, Fault>, b: Result<f64, Fault>) -> Result<f64, Fault> {
    Ok(a? + b?)
}

fn requests(found: &[Found<'_>], role: Role) -> Figure {
    total(with_role(found, role), |raw| field::RUNNING.check(raw))
}

fn in_queues(found: &[Found<'_>]) -> Figure {
    let roles = found.iter().map(|it| it.role);
    let further = BTreeSet::from_iter(roles.filter(|role| matches!(role, Role::WaitingIn(_))));
    let further = further.into_iter().filter_map(|role| requests(found, role));
    requests(found, Role::Waiting).map(|first| further.fold(first, add))
}

fn admitted_but_not_running(found: &[Found<'_>]) -> Result<f64, Fault> {
    let both = requests(found, Role::Admitted).zip(requests(found, Role::Running));
    let (admitted, running) = both.filter(|_| has_one_rank(found)).ok_or(Fault::MixedQueue)?;
    Ok((admitted? - running?).max(0.0))
}

/// With attention spread over ranks, each says what it runs, and only the first what it has admitted.
fn has_one_rank(found: &[Found<'_>]) -> bool {
    let queues = |role: Role| for_each_queue(with_role(found, role), Ok).len();
    queues(Role::Running) <= queues(Role::Admitted)
}

/// The requests that Triton has handed on and that have had no response yet. `None` unless a model
/// counts its first responses. Any other backend responds first, and then counts its success.
fn without_response(found: &[Found<'_>]) -> Option<f64> {
    let by_model = |role: Role| {
        let mut counts: BTreeMap<&str, f64> = BTreeMap::new();
        for series in with_role(found, role) {
            *counts.entry(&series.model).or_default() += field::check_counter(series.value).ok()?;
        }
        Some(counts)
    };
    let handed_over = by_model(Role::HandedOver)?;
    let answered = by_model(Role::Answered)?.into_iter().filter(|(_, count)| *count > 0.0);
    let backlogs = answered.filter_map(|(model, count)| Some(handed_over.get(model)? - count));
    backlogs.map(|backlog| backlog.max(0.0)).reduce(|a, b| a + b)
}

/// In any one model.
fn has_admitted_its_most(found: &[Found<'_>]) -> bool {
    let limits = with_role(found, Role::MostAdmitted).filter(|it| it.value > 0.0);
    let limits = BTreeMap::from_iter(limits.map(|it| (it.model_digest, it.value)));
    with_role(found, Role::Admitted)
        .any(|it| limits.get(&it.model_digest).is_some_and(|most| it.value >= *most))
}

/// A mean does without its bad parts.
fn mean_cache_use(found: &[Found<'_>]) -> Figure {
    let as_percent = |ratio: f64| field::KV_CACHE.check(ratio * 100.0);
    let queues = for_each_queue(with_role(found, Role::KvCache), as_percent);
    let usable: Vec<f64> = queues.iter().flatten().copied().collect();
    if usable.is_empty() {
        return queues.first().copied();
    }
    Some(Ok(usable.iter().sum::<f64>() / usable.len() as f64))
}

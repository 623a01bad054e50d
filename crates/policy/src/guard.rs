//! From the demand to a number of replicas, with what holds whatever the estimates say.

use gpuscale_fleet::{Doubt, tuning};

use crate::decision::{Basis, Course, Decision, DueBurst};
use crate::demand::Demand;
use crate::estimates::Estimates;
use crate::goal::Bounds;
use crate::hold::{self, Hold};
use crate::input::Workload;

/// `demand` is `None` where too few pods are read to tell. `elapsed` is since the last decision.
pub fn decide(
    hold: &mut Hold,
    elapsed: Option<f64>,
    demand: Option<Demand>,
    burst: Option<DueBurst>,
    estimates: &Estimates<'_>,
) -> Decision {
    let Workload { replicas: before, ledger, bounds, .. } = *estimates.workload;
    let doubt = doubt(estimates.workload, demand.as_ref());
    let ordered =
        burst.map_or(0, |it| it.pods).max(if bounds.is_scheduled { bounds.min } else { 0 });
    let staying = staying(hold, elapsed, demand.as_ref(), doubt, ordered, estimates);
    let is_queueing = demand.is_some_and(|demand| demand.is_queueing);
    let kept = if is_queueing { before } else { ledger.with_replacements(staying).min(before) };

    let needed = demand.map_or(0, |demand| (demand.steady + demand.backlog).ceil() as u32);
    // Where pods are unseen, some that it takes for lost may be gone, and replaced already.
    let replaced = |pods| if ledger.is_whole() { ledger.with_replacements(pods) } else { pods };
    // One more may stay, since a pod that went now could not be back in time. No hold keeps these.
    let for_burst = burst.map(|burst| replaced(burst.pods));
    let for_burst = for_burst.map_or(0, |pods| before.clamp(pods, pods.saturating_add(1)));
    let for_load = replaced(needed).max(kept);
    let wanted = for_load.max(for_burst);
    let Bounds { min, max, is_scheduled } = bounds;
    let min = min.max(1);
    let replicas = wanted.min(max).max(min);

    let of_use = demand.map_or(before, |demand| demand.most().ceil() as u32);
    let is_for_load = |floor| if replicas > before { for_load >= floor } else { of_use >= floor };
    let burst = burst.filter(|_| for_burst == replicas && !is_for_load(replicas));
    let course = match (doubt, burst) {
        _ if wanted > max => Course::AtMaximum { wanted },
        _ if is_scheduled && replicas == min && !is_for_load(min) => Course::Scheduled,
        (_, Some(burst)) if replicas >= before => Course::ForBurst(burst),
        (Some(Doubt::Unread), _) if replicas == before => Course::InDoubt(Doubt::Unread),
        _ if replicas.max(before).max(of_use) == min => Course::AtMinimum,
        _ if replicas > before => Course::Up,
        _ if replicas < before => Course::Down,
        (Some(doubt), _) => Course::InDoubt(doubt),
        _ if is_queueing => Course::Queueing,
        _ if ledger.with_replacements(of_use) < before => {
            Course::Holding { seconds: hold.seconds_left() }
        }
        _ => Course::Enough,
    };
    let unheld = match demand.filter(|_| doubt.is_none() && !is_queueing) {
        Some(it) => replaced(ledger.with_hidden_load(it.most().max(it.unconfirmed)).ceil() as u32),
        None => replicas,
    };
    Decision {
        replicas,
        needed: unheld.max(for_burst).max(min).min(replicas),
        course,
        basis: demand.map_or(Basis::Nothing, |demand| demand.basis),
        serving: ledger.serving(),
        unread: ledger.serving() - ledger.read(),
        lost: ledger.lost(),
        cold_start: estimates.cold_start,
        awaits_second_sample: demand.is_some_and(|demand| demand.unconfirmed > before.into()),
        timeliness: estimates.timeliness,
        is_waking: estimates.held.is_waking,
    }
}

fn doubt(workload: &Workload<'_>, demand: Option<&Demand>) -> Option<Doubt> {
    let is_unread = demand.is_none() || workload.gateway.is_some_and(|it| !it.is_all_heard());
    match workload.ledger.doubt(demand.map_or(0.0, Demand::most)) {
        None | Some(Doubt::NotServing) if is_unread => Some(Doubt::Unread),
        doubt => doubt,
    }
}

/// The working pods that stay. A steady load keeps its pods for the hold. A backlog, and a doubt,
/// keep theirs only until the averages have settled.
fn staying(
    hold: &mut Hold,
    elapsed: Option<f64>,
    demand: Option<&Demand>,
    doubt: Option<Doubt>,
    ordered: u32,
    estimates: &Estimates<'_>,
) -> u32 {
    let Workload { replicas, ledger, .. } = *estimates.workload;
    let long = hold::seconds(estimates.restart);
    let short = tuning().settling;
    match elapsed.filter(|elapsed| *elapsed <= tuning().lasting) {
        // They are there for a time, as after a waking for it, and say nothing of the load.
        None if replicas <= ordered => hold.keep(replicas, short),
        // What the load was in between is not known.
        None => hold.keep(replicas, long),
        Some(_) if doubt.is_some() => {}
        Some(elapsed) => hold.pass(elapsed),
    }
    if doubt.is_some() {
        hold.keep(replicas, short);
    }
    if let Some(demand) = demand {
        let pods = |need: f64| ledger.with_hidden_load(need).ceil() as u32;
        // The readings do not show yet the load that a canary has given back.
        let given_back = hold.note_sharing(ledger.replicas.sharing);
        hold.keep(pods(demand.steady + demand.reserve) + given_back, long);
        hold.keep(pods(demand.most()), short);
    }
    hold.kept()
}

//! Whether all is well with the target's pods, and if not, why (safety rule 5).

use std::time::Duration;

use gpuscale_api::autoscaler::ConditionReason::*;
use gpuscale_core::catalog::Absence;
use gpuscale_policy::{Basis, Decision, State, Step};

use crate::input::{Now, Snapshot};
use crate::observer::{Observation, Observed};
use crate::status::{Trouble, Verdict};

/// The pods that are asked for exist, and the watch has shown them, well within this.
const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_UNREAD: Duration = Duration::from_secs(60);
/// A pod is overdue after this many cold starts, and at least this many seconds.
const OVERDUE_STARTS: f64 = 3.0;
const SHORTEST_OVERDUE: f64 = 300.0;

pub fn metrics_available(decision: &Decision, observation: &Observation<'_>) -> Verdict {
    match (decision.basis, &observation.absence) {
        (Basis::Nothing, Some(absence)) => Err(Trouble::new(NoReadings, absence)),
        (Basis::Nothing, None) => Err(Trouble::new(NoReadings, "no pod is serving")),
        _ => Ok(Read),
    }
}

pub fn gpus_available(observation: &Observation<'_>) -> Verdict {
    match observation.pods.iter().filter(|pod| pod.object.lacks_gpus).count() {
        0 => Ok(Scheduled),
        pending => Err(Trouble::new(
            PendingForGpus,
            format!("the scheduler finds no free GPU for {pending} of its pods"),
        )),
    }
}

pub fn within_limits(decision: &Decision) -> Verdict {
    match decision.step {
        Step::AtMaximum { .. } => Err(Trouble::new(AtMaxReplicas, decision)),
        _ => Ok(Within),
    }
}

/// Whether the replicas that are asked for appear, and work.
#[derive(Default)]
pub struct Attendance {
    /// Since when it has seen fewer pods than there should be, with none added.
    short_since: Option<(Duration, usize)>,
    /// Since when some serving pods have had no reading, while others have one.
    unread_since: Option<Duration>,
}

impl Attendance {
    pub fn check(
        &mut self,
        now: Now,
        target: &Snapshot,
        observation: &Observation<'_>,
        cold_start: f64,
    ) -> Verdict {
        let pods = &observation.pods;
        let is_short = self.has_long_been_short(now, target, pods.len());
        let lasting_absence = self.lasting_absence(now, observation);
        if target.is_stale || (is_short && target.has_unseen_pods) {
            let message = "gpuscale's list of pods is out of date, so it removes no replica; its \
                           log says why the watch fails";
            return Err(Trouble::new(PodsUnseen, message));
        }
        if let Some(which) = name(pods, |pod| pod.seen.state == State::Hung) {
            let message = format!(
                "the engine of {which} holds requests and ends none, while the others do; delete \
                 the pod, or give it a liveness probe that sends a request"
            );
            return Err(Trouble::new(PodHung, message));
        }
        if let Some(which) = name(pods, |pod| pod.object.node_lost) {
            return Err(Trouble::new(
                NodeLost,
                format!("the node of {which} has stopped answering"),
            ));
        }
        let has_failed =
            |pod: &Observed<'_>| matches!(pod.seen.state, State::Failed | State::NeverRan);
        if let Some(which) = name(pods, |pod| has_failed(pod) && pod.object.is_serving()) {
            let message = format!("{which} fails its readiness probe, though it shows no load");
            return Err(Trouble::new(PodsNotReady, message));
        }
        if let Some(which) = name(pods, has_failed) {
            return Err(Trouble::new(
                PodsCrashing,
                format!("{which} cannot start, or keeps crashing"),
            ));
        }
        if is_short {
            return Err(not_created(target, pods));
        }
        let overdue = (OVERDUE_STARTS * cold_start).max(SHORTEST_OVERDUE);
        let is_overdue = |pod: &Observed<'_>| {
            let since = pod.object.first_sample_time().max(pod.object.created);
            pod.seen.state == State::Starting && (now.wall - since) as f64 / 1000.0 > overdue
        };
        if let Some(which) = name(pods, is_overdue) {
            let message = format!("{which} is not Ready after {overdue:.0} s");
            return Err(Trouble::new(PodsNotReady, message));
        }
        match lasting_absence {
            Some(why) => Err(Trouble::new(PodsUnread, format!("it removes no replica: {why}"))),
            None => Ok(Present),
        }
    }

    /// With none read, `MetricsAvailable` says so.
    fn lasting_absence<'a>(
        &mut self,
        now: Now,
        observation: &'a Observation<'_>,
    ) -> Option<&'a Absence> {
        let is_read =
            |pod: &Observed<'_>| matches!(pod.seen.state, State::Serving { load: Some(_), .. });
        let absence = observation.absence.as_ref().filter(|_| observation.pods.iter().any(is_read));
        let since = self.unread_since.unwrap_or(now.steady);
        self.unread_since = absence.map(|_| since);
        absence.filter(|_| now.steady.saturating_sub(since) >= LONGEST_UNREAD)
    }

    fn has_long_been_short(&mut self, now: Now, target: &Snapshot, seen: usize) -> bool {
        self.short_since = match self.short_since {
            _ if seen >= target.replicas as usize => None,
            Some((since, then)) if seen <= then => Some((since, seen)),
            _ => Some((now.steady, seen)),
        };
        self.short_since.is_some_and(|(since, _)| now.steady.saturating_sub(since) >= PATIENCE)
    }
}

fn not_created(target: &Snapshot, pods: &[Observed<'_>]) -> Trouble {
    let cause = match (&target.failure, name(pods, |pod| !pod.object.ready)) {
        (Some(failure), _) => failure.clone(),
        (None, Some(which)) => format!("an ordered StatefulSet waits until {which} is Ready"),
        (None, None) => "the target's Events say why, such as a ResourceQuota".into(),
    };
    let message = format!("only {} of {} pods exist: {cause}", pods.len(), target.replicas);
    Trouble::new(PodsNotCreated, message)
}

/// Such as "pod a (and 2 more)".
fn name(pods: &[Observed<'_>], is_meant: impl Fn(&Observed<'_>) -> bool) -> Option<String> {
    let names = pods.iter().filter(|pod| is_meant(pod)).map(|pod| &pod.object.name);
    let first = names.clone().min()?;
    Some(match names.count() - 1 {
        0 => format!("pod {first}"),
        more => format!("pod {first} (and {more} more)"),
    })
}

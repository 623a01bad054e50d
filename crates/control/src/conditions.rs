//! Whether all is well with the target's pods and its gateway, and if not, why (safety rule 5).

use gpuscale_api::autoscaler::ConditionReason::*;
use gpuscale_api::autoscaler::{SharedGateway, Spec};
use gpuscale_core::sample::seconds;
use gpuscale_fleet::{Loss, Sight, State, tuning};
use gpuscale_policy::{Basis, Course, Decision, Gateway};

use crate::input::{Now, Snapshot};
use crate::observe::{Observation, Observed};
use crate::plan::Hindrance;
use crate::status::{Check, Trouble};

pub fn metrics_available(decision: &Decision, seen: &Observation<'_>) -> Check {
    if decision.basis != Basis::Nothing {
        return Ok(Read);
    }
    let why = seen.absence().map_or("no pod is serving".into(), |absence| absence.to_string());
    Err(Trouble::new(NoReadings, why))
}

pub fn gpus_available(seen: &Observation<'_>) -> Check {
    match seen.ledger.count(|state| state == State::Unplaced) {
        0 => Ok(Scheduled),
        pending => Err(Trouble::new(
            PendingForGpus,
            format!("the scheduler finds no free GPU for {pending} of its pods"),
        )),
    }
}

pub fn within_limits(decision: &Decision) -> Check {
    match decision.course {
        Course::AtMaximum { .. } => Err(Trouble::new(AtMaxReplicas, decision)),
        _ => Ok(Within),
    }
}

/// There is none where there is no gateway, and none is needed.
pub fn gateway_available(
    target: &Snapshot,
    spec: &Spec,
    undrained: Option<Hindrance>,
) -> Option<Check> {
    if let Some(message) = &target.merged_selector {
        return Some(Err(Trouble::new(SelectorMerged, message)));
    }
    let Some(gateway) = &target.gateway else {
        if let Some(SharedGateway { name, .. }) = &spec.gateway {
            let message = format!(
                "this namespace has no shared gateway {name}; gpuscale expose --shared {name} prints one"
            );
            return Some(Err(Trouble::new(NoGateway, message)));
        }
        let message = "minReplicas 0 and concurrency take effect only behind a gateway; gpuscale \
                       expose prints one";
        let needs_one = spec.min_replicas == 0 || spec.concurrency.is_some();
        return needs_one.then(|| Err(Trouble::new(NoGateway, message)));
    };
    // One that has only just started has not been read yet.
    let mut ready = gateway.pods.iter().filter(|pod| pod.is_ready);
    Some(if let Some(why) = ready.clone().find_map(|pod| pod.heard.as_ref().err()) {
        Err(Trouble::new(GatewayUnheard, format!("it removes no replica: {why}")))
    } else if ready.next().is_none() {
        Err(Trouble::new(NoGateway, "none of the gateway's pods is Ready"))
    } else if !gateway.is_in_path {
        let message = "no Service selects the gateway's pods, so the workload does not sleep";
        Err(Trouble::new(NotInPath, message))
    } else {
        undrained.map_or(Ok(Heard), |why| Err(Trouble::new(CannotDrain, why)))
    })
}

/// A part of `ObjectiveMet`.
pub fn batch_in_time(gateway: Option<&Gateway>) -> Result<(), Trouble> {
    let overdue = gateway.map_or(0.0, |gateway| gateway.batch().overdue);
    let message = || format!("{overdue} batch requests have been held for over batchWait");
    if overdue > 0.0 { Err(Trouble::new(BatchLate, message())) } else { Ok(()) }
}

/// Behind a shared gateway.
pub fn models_routed(now: Now, target: &Snapshot, lacks_models: bool) -> Check {
    let mut taken = target.gateway.iter().flat_map(Gateway::pages).flat_map(|it| &it.taken_models);
    if let Some((model, by)) = taken.next() {
        let message = format!(
            "the older GpuAutoscaler {by} keeps the name {model:?}; give one of them other names in \
             spec.gateway.models"
        );
        return Err(Trouble::new(NameTaken, message));
    }
    let ready_since = target.pods.iter().flatten().filter_map(|it| it.pod.became_ready()).min();
    match ready_since.map(|since| seconds(now.wall - since)) {
        _ if !lacks_models => Ok(Routed),
        Some(age) if age >= tuning().settling => {
            let message = "the gateway finds no model in the pods' list or on their pages, so no \
                           request reaches them; give spec.gateway.models";
            Err(Trouble::new(NoModels, message))
        }
        _ => Ok(NoReadings),
    }
}

/// A part of `ReplicasAvailable`.
pub fn replaced(failure: Option<(&str, Hindrance)>) -> Check {
    failure.map_or(Ok(Present), |(pod, why)| {
        let message =
            format!("pod {pod} has not been replaced, though its node may soon go: {why}");
        Err(Trouble::new(NotReplaced, message))
    })
}

/// The condition `ReplicasAvailable`: whether the replicas that are asked for appear, and work.
#[derive(Default)]
pub struct ReplicaCheck {
    /// Since when it has seen fewer pods than there should be, with none added, and how many.
    short_since: Option<(f64, usize)>,
    /// Since when some serving pods have had no reading, while others have one.
    unread_since: Option<f64>,
}

impl ReplicaCheck {
    pub fn check(&mut self, now: Now, target: &Snapshot, seen: &Observation<'_>) -> Check {
        let now = now.seconds();
        let Observation { pods, ledger, .. } = seen;
        self.short_since = match self.short_since {
            _ if pods.len() >= target.replicas.due as usize => None,
            Some((since, then)) if pods.len() <= then => Some((since, pods.len())),
            _ => Some((now, pods.len())),
        };
        // With none read, `MetricsAvailable` says so.
        let is_partly_read = (1..ledger.serving()).contains(&ledger.read());
        self.unread_since = is_partly_read.then(|| self.unread_since.unwrap_or(now));

        let is_short = self.short_since.is_some_and(|(since, _)| now - since >= tuning().brief);
        if target.replicas.sight == Sight::Stale || (is_short && !ledger.is_whole()) {
            let message = "gpuscale's list of pods is out of date, so it removes no replica; its \
                           log says why the watch fails";
            return Err(Trouble::new(PodsUnseen, message));
        }
        let losses = [Loss::Hung, Loss::Node, Loss::Unready, Loss::Crashing, Loss::NeverRan];
        losses.into_iter().try_for_each(|loss| check_none_lost(pods, loss))?;
        if is_short {
            return Err(not_created(target, pods));
        }
        check_none_lost(pods, Loss::Overdue)?;
        match self.unread_since.filter(|since| now - since >= tuning().study).and(seen.absence()) {
            Some(why) => Err(Trouble::new(PodsUnread, format!("it removes no replica: {why}"))),
            None => Ok(Present),
        }
    }
}

fn check_none_lost(pods: &[Observed<'_>], loss: Loss) -> Result<(), Trouble> {
    let Some(which) = name(pods, |pod| pod.state == State::Lost(loss)) else { return Ok(()) };
    let (reason, message) = match loss {
        Loss::Hung => (
            PodHung,
            format!(
                "the engine of {which} holds requests and ends none, while the others do; delete \
                 the pod, or give it a liveness probe that sends a request"
            ),
        ),
        Loss::Node => (NodeLost, format!("the node of {which} has stopped answering")),
        Loss::Unready => (PodsNotReady, format!("{which} goes on failing its readiness probe")),
        Loss::Crashing | Loss::NeverRan => {
            (PodsCrashing, format!("{which} cannot start, or keeps crashing"))
        }
        Loss::Overdue => (PodsNotReady, format!("{which} is not Ready, long after it should be")),
    };
    Err(Trouble::new(reason, message))
}

fn not_created(target: &Snapshot, pods: &[Observed<'_>]) -> Trouble {
    let cause = match (&target.failure, name(pods, |pod| !pod.object.ready)) {
        (Some(failure), _) => failure.clone(),
        (None, Some(which)) => format!("an ordered StatefulSet waits until {which} is Ready"),
        (None, None) => "the target's Events say why, such as a ResourceQuota".into(),
    };
    let message = format!("only {} of {} pods exist: {cause}", pods.len(), target.replicas.due);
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

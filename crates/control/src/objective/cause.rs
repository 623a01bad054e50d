//! Why requests are late.

use gpuscale_api::autoscaler::ConditionReason::*;
use gpuscale_api::autoscaler::Objective;
use gpuscale_fleet::{State, tuning};
use gpuscale_policy::{Course, Decision, Measure, Obstacle};

use crate::observe::Observation;
use crate::status::Trouble;

/// One step, as far as it bears on the objective.
pub struct Circumstances<'a> {
    pub objective: &'a Objective,
    pub decision: &'a Decision,
    pub observation: &'a Observation<'a>,
    pub max_replicas: i32,
    /// Whether its decisions are written.
    pub is_applied: bool,
    /// Why the condition `ReplicasAvailable` is False.
    pub missing_replicas: Option<&'a Trouble>,
}

pub fn of_obstacle(obstacle: Obstacle, objective: &Objective) -> Trouble {
    let limit = |text: &Option<String>| text.clone().unwrap_or_default();
    match obstacle {
        Obstacle::NotShown(Measure::FirstToken) => Trouble::new(
            NotMeasurable,
            "the engine has no histogram of first-token times that reaches down to firstToken, so \
             that is taken for a limit on the queue; use queueWait, or a gateway",
        ),
        Obstacle::NotShown(_) => Trouble::new(
            NotMeasurable,
            "the engine does not time its tokens, so only its queue is kept short; use queueWait, or \
             stream through a gateway",
        ),
        Obstacle::Unstreamed(share) => Trouble::new(
            NotStreamed,
            format!(
                "{:.1}% of requests get their answer whole, after more than {}, and the engine does \
                 not time first tokens; have the clients stream, or use queueWait",
                share * 100.0,
                limit(&objective.first_token)
            ),
        ),
        Obstacle::Standstill => Trouble::new(
            PodHung,
            "every engine that holds requests has stopped getting on with them; restart the pods",
        ),
        Obstacle::SlowAlone(seconds) => Trouble::new(
            TooSlowWhenIdle,
            format!(
                "a token takes {:.1} ms even for a request that runs alone, so no number of \
                 replicas gives {}; raise timePerToken",
                seconds * 1000.0,
                limit(&objective.time_per_token)
            ),
        ),
        Obstacle::SlowFirstTokens(share) => Trouble::new(
            TooSlowWhenIdle,
            format!(
                "{:.1}% of first tokens take over {} even on pods with no queue, which more \
                 replicas would not change; raise firstToken",
                share * 100.0,
                limit(&objective.first_token)
            ),
        ),
    }
}

/// `None` where nothing stands out.
pub fn of_lateness(it: &Circumstances<'_>) -> Option<Trouble> {
    let Circumstances { decision, observation, .. } = it;
    let pods = &observation.pods;
    // For a while after a new pod is Ready, the queues from before it may still be there.
    let mut new = observation.serving.iter().filter(|pod| pod.start.is_some());
    let has_grown = new.any(|pod| pod.serving_for < tuning().recent)
        || pods.iter().any(|pod| pod.state == State::Coming);
    let (reason, message) = if pods.iter().any(|pod| pod.state == State::Unplaced) {
        (PendingForGpus, "its new pods find no free GPU".into())
    } else if let Course::AtMaximum { wanted } = decision.course {
        (
            AtMaxReplicas,
            format!("it needs {wanted} replicas, and maxReplicas is {}", decision.replicas),
        )
    } else if let Some(trouble) = it.missing_replicas {
        (ReplicasMissing, trouble.message.clone())
    } else if decision.is_waking {
        let message = format!(
            "requests were held while no pod was serving, and a pod starts in {:.0} s; a longer \
             idleTimeout makes that rarer",
            decision.cold_start
        );
        (Waking, message)
    } else if !it.is_applied {
        (
            NotApplied,
            format!(
                "it does not scale the workload, and recommends {} replicas",
                decision.replicas
            ),
        )
    } else if decision.replicas as usize > pods.len() || has_grown {
        let message = format!(
            "the load rose faster than a pod starts, which takes {:.0} s; a higher minReplicas \
             would have had room",
            decision.cold_start
        );
        (Surge, message)
    } else if i64::from(decision.replicas) >= it.max_replicas.into() {
        (
            AtMaxReplicas,
            format!("maxReplicas is {}, which leaves no room for bursts", it.max_replicas),
        )
    } else {
        return None;
    };
    Some(Trouble::new(reason, message))
}

pub fn failures() -> Trouble {
    let message = "most were failed or cut off by their pods, or given up early by their clients; the \
                   gateway's page has their statuses";
    Trouble::new(RequestsFailed, message)
}

pub fn bursts() -> Trouble {
    Trouble::new(Bursts, "the requests came less evenly than its margin allowed, which now widens")
}

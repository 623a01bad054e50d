//! Whether the workload's pods can start at all. If not, to hold a request only delays its error.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_mirror::pod::{condition, holds, statuses};
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod, PodStatus};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;

use super::target::{Pace, call};
use crate::beat::next_beat;
use crate::switchboard::Switchboard;

/// The kubelet's reasons for a container that it cannot make.
const CANNOT_BEGIN: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];
const TEMPLATE_LABELS: [&str; 3] =
    ["pod-template-hash", "controller-revision-hash", "rollouts-pod-template-hash"];
const EVENT_PERIOD: Duration = Duration::from_secs(5);

pub struct Starts {
    board: Arc<Switchboard>,
    /// By the pod's name.
    pods: Mutex<BTreeMap<String, Start>>,
}

struct Start {
    template: Option<String>,
    /// It goes to any caller, so it has the kubelet's reason and not its message.
    failure: Option<String>,
    /// Whether its containers run, and none has failed yet.
    is_promising: bool,
    /// Its id, while it has a node and no sandbox. Its volumes are mounted first.
    mounting: Option<String>,
}

impl Starts {
    pub fn new(board: Arc<Switchboard>) -> Self {
        Self { board, pods: Mutex::default() }
    }

    pub fn set(&self, name: &str, pod: Option<&Pod>) {
        let mut pods = self.pods.lock();
        let earlier = pods.remove(name);
        if let Some(mut start) = pod.map(Start::of) {
            let still_mounting =
                earlier.filter(|it| it.mounting.is_some() && it.mounting == start.mounting);
            start.failure = start.failure.or(still_mounting.and_then(|it| it.failure));
            pods.insert(name.to_owned(), start);
        }
        self.board.set_failure(failure(&pods));
    }

    /// A pod whose volume is a missing Secret or ConfigMap says nothing of it. Only an Event does, and
    /// that has no field for the cause.
    pub async fn look_for_missing_volumes(&self, client: &Client, namespace: &str, pace: &Pace) {
        let events = Api::<Event>::namespaced(client.clone(), namespace);
        loop {
            next_beat(EVENT_PERIOD).await;
            let is_serving = self.board.view(|pool| pool.open_pods().next().is_some());
            let mounting = self.pods.lock().values().find_map(|start| start.mounting.clone());
            let Some(uid) = mounting.filter(|_| !is_serving) else { continue };
            pace.wait_for_turn().await;
            let wanted = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
            let Ok(found) = Box::pin(call(events.list(&wanted.limit(100)))).await else { continue };
            let is_missing = lacks_volume(&found.items);
            let mut pods = self.pods.lock();
            if let Some((name, start)) =
                pods.iter_mut().find(|(_, it)| it.mounting.as_ref() == Some(&uid))
            {
                let cause = "FailedMount of a Secret or ConfigMap that is missing";
                start.failure = is_missing.then(|| format!("pod {name} cannot start: {cause}"));
            }
            self.board.set_failure(failure(&pods));
        }
    }
}

fn lacks_volume(events: &[Event]) -> bool {
    let with_reason = |reason| events.iter().filter(move |it| it.reason.as_deref() == Some(reason));
    let mut complaints = with_reason("FailedMount").filter_map(|event| event.message.as_deref());
    // The pod's status stays as it was while its image is pulled.
    with_reason("Pulling").next().is_none()
        && complaints
            .any(|it| it.ends_with("\" not found") || it.contains("references non-existent"))
}

/// The pods of one template mostly fail alike. One of another, as after a mend, may still come up. So
/// may one that is running, if only a node is at fault.
fn failure(pods: &BTreeMap<String, Start>) -> Option<String> {
    let failing = Vec::from_iter(pods.values().filter(|start| start.failure.is_some()));
    let is_doomed = |start: &Start| {
        !start.is_promising && failing.iter().any(|other| other.template == start.template)
    };
    failing.first().filter(|_| pods.values().all(is_doomed))?.failure.clone()
}

impl Start {
    fn of(pod: &Pod) -> Self {
        let status = pod.status.as_ref().filter(|status| !holds(status, "Ready"));
        let failure =
            status.and_then(|status| statuses(status).find_map(|it| failure_of(it, status)));
        let is_sound = failure.is_none();
        let is_mounting = status.is_some_and(|status| {
            status.phase.as_deref() == Some("Pending")
                && holds(status, "PodScheduled")
                && status.pod_ip.is_none()
        });
        Self {
            template: TEMPLATE_LABELS.iter().find_map(|label| pod.labels().get(*label)).cloned(),
            failure: failure.map(|failure| format!("pod {} {failure}", pod.name_any())),
            is_promising: is_sound
                && status.is_some_and(|status| {
                    let is_fresh = |it: &ContainerStatus| {
                        it.restart_count == 0
                            && it.state.as_ref().is_some_and(|state| state.running.is_some())
                    };
                    status.container_statuses.as_ref().is_some_and(|all| all.iter().all(is_fresh))
                }),
            mounting: pod.uid().filter(|_| is_mounting),
        }
    }
}

fn failure_of(container: &ContainerStatus, pod: &PodStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let waits_for = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    if let Some(reason) = waits_for.filter(|reason| CANNOT_BEGIN.contains(reason)) {
        return Some(format!("cannot start: {reason}"));
    }
    let earlier_run = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    let last_run = state.terminated.as_ref().or(earlier_run)?;
    let runs_ended = container.restart_count + i32::from(state.running.is_none());
    // An init container that has got through at last.
    let has_succeeded = container.ready || (state.terminated.is_some() && last_run.exit_code == 0);
    // A run in which the pod was Ready was no failed start, unless the kubelet has tired of them.
    let unready_since = condition(pod, "Ready").and_then(|it| it.last_transition_time.as_ref());
    // One that never began has the year 1970 as its start.
    let began = last_run.started_at.as_ref().filter(|time| time.0.as_second() > 0);
    let was_ready = unready_since.zip(began).is_some_and(|(a, b)| a > b);
    let has_failed = !was_ready || waits_for == Some("CrashLoopBackOff");
    (runs_ended >= 2 && has_failed && !has_succeeded).then(|| {
        let reason = last_run.reason.as_deref().unwrap_or("Error");
        format!(
            "keeps crashing: its container {} has ended {runs_ended} times, last with {reason} and \
             exit code {}",
            container.name, last_run.exit_code
        )
    })
}

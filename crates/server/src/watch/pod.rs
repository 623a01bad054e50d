//! Pods.

use gpuscale_core::cluster::{GROUP_SIZE, Phase, Pod, Restarts, ScrapeTarget, blames_gpus};
use gpuscale_mirror::pod::{condition, lasting_containers, start_of, statuses, tcp_ports};
use k8s_openapi::api::core::v1::{
    self as core, ContainerPort, ContainerStatus, PodCondition, PodSpec, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

use super::devices;
use super::metadata::controller_reference;
use super::placement::placement;
use super::spreads::spreads;

pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const REASON_LIMIT: usize = 300;

pub fn reduce(object: core::Pod, now: i64) -> Pod {
    let metadata = object.metadata;
    let spec = object.spec.unwrap_or_default();
    let status = object.status.unwrap_or_default();
    let ready = condition(&status, "Ready");
    let scheduled = condition(&status, "PodScheduled");
    let scheduling = scheduled.and_then(|it| it.message.as_deref());
    let created = metadata.creation_timestamp.as_ref().map(millis).unwrap_or_default();
    let starts: Vec<Option<i64>> =
        lasting_containers(&spec).map(|container| start_of(container, &status)).collect();
    let started = starts.iter().flatten().copied().max().unwrap_or(created);
    let is_ready = ready.is_some_and(|condition| condition.status == "True");
    let restarts = statuses(&status).map(|it| it.restart_count.unsigned_abs());
    let lacks_gpus = scheduling.is_some_and(blames_gpus);
    let annotation = |key: &str| metadata.annotations.as_ref()?.get(key);
    Pod {
        scrape_target: scrape_target(&metadata, &spec, &status),
        controller: controller_reference(&metadata),
        gpus: tight(devices::gpus(&metadata, &spec).into_iter()),
        gpu_kind: devices::kind(&spec),
        claims: devices::claims(&spec, &status),
        claimed_gpus: 0,
        sharing: devices::sharing(&metadata, &spec),
        group_size: annotation(GROUP_SIZE).and_then(|size| size.parse().ok()).unwrap_or(0),
        workers: Box::default(),
        phase: phase(&status),
        terminating: metadata.deletion_timestamp.is_some(),
        ready: is_ready,
        node_lost: !is_ready && has_ready_containers(&spec, &status),
        ready_changed: ready.and_then(|it| it.last_transition_time.as_ref()).map(millis),
        started,
        clock_ahead: (started - now).max(0),
        all_containers_running: starts.iter().all(Option::is_some),
        created,
        placed: scheduled.and_then(|it| it.last_transition_time.as_ref()).map_or(created, millis),
        restarts: restarts.fold(0, u32::saturating_add),
        most_restarts: most_restarts(&spec, &status),
        init_seconds: init_seconds(&status),
        spreads: spreads(&metadata, &spec),
        version: metadata.resource_version.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0),
        cannot_start: statuses(&status).any(cannot_start),
        lacks_gpus,
        placement: lacks_gpus.then(|| placement(&spec).into()),
        why_pending: why_pending(&status),
        deletion_cost: annotation(DELETION_COST).and_then(|cost| cost.parse().ok()),
        uid_start: uid_start(&metadata),
        has_pre_stop: (spec.containers.iter())
            .any(|container| container.lifecycle.as_ref().is_some_and(|it| it.pre_stop.is_some())),
        node: spec.node_name.unwrap_or_default(),
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        labels: metadata.labels.unwrap_or_default().into(),
    }
}

fn most_restarts(spec: &PodSpec, status: &PodStatus) -> Restarts {
    let most = |statuses: &Option<Vec<ContainerStatus>>| {
        let lasts = |it: &&ContainerStatus| lasting_containers(spec).any(|own| own.name == it.name);
        let lasting = statuses.iter().flatten().filter(lasts);
        lasting.map(|it| it.restart_count.unsigned_abs()).max().unwrap_or(0)
    };
    Restarts {
        of_containers: most(&status.container_statuses),
        of_sidecars: most(&status.init_container_statuses),
    }
}

fn init_seconds(status: &PodStatus) -> u32 {
    let ran_for = |container: &ContainerStatus| {
        let run = container.state.as_ref()?.terminated.as_ref()?;
        let took = millis(run.finished_at.as_ref()?) - millis(run.started_at.as_ref()?);
        u32::try_from(took / 1000).ok()
    };
    status.init_container_statuses.iter().flatten().filter_map(ran_for).fold(0, u32::saturating_add)
}

fn uid_start(metadata: &ObjectMeta) -> u64 {
    let digits = metadata.uid.iter().flat_map(|uid| uid.chars()).filter_map(|it| it.to_digit(16));
    digits.take(16).fold(0, |number, digit| number << 4 | u64::from(digit))
}

/// A list with no spare room, since one is kept for every pod.
fn tight<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    Box::from_iter(items).into_vec()
}

fn scrape_target(metadata: &ObjectMeta, spec: &PodSpec, status: &PodStatus) -> ScrapeTarget {
    let named = |port: &ContainerPort| {
        Some((port.name.clone().unwrap_or_default(), port.container_port.try_into().ok()?))
    };
    let annotations = (metadata.annotations.iter().flatten())
        .filter(|(key, _)| ScrapeTarget::is_annotation(key))
        .map(|(key, value)| (key.clone(), value.clone()));
    let mut names = lasting_containers(spec).flat_map(|container| {
        let programs = [&container.command, &container.args].into_iter().flatten();
        container
            .image
            .iter()
            .chain([&container.name])
            .chain(programs.flat_map(|it| it.iter().take(3)))
    });
    ScrapeTarget {
        names_engine: names.any(|name| ScrapeTarget::is_engines_name(name)),
        ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
        host_network: spec.host_network == Some(true),
        ports: tight(lasting_containers(spec).flat_map(tcp_ports).filter_map(named)),
        annotations: tight(annotations),
    }
}

/// With any readiness gates open too, so that the kubelet would call the pod Ready. It has yet to
/// answer a gate that opened after the last change of that.
fn has_ready_containers(spec: &PodSpec, status: &PodStatus) -> bool {
    let holding = |kind: &str| condition(status, kind).filter(|it| it.status == "True");
    let changed = |it: &PodCondition| it.last_transition_time.as_ref().map(millis);
    let ready_changed = condition(status, "Ready").and_then(changed);
    let was_open = |kind: &str| holding(kind).is_some_and(|it| changed(it) < ready_changed);
    let mut gates = spec.readiness_gates.iter().flatten();
    holding("ContainersReady").is_some() && gates.all(|gate| was_open(&gate.condition_type))
}

fn phase(status: &PodStatus) -> Phase {
    match status.phase.as_deref() {
        Some("Running") => Phase::Running,
        Some("Succeeded" | "Failed") => Phase::Finished,
        _ => Phase::Pending,
    }
}

fn why_pending(status: &PodStatus) -> Option<Box<str>> {
    if phase(status) != Phase::Pending {
        return None;
    }
    let unplaced = condition(status, "PodScheduled").filter(|it| it.status == "False");
    let of_scheduler = unplaced.and_then(|it| it.message.as_deref().or(it.reason.as_deref()));
    // An init container that is stuck makes the others wait too.
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let mut waits = containers.flatten().filter_map(|it| it.state.as_ref()?.waiting.as_ref());
    let why = of_scheduler.or_else(|| waits.find_map(|waiting| waiting.reason.as_deref()))?;
    // The rest is about the victims that preemption did not find.
    let first_part = why.split(" preemption:").next().unwrap_or(why);
    Some(String::from_iter(first_part.chars().take(REASON_LIMIT)).into())
}

fn cannot_start(container: &ContainerStatus) -> bool {
    let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
    let reason = waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
    ["BackOff", "Err", "Invalid"].iter().any(|sign| reason.contains(sign))
}

fn millis(time: &Time) -> i64 {
    time.0.as_millisecond()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_starts_with_its_last_lasting_container_and_holds_their_gpus() {
        let running = |name, at| json!({"name": name, "state": {"running": {"startedAt": at}}});
        let object = json!({
            "spec": {
                "resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}],
                "containers": [
                    {"name": "a", "resources": {
                        "limits": {"nvidia.com/mig-1g.5gb": "2", "nvidia.com/gpumem": "3000"},
                    }},
                    {"name": "b", "resources": {"claims": [{"name": "gpu"}]}},
                ],
                "initContainers": [
                    {"name": "download", "resources": {"limits": {"nvidia.com/gpu": "1"}}},
                    {"name": "sidecar", "restartPolicy": "Always",
                     "resources": {"limits": {"nvidia.com/hostdev": "1"}}},
                ],
            },
            "status": {
                "containerStatuses": [
                    running("a", "1970-01-01T00:00:05Z"),
                    running("b", "1970-01-01T00:00:06Z"),
                ],
                "initContainerStatuses": [running("sidecar", "1970-01-01T00:00:09Z")],
            },
        });
        let pod = reduce(serde_json::from_value(object).unwrap(), 2000);
        assert_eq!(pod.gpus, [("a".to_owned(), 2)]);
        assert_eq!(*pod.claims, [("b".to_owned(), "mine".to_owned())]);
        assert_eq!((pod.started, pod.all_containers_running), (9000, true));
        assert_eq!(pod.first_sample_time(), 2000);
    }

    #[test]
    fn an_init_containers_time_counts_for_the_start_and_its_restarts_not_for_the_rank() {
        let restarted = |name, count| json!({"name": name, "restartCount": count});
        let run =
            json!({"startedAt": "1970-01-01T00:00:05Z", "finishedAt": "1970-01-01T00:00:45Z"});
        let download = json!({"name": "download", "restartCount": 9, "state": {"terminated": run}});
        let object = json!({
            "spec": {
                "containers": [{"name": "a"}, {"name": "b"}],
                "initContainers":
                    [{"name": "download"}, {"name": "sidecar", "restartPolicy": "Always"}],
            },
            "status": {
                "containerStatuses": [restarted("a", 1), restarted("b", 2)],
                "initContainerStatuses": [download, restarted("sidecar", 3)],
            },
        });
        let pod = reduce(serde_json::from_value(object).unwrap(), 0);
        assert_eq!(pod.most_restarts, Restarts { of_containers: 2, of_sidecars: 3 });
        assert_eq!(pod.init_seconds, 40);
    }

    #[test]
    fn only_the_node_controller_makes_a_pod_unready_whose_containers_and_gates_are_ready() {
        let is_lost = |containers: &str, gates: serde_json::Value| {
            let conditions = json!([
                {"type": "Ready", "status": "False"},
                {"type": "ContainersReady", "status": containers},
            ]);
            let spec = json!({"containers": [], "readinessGates": gates});
            let object = json!({"spec": spec, "status": {"conditions": conditions}});
            reduce(serde_json::from_value(object).unwrap(), 0).node_lost
        };
        assert!(is_lost("True", json!([])));
        assert!(!is_lost("False", json!([])));
        assert!(!is_lost("True", json!([{"conditionType": "example.test/balanced"}])));
    }
}

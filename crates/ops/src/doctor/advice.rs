//! Warnings about autoscalers that work, but cannot do their job.

use gpuscale_core::field::{self, Field};
use gpuscale_core::metric::Names;
use gpuscale_core::overview::Answer;
use serde_json::Value;

use super::Check;
use super::chain::Walk;
use crate::autoscaler::{Autoscaler, Kind, Metric, quantity};
use crate::cluster::{items, text};

pub const MORE_GPUS: &str = "Add GPU nodes, or lower maxReplicas to what the cluster has.";
const USE_REQUESTS: &str = "- type: Pods\n  pods:\n    metric: {name: requests_in_flight}\n    target: {type: AverageValue, averageValue: \"REQUESTS_PER_POD\"}";
/// Parts of the names of LLM servers and of their images. Plain Triton often runs one request at a
/// time.
const LLM_SERVERS: [&str; 8] = [
    "vllm",
    "sglang",
    "tgi",
    "text-generation-inference",
    "tensorrt-llm",
    "llama.cpp",
    "ollama",
    "nim",
];
const GITOPS_MANAGERS: [&str; 4] =
    ["argocd", "kustomize-controller", "helm-controller", "fleetagent"];

fn warning(code: &str, message: String, fix: impl AsRef<str>) -> Check {
    Check::warning("advice", code, message, fix)
}

pub fn field(answer: &Answer) -> Option<Field> {
    Some(Names::default().resolve(&answer.metric)?.metric.fields().first()?.0.clone())
}

pub fn describes_exporter(metric: &Metric) -> bool {
    text(&metric.described["kind"]).eq_ignore_ascii_case("Service")
        && text(&metric.described["name"]).contains("dcgm-exporter")
}

pub fn on_metric(walk: &Walk<'_>, metric: &Metric, answer: &Answer) -> Vec<Check> {
    let (Some(field), Some(target), name) = (field(answer), metric.target, &metric.name) else {
        return Vec::new();
    };
    let tolerance =
        quantity(text(&walk.autoscaler.object["spec"]["behavior"]["scaleUp"]["tolerance"]));
    let tolerance = if walk.autoscaler.is_hpa { tolerance.unwrap_or(0.1) } else { 0.03 };
    let mut found = Vec::new();
    match field.ceiling() {
        _ if metric.kind != Kind::Pods && answer.total && !metric.is_average => {
            let message = format!(
                "{name} is a total, which more replicas do not lower, so a Value target is never met by scaling"
            );
            found.push(warning(
                "ValueOfTotal",
                message,
                format!("target: {{type: AverageValue, averageValue: \"{target}\"}}"),
            ));
        }
        _ if metric.kind != Kind::Pods && !answer.total && metric.is_average => {
            let message = format!(
                "{name} is an average already, and AverageValue divides it by the replicas again"
            );
            found.push(warning(
                "AverageOfAverage",
                message,
                format!("metric: {{name: {name}_sum}}"),
            ));
        }
        Some(ceiling) if target * (1.0 + tolerance) >= ceiling => {
            let message = format!(
                "{name} is at most {ceiling}, and scaling up takes {:.0}% over the target of {target}",
                tolerance * 100.0
            );
            let better =
                if target > ceiling && target <= 90.0 { target / 100.0 } else { ceiling * 0.7 };
            found.push(warning(
                "TargetNeverCrossed",
                message,
                format!("Set the target to {better}."),
            ));
        }
        Some(100.0) if target <= 1.0 => {
            let message = format!(
                "{name} is a percentage, so any load at all is over the target of {target}"
            );
            found.push(warning(
                "TargetAlwaysCrossed",
                message,
                format!("Set the target to {}.", (target * 100.0).round().min(90.0)),
            ));
        }
        _ => {}
    }
    if let Some(server) = llm_server(walk) {
        if [field::FB_USED, field::FB_FREE, field::FB_USED_PERCENT].contains(&field) {
            let message = format!(
                "{server} takes its GPU memory at start and never frees it, so {name} does not follow the load"
            );
            found.push(warning("MemoryNeverFreed", message, USE_REQUESTS));
        } else if [field::GPU_UTIL, field::GR_ENGINE_ACTIVE].contains(&field) {
            let message = format!(
                "{server} keeps its GPU fully busy from the first request on, so this goes to maxReplicas"
            );
            found.push(warning("UtilizationOfLlm", message, USE_REQUESTS));
        }
    }
    if describes_exporter(metric) && walk.workloads > 1 {
        let message = format!(
            "the exporter's Service stands for this HPA's target only while no other HPA names it, and {} workloads here hold GPUs",
            walk.workloads
        );
        let fix = format!(
            "- type: Pods\n  pods:\n    metric: {{name: {name}}}\n    target: {{type: AverageValue, averageValue: \"{target}\"}}"
        );
        found.push(warning("ExporterService", message, fix));
    }
    found
}

/// By its page, or else by its image.
fn llm_server(walk: &Walk<'_>) -> Option<String> {
    if let Some(server) = &walk.server {
        return LLM_SERVERS
            .iter()
            .any(|mark| server.to_lowercase().contains(mark))
            .then(|| server.clone());
    }
    let mut parts = walk
        .pods
        .iter()
        .flat_map(|pod| items(&pod["spec"]["containers"]))
        .flat_map(|it| text(&it["image"]).split(['/', ':']));
    parts
        .find(|part| {
            LLM_SERVERS.iter().any(|mark| part == mark || part.starts_with(&format!("{mark}-")))
        })
        .map(String::from)
}

pub fn rivals(autoscaler: &Autoscaler, all: &[Autoscaler]) -> Option<Check> {
    let same = |it: &&Autoscaler| {
        it.acts()
            && it.namespace() == autoscaler.namespace()
            && it.target().is(&autoscaler.target())
    };
    let rival =
        all.iter().filter(same).find(|it| autoscaler.acts() && it.title() != autoscaler.title())?;
    let fix = format!("kubectl delete -n {} {}", rival.namespace(), rival.title());
    Some(warning(
        "TwoAutoscalers",
        format!("{} has the same target, so at most one of them scales it", rival.title()),
        fix,
    ))
}

pub fn on_target(walk: &Walk<'_>) -> Vec<Check> {
    let mut found = Vec::new();
    if let pending @ 1.. = walk.pending_for_gpus() {
        found.push(warning(
            "PendingForGpus",
            format!("the scheduler finds no free GPU for {pending} of its pods"),
            MORE_GPUS,
        ));
    }
    if let Some(tool) = gitops_tool(&walk.target["metadata"]).filter(|_| walk.autoscaler.acts()) {
        let message = format!(
            "{tool} also writes the target's replicas, and undoes the scaling at each sync"
        );
        found.push(warning(
            "GitOpsWritesReplicas",
            message,
            "Remove spec.replicas from the target's manifest.",
        ));
    }
    if walk.autoscaler.target().kind == "LeaderWorkerSet" {
        let message =
            "a LeaderWorkerSet's selector picks only the leaders, so the workers' GPUs are not counted".into();
        found.push(warning("LeadersOnly", message, USE_REQUESTS));
    }
    found
}

fn gitops_tool(metadata: &Value) -> Option<&str> {
    let is_tool =
        |it: &&Value| GITOPS_MANAGERS.iter().any(|name| text(&it["manager"]).contains(name));
    let applied: Value = serde_json::from_str(text(
        &metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"],
    ))
    .unwrap_or_default();
    // Once an autoscaler has scaled, it owns the field, and only the last applied manifest shows
    // the other writer.
    let writes = |it: &&Value| {
        it["fieldsV1"]["f:spec"].get("f:replicas").is_some()
            || applied["spec"].get("replicas").is_some()
    };
    items(&metadata["managedFields"])
        .iter()
        .filter(is_tool)
        .find(writes)
        .map(|it| text(&it["manager"]))
}

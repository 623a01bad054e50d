//! Warnings about autoscalers that work, but cannot do their job.

use gpuscale_api::metrics::Answer;
use gpuscale_core::catalog::{Field, Names, field};
use gpuscale_core::cluster::ScrapeTarget;
use serde_json::Value;

use super::check::{Check, Link};
use super::findings::Findings;
use super::value::metric_of;
use crate::autoscaler::{Autoscaler, Definition, Metric, Subject};
use crate::cluster::{items, text};
use crate::engines::Profile;
use crate::pod_template::{ADD_PRE_STOP, has_pre_stop};

const GITOPS_MANAGERS: [&str; 4] =
    ["argocd", "kustomize-controller", "helm-controller", "fleetagent"];

fn warning(code: &str, message: String, fix: impl AsRef<str>) -> Check {
    Check::warning(Link::Advice, code, message, fix)
}

fn pods_metric(name: &str, target: impl std::fmt::Display) -> String {
    format!(
        "- type: Pods\n  pods:\n    metric: {{name: {name}}}\n    \
         target: {{type: AverageValue, averageValue: \"{target}\"}}"
    )
}

/// The total is safer than a Pods metric: an HPA gets none while any pod is unread or unseen.
fn use_requests(Autoscaler { target, target_api_version, .. }: &Autoscaler) -> String {
    format!(
        "- type: Object\n  object:\n    \
         describedObject: {{apiVersion: {target_api_version}, kind: {}, name: {}}}\n    \
         metric: {{name: requests_in_flight_sum}}\n    \
         target: {{type: AverageValue, averageValue: \"REQUESTS_PER_POD\"}}",
        target.kind, target.name
    )
}

pub fn on_metric(findings: &Findings<'_>, metric: &Metric, answer: &Answer) -> Vec<Check> {
    let (Some(answered), Some(target)) = (metric_of(answer), metric.target) else {
        return Vec::new();
    };
    let tolerance = findings.autoscaler.tolerance();
    let warnings = [
        wrong_kind_of_target(metric, target, answer)
            .or_else(|| target_out_of_range(&metric.name, target, answered.ceiling()?, tolerance)),
        wrong_signal_for_llm(findings, &metric.name, answered.preferred_field()),
        ambiguous_exporter_service(findings, metric, target),
    ];
    warnings.into_iter().flatten().collect()
}

fn wrong_kind_of_target(metric: &Metric, target: f64, answer: &Answer) -> Option<Check> {
    let name = &metric.name;
    if metric.subject == Subject::Pods || answer.total == metric.is_average {
        None
    } else if answer.total {
        let message = format!(
            "{name} is a total, which more replicas do not lower, so a Value target is never met \
             by scaling"
        );
        let fix = format!("target: {{type: AverageValue, averageValue: \"{target}\"}}");
        Some(warning("ValueOfTotal", message, fix))
    } else {
        let message = format!(
            "{name} is an average already, and AverageValue divides it by the replicas again"
        );
        Some(warning("AverageOfAverage", message, format!("metric: {{name: {name}_sum}}")))
    }
}

fn target_out_of_range(name: &str, target: f64, ceiling: f64, tolerance: f64) -> Option<Check> {
    if target * (1.0 + tolerance) >= ceiling {
        let message = format!(
            "{name} is at most {ceiling}, and scaling up takes {:.0}% over the target of {target}",
            tolerance * 100.0
        );
        let is_percentage_for_ratio = target > ceiling && target <= 90.0;
        let better = if is_percentage_for_ratio { target / 100.0 } else { ceiling * 0.7 };
        Some(warning("TargetNeverCrossed", message, format!("Set the target to {better}.")))
    } else if ceiling == 100.0 && target <= 1.0 {
        let message =
            format!("{name} is a percentage, so any load at all is over the target of {target}");
        let better = (target * 100.0).round().min(90.0);
        Some(warning("TargetAlwaysCrossed", message, format!("Set the target to {better}.")))
    } else {
        None
    }
}

fn wrong_signal_for_llm(findings: &Findings<'_>, name: &str, field: &Field) -> Option<Check> {
    let engine = llm_engine(findings)?;
    if [field::FB_USED, field::FB_FREE, field::FB_USED_PERCENT].contains(field) {
        let message = format!(
            "{engine} takes its GPU memory at start and never frees it, so {name} does not follow \
             the load"
        );
        Some(warning("MemoryNeverFreed", message, use_requests(findings.autoscaler)))
    } else if [field::GPU_UTIL, field::GR_ENGINE_ACTIVE].contains(field) {
        let message = format!(
            "{engine} keeps its GPU fully busy from the first request on, so this goes to \
             maxReplicas"
        );
        Some(warning("UtilizationOfLlm", message, use_requests(findings.autoscaler)))
    } else {
        None
    }
}

/// By its page, or else by its pods' spec.
fn llm_engine(findings: &Findings<'_>) -> Option<&'static str> {
    let engine = match &findings.engine {
        Some(name) => Profile::named(name),
        None => findings.pods.iter().find_map(Profile::of),
    };
    engine.filter(|it| it.serves_llms()).map(|it| it.name)
}

fn ambiguous_exporter_service(
    findings: &Findings<'_>,
    metric: &Metric,
    target: f64,
) -> Option<Check> {
    (metric.describes_exporter() && findings.workloads > 1).then(|| {
        let message = format!(
            "the exporter's Service stands for this HPA's target only while no other HPA names it, \
             and {} workloads here hold GPUs",
            findings.workloads
        );
        warning("ExporterService", message, pods_metric(&metric.name, target))
    })
}

pub fn on_rivals(autoscaler: &Autoscaler, all: &[Autoscaler]) -> Option<Check> {
    let is_rival = |other: &&Autoscaler| {
        other.acts()
            && other.namespace == autoscaler.namespace
            && other.target.is(&autoscaler.target)
            && other.title() != autoscaler.title()
    };
    let rival = all.iter().find(is_rival).filter(|_| autoscaler.acts())?;
    let message =
        format!("{} has the same target, so at most one of them scales it", rival.title());
    let fix = format!(
        "Keep one of the two. To keep this one:\nkubectl delete -n {} {}",
        rival.namespace,
        rival.title()
    );
    Some(warning("TwoAutoscalers", message, fix))
}

pub fn on_target(findings: &Findings<'_>) -> Vec<Check> {
    let mut found = Vec::new();
    if let Some(fix) = &findings.shortage_fix {
        let pending = findings.pending_for_gpus();
        let message = format!("the scheduler finds no free GPU for {pending} of its pods");
        found.push(warning("PendingForGpus", message, fix));
    }
    found.extend(nothing_wakes_it(findings.autoscaler));
    found.extend(counter_as_gauge(findings));
    if findings.autoscaler.acts()
        && let Some(tool) = gitops_tool(&findings.target["metadata"])
    {
        let message = format!(
            "{tool} also writes the target's replicas, and undoes the scaling at each sync"
        );
        let fix = "Remove spec.replicas from the target's manifest.";
        found.push(warning("GitOpsWritesReplicas", message, fix));
    }
    found
}

/// vLLM and llama.cpp end their answers at SIGTERM. No gateway drains a pod for a rollout.
pub fn on_streams(findings: &Findings<'_>, is_drained: bool) -> Option<Check> {
    let engine = llm_engine(findings).filter(|_| findings.autoscaler.acts())?;
    let cause = if is_drained { "a rollout or an eviction" } else { "a scale-down or a rollout" };
    (!findings.pods.iter().all(has_pre_stop)).then(|| {
        let message = format!(
            "{engine} streams its answers and its pods have no preStop, so {cause} cuts them"
        );
        warning("NoPreStop", message, ADD_PRE_STOP)
    })
}

/// With no pod there is no reading, so only a metric from elsewhere can raise it from 0.
fn nothing_wakes_it(autoscaler: &Autoscaler) -> Option<Check> {
    let Definition::Hpa(hpa) = &autoscaler.definition else { return None };
    let is_from_elsewhere =
        |metric: &Metric| metric.subject != Subject::Pods && !Names::default().knows(&metric.name);
    let can_wake = autoscaler.metrics.iter().any(is_from_elsewhere);
    (hpa["spec"]["minReplicas"] == 0 && !can_wake).then(|| {
        let message = "minReplicas is 0, but its metrics come from its own pods, so at 0 nothing \
                       can wake it";
        let fix = format!("Set minReplicas to 1:\n{}", autoscaler.edit_command());
        warning("NothingWakesIt", message.into(), fix)
    })
}

fn counter_as_gauge(findings: &Findings<'_>) -> Option<Check> {
    let (key, series) = (findings.pods.iter())
        .filter_map(|pod| pod["metadata"]["annotations"].as_object())
        .flatten()
        .find(|(key, series)| ScrapeTarget::takes_counter_for_gauge(key, text(series)))?;
    let message = format!(
        "the annotation {key} names {}, which by its name is a counter: it only ever rises, and \
         so would the replicas",
        text(series)
    );
    let fix = "Name a gauge there: a series that falls again when requests end.";
    Some(warning("CounterAsGauge", message, fix))
}

fn gitops_tool(metadata: &Value) -> Option<&str> {
    // Once an autoscaler has scaled, it owns the field, and only the last applied manifest shows
    // the other writer.
    let applied = &metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"];
    let applied: Value = serde_json::from_str(text(applied)).unwrap_or_default();
    let writes_replicas = |entry: &&Value| {
        entry["fieldsV1"]["f:spec"].get("f:replicas").is_some()
            || applied["spec"].get("replicas").is_some()
    };
    (items(&metadata["managedFields"]).iter())
        .filter(writes_replicas)
        .map(|entry| text(&entry["manager"]))
        .find(|manager| GITOPS_MANAGERS.iter().any(|name| manager.contains(name)))
}

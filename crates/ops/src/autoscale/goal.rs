//! What a workload should be scaled for.

use gpuscale_core::catalog::Names;

use super::workload::Workload;
use crate::autoscaler::{Autoscaler, Metric, Subject};
use crate::engines::{OLLAMA, variable};

const USUAL_UTILIZATION: f64 = 60.0;
const USUAL_IN_FLIGHT: f64 = 4.0;

pub enum Goal {
    Objective {
        limits: &'static [(&'static str, &'static str)],
        /// Where the gateway's queue is the only one that shows, with the reason for its figure.
        concurrency: Option<(u32, &'static str)>,
    },
    Target {
        metric: String,
        value: f64,
    },
}

/// With the reason, or else why there is nothing to scale on.
pub fn choose(workload: &Workload) -> Result<(Goal, String), String> {
    let has_gateway = workload.wishes.gateway.is_some();
    let target = |metric: &str, value| Goal::Target { metric: metric.into(), value };
    match workload.engine {
        Some(engine) if !engine.limits.is_empty() => {
            let goal = Goal::Objective { limits: engine.limits, concurrency: None };
            return Ok((goal, format!("{} {}.", engine.name, engine.why)));
        }
        Some(engine) if engine.name == OLLAMA && has_gateway => {
            let slots = variable(workload.template(), "OLLAMA_NUM_PARALLEL");
            let slots = slots.and_then(|it| it.parse().ok()).filter(|it| *it > 0).unwrap_or(1);
            let concurrency =
                Some((slots, "Ollama runs OLLAMA_NUM_PARALLEL requests at once, or else 1."));
            let goal = Goal::Objective { limits: &[("queueWait", "2s")], concurrency };
            return Ok((
                goal,
                "Ollama shows no queue, so its requests wait at the gateway.".into(),
            ));
        }
        _ => {}
    }
    let of_hpa = workload.hpa().and_then(|hpa| {
        let (metric, value) = hpa.metrics.iter().find_map(|it| for_each_pod(hpa, it))?;
        Some((target(metric, value), format!("As {} has it.", hpa.title())))
    });
    let counts_requests =
        workload.engine.is_some_and(|it| it.name != OLLAMA) && workload.has_page();
    if let Some(goal) = of_hpa {
        Ok(goal)
    } else if counts_requests || has_gateway {
        let why = "No queue of its own is known. The figure is a guess: set it a little under the requests that one pod runs at once.";
        Ok((target("requests_in_flight", USUAL_IN_FLIGHT), why.into()))
    } else if workload.may_have_gpus() {
        let why = "Nothing counts its requests, so it goes by its GPUs. An LLM keeps those busy under any load: use --gateway for one.";
        Ok((target("gpu_utilization", USUAL_UTILIZATION), why.into()))
    } else {
        Err(format!(
            "there is nothing to scale {} on: its pods ask for no GPU, and show no requests; with --gateway, that counts them",
            workload.name()
        ))
    }
}

/// An HPA's metric and target, if they are an average that a GpuAutoscaler can read as well.
fn for_each_pod<'a>(hpa: &Autoscaler, metric: &'a Metric) -> Option<(&'a str, f64)> {
    let name = match &metric.subject {
        Subject::Pods => &metric.name,
        Subject::Object { described, .. } if described.is(&hpa.target) => {
            let is_total = Names::default().resolve(&metric.name)?.total;
            let name = metric.name.strip_suffix("_sum").unwrap_or(&metric.name);
            (is_total == metric.is_average).then_some(name)?
        }
        _ => return None,
    };
    let value = metric.target.filter(|it| *it > 0.0)?;
    metric.selector.is_empty().then_some((name, value))
}

//! The GpuAutoscaler, with a comment for each choice.

use serde_json::{Value, json};

use super::goal::{self, Goal};
use super::workload::Workload;
use crate::autoscaler::Definition;

const LEAST_GUESSED_MAX: u32 = 4;

#[derive(Default)]
struct Spec(String);

impl Spec {
    fn add(&mut self, why: &str, field: &str, value: impl std::fmt::Display) {
        for sentence in why.split_inclusive(". ") {
            self.0 += &format!("  # {}\n", sentence.trim_end());
        }
        self.0 += &format!("  {field}: {value}\n");
    }
}

pub fn write(workload: &Workload) -> Result<String, String> {
    let mut spec = Spec::default();
    add_bounds(&mut spec, workload)?;
    if let Some(gateway) = &workload.wishes.gateway {
        let why = format!(
            "Clients find it at http://{gateway}-gateway.{}/v1, by the names that its pods list.",
            workload.namespace()
        );
        spec.add(&why, "gateway", format!("{{name: {}}}", json!(gateway)));
    }
    match goal::choose(workload)? {
        (Goal::Objective { limits, concurrency }, why) => {
            let limits =
                String::from_iter(limits.iter().map(|(name, it)| format!("{name}: {it}, ")));
            spec.add(&why, "objective", format!("{{{limits}percentile: 99}}"));
            concurrency.into_iter().for_each(|(slots, why)| spec.add(why, "concurrency", slots));
        }
        (Goal::Target { metric, value }, why) => {
            spec.add(
                &why,
                "target",
                format!("{{metric: {}, averageValue: {value}}}", json!(metric)),
            );
        }
    }
    // As JSON, so that a name such as `no` or `1e3` stays text.
    let Workload { object, .. } = workload;
    let (name, namespace) = (&object["metadata"]["name"], &object["metadata"]["namespace"]);
    Ok(format!(
        "apiVersion: gpuscale.dev/v1alpha1\n\
         kind: GpuAutoscaler\n\
         metadata: {{name: {name}, namespace: {namespace}}}\n\
         spec:\n\
         \x20 scaleTargetRef: {{apiVersion: {}, kind: {}, name: {name}}}\n{}",
        object["apiVersion"], object["kind"], spec.0
    ))
}

fn add_bounds(spec: &mut Spec, workload: &Workload) -> Result<(), String> {
    let of_hpa = |field: &str| {
        let hpa = workload.hpa()?;
        let Definition::Hpa(object) = &hpa.definition else { return None };
        let bound = object["spec"].get(field).and_then(Value::as_u64)?;
        Some((bound as u32, format!("As {} has it.", hpa.title())))
    };
    let stated = |bound: Option<u32>| bound.map(|it| (it, "As asked.".to_owned()));
    let (min, why_min) = match workload.wishes.min {
        Some(0) => (0, "It sleeps after 15 minutes with no request through its gateway.".into()),
        min => stated(min).or_else(|| of_hpa("minReplicas")).unwrap_or_else(|| {
            (1, "With 0 it would sleep when idle, which takes a gateway.".into())
        }),
    };
    let guess = || {
        let most = workload.replicas.max(min).saturating_mul(2).max(LEAST_GUESSED_MAX);
        (most, "A guess. Set it to what you would pay for.".into())
    };
    let (max, why_max) =
        stated(workload.wishes.max).or_else(|| of_hpa("maxReplicas")).unwrap_or_else(guess);
    if min > max {
        return Err(format!(
            "minReplicas {min} would be over maxReplicas {max}; give --min and --max"
        ));
    }
    spec.add(&why_min, "minReplicas", min);
    spec.add(&why_max, "maxReplicas", max);
    Ok(())
}

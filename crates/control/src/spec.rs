//! What a GpuAutoscaler means to the policy, and to the rest of the server.

use std::time::Duration;

use gpuscale_api::autoscaler::{ConditionKind, ConditionReason, GpuAutoscaler, Mode, Spec, Status};
use gpuscale_core::catalog::field;
use gpuscale_core::cluster::{Autoscaler, Question, Reference};
use gpuscale_core::sample::Sample;
use gpuscale_policy::{Goal, Objective};

const USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const USUAL_DRAIN_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// As every replica of the server keeps it, whether or not it leads.
pub fn reduce(autoscaler: &GpuAutoscaler) -> Autoscaler {
    let spec = &autoscaler.spec;
    let question =
        Question { metric: spec.metric().into(), about: Some(target(spec)), ..Question::default() };
    Autoscaler {
        target: target(spec),
        metrics: vec![question],
        min_replicas: 0,
        shared_gateway: spec.gateway.as_ref().map(|gateway| gateway.name.clone()),
        acts: spec.mode == Mode::Auto,
        lacks_values: false,
        recommendation: autoscaler.status.as_ref().and_then(recommendation),
        is_asleep: (autoscaler.status.as_ref())
            .and_then(|status| status.condition(&ConditionKind::Active))
            .is_some_and(|active| active.reason == ConditionReason::Asleep),
    }
}

pub(crate) fn target(spec: &Spec) -> Reference {
    Reference::new(&spec.scale_target_ref.kind, &spec.scale_target_ref.name)
}

fn recommendation(status: &Status) -> Option<Sample> {
    if !status.holds(&ConditionKind::Active) || !status.holds(&ConditionKind::MetricsAvailable) {
        return None;
    }
    let decision = status.last_decision.as_ref()?;
    let time = decision.time.parse::<jiff::Timestamp>().ok()?;
    Some(Sample { value: decision.replicas.into(), time: time.as_millisecond() })
}

/// Or what is wrong with the spec.
pub(crate) fn goal(spec: &Spec) -> Result<Goal, String> {
    Ok(match (&spec.target, &spec.objective) {
        (Some(target), _) if target.metric == field::IN_FLIGHT.name() => {
            Goal::InFlight(target.average_value)
        }
        (Some(target), _) => Goal::Average(target.average_value),
        (None, Some(objective)) => Goal::Objective(Objective {
            queue_wait: seconds("queueWait", &objective.queue_wait)?,
            first_token: seconds("firstToken", &objective.first_token)?,
            time_per_token: seconds("timePerToken", &objective.time_per_token)?,
            late_share: 1.0 - objective.percentile / 100.0,
        }),
        (None, None) => return Err("it has neither objective nor target".into()),
    })
}

pub(crate) fn max_replicas(spec: &Spec) -> u32 {
    spec.max_replicas.max(1).unsigned_abs()
}

pub(crate) fn max_surge(spec: &Spec) -> u32 {
    spec.max_surge.map_or(max_replicas(spec).div_ceil(4), |stated| stated.max(0).unsigned_abs())
}

fn seconds(field: &str, text: &Option<String>) -> Result<Option<f64>, String> {
    let duration = text.as_deref().map(str::parse::<jiff::SignedDuration>).transpose();
    Ok(duration.map_err(|error| format!("{field}: {error}"))?.map(|it| it.as_secs_f64()))
}

/// The API server has checked both.
pub(crate) fn idle_timeout(spec: &Spec) -> Duration {
    duration(&spec.idle_timeout).unwrap_or(USUAL_IDLE_TIMEOUT)
}

pub(crate) fn drain_timeout(spec: &Spec) -> Duration {
    duration(&spec.drain_timeout).unwrap_or(USUAL_DRAIN_TIMEOUT)
}

fn duration(text: &Option<String>) -> Option<Duration> {
    text.as_deref()?.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

pub(crate) fn describe_target(spec: &Spec) -> String {
    let target = &spec.scale_target_ref;
    format!("{} {} ({})", target.kind, target.name, target.api_version)
}

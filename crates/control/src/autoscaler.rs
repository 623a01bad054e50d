//! What a GpuAutoscaler means to the policy, and to the rest of the server.

use std::time::Duration;

use gpuscale_api::autoscaler::{
    Attainment, ConditionKind, ConditionReason, GpuAutoscaler, LearnedFigures, LearnedFrom, Mode,
    Spec, Status,
};
use gpuscale_core::catalog::field;
use gpuscale_core::cluster::{Autoscaler, Question, Reference};
use gpuscale_core::sample::Sample;
use gpuscale_policy::{Goal, Learned, Objective, Pace, Settings};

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
pub(crate) fn settings(spec: &Spec) -> Result<Settings, String> {
    let goal = match (&spec.target, &spec.objective) {
        (Some(target), _) if target.metric == field::IN_FLIGHT.name() => {
            Goal::InFlight(target.average_value)
        }
        (Some(target), _) => Goal::Target(target.average_value),
        (None, Some(objective)) => Goal::Objective(Objective {
            queue_wait: seconds("queueWait", &objective.queue_wait)?,
            first_token: seconds("firstToken", &objective.first_token)?,
            time_per_token: seconds("timePerToken", &objective.time_per_token)?,
            late_share: 1.0 - objective.percentile / 100.0,
        }),
        (None, None) => return Err("it has neither objective nor target".into()),
    };
    Ok(Settings {
        goal,
        min_replicas: spec.min_replicas.max(1).unsigned_abs(),
        max_replicas: spec.max_replicas.max(1).unsigned_abs(),
    })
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

/// A status of an earlier release does not say whose it is.
pub(crate) fn status_of_this_target(autoscaler: &GpuAutoscaler) -> Option<&Status> {
    let is_own = |from: &LearnedFrom| from.target == describe_target(&autoscaler.spec);
    autoscaler.status.as_ref().filter(|status| status.learned_from.as_ref().is_none_or(is_own))
}

pub(crate) fn stored_template(autoscaler: &GpuAutoscaler) -> Option<String> {
    let from = status_of_this_target(autoscaler)?.learned_from.as_ref()?;
    Some(from.template.clone()).filter(|template| !template.is_empty())
}

/// What an earlier policy left in status.
pub(crate) fn stored_figures(autoscaler: &GpuAutoscaler) -> Learned {
    let Some(status) = status_of_this_target(autoscaler) else { return Learned::default() };
    let figures = status.learned.unwrap_or_default();
    // A debt was run up against the spec of its time.
    let is_of_this_spec = status.observed_generation == autoscaler.metadata.generation;
    Learned {
        cold_start: figures.cold_start_seconds,
        capacity: figures.pod_capacity,
        most_running: figures.most_running,
        request_seconds: figures.request_seconds,
        answer_tokens: figures.answer_tokens,
        pace: (figures.token_seconds.zip(figures.token_seconds_per_request))
            .map(|(alone, for_each_other)| Pace { alone, for_each_other }),
        is_pace_proven: (status.condition(&ConditionKind::ObjectiveMet))
            .is_some_and(|met| is_of_this_spec && met.reason == ConditionReason::TooSlowWhenIdle),
        debt: figures.late_debt.filter(|_| is_of_this_spec),
    }
}

/// With its time. After an edit it may be of another objective.
pub(crate) fn stored_attainment(autoscaler: &GpuAutoscaler) -> Option<(i64, Attainment)> {
    let status = autoscaler.status.as_ref();
    let status = status.filter(|it| it.observed_generation == autoscaler.metadata.generation)?;
    let time = status.last_decision.as_ref()?.time.parse::<jiff::Timestamp>().ok()?;
    Some((time.as_millisecond(), status.attainment?))
}

pub(crate) fn figures_to_store(learned: Learned) -> LearnedFigures {
    let round = |figure: f64| (figure * 1000.0).round() / 1000.0;
    let round_finely = |figure: f64| (figure * 1e7).round() / 1e7;
    LearnedFigures {
        cold_start_seconds: learned.cold_start.map(round),
        pod_capacity: learned.capacity.map(round),
        most_running: learned.most_running.map(round),
        request_seconds: learned.request_seconds.map(round),
        answer_tokens: learned.answer_tokens.map(round),
        token_seconds: learned.pace.map(|pace| round_finely(pace.alone)),
        token_seconds_per_request: learned.pace.map(|pace| round_finely(pace.for_each_other)),
        late_debt: learned.debt.map(round),
    }
}

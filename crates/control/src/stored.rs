//! What a status keeps for the next leader.

use gpuscale_api::autoscaler::{
    Attainment, ConditionKind, ConditionReason, GpuAutoscaler, LearnedFigures, LearnedFrom, Starts,
    Status,
};
use gpuscale_policy::{Learned, Pace};

use crate::spec::describe_target;

/// The status of the first release does not say whose it is.
pub fn status(autoscaler: &GpuAutoscaler) -> Option<&Status> {
    let is_own = |from: &LearnedFrom| from.target == describe_target(&autoscaler.spec);
    autoscaler.status.as_ref().filter(|status| status.learned_from.as_ref().is_none_or(is_own))
}

pub fn template(autoscaler: &GpuAutoscaler) -> Option<String> {
    let from = status(autoscaler)?.learned_from.as_ref()?;
    Some(from.template.clone()).filter(|template| !template.is_empty())
}

pub fn starts(autoscaler: &GpuAutoscaler) -> Starts {
    status(autoscaler).and_then(|status| status.starts).unwrap_or_default()
}

/// What an earlier policy left in status.
pub fn figures(autoscaler: &GpuAutoscaler) -> Learned {
    let Some(status) = status(autoscaler) else { return Learned::default() };
    let figures = status.learned.unwrap_or_default();
    let is_of_this_spec = status.observed_generation == autoscaler.metadata.generation;
    let learned = Learned {
        cold_start: figures.cold_start_seconds,
        new_node_start: figures.new_node_start_seconds,
        capacity: figures.pod_capacity,
        most_running: figures.most_running,
        request_seconds: figures.request_seconds,
        answer_tokens: figures.answer_tokens,
        pace: (figures.token_seconds.zip(figures.token_seconds_per_request))
            .map(|(alone, for_each_other)| Pace { alone, for_each_other }),
        is_pace_proven: (status.condition(&ConditionKind::ObjectiveMet))
            .is_some_and(|met| is_of_this_spec && met.reason == ConditionReason::TooSlowWhenIdle),
        requests_in_time: figures.requests_in_time,
        batch_limit: None,
        debt: figures.late_debt,
    };
    if is_of_this_spec { learned } else { learned.for_another_goal() }
}

/// With its time. After an edit it may be of another objective.
pub fn attainment(autoscaler: &GpuAutoscaler) -> Option<(i64, Attainment)> {
    let is_current = |it: &&Status| it.observed_generation == autoscaler.metadata.generation;
    let status = status(autoscaler).filter(is_current)?;
    let time = status.last_decision.as_ref()?.time.parse::<jiff::Timestamp>().ok()?;
    Some((time.as_millisecond(), status.attainment?))
}

pub fn round(figure: f64) -> f64 {
    (figure * 1000.0).round() / 1000.0
}

pub fn figures_to_store(learned: Learned) -> LearnedFigures {
    let round_finely = |figure: f64| (figure * 1e7).round() / 1e7;
    LearnedFigures {
        cold_start_seconds: learned.cold_start.map(round),
        new_node_start_seconds: learned.new_node_start.map(round),
        pod_capacity: learned.capacity.map(round),
        most_running: learned.most_running.map(round),
        request_seconds: learned.request_seconds.map(round),
        answer_tokens: learned.answer_tokens.map(round),
        token_seconds: learned.pace.map(|pace| round_finely(pace.alone)),
        token_seconds_per_request: learned.pace.map(|pace| round_finely(pace.for_each_other)),
        requests_in_time: learned.requests_in_time.map(round),
        batch_limit: learned.batch_limit,
        late_debt: learned.debt.map(round),
    }
}

//! What one engine's page has counted.

use super::counters::{Counters, Histogram, Sum, count_of};
use super::found::{Found, counter, histogram, with_role};
use crate::catalog::engine::{ENGINES, Quirk, Role};

pub(super) fn counters(found: &[Found<'_>], quirk: Option<Quirk>) -> Counters {
    let counter = |role: Role| counter(found, role);
    let of_microseconds = |role: Role| counter(role).map(|sum| sum / 1e6);
    let completed = counter(Role::Completed);
    let waits = histogram(found, Role::Waits);
    let waited = of_microseconds(Role::WaitMicroseconds);
    let wait_times = count_of(&waits).zip(counter(Role::WaitSeconds)).or(completed.zip(waited));
    let whole = of_microseconds(Role::RequestMicroseconds);
    let (first_tokens, first_token_seconds) = first_tokens(found, &waits);
    let arrived = || Some(counter(Role::HandedOver)? + counter(Role::Waiting)?);
    Counters {
        completed,
        refused: refused(found),
        arrived: arrived().filter(|_| quirk == Some(Quirk::HidesQueue)),
        wait_times: wait_times.map(|(count, seconds)| Sum { count, seconds }),
        generated_tokens: counter(Role::GeneratedTokens),
        running_seconds: counter(Role::RunningSeconds).or_else(|| Some(whole? - waited?)),
        waits,
        first_tokens,
        first_token_seconds,
        times_per_token: histogram(found, Role::TimesPerToken),
        token_times: sum(found, Role::Tokens, Role::TokenSeconds),
    }
}

fn sum(found: &[Found<'_>], count: Role, seconds: Role) -> Option<Sum> {
    Some(Sum { count: counter(found, count)?, seconds: counter(found, seconds)? })
}

/// TGI has no such series until it has refused one.
fn refused(found: &[Found<'_>]) -> Option<f64> {
    if with_role(found, Role::Refused).next().is_some() {
        return counter(found, Role::Refused);
    }
    let series = ENGINES[found.first()?.pattern.engine?].series;
    series.iter().any(|(role, _)| *role == Role::Refused).then_some(0.0)
}

/// With their seconds.
fn first_tokens(found: &[Found<'_>], waits: &Histogram) -> (Histogram, Option<f64>) {
    // TGI does not time its first tokens. They come about one prefill after the wait.
    let prefills = sum(found, Role::Prefills, Role::PrefillSeconds);
    if let Some(prefills) = prefills.filter(|it| it.count > 0.0) {
        let prefill = prefills.seconds / prefills.count;
        return (waits.iter().map(|(bound, count)| (bound + prefill, *count)).collect(), None);
    }
    let responses = histogram(found, Role::FirstTokensInMilliseconds);
    if responses.is_empty() || are_whole_answers(found, &responses) {
        return (histogram(found, Role::FirstTokens), counter(found, Role::FirstTokenSeconds));
    }
    let in_seconds = responses.iter().map(|(bound, count)| (bound / 1000.0, *count));
    (in_seconds.collect(), counter(found, Role::FirstTokenMilliseconds).map(|sum| sum / 1000.0))
}

/// Triton's first response is a first token only where it streams. If it does not, the responses
/// have taken as long as their requests, and those that run have had none.
fn are_whole_answers(found: &[Found<'_>], responses: &Histogram) -> bool {
    let counter = |role: Role| counter(found, role).unwrap_or(0.0);
    let streams =
        count_of(responses).unwrap_or(0.0) - counter(Role::Completed) - counter(Role::Failed);
    let whole_milliseconds = counter(Role::RequestMicroseconds) / 1000.0;
    whole_milliseconds > 0.0
        && counter(Role::FirstTokenMilliseconds) >= 0.9 * whole_milliseconds
        && streams <= counter(Role::Running) / 2.0
}

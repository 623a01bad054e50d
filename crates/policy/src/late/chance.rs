//! How many requests are late at an engine that has no histogram to tell.

use crate::traffic::QueueSample;

/// Answers differ by a few percent, since each meets other prefills.
const SCATTER: f64 = 0.03;

/// The chance that an answer is too slow, where the pod's tokens have lately taken this long.
pub fn of_slow_answer(recent_pace: f64, limit: f64) -> f64 {
    1.0 / (1.0 + ((1.0 - recent_pace / limit) / SCATTER).exp())
}

/// The chance that a request that comes to this pod waits too long: that no more requests end in
/// time than are ahead of it.
pub fn of_long_wait(
    pod: &QueueSample,
    capacity: f64,
    request_seconds: f64,
    allowed_wait: f64,
) -> f64 {
    let has_room = pod.waiting == 0.0 && pod.running < capacity - 0.5;
    if has_room {
        return 0.0;
    }
    let ending_in_time = capacity / request_seconds * allowed_wait;
    // With numbers this large, chance hardly matters.
    if ending_in_time > 100.0 || pod.waiting > 200.0 {
        return f64::from(pod.waiting > ending_in_time);
    }
    poisson_at_most(pod.waiting as u32, ending_in_time)
}

fn poisson_at_most(count: u32, mean: f64) -> f64 {
    let mut exactly = (-mean).exp();
    let mut at_most = exactly;
    for events in 1..=count {
        exactly = exactly * mean / f64::from(events);
        at_most += exactly;
    }
    at_most
}

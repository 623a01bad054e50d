//! Whether an objective is met: the status's `attainment`, and the condition `ObjectiveMet`.

mod cause;
mod window;

use gpuscale_api::autoscaler::{Attainment, ConditionReason};
use gpuscale_fleet::tuning;
use gpuscale_policy::{Basis, Count, Obstacle, Timeliness};

pub use self::cause::Circumstances;
use self::window::Window;
use crate::input::Now;
use crate::status::{Check, Trouble};

pub struct Score {
    minute: Window,
    five_minutes: Window,
    /// The late requests of those five minutes, and the failed ones among them.
    failures: Window,
    hour: Window,
    /// For the attainment. Here a request is late unless it is proven to be in time.
    proven_hour: Window,
    proven_day: Window,
    /// What an earlier leader left, with its time in milliseconds since the epoch.
    stored: Option<(i64, Attainment)>,
    /// While the objective is missed, the last cause that stood out.
    miss: Option<Trouble>,
    is_measurable: bool,
}

impl Score {
    pub fn new(stored: Option<(i64, Attainment)>) -> Self {
        Self {
            minute: Window::new(60.0, 6),
            five_minutes: Window::new(300.0, 10),
            failures: Window::new(300.0, 10),
            hour: Window::new(3600.0, 60),
            proven_hour: Window::new(3600.0, 60),
            proven_day: Window::new(86_400.0, 96),
            stored,
            miss: None,
            is_measurable: true,
        }
    }

    /// At every step, with or without requests, so that the old ones leave.
    pub fn count(&mut self, now: Now, timeliness: Timeliness) {
        let seconds = now.seconds();
        if let Some((time, stored)) = self.stored.take() {
            let then = seconds - (now.wall - time).max(0) as f64 / 1000.0;
            let hour = stored_count(stored.last_hour, stored.requests_last_hour);
            self.hour.restore(then, hour);
            self.proven_hour.restore(then, hour);
            self.proven_day.restore(then, stored_count(stored.last_day, stored.requests_last_day));
        }
        let Timeliness { judged, late, failed, unproven, obstacle } = timeliness;
        self.failures.add(seconds, Count { judged: late, late: failed });
        self.is_measurable = !matches!(obstacle, Some(Obstacle::NotShown(_)));
        let count = if self.is_measurable { Count { judged, late } } else { Count::default() };
        for window in [&mut self.minute, &mut self.five_minutes, &mut self.hour] {
            window.add(seconds, count);
        }
        let at_worst =
            Count { late: count.late + if self.is_measurable { unproven } else { 0.0 }, ..count };
        self.proven_hour.add(seconds, at_worst);
        self.proven_day.add(seconds, at_worst);
    }

    /// `None` with no requests in a day.
    pub fn attainment(&self) -> Option<Attainment> {
        let hour = self.proven_hour.total();
        let day = self.proven_day.total();
        Some(Attainment {
            last_hour: percent_in_time(hour),
            last_day: Some(percent_in_time(day).filter(|_| self.is_measurable)?),
            requests_last_hour: Some(hour.judged.round()),
            requests_last_day: Some(day.judged.round()),
        })
    }

    pub fn check(&mut self, circumstances: &Circumstances<'_>) -> Check {
        let Circumstances { objective, decision, .. } = circumstances;
        let recent = self.five_minutes.total();
        if decision.basis == Basis::Nothing && decision.serving > 0 {
            return Ok(ConditionReason::NoReadings);
        }
        if let Some(obstacle) = decision.timeliness.obstacle {
            return Err(cause::of_obstacle(obstacle, objective));
        }
        if decision.serving == 0 {
            let cause =
                cause::of_lateness(circumstances).filter(|it| it.reason != ConditionReason::Surge);
            let none = || Trouble::new(ConditionReason::ReplicasMissing, "no pod is serving");
            return Err(cause.unwrap_or_else(none));
        }
        if !self.is_missed(recent, 1.0 - objective.percentile / 100.0) {
            self.miss = None;
            let has_requests = recent.judged >= 1.0;
            return Ok(if has_requests {
                ConditionReason::InTime
            } else {
                ConditionReason::NoRequests
            });
        }
        // What happens after the last late request is not its cause.
        if self.miss.is_none() || decision.timeliness.late > 0.0 {
            let failures = self.failures.total();
            let mostly_failed = (2.0 * failures.late > failures.judged).then(cause::failures);
            self.miss = mostly_failed.or(cause::of_lateness(circumstances)).or(self.miss.take());
        }
        let Trouble { reason, message } = self.miss.get_or_insert_with(cause::bursts);
        let late = (100.0 * recent.late / recent.judged).min(100.0);
        let message = format!("{late:.1}% of the last 5 minutes' requests were late: {message}");
        Err(Trouble::new(reason.clone(), message))
    }

    /// A miss begins with a clearly bad minute, or with a bad hour that goes on. It lasts until five
    /// minutes are within the allowance.
    fn is_missed(&self, recent: Count, late_share: f64) -> bool {
        let is_over = |count: Count, share: f64| {
            // Estimates give parts of a request.
            count.late >= 0.9 && count.late > share * count.judged
        };
        let minute = self.minute.total();
        // At 1%, chance alone gives many a minute with twice its allowance.
        let clear_share = (tuning().few * late_share).min((1.0 + late_share) / 2.0);
        let is_clear = minute.late >= tuning().few && is_over(minute, clear_share);
        let has_bad_past = self.miss.is_some() || is_over(self.hour.total(), late_share);
        is_clear || (has_bad_past && is_over(recent, late_share))
    }
}

fn percent_in_time(count: Count) -> Option<f64> {
    let percent = 100.0 * (1.0 - count.share()).max(0.0);
    (count.judged >= 1.0).then_some((percent * 1000.0).round() / 1000.0)
}

/// A status may have been edited to anything.
fn stored_count(percent: Option<f64>, requests: Option<f64>) -> Count {
    let percent = percent.filter(|it| (0.0..=100.0).contains(it));
    let both = percent.zip(requests.filter(|it| (0.0..1e12).contains(it)));
    both.map_or_else(Count::default, |(percent, judged)| Count {
        judged,
        late: judged * (1.0 - percent / 100.0),
    })
}

//! How a request ended, and what that says of its pod and of the objective.

use gpuscale_api::autoscaler::GpuAutoscaler;
use gpuscale_core::parse::Verdict;

use crate::request::{Class, PodName, Request};
use crate::time::{MILLISECOND, Moment, SECOND, from_seconds, parse_span};

/// Even a request that is not held waits for the granter's answer.
const SHORTEST_HOLD: Moment = 10 * MILLISECOND;
/// An answer has stalled once nothing has come for this long, and for this many of its tokens' time.
const SHORTEST_STALL: Moment = 500 * MILLISECOND;
const GAPS_OF_A_STALL: Moment = 10;

/// A variant's name is the label `ending` on the page, and `ending` in the access log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    /// The pod's answer has reached the client.
    Whole,
    /// The pod has broken off, before or in its answer.
    Cut,
    /// The client has.
    #[default]
    Left,
    /// The gateway has answered with an error of its own.
    Refused,
}

/// What has passed on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Answer {
    /// `None` if the client has had none. A gRPC call's is given as its like in HTTP.
    pub status: Option<u16>,
    pub ending: Ending,
    /// The pod's. `None` if it had none, or the client was not reading.
    pub last_byte: Option<Moment>,
    /// `None` unless it is a stream that has had a token.
    pub tokens: Option<Tokens>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tokens {
    pub first: Moment,
    pub last: Moment,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub request: Request,
    pub answer: Answer,
    /// The one that had it when it ended.
    pub pod: Option<PodName>,
    pub arrived: Moment,
    /// These three are spans from its arrival. It is held until it is sent for the last time.
    pub held: Moment,
    pub first_byte: Option<Moment>,
    pub duration: Moment,
}

/// An outcome, as far as it is anyone's fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Served,
    /// The client has asked for something wrong, or may not ask.
    ClientError,
    Failed,
    /// The client has left before the first byte, or after the answer had stalled.
    GivenUp,
}

/// The objective's limits. A request that passes any is late.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Deadlines {
    pub held: Option<Moment>,
    pub first_token: Option<Moment>,
    pub time_per_token: Option<Moment>,
}

impl Answer {
    pub fn whole(status: u16) -> Self {
        Self { status: Some(status), ending: Ending::Whole, ..Self::default() }
    }
}

impl Tokens {
    fn mean_gap(&self) -> Option<Moment> {
        (self.count > 1).then(|| (self.last - self.first) / Moment::from(self.count - 1))
    }
}

impl Outcome {
    pub fn fate(&self) -> Fate {
        match (self.answer.ending, self.answer.status) {
            (Ending::Cut, _) => Fate::Failed,
            // llama.cpp gives 501 for an endpoint that is switched off.
            (_, Some(400..=428 | 430..=499 | 501)) => Fate::ClientError,
            (_, Some(429 | 500..)) => Fate::Failed,
            (Ending::Left, _) if self.first_byte.is_none() || self.had_stalled() => Fate::GivenUp,
            _ => Fate::Served,
        }
    }

    fn had_stalled(&self) -> bool {
        let gap = self.answer.tokens.and_then(|tokens| tokens.mean_gap()).unwrap_or(0);
        let silence = self.answer.last_byte.map_or(0, |last| self.arrived + self.duration - last);
        silence > SHORTEST_STALL.max(GAPS_OF_A_STALL * gap)
    }

    /// The mean over the tokens after the first. A client that has left was waiting for one more.
    pub fn time_per_token(&self) -> Option<Moment> {
        let tokens @ Tokens { first, count, .. } = self.answer.tokens?;
        let with_next = (self.arrived + self.duration - first) / Moment::from(count.max(1));
        tokens.mean_gap().max((self.answer.ending == Ending::Left).then_some(with_next))
    }

    /// `None` for a batch request and for a client's error, which no objective is about.
    pub fn verdict(&self, deadlines: &Deadlines) -> Option<Verdict> {
        let passes = |span: Option<Moment>, limit: Option<Moment>| {
            span.zip(limit).is_some_and(|(span, limit)| span > limit)
        };
        let first_token = self.answer.tokens.map(|tokens| tokens.first - self.arrived);
        let is_late = passes(Some(self.held), deadlines.held)
            || passes(first_token, deadlines.first_token)
            || passes(self.time_per_token(), deadlines.time_per_token);
        let is_early =
            deadlines.first_token.or(deadlines.held).is_some_and(|it| self.duration <= it);
        Some(match self.fate() {
            _ if self.request.caller.class == Class::Batch => return None,
            Fate::ClientError => return None,
            Fate::Failed if self.pod.is_some() && !is_late => Verdict::Failed,
            Fate::GivenUp if is_early && !is_late => Verdict::Failed,
            Fate::Failed | Fate::GivenUp => Verdict::Late,
            Fate::Served if is_late => Verdict::Late,
            Fate::Served if first_token.is_some() => Verdict::InTime,
            Fate::Served if passes(self.first_byte, deadlines.first_token) => {
                Verdict::SlowUnstreamed
            }
            Fate::Served => Verdict::Unstreamed,
        })
    }
}

impl Deadlines {
    pub fn of(autoscaler: &GpuAutoscaler) -> Option<Self> {
        let objective = autoscaler.spec.objective.as_ref()?;
        let span = |text: &Option<String>| parse_span(text.as_deref()?);
        let first_token = span(&objective.first_token);
        let before_pod = |wait: Moment| wait - wait_at_full_pod(autoscaler).unwrap_or(0);
        let held = span(&objective.queue_wait).map(before_pod).into_iter().chain(first_token).min();
        Some(Self {
            held: held.map(|held| held.max(SHORTEST_HOLD)),
            first_token,
            time_per_token: span(&objective.time_per_token),
        })
    }
}

/// A request that was held goes on to a pod at its limit, and is the last in that one's own queue.
fn wait_at_full_pod(autoscaler: &GpuAutoscaler) -> Option<Moment> {
    let learned = autoscaler.status.as_ref()?.learned?;
    let capacity = learned.pod_capacity.filter(|capacity| *capacity >= 0.5)?;
    let queued = f64::from(autoscaler.pod_limit()?) - capacity;
    Some(from_seconds(queued * learned.request_seconds? / capacity).clamp(0, 3600 * SECOND))
}

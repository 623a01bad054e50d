//! The rule that weighs a pod's cache against its load. Sizes are bytes of prompts.

use crate::time::{MILLISECOND, Moment, SECOND};

/// A prompt that is computed twice takes a GPU from all who come later, so it counts for more than a wait.
const UNCACHED_WEIGHT: u64 = 8;
/// The larger this is, the less a pod's requests count.
const REQUESTS_OFFSET: u64 = 16;
/// What a request costs with all of its prompt cached. With it, a few shared words do not outweigh the load.
const ANSWER_SIZE: u64 = 4096;
/// A prompt holds up the answers on its pod. One that has run for a while can make that up, and one that has
/// just begun may end first. So it counts as this many requests, fading over this time. On the chat trace,
/// that leaves less than half as many late.
const YOUNG_ANSWER_REQUESTS: Moment = 16;
const YOUTH: Moment = SECOND;
/// A pod may have this many requests over twice the emptiest one's. So a popular prompt spreads, and
/// a new pod is not left empty.
const SPREAD: u32 = 4;
/// A request waits this long for each kilobyte that its warm pod would save it.
const WAIT_FOR_KILOBYTE: Moment = 200 * MILLISECOND;

/// One pod, for one request.
#[derive(Clone, Copy)]
pub struct Offer {
    pub requests: u32,
    /// What it has yet to compute of their prompts.
    pub pending: u64,
    /// Since its latest answer began.
    pub answer_age: Moment,
    /// Of this request's prompt.
    pub uncached: u32,
}

impl Offer {
    pub fn cost(&self) -> u64 {
        let youth = match self {
            Self { requests: 0, .. } => 0,
            Self { pending: 1.., .. } => YOUTH,
            Self { answer_age, .. } => (YOUTH - answer_age).clamp(0, YOUTH),
        };
        let for_youth = (YOUNG_ANSWER_REQUESTS * youth / YOUTH).unsigned_abs();
        let work = ANSWER_SIZE + self.pending + UNCACHED_WEIGHT * u64::from(self.uncached);
        work.saturating_mul(u64::from(self.requests) + REQUESTS_OFFSET + for_youth)
    }

    /// Whether it could begin soon on a prompt of this size. A new pod that is given cold prompts any
    /// faster has a flood of them.
    pub fn keeps_up(&self, prompt_size: u32) -> bool {
        self.pending <= prompt_size.into()
    }

    pub fn is_crowded_beside(&self, fewest_requests: u32) -> bool {
        self.requests > 2 * fewest_requests + SPREAD
    }

    /// For how long it is worth waiting for, if the other would compute over half of the prompt more.
    pub fn worth_over(&self, other: &Self, prompt_size: u32) -> Option<Moment> {
        let saved = other.uncached.saturating_sub(self.uncached);
        (saved > prompt_size / 2).then(|| Moment::from(saved / 1000) * WAIT_FOR_KILOBYTE)
    }
}

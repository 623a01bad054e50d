//! How fast requests come to one engine, and how fast it ends them when it is full.

/// In seconds.
const ARRIVAL_MEMORY: f64 = 20.0;
const FULL_MEMORY: f64 = 120.0;
const LASTING_MS: i64 = 15_000;

/// One sample of an engine.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counts {
    /// Milliseconds since the epoch.
    pub time: i64,
    pub running: f64,
    pub waiting: f64,
    pub completed: f64,
}

impl Counts {
    pub fn in_flight(&self) -> f64 {
        self.running + self.waiting
    }

    pub fn seconds_since(&self, before: &Self) -> f64 {
        (self.time - before.time) as f64 / 1000.0
    }

    /// A counter that jumps must not make the requests look short.
    pub fn completed_since(&self, before: &Self) -> f64 {
        let most = 10.0 * (before.in_flight() + 1.0) * self.seconds_since(before);
        (self.completed - before.completed).clamp(0.0, most)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Throughput {
    /// A second. It begins at 0, so that the sum over the pods holds while load moves to a new one.
    pub arrivals: f64,
    /// Sums that fade: the seconds in which requests waited, and those that ended in them.
    pub full_seconds: f64,
    pub full_completions: f64,
    queue: Option<Spell>,
    /// The last queue that lasted.
    backlog: Option<Spell>,
}

/// In milliseconds since the epoch.
#[derive(Clone, Copy, Debug)]
struct Spell {
    began: i64,
    last_seen: i64,
}

impl Throughput {
    pub(super) fn add(&mut self, before: &Counts, now: &Counts) {
        let seconds = now.seconds_since(before);
        let completed = now.completed_since(before);
        let arrived = completed + now.in_flight() - before.in_flight();
        let weight = (seconds / ARRIVAL_MEMORY).min(1.0);
        self.arrivals += (arrived / seconds - self.arrivals) * weight;

        let kept = (1.0 - seconds / FULL_MEMORY).max(0.5);
        self.full_seconds *= kept;
        self.full_completions *= kept;
        if before.waiting > 0.0 && now.waiting > 0.0 {
            self.full_seconds += seconds;
            self.full_completions += completed;
        }
        let began = self.queue.map_or(before.time, |queue| queue.began);
        self.queue = (now.waiting > 0.0).then_some(Spell { began, last_seen: now.time });
        if now.time - began >= LASTING_MS {
            self.backlog = self.queue.or(self.backlog);
        }
    }

    /// When the oldest queue began that a window from this time on still holds.
    pub fn queue_began(&self, window_start: i64) -> Option<i64> {
        let backlog = self.backlog.filter(|backlog| backlog.last_seen >= window_start);
        backlog.or(self.queue).map(|spell| spell.began)
    }
}

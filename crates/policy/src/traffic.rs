//! From the pods' counters and gauges to what happened since the last look, and to what one pod can
//! do.

use crate::average::Average;
use crate::{Learned, Pod, Reading, State};

/// The seconds over which a request's length, and the routing, are averaged.
const MEMORY: f64 = 1800.0;

/// Requests, summed over the pods that were read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub running: f64,
    pub waiting: f64,
    pub arrived: f64,
    pub completed: f64,
    /// Those whose wait has become known, and the late ones among them.
    pub judged: f64,
    pub late: f64,
}

/// One pod at the last look.
#[derive(Clone, Copy, Default)]
struct Seen {
    id: u64,
    time: f64,
    running: f64,
    waiting: f64,
    completed: Option<f64>,
    /// The histogram's count, and how many of those were late.
    waits: Option<(f64, f64)>,
}

pub struct Traffic {
    wait: f64,
    seen: Vec<Seen>,
    /// What a pod runs while others wait for it.
    capacity: Average,
    most_running: f64,
    running: Average,
    completions: Average,
    /// How much fuller than the emptiest pod the pods that got requests were, and how much fuller
    /// all were.
    chosen: Average,
    offered: Average,
    /// The variance of the pods' requests, over their mean.
    unevenness: Average,
}

impl Traffic {
    pub fn new(wait: f64, learned: Learned) -> Self {
        let sound = |figure: Option<f64>| figure.filter(|it| (1e-3..1e6).contains(it));
        let request = sound(learned.request_seconds);
        Self {
            wait,
            seen: Vec::new(),
            capacity: Average::starting_at(sound(learned.capacity), 10.0),
            most_running: 0.0,
            running: Average::starting_at(request, 30.0),
            completions: Average::starting_at(request.map(|_| 1.0), 30.0),
            chosen: Average::default(),
            offered: Average::default(),
            unevenness: Average::default(),
        }
    }

    pub fn known_capacity(&self) -> Option<f64> {
        self.capacity.get()
    }

    /// Until a pod has been seen full, it is taken to manage a little more than any has had to, so
    /// that this is found out.
    pub fn capacity(&self) -> f64 {
        self.capacity
            .get()
            .unwrap_or(self.most_running * 1.1 + 0.5)
            .max(self.most_running / 2.0)
            .max(0.5)
    }

    /// By Little's law, once enough requests have ended.
    pub fn request_seconds(&self) -> Option<f64> {
        let rate =
            self.completions.get().filter(|rate| rate * self.completions.weight() >= 10.0)?;
        Some((self.running.get()? / rate).max(1e-3))
    }

    /// How unevenly the pods are loaded, if requests go to them without regard to that: 1 for a
    /// plain Service, and 0 for a router that picks the emptiest pod.
    pub fn blind_unevenness(&self) -> f64 {
        let ratio = self
            .chosen
            .get()
            .zip(self.offered.get())
            .map_or(0.0, |(chosen, all)| chosen / (all + 1e-9));
        ((ratio - 0.6) / 0.3).clamp(0.0, 1.0) * self.unevenness.get().unwrap_or(0.0).min(1.0)
    }

    pub fn look(&mut self, seconds: f64, pods: &[Pod<'_>]) -> Flow {
        let (mut flow, mut earlier) =
            (Flow::default(), std::mem::take(&mut self.seen).into_iter().peekable());
        let (mut count, mut sum, mut squares, mut emptiest, mut chosen) =
            (0.0, 0.0, 0.0, f64::MAX, 0.0);
        let mut is_continued = false;
        self.seen.reserve(pods.len());
        self.most_running *= 1.0 - seconds / 86_400.0;
        for pod in pods {
            while earlier.next_if(|seen| seen.id < pod.id).is_some() {}
            let before = earlier.next_if(|seen| seen.id == pod.id);
            let Some(reading) = pod.state.reading() else {
                // Its counters will begin at 0.
                let blank = Seen {
                    id: pod.id,
                    time: f64::NAN,
                    completed: Some(0.0),
                    waits: Some((0.0, 0.0)),
                    ..Seen::default()
                };
                self.seen.extend(matches!(pod.state, State::Starting).then_some(blank));
                continue;
            };
            let Reading { time, running, waiting, completed, waits, .. } = *reading;
            let now = Seen {
                id: pod.id,
                time,
                running,
                waiting,
                completed,
                waits: late_count(waits, self.wait),
            };
            self.seen.push(now);
            (flow.running, flow.waiting) = (flow.running + running, flow.waiting + waiting);
            self.most_running = self.most_running.max(running);
            is_continued |= before.is_some();
            let Some(before) = before.filter(|before| before.time != time) else { continue };

            // Requests also wait for a moment at a pod that has room, as during a prefill.
            let is_full = waiting > 0.0
                && before.waiting > 0.0
                && (self.most_running / 2.0..=before.running).contains(&running);
            if is_full || self.capacity.get().is_some_and(|it| running > it) {
                self.capacity.add(running, seconds, 300.0);
            }
            let (held, change) = (
                before.running + before.waiting,
                running + waiting - before.running - before.waiting,
            );
            // With no counter, a fall in the gauges is the least that can have ended.
            let ended = rise(before.completed, completed).unwrap_or(0.0).max(-change);
            let arrived = ended + change;
            let counted = rise(before.waits.map(|it| it.0), now.waits.map(|it| it.0));
            let (judged, late) = match (counted, before.waits.zip(now.waits)) {
                (Some(judged), Some((before, now))) => {
                    (judged, (now.1 - before.1).max(0.0).min(judged))
                }
                _ => (arrived, arrived * self.chance_of_lateness(&before)),
            };
            (flow.completed, flow.arrived) = (flow.completed + ended, flow.arrived + arrived);
            (flow.judged, flow.late) = (flow.judged + judged, flow.late + late);
            (count, sum, squares) = (count + 1.0, sum + held, squares + held * held);
            (emptiest, chosen) = (emptiest.min(held), chosen + arrived * held);
        }
        if is_continued {
            self.running.add(flow.running, seconds, MEMORY);
            self.completions.add(flow.completed / seconds, seconds, MEMORY);
        }
        if count > 1.0 && sum > 0.0 {
            let mean = sum / count;
            self.chosen.add(chosen - flow.arrived * emptiest, seconds, MEMORY);
            self.offered.add(flow.arrived * (mean - emptiest), seconds, MEMORY);
            self.unevenness.add((squares - sum * mean) / (count - 1.0) / mean, seconds, MEMORY);
        }
        flow
    }

    /// For a server with no histogram: the chance that too few requests end in time for one that
    /// comes to this pod.
    fn chance_of_lateness(&self, pod: &Seen) -> f64 {
        let (Some(capacity), Some(request)) = (self.capacity.get(), self.request_seconds()) else {
            return 0.0;
        };
        let expected = capacity / request * self.wait;
        if pod.waiting == 0.0 && pod.running < capacity - 0.5 {
            return 0.0;
        }
        if expected > 100.0 || pod.waiting > 200.0 {
            return f64::from(pod.waiting > expected);
        }
        // Poisson's probabilities of 0, 1, 2 and so on.
        let terms = std::iter::successors(Some((0.0, (-expected).exp())), |(k, term)| {
            Some((k + 1.0, term * expected / (k + 1.0)))
        });
        terms.take(pod.waiting as usize + 1).map(|(_, term)| term).sum()
    }
}

/// A counter that fell has restarted, and says nothing.
fn rise(before: Option<f64>, now: Option<f64>) -> Option<f64> {
    Some(now? - before?).filter(|rise| (0.0..1e9).contains(rise))
}

/// The histogram's count, and how many of those waited over `wait`. A wait under its first bound it
/// cannot judge.
fn late_count(buckets: &[(f64, f64)], wait: f64) -> Option<(f64, f64)> {
    let above = buckets.iter().position(|(bound, _)| *bound > wait)?;
    let ((low, under_low), (high, under_high), (_, all)) =
        (*buckets.get(above.checked_sub(1)?)?, buckets[above], *buckets.last()?);
    Some((all, all - under_low - (under_high - under_low) * (wait - low) / (high - low)))
}

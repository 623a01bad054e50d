//! What is believed of one pod, from its last few samples. Rates go by the samples' own times, so a
//! gap between two is no rise.

use super::interval::{Interval, QueueSample};
use super::pod_pace::{PodPace, Stretch};
use super::spike::{Room, Support, Vetted};
use crate::goal::Objective;
use crate::input::{Load, Look};

/// A sample stands for the present for this many of the pod's usual intervals.
const CURRENT_FOR: f64 = 1.5;
/// A queue that has not emptied for this many seconds is no chance.
const LASTING: f64 = 10.0;
/// After this many seconds with no queue, the requests that end have met none. A slow source's
/// interval counts only for the second figure, since a queue can come and go within it.
const CALM_AFTER: f64 = 30.0;
const LONGEST_CALM_INTERVAL: f64 = 5.0;
/// A pod that has run no more than this meanwhile is as good as idle.
const FEW_RUNNING: f64 = 2.0;

/// One of a thing for each figure that is vetted.
#[derive(Clone, Copy, Default)]
pub struct Figures<T> {
    pub value: T,
    pub running: T,
    pub waiting: T,
    /// Requests a second.
    pub arrivals: T,
    pub completions: T,
}

impl Figures<Support> {
    pub fn begin_look(&mut self, look: &Look<'_>) {
        // What was believed does not fade while nothing is read. Else the first rates after a long
        // gap would have no support, and count as 0.
        let seconds = if look.census.read > 0 { look.seconds() } else { 0.0 };
        let loads = || look.pods.iter().filter_map(|pod| pod.load());
        self.value.begin_look(seconds, loads().map(|load| load.value));
        self.running.begin_look(seconds, loads().map(|load| load.running));
        self.waiting.begin_look(seconds, loads().map(|load| load.waiting));
        // Counters that are read through one Prometheus can all jump at once.
        self.arrivals.begin_look(seconds, [].into_iter());
        self.completions.begin_look(seconds, [].into_iter());
    }
}

#[derive(Default)]
pub struct PodRecord {
    pub id: u64,
    /// These are of this look.
    pub is_read: bool,
    pub is_of_other_template: bool,
    pub serving_for: f64,
    pub figures: Figures<Vetted>,
    /// If this look has a new sample, and its counter can be believed.
    pub new_interval: Option<Interval>,
    pub new_stretch: Option<Stretch>,
    pub pace: PodPace,
    pub sample: Option<QueueSample>,
    /// Seconds since that came, and the usual time between two.
    sample_age: f64,
    spacing: Option<f64>,
    has_rates: bool,
    /// Where the counter stood before it last fell.
    fell_from: Option<f64>,
    queue: Spell,
    without_queue_for: f64,
    nearly_idle_for: f64,
    /// The seconds for which it has held requests, and got no further with any.
    pub still_for: f64,
}

/// Since the pod's queue was last empty.
#[derive(Clone, Copy, Default)]
struct Spell {
    seconds: f64,
    completed: f64,
}

impl PodRecord {
    pub fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    /// `seconds` have passed since the last look.
    pub fn look(
        &mut self,
        load: Option<&Load<'_>>,
        seconds: f64,
        objective: Option<&Objective>,
        fleet: &mut Figures<Support>,
    ) {
        self.is_read = load.is_some();
        self.new_interval = None;
        self.new_stretch = None;
        self.sample_age += seconds;
        let is_new = |load: &&Load<'_>| self.sample.is_none_or(|last| last.time != load.time);
        let Some(load) = load.filter(is_new) else { return };
        self.figures.value.add(load.value, &mut fleet.value, Room::None);
        self.figures.running.add(load.running, &mut fleet.running, Room::ForChance);
        self.figures.waiting.add(load.waiting, &mut fleet.waiting, Room::ForChance);

        let after = QueueSample::of(load, objective);
        let interval = self.sample.replace(after).map(|before| Interval { before, after });
        self.sample_age = 0.0;
        self.has_rates = false;
        if let Some(interval) = interval.filter(|interval| interval.seconds() > 0.0) {
            self.add_interval(interval, fleet);
        }
    }

    fn add_interval(&mut self, interval: Interval, fleet: &mut Figures<Support>) {
        let seconds = interval.seconds();
        // One long gap does not make the source a slow one.
        self.spacing = Some(self.spacing.map_or(seconds, |usual| seconds.min(2.0 * usual)));
        if self.counter_has_jumped(&interval) {
            return;
        }
        let Figures { arrivals, completions, .. } = &mut self.figures;
        arrivals.add(interval.arrived() / seconds, &mut fleet.arrivals, Room::ForChance);
        completions.add(interval.completed() / seconds, &mut fleet.completions, Room::ForChance);
        self.has_rates = true;
        let is_sound = |rate: &Vetted| rate.believed() == rate.newest();
        self.new_interval = Some(interval).filter(|_| is_sound(arrivals) && is_sound(completions));
        let is_sound = self.new_interval.is_some() && is_sound(&self.figures.running);
        self.new_stretch = is_sound.then(|| self.pace.add(&interval)).flatten();
        self.time_spells(&interval);
    }

    fn time_spells(&mut self, interval: &Interval) {
        let seconds = interval.seconds();
        let lengthen = |spell: &mut f64, goes_on: bool, seconds: f64| {
            *spell = if goes_on { *spell + seconds } else { 0.0 };
        };
        let seen = seconds.min(LONGEST_CALM_INTERVAL);
        lengthen(&mut self.without_queue_for, interval.had_no_queue(), seen);
        lengthen(&mut self.nearly_idle_for, interval.after.in_flight() <= FEW_RUNNING, seen);
        lengthen(&mut self.still_for, interval.stood_still(), seconds);
        if interval.kept_a_queue() {
            self.queue.seconds += seconds;
            self.queue.completed += self.figures.completions.believed() * seconds;
        } else {
            self.queue = Spell::default();
        }
    }

    /// A counter that falls, or that is back at once where it fell from, says nothing of the
    /// interval.
    fn counter_has_jumped(&mut self, Interval { before, after }: &Interval) -> bool {
        let (Some(before), Some(after)) = (before.completed, after.completed) else { return false };
        if after < before {
            self.fell_from = Some(before);
            return true;
        }
        self.fell_from.take_if(|height| after >= *height).is_some()
    }

    /// Whether its next sample is not yet late.
    pub fn is_current(&self) -> bool {
        self.is_read && self.sample_age <= CURRENT_FOR * self.spacing.unwrap_or(1.0).max(1.0)
    }

    pub fn has_current_rates(&self) -> bool {
        self.has_rates && self.is_current()
    }

    pub fn is_calm(&self) -> bool {
        self.without_queue_for >= CALM_AFTER
    }

    pub fn is_nearly_idle(&self) -> bool {
        self.is_calm() && self.nearly_idle_for >= CALM_AFTER
    }

    /// An engine that has hung has a queue too, but does not work through it.
    pub fn has_lasting_queue(&self) -> bool {
        self.is_read && self.queue.seconds >= LASTING && self.queue.completed >= 3.0
    }
}

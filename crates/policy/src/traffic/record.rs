//! What is believed of one pod, from its last few samples. Rates go by the samples' own times, so a
//! gap between two is no rise.

use gpuscale_fleet::rates::{Counter, Spell, is_spike};
use gpuscale_fleet::tuning;

use super::interval::{Interval, QueueSample};
use super::pace::{PodPace, Stretch};
use super::spike::{Support, Vetted};
use crate::goal::Objective;
use crate::input::Pod;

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
    pub fn renew(&mut self, pods: &[Pod<'_>], seconds: f64) {
        let loads = || pods.iter().filter_map(|pod| pod.load);
        // What was believed does not fade while nothing is read. Else the first rates after a long
        // gap would have no support, and count as 0.
        let seconds = if loads().next().is_some() { seconds } else { 0.0 };
        self.value.renew(seconds, loads().map(|load| load.value));
        self.running.renew(seconds, loads().map(|load| load.running));
        self.waiting.renew(seconds, loads().map(|load| load.waiting));
        // Counters that are read through one Prometheus can all jump at once.
        self.arrivals.renew(seconds, [].into_iter());
        self.completions.renew(seconds, [].into_iter());
    }
}

#[derive(Default)]
pub struct PodRecord {
    pub id: u64,
    pub is_of_newest_template: bool,
    pub serving_for: f64,
    pub figures: Figures<Vetted>,
    /// If it has just had a new sample, and that can be believed.
    pub new_interval: Option<Interval>,
    pub new_stretch: Option<Stretch>,
    pub pace: PodPace,
    pub sample: Option<QueueSample>,
    /// The seconds since that came. `None` while the pod is unread.
    sample_age: Option<f64>,
    /// The usual time between two samples, and the time of the last that gave rates.
    pub spacing: Option<f64>,
    rated_at: Option<f64>,
    completed: Counter,
    queue: Spell,
    /// Since the queue began.
    completed_in_queue: Spell,
    calm: Spell,
    nearly_idle: Spell,
    /// It holds requests, and gets no further with any.
    pub still: Spell,
}

impl PodRecord {
    pub fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn update(
        &mut self,
        pod: &Pod<'_>,
        seconds: f64,
        objective: Option<&Objective>,
        fleet: &mut Figures<Support>,
    ) {
        self.is_of_newest_template = pod.is_of_newest_template;
        self.serving_for = pod.serving_for;
        self.new_interval = None;
        self.new_stretch = None;
        self.sample_age = pod.load.map(|_| self.sample_age.unwrap_or(f64::INFINITY) + seconds);
        let Some(load) = pod.load else { return };
        let after = QueueSample::of(load, objective);
        if self.sample.is_some_and(|last| last.time == after.time) {
            return;
        }
        self.sample_age = Some(0.0);
        // Chance peaks of small counts are the load, and are averaged before they are used.
        self.figures.value.add(load.value, &mut fleet.value, |value, support| value > support);
        self.figures.running.add(load.running, &mut fleet.running, is_spike);
        self.figures.waiting.add(load.waiting, &mut fleet.waiting, is_spike);

        let increase = after.completed.and_then(|count| self.completed.advance(count));
        let Some(before) = self.sample.replace(after).filter(|it| it.time < after.time) else {
            return;
        };
        let interval = Interval { before, after };
        // One long gap does not make the source a slow one.
        let usual = self.spacing.unwrap_or(f64::INFINITY);
        self.spacing = Some(interval.seconds().min(2.0 * usual));
        // A counter that falls, or is back from a fall, says nothing of this interval.
        if increase == interval.counted() {
            self.add_interval(interval, fleet);
        }
    }

    fn add_interval(&mut self, interval: Interval, fleet: &mut Figures<Support>) {
        let seconds = interval.seconds();
        let Figures { arrivals, completions, running, .. } = &mut self.figures;
        arrivals.add(interval.arrived() / seconds, &mut fleet.arrivals, is_spike);
        // Answers of one length all end at once. The counter and the gauge then bear each other out.
        let could_end = interval.counted().unwrap_or(0.0).min(interval.before.running) / seconds;
        let is_wild = |rate, support: f64| is_spike(rate, support.max(could_end));
        completions.add(interval.completed() / seconds, &mut fleet.completions, is_wild);
        self.rated_at = Some(interval.after.time);
        if arrivals.is_sound() && completions.is_sound() {
            self.new_interval = Some(interval);
            self.new_stretch = running.is_sound().then(|| self.pace.add(&interval)).flatten();
        }
        // A queue can come and go within a slow source's interval.
        let seen = seconds.min(tuning().moment);
        self.calm.note(interval.had_no_queue(), seen);
        self.nearly_idle.note(interval.after.in_flight() < tuning().few, seen);
        self.still.note(interval.stood_still(), seconds);
        self.queue.note(interval.kept_a_queue(), seconds);
        self.completed_in_queue.note(interval.kept_a_queue(), completions.believed() * seconds);
    }

    pub fn is_read(&self) -> bool {
        self.sample_age.is_some()
    }

    /// Whether its next sample is not yet half an interval late.
    pub fn is_current(&self) -> bool {
        self.sample_age.is_some_and(|age| age <= 1.5 * self.spacing.unwrap_or(1.0).max(1.0))
    }

    /// The new one, unless it spans a gap in the readings.
    pub fn usual_interval(&self) -> Option<&Interval> {
        self.new_interval.as_ref().filter(|interval| Some(interval.seconds()) <= self.spacing)
    }

    pub fn has_current_rates(&self) -> bool {
        self.is_current() && self.rated_at == self.sample.map(|sample| sample.time)
    }

    /// Whether the requests that end now have met no queue.
    pub fn is_calm(&self) -> bool {
        self.calm.0 >= tuning().settling
    }

    pub fn is_nearly_idle(&self) -> bool {
        self.is_calm() && self.nearly_idle.0 >= tuning().settling
    }

    /// An engine that has hung has a queue too, but does not work through it.
    pub fn has_lasting_queue(&self) -> bool {
        self.queue.0 >= tuning().lasting && self.completed_in_queue.0 >= tuning().few
    }
}

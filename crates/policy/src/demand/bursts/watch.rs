//! Tells where a burst begins and ends.
//!
//! It goes by the arrivals, which no lack of pods changes. They are what ends, plus the growth of what
//! is in flight, so a wrong reading is made up for by the next right one (safety rule 2).

use gpuscale_fleet::rates::Spell;
use gpuscale_fleet::tuning;

use super::burst::Burst;
use super::measure::{Ongoing, window};
use super::usual::{Usual, UsualTraffic};
use crate::estimates::Estimates;
use crate::goal::Objective;
use crate::shortage::Shortage;

pub struct Watch {
    goal: Objective,
    pub usual: Usual,
    last_look: Option<f64>,
    /// As of the last look that showed them.
    in_flight: Option<f64>,
    departures: f64,
    /// Arrivals a second, over a `window`.
    rate: f64,
    /// Without readings, with them, and without any request.
    blind: Spell,
    sight: Spell,
    silence: Spell,
    ongoing: Option<Ongoing>,
}

impl Watch {
    pub fn new(goal: Objective, stored: Option<UsualTraffic>) -> Self {
        let usual = Usual::new(stored);
        Self {
            goal,
            rate: usual.rate(),
            usual,
            last_look: None,
            in_flight: None,
            departures: 0.0,
            blind: Spell::default(),
            sight: Spell::default(),
            silence: Spell::default(),
            ongoing: None,
        }
    }

    pub fn ongoing(&self) -> Option<&Ongoing> {
        self.ongoing.as_ref()
    }

    /// Gives a burst that has just ended.
    pub fn follow(&mut self, estimates: &Estimates<'_>) -> Option<Burst> {
        let Estimates { workload, flow, seconds, .. } = *estimates;
        self.mind_a_gap(estimates);
        let arrived = self.arrived(estimates)?;
        let load = estimates.at_capacity;
        let window = window(load.request_seconds, &self.goal).max(seconds);
        self.rate += (arrived - self.rate * seconds) / window;
        let excess = (self.rate - self.usual.rate()) * window;
        let chance = self.usual.deviation(window);
        let pods = load.running / load.capacity;

        // A workload that may sleep is to be woken for a job, however small that is.
        let ends_silence = workload.bounds.min == 0 && self.silence.0 >= tuning().quiet;
        let is_silent = arrived <= 0.0 && flow.running + flow.waiting == 0.0;
        let ends_silence = self.silence.note(is_silent, seconds) == 0.0 && ends_silence;
        let Some(ongoing) = &mut self.ongoing else {
            let half_a_pod = 0.5 * load.capacity * window / load.request_seconds.unwrap_or(window);
            let onset = tuning().burst_onset * chance + half_a_pod;
            if ends_silence {
                self.ongoing = Some(Ongoing::new(estimates, arrived, 1.0, true));
            } else if excess > onset && self.usual.is_known() {
                let is_whole = self.sight.0 >= tuning().settling
                    && (estimates.shortage != Some(Shortage::Loss) || estimates.held.is_waking);
                self.ongoing = Some(Ongoing::new(estimates, excess, onset, is_whole));
            } else {
                self.usual.learn(self.rate, window, pods, seconds);
            }
            return None;
        };
        let calm = tuning().burst_end * chance;
        ongoing.add(estimates, arrived - self.usual.rate() * seconds, excess > calm);
        if ongoing.has_lasted() > tuning().longest_burst {
            self.usual.move_to(self.rate, pods);
            self.ongoing = None;
        }
        let usual_pods = self.usual.pods() + calm / load.capacity;
        let is_over =
            |it: &mut Ongoing| it.has_lasted() >= window && it.is_worked_off(pods, usual_pods);
        let ended = self.ongoing.take_if(|it| excess <= calm && is_over(it));
        ended?.measure(estimates, self.usual.pods(), &self.goal)
    }

    /// It does not look while the workload sleeps, nor while no leader steps.
    fn mind_a_gap(&mut self, Estimates { workload, .. }: &Estimates<'_>) {
        let last = self.last_look.replace(workload.time);
        let gap = last.map_or(f64::INFINITY, |last| (workload.time - last).abs());
        let is_waking = workload.pods.is_empty() && workload.bounds.min == 0;
        if gap > tuning().lasting {
            self.lose_sight();
        }
        // What a workload that may sleep has when it is first seen may be all that it gets for an hour.
        let is_new = last.is_none() && workload.bounds.min == 0 && !self.usual.is_known();
        if is_new || (is_waking && gap > tuning().lasting) {
            self.usual.learn(0.0, 1.0, 0.0, last.map_or(0.0, |_| gap));
            self.usual.move_to(0.0, 0.0);
            (self.in_flight, self.departures, self.rate) = (Some(0.0), 0.0, 0.0);
            self.silence = Spell(f64::INFINITY);
        }
    }

    fn lose_sight(&mut self) {
        self.in_flight = None;
        self.ongoing = None;
        self.sight = Spell::default();
    }

    /// Since the last look. Pods that have just begun to serve have no rates yet, and are waited for.
    fn arrived(&mut self, estimates: &Estimates<'_>) -> Option<f64> {
        let Estimates { workload, flow, seconds, held, .. } = *estimates;
        let is_heard = workload.gateway.is_none_or(|gateway| gateway.is_all_heard());
        let departures = match flow.rates {
            _ if !is_heard || !workload.ledger.is_whole() => None,
            _ if workload.pods.is_empty() => workload.gateway.map(|_| 0.0),
            rates => rates.map(|rates| rates.completions + estimates.refused / seconds),
        };
        if self.blind.note(departures.is_none(), seconds) > tuning().lasting {
            self.lose_sight();
            return None;
        }
        self.sight.note(true, seconds);
        let Some(departures) = departures else {
            return self.in_flight.map(|_| self.departures * seconds);
        };
        self.departures = departures + held.dropped;
        let in_flight = flow.running + flow.waiting;
        let before = self.in_flight.replace(in_flight)?;
        Some(self.departures * seconds + in_flight - before).filter(|it| it.is_finite())
    }
}

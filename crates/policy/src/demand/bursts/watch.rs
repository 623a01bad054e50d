//! Tells where a burst begins and ends.
//!
//! It goes by the arrivals, which no lack of pods changes. They are what ends, plus the growth of what
//! is in flight, so a wrong reading is made up for by the next right one (safety rule 2).

use gpuscale_fleet::rates::Spell;
use gpuscale_fleet::tuning;

use super::burst::{Burst, Sight};
use super::measure::{Ongoing, has_lost_pods, window};
use super::usual::{Usual, UsualTraffic};
use crate::estimates::Estimates;
use crate::goal::Objective;

pub struct Watch {
    goal: Objective,
    pub usual: Usual,
    /// As of the last look that showed them.
    in_flight: Option<f64>,
    departures: f64,
    /// Arrivals a second, over a `window`.
    rate: f64,
    is_rising: bool,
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
            is_rising: false,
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

    /// Whether more than the usual arrives, if not yet enough for a burst.
    pub fn is_rising(&self) -> bool {
        self.is_rising
    }

    /// The seconds for which it would have seen any burst.
    pub fn has_watched_for(&self) -> f64 {
        self.sight.0
    }

    /// Gives a burst that has just ended. `gap` is since the last look, and infinite at the first.
    pub fn follow(&mut self, estimates: &Estimates<'_>, gap: f64) -> Option<Burst> {
        let Estimates { workload, flow, at_capacity: load, seconds, .. } = *estimates;
        if gap > tuning().lasting {
            self.begin_anew(estimates, gap);
        }
        let arrived = self.arrived(estimates)?;
        let window =
            window(load.request_seconds, &load, &self.goal).max(seconds + estimates.source_lag());
        self.rate += (arrived - self.rate * seconds) / window;
        let excess = (self.rate - self.usual.rate()) * window;
        let chance = self.usual.deviation(window);
        let calm = tuning().burst_end * chance;
        self.is_rising = excess > calm;
        let pods = load.running / load.capacity;
        let was_silent = self.silence.0 >= tuning().quiet;
        let is_silent = arrived <= 0.0 && flow.running + flow.waiting == 0.0;
        self.silence.note(is_silent, seconds);

        let Some(ongoing) = &mut self.ongoing else {
            let half_a_pod = 0.5 * load.capacity * window / load.request_seconds.unwrap_or(window);
            let onset = tuning().burst_onset * chance + half_a_pod;
            // A workload that may sleep is to be woken for a job, however small that is.
            if was_silent && !is_silent && workload.bounds.min == 0 {
                self.ongoing = Some(Ongoing::new(estimates, arrived, 1.0, Sight::Clear));
            } else if excess > onset && self.usual.is_known() {
                let is_doubtful = self.sight.0 < tuning().settling || has_lost_pods(estimates);
                let sight = if is_doubtful { Sight::Partial } else { Sight::Clear };
                self.ongoing = Some(Ongoing::new(estimates, excess, onset, sight));
            } else {
                self.usual.learn(self.rate, window, pods, seconds);
            }
            return None;
        };
        ongoing.add(estimates, arrived - self.usual.rate() * seconds, !self.is_rising);
        if ongoing.lasted > tuning().longest_burst {
            self.usual.move_to(self.rate, pods);
            self.ongoing = None;
        }
        let usual_pods = self.usual.pods() + calm / load.capacity;
        let ended = self.ongoing.take_if(|it| {
            !self.is_rising && it.lasted >= window && it.is_worked_off(pods, usual_pods)
        });
        ended?.measure(estimates, self.usual.pods(), &self.goal)
    }

    /// It does not look while no leader steps, nor while the workload sleeps, and so has no requests.
    /// What one that may sleep has when it is first seen may be all that it gets for an hour.
    fn begin_anew(&mut self, Estimates { workload, .. }: &Estimates<'_>, gap: f64) {
        self.lose_sight();
        if workload.bounds.min == 0 && (workload.pods.is_empty() || !self.usual.is_known()) {
            self.usual.note_silence(if gap.is_finite() { gap } else { 0.0 });
            (self.in_flight, self.departures, self.rate) = (Some(0.0), 0.0, 0.0);
            (self.sight, self.silence) = (Spell(f64::INFINITY), Spell(f64::INFINITY));
        }
    }

    fn lose_sight(&mut self) {
        self.in_flight = None;
        self.is_rising = false;
        self.ongoing = None;
        self.sight = Spell::default();
    }

    /// Since the last look. While the pods show no rates, requests are taken to end as they did.
    fn arrived(&mut self, estimates: &Estimates<'_>) -> Option<f64> {
        let Estimates { workload, flow, seconds, held, refused, .. } = *estimates;
        let is_seen =
            workload.ledger.is_whole() && workload.gateway.is_none_or(|it| it.is_all_heard());
        let completions = match flow.rates {
            _ if workload.pods.is_empty() => workload.gateway.map(|_| 0.0),
            rates => rates.map(|rates| rates.completions),
        };
        // A slow source takes two samples to give a new pod's rates.
        let has_new_pods = workload.pods.iter().any(|pod| pod.serving_for < tuning().study);
        let is_blind = !is_seen || (completions.is_none() && !has_new_pods);
        if self.blind.note(is_blind, seconds) > tuning().lasting {
            self.lose_sight();
            return None;
        }
        self.sight.note(true, seconds);
        if is_blind || (estimates.pods.is_empty() && !workload.pods.is_empty()) {
            return self.in_flight.map(|_| self.departures * seconds);
        }
        if let Some(completions) = completions {
            self.departures = completions + refused / seconds + held.dropped;
        }
        // What ends is spread over the time between two samples, so the growth must be too.
        let shown = flow.running + flow.waiting;
        let in_flight = self.in_flight.get_or_insert(shown);
        let growth = (shown - *in_flight) * seconds / (seconds + estimates.source_lag() / 2.0);
        *in_flight += growth;
        Some(self.departures * seconds + growth)
    }
}

//! The pods with which few enough requests are late: the forecast, a margin for its error, and the
//! backlog. Loads are in requests at once, on pods at their capacity.

use gpuscale_fleet::rates::Average;
use gpuscale_fleet::tuning;

use super::bursts::{BurstMemory, Bursts};
use super::debt::Debt;
use super::forecast::{Forecast, Outlook};
use super::{Demand, to_clear};
use crate::capacity::AtCapacity;
use crate::decision::{Basis, Decision};
use crate::estimates::Estimates;
use crate::goal::Objective;

pub struct ByObjective {
    allowed_wait: f64,
    forecast: Forecast,
    running: Average,
    waiting: Average,
    serving: Average,
    batch_slots: Average,
    pub debt: Debt,
    pub bursts: Bursts,
    /// As of the last moment outside a burst that is provided for.
    between_bursts: Option<Demand>,
}

impl ByObjective {
    pub fn new(goal: &Objective, debt: Option<f64>, bursts: BurstMemory) -> Self {
        Self {
            allowed_wait: goal.allowed_wait(),
            forecast: Forecast::new(goal.allowed_wait()),
            running: Average::default(),
            waiting: Average::default(),
            serving: Average::default(),
            batch_slots: Average::default(),
            debt: Debt::new(goal.late_share, debt),
            bursts: Bursts::new(goal, bursts),
            between_bursts: None,
        }
    }

    /// The forecast does not see a burst that is provided for, so it neither chases that nor widens
    /// its margin for it.
    pub fn demand(&mut self, estimates: &Estimates<'_>, last: Option<Decision>) -> Demand {
        let now = estimates.workload.time;
        self.debt.count(estimates, last);
        let demand = match self.between_bursts {
            Some(before) if self.bursts.is_provided_for(now, &self.debt) => {
                Demand { backlog: 0.0, is_queueing: self.is_queueing(estimates), ..before }
            }
            _ => self.by_forecast(estimates),
        };
        self.between_bursts = Some(demand);
        match self.bursts.floor(now, &self.debt).filter(|floor| *floor > demand.steady) {
            Some(pods) => Demand { steady: pods, basis: Basis::Strays { pods }, ..demand },
            None => demand,
        }
    }

    fn by_forecast(&mut self, estimates: &Estimates<'_>) -> Demand {
        let Estimates { flow, at_capacity, cold_start, seconds, .. } = *estimates;
        let AtCapacity { capacity, request_seconds, .. } = at_capacity;
        let tuning = tuning();
        let forecast = self.forecast.update(estimates);
        // Until there is one, the requests that run are all that there is to go by.
        let running = self.running.add(at_capacity.running, seconds, tuning.moment);
        let outlook =
            forecast.unwrap_or(Outlook { expected: running, variance: running, present: running });
        let expected = outlook.expected;
        let margin = self.for_error(&outlook, estimates).max(self.for_burst(&outlook, estimates));
        // A pod that comes or goes moves prompts, which are then computed again.
        let is_warm = estimates.held.is_warm && at_capacity.known.is_some();
        let margin = if is_warm { margin.max(tuning.warm_headroom * expected) } else { margin };

        let waiting = flow.waiting;
        // A new leader knows the requests' length, and not what has left the queue.
        let is_old =
            estimates.shortage.is_some() || (forecast.is_none() && request_seconds.is_some());
        let most_backlog = expected * if is_old { tuning.backlog_limit } else { 1.0 };
        let backlog =
            to_clear(queued_work(estimates), cold_start).min(most_backlog).max(0.0) / capacity;
        let serving = estimates.workload.pods.len() as f64;
        let is_queueing = self.is_queueing(estimates);
        let if_saturated = if is_queueing { estimates.if_saturated } else { 0.0 };
        let steady = ((expected + margin) / capacity).max(if_saturated);

        let basis = Basis::Forecast { expected, margin, waiting, capacity, cold_start };
        let for_batch = self.for_batch(expected, estimates).filter(|(pods, _)| *pods > steady);
        let (steady, basis) = for_batch.unwrap_or((steady, basis));
        // After a rollout, pods go only as far as the others have shown that they can do their work.
        let floor = (steady / at_capacity.proven_part).max(self.for_cache(estimates)).min(serving);
        let reserve = tuning.dead_band;
        let demand = Demand { backlog, reserve, floor, is_queueing, ..Demand::new(steady, basis) };
        let has_waited = self.waiting.add(waiting, seconds, tuning.moment) >= 1.0;
        let can_size_batch = for_batch.is_some() && at_capacity.known.is_some();
        if forecast.is_some() || has_waited || can_size_batch {
            return demand;
        }
        // It does not know yet what a pod can do, and nothing says that there are too few.
        Demand { steady: 0.0, backlog: 0.0, reserve: demand.most(), ..demand }
    }

    /// Batch requests run in the margin, and need none of their own.
    fn for_batch(&mut self, expected: f64, estimates: &Estimates<'_>) -> Option<(f64, Basis)> {
        let Estimates { held, at_capacity, seconds, .. } = *estimates;
        let slots = held.batch.due_rate * held.batch.request_seconds;
        let at_once = self.batch_slots.add(slots, seconds, tuning().moment);
        // Where a pod has one slot, they leave a whole pod.
        let left = f64::from(at_capacity.capacity < 1.5 && expected >= 0.5);
        let pods = (expected + at_once) / f64::from(at_capacity.batch_limit) + left;
        (held.batch.held > 0.0).then_some((pods, Basis::Batch { held: held.batch.held, at_once }))
    }

    /// Each pod brings cache, so a smaller fleet has more to compute for the same requests. It shrinks
    /// by small steps, and sees after each what a pod can still do.
    fn for_cache(&mut self, Estimates { workload, held, seconds, .. }: &Estimates<'_>) -> f64 {
        let lately = self.serving.add(workload.pods.len() as f64, *seconds, tuning().recent);
        if held.is_warm { (tuning().warm_pods_kept * lately).floor() } else { 0.0 }
    }

    fn is_queueing(&self, estimates: &Estimates<'_>) -> bool {
        let slots = estimates.workload.pods.len() as f64 * estimates.at_capacity.capacity;
        estimates.is_all_capped || queued_work(estimates) / slots > self.allowed_wait / 2.0
    }

    /// Where requests go to any pod, each pod needs room for its own chance excess. That room
    /// depends on the number of pods, and so on the margin itself. A few rounds settle it.
    fn for_error(&self, outlook: &Outlook, estimates: &Estimates<'_>) -> f64 {
        let deviations = self.debt.deviations(estimates);
        let pods = outlook.expected / estimates.at_capacity.capacity;
        let unevenness = tuning().tail * estimates.blind_unevenness * pods;
        (0..4).fold(0.0, |margin: f64, _| {
            let between_pods = (unevenness * (outlook.expected + margin)).max(0.0);
            deviations * (outlook.variance + between_pods).sqrt()
        })
    }

    /// With slots, a burst makes the last few in the queue late. In a batch it slows every answer at
    /// once, so the hold must keep enough for the next one.
    fn for_burst(&self, outlook: &Outlook, estimates: &Estimates<'_>) -> f64 {
        let tuning = tuning();
        let applies =
            estimates.at_capacity.slowing >= tuning.batching && estimates.shortage.is_none();
        let room = tuning.headroom * (tuning.burst_room_growth * self.debt.pressure()).exp();
        if applies { room * outlook.present - outlook.expected } else { f64::NEG_INFINITY }
    }
}

/// In seconds of one request.
fn queued_work(Estimates { flow, at_capacity, .. }: &Estimates<'_>) -> f64 {
    flow.waiting * at_capacity.request_seconds.unwrap_or(tuning().brief)
}

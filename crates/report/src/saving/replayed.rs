//! A workload's requests under the real policy, in `replay`'s simulator.
//!
//! The minutes in which it held no GPU, or that the counters do not speak for, are cut out.

use gpuscale_core::catalog::engine::has_uncounted_work;
use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_replay::simulation::Score;
use gpuscale_sim::Limits;
use gpuscale_sim::engine::Model;
use gpuscale_sim::front::Routing;

use super::demand::{Demand, DemandMinute};
use super::outcome::{Basis, Saving, Scenario};
use super::run::{Run, Traffic, WARM_UP};
use crate::settings::{Assumptions, ColdStart, duration_text};
use crate::usage::{Account, HeldMinute};

const PERCENTILE: f64 = 99.0;
const FEWEST_MINUTES: usize = 60;
/// A pod that has had no counter for longer than this is not starting, but is not scraped.
const LONGEST_START: usize = 30;
const MOSTLY: f64 = 0.9;
/// In milliseconds. It is the longest that the policy takes for one moment, and counts by the minute show no more.
const STEP: u64 = 5000;
const AS_SEEN: &str = " (the most that the history shows; if it can take more, give --slots)";
const MOST_REQUESTS_A_MINUTE: u64 = 120_000;
const LONGEST_REQUEST_SECONDS: f64 = 3600.0;
const MOST_SLOTS: u32 = 100_000;
/// To bound the memory, a run ends after so many requests or minutes.
const REQUESTS_A_RUN: u64 = 500_000;
const LONGEST_RUN: usize = 8 * 24 * 60;

/// Why the requests cannot be replayed.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("its request counters cover all its pods for under an hour, or under half the time")]
    TooShort,
    #[error("its engine does not say how long its requests ran, or says over an hour")]
    NoDuration,
    #[error("its GPUs were busy while its engine counted no request")]
    BusyWithoutRequests,
    #[error("its engine counts next to none of its GPUs' work, as Triton before vLLM does")]
    HandsOn,
    #[error("it had over 2,000 requests a second")]
    TooMany,
}

pub struct Replay {
    minutes: Vec<Traffic>,
    ran_gpu_hours: f64,
    gpus_a_replica: f64,
    mean_seconds: f64,
    setup: Setup,
    assumptions: Assumptions,
    cold_start: ColdStart,
}

impl Replay {
    pub fn new(
        demand: &Demand,
        account: &Account,
        assumptions: &Assumptions,
        cold_start: ColdStart,
    ) -> Result<Self, Unfit> {
        let (known, held): (Vec<DemandMinute>, Vec<HeldMinute>) =
            covered(demand, account).into_iter().unzip();
        let ran_gpu_hours = held.iter().map(|it| f64::from(it.gpus)).sum::<f64>() / 60.0;
        if known.len() < FEWEST_MINUTES || ran_gpu_hours < account.hours.held / 2.0 {
            return Err(Unfit::TooShort);
        }
        let is_unused = known.iter().all(|minute| minute.requests == 0.0);
        if is_unused && account.hours.idle < account.hours.read * MOSTLY {
            return Err(Unfit::BusyWithoutRequests);
        }
        let mean_seconds =
            mean_seconds(&known).or(is_unused.then_some(0.0)).ok_or(Unfit::NoDuration)?;
        let pod_seconds = 60.0 * held.iter().map(|it| f64::from(it.pods)).sum::<f64>();
        let running = known.iter().map(|minute| minute.seconds).sum::<f64>() / pod_seconds;
        let busy = account.hours.used / account.hours.measured;
        if !is_unused && busy >= 0.01 && has_uncounted_work(running / busy, 1.0) {
            return Err(Unfit::HandsOn);
        }
        let minutes = traffic(&known, mean_seconds);
        if minutes.iter().any(|minute| minute.requests > MOST_REQUESTS_A_MINUTE) {
            return Err(Unfit::TooMany);
        }
        let of_mean = |(it, held): (&DemandMinute, &HeldMinute)| {
            it.seconds / 60.0 / f64::from(held.pods.max(1.0))
        };
        let most_running = match demand.peaks.is_empty() {
            true => Demand::of_peaks(known.iter().zip(&held).map(of_mean)).most_running(),
            false => demand.most_running(),
        };
        let slots = assumptions.slots.unwrap_or(most_running.min(MOST_SLOTS));
        let setup = Setup {
            model: Model::Slots(slots),
            cold_start: cold_start.takes.as_millis() as u64,
            step: STEP,
            limits: Limits { queue_wait: Some(assumptions.queue_wait), ..Limits::default() },
            percentile: PERCENTILE,
            min_replicas: 1,
            max_replicas: account.most_replicas(),
            routing: Routing::LeastRequests,
            gateway: GatewaySetup { idle_timeout: assumptions.idle_timeout, ..GatewaySetup::USUAL },
            schedules: Vec::new(),
            nodes: None,
        };
        let gpus_a_replica = account.hours.held / account.pod_hours;
        Ok(Self {
            minutes,
            ran_gpu_hours,
            gpus_a_replica,
            mean_seconds,
            setup,
            assumptions: *assumptions,
            cold_start,
        })
    }

    fn requests(&self) -> u64 {
        self.minutes.iter().map(|minute| minute.requests).sum()
    }

    pub fn run(&self) -> Saving {
        let mut scaled = Score::default();
        let mut with_sleep = Score::default();
        let mut start = 0;
        while start < self.minutes.len() {
            let scored = start..self.end_of_run(start);
            let [awake, asleep] = Run::new(&self.minutes, scored.clone()).score(&self.setup);
            scaled += awake;
            with_sleep += asleep;
            start = scored.end;
        }
        Saving {
            basis: Basis::Requests,
            ran_gpu_hours: self.ran_gpu_hours,
            scaled: self.scenario(&scaled),
            with_sleep: self.scenario(&with_sleep),
            assumptions: self.describe(),
        }
    }

    fn end_of_run(&self, start: usize) -> usize {
        let mut requests = 0;
        let has_room = |(length, minute): &(usize, &Traffic)| {
            requests += minute.requests;
            *length < 2 * WARM_UP || (requests <= REQUESTS_A_RUN && *length < LONGEST_RUN)
        };
        start + self.minutes[start..].iter().enumerate().take_while(has_room).count()
    }

    fn scenario(&self, score: &Score) -> Scenario {
        let percent = |count: usize| {
            (score.requests > 0).then(|| 100.0 * count as f64 / score.requests as f64)
        };
        let gpu_hours = score.pod_seconds as f64 / 3600.0 * self.gpus_a_replica;
        Scenario {
            late_percent: percent(score.late),
            cold_percent: percent(score.cold),
            ..Scenario::new(gpu_hours, self.ran_gpu_hours)
        }
    }

    fn describe(&self) -> String {
        let Assumptions { idle_timeout, queue_wait, slots, .. } = self.assumptions;
        format!(
            "Its {} requests arrive at random within their minutes, run for {:.2} s on average, \
             and go to the pod with the fewest. A pod runs {} at once{}, as fast as they really \
             ran. A start takes {}, and there are at most {} replicas. The objective is that \
             {PERCENTILE}% wait under {}. It sleeps after {} without a request.",
            self.requests(),
            self.mean_seconds,
            self.setup.model.slots(),
            if slots.is_some() { "" } else { AS_SEEN },
            self.cold_start,
            self.setup.max_replicas,
            duration_text(queue_wait),
            duration_text(idle_timeout),
        )
    }
}

/// The minutes in which the counters have all of its requests.
fn covered(demand: &Demand, account: &Account) -> Vec<(DemandMinute, HeldMinute)> {
    let with_demand = |held: HeldMinute| Some(((*demand.minutes.get(held.position)?)?, held));
    let all = Vec::from_iter(account.held_minutes().filter_map(with_demand));
    let lacks_pods =
        |(demand, held): &(DemandMinute, HeldMinute)| demand.pods + 0.5 < held.pods.into();
    let runs = all.chunk_by(|a, b| lacks_pods(a) == lacks_pods(b));
    runs.filter(|run| !lacks_pods(&run[0]) || run.len() <= LONGEST_START)
        .flatten()
        .copied()
        .collect()
}

fn mean_seconds(minutes: &[DemandMinute]) -> Option<f64> {
    let completed: f64 = minutes.iter().map(|minute| minute.completed).sum();
    let mean = minutes.iter().map(|minute| minute.seconds).sum::<f64>() / completed;
    (mean > 0.0 && mean <= LONGEST_REQUEST_SECONDS).then_some(mean)
}

/// A minute's requests and seconds are counted at different moments, so each takes its hour's mean.
fn traffic(minutes: &[DemandMinute], usual_seconds: f64) -> Vec<Traffic> {
    let mut due = 0.0_f64;
    let mut traffic = Vec::with_capacity(minutes.len());
    for hour in minutes.chunks(60) {
        let mean_seconds = mean_seconds(hour).unwrap_or(usual_seconds);
        for minute in hour {
            due += minute.requests;
            let requests = due.round().max(0.0);
            due -= requests;
            traffic.push(Traffic { requests: requests as u64, mean_seconds });
        }
    }
    traffic
}

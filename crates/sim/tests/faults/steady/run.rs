//! Runs one scenario. Times are seconds.

use std::fmt;
use std::iter::Sum;

use gpuscale_sim::clients::Clients;
use gpuscale_sim::fault::{CANARIES, Faults, Kind};
use gpuscale_sim::record::Record;
use gpuscale_sim::{SECOND, World};

use super::mix::Mix;
use super::scenario::{LENGTH, Scenario};

/// Those of the last seconds have not had the time to end.
const UNJUDGED: usize = 150;

pub struct Run {
    pub record: Record,
    /// For each second: the replicas, the pods that the load took at the least, and the requests
    /// that had come.
    pub replicas: Vec<u32>,
    pub needs: Vec<f64>,
    sent: Vec<usize>,
    /// The pods that a fault took out of service.
    pub lost: u32,
    pub first_fault: u32,
    /// The last second at which a fault was at work, a rollout under way, or a lost pod of an
    /// ordered StatefulSet waiting for its turn.
    pub last_fault: u32,
    /// The same for any pod that waits for its turn, which no autoscaler can hasten.
    pub last_wait: u32,
    /// Of a job. Nothing is known of another target's.
    pub runs_to_settle: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Requests {
    pub all: usize,
    /// With those that had no answer.
    pub late: usize,
    pub cut: usize,
    pub pod_seconds: u64,
}

pub fn run(scenario: &Scenario, mix: &Mix) -> Run {
    let mut world = scenario.world(mix.first_size);
    let mut scaler = scenario.scaler(&world);
    let mut clients = Clients::new(scenario.seed, scenario.has_long_tail);
    let mut faults = Faults::new(&mix.faults, scenario.template(1), !scenario.seed);
    let first_fault = mix.faults.iter().map(|fault| fault.during.start).min().unwrap_or(LENGTH);
    let (mut replicas, mut needs, mut sent) = (Vec::new(), Vec::new(), Vec::new());
    let mut last_fault = 0;
    let mut last_wait = 0;
    for now in 0..LENGTH {
        let workload = &world.kubernetes.workload;
        replicas.push(workload.replicas);
        needs.push(need(scenario, mix, &world));
        sent.push(world.record.strains.len());
        let is_at_work = mix.faults.iter().any(|fault| fault.during.contains(&now));
        let goes_on = last_fault + 1 == now
            && now > first_fault
            && workload.keeps_a_pod_waiting(replicas[first_fault as usize]);
        if is_at_work || goes_on || workload.is_rolling_out() {
            last_fault = now;
        }
        if workload.keeps_a_pod_waiting(u32::MAX) {
            last_wait = now;
        }
        let rate = scenario.requests_a_second(now);
        clients.send(&mut world, rate, |length| scenario.request_size(length));
        faults.apply(&mut world);
        world.tick(&mut *scaler);
    }
    let has_new_target = mix.faults.iter().any(|fault| matches!(fault.kind, Kind::NewTarget(_)));
    Run {
        record: world.record,
        replicas,
        needs,
        sent,
        lost: faults.lost,
        first_fault,
        last_fault,
        last_wait,
        runs_to_settle: if has_new_target { 5 } else { 1 },
    }
}

/// In pods like the largest that it has, for its own share of the load.
fn need(scenario: &Scenario, mix: &Mix, world: &World) -> f64 {
    let now = (world.now / SECOND) as u32;
    let workload = &world.kubernetes.workload;
    let slots = workload.pods.iter().map(|pod| pod.template.model.slots()).max();
    let size = slots.unwrap_or(workload.template.model.slots()) / scenario.model(1).slots();
    let need = scenario.need(scenario.load(now), scenario.slots * size);
    // The load that a canary gives back is a rise, which the readings take a while to show.
    let mut canaries = mix.faults.iter().filter(|fault| fault.kind == Kind::Canary);
    let shares_load = canaries.any(|it| (it.during.start..it.during.end + 15).contains(&now));
    if shares_load { need - f64::from(CANARIES) } else { need }
}

impl Run {
    pub fn requests_from(&self, second: usize) -> Requests {
        let end = self.sent.len() - UNJUDGED;
        let strains = &self.record.strains[self.sent[second.min(end)]..self.sent[end]];
        let cuts = self.record.cuts.iter().filter(|cut| cut.time >= second as u64 * SECOND);
        Requests {
            all: strains.len(),
            late: strains.iter().filter(|strain| **strain > 1.0).count(),
            pod_seconds: self.record.pods[second..].iter().copied().map(u64::from).sum(),
            cut: cuts.map(|cut| cut.requests as usize).sum(),
        }
    }
}

impl Requests {
    pub fn late_share(&self) -> f64 {
        self.late as f64 / self.all.max(1) as f64
    }
}

impl Sum for Requests {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            all: sum.all + part.all,
            late: sum.late + part.late,
            cut: sum.cut + part.cut,
            pod_seconds: sum.pod_seconds + part.pod_seconds,
        })
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = 100.0 * self.cut as f64 / self.all.max(1) as f64;
        let late = 100.0 * self.late_share();
        let hours = self.pod_seconds as f64 / 3600.0;
        write!(f, "{} requests, {late:.3}% late, {cut:.3}% cut, {hours:.1} GPU-hours", self.all)
    }
}

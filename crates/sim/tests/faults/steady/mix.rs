//! The faults that chance gives a seed. Times are seconds.

use fastrand::Rng;
use gpuscale_sim::Outage;
use gpuscale_sim::fault::{Fault, Kind};
use gpuscale_sim::kubernetes::Lie;

use super::scenario::{Goal, Scenario};

const SLOW_START: u32 = 960;
/// From the leader's death until another has the Lease.
const ELECTION: u32 = 12;

#[derive(Debug)]
pub struct Mix {
    pub faults: Vec<Fault>,
    /// How many times the scenario's slots the first pods have, until they are replaced.
    pub first_size: u32,
}

impl Mix {
    pub fn of(faults: &[Fault]) -> Self {
        Self { faults: faults.to_vec(), first_size: 1 }
    }
}

/// One to three, which often overlap.
pub fn faults(seed: u64, scenario: &Scenario) -> Mix {
    let mut random = Rng::with_seed(!seed);
    let first = random.u32(900..1200);
    let mut mix = Mix::of(&[]);
    for _ in 0..random.u8(1..=3) {
        let kind = kind(&mut random, scenario);
        let length = length(&mut random, kind);
        let start = first + random.u32(..240);
        if kind.replaces_pods() && mix.faults.iter().any(|it| it.kind.replaces_pods()) {
            continue;
        }
        mix.first_size *= match kind {
            Kind::Rollout => random.choice([1, 2, 8]).unwrap(),
            Kind::NewTarget(_) => 4,
            _ => 1,
        };
        let share = 0.1 + 0.6 * random.f64();
        mix.faults.push(Fault { kind, during: start..start + length, share });
    }
    mix
}

fn kind(random: &mut Rng, scenario: &Scenario) -> Kind {
    if scenario.gpus_per_node.is_some() && random.bool() {
        let kinds = [Kind::Cordon, Kind::CordonWithdrawn, Kind::SpotLoss, Kind::SlowNodes];
        return random.choice(kinds).unwrap();
    }
    let wrong = random.choice([0.0, 40.0, 1000.0]).unwrap();
    let kinds = [
        Kind::Rollout,
        Kind::BadImage,
        Kind::Lie(Lie::Running(wrong)),
        Kind::Lie(Lie::Waiting(wrong)),
        Kind::Lie(Lie::Counters(random.choice([0.0, 0.0, 1e7]).unwrap())),
        Kind::Outage(Outage::Pages),
        Kind::BusiestPagesStall,
        Kind::Outage(Outage::ServersLink),
        Kind::Outage(Outage::PodWatch),
        Kind::PodsLost,
        Kind::CrashLoop,
        Kind::Restart,
        Kind::NodeDies,
        Kind::Canary,
        Kind::Hang,
        Kind::ClockAhead,
        Kind::ReadinessFlap,
        Kind::StaysUnready,
        Kind::SlowStart,
        Kind::Quota,
        Kind::Edit,
        Kind::Outage(Outage::Leader),
        Kind::NewTarget(scenario.first_replicas(1)),
    ];
    let of_controller_only = if matches!(scenario.goal, Goal::Hpa(..)) { 3 } else { 0 };
    kinds[random.usize(..kinds.len() - of_controller_only)]
}

fn length(random: &mut Rng, kind: Kind) -> u32 {
    match kind {
        Kind::Lie(Lie::Counters(_)) => random.choice([1, 1, 5]).unwrap(),
        Kind::ReadinessFlap => random.u32(2..15),
        Kind::NodeDies => 340,
        Kind::SpotLoss => random.choice([30, 120]).unwrap(),
        Kind::SlowNodes => random.u32(240..510),
        Kind::SlowStart => SLOW_START,
        Kind::Outage(Outage::Leader) => ELECTION,
        Kind::Rollout | Kind::NewTarget(_) | Kind::ClockAhead => 1,
        Kind::Lie(_) | Kind::Restart | Kind::Edit => 1,
        _ => random.u32(30..300),
    }
}

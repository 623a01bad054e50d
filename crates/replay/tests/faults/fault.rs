//! What can happen to a workload whose load does not change. Times are seconds.

use std::ops::Range;

use fastrand::Rng;

use crate::scenario::{Goal, Scenario};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Until then the pods had this many times the slots.
    Rollout {
        shrink: u32,
    },
    /// The autoscaler is pointed to another workload. The first had 4 times the slots.
    NewTarget,
    /// A rollout whose pods cannot start, and its undoing.
    BadImage,
    /// One page says that this many are running, or waiting.
    WrongRunning(f64),
    WrongWaiting(f64),
    /// For the fault's length, a page shows its counters as this.
    WrongCounter(f64),
    PagesStall,
    BusiestPagesStall,
    /// Neither the watches nor the controller's requests get through.
    ApiPause,
    FrozenPodWatch,
    /// The pods are deleted, and no new one finds a GPU.
    PodsLost,
    CrashLoop,
    Restart,
    /// Its pods are evicted at the fault's end.
    NodeDies,
    /// Two pods of another Deployment have the same labels.
    Canary,
    /// The engine is restarted at the fault's end.
    Hang,
    /// A rollout, to nodes whose clocks are 10 minutes ahead.
    ClockAhead,
    ReadinessFlap,
    /// The pods fail their readiness probe, and run on.
    StaysUnready,
    /// A pod is deleted, and the next takes 16 minutes to start.
    SlowStart,
    /// A pod is deleted, and no new one is created.
    Quota,
    Edit,
    Failover,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub during: Range<u32>,
    /// Of the serving pods, for a kind that strikes several.
    pub share: f64,
}

pub const SLOW_START: u32 = 960;

/// One to three, which often overlap.
pub fn mix(seed: u64, scenario: &Scenario) -> Vec<Fault> {
    let mut random = Rng::with_seed(!seed);
    let first = random.u32(900..1200);
    let mut faults: Vec<Fault> = Vec::new();
    for _ in 0..random.u8(1..=3) {
        let kind = kind(&mut random, scenario);
        let length = match kind {
            Kind::WrongCounter(_) => random.choice([1, 1, 5]).unwrap(),
            Kind::ReadinessFlap => random.u32(2..15),
            Kind::NodeDies => 340,
            Kind::SlowStart => SLOW_START,
            Kind::Rollout { .. } | Kind::NewTarget | Kind::ClockAhead => 1,
            Kind::WrongRunning(_) | Kind::WrongWaiting(_) => 1,
            Kind::Restart | Kind::Edit | Kind::Failover => 1,
            _ => random.u32(30..300),
        };
        let start = first + random.u32(..240);
        if !(kind.replaces_pods() && faults.iter().any(|it| it.kind.replaces_pods())) {
            faults.push(Fault {
                kind,
                during: start..start + length,
                share: 0.1 + 0.6 * random.f64(),
            });
        }
    }
    faults
}

fn kind(random: &mut Rng, scenario: &Scenario) -> Kind {
    let wrong = random.choice([0.0, 40.0, 1000.0]).unwrap();
    let kinds = [
        Kind::Rollout { shrink: random.choice([1, 2, 8]).unwrap() },
        Kind::BadImage,
        Kind::WrongRunning(wrong),
        Kind::WrongWaiting(wrong),
        Kind::WrongCounter(random.choice([0.0, 0.0, 1e7]).unwrap()),
        Kind::PagesStall,
        Kind::BusiestPagesStall,
        Kind::ApiPause,
        Kind::FrozenPodWatch,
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
        Kind::Failover,
        Kind::NewTarget,
    ];
    let of_controller_only = if matches!(scenario.goal, Goal::Hpa(_)) { 3 } else { 0 };
    kinds[random.usize(..kinds.len() - of_controller_only)]
}

impl Kind {
    fn replaces_pods(self) -> bool {
        matches!(self, Self::Rollout { .. } | Self::NewTarget | Self::BadImage | Self::ClockAhead)
    }

    /// How many times the scenario's slots the first pods have.
    pub fn first_size(self) -> u32 {
        match self {
            Self::Rollout { shrink } => shrink,
            Self::NewTarget => 4,
            _ => 1,
        }
    }
}

//! What one seed stands for: the pods, their faults and the requests. Times are nanoseconds.

use gpuscale_gateway::time::{MILLISECOND, Moment, SECOND, from_seconds};

const LENGTH: Moment = 600 * SECOND;
const MOST_REQUESTS: f64 = 3000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// It answers this share of its requests with 500 at once.
    Fails(f64),
    /// It lacks the model, and answers 404 at once.
    LacksModel,
    /// It begins each stream, and then sends no more.
    Stalls,
    /// It breaks off this share of its answers.
    Cuts(f64),
    /// Its requests take this many times as long.
    Slow(f64),
    /// It takes requests and does nothing.
    Hangs,
    /// It answers 503 at once.
    Refuses,
    /// Its connections are reset, and new ones refused. Its endpoint goes a little later.
    Crashes,
    /// Its node is lost: nothing is closed, and nothing answered. Its endpoint goes much later.
    Vanishes,
}

#[derive(Debug)]
pub struct Fault {
    pub pod: usize,
    pub kind: Kind,
    pub from: Moment,
    pub until: Moment,
}

#[derive(Debug)]
pub struct Setting {
    pub pods: usize,
    pub slots: u32,
    pub gateway_pods: usize,
    /// The gateway's `concurrency`.
    pub limit: Option<u32>,
    /// Otherwise an answer's first byte is its last.
    pub is_streamed: bool,
    pub faults: Vec<Fault>,
}

/// What would become of a request at any pod. It is no loss.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Answered(u16),
    /// Its client leaves at once.
    Cancelled,
}

pub struct Arrival {
    pub time: Moment,
    pub work: Moment,
    pub size: usize,
    /// Whether its body stays at hand for a second pod.
    pub is_kept: bool,
    pub flaw: Option<Flaw>,
    /// Its client's, for the next byte.
    pub patience: Moment,
    /// From 0 to 1, against a fault's share.
    pub luck: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    /// Several pods, steady arrivals, and clients of one patience.
    Usual,
    /// Also lone pods, and bursts of more than the pods can serve in time, and a tenth of hasty clients.
    Harsh,
}

pub struct Plan {
    pub setting: Setting,
    pub arrivals: Vec<Arrival>,
}

impl Kind {
    /// Until the kubelet or the node controller has noticed. The others pass their checks.
    pub fn noticed_after(self) -> Option<Moment> {
        match self {
            Self::Crashes => Some(2 * SECOND),
            Self::Vanishes => Some(45 * SECOND),
            _ => None,
        }
    }
}

impl Plan {
    pub fn of(seed: u64, mix: Mix) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_harsh = mix == Mix::Harsh;
        let pods = random.usize(if is_harsh { 1 } else { 2 }..=8);
        let slots = random.choice([1, 2, 4, 16]).unwrap();
        // Of all pods' slots, with none of them failing.
        let load = 0.1 + 0.75 * random.f64();
        let busy_slots = load * (pods as f64) * f64::from(slots);
        let shortest = busy_slots * (LENGTH / SECOND) as f64 / MOST_REQUESTS;
        let mean_seconds = shortest.max(random.choice([0.3, 1.0, 4.0]).unwrap());
        let setting = Setting {
            pods,
            slots,
            gateway_pods: random.usize(1..=2),
            limit: random.choice([None, Some(slots), Some(slots + slots / 10 + 1)]).unwrap(),
            is_streamed: random.bool(),
            faults: (0..random.usize(1..=pods.div_ceil(2) + 1))
                .map(|_| fault(&mut random, pods))
                .collect(),
        };
        let flawed_share = random.choice([0.0, 0.0, 0.05, 0.3]).unwrap();
        let flaw =
            random.choice([Flaw::Answered(400), Flaw::Answered(500), Flaw::Cancelled]).unwrap();
        let patiences =
            [30.0, 60.0, 600.0].map(|seconds: f64| from_seconds(seconds.max(8.0 * mean_seconds)));
        let usual_patience = random.choice(patiences).unwrap();
        let burst = random.choice([1, 30]).filter(|_| is_harsh).unwrap_or(1);
        let mut arrivals = Vec::new();
        let mut time = 0;
        while time < LENGTH {
            if arrivals.len() % burst == 0 {
                let mean_gap = burst as f64 * mean_seconds / busy_slots;
                time += from_seconds(-(1.0 - random.f64()).ln() * mean_gap);
            }
            let flaw = (random.f64() < flawed_share).then_some(flaw);
            let patience = match flaw {
                Some(Flaw::Cancelled) => from_seconds(mean_seconds / 100.0),
                _ if is_harsh && random.f64() < 0.1 => patiences[0],
                _ => usual_patience,
            };
            arrivals.push(Arrival {
                time,
                work: MILLISECOND + from_seconds(mean_seconds * (0.2 + 2.4 * random.f64().powi(2))),
                size: random.usize(200..200_000),
                is_kept: random.f64() < 0.98,
                flaw,
                patience,
                luck: random.f64(),
            });
        }
        Self { setting, arrivals }
    }
}

fn fault(random: &mut fastrand::Rng, pods: usize) -> Fault {
    let share = random.choice([1.0, 1.0, 0.5, 0.2]).unwrap();
    let kinds = [
        Kind::Fails(share),
        Kind::Cuts(share),
        Kind::Slow(2.0 + 18.0 * random.f64()),
        Kind::LacksModel,
        Kind::Stalls,
        Kind::Hangs,
        Kind::Refuses,
        Kind::Crashes,
        Kind::Vanishes,
    ];
    let from = random.i64(0..LENGTH * 2 / 3);
    let until = from + random.i64(10 * SECOND..LENGTH / 2);
    Fault { pod: random.usize(..pods), kind: random.choice(kinds).unwrap(), from, until }
}

//! What sleeping saves on many sparse workloads, and how many requests it leaves cold:
//! `cargo run --release -p gpuscale-replay --example sparse < WINDOWS.csv`.
//!
//! The input has a header, and a row `workload,window_start_s,requests,cv` for each 10 minutes in which
//! a workload had requests. `cv` is the coefficient of variation of the gaps between them.

use std::collections::BTreeMap;
use std::error::Error;
use std::f64::consts::TAU;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_replay::simulation::{controller, simulate};
use gpuscale_replay::trace::{Row, Trace};
use gpuscale_sim::Limits;
use gpuscale_sim::engine::Model;
use gpuscale_sim::front::Routing;

const WINDOW: f64 = 600.0;
/// A busier window gets this many requests, each of which stands for several.
const MOST_REQUESTS: f64 = 600.0;
const REQUEST_SECONDS: f64 = 13.0;
const SETUP: Setup = Setup {
    model: Model::Slots(8),
    cold_start: 120_000,
    step: gpuscale_sim::SECOND,
    limits: Limits {
        queue_wait: Some(Duration::from_secs(2)),
        first_token: None,
        time_per_token: None,
    },
    percentile: 99.0,
    min_replicas: 0,
    max_replicas: 16,
    routing: Routing::Gateway,
    gateway: GatewaySetup::USUAL,
    schedules: Vec::new(),
    nodes: None,
};

struct Window {
    start: f64,
    requests: f64,
    variation: f64,
}

#[derive(Default)]
struct Sums {
    seconds: f64,
    asleep: f64,
    requests: f64,
    cold: f64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut workloads: BTreeMap<String, Vec<Window>> = BTreeMap::new();
    for row in csv::Reader::from_reader(std::io::stdin()).deserialize() {
        let (name, start, requests, variation) = row?;
        workloads.entry(name).or_default().push(Window { start, requests, variation });
    }
    let count = workloads.len();
    let waiting = Mutex::new(workloads.into_values().zip(0..));
    let next = || waiting.lock().ok()?.next();
    let work = || {
        Vec::from_iter(std::iter::from_fn(next).filter_map(|(windows, seed)| run(&windows, seed)))
    };
    let all: Vec<Sums> = std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            (0..std::thread::available_parallelism().map_or(1, usize::from))
                .map(|_| scope.spawn(work)),
        );
        threads.into_iter().flat_map(|thread| thread.join().unwrap_or_default()).collect()
    });
    let percent = |part: fn(&Sums) -> f64, whole: fn(&Sums) -> f64| {
        100.0 * all.iter().map(part).sum::<f64>() / all.iter().map(whole).sum::<f64>()
    };
    let mut cold = Vec::from_iter(all.iter().map(|it| 100.0 * it.cold / it.requests));
    cold.sort_by(f64::total_cmp);
    println!("{} of {count} workloads", all.len());
    println!("the first replica's hours saved   {:.1}%", percent(|it| it.asleep, |it| it.seconds));
    println!("cold requests                     {:.2}%", percent(|it| it.cold, |it| it.requests));
    println!(
        "those of the median workload      {:.2}%",
        cold.get(cold.len() / 2).ok_or("no workload")?
    );
    Ok(())
}

/// From its first request, which finds a pod, to its last.
fn run(windows: &[Window], seed: u64) -> Option<Sums> {
    let mut random = Rng::with_seed(seed);
    let mut arrivals =
        Vec::from_iter(windows.iter().flat_map(|window| window.arrivals(&mut random)));
    arrivals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let trace =
        Trace::new(arrivals.iter().map(|(time, _)| Row::lasting(*time, REQUEST_SECONDS)).collect())
            .ok()?;
    let outcome = simulate(&trace, &SETUP, &mut controller());
    Some(Sums {
        seconds: outcome.pods.len() as f64,
        asleep: outcome.pods.iter().filter(|pods| **pods == 0).count() as f64,
        requests: arrivals.iter().map(|(_, weight)| weight).sum(),
        cold: outcome.cold.iter().map(|position| arrivals[*position as usize].1).sum(),
    })
}

impl Window {
    /// Each has its time, and the number of requests that it stands for. The gaps are gamma distributed.
    fn arrivals(&self, random: &mut Rng) -> Vec<(f64, f64)> {
        let count = self.requests.clamp(1.0, MOST_REQUESTS);
        let weight = self.requests / count;
        // Thinning brings any arrivals nearer to Poisson's.
        let squared_variation =
            ((self.variation.powi(2) - 1.0) / weight.max(1.0) + 1.0).clamp(0.01, 30.0);
        let mut elapsed = 0.0;
        let mut times = Vec::from_iter((0..=count as usize).map(|_| {
            elapsed += gamma(random, 1.0 / squared_variation);
            elapsed
        }));
        times.pop();
        times.into_iter().map(|time| (self.start + WINDOW * time / elapsed, weight)).collect()
    }
}

/// By Marsaglia and Tsang's method, for the shape plus 1, and scaled back down.
fn gamma(random: &mut Rng, shape: f64) -> f64 {
    let mut unit = || 1.0 - random.f64();
    let offset = shape + 1.0 - 1.0 / 3.0;
    loop {
        let normal = (-2.0 * unit().ln()).sqrt() * (TAU * unit()).cos();
        let cube = (1.0 + normal / (9.0 * offset).sqrt()).powi(3);
        if cube > 0.0 && unit().ln() < normal.powi(2) / 2.0 + offset * (1.0 - cube + cube.ln()) {
            return offset * cube * unit().powf(1.0 / shape);
        }
    }
}

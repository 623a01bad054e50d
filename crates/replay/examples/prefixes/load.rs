//! The highest load that a fixed fleet carries at 1% late.

use gpuscale_replay::setup::Setup;
use gpuscale_replay::simulation::{Outcome, simulate};
use gpuscale_replay::trace::Trace;
use gpuscale_sim::engine::{Batching, Model};
use gpuscale_sim::front::Routing;
use gpuscale_sim::scaler::Fixed;

use crate::{Arguments, Workload};

const LATE_SHARE: f64 = 0.01;
/// A search ends once its bounds are this close.
const PRECISION: f64 = 1.03;

pub fn print(workload: &Workload, arguments: &Arguments) {
    let fleet = |routing| Setup {
        min_replicas: arguments.pods,
        max_replicas: arguments.pods,
        ..arguments.setup(routing)
    };
    let highest = |routing, guess: f64| {
        let of_seed = |seed| highest_rate(workload, &fleet(routing), seed, guess).ln();
        let logarithms = Vec::from_iter(arguments.seeds.iter().copied().map(of_seed));
        (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
    };
    let guess = workload.rate_of_pod * f64::from(arguments.pods);
    let (fewest, prefix) = std::thread::scope(|scope| {
        let fewest = scope.spawn(|| highest(Routing::LeastRequests, guess));
        let prefix = highest(Routing::Prefix, 2.0 * guess);
        (fewest.join().unwrap_or(f64::NAN), prefix)
    });

    let trace = workload.traffic.trace(fewest, workload.seconds, arguments.seeds[0], |_| 1.0);
    let cached = |setup: &Setup| run(&trace, setup).cached_percent.unwrap_or(0.0);
    let setup = fleet(Routing::Prefix);
    println!(
        "{:10} fewest requests {fewest:.2} a second, prefix {prefix:.2}: {:.2} times. \
         Cached at the first: {:.1}% and {:.1}%, and {:.1}% in one big cache.",
        workload.name,
        prefix / fewest,
        cached(&fleet(Routing::LeastRequests)),
        cached(&setup),
        cached(&one_big_cache(&setup, arguments.engine())),
    );
}

fn run(trace: &Trace, setup: &Setup) -> Outcome {
    simulate(trace, setup, &mut Fixed(setup.max_replicas))
}

/// One pod with the caches of all, so fast that no request waits.
fn one_big_cache(fleet: &Setup, engine: Batching) -> Setup {
    let cache_tokens = engine.cache_tokens * u64::from(fleet.max_replicas);
    let instant =
        Batching { step: 1000, for_answer: 0, for_prompt_token: 0, cache_tokens, ..engine };
    Setup {
        model: Model::Batching(instant),
        min_replicas: 1,
        max_replicas: 1,
        routing: Routing::LeastRequests,
        ..fleet.clone()
    }
}

/// The first sixth of each run fills the caches, and is not scored.
fn highest_rate(workload: &Workload, setup: &Setup, seed: u64, guess: f64) -> f64 {
    let is_met = |rate: f64| {
        let trace = workload.traffic.trace(rate, workload.seconds, seed, |_| 1.0);
        let score = run(&trace, setup).score_from(trace.end() / 6, &trace);
        score.late as f64 <= LATE_SHARE * score.requests as f64
    };
    let mut met = guess;
    while !is_met(met) {
        met /= 1.4;
    }
    let mut missed = 1.4 * met;
    while met >= guess && is_met(missed) {
        (met, missed) = (missed, 1.4 * missed);
    }
    while missed / met > PRECISION {
        let between = (met * missed).sqrt();
        *if is_met(between) { &mut met } else { &mut missed } = between;
    }
    (met * missed).sqrt()
}

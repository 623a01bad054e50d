//! Safety rule 7: mixes of failing, slow, hung, refusing and vanishing pods, behind the pool and
//! behind a plain Service, on the same requests. `SEEDS=A..B` runs other seeds.
#![allow(clippy::unwrap_used)]

mod front;
mod plan;
mod world;

use std::ops::Range;

use crate::front::{Gateway, Service};
use crate::plan::{Mix, Plan};
use crate::world::World;

/// Each side's count has a deviation of about its square root. Among 10,000 seeds on which both were
/// alike, chance would reach this many of those.
const DEVIATIONS: f64 = 4.0;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return usual };
    let (first, end) = text.split_once("..").expect("SEEDS=A..B");
    first.parse().unwrap()..end.parse().unwrap()
}

struct Comparison {
    /// The pool's losses over the Service's.
    ratio: f64,
    /// The seeds in which it has lost more beyond chance, and their share.
    worse: Vec<String>,
    worse_share: f64,
}

/// `prefixes` gives for each seed how many different ones its prompts have.
fn compare(mix: Mix, prefixes: fn(u64) -> u32, seeds: Range<u64>) -> Comparison {
    let mut requests = 0;
    let mut by_pool = 0;
    let mut by_service = 0;
    let mut worse = Vec::new();
    for seed in seeds.clone() {
        let plan = Plan::of(seed, mix);
        let setting = &plan.setting;
        let theirs = World::run(&plan, &mut Service::new(setting, seed)).lost;
        let mut gateway = Gateway::new(setting, prefixes(seed), seed);
        let World { lost: ours, now, .. } = World::run(&plan, &mut gateway);
        if ours as f64 > theirs as f64 + DEVIATIONS * ((ours + theirs) as f64).sqrt() {
            worse.push(format!("seed {seed}: {ours} are lost against {theirs}: {setting:?}"));
        }
        assert_eq!(gateway.leak(now, setting), None, "seed {seed}");
        requests += plan.arrivals.len();
        by_pool += ours;
        by_service += theirs;
    }
    println!(
        "Of {requests} requests, the pool loses {by_pool} and a Service {by_service}. It is worse in \
         {} seeds.",
        worse.len()
    );
    let worse_share = worse.len() as f64 / seeds.count() as f64;
    Comparison { ratio: by_pool as f64 / by_service as f64, worse, worse_share }
}

#[test]
fn the_pool_never_loses_more_than_a_service_and_in_all_at_most_a_fifth_as_many() {
    let Comparison { ratio, worse, .. } = compare(Mix::Usual, |_| 0, seeds(0..10_000));
    assert!(worse.is_empty() && ratio <= 0.2, "{ratio}: {worse:#?}");
}

#[test]
fn with_prompts_that_share_prefixes_it_never_loses_more_either() {
    let prefixes = |seed| [1, 3, 30, 1000][seed as usize % 4];
    let Comparison { ratio, worse, .. } = compare(Mix::Usual, prefixes, seeds(0..2000));
    assert!(worse.is_empty() && ratio <= 0.2, "{ratio}: {worse:#?}");
}

/// One queue spreads an overload over all clients, and may then lose each hasty one. A Service loses
/// only those at its slow pod.
#[test]
fn in_harsh_mixes_it_loses_under_half_as_many_and_more_in_hardly_any_seed() {
    let Comparison { ratio, worse, worse_share } = compare(Mix::Harsh, |_| 0, seeds(0..3000));
    assert!(worse_share <= 0.001 && ratio < 0.5, "{ratio}: {worse:#?}");
}

//! Safety rule 7: mixes of failing, slow, hung, refusing and vanishing pods, behind the pool and
//! behind a plain Service, on the same requests. `SEEDS=A..B` runs other seeds.
#![allow(clippy::unwrap_used)]

mod front;
mod plan;
mod world;

use std::ops::Range;

use crate::front::{Gateway, Service};
use crate::plan::Plan;
use crate::world::World;

/// Each side's count has a deviation of about its square root. Among 10,000 seeds on which both were
/// alike, chance would reach this many of those.
const DEVIATIONS: f64 = 4.0;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..10_000 };
    let (first, end) = text.split_once("..").expect("SEEDS=A..B");
    first.parse().unwrap()..end.parse().unwrap()
}

#[derive(Default)]
struct Losses {
    requests: usize,
    by_pool: usize,
    by_service: usize,
}

/// Before a lone pod there is no choice to make, so there the pool need only be no worse.
#[test]
fn the_pool_never_loses_more_than_a_service_and_with_a_choice_at_most_a_fifth_as_many() {
    let mut with_one_pod = Losses::default();
    let mut with_several = Losses::default();
    let mut faults = Vec::new();
    for seed in seeds() {
        let plan = Plan::of(seed);
        let setting = &plan.setting;
        let theirs = World::run(&plan, &mut Service::new(setting, seed)).lost;
        let mut gateway = Gateway::new(setting, seed);
        let World { lost: ours, now, .. } = World::run(&plan, &mut gateway);
        if ours as f64 > theirs as f64 + DEVIATIONS * ((ours + theirs) as f64).sqrt() {
            faults.push(format!("seed {seed}: {ours} are lost against {theirs}: {setting:?}"));
        }
        faults.extend(gateway.leak(now, setting).map(|leak| format!("seed {seed}: {leak}")));
        let losses = if setting.pods == 1 { &mut with_one_pod } else { &mut with_several };
        losses.requests += plan.arrivals.len();
        losses.by_pool += ours;
        losses.by_service += theirs;
    }
    for (pods, losses) in [("one pod", &with_one_pod), ("several", &with_several)] {
        let Losses { requests, by_pool, by_service } = losses;
        println!("With {pods}, of {requests} the pool loses {by_pool} and a Service {by_service}.");
    }
    assert!(faults.is_empty(), "{} seeds:\n{}", faults.len(), faults.join("\n"));
    assert!(with_one_pod.by_pool <= with_one_pod.by_service);
    assert!(5 * with_several.by_pool <= with_several.by_service);
}

//! Whether ordinary faults make it scale wrongly: a seeded world on virtual time, around the real
//! store, the real totals and the real control step.
//!
//! Each seed is an hour of one workload with a mix of faults, set against a twin that has none.
//! `SEEDS=0..20000` chooses the seeds, and `SEEDS=17` shows one with its timeline.
#![allow(clippy::unwrap_used)]

mod deployment;
mod fault;
mod gateway;
mod judge;
mod scaler;
mod scenario;
mod server;
mod staged;
mod world;

use std::ops::Range;
use std::sync::Mutex;

use crate::scenario::Scenario;

/// A twin has no faults, so the seeds that differ only in theirs share one.
const SEEDS_OF_A_TWIN: u64 = 4;

/// Of the first 500, those that it does not pass yet. `docs/failures.md` says why. One that begins to
/// pass fails the test too, so that it comes off this list.
const UNMENDED: [u64; 2] = [61, 302];

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return usual };
    let number = |text: &str| text.parse().expect("SEEDS is a number, or a range such as 0..500");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// What went wrong with the seeds of one twin.
fn failures(twin_seed: u64, seeds: &Range<u64>) -> Vec<(u64, String)> {
    let scenario = Scenario::new(twin_seed);
    let twin = world::run(&scenario, &[]);
    let own = twin_seed * SEEDS_OF_A_TWIN..(twin_seed + 1) * SEEDS_OF_A_TWIN;
    let mut failures = Vec::new();
    for seed in own.filter(|seed| seeds.contains(seed)) {
        let faults = fault::mix(seed, &scenario);
        let run = world::run(&scenario, &faults);
        let timeline = || judge::timeline(&scenario, &faults, &run, &twin);
        match judge::verdict(&scenario, &faults, &run, &twin) {
            Err(why) => failures.push((seed, format!("{why}\n{}", timeline()))),
            Ok(()) if seeds.end - seeds.start == 1 => println!("{}", timeline()),
            Ok(()) => {}
        }
    }
    failures
}

#[test]
fn but_for_the_unmended_seeds_no_fault_shrinks_it_or_runs_it_away_and_it_comes_back() {
    let seeds = seeds(0..500);
    let twins = Mutex::new(seeds.start / SEEDS_OF_A_TWIN..seeds.end.div_ceil(SEEDS_OF_A_TWIN));
    let all = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(twin) = { twins.lock().unwrap().next() } {
                    let found = failures(twin, &seeds);
                    all.lock().unwrap().extend(found);
                }
            });
        }
    });
    let mut all = all.into_inner().unwrap();
    all.sort();
    all.iter().for_each(|(seed, failure)| println!("SEEDS={seed}: {failure}"));
    let failed: Vec<u64> = all.iter().map(|(seed, _)| *seed).collect();
    let unmended: Vec<u64> = UNMENDED.into_iter().filter(|seed| seeds.contains(seed)).collect();
    assert_eq!(failed, unmended, "{} of the seeds {seeds:?} failed", failed.len());
}

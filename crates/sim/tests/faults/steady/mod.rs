//! An hour of one workload with a mix of faults, set against a twin that has none.

mod judge;
mod mix;
mod run;
mod scenario;
mod staged;

use std::ops::Range;

use self::judge::Wrong;
use self::mix::Mix;
use self::run::{Requests, run};
use self::scenario::Scenario;
use crate::{for_each, seeds};

/// A twin has no faults, so the seeds that differ only in theirs share one.
const SEEDS_OF_A_TWIN: u64 = 4;
/// Of so many seeds, one may grow too far or come back late. The aim is one in 1,000.
const SEEDS_OF_A_WASTE: usize = 100;

struct Trial {
    seed: u64,
    wrong: Option<(Wrong, String)>,
    own: Requests,
    twins: Requests,
}

fn trials(scenario: Scenario, seeds: &Range<u64>) -> Vec<Trial> {
    let twin_seed = scenario.seed;
    let twin = run(&scenario, &Mix::of(&[]));
    let trial = |seed| {
        let faults = mix::faults(seed, &scenario);
        let run = run(&scenario, &faults);
        let timeline = || judge::timeline(&scenario, &faults, &run, &twin);
        let wrong = judge::verdict(&scenario, &run, &twin).err();
        if wrong.is_none() && seeds.end - seeds.start == 1 {
            println!("{}", timeline());
        }
        let wrong = wrong.map(|(wrong, why)| (wrong, format!("{why}\n{}", timeline())));
        Trial { seed, wrong, own: run.requests_from(0), twins: twin.requests_from(0) }
    };
    let own = twin_seed * SEEDS_OF_A_TWIN..(twin_seed + 1) * SEEDS_OF_A_TWIN;
    own.filter(|seed| seeds.contains(seed)).map(trial).collect()
}

#[test]
fn the_rare_seeds_that_one_rule_alone_keeps_right() {
    let after_gaps = [4_104_012, 4_104_739, 4_107_514, 4_113_999, 4_116_609];
    let others = [357, 1_066, 1_348, 21_054, 21_557, 22_042, 22_832, 9_100_585, 9_103_771];
    let ends_of_surges = [8_101_346, 8_105_253, 8_107_761, 8_108_509];
    for seed in after_gaps.into_iter().chain(others).chain(ends_of_surges) {
        let mut scenario = Scenario::new(seed / SEEDS_OF_A_TWIN);
        (scenario.job, scenario.floor) = (None, None);
        scenario.gpus_per_node.take_if(|_| !ends_of_surges.contains(&seed));
        let Trial { wrong, .. } = trials(scenario, &(seed..seed + 1)).remove(0);
        if let Some((_, why)) = wrong {
            panic!("SEEDS={seed}: {why}");
        }
    }
}

#[test]
fn no_fault_shrinks_it_and_hardly_one_runs_it_away_or_keeps_it_from_coming_back() {
    let seeds = seeds(0..1000);
    let twins = seeds.start / SEEDS_OF_A_TWIN..seeds.end.div_ceil(SEEDS_OF_A_TWIN);
    let all = Vec::from_iter(
        for_each(twins, |twin| trials(Scenario::new(twin), &seeds)).into_iter().flatten(),
    );
    for Trial { seed, wrong, .. } in &all {
        wrong.iter().for_each(|(wrong, why)| println!("SEEDS={seed}: {wrong:?}: {why}"));
    }
    println!("with faults: {}", all.iter().map(|it| it.own).sum::<Requests>());
    println!("without: {}", all.iter().map(|it| it.twins).sum::<Requests>());
    let count = |kinds: &[Wrong]| {
        all.iter().filter(|it| it.wrong.as_ref().is_some_and(|it| kinds.contains(&it.0))).count()
    };
    Wrong::ALL.iter().for_each(|kind| println!("{kind:?}: {}", count(&[*kind])));
    assert_eq!(count(&[Wrong::Shrank, Wrong::Cut]), 0);
    assert!(count(&[Wrong::Grew, Wrong::NotBack]) <= all.len() / SEEDS_OF_A_WASTE);
}

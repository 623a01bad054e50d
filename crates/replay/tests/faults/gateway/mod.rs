//! Sleeping, waking and draining under faults: the real control step, the real store and two real
//! queues, each a little behind the others, in steps of 100 ms.
//!
//! Each seed is 40 minutes of bursts. The pauses between them end around the moment of going to sleep.

mod api_server;
mod gateway_pods;
mod leader;
mod plan;
mod world;

use self::plan::Plan;
use crate::seeds;

#[test]
fn behind_a_gateway_no_request_is_cut_or_stranded_a_pause_stays_and_it_sleeps_in_the_end() {
    let mut failed = Vec::new();
    let (mut sleeps, mut shrinks, mut close_calls) = (0, 0, 0);
    let seeds = seeds(0..200);
    for seed in seeds.clone() {
        let plan = Plan::new(seed);
        let run = world::run(&plan);
        if let Some(wrong) = &run.wrong {
            let last_steps = &run.log[run.log.len().saturating_sub(25)..];
            println!("SEEDS={seed}: {wrong}\n  {plan:?}\n  {}", last_steps.join("\n  "));
            failed.push(seed);
        }
        sleeps += run.sleeps;
        shrinks += run.shrinks;
        close_calls += run.close_calls;
    }
    println!(
        "{sleeps} sleeps, {shrinks} other scale-downs, {close_calls} requests while it went to sleep"
    );
    assert_eq!(failed, [0; 0]);
    assert!(seeds.clone().count() < 100 || sleeps.min(shrinks).min(close_calls) > seeds.count());
}

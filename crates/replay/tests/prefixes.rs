//! Prompts that share prefixes: the engine's cache, the real pool's routing, and the real policy behind it.
#![allow(clippy::unwrap_used)]

#[path = "../examples/prefixes/traffic.rs"]
mod traffic;

use std::time::Duration;

use gpuscale_replay::setup::{GatewaySetup, Setup};
use gpuscale_replay::simulation::{Outcome, controller, simulate};
use gpuscale_replay::trace::{Log, Options, Sizes, Trace};
use gpuscale_replay::{PolicyName, report};
use gpuscale_sim::Limits;
use gpuscale_sim::engine::{Batching, Engine, Model, Request, SECOND, Size};
use gpuscale_sim::front::Routing;
use gpuscale_sim::scaler::Fixed;

use crate::traffic::{Traffic, Turn};

fn setup(routing: Routing) -> Setup {
    Setup {
        model: Model::Batching(Batching::LLAMA_8B),
        cold_start: 120_000,
        limits: Limits {
            queue_wait: None,
            first_token: Some(Duration::from_secs(10)),
            time_per_token: Some(Duration::from_millis(50)),
        },
        routing,
        ..Setup::USUAL
    }
}

fn on_fixed(pods: u32, trace: &Trace, setup: Setup) -> Outcome {
    simulate(trace, &Setup { min_replicas: pods, max_replicas: pods, ..setup }, &mut Fixed(pods))
}

fn tenants(rate: f64) -> Trace {
    Traffic::of_system_prompts(300).trace(rate, 700.0, 1, |_| 1.0)
}

/// Nothing is shared. Prompts have 12,000 tokens on average, and a few ten times that.
fn long_prompts() -> Traffic {
    let mut random = fastrand::Rng::with_seed(1);
    let mut tokens = |mean: f64, power: f64| mean * (-(1.0 - random.f64()).ln()).powf(power);
    let conversation = |_| {
        let prompt = tokens(9000.0, 1.5).min(120_000.0) as u32;
        let size = Size::of_tokens(prompt + 100, tokens(350.0, 1.0) as u32 + 2);
        vec![Turn { after: 0.0, size, blocks: Vec::new() }]
    };
    Traffic((0..5000).map(conversation).collect())
}

#[test]
fn an_engine_computes_only_what_follows_a_cached_prefix_and_evicts_a_prompt_from_its_end() {
    let mut engine =
        Engine::new(Model::Batching(Batching { cache_tokens: 3100, ..Batching::LLAMA_8B }));
    let mut now = 0;
    let mut cached = |blocks: &[u32]| {
        let size = Size::of_tokens(512 * blocks.len() as u32, 10);
        engine.accept(Request { block_ids: Some(blocks.into()), ..Request::new(0, now, size) });
        now += SECOND;
        let mut seen = Vec::new();
        engine.advance(now, |ended| seen.push(*ended));
        let computed = f64::from(size.input_tokens - seen[0].cached_tokens);
        assert!((seen[0].first_token - 0.016_442 - computed * 47.84e-6).abs() < 1e-6);
        seen[0].cached_tokens
    };
    let prompts = [&[1, 2, 3][..], &[1, 2, 4, 5], &[6, 7, 8], &[1, 2, 4, 5], &[1, 2]];
    assert_eq!(prompts.map(&mut cached), [0, 1024, 0, 1536, 1023]);
}

#[test]
fn block_hashes_are_read_from_json_and_csv_and_others_are_named_and_left_out() {
    let read = |text: &str| Log::read(text.as_bytes(), &Options::new(Sizes::Tokens)).unwrap();
    let rows = [(0, 1000, "[7, 8]"), (9, 1500, "[7, 8, 9]"), (400_000, 1000, "[5, 8]")];
    let json = String::from_iter(rows.map(|(time, tokens, hashes)| {
        format!(r#"{{"timestamp": {time}, "input_length": {tokens}, "output_length": 5, "hash_ids": {hashes}}}"#) + "\n"
    }));
    let csv = String::from_iter(
        rows.map(|(time, tokens, hashes)| format!("{time},{tokens},5,\"{hashes}\"\n")),
    );
    let Log { trace, description } = read(&json);
    assert!(description.contains("Prompts share the blocks in \"hash_ids\""), "{description}");
    let blocks = trace.requests.iter().map(|it| trace.prefixes.blocks(it.prompt.unwrap()).to_vec());
    assert_eq!(Vec::from_iter(blocks), [vec![1, 2], vec![1, 2, 3], vec![4, 5]]);
    assert_eq!(read(&format!("timestamp,input_length,output_length,hash_ids\n{csv}")).trace, trace);

    assert_eq!(read(&json.replace("[5, 8]", r#"["c0ffee", 8.0]"#)).trace, trace);

    for (hashes, cause) in
        [("[5, 6, 7]", "has 3 for a prompt of 1000 tokens"), ("58", "is no list")]
    {
        let Log { trace, description } = read(&json.replace("[5, 8]", hashes));
        assert!(description.contains(cause), "{description}");
        assert!(trace.requests.iter().all(|request| request.prompt.is_none()));
    }
}

#[test]
fn eight_pods_carry_four_times_as_many_tenants_requests_and_cache_nearly_all_that_is_shared() {
    assert!(on_fixed(8, &tenants(15.5), setup(Routing::LeastRequests)).late_percent > 1.0);
    for concurrency in [None, Some(64)] {
        let gateway = GatewaySetup { concurrency, ..GatewaySetup::USUAL };
        let trace = tenants(if concurrency.is_some() { 52.0 } else { 62.0 });
        let outcome = on_fixed(8, &trace, Setup { gateway, ..setup(Routing::Prefix) });
        assert!(outcome.late_percent < 1.0, "{}", outcome.late_percent);
        // 85% of the tokens are shared.
        assert!(outcome.cached_percent > Some(80.0) && outcome.warm_percent > Some(95.0));
    }
}

#[test]
fn with_nothing_shared_it_leaves_under_half_as_many_late_by_minding_the_prompts_lengths() {
    let trace = long_prompts().trace(5.0, 3600.0, 1, |_| 1.0);
    let late = |routing| on_fixed(8, &trace, setup(routing)).late_percent;
    let (by_load, by_prefix) = (late(Routing::Gateway), late(Routing::Prefix));
    assert!(by_prefix < by_load / 2.0, "{by_prefix} against {by_load}");
}

#[test]
fn under_long_prompts_the_policy_finds_the_load_that_is_in_time() {
    let trace = long_prompts().trace(12.0, 10.0 * 3600.0, 1, |_| 1.0);
    let setup = setup(Routing::Prefix);
    let outcome = simulate(&trace, &setup, &mut controller());
    let mean_pods = outcome.gpu_hours / 9.5;
    assert!(outcome.late_percent <= 1.0, "{}", outcome.late_percent);
    let fewer = on_fixed((0.8 * mean_pods) as u32, &trace, setup);
    assert!(fewer.late_percent > 1.0, "{} at a fifth under {mean_pods}", fewer.late_percent);
}

#[test]
fn after_the_load_has_fallen_it_does_not_shrink_off_the_cliff() {
    let falls = |second: f64| if second < 1800.0 { 1.0 } else { 0.15 };
    let trace = Traffic::of_system_prompts(300).trace(100.0, 7200.0, 1, falls);
    let outcome = simulate(&trace, &setup(Routing::Prefix), &mut controller());
    let after = outcome.score_from(1_800_000, &trace);
    assert!(after.late * 100 <= after.requests, "{} of {}", after.late, after.requests);
    let minutes = Vec::from_iter(outcome.pods[1800..].iter().step_by(60));
    assert!(minutes.windows(2).all(|pair| 4 * pair[1] >= 3 * pair[0]), "{minutes:?}");
    assert!(minutes.last() <= Some(&&7), "{minutes:?}");
}

#[test]
fn the_page_says_how_many_prompts_went_to_a_warm_pod() {
    let trace = Traffic::of_system_prompts(1).trace(2.0, 700.0, 1, |_| 1.0);
    let setup = setup(Routing::Prefix);
    let run = PolicyName::Gpuscale.run(&trace, &setup, &|| ());
    let page = report::page("hot", &trace, &setup, &[run]).unwrap();
    assert!(page.contains("100% of the prompts went to a warm pod, and 85%"), "{}", &page[..2000]);
}

#[test]
fn a_light_paced_load_with_one_prompt_takes_about_as_many_pods_as_by_fewest_requests() {
    let mut trace = Traffic::of_system_prompts(1).trace(1.0, 4.0 * 3600.0, 1, |_| 1.0);
    for (request, second) in trace.requests.iter_mut().zip(0..) {
        (request.time, request.size) = (1000 * second, Size::of_tokens(2048, 100));
    }
    let hours = |routing| simulate(&trace, &setup(routing), &mut controller()).gpu_hours;
    let (by_load, by_prefix) = (hours(Routing::Gateway), hours(Routing::Prefix));
    assert!(by_prefix <= 1.2 * by_load, "{by_prefix} against {by_load}");
}

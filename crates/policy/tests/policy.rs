//! The policy's promises.

use gpuscale_core::parse::{Counters, Sum};
use gpuscale_fleet::{Entry, Ledger, Loss, Replicas, State};
use gpuscale_policy::{
    Bounds, Decision, Goal, Learned, Load, Objective, Pace, Pod, Policy, Start, Workload,
};
use proptest::prelude::*;

const WAIT: Goal = Goal::Objective(Objective {
    queue_wait: Some(2.0),
    first_token: None,
    time_per_token: None,
    late_share: 0.01,
});

#[derive(Clone)]
struct Actor {
    state: State,
    serving_for: f64,
    start: Option<Start>,
    load: Option<Load>,
}

fn in_state(state: State) -> Actor {
    Actor { state, serving_for: 1e6, start: None, load: None }
}

fn serving(load: Load) -> Actor {
    Actor { load: Some(load), ..in_state(State::Serving) }
}

fn at(value: f64) -> Actor {
    serving(Load { value, running: value, ..Load::default() })
}

/// It runs 4 requests, and ends 2 a second.
fn overloaded(second: u32) -> Actor {
    let counters = Counters { completed: Some(f64::from(second) * 2.0), ..Counters::default() };
    serving(Load::of_queue(0, 4.0, 30.0, counters))
}

struct Scene {
    policy: Policy,
    bounds: Bounds,
    now: f64,
}

fn scene(goal: Goal, learned: Learned) -> Scene {
    Scene {
        policy: Policy::new(goal, learned, Default::default()),
        bounds: Bounds { min: 1, max: 20, is_scheduled: false },
        now: 0.0,
    }
}

impl Scene {
    /// The last decision after this many seconds of the same pods.
    fn run(&mut self, seconds: u32, actors: &[Actor]) -> Decision {
        let decisions =
            (0..seconds).map(|_| self.decide(1.0, actors.len() as u32, actors.to_vec()));
        decisions.reduce(|_, later| later).expect("no time has passed")
    }

    fn decide(&mut self, elapsed: f64, replicas: u32, mut actors: Vec<Actor>) -> Decision {
        self.now += elapsed;
        let time = (self.now * 1000.0).clamp(-1e15, 1e15) as i64;
        actors.iter_mut().flat_map(|it| &mut it.load).for_each(|load| load.time = time);
        let ledger = Ledger {
            replicas: Replicas { due: replicas, ..Replicas::default() },
            entries: actors.iter().map(|it| Entry { state: it.state, is_proven: true }).collect(),
        };
        let serving = actors.iter().zip(0..).filter(|(it, _)| it.state.serves());
        let pods = Vec::from_iter(serving.map(|(it, id)| Pod {
            id,
            state: it.state,
            serving_for: it.serving_for,
            start: it.start,
            is_of_newest_template: true,
            load: it.load.as_ref(),
        }));
        let Self { policy, bounds, now } = self;
        let (bounds, ledger, pods) = (*bounds, &ledger, &pods);
        policy.decide(
            *now,
            &Workload {
                time: *now,
                lead: Default::default(),
                replicas,
                bounds,
                ledger,
                pods,
                room: None,
                longest_wait: (ledger.count(|it| it == State::Unplaced) > 0).then_some(*now),
                gateway: None,
            },
        )
    }
}

#[test]
fn a_clear_rise_counts_at_once_and_starting_pods_count_as_supply() {
    let mut it = scene(Goal::Average(45.0), Learned::default());
    assert_eq!(it.run(60, &[at(45.0), at(45.0)]).replicas, 2);
    assert_eq!(
        it.run(1, &[at(90.0), at(90.0)]).to_string(),
        "up to 4: the total is 180.00, at a target of 45 for each pod"
    );
    let coming = || in_state(State::Coming);
    assert_eq!(it.run(600, &[at(90.0), at(90.0), coming(), coming()]).replicas, 4);
    // The old pods' readings still hold the load that the new ones have taken over.
    let new = || Actor { serving_for: 5.0, ..at(45.0) };
    assert_eq!(it.run(20, &[at(90.0), at(90.0), new(), new()]).replicas, 4);
}

#[test]
fn a_duty_cycle_is_taken_at_its_mean() {
    let mut it = scene(Goal::Average(60.0), Learned::default());
    for second in 0..300 {
        let percent = if second % 2 == 0 { 0.0 } else { 100.0 };
        assert_eq!(it.run(1, &[at(percent)]).replicas, 1, "{second}");
    }
}

#[test]
fn crashing_pods_are_made_up_for_but_at_most_double_the_count() {
    let mut it = scene(Goal::Average(50.0), Learned::default());
    let crashing = || in_state(State::Lost(Loss::Crashing));
    assert_eq!(it.run(60, &[at(100.0), crashing()]).replicas, 3);
    assert_eq!(it.run(600, &[at(100.0), crashing(), crashing(), crashing()]).replicas, 4);
}

#[test]
fn with_a_pod_unread_it_scales_up_but_never_down() {
    for goal in [WAIT, Goal::Average(5.0)] {
        let mut it = scene(goal, Learned::default());
        let blind = it.run(3600, &[at(0.0), at(0.0), in_state(State::Unread)]);
        assert_eq!(blind.replicas, 3);
        assert!(blind.to_string().contains("1 of 3 serving pods have no reading"), "{blind}");
        assert_eq!(it.run(5, &vec![at(0.0); 3]).replicas, 3);
        assert_eq!(it.run(3600, &vec![at(0.0); 3]).replicas, 1);
    }
    // The two that are read need 4, and the unread one asks for its own place.
    let mut it = scene(Goal::Average(5.0), Learned::default());
    assert_eq!(it.run(60, &[at(10.0), at(10.0), in_state(State::Unread)]).replicas, 5);
}

#[test]
fn it_learns_the_cold_start_the_capacity_and_lateness_with_no_histogram() {
    let mut it = scene(WAIT, Learned::default());
    let mut replicas = 1;
    for second in 0..100 {
        let start = Some(Start { took: 95.0, waited: 0.0, is_on_new_node: false });
        let pod = Actor { serving_for: second.into(), start, ..overloaded(second) };
        let coming = vec![in_state(State::Coming); replicas - 1];
        replicas = it.run(1, &[vec![pod], coming].concat()).replicas as usize;
    }
    let learned = it.policy.learned(false);
    assert_eq!(
        (learned.cold_start, learned.capacity, learned.request_seconds),
        (Some(95.0), Some(4.0), Some(2.0))
    );
    assert!(learned.debt > Some(1.0), "{learned:?}");
    assert_eq!(scene(WAIT, learned).policy.learned(false), learned);
}

#[test]
fn lateness_that_no_margin_could_mend_leaves_no_debt() {
    let mut it = scene(WAIT, Learned::default());
    for second in 0..600 {
        it.run(1, &[vec![overloaded(second)], vec![in_state(State::Unplaced); 3]].concat());
    }
    assert!(it.policy.learned(false).debt.unwrap() <= 0.0);
}

fn figure() -> impl Strategy<Value = f64> {
    prop_oneof![4 => 0.0..50.0, 1 => Just(0.0), 1 => prop::num::f64::ANY]
}

fn any_actor((kind, it): (i32, [f64; 8])) -> Actor {
    let histogram = vec![(0.3, it[5]), (it[6], it[5]), (f64::INFINITY, it[7])];
    let counters = Counters {
        completed: Some(it[2]),
        waits: histogram.clone(),
        first_tokens: histogram.clone(),
        first_token_seconds: Some(it[1]),
        times_per_token: histogram,
        token_times: Some(Sum { count: it[2], seconds: it[6] }),
        ..Counters::default()
    };
    let load = Load::of_queue(0, it[0], it[1], counters);
    let start = Some(Start { took: it[4], waited: it[5], is_on_new_node: it[4] > it[3] });
    match kind {
        0 => in_state(State::Coming),
        1 => in_state(State::Lost(Loss::Crashing)),
        _ if kind == 2 || !load.is_possible() => in_state(State::Unread),
        _ => Actor { serving_for: it[3], start, ..serving(load) },
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_it_sees_the_answer_is_within_bounds_and_blindness_never_lowers_it(
        (min, room, is_target, goal) in (1_u32..5, 0_u32..30, any::<bool>(), figure()),
        learned in prop::array::uniform4(prop::option::of(figure())),
        steps in prop::collection::vec((figure(), 0_u32..50, prop::collection::vec((0..6, prop::array::uniform8(figure())), 0..5)), 1..80),
    ) {
        let goal = if is_target { Goal::Average(goal) } else {
            let limit = Some(goal);
            Goal::Objective(Objective { queue_wait: limit, first_token: limit, time_per_token: limit, late_share: 0.01 })
        };
        let ([cold_start, capacity, request_seconds, debt], max) = (learned, min + room);
        let pace = cold_start.zip(debt).map(|(alone, for_each_other)| Pace { alone, for_each_other });
        let learned = Learned { cold_start, new_node_start: cold_start, capacity, most_running: capacity, requests_in_time: capacity, batch_limit: None, request_seconds, answer_tokens: capacity, pace, is_pace_proven: false, debt };
        let mut it = Scene { bounds: Bounds { min, max, is_scheduled: false }, ..scene(goal, learned) };
        for (elapsed, replicas, pods) in steps {
            let decision = it.decide(elapsed, replicas, pods.into_iter().map(any_actor).collect());
            prop_assert!((min..=max).contains(&decision.replicas), "{decision}");
            prop_assert!((decision.unread == 0 && decision.serving > 0) || decision.replicas >= replicas.min(max), "{decision}");
        }
    }
}

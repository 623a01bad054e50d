//! The policy's promises.

use gpuscale_policy::{
    Decision, Goal, Learned, Load, Objective, Pace, Pod, Policy, Settings, State, TokenTimes,
    Workload,
};
use proptest::prelude::*;

const WAIT: Goal = Goal::Objective(Objective {
    queue_wait: Some(2.0),
    first_token: None,
    time_per_token: None,
    late_share: 0.01,
});

struct Scene {
    policy: Policy,
    now: f64,
}

fn scene(goal: Goal, learned: Learned) -> Scene {
    Scene {
        policy: Policy::new(Settings { goal, min_replicas: 1, max_replicas: 20 }, learned),
        now: 0.0,
    }
}

fn serving(load: Option<Load<'_>>) -> State<'_> {
    State::Serving { for_seconds: 1e6, cold_start: None, load }
}

fn at(value: f64) -> State<'static> {
    serving(Some(Load { value, running: value, ..Load::default() }))
}

impl Scene {
    /// The last decision after this many seconds of the same pods.
    fn run(&mut self, seconds: u32, states: &[State<'_>]) -> Decision {
        let mut look = || {
            self.now += 1.0;
            let pod = |(mut state, id)| {
                if let State::Serving { load: Some(load), .. } = &mut state {
                    load.time = self.now;
                }
                Pod { id, state, is_of_other_template: false }
            };
            let pods: Vec<Pod<'_>> = states.iter().copied().zip(0..).map(pod).collect();
            let workload = Workload {
                replicas: pods.len() as u32,
                pods_due: pods.len() as u32,
                pods: &pods,
                ..Workload::default()
            };
            self.policy.decide(self.now, &workload)
        };
        for _ in 1..seconds {
            look();
        }
        look()
    }
}

#[test]
fn a_clear_rise_counts_at_once_and_starting_pods_count_as_supply() {
    let mut it = scene(Goal::Target(45.0), Learned::default());
    assert_eq!(it.run(60, &[at(45.0); 2]).replicas, 2);
    assert_eq!(
        it.run(1, &[at(90.0); 2]).to_string(),
        "up to 4: the total is 180.00, at a target of 45 for each pod"
    );
    assert_eq!(it.run(600, &[at(90.0), at(90.0), State::Starting, State::Starting]).replicas, 4);
    // The old pods' readings still hold the load that the new ones have taken over.
    let new = State::Serving {
        for_seconds: 5.0,
        cold_start: None,
        load: Some(Load { value: 45.0, ..Load::default() }),
    };
    assert_eq!(it.run(20, &[at(90.0), at(90.0), new, new]).replicas, 4);
}

#[test]
fn a_duty_cycle_is_taken_at_its_mean() {
    let mut it = scene(Goal::Target(60.0), Learned::default());
    for second in 0..300 {
        assert_eq!(
            it.run(1, &[at(if second % 2 == 0 { 0.0 } else { 100.0 })]).replicas,
            1,
            "{second}"
        );
    }
}

#[test]
fn crashing_pods_are_made_up_for_but_at_most_double_the_count() {
    let mut it = scene(Goal::Target(50.0), Learned::default());
    assert_eq!(it.run(60, &[at(100.0), State::Failed]).replicas, 3);
    assert_eq!(it.run(600, &[&[at(100.0)][..], &[State::Failed; 3]].concat()).replicas, 4);
}

#[test]
fn with_a_pod_unread_it_scales_up_but_never_down() {
    for goal in [WAIT, Goal::Target(5.0)] {
        let mut it = scene(goal, Learned::default());
        let blind = it.run(3600, &[at(0.0), at(0.0), serving(None)]);
        assert!(
            blind.replicas == 3
                && blind.to_string().contains("1 of 3 serving pods have no reading"),
            "{blind}"
        );
        assert_eq!(it.run(5, &[at(0.0); 3]).replicas, 3);
        assert_eq!(it.run(3600, &[at(0.0); 3]).replicas, 1);
    }
    // The two that are read need 4, and the unread one asks for its own place.
    let mut it = scene(Goal::Target(5.0), Learned::default());
    assert_eq!(it.run(60, &[at(10.0), at(10.0), serving(None)]).replicas, 5);
}

#[test]
fn it_learns_the_cold_start_the_capacity_and_lateness_with_no_histogram() {
    let mut it = scene(WAIT, Learned::default());
    let mut replicas = 1;
    for second in 0..100 {
        let load = Some(Load {
            time: second.into(),
            running: 4.0,
            waiting: 30.0,
            completed: Some(f64::from(second) * 2.0),
            ..Load::default()
        });
        let pod = State::Serving { for_seconds: second.into(), cold_start: Some(95.0), load };
        replicas =
            it.run(1, &[vec![pod], vec![State::Starting; replicas - 1]].concat()).replicas as usize;
    }
    let learned = it.policy.learned();
    assert_eq!(
        (learned.cold_start, learned.capacity, learned.request_seconds),
        (Some(95.0), Some(4.0), Some(2.0))
    );
    assert!(learned.debt > Some(1.0), "{learned:?}");
    assert_eq!(scene(WAIT, learned).policy.learned(), learned);
}

#[test]
fn lateness_that_no_margin_could_mend_leaves_no_debt() {
    let mut it = scene(WAIT, Learned::default());
    for second in 0..600 {
        let time = f64::from(second);
        let load = Load {
            time,
            running: 4.0,
            waiting: 30.0,
            completed: Some(time * 2.0),
            ..Load::default()
        };
        it.run(1, &[&[serving(Some(load))][..], &[State::Unplaced; 3]].concat());
    }
    assert!(it.policy.learned().debt.unwrap() <= 0.0);
}

fn figure() -> impl Strategy<Value = f64> {
    prop_oneof![4 => 0.0..50.0, 1 => Just(0.0), 1 => prop::num::f64::ANY]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_it_sees_the_answer_is_within_bounds_and_blindness_never_lowers_it(
        (min_replicas, room, is_target, goal) in (1_u32..5, 0_u32..30, any::<bool>(), figure()),
        learned in prop::array::uniform4(prop::option::of(figure())),
        looks in prop::collection::vec((figure(), 0_u32..50, prop::collection::vec((0..6, prop::array::uniform8(figure())), 0..5)), 1..80),
    ) {
        let goal = if is_target { Goal::Target(goal) } else {
            let limit = Some(goal);
            Goal::Objective(Objective { queue_wait: limit, first_token: limit, time_per_token: limit, late_share: 0.01 })
        };
        let ([cold_start, capacity, request_seconds, debt], max_replicas) = (learned, min_replicas + room);
        let pace = cold_start.zip(debt).map(|(alone, for_each_other)| Pace { alone, for_each_other });
        let learned = Learned { cold_start, capacity, most_running: capacity, request_seconds, answer_tokens: capacity, pace, is_pace_proven: false, debt };
        let mut policy = Policy::new(Settings { goal, min_replicas, max_replicas }, learned);
        let mut now = 0.0;
        for (step, replicas, pods) in looks {
            now += step;
            let histograms: Vec<_> = pods.iter().map(|(_, it)| [(0.3, it[5]), (it[6], it[5]), (f64::INFINITY, it[7])]).collect();
            let state = |kind: i32, it: &[f64; 8], waits| match kind {
                0 => State::Starting,
                1 => State::Failed,
                _ => {
                    let token_times = Some(TokenTimes { tokens: it[2], seconds: it[6] });
                    let load = Load { time: now, value: it[0], running: it[0], waiting: it[1], completed: Some(it[2]), waits, first_tokens: waits, first_token_seconds: Some(it[1]), times_per_token: waits, token_times };
                    State::Serving { for_seconds: it[3], cold_start: Some(it[4]), load: (kind > 2).then_some(load) }
                }
            };
            let pods: Vec<_> = pods.iter().zip(&histograms).zip(0..).map(|(((kind, it), waits), id)| Pod { id, state: state(*kind, it, waits), is_of_other_template: false }).collect();
            let decision = policy.decide(now, &Workload { replicas, pods_due: replicas, pods: &pods, ..Workload::default() });
            prop_assert!((min_replicas..=max_replicas).contains(&decision.replicas), "{decision}");
            prop_assert!((decision.unread == 0 && decision.serving > 0) || decision.replicas >= replicas.min(max_replicas), "{decision}");
        }
    }
}

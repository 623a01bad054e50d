//! gpuscale's own policy in the simulator. It is told only the goal and the bounds, and sees only
//! what vLLM publishes.

use gpuscale_policy::{self as policy, Goal, Learned, Policy, Reading, Settings, State};

use crate::simulator::{Pod, Scaler, Setup};

pub struct Ours(Policy);

impl Ours {
    pub fn new(setup: &Setup) -> Self {
        let goal = Goal::Wait {
            seconds: seconds(setup.queue_wait),
            late_share: 1.0 - setup.percentile / 100.0,
        };
        Self(Policy::new(
            Settings { goal, min_replicas: 1, max_replicas: setup.max_replicas },
            Learned::default(),
        ))
    }
}

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1000.0
}

fn observed(pod: &Pod, now: u64) -> policy::Pod<'_> {
    let (running, waiting, completed) =
        (pod.running.into(), pod.waiting().into(), pod.waits.last().map(|all| all.1));
    let state = now.checked_sub(pod.ready_at).map_or(State::Starting, |age| State::Serving {
        for_seconds: seconds(age),
        cold_start: pod.created.map(|created| seconds(pod.ready_at - created)),
        reading: Some(Reading {
            time: seconds(now),
            value: 0.0,
            running,
            waiting,
            completed,
            waits: &pod.waits,
        }),
    });
    policy::Pod { id: pod.id, state }
}

impl Scaler for Ours {
    fn replicas(&mut self, now: u64, pods: &[Pod]) -> u32 {
        let observed: Vec<_> = pods.iter().map(|pod| observed(pod, now)).collect();
        self.0.decide(seconds(now), pods.len() as u32, &observed).replicas
    }
}

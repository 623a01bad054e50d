//! A Deployment that starts and removes pods, and a router before them. Times are milliseconds.

mod fleet;
mod gated;
mod router;

use gpuscale_core::parse::GatewayPage;
use gpuscale_gateway::pool::Orders;

use self::fleet::Fleet;
pub use self::fleet::{Outcome, Pod, Score};
use self::gated::Gated;
use self::router::{Direct, Router};
use crate::engine::MILLISECOND;
use crate::setup::{Routing, Setup};
use crate::trace::Trace;

pub trait Scaler {
    /// Called each second, with the pods that are not terminating, oldest first. Gives the replicas
    /// from now on.
    fn replicas(&mut self, now: u64, pods: &[Pod]) -> u32;

    /// The rest is for one that works with a gateway. This is called before `replicas`.
    fn hear(&mut self, _now: u64, _pages: impl FnOnce() -> Vec<GatewayPage>) {}

    /// If it has written any since it was last asked.
    fn take_orders(&mut self) -> Option<Orders> {
        None
    }
}

pub fn simulate(trace: &Trace, setup: &Setup, scaler: &mut impl Scaler) -> Outcome {
    simulate_until(trace, trace.end(), setup, scaler)
}

pub(crate) fn simulate_until(
    trace: &Trace,
    end: u64,
    setup: &Setup,
    scaler: &mut impl Scaler,
) -> Outcome {
    match setup.routing {
        Routing::Gateway => run(trace, end, setup, scaler, Gated::new(setup)),
        _ => run(trace, end, setup, scaler, Direct::new()),
    }
}

fn run(
    trace: &Trace,
    end: u64,
    setup: &Setup,
    scaler: &mut impl Scaler,
    mut router: impl Router,
) -> Outcome {
    let mut fleet = Fleet::new(setup, trace.requests.len(), trace.warm_up());
    let mut requests = trace.requests.iter().zip(0..).peekable();
    let mut orders = Orders { limit: setup.concurrency(), ..Orders::default() };
    for now in (0..end).step_by(1000) {
        router.catch_up(&mut fleet, now);
        scaler.hear(now, || router.pages(now));
        let wanted = if now == 0 {
            first_fleet(trace, end, setup)
        } else {
            scaler.replicas(now, &fleet.live)
        };
        let new_orders = scaler.take_orders().inspect(|new| orders.clone_from(new));
        let least = if orders.asleep_since.is_some() { 0 } else { setup.min_replicas.max(1) };
        fleet.resize(now, wanted.max(least).min(setup.max_replicas) as usize, &orders.draining);
        router.follow(&mut fleet, now, new_orders);
        fleet.pay_for_a_second();
        while let Some((request, id)) = requests.next_if(|(request, _)| request.time < now + 1000) {
            router.route(&mut fleet, id, request);
        }
        router.advance(&mut fleet, (now + 999) * MILLISECOND);
    }
    // What is left runs to its end, and is not paid for.
    router.follow(&mut fleet, end, Some(Orders { draining: Vec::new(), ..orders }));
    router.advance(&mut fleet, u64::MAX);
    score(fleet.outcome, trace)
}

/// Every policy takes over a fleet that has 30% to spare in the first ten minutes.
fn first_fleet(trace: &Trace, end: u64, setup: &Setup) -> u32 {
    let span = end.min(600_000);
    let first = trace.requests.iter().take_while(|request| request.time < span);
    let work: f64 = first.map(|request| setup.work(request.size)).sum();
    (1.3 * work * 1000.0 / span as f64).ceil() as u32
}

fn score(outcome: Outcome, trace: &Trace) -> Outcome {
    let Score { pod_seconds, requests, late, cold } = outcome.score_from(trace.warm_up(), trace);
    Outcome {
        late_percent: 100.0 * late as f64 / requests.max(1) as f64,
        cold_percent: 100.0 * cold as f64 / requests.max(1) as f64,
        gpu_hours: pod_seconds as f64 / 3600.0,
        ..outcome
    }
}

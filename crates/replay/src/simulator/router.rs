//! What stands before the pods. Times are milliseconds.

use gpuscale_core::parse::GatewayPage;
use gpuscale_gateway::pool::Orders;

use super::fleet::Fleet;
use crate::engine::{self, MILLISECOND};
use crate::setup::Routing;
use crate::trace::Request;

pub trait Router {
    /// `id` is the request's position.
    fn route(&mut self, fleet: &mut Fleet<'_>, id: u32, request: &Request);

    /// Lets all requests run until then, in nanoseconds.
    fn advance(&mut self, fleet: &mut Fleet<'_>, until: u64);

    /// The rest is for a gateway. These two are called before each second's decision.
    fn catch_up(&mut self, _fleet: &mut Fleet<'_>, _now: u64) {}

    fn pages(&self, _now: u64) -> Vec<GatewayPage> {
        Vec::new()
    }

    /// And this after it, with the orders if the status was written.
    fn follow(&mut self, _fleet: &mut Fleet<'_>, _now: u64, _orders: Option<Orders>) {}
}

/// It sends each request on at once, and the request waits at its pod.
pub struct Direct(fastrand::Rng);

impl Direct {
    pub fn new() -> Self {
        Self(fastrand::Rng::with_seed(1))
    }
}

impl Router for Direct {
    fn route(&mut self, fleet: &mut Fleet<'_>, id: u32, request: &Request) {
        let arrived = request.time * MILLISECOND;
        let ready = fleet.ready_at(request.time);
        let candidates = match fleet.setup.routing {
            Routing::Random => &mut fleet.live[self.0.usize(..ready)..][..1],
            _ => &mut fleet.live[..ready],
        };
        for pod in candidates.iter_mut() {
            pod.engine.advance(arrived, |ended| fleet.outcome.note(ended, fleet.setup));
        }
        if let Some(pod) = candidates.iter_mut().min_by_key(|pod| pod.engine.in_flight()) {
            pod.engine.accept(engine::Request { id, arrived, size: request.size });
        }
    }

    fn advance(&mut self, fleet: &mut Fleet<'_>, until: u64) {
        for pod in fleet.live.iter_mut().chain(&mut fleet.terminating) {
            pod.engine.advance(until, |ended| fleet.outcome.note(ended, fleet.setup));
        }
    }
}

//! A Service, or a router like one. It sends each request on at once, to wait at its pod.

use fastrand::Rng;

use crate::engine::Request;
use crate::kubernetes::{Kubernetes, Pod};
use crate::record::Record;

const STICKY_PODS: usize = 3;

pub struct Service {
    picks_the_emptiest: bool,
    /// The share of the requests that clients with kept-alive connections send to the oldest pods.
    pub sticky_share: f64,
    random: Rng,
}

impl Service {
    pub(super) fn to_any(seed: u64) -> Self {
        Self { picks_the_emptiest: false, sticky_share: 0.0, random: Rng::with_seed(seed) }
    }

    pub(super) fn to_the_emptiest(seed: u64) -> Self {
        Self { picks_the_emptiest: true, ..Self::to_any(seed) }
    }

    /// With no Ready pod, the request is lost.
    pub(super) fn route(
        &mut self,
        request: Request,
        objects: &mut Kubernetes,
        record: &mut Record,
    ) {
        let now = request.arrived;
        let advance = |pod: &mut Pod| pod.advance(now, |ended| record.note(ended));
        match self.choose(objects, advance) {
            Some(pod) if pod.engine.in_flight() >= pod.template.most_requests => {
                pod.engine.refuse()
            }
            Some(pod) => pod.engine.accept(request),
            None => {}
        }
    }

    fn choose<'a>(
        &mut self,
        objects: &'a mut Kubernetes,
        mut advance: impl FnMut(&mut Pod),
    ) -> Option<&'a mut Pod> {
        let is_sticky = self.sticky_share > 0.0 && self.random.f64() < self.sticky_share;
        if self.picks_the_emptiest && !is_sticky {
            let ready = objects.pods_mut().filter(|pod| pod.is_ready());
            let loads = ready.map(|pod| {
                advance(pod);
                (pod.engine.in_flight(), pod)
            });
            return loads.min_by_key(|(requests, _)| *requests).map(|(_, pod)| pod);
        }
        let ready = objects.pods().filter(|pod| pod.is_ready()).count();
        let position =
            self.random.choice(0..if is_sticky { ready.min(STICKY_PODS) } else { ready })?;
        let pod = objects.pods_mut().filter(|pod| pod.is_ready()).nth(position)?;
        advance(pod);
        Some(pod)
    }
}

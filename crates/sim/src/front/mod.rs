//! What stands between the clients and the pods.

mod gateway;
mod network;
mod service;
mod watches;

pub use self::gateway::Gateway;
pub use self::service::Service;
use crate::engine::{MILLISECOND, Request};
use crate::kubernetes::{Kubernetes, Stopped};
use crate::record::Record;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Routing {
    LeastRequests,
    Random,
    /// A gateway with `--routing least-requests`, and one with its default.
    Gateway,
    Prefix,
}

impl Routing {
    pub fn has_gateway(self) -> bool {
        matches!(self, Self::Gateway | Self::Prefix)
    }
}

pub enum Front {
    Service(Service),
    Gateway(Box<Gateway>),
}

impl Front {
    pub fn new(routing: Routing, gateway_pods: usize, seed: u64) -> Self {
        match routing {
            Routing::LeastRequests => Self::Service(Service::to_the_emptiest(seed)),
            Routing::Random => Self::Service(Service::to_any(seed)),
            Routing::Gateway | Routing::Prefix => {
                Self::Gateway(Gateway::new(gateway_pods, routing == Routing::Prefix, seed).into())
            }
        }
    }

    pub fn gateway(&self) -> Option<&Gateway> {
        match self {
            Self::Service(_) => None,
            Self::Gateway(gateway) => Some(gateway),
        }
    }

    pub(crate) fn route(
        &mut self,
        request: Request,
        objects: &mut Kubernetes,
        record: &mut Record,
    ) {
        match self {
            Self::Service(service) => service.route(request, objects, record),
            Self::Gateway(gateway) => gateway.route(request, objects, record),
        }
    }

    /// Lets all requests run until then, in nanoseconds.
    pub(crate) fn advance(&mut self, until: u64, objects: &mut Kubernetes, record: &mut Record) {
        match self {
            Self::Service(_) => {
                objects.pods_mut().for_each(|pod| pod.advance(until, |ended| record.note(ended)));
            }
            Self::Gateway(gateway) => gateway.catch_up(until, objects, record),
        }
    }

    pub(crate) fn give_up(&mut self, now: u64, patience: u64, objects: &mut Kubernetes) {
        let arrived_before = now.saturating_sub(patience) * MILLISECOND;
        match self {
            Self::Service(_) => {
                objects.pods_mut().for_each(|pod| pod.engine.give_up(arrived_before, |_| ()));
            }
            Self::Gateway(gateway) => gateway.give_up(now * MILLISECOND, arrived_before, objects),
        }
    }

    /// Gives the clients that have lost their answers.
    pub(crate) fn cut(&mut self, now: u64, stopped: &Stopped, objects: &mut Kubernetes) -> u32 {
        match self {
            Self::Service(_) => stopped.requests,
            Self::Gateway(gateway) => gateway.cut(now * MILLISECOND, &stopped.pod, objects),
        }
    }

    pub(crate) fn finish(&mut self, now: u64, objects: &mut Kubernetes, record: &mut Record) {
        match self {
            Self::Service(_) => self.advance(u64::MAX, objects, record),
            Self::Gateway(gateway) => gateway.finish(now * MILLISECOND, objects, record),
        }
    }
}

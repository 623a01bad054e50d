//! The GpuAutoscalers that the gateway serves, and their orders.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::autoscaler::GpuAutoscaler;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::follower::{Context, Follower, Wanted};
use super::peers::Peers;
use super::ports::TargetPort;
use crate::beat::next_beat;
use crate::models::Claim;
use crate::pool::Orders;
use crate::workload::{Sight, Workload};

const PERIOD: Duration = Duration::from_secs(1);

pub struct Members {
    context: Arc<Context>,
    peers: Arc<Peers>,
    /// As in `InCluster`.
    gateway_name: String,
    ports: Vec<TargetPort>,
    /// By the GpuAutoscaler's name.
    members: Mutex<HashMap<String, Member>>,
}

struct Member {
    workload: Arc<Workload>,
    orders: Orders,
    /// With only the names that its spec states. `None` once it has left a shared gateway.
    claim: Option<Claim>,
    wanted: watch::Sender<Option<Wanted>>,
    _following: AbortOnDropHandle<()>,
}

impl Members {
    pub fn new(context: Context, peers: Arc<Peers>, name: String, ports: Vec<TargetPort>) -> Self {
        let context = Arc::new(context);
        let members = Self { context, peers, gateway_name: name, ports, members: Mutex::default() };
        if !members.is_shared() {
            let Self { gateway_name: name, context, .. } = &members;
            let mut only = members.admit(name);
            only.claim = Some(Claim { takes_any: true, ..Claim::default() });
            let why = format!(
                "it has not seen the GpuAutoscaler {name} in namespace {}",
                context.namespace
            );
            *only.workload.sight.lock() = Sight::Failing(why);
            members.renew_claim(&only);
            members.members.lock().insert(name.clone(), only);
        }
        members
    }

    pub fn set(&self, name: &str, autoscaler: Option<GpuAutoscaler>) {
        let mut members = self.members.lock();
        let is_member = |autoscaler: &GpuAutoscaler| {
            let joined = autoscaler.spec.gateway.as_ref();
            !self.is_shared() || joined.is_some_and(|gateway| gateway.name == self.gateway_name)
        };
        if autoscaler.as_ref().is_some_and(is_member) && !members.contains_key(name) {
            members.insert(name.to_owned(), self.admit(name));
        }
        let Some(member) = members.get_mut(name) else { return };
        member.take_orders(autoscaler.as_ref());
        let autoscaler = autoscaler.filter(is_member);
        if self.is_shared() {
            member.claim = autoscaler.as_ref().map(stated_claim);
            self.renew_claim(member);
        }
        if let Some(GpuAutoscaler { spec, .. }) = autoscaler {
            let stated = spec.gateway.and_then(|it| it.port).map(TargetPort::Number);
            let shared = || vec![stated.unwrap_or(TargetPort::Apparent)];
            let ports = if self.is_shared() { shared() } else { self.ports.clone() };
            let wanted = Wanted { target: spec.scale_target_ref, ports };
            member.wanted.send_if_modified(|known| known.replace(wanted.clone()) != Some(wanted));
        }
    }

    /// Takes up the names that pods have listed, and forgets a member that has left once its requests
    /// have ended.
    pub async fn keep_tidy(self: Arc<Self>) {
        loop {
            next_beat(PERIOD).await;
            self.members.lock().retain(|name, member| {
                self.renew_claim(member);
                let is_over =
                    member.claim.is_none() && member.workload.board.view(|it| it.is_empty());
                if is_over {
                    self.context.proxy.directory.remove(name);
                }
                !is_over
            });
        }
    }

    fn is_shared(&self) -> bool {
        self.context.proxy.directory.is_shared
    }

    fn admit(&self, name: &str) -> Member {
        let workload = self.context.proxy.directory.add(name);
        self.peers.introduce(&workload.board);
        let (wanted, newest) = watch::channel(None);
        let follower = Follower::new(self.context.clone(), workload.clone());
        let following = AbortOnDropHandle::new(tokio::spawn(follower.run(newest)));
        Member { workload, orders: Orders::default(), claim: None, wanted, _following: following }
    }

    fn renew_claim(&self, Member { workload, claim, .. }: &Member) {
        let mut new = claim.clone().unwrap_or_default();
        if claim.is_some() && new.names.is_empty() && !new.takes_any {
            new.names = workload.listings.lock().names();
        }
        self.context.proxy.directory.set_claim(&workload.name, new);
    }
}

impl Member {
    fn take_orders(&mut self, autoscaler: Option<&GpuAutoscaler>) {
        let Workload { board, listings, .. } = &*self.workload;
        match autoscaler {
            Some(autoscaler) => self.orders = Orders::of(autoscaler),
            // Nobody else would wake a workload whose GpuAutoscaler was deleted in its sleep.
            None => {
                self.orders.author = None;
                self.orders.draining.clear();
            }
        }
        board.edit(|pool, now| pool.set_orders(now, &self.orders));
        if let Some(status) = autoscaler.and_then(|it| it.status.as_ref()) {
            let is_private = status.models_are_private == Some(true);
            listings.lock().set_stored(board.now(), status.models.clone(), is_private);
        }
    }
}

fn stated_claim(GpuAutoscaler { metadata, spec, .. }: &GpuAutoscaler) -> Claim {
    Claim {
        created: metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
        names: spec.gateway.iter().flat_map(|gateway| gateway.models.clone()).collect(),
        takes_any: false,
    }
}

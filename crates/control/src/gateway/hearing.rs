//! What the gateway's pods say together.

use gpuscale_api::autoscaler::ConditionReason::{
    CannotDrain, GatewayUnheard, Heard, NoGateway, NotInPath,
};
use gpuscale_api::autoscaler::Spec;
use gpuscale_core::parse::{GatewayPage, Models, Verdict as OfRequest};
use gpuscale_policy::{Gateway, GatewayLoad, Verdicts};

use crate::input::{GatewayPod, GatewaySnapshot};
use crate::status::{Trouble, Verdict};

impl GatewaySnapshot {
    /// Of those that are heard.
    pub(crate) fn pages(&self) -> impl Iterator<Item = &GatewayPage> {
        self.pods.iter().filter_map(|pod| Some(&*pod.heard.as_ref().ok()?.page))
    }

    /// Of those that the Service sends to.
    pub(crate) fn ready_pages(&self) -> impl Iterator<Item = &GatewayPage> {
        let ready = self.pods.iter().filter(|pod| pod.is_ready);
        ready.filter_map(|pod| Some(&*pod.heard.as_ref().ok()?.page))
    }

    pub(crate) fn is_all_heard(&self) -> bool {
        self.pods.iter().all(|pod| pod.heard.is_ok())
    }

    /// Whether a request would reach a pod of it, and it is known what each has.
    pub(crate) fn is_dependable(&self) -> bool {
        self.is_in_path && self.is_all_heard() && self.pods.iter().any(|pod| pod.is_ready)
    }

    pub(crate) fn held(&self) -> f64 {
        self.pages().map(|page| page.held).sum()
    }

    pub(crate) fn in_flight_at(&self, pod: &str) -> f64 {
        self.pages().filter_map(|page| page.backends.get(pod)).map(|it| it.in_flight).sum()
    }

    /// Where its pods disagree, the list is not shown.
    pub(crate) fn models(&self) -> Option<&Models> {
        let said = || self.pages().filter_map(|page| page.models.as_ref());
        said().find(|models| **models == Models::Private).or_else(|| said().next())
    }

    pub(crate) fn loads(&self) -> Vec<GatewayLoad> {
        self.pods.iter().filter_map(load).collect()
    }

    pub(crate) fn for_policy<'a>(&self, loads: &'a [GatewayLoad], spec: &Spec) -> Gateway<'a> {
        Gateway {
            pods: loads,
            is_all_heard: self.is_all_heard(),
            is_in_path: self.is_in_path && !self.pods.is_empty(),
            concurrency: spec.concurrency.map(|it| it.max(1).into()),
            stands_in: self.stands_in,
            is_in_metric: self.is_in_metric,
        }
    }
}

fn load(pod: &GatewayPod) -> Option<GatewayLoad> {
    let heard = pod.heard.as_ref().ok()?;
    let page = &*heard.page;
    let in_flight: f64 = page.backends.values().map(|backend| backend.in_flight).sum();
    Some(GatewayLoad {
        id: pod.id,
        time: heard.time as f64 / 1000.0,
        held: page.held,
        arrived: page.arrived,
        forwarded: page.forwarded,
        completed: page.forwarded - in_flight - page.taken_back,
        verdicts: page.verdicts.map(|counts| Verdicts {
            in_time: counts[OfRequest::InTime],
            late: counts[OfRequest::Late],
            failed: counts[OfRequest::Failed],
            unstreamed: counts[OfRequest::Unstreamed],
            slow_unstreamed: counts[OfRequest::SlowUnstreamed],
        }),
    })
}

/// The condition `GatewayAvailable`. There is none where there is no gateway, and none is needed.
pub fn condition(
    gateway: Option<&GatewaySnapshot>,
    spec: &Spec,
    why_undrained: Option<&str>,
) -> Option<Verdict> {
    let Some(gateway) = gateway else {
        let message = "minReplicas 0 and concurrency take effect only behind a gateway; gpuscale \
                       expose prints one";
        let needs_one = spec.min_replicas == 0 || spec.concurrency.is_some();
        return needs_one.then(|| Err(Trouble::new(NoGateway, message)));
    };
    // One that has only just started has not been read yet.
    let unheard =
        gateway.pods.iter().filter(|pod| pod.is_ready).find_map(|pod| pod.heard.as_ref().err());
    Some(if let Some(why) = unheard {
        Err(Trouble::new(GatewayUnheard, format!("it removes no replica: {why}")))
    } else if !gateway.pods.iter().any(|pod| pod.is_ready) {
        Err(Trouble::new(NoGateway, "none of the gateway's pods is Ready"))
    } else if !gateway.is_in_path {
        Err(Trouble::new(
            NotInPath,
            "no Service selects the gateway's pods, so the workload does not sleep",
        ))
    } else if let Some(why) = why_undrained {
        Err(Trouble::new(CannotDrain, why))
    } else {
        Ok(Heard)
    })
}

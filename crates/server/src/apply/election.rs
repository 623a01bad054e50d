//! Which replica writes (safety rule 4).
//!
//! Each replica goes by its own steady clock. A leader may write for 7 s from when it sent its last
//! renewal, and another takes over only after it has seen the Lease unchanged for 10 s.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::service::Service;

const LEASE: Duration = Duration::from_secs(10);
const TERM: Duration = Duration::from_secs(7);
const REQUEST_LIMIT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_secs(1);

/// Until when this replica may write.
#[derive(Clone)]
pub struct Term(watch::Receiver<Instant>);

impl Term {
    pub fn lasts(&self) -> bool {
        Instant::now() < *self.0.borrow()
    }

    pub async fn begun(&mut self) {
        // This fails only when the election has ended, and the server with it.
        let _ = self.0.wait_for(|end| Instant::now() < *end).await;
    }

    pub async fn ended(&self) {
        while self.lasts() {
            let end = *self.0.borrow();
            sleep_until(end).await;
        }
    }
}

pub struct Election {
    client: Client,
    /// The Lease is named as it is, in its namespace, and has its owner.
    service: Service,
    identity: String,
    /// What another holder last wrote, and when that was first seen.
    rival: Option<(LeaseSpec, Instant)>,
    term_end: watch::Sender<Instant>,
}

impl Election {
    pub fn new(client: Client, service: Service) -> Self {
        // Two servers outside a cluster can have one host name.
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let identity = format!("{host}_{:x}", RandomState::new().hash_one(0));
        Self {
            client,
            service,
            identity,
            rival: None,
            term_end: watch::Sender::new(Instant::now()),
        }
    }

    pub fn term(&self) -> Term {
        Term(self.term_end.subscribe())
    }

    pub async fn run(mut self) {
        let mut is_failing = false;
        loop {
            let outcome = self.try_to_lead().await;
            match &outcome {
                Ok(claimed) => {
                    self.term_end.send_replace(claimed.map_or(Instant::now(), |sent| sent + TERM));
                }
                Err(error) if !is_failing => {
                    let error = format!("{error:#}");
                    tracing::warn!(error, "cannot keep the controller's Lease; trying again");
                }
                Err(_) => {}
            }
            is_failing = outcome.is_err();
            sleep(PAUSE).await;
        }
    }

    /// If it leads, gives the time at which it sent its claim.
    async fn try_to_lead(&mut self) -> anyhow::Result<Option<Instant>> {
        let api = Api::<Lease>::namespaced(self.client.clone(), &self.service.namespace);
        let name = self.service.name.clone();
        let lease = match in_time(api.get_opt(&name)).await?? {
            Some(lease) => lease,
            None => in_time(self.create(&api)).await??,
        };
        let spec = lease.spec.clone().unwrap_or_default();
        if self.has_live_rival(&spec) {
            return Ok(None);
        }
        let metadata = json!({"resourceVersion": lease.resource_version()});
        let patch = json!({"metadata": metadata, "spec": self.claim(spec)});
        let sent = Instant::now();
        match in_time(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await? {
            Ok(_) => Ok(Some(sent)),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Argo CD does not sync the chart's. Unlike a create, an apply can be granted for one name.
    async fn create(&self, api: &Api<Lease>) -> anyhow::Result<Lease> {
        let name = &self.service.name;
        let metadata = self.service.metadata(&self.client, name).await?;
        let empty =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        Ok(api.patch(name, &self.service.as_manager(), &Patch::Apply(empty)).await?)
    }

    /// A rival's term goes on though the Lease be deleted or cleared.
    fn has_live_rival(&mut self, spec: &LeaseSpec) -> bool {
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let is_anothers = !holder.is_empty() && holder != self.identity;
        if is_anothers && self.rival.as_ref().is_none_or(|(seen, _)| seen != spec) {
            self.rival = Some((spec.clone(), Instant::now()));
        }
        self.rival.as_ref().is_some_and(|(_, since)| since.elapsed() < LEASE)
    }

    fn claim(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(1));
        }
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(LEASE.as_secs() as i32), ..spec }
    }
}

async fn in_time<T>(request: impl Future<Output = T>) -> anyhow::Result<T> {
    timeout(REQUEST_LIMIT, request).await.context("no answer")
}

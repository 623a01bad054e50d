//! Reads the page of each gateway pod, once a second.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_api::gateway::{PORT_NAME, SERVERS_PATH, SHARED_LABEL};
use gpuscale_api::reason::FailureKind;
use gpuscale_core::catalog::{PodKey, ReadFailure};
use gpuscale_core::cluster::{Autoscaler, Pod};
use gpuscale_core::parse::GatewayPages;
use gpuscale_core::query::View;
use gpuscale_core::schedule::since_tick;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::http::budget::Budget;
use super::http::endpoint::Endpoint;
use super::http::pool::Pool;
use crate::state::{self, State};

/// Whatever `--read-interval` says, since a pod is removed only on a fresh page.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
struct Place {
    address: Result<SocketAddr, &'static str>,
    /// The pods of one gateway are read together, so that their figures are of one moment.
    tick: String,
}

struct Reader {
    state: Arc<State>,
    pool: Arc<Pool>,
    /// The namespace's part of the pool.
    share: Arc<Budget>,
    pod: PodKey,
    place: Place,
}

/// Keeps a reader running for each.
pub async fn follow(state: Arc<State>, may_contact_pods: bool) {
    let pool = Arc::new(Pool::for_gateways());
    let mut shares: HashMap<String, Arc<Budget>> = HashMap::new();
    let mut readers: HashMap<PodKey, (Place, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let mut wanted = HashMap::new();
        let find = |view: View<'_>, namespace: &str| {
            for gateway in view.cluster.namespace(namespace).gateways() {
                let place = |pod: &Pod| Place {
                    address: address(pod, may_contact_pods),
                    tick: pod.labels.get(SHARED_LABEL).unwrap_or(&gateway.target.name).clone(),
                };
                wanted.extend(gateway.pods_to_read().map(|pod| (pod.key(), place(pod))));
            }
        };
        state.view_each(None, find).await;
        readers.retain(|pod, (place, _)| wanted.get(pod) == Some(place));
        state.store.write().retain_gateways(|pod| readers.contains_key(pod));
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        for (pod, place) in wanted {
            readers.entry(pod.clone()).or_insert_with(|| {
                let share = shares
                    .entry(pod.0.clone())
                    .or_insert_with(|| Budget::new(16, 1).into())
                    .clone();
                let reader = Reader {
                    state: state.clone(),
                    pool: pool.clone(),
                    share,
                    pod,
                    place: place.clone(),
                };
                (place, AbortOnDropHandle::new(tokio::spawn(reader.run())))
            });
        }
        sleep(PERIOD).await;
    }
}

fn address(pod: &Pod, may_contact_pods: bool) -> Result<SocketAddr, &'static str> {
    if !may_contact_pods {
        return Err("the server runs with --direct-reads=false");
    }
    let target = &pod.scrape_target;
    let port = target.ports.iter().find(|(name, _)| name == PORT_NAME);
    let (_, port) = port.ok_or("it declares no port named gpuscale")?;
    Ok(SocketAddr::new(target.ip.ok_or("it has no IP address")?, *port))
}

impl Reader {
    async fn run(self) {
        let mut endpoint = self.place.address.map(|address| Endpoint::new(address, SERVERS_PATH));
        loop {
            let began = state::now();
            let outcome = match &mut endpoint {
                Ok(endpoint) => self.read(endpoint).await,
                Err(why) => Err(ReadFailure::new(FailureKind::NoPage, why)),
            };
            self.state.store.write().record_gateway(&self.pod, outcome, began);
            sleep(PERIOD.saturating_sub(since_tick(&self.place.tick, PERIOD, state::now()))).await;
        }
    }

    async fn read(&self, endpoint: &mut Endpoint) -> Result<GatewayPages, ReadFailure> {
        let parse = |body: &[u8], limit| Ok(GatewayPages::read(body, limit)?);
        let mut pages: GatewayPages = self.pool.read(endpoint, Some(&self.share), parse).await?;
        // Each has a history in the store, and a forged page can name any number.
        let cluster = self.state.cluster.read();
        let objects = cluster.namespace(&self.pod.0);
        let exists = |name: &str| objects.autoscalers.contains_key(&Autoscaler::own_key(name));
        pages.0.retain(|name, _| name.is_empty() || exists(name));
        for page in pages.0.values_mut().flatten() {
            page.backends.retain(|name, _| objects.pod(name).is_some());
        }
        Ok(pages)
    }
}

//! Which replica writes.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;

const LEASE_SECONDS: u64 = 10;

/// Gives a channel that says whether this replica leads, and the task that keeps it current.
pub async fn join(
    client: &Client,
    namespace: &str,
    name: &str,
) -> (watch::Receiver<bool>, impl Send + use<>) {
    // Two servers outside a cluster can have one host name.
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    let identity = format!("{host}_{:x}", RandomState::new().hash_one(0));
    loop {
        let builder = LeaseManagerBuilder::new(client.clone(), name)
            .with_namespace(namespace)
            .with_identity(&identity)
            .with_grace(LEASE_SECONDS / 2)
            .with_duration(LEASE_SECONDS);
        match builder.build().await {
            Ok(manager) => return manager.watch().await,
            Err(error) => {
                tracing::warn!(%error, "cannot create the controller's Lease; trying again");
            }
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

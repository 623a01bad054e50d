//! What stands between the server and being ready.

use std::borrow::Cow;
use std::collections::BTreeSet;

use tokio::sync::watch;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("{resource} are not listed yet")]
    NotListed { resource: Cow<'static, str> },
    #[error("the server is stopping")]
    Stopping,
    #[error("the sources have not been tried yet")]
    SourcesNotTried,
}

#[derive(Clone, Default)]
pub struct Readiness(watch::Sender<BTreeSet<Obstacle>>);

impl Readiness {
    pub fn add(&self, obstacle: Obstacle) {
        self.0.send_if_modified(|obstacles| obstacles.insert(obstacle));
    }

    pub fn remove(&self, obstacle: &Obstacle) {
        self.0.send_if_modified(|obstacles| obstacles.remove(obstacle));
    }

    pub fn has(&self, obstacle: &Obstacle) -> bool {
        self.0.borrow().contains(obstacle)
    }

    pub fn obstacles(&self) -> BTreeSet<Obstacle> {
        self.0.borrow().clone()
    }

    pub async fn wait_until_ready(&self) {
        self.wait_until_none(|_| true).await;
    }

    /// Until every watch has its first complete list.
    pub async fn wait_until_listed(&self) {
        self.wait_until_none(|obstacle| matches!(obstacle, Obstacle::NotListed { .. })).await;
    }

    async fn wait_until_none(&self, counts: fn(&Obstacle) -> bool) {
        // This fails only when the sender is gone, and `self` is one.
        let _ = self.0.subscribe().wait_for(|obstacles| !obstacles.iter().any(counts)).await;
    }
}

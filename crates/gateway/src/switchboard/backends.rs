//! The pods, and whether each can be reached.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::sleep;

use super::Switchboard;
use crate::upstream::Backend;

const REDIAL: Duration = Duration::from_millis(100);

pub struct Known {
    pub backend: Arc<Backend>,
    /// Whether it is Ready, or passes its checks.
    is_fit: bool,
    is_reachable: bool,
}

impl Known {
    pub fn answers(&self) -> bool {
        self.is_fit && self.is_reachable
    }
}

impl Switchboard {
    /// It replaces one of the same name, and is not yet fit.
    pub fn add_backend(&self, backend: &Arc<Backend>) {
        self.change(|state, now| {
            let known = Known { backend: backend.clone(), is_fit: false, is_reachable: true };
            state.backends.insert(backend.name.clone(), known);
            state.is_paused = false;
            state.pool.set_pod(now, &backend.name, false);
        });
    }

    pub fn remove_backend(&self, name: &str) {
        self.change(|state, now| {
            state.backends.remove(name);
            state.pool.remove_pod(now, name);
        });
    }

    pub fn set_fit(&self, backend: &Arc<Backend>, is_fit: bool) {
        self.edit_backend(backend, |known| known.is_fit = is_fit);
    }

    /// It gets no request until a connection of the gateway's own has succeeded.
    pub fn set_unreachable(self: &Arc<Self>, backend: &Arc<Backend>) -> bool {
        let close = |known: &mut Known| std::mem::replace(&mut known.is_reachable, false);
        let is_news = self.edit_backend(backend, close) == Some(true);
        if is_news {
            tokio::spawn(self.clone().redial(Arc::downgrade(backend)));
        }
        is_news
    }

    /// For a request that takes no slot, in the order in which to ask them. They take turns, and
    /// those that rest or are draining come last.
    pub fn backends_to_ask(&self) -> Vec<Arc<Backend>> {
        let mut state = self.state.lock();
        state.passive_requests = state.passive_requests.wrapping_add(1);
        let answering = state.backends.values().filter(|known| known.answers());
        let (mut open, closed): (Vec<_>, Vec<_>) =
            answering.map(|it| it.backend.clone()).partition(|it| state.pool.is_open(&it.name));
        let first = state.passive_requests % open.len().max(1);
        open.rotate_left(first);
        open.extend(closed);
        open
    }

    /// Those whose pages should now be read, for the size of their caches.
    pub fn backends_to_read(&self) -> Vec<Arc<Backend>> {
        self.change(|state, now| {
            let pods = state.pool.take_pods_to_read(now);
            pods.iter().filter_map(|pod| Some(state.backends.get(pod)?.backend.clone())).collect()
        })
    }

    async fn redial(self: Arc<Self>, backend: Weak<Backend>) {
        loop {
            sleep(REDIAL).await;
            let Some(backend) = backend.upgrade() else { return };
            if backend.listens_beside(None).await {
                self.edit_backend(&backend, |known| known.is_reachable = true);
                return;
            }
        }
    }

    /// `None` if it has been removed or replaced.
    fn edit_backend<T>(
        &self,
        backend: &Arc<Backend>,
        edit: impl FnOnce(&mut Known) -> T,
    ) -> Option<T> {
        self.change(|state, now| {
            let known = state.backends.get_mut(&backend.name);
            let known = known.filter(|known| Arc::ptr_eq(&known.backend, backend))?;
            let outcome = edit(known);
            state.pool.set_pod(now, &backend.name, known.answers());
            Some(outcome)
        })
    }
}

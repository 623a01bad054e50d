//! The workloads that a gateway pod serves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::watch;

use crate::access_log::AccessLog;
use crate::beat::next_beat;
use crate::models::{Claim, Models};
use crate::prompt::Key;
use crate::switchboard::Switchboard;
use crate::workload::Workload;

const TICK: Duration = Duration::from_millis(100);
/// A workload with no request takes one of so many.
const TICKS_AT_REST: u32 = 10;

pub struct Directory {
    /// Whether requests must name their models. Otherwise it has one workload, which takes all.
    pub is_shared: bool,
    pub access_log: Option<Arc<AccessLog>>,
    state: RwLock<State>,
    /// The granter's, so that the hashes of all gateway pods agree.
    key: AtomicU64,
    /// Of a workload that comes or goes, or whose pods have been listed.
    pub changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// By the workload's name.
    claims: BTreeMap<Arc<str>, (Arc<Workload>, Claim)>,
    models: Models<Arc<Workload>>,
    last_id: u64,
}

impl Directory {
    pub fn new(is_shared: bool, Key(key): Key, access_log: Option<AccessLog>) -> Self {
        Self {
            is_shared,
            access_log: access_log.map(Arc::new),
            state: RwLock::default(),
            key: key.into(),
            changes: watch::Sender::new(()),
        }
    }

    /// It has no names yet.
    pub fn add(&self, name: &str) -> Arc<Workload> {
        let mut state = self.state.write();
        state.last_id += 1;
        let board = Switchboard::new(state.last_id, self.access_log.clone());
        let workload = Arc::new(Workload::new(name.into(), board));
        state.claims.insert(workload.name.clone(), (workload.clone(), Claim::default()));
        self.changes.send_replace(());
        workload
    }

    pub fn remove(&self, name: &str) {
        self.set_claim(name, Claim::default());
        self.state.write().claims.remove(name);
        self.changes.send_replace(());
    }

    pub fn set_claim(&self, name: &str, new: Claim) {
        let mut state = self.state.write();
        if let Some((_, claim)) = state.claims.get_mut(name).filter(|(_, old)| *old != new) {
            *claim = new;
            state.models = Models::settle(&state.claims);
        }
    }

    pub fn only(&self) -> Option<Arc<Workload>> {
        self.state.read().models.only().cloned()
    }

    pub fn find(&self, model: Option<&str>) -> Option<Arc<Workload>> {
        self.state.read().models.find(model).cloned()
    }

    /// By the workload's own name.
    pub fn get(&self, name: &str) -> Option<Arc<Workload>> {
        self.state.read().claims.get(name).map(|(workload, _)| workload.clone())
    }

    pub fn all(&self) -> Vec<Arc<Workload>> {
        self.state.read().claims.values().map(|(workload, _)| workload.clone()).collect()
    }

    /// The models that it claims, each with the workload that has it.
    pub fn claimed_by(&self, workload: &Workload) -> Vec<(String, Arc<str>)> {
        let state = self.state.read();
        let names = state.claims.get(&workload.name).into_iter().flat_map(|(_, it)| &it.names);
        names.filter_map(|it| Some((it.clone(), state.models.owner(it)?.name.clone()))).collect()
    }

    pub fn key(&self) -> Key {
        Key(self.key.load(Relaxed))
    }

    pub fn set_key(&self, Key(key): Key) {
        self.key.store(key, Relaxed);
    }

    pub async fn keep_time(self: Arc<Self>) {
        for tick in (0..TICKS_AT_REST).cycle() {
            next_beat(TICK).await;
            let state = self.state.read();
            let boards = state.claims.values().map(|(workload, _)| &workload.board);
            boards.filter(|board| tick == 0 || board.has_requests()).for_each(|it| it.tick());
        }
    }
}

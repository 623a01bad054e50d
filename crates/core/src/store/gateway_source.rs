//! What one gateway pod has said.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::history::History;
use crate::catalog::{ReadFailure, field};
use crate::parse::{GatewayPage, GatewayPages};

/// One gateway pod's newest page.
#[derive(Clone, Debug)]
pub struct Heard {
    /// When the read began.
    pub time: i64,
    pub page: Arc<GatewayPage>,
}

#[derive(Debug, Default)]
pub(super) struct GatewayPodSource {
    pub failure: Option<ReadFailure>,
    /// As in `GatewayPages`.
    pub workloads: BTreeMap<String, Result<GatewaySource, String>>,
}

/// Of one workload.
#[derive(Debug)]
pub(super) struct GatewaySource {
    pub heard: Heard,
    pub held: History,
    /// By the backend's name.
    pub in_flight: BTreeMap<String, History>,
}

impl GatewayPodSource {
    pub fn record(&mut self, GatewayPages(pages): GatewayPages, now: i64) {
        self.failure = None;
        self.workloads.retain(|name, _| pages.contains_key(name));
        for (name, page) in pages {
            let earlier = self.workloads.remove(&name).and_then(Result::ok);
            self.workloads.insert(name, page.map(|page| GatewaySource::after(earlier, page, now)));
        }
    }
}

impl GatewaySource {
    fn after(earlier: Option<Self>, page: GatewayPage, now: i64) -> Self {
        let new = || (History::new(field::WAITING, true), BTreeMap::new());
        let (mut held, mut in_flight) = earlier.map_or_else(new, |it| (it.held, it.in_flight));
        held.push(Ok(page.held), None, now);
        in_flight.retain(|name, _| page.backends.contains_key(name));
        for (name, backend) in &page.backends {
            let history = in_flight.entry(name.clone());
            let history = history.or_insert_with(|| History::new(field::IN_FLIGHT, true));
            history.push(Ok(backend.in_flight), None, now);
        }
        Self { heard: Heard { time: now, page: page.into() }, held, in_flight }
    }
}

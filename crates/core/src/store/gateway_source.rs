//! What one gateway pod has said.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::history::History;
use crate::catalog::{ReadFailure, field};
use crate::parse::GatewayPage;

/// One gateway pod's newest page.
#[derive(Clone, Debug)]
pub struct Heard {
    /// When the read began.
    pub time: i64,
    pub page: Arc<GatewayPage>,
}

#[derive(Debug)]
pub(super) struct GatewaySource {
    pub heard: Option<Heard>,
    pub failure: Option<ReadFailure>,
    pub held: History,
    /// By the backend's name.
    pub in_flight: BTreeMap<String, History>,
}

impl GatewaySource {
    pub fn new() -> Self {
        let held = History::new(field::WAITING, true);
        Self { heard: None, failure: None, held, in_flight: BTreeMap::new() }
    }

    pub fn record(&mut self, page: GatewayPage, now: i64) {
        self.held.push(Ok(page.held), None, now);
        self.in_flight.retain(|name, _| page.backends.contains_key(name));
        for (name, backend) in &page.backends {
            let history = self.in_flight.entry(name.clone());
            let history = history.or_insert_with(|| History::new(field::IN_FLIGHT, true));
            history.push(Ok(backend.in_flight), None, now);
        }
        self.heard = Some(Heard { time: now, page: page.into() });
        self.failure = None;
    }
}

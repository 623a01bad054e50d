//! What the routes share.

use std::sync::Arc;

use gpuscale_core::query::{Options, Query, Values};
use gpuscale_core::selector::Selector;
use http::StatusCode;

use super::auth::{Access, Gate, User};
use super::failure::Failure;
use super::statistics::Statistics;
use crate::adapter::Adapter;
use crate::collect::Demand;
use crate::readiness::Obstacle;
use crate::state::State;

#[derive(Clone)]
pub struct App {
    pub state: Arc<State>,
    pub gate: Arc<Gate>,
    pub demand: Demand,
    pub adapter: Option<Arc<Adapter>>,
    pub statistics: Arc<Statistics>,
}

impl App {
    /// Lets a request for values through if the caller may have them and the server knows them.
    pub async fn admit(&self, user: &User, access: Access) -> Result<(), Failure> {
        self.gate.authorize(user, access).await?;
        let starting = Obstacle::SourcesNotTried;
        if self.state.readiness.has(&starting) {
            let message = format!("gpuscale is starting: {starting}");
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        Ok(())
    }

    pub fn options(&self, selector: Selector) -> Result<Options, Failure> {
        Options::new(selector, self.state.window).map_err(Failure::bad_request)
    }

    pub async fn answer<T>(
        &self,
        query: &Query<'_>,
        render: impl FnOnce(Values<'_>) -> T,
    ) -> Result<T, Failure> {
        self.demand.prepare_for(query).await;
        self.state.view(|view| view.answer(query).map(render)).map_err(|absence| {
            self.statistics.count_absence(&absence);
            Failure::not_found(absence)
        })
    }
}

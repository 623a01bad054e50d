//! Collects what is asked for: engines are read, and windows kept, only once somebody needs them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use gpuscale_core::query::{Query, View};
use gpuscale_core::store::{Need, SeriesKey};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::SourceSettings;
use super::engines::Engines;
use super::gateways;
use crate::state::State;

const STANDING_WINDOWS_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Demand {
    state: Arc<State>,
    engines: Arc<Engines>,
}

impl Demand {
    /// From now on it also follows the autoscalers' own questions, so that a replica that no HPA
    /// has asked yet has their answers too.
    pub fn start(state: &Arc<State>, settings: &SourceSettings, tasks: &mut JoinSet<()>) -> Self {
        let engines = Arc::new(Engines::new(state.clone(), settings));
        tasks.spawn(engines.clone().follow_autoscalers());
        tasks.spawn(gateways::follow(state.clone(), settings.direct_reads));
        let demand = Self { state: state.clone(), engines };
        tasks.spawn(demand.clone().keep_standing_windows());
        demand
    }

    pub async fn prepare_for(&self, query: &Query<'_>) {
        self.read_pages(|view| view.pages_asked(query)).await;
        self.keep_windows(&self.state.view(|view| view.series_without_window(query)));
    }

    /// Has the chosen pods' pages read from now on, and waits a moment for those that are new.
    pub async fn read_pages(&self, choose: impl for<'a> FnOnce(View<'a>) -> Vec<Need<'a>>) {
        self.engines.ask(choose).await;
    }

    fn keep_windows(&self, series: &[SeriesKey]) {
        if !series.is_empty() {
            self.state.store.write().keep_windows(series);
        }
    }

    async fn keep_standing_windows(self) {
        self.state.readiness.wait_until_ready().await;
        loop {
            // A set, since any number of autoscalers may ask about one series.
            let mut series = HashSet::new();
            let find = |view: View<'_>, namespace: &str| {
                for query in view.standing_queries(namespace) {
                    series.extend(view.series_without_window(&query));
                }
            };
            self.state.view_each(None, find).await;
            self.keep_windows(&Vec::from_iter(series));
            sleep(STANDING_WINDOWS_PERIOD).await;
        }
    }
}

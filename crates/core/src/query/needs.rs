//! What must be collected and kept for a question to have its answer.

use gpuscale_api::gateway;

use super::options::Options;
use super::question::{Query, Subject};
use super::view::View;
use crate::catalog::Origin;
use crate::cluster::{Autoscaler, Pod, Question};
use crate::selector::Selector;
use crate::store::{LONGEST_WINDOW, Need, Scope, SeriesKey};

/// A list of more serving pods shows only the engines that are read anyway. One look at 10,000 pods
/// would otherwise start 10,000 readers.
const LISTED_ENGINES_LIMIT: usize = 1000;

impl<'a> View<'a> {
    /// Each question of each autoscaler of a namespace. Every replica prepares for them, whichever
    /// is then asked.
    pub fn standing_queries(
        &self,
        namespace: &'a str,
    ) -> impl Iterator<Item = Query<'a>> + use<'a> {
        let names = self.names;
        let autoscalers = self.cluster.namespace(namespace).autoscalers.iter();
        let questions = autoscalers.flat_map(move |(key, autoscaler)| {
            // Any other name may well be another adapter's, and no reason to search a namespace.
            let may_be_ours = move |Question { metric, about, .. }: &&Question| {
                Autoscaler::own_name(key).is_some()
                    || (!names.is_forwarded(metric)
                        && (about.is_some() || names.resolve(metric).is_some()))
            };
            autoscaler.metrics.iter().filter(may_be_ours)
        });
        questions.filter_map(move |question| {
            let options = Options::new(question.selector.clone(), LONGEST_WINDOW).ok()?;
            let subject = question.about.as_ref().map_or(Subject::Namespace, Subject::Target);
            Some(Query { namespace, subject, metric: &question.metric, options })
        })
    }

    /// What must be read of the pods' own pages to answer this.
    pub fn pages_asked(&self, query: &Query<'_>) -> Vec<Need<'a>> {
        match query.resolve(self) {
            Some(it) if it.scope.metric.origin() == Origin::Engine => {
                let pods = self.serving_pods(query, &it.scope).into_iter();
                pods.flat_map(|pod| self.store.needs(pod, &it.scope)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The same for a list of one namespace or of all. Pods `without_gpus` are looked at while there
    /// is room, if they give a sign of being an engine.
    pub fn engines_listed(
        &self,
        only: Option<&str>,
        selector: &Selector,
        without_gpus: bool,
    ) -> Vec<Need<'a>> {
        let serving = || {
            (self.cluster.namespaces(only))
                .flat_map(|namespace| self.cluster.namespace(namespace).matching(selector))
                // A gateway would pass a read on, and show the workload's engine as its own.
                .filter(|pod| pod.is_serving() && pod.labels.get(gateway::LABEL).is_none())
        };
        let may_be_engine = |pod: &Pod| {
            without_gpus
                && (pod.scrape_target.has_sign_of_engine() || self.store.engine_name(pod).is_some())
        };
        let within_limit = |is_listed: &dyn Fn(&Pod) -> bool| {
            let pods = serving().filter(|pod| is_listed(pod)).take(LISTED_ENGINES_LIMIT + 1);
            let needs = Vec::from_iter(pods.map(|pod| Need { pod, series: None }));
            (needs.len() <= LISTED_ENGINES_LIMIT).then_some(needs)
        };
        within_limit(&|pod| self.holds_gpu(pod) || may_be_engine(pod))
            .or_else(|| within_limit(&|pod| self.holds_gpu(pod)))
            .unwrap_or_default()
    }

    /// The series that this is answered from and that keep no window, for `Store::keep_windows`.
    pub fn series_without_window(&self, query: &Query<'_>) -> Vec<SeriesKey> {
        match query.resolve(self) {
            Some(it) if it.scope.may_lack_window() => (self.serving_pods(query, &it.scope).iter())
                .flat_map(|pod| self.store.series_without_window(self.cluster, pod, &it.scope))
                .collect(),
            _ => Vec::new(),
        }
    }

    fn serving_pods(&self, query: &Query<'_>, scope: &Scope) -> Vec<&'a Pod> {
        let mut pods = self.selected_pods(query, scope);
        pods.retain(|pod| pod.is_serving());
        pods
    }
}

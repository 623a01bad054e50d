//! What must be collected and kept for a question to have its answer.

use super::question::{Options, Query, Subject};
use super::view::View;
use crate::catalog::Origin;
use crate::cluster::Pod;
use crate::cluster::selector::Selector;
use crate::store::{LONGEST_WINDOW, Scope, SeriesKey};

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
        let autoscalers = self.cluster.namespace(namespace).autoscalers.values();
        autoscalers.flat_map(|autoscaler| &autoscaler.metrics).filter_map(move |question| {
            let options = Options::new(question.selector.clone(), LONGEST_WINDOW).ok()?;
            let subject = question.about.as_ref().map_or(Subject::Namespace, Subject::Target);
            Some(Query { namespace, subject, metric: &question.metric, options })
        })
    }

    /// The pods whose engines must be read to answer this.
    pub fn engines_asked(&self, query: &Query<'_>) -> Vec<&'a Pod> {
        match query.resolve(self) {
            Some(it) if it.scope.metric.origin() == Origin::Engine => {
                self.serving_pods(query, &it.scope)
            }
            _ => Vec::new(),
        }
    }

    /// The same for a list of one namespace or of all.
    pub fn engines_listed(&self, only: Option<&str>, selector: &Selector) -> Vec<&'a Pod> {
        let serving: Vec<&Pod> = (self.cluster.namespaces(only))
            .flat_map(|namespace| self.gpu_pods(namespace, selector))
            .filter(|pod| pod.is_serving())
            .take(LISTED_ENGINES_LIMIT + 1)
            .collect();
        if serving.len() > LISTED_ENGINES_LIMIT { Vec::new() } else { serving }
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

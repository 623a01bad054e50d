//! In a large cluster most series keep only their newest sample, until they are told to keep a
//! window. Finding such series only reads the store, so it needs no write lock.

use super::history::always_keeps_window;
use super::scope::Scope;
use super::sources::Store;
use crate::catalog::{Field, SourceId};
use crate::cluster::{Cluster, Pod};
use crate::parse::Identity;

/// One field of one device, for one owner, from one source.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SeriesKey {
    source: SourceId,
    identity: Identity,
    field: Field,
}

impl Scope {
    pub(crate) fn may_lack_window(&self) -> bool {
        !self.fields().all(always_keeps_window)
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        let metrics = [&self.metric].into_iter().chain(self.metric.divisor());
        metrics.flat_map(|metric| metric.fields()).map(|(field, _)| field)
    }
}

impl Store {
    /// The series that this pod's value is made of, and that keep no window.
    pub(crate) fn series_without_window(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Vec<SeriesKey> {
        let mut keys = Vec::new();
        for worker in scope.workers(pod) {
            keys.extend(self.series_without_window(cluster, worker, scope));
        }
        for source in self.gpu_sources(&pod.node) {
            let Ok(attribution) = self.attribute(source, cluster, pod, scope) else { continue };
            for holding in attribution.holdings {
                let histories = scope.fields().filter_map(|field| holding.history(field));
                keys.extend(histories.filter(|it| !it.has_window()).map(|history| SeriesKey {
                    source: source.id.clone(),
                    identity: holding.identity.clone(),
                    field: history.field.clone(),
                }));
            }
        }
        keys
    }

    /// From now on these keep a window, for as long as their pages have them.
    pub fn keep_windows(&mut self, series: &[SeriesKey]) {
        for SeriesKey { source, identity, field } in series {
            let source = self.source_mut(source);
            if let Some(history) = source.and_then(|it| it.devices.history_mut(identity, field)) {
                history.keep_window();
            }
        }
    }
}

//! The values that an HPA gets.

use std::borrow::Cow;

use gpuscale_api::reason::{Code, Reason};

use super::question::{Query, Resolved, Subject, Which};
use super::selection::{NamedSet, Selection};
use super::total::Total;
use super::view::View;
use crate::catalog::{Absence, Metric, UnknownMetric, is_recommendation};
use crate::cluster::Reference;
use crate::sample::Sample;
use crate::store::{Scope, Shown};

/// The controller renews its answer every 30 s.
pub const RECOMMENDATION_LIMIT_MS: i64 = 90_000;

/// The name and value of each object that has one.
pub type Values<'a> = Vec<(Cow<'a, str>, Sample)>;

impl<'a> View<'a> {
    /// The list is never empty.
    pub fn answer(&self, query: &Query<'_>) -> Result<Values<'a>, Absence> {
        if is_recommendation(query.metric) {
            return self.recommendation(query);
        }
        let resolved = query.resolve(self).ok_or_else(|| self.names.unknown(query.metric))?;
        self.values(query, &resolved).map_err(|absence| {
            let unknown = match self.names.resolve(query.metric) {
                Some(_) => self.misspelling(query.metric, &resolved.scope.metric),
                None => self.on_no_page(query, &resolved.scope, &absence),
            };
            unknown.map_or(absence, Absence::from)
        })
    }

    fn values(&self, query: &Query<'_>, resolved: &Resolved) -> Result<Values<'a>, Absence> {
        match self.select(query, &resolved.scope)? {
            Selection::Each(pods) => {
                let values = self.pod_values(&pods, &resolved.scope)?;
                self.check_safe(query, resolved, "", &pods, values.sum())?;
                Ok(values
                    .read
                    .into_iter()
                    .map(|(pod, sample)| (pod.name.as_str().into(), sample))
                    .collect())
            }
            Selection::Sets(sets) => self.values_of_sets(query, sets, resolved),
        }
    }

    fn values_of_sets(
        &self,
        query: &Query<'_>,
        sets: Vec<NamedSet<'_>>,
        resolved: &Resolved,
    ) -> Result<Values<'a>, Absence> {
        let mut values = Vec::new();
        let mut last_reason = None;
        for NamedSet { name, pods } in sets {
            let value = pods.and_then(|pods| {
                let total = self.total(&pods, &resolved.scope, resolved.mix)?;
                self.check_safe(query, resolved, &name, &pods, total.sample.value)?;
                value_of(&total, resolved)
            });
            match value.or_else(|absence| self.only_held(query, resolved, &name).ok_or(absence)) {
                Ok(sample) => values.push((name.into(), sample)),
                Err(absence) => last_reason = Some(absence),
            }
        }
        match last_reason {
            Some(reason) if values.is_empty() => Err(reason),
            _ => Ok(values),
        }
    }

    /// Any DCGM_FI_ name may be a field that an exporter was set to publish. If none does and it is
    /// close to a known name, it is a slip.
    fn misspelling(&self, name: &str, metric: &Metric) -> Option<UnknownMetric> {
        let field = metric.preferred_field();
        if field.is_listed() || self.store.publishes(field) {
            return None;
        }
        Some(self.names.unknown(name)).filter(|unknown| unknown.closest.is_some())
    }

    /// Any other name may be on a pod's page. It is unknown if none has had it, and they have
    /// been read or it is close to a known one.
    fn on_no_page(&self, query: &Query<'_>, scope: &Scope, why: &Absence) -> Option<UnknownMetric> {
        let pods = self.selected_pods(query, scope);
        if pods.iter().any(|pod| self.store.shown(pod, scope) > Some(Shown::Nothing)) {
            return None;
        }
        let Reason { code, details, .. } = why.reason();
        let unknown = self.names.unknown(query.metric);
        let closest = details.suggestion.or(unknown.closest);
        (code == Code::UnknownMetric || closest.is_some())
            .then_some(UnknownMetric { closest, ..unknown })
    }

    /// The highest recent answer of the GpuAutoscalers with this target.
    fn recommendation(&self, query: &Query<'_>) -> Result<Values<'a>, Absence> {
        let target = match &query.subject {
            Subject::Groups(kind, Which::Named(name)) => Reference::new(kind.kind(), name),
            Subject::Target(target) => (*target).clone(),
            _ => return Err(Absence::NoRecommendation),
        };
        let highest = (self.cluster.namespace(query.namespace).autoscalers.values())
            .filter(|autoscaler| autoscaler.target.is(&target))
            .filter_map(|autoscaler| autoscaler.recommendation)
            .filter(|answer| self.now - answer.time <= RECOMMENDATION_LIMIT_MS)
            .max_by(|a, b| a.value.total_cmp(&b.value))
            .ok_or(Absence::NoRecommendation)?;
        Ok(vec![(target.name.into(), highest)])
    }
}

fn value_of(total: &Total, resolved: &Resolved) -> Result<Sample, Absence> {
    if resolved.wants_total {
        Ok(total.sample)
    } else if total.ready == 0 {
        Err(Absence::NoneReady)
    } else {
        Ok(total.sample.divided_by(total.ready))
    }
}

//! The requests of a workload that has no serving pod. Its gateway holds them all (value rule 10).

use std::time::Duration;

use gpuscale_api::metrics::Row;

use super::question::{Query, Resolved, Subject};
use super::view::View;
use crate::catalog::{Metric, field};
use crate::cluster::{Reference, Sizing};
use crate::sample::Sample;
use crate::store::Scope;

impl View<'_> {
    /// The total for the object of this name, where that cannot shrink a workload that is starting.
    pub(super) fn only_held(
        &self,
        query: &Query<'_>,
        resolved: &Resolved,
        name: &str,
    ) -> Option<Sample> {
        let workload = match &query.subject {
            Subject::Groups(kind, _) => Reference::new(kind.kind(), name),
            Subject::Target(target) => (*target).clone(),
            _ => return None,
        };
        let is_of_held =
            [field::WAITING, field::IN_FLIGHT].iter().any(|it| resolved.scope.metric.is(it))
                && resolved.scope.labels.0.is_empty();
        let objects = self.cluster.namespace(query.namespace);
        let gateway = objects.gateways().find(|gateway| gateway.target.is(&workload))?;
        let is_all = gateway.is_in_path()
            && !gateway.running.is_empty()
            && objects.serving_pods_of(&workload) == 0;
        if !(is_of_held && is_all && resolved.wants_total) {
            return None;
        }
        let held = self.store.held(&gateway, &resolved.scope).ok()?;
        let replicas = objects.group(&workload)?.scale.as_ref()?.wanted;
        let hpas = objects.autoscalers.values().filter(|it| it.target.is(&workload));
        let mut sizings = hpas.flat_map(|hpa| &hpa.metrics).filter_map(|question| question.sizing);
        let keeps_all = sizings.all(|sizing| match sizing {
            Sizing::AverageValue(each) | Sizing::Value(each) => {
                (held.value / each).ceil() >= replicas.into()
            }
            Sizing::EachPod(_) => true,
        });
        keeps_all.then_some(held)
    }

    /// Adds what the gateways hold to a namespace's rows of workloads, and with `adds_rows` a row for
    /// each workload behind one that has none.
    pub fn add_gateways(&self, namespace: &str, rows: &mut Vec<Row>, adds_rows: bool) {
        let objects = self.cluster.namespace(namespace);
        let now = Scope::new(Metric::waiting(), Duration::ZERO, self.now);
        for gateway in objects.gateways() {
            let is_its = |row: &Row| Reference::new(&row.kind, &row.name).is(gateway.target);
            if adds_rows && !rows.iter().any(is_its) {
                let Reference { kind, name } = gateway.target.clone();
                let serving = objects.serving_pods_of(gateway.target);
                let pods = objects.pods_of(gateway.target).len().max(serving);
                rows.push(Row {
                    namespace: namespace.into(),
                    kind,
                    name,
                    pods,
                    serving,
                    ..Row::default()
                });
            }
            let Some(row) = rows.iter_mut().find(|row| is_its(row)) else { continue };
            let held = self.store.held(&gateway, &now).ok().filter(|_| !gateway.running.is_empty());
            row.held = held.map(|sample| sample.value);
            row.asleep = gateway.is_asleep && row.serving == 0;
        }
    }
}

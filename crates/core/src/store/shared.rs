//! A GPU that several pods of one total share counts once in it (value rule 8).

use std::collections::BTreeMap;
use std::time::Duration;

use super::attribution::Attribution;
use super::devices::Holding;
use super::scope::Scope;
use super::source::Source;
use super::sources::Store;
use crate::catalog::sharing::{Shares, Split};
use crate::catalog::{Aggregation, Field};
use crate::cluster::{Cluster, Pod};
use crate::parse::Device;

/// The pods of the total that hold one device.
struct Holders<'a> {
    field: &'a Field,
    whole: Option<f64>,
    /// By the pod's position.
    values: BTreeMap<usize, f64>,
}

impl Store {
    /// For each of the pods, the part of its value that is not also another's. `None` is all of each.
    pub fn parts_in_total(
        &self,
        cluster: &Cluster,
        pods: &[&Pod],
        scope: &Scope,
    ) -> Option<Vec<f64>> {
        let may_share = |pod: &&Pod| {
            self.gpu_sources(&pod.node).any(|it| it.devices.has_shared || !it.devices.names_pods())
        };
        if !scope.metric.is_divided_among_pods() || !pods.iter().any(may_share) {
            return None;
        }
        let mut parts = vec![1.0; pods.len()];
        let mut devices: BTreeMap<&Device, Holders<'_>> = BTreeMap::new();
        for (position, pod) in pods.iter().enumerate() {
            let Some((source, own)) = self.first_attribution(cluster, pod, scope) else { continue };
            // Under value rule 4 it has its part of the node's devices, and of a sum it has that already.
            if own.share < 1.0 {
                let devices = own.share * own.holdings.len() as f64;
                let is_sum = scope.metric.aggregation() == Aggregation::Sum;
                parts[position] = if is_sum { 1.0 } else { devices / f64::from(pod.gpu_count()) };
                continue;
            }
            for holding in own.holdings {
                let Some((field, value)) = newest(holding, scope) else { continue };
                let holders = devices.entry(holding.device()).or_insert_with(|| {
                    let unowned = source.devices.unowned(source.devices.host_of(holding));
                    let whole = unowned.iter().find(|it| it.device() == holding.device());
                    let whole = whole.and_then(|it| newest(it, scope)).map(|(_, value)| value);
                    Holders { field, whole, values: BTreeMap::new() }
                });
                holders.values.insert(position, value);
            }
        }
        // What each pod's devices read together, and the part of that which counts.
        let mut sums = vec![(0.0, 0.0); pods.len()];
        for Holders { field, whole, values } in devices.values() {
            let mut shares = Shares::default();
            values.values().for_each(|value| shares.add(*value));
            // Shares that are wrong have been replaced as they were read. Those that fall short here
            // lack the pods of other totals.
            let copies = if shares.split(field, *whole) == Split::Copies { shares.pods } else { 1 };
            for (position, value) in values {
                // A device that rests at this moment has a part in the window's mean all the same.
                let weight = value.max(f64::MIN_POSITIVE.sqrt());
                sums[*position].0 += weight;
                sums[*position].1 += weight / f64::from(copies);
            }
        }
        for (position, (all, counted)) in sums.into_iter().enumerate().filter(|(_, it)| it.0 > 0.0)
        {
            parts[position] = counted / all;
        }
        Some(parts)
    }

    fn first_attribution<'a>(
        &'a self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Option<(&'a Source, Attribution<'a>)> {
        self.gpu_sources(&pod.node).find_map(|source| {
            let own = self.attribute(source, cluster, pod, scope).ok()?;
            own.holdings.iter().any(|it| newest(it, scope).is_some()).then_some((source, own))
        })
    }
}

fn newest<'a>(holding: &'a Holding, scope: &Scope) -> Option<(&'a Field, f64)> {
    scope.metric.fields().iter().find_map(|(field, _)| {
        let history = holding.history(field)?;
        Some((&history.field, history.mean(0, Duration::ZERO, scope.now).ok()?.value))
    })
}

//! Turns the series of the other exporters into readings such as dcgm-exporter's would give.

use std::collections::{BTreeMap, HashSet};

use super::exposition::Series;
use super::identity::{Device, Identity, LabelSet, Owner, usual_spelling, without_prefix};
use super::reading::{DeviceReadings, Reading, lags};
use crate::catalog::exporter::{Dialect, Published};
use crate::catalog::{Aggregation, Field};

#[derive(Default)]
pub(super) struct DialectSeries<'a> {
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    row: &'static Published,
    labels: LabelSet<'a>,
    figure: Figure,
}

#[derive(Clone, Copy)]
struct Figure {
    /// In the field's unit.
    value: f64,
    timestamp: Option<i64>,
}

/// Of one field, by the part of the device. The whole is "".
type Parts = BTreeMap<String, Figure>;

impl<'a> DialectSeries<'a> {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn offer(&mut self, row: &'static Published, series: &Series<'a>, labels: LabelSet<'a>) {
        let figure = Figure { value: series.value * row.factor, timestamp: series.timestamp };
        if is_of_use(row.dialect, &labels) {
            self.lines.push(Line { row, labels, figure });
        }
    }

    pub fn label_sets(&self) -> impl Iterator<Item = &LabelSet<'a>> {
        self.lines.iter().map(|line| &line.labels)
    }

    /// `relabelled` has the instances whose `pod` is the exporter's own.
    pub fn finish(self, relabelled: &HashSet<String>) -> Vec<DeviceReadings> {
        let mut all: BTreeMap<(Identity, Field), Parts> = BTreeMap::new();
        let mut containers: BTreeMap<(Identity, Field), Parts> = BTreeMap::new();
        for Line { row, labels, figure } in self.lines {
            let identity = identity(row.dialect, &labels, relabelled.contains(labels.instance()));
            if let Dialect::HamiShare | Dialect::OldHamiShare = row.dialect {
                let mut of_pod = identity.clone();
                let Some(owner) = &mut of_pod.owner else { continue };
                let container = std::mem::take(&mut owner.container);
                keep(containers.entry((of_pod, row.field.clone())).or_default(), container, figure);
            }
            let part = labels.key(|name| row.parts.contains(&name));
            keep(all.entry((identity, row.field.clone())).or_default(), part, figure);
        }
        // A pod gets the highest of its holdings of a device, which is then this one.
        for ((identity, field), shares) in containers.into_iter().filter(|it| it.1.len() > 1) {
            let mut total = sum(&current(&shares));
            total.value = total.value.clamp(0.0, field.ceiling().unwrap_or(f64::MAX));
            // None of the containers may then stand for the pod.
            for container in shares.into_keys().filter(|_| total.value.is_nan()) {
                let mut identity = identity.clone();
                identity.owner.iter_mut().for_each(|owner| owner.container.clone_from(&container));
                all.remove(&(identity, field.clone()));
            }
            all.insert((identity, field), [(String::new(), total)].into());
        }
        let of_device = |((identity, field), parts): ((Identity, Field), Parts)| {
            let figure = parts.get("").copied().unwrap_or_else(|| combine(&field, &parts));
            readings(identity, field, figure)
        };
        all.into_iter().map(of_device).collect()
    }
}

pub(super) fn is_of_use(dialect: Dialect, labels: &LabelSet<'_>) -> bool {
    match dialect {
        // A whole GPU has `gpu_gfx_activity`, which is a mean and not one moment's.
        Dialect::AmdPartition => match labels.first(&["gpu_compute_partition_type"]) {
            Some(kind) => !["spx", "none", "na"].contains(&kind.to_lowercase().as_str()),
            None => labels.identity(false).device.slice.is_some(),
        },
        // These are OpenTelemetry's names for any hardware.
        Dialect::Xpumd => {
            labels.first(&["pci_bdf"]).is_some()
                && labels.first(&["hw_memory_location"]) != Some("system")
        }
        _ => true,
    }
}

pub(super) fn identity(dialect: Dialect, labels: &LabelSet<'_>, relabelled: bool) -> Identity {
    let Identity { device, host, owner, size } = labels.identity(relabelled);
    let named = |names: [&str; 3]| Owner::new(names.map(|name| labels.first(&[name])));
    let owner = match dialect {
        Dialect::HamiShare | Dialect::AmdPartition => owner,
        Dialect::OldHamiShare => named(["podnamespace", "podname", "ctrname"]),
        Dialect::XpuManager => named(["kube_namespace", "kube_pod", "kube_container"]),
        Dialect::Gaudi => named(["pod_namespace", "pod_name", "container_name"]),
        Dialect::HamiHost | Dialect::NvidiaSmi | Dialect::Xpumd => None,
    };
    let gpu = match dialect {
        Dialect::HamiShare | Dialect::OldHamiShare | Dialect::HamiHost => {
            labels.first(&["device_uuid", "deviceuuid"]).map(usual_spelling)
        }
        Dialect::NvidiaSmi => {
            labels.first(&["uuid"]).map(|uuid| format!("GPU-{}", without_prefix(uuid)))
        }
        // Intel's UUIDs follow from the bus address, and so repeat on other nodes.
        Dialect::XpuManager | Dialect::Xpumd => {
            labels.first(&["pci_bdf", "uuid", "dev_file"]).map(|id| format!("{host}#{id}"))
        }
        Dialect::AmdPartition | Dialect::Gaudi => None,
    };
    Identity { device: gpu.map_or(device, Device::whole), host, owner, size }
}

/// The newest, and of equals the highest.
fn keep(parts: &mut Parts, part: String, figure: Figure) {
    let kept = parts.entry(part).or_insert(figure);
    if kept.value.is_nan() || (figure.timestamp, figure.value) > (kept.timestamp, kept.value) {
        *kept = figure;
    }
}

/// A mean does without its bad parts, and a sum with one is bad itself.
fn combine(field: &Field, parts: &Parts) -> Figure {
    let mut usable = current(parts);
    usable.retain(|figure| field.check(figure.value).is_ok());
    let total = sum(&usable);
    let value = match field.aggregation() {
        Aggregation::Sum if usable.len() < parts.len() => f64::NAN,
        Aggregation::Sum => total.value,
        _ => total.value / usable.len() as f64,
    };
    Figure { value, ..total }
}

fn current(parts: &Parts) -> Vec<Figure> {
    let newest = parts.values().filter_map(|it| it.timestamp).max();
    parts.values().filter(|it| !lags(it.timestamp, newest)).copied().collect()
}

fn sum(figures: &[Figure]) -> Figure {
    let timestamp = figures.iter().filter_map(|it| it.timestamp).max();
    Figure { value: figures.iter().map(|it| it.value).sum(), timestamp }
}

fn readings(identity: Identity, field: Field, figure: Figure) -> DeviceReadings {
    let Figure { value, timestamp } = figure;
    let reading = Reading { field, value: Ok(value), timestamp, line: 0 };
    DeviceReadings { identity, readings: vec![reading] }
}

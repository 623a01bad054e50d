//! Gathers a page's GPU series by their device and its owner (value rules 2 and 3).

use std::collections::{BTreeMap, HashMap, HashSet};

use super::dialects::DialectSeries;
use super::exposition::Series;
use super::identity::{Identity, LabelSet};
use super::reading::{DeviceReadings, Reading};
use super::warning::{Topic, Warnings};
use crate::catalog::Field;
use crate::catalog::exporter::Published;

const NAME_LIMIT: usize = 1000;
/// Of the sets of labels that are kept: one for each device and owner, or for each line of a dialect.
pub const DEVICE_LIMIT: usize = 300_000;
/// One with more counts as several.
const USUAL_LABELS: usize = 24;

#[derive(Default)]
pub(super) struct GpuSeries<'a> {
    /// The series that have the same labels, in the order of their first lines.
    groups: Vec<(LabelSet<'a>, Vec<Reading>)>,
    /// From the labels' text to their position in `groups`.
    group_of: HashMap<&'a str, usize>,
    names: HashSet<&'a str>,
    /// The last line's name, which the next usually shares, and its field.
    last_name: &'a str,
    last_field: Option<Field>,
    last_row: Option<&'static Published>,
    dialects: DialectSeries<'a>,
    label_sets: usize,
}

impl<'a> GpuSeries<'a> {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.dialects.is_empty()
    }

    pub fn is_over_limit(&self) -> bool {
        self.label_sets > DEVICE_LIMIT
    }

    /// Says whether the series is about a GPU.
    pub fn offer(&mut self, line: usize, series: &Series<'a>, warnings: &mut Warnings) -> bool {
        let Some(field) = self.field_of(series.name) else {
            let Some(row) = self.last_row else { return false };
            let labels = LabelSet::of(series);
            self.label_sets += 1 + labels.count() / USUAL_LABELS;
            self.dialects.offer(row, series, labels);
            return true;
        };
        // Listed fields always pass, so that a flood of names cannot crowd them out.
        if !field.is_listed() && !self.names.contains(series.name) {
            warnings.add(Topic::TooManyNames, || {
                format!("skipped line {line}: over {NAME_LIMIT} GPU metric names")
            });
            return true;
        }
        let group = *self.group_of.entry(series.label_text).or_insert_with(|| {
            let labels = LabelSet::of(series);
            self.label_sets += 1 + labels.count() / USUAL_LABELS;
            self.groups.push((labels, Vec::new()));
            self.groups.len() - 1
        });
        let Series { value, timestamp, .. } = *series;
        self.groups[group].1.push(Reading {
            field,
            value: Ok(value),
            timestamp,
            line: line as u32,
        });
        true
    }

    fn field_of(&mut self, name: &'a str) -> Option<Field> {
        if name != self.last_name {
            self.last_name = name;
            self.last_field = Field::published_as(name);
            self.last_row = Published::named(name);
            let has_room = self.names.len() < NAME_LIMIT;
            if self.last_field.as_ref().is_some_and(|field| field.is_listed() || has_room) {
                self.names.insert(name);
            }
        }
        self.last_field.clone()
    }

    /// Sorted, so that those of one device are adjacent. The values are not checked yet.
    pub fn finish(self) -> Vec<DeviceReadings> {
        let relabelled_instances: HashSet<String> = (self.groups.iter())
            .map(|(labels, _)| labels)
            .chain(self.dialects.label_sets())
            .filter(|labels| labels.first(&["exported_pod"]).is_some())
            .map(|labels| labels.instance().to_owned())
            .collect();
        let mut by_identity: BTreeMap<Identity, Vec<Reading>> = BTreeMap::new();
        for (labels, readings) in self.groups {
            let identity = labels.identity(relabelled_instances.contains(labels.instance()));
            by_identity.entry(identity).or_default().extend(readings);
        }
        for DeviceReadings { identity, readings } in self.dialects.finish(&relabelled_instances) {
            by_identity.entry(identity).or_default().extend(readings);
        }
        let entry = |(identity, readings)| DeviceReadings { identity, readings };
        by_identity.into_iter().map(entry).collect()
    }
}

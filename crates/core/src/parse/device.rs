//! Checks the readings of one device against each other (value rules 3, 5 and 8).

use std::collections::{BTreeMap, BTreeSet};

use super::identity::{Device, Identity};
use super::reading::{DeviceReadings, Reading, lags};
use super::warning::{Topic, Warnings};
use crate::catalog::sharing::{Shares, Split};
use crate::catalog::{Fault, Field, Metric, field};

/// From this utilisation on, a profiling ratio of exactly 0 cannot be true.
const BUSY_PERCENT: f64 = 50.0;
/// From this utilisation on, some pod must be using the device.
const IN_USE_PERCENT: f64 = 5.0;

/// Leaves each owner of the device with one checked reading for each field, in order of field.
pub(super) fn check(owners: &mut [DeviceReadings], warnings: &mut Warnings) {
    drop_lagging(owners, warnings);
    let busy = owners.iter().any(shows_work);
    for DeviceReadings { identity, readings } in owners.iter_mut() {
        readings.iter_mut().for_each(|reading| check_value(reading, identity, busy, warnings));
        keep_one_for_each_field(readings);
    }
    check_shares(&field::GPU_UTIL, owners, warnings);
    check_shares(&field::FB_USED, owners, warnings);
    warn_of_owners(owners, warnings);
}

/// Value rule 8, where one read of a source has the device's value beside its pods'.
fn check_shares(field: &Field, owners: &mut [DeviceReadings], warnings: &mut Warnings) {
    let reading = |it: &DeviceReadings| it.readings.iter().find(|it| it.field == *field).cloned();
    let mut unowned = owners.iter().filter(|it| it.identity.owner.is_none());
    let Some(Reading { value: Ok(whole), timestamp, .. }) = unowned.find_map(reading) else {
        return;
    };
    let mut shares: BTreeMap<(&str, &str), f64> = BTreeMap::new();
    for holding in owners.iter() {
        let Some((owner, own)) = holding.identity.owner.as_ref().zip(reading(holding)) else {
            continue;
        };
        if own.timestamp != timestamp {
            return;
        }
        let share = shares.entry((&owner.namespace, &owner.pod)).or_default();
        *share = share.max(own.value.unwrap_or(0.0));
    }
    let mut all = Shares::default();
    shares.values().for_each(|share| all.add(*share));
    if all.split(field, Some(whole)) != Split::Wrong {
        return;
    }
    let sum: f64 = shares.values().sum();
    let device = &owners[0].identity.device;
    warnings.add(Topic::NotShares, || {
        let name = field.name();
        format!(
            "{name} of {device} is {whole}, and its shares add up to {sum}, so each gets {whole}"
        )
    });
    let readings = owners.iter_mut().flat_map(|it| &mut it.readings);
    readings.filter(|it| it.field == *field).for_each(|it| it.value = Ok(whole));
}

/// Whether a later page of the same shape would need `check_shares`.
pub(super) fn may_have_shares(owners: &[DeviceReadings]) -> bool {
    let is_owned = |it: &DeviceReadings| it.identity.owner.is_some();
    owners.iter().any(is_owned) && !owners.iter().all(is_owned)
}

/// Whether this number shows that its device is at work.
pub(crate) fn is_busy(field: &Field, device: &Device, raw: f64) -> bool {
    *field == field::GPU_UTIL
        && device.slice.is_none()
        && field.check(raw).is_ok_and(|value| value >= BUSY_PERCENT)
}

/// Value rule 5.
pub(crate) fn check_on_device(
    field: &Field,
    device: &Device,
    busy: bool,
    raw: f64,
) -> Result<f64, Fault> {
    match device.slice.as_deref() {
        Some(_) if *field == field::GPU_UTIL => Err(Fault::MigSlice),
        Some(partition) if *field == field::AMD_ACTIVITY && raw == 0.0 && partition != "0" => {
            Err(Fault::AmdPartition)
        }
        _ if busy && raw == 0.0 && [field::GR_ENGINE_ACTIVE, field::SM_ACTIVE].contains(field) => {
            Err(Fault::StuckAtZero)
        }
        _ => field.check(raw),
    }
}

fn drop_lagging(owners: &mut [DeviceReadings], warnings: &mut Warnings) {
    let newest = owners.iter().flat_map(|it| &it.readings).filter_map(|it| it.timestamp).max();
    for DeviceReadings { identity, readings } in owners {
        for Reading { field, .. } in readings.extract_if(.., |it| lags(it.timestamp, newest)) {
            warnings.add(Topic::Dropped, || {
                format!(
                    "dropped {} of {identity}: it is over 30 s older than the device's newest \
                     series",
                    field.name()
                )
            });
        }
    }
}

fn shows_work(DeviceReadings { identity, readings }: &DeviceReadings) -> bool {
    readings.iter().any(|it| match it.value {
        Ok(raw) => is_busy(&it.field, &identity.device, raw),
        Err(fault) => fault == Fault::RatioOrPercent,
    })
}

fn check_value(reading: &mut Reading, identity: &Identity, busy: bool, warnings: &mut Warnings) {
    let Ok(raw) = reading.value else { return };
    reading.value = check_on_device(&reading.field, &identity.device, busy, raw);
    let name = reading.field.name();
    match reading.value {
        Err(fault) => warnings
            .add(Topic::Dropped, || format!("dropped {name} {raw:?} of {identity}: {fault}")),
        Ok(value) if value != raw => warnings
            .add(Topic::Clamped, || format!("clamped {name} of {identity} from {raw} to {value}")),
        Ok(_) => {}
    }
}

/// Of several series for one field, the newest usable one stands, and of equals the highest.
fn keep_one_for_each_field(readings: &mut Vec<Reading>) {
    let rank = |it: &Reading| {
        let size = it.value.map_or(0, |value| value.abs().to_bits());
        (it.value.is_ok(), it.timestamp, size)
    };
    readings.sort_by(|a, b| a.field.cmp(&b.field).then_with(|| rank(b).cmp(&rank(a))));
    readings.dedup_by(|later, first| later.field == first.field);
}

fn warn_of_owners(owners: &[DeviceReadings], warnings: &mut Warnings) {
    let Some(device) = owners.first().map(|first| &first.identity.device) else { return };
    let pods: BTreeSet<_> = (owners.iter())
        .filter(|it| !it.readings.is_empty())
        .filter_map(|it| it.identity.owner.as_ref())
        .map(|owner| (&owner.namespace, &owner.pod))
        .collect();
    let values = (owners.iter())
        .flat_map(|it| &it.readings)
        .filter_map(|reading| Some((&reading.field, reading.value.ok()?)));
    match pods.len() {
        0 => warn_if_in_use(device, values, warnings),
        1 => {}
        pods => warn_of_copies(device, pods, values, warnings),
    }
}

fn warn_if_in_use<'a>(
    device: &Device,
    values: impl Iterator<Item = (&'a Field, f64)>,
    warnings: &mut Warnings,
) {
    let mut percentages =
        values.filter_map(|(field, value)| Some(value * Metric::utilization_factor(field)?));
    if let Some(percent) = percentages.find(|percent| *percent >= IN_USE_PERCENT) {
        warnings.add(Topic::Unowned, || {
            format!("{device} is {percent:.0}% busy, but the page names no pod for it")
        });
    }
}

/// A source that knows the shares gives the pods different values, or a device total that differs.
fn warn_of_copies<'a>(
    device: &Device,
    pods: usize,
    values: impl Iterator<Item = (&'a Field, f64)>,
    warnings: &mut Warnings,
) {
    let mut by_field: BTreeMap<&Field, Vec<f64>> = BTreeMap::new();
    for (field, value) in values {
        by_field.entry(field).or_default().push(value);
    }
    by_field.retain(|_, values| values.iter().all(|value| *value == values[0]));
    let Some(first) = by_field.keys().next() else { return };
    let others = match by_field.len() - 1 {
        0 => String::new(),
        count => format!(" and {count} other fields"),
    };
    warnings.add(Topic::Shared, || {
        format!(
            "{device} is shared by {pods} pods: each gets the whole device's value of {}{others}",
            first.name()
        )
    });
}

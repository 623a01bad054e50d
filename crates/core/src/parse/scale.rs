//! Whether `GPU_UTIL` is DCGM's percentage, or a collector has made a ratio of it and kept its name.
//!
//! DCGM's is a whole number, so a fraction under 1 is not its own. It may still be a mean of
//! percentages, and only `GR_ENGINE_ACTIVE` can tell.

use std::collections::HashMap;

use super::reading::DeviceReadings;
use super::warning::{Topic, Warnings};
use crate::catalog::{Fault, Field, field};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    #[default]
    Percent,
    Ratio,
    /// Some samples are of each, as when a collector has been changed.
    Both,
    Unknown,
}

/// What one exporter's samples have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Signs {
    has_percentage: bool,
    /// A fraction under 1, or a profiler that agrees with neither scale.
    has_doubt: bool,
    /// The samples that agree with the profiler's, read in each way.
    as_ratio: u64,
    as_percent: u64,
    has_fraction_as_ratio: bool,
}

impl Scale {
    pub fn percent(self, raw: f64) -> Result<f64, Fault> {
        match self {
            Self::Ratio => Ok(raw * 100.0),
            Self::Both if raw < 1.0 => Ok(raw * 100.0),
            Self::Both if raw == 1.0 => Err(Fault::RatioOrPercent),
            Self::Unknown if raw != 0.0 => Err(Fault::RatioOrPercent),
            _ => Ok(raw),
        }
    }
}

/// Whether this number alone leaves the scale open.
pub fn may_be_ratio(util: f64) -> bool {
    util > 0.0 && util <= 1.0
}

impl Signs {
    /// `engine_active` is of the same device and time.
    pub fn add(&mut self, util: f64, engine_active: Option<f64>) {
        self.has_percentage |= field::GPU_UTIL.check(util).is_ok() && util > 1.5;
        if !may_be_ratio(util) {
            return;
        }
        self.has_doubt |= util < 1.0;
        // A profiler that has failed reads 0. A true 1% is common, so that takes more to refute.
        let Some(active) = engine_active.filter(|it| *it > 0.0 && *it <= 1.5) else { return };
        let (percent_under, ratio_from) =
            if util < 1.0 { (util / 30.0, util / 5.0) } else { (0.1, 0.5) };
        if active < percent_under {
            self.as_percent += 1;
        } else if active >= ratio_from {
            self.as_ratio += 1;
            self.has_fraction_as_ratio |= util < 1.0;
        } else {
            self.has_doubt = true;
        }
    }

    /// `None` where nothing speaks for either.
    pub fn scale(&self) -> Option<Scale> {
        if self.has_percentage && self.has_fraction_as_ratio && self.as_ratio > self.as_percent {
            Some(Scale::Both)
        } else if self.has_percentage || self.as_percent > self.as_ratio {
            Some(Scale::Percent)
        } else if self.as_ratio > 0 {
            Some(Scale::Ratio)
        } else {
            self.has_doubt.then_some(Scale::Unknown)
        }
    }
}

/// A host that shows no sign of its own goes by the rest of its page.
pub(super) fn restore_percentages(devices: &mut [DeviceReadings], warnings: &mut Warnings) {
    if !devices.iter().any(|it| values(it, &field::GPU_UTIL).any(may_be_ratio)) {
        return;
    }
    let mut of_page = Signs::default();
    let mut of_hosts: HashMap<String, Signs> = HashMap::new();
    for device in devices.iter() {
        let of_host = of_hosts.entry(device.identity.host.clone()).or_default();
        // That is only a floor for the engine's activity, so a low one shows nothing.
        let of_cores = values(device, &field::SM_ACTIVE).filter(|active| *active >= 0.1);
        let engine_active = values(device, &field::GR_ENGINE_ACTIVE).chain(of_cores).next();
        for util in values(device, &field::GPU_UTIL) {
            of_host.add(util, engine_active);
            of_page.add(util, engine_active);
        }
    }
    for DeviceReadings { identity, readings } in devices {
        let scale = of_hosts[&identity.host].scale().or(of_page.scale()).unwrap_or_default();
        for reading in readings.iter_mut().filter(|it| it.field == field::GPU_UTIL) {
            let Some(raw) = reading.value.ok().filter(|it| may_be_ratio(*it)) else { continue };
            reading.value = scale.percent(raw);
            let name = reading.field.name();
            match reading.value {
                Err(fault) => warnings
                    .add(Topic::Dropped, || format!("dropped {name} {raw} of {identity}: {fault}")),
                Ok(percent) if percent != raw => warnings.add(Topic::Ratio, || {
                    format!("took {name} {raw} of {identity} for a ratio, as its profiler shows")
                }),
                Ok(_) => {}
            }
        }
    }
}

fn values<'a>(device: &'a DeviceReadings, field: &'a Field) -> impl Iterator<Item = f64> + 'a {
    device.readings.iter().filter(move |it| it.field == *field).filter_map(|it| it.value.ok())
}

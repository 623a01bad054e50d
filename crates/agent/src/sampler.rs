//! Reads one GPU once a second, on a thread of its own, so that a GPU that hangs takes no other
//! with it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use gpuscale_core::catalog::field::{self, Field};
use gpuscale_core::schedule;
use nvml_wrapper::enum_wrappers::device::{Clock, Sampling, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::GpmSample;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_MEMORY_TEMP;
use nvml_wrapper::{Device, Nvml};

use crate::device_id::DeviceId;
use crate::holders::Users;
use crate::node::{FRESH, Gpu, MIB, Node, PERIOD, Part, Slot, Status, pause};
use crate::raw;
use crate::shares::{Split, Splitter};
use crate::trouble::{GpuTroubles, Quirk};

/// Each profiling field with its GPM metric, and the factor from GPM's percent or MiB/s to DCGM's
/// unit.
const GPM: [(Field, u32, f64); 7] = [
    (field::GR_ENGINE_ACTIVE, 1, 0.01),
    (field::SM_ACTIVE, 2, 0.01),
    (field::SM_OCCUPANCY, 3, 0.01),
    (field::TENSOR_ACTIVE, 5, 0.01),
    (field::DRAM_ACTIVE, 10, 0.01),
    (field::PCIE_TX_BYTES, 20, MIB),
    (field::PCIE_RX_BYTES, 21, MIB),
];
const FIRST_SAMPLE: &str = "it takes two samples";
const UTILIZATION: [Field; 4] =
    [field::GPU_UTIL, field::MEM_COPY_UTIL, field::ENC_UTIL, field::DEC_UTIL];

type Values = Vec<(Field, Result<f64, &'static str>)>;

pub fn run(node: &Node, nvml: &Nvml, index: u32, slot: &Weak<Slot>, troubles: &GpuTroubles) {
    let mut sampler = None;
    let (mut absences, mut layout) = (BTreeSet::new(), None);
    while let Some(slot) = slot.upgrade() {
        let began = Instant::now();
        // What was kept from before a failure or a hang says nothing about the last second.
        let current = sampler.take().filter(|it: &Sampler<'_>| it.since.elapsed() < FRESH);
        let opened = current.map_or_else(|| Sampler::open(node, nvml, index, troubles), Ok);
        match opened.and_then(|opened| sampler.insert(opened).read()) {
            Ok(gpu) => {
                for (field, value) in gpu.parts.iter().flat_map(|part| &part.values) {
                    if let Err(reason) = *value
                        && reason != FIRST_SAMPLE
                        && absences.insert((field.clone(), reason))
                    {
                        tracing::info!(gpu = index, field = field.name(), reason, "field absent");
                    }
                }
                let instances: Vec<_> =
                    gpu.parts.iter().filter_map(|part| part.instance.clone()).collect();
                if layout.replace(instances.clone()).is_some_and(|old| old != instances) {
                    tracing::info!(gpu = index, ?instances, "MIG reconfigured");
                }
                if began.elapsed() < FRESH {
                    troubles.reading.lock().clear();
                }
                slot.set(began, Status::Read(Arc::new(gpu)));
            }
            Err(error) => {
                sampler = None;
                troubles.reading.lock().report(error);
                slot.set(began, Status::Failed);
            }
        }
        drop(slot);
        let since_tick =
            schedule::since_tick(&node.settings.node_name, PERIOD, (micros() / 1000) as i64);
        std::thread::sleep(pause(began.elapsed(), since_tick));
    }
}

struct Sampler<'a> {
    node: &'a Node,
    troubles: &'a GpuTroubles,
    device: Device<'a>,
    uuid: String,
    model: String,
    bus_id: String,
    minor: Option<u32>,
    has_gpm: bool,
    /// When the previous read was, by our clock and in NVML's microseconds since the epoch.
    since: Instant,
    since_micros: u64,
    /// By the UUID of the GPU or MIG device, which a new MIG layout changes.
    gpm_samples: HashMap<String, GpmSample<'a>>,
}

/// An error that is about the GPU as a whole fails the read. Any other is the reason why one field
/// is absent.
fn optional<T>(result: Result<T, NvmlError>) -> Result<Result<T, &'static str>, NvmlError> {
    use NvmlError as E;
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(
            error @ (E::GpuLost
            | E::ResetRequired
            | E::Uninitialized
            | E::DriverNotLoaded
            | E::LibRmVersionMismatch),
        ) => Err(error),
        Err(E::NotSupported) => Ok(Err("this GPU does not support it")),
        Err(E::NoPermission) => Ok(Err("the agent lacks the privilege")),
        Err(E::FunctionNotFound | E::FailedToLoadSymbol(_)) => Ok(Err("the driver is too old")),
        Err(_) => Ok(Err("NVML returned an error")),
    }
}

fn number(value: &SampleValue) -> f64 {
    match *value {
        SampleValue::F64(value) => value,
        SampleValue::U32(value) => value.into(),
        SampleValue::U64(value) => value as f64,
        SampleValue::I64(value) => value as f64,
    }
}

fn micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}

impl<'a> Sampler<'a> {
    fn open(
        node: &'a Node,
        nvml: &'a Nvml,
        index: u32,
        troubles: &'a GpuTroubles,
    ) -> Result<Self, NvmlError> {
        let device = nvml.device_by_index(index)?;
        Ok(Self {
            node,
            troubles,
            uuid: device.uuid()?,
            model: optional(device.name())?.unwrap_or_default(),
            bus_id: optional(device.pci_info())?.map(|pci| pci.bus_id).unwrap_or_default(),
            minor: optional(device.minor_number())?.ok(),
            has_gpm: optional(device.gpm_support())? == Ok(true),
            since: Instant::now().checked_sub(PERIOD).unwrap_or_else(Instant::now),
            since_micros: micros().saturating_sub(PERIOD.as_micros() as u64),
            gpm_samples: HashMap::new(),
            device,
        })
    }

    fn read(&mut self) -> Result<Gpu, NvmlError> {
        let (now, now_micros) = (Instant::now(), micros());
        let mut older = std::mem::take(&mut self.gpm_samples);
        let is_mig = optional(self.device.mig_mode())?.is_ok_and(|mode| mode.current == 1);
        let mut parts = if is_mig { self.instances(&mut older)? } else { Vec::new() };
        if parts.is_empty() {
            let ids = [DeviceId::Uuid(self.uuid.clone())]
                .into_iter()
                .chain(self.minor.map(DeviceId::Minor))
                .collect();
            let mut values = [self.utilization()?, memory(&self.device)?].concat();
            values.extend(self.profile(self.uuid.clone(), None, &mut older)?);
            parts.push(self.with_shares(&self.device, Part { ids, values, ..Part::default() }));
        }
        if self.node.holders.lock().has_virtual_ids(&self.uuid) {
            self.troubles.note(Quirk::VirtualIds);
        }
        // Like dcgm-exporter, give each MIG instance its board's values.
        let board = self.board()?;
        parts.iter_mut().for_each(|part| part.values.extend(board.iter().cloned()));
        if parts.iter().flat_map(|part| &part.values).all(|(_, value)| value.is_err()) {
            return Err(NvmlError::Unknown);
        }
        self.since_micros = now_micros;
        let since = std::mem::replace(&mut self.since, now);
        Ok(Gpu {
            uuid: self.uuid.clone(),
            model: self.model.clone(),
            bus_id: self.bus_id.clone(),
            since,
            parts,
        })
    }

    /// Handles go stale when MIG is reconfigured, so they are looked up for every read.
    fn instances(
        &mut self,
        older: &mut HashMap<String, GpmSample<'a>>,
    ) -> Result<Vec<Part>, NvmlError> {
        let mut parts: Vec<Part> = Vec::new();
        for slot in 0..optional(self.device.mig_device_count())?.unwrap_or(0) {
            let describe = |mig: Device<'a>| Ok((mig.uuid()?, raw::instance_ids(&mig)?, mig));
            let Ok((uuid, (id, _), mig)) =
                optional(self.device.mig_device_by_index(slot).and_then(describe))?
            else {
                continue;
            };
            // The compute instances of one GPU instance share its memory and its counters.
            if let Some(part) = parts
                .iter_mut()
                .find(|part| part.instance.as_ref().is_some_and(|(other, _)| *other == id))
            {
                part.ids.push(DeviceId::Uuid(uuid));
                continue;
            }
            let mut ids =
                vec![DeviceId::Uuid(uuid.clone()), DeviceId::InstanceOfUuid(self.uuid.clone(), id)];
            if let Some(minor) = self.minor {
                let placed = optional(raw::placement(&self.device, id))?;
                if placed.is_err() {
                    self.troubles.note(Quirk::NoPlacement);
                }
                ids.push(DeviceId::InstanceOfMinor(minor, id));
                ids.extend(placed.map(|(profile, start)| DeviceId::Placement {
                    minor,
                    profile,
                    start,
                }));
            }
            let name = optional(mig.name())?.unwrap_or_default();
            let instance =
                Some((id, name.rsplit_once("MIG ").map_or("", |(_, profile)| profile).to_owned()));
            let unsupported = UTILIZATION
                .map(|field| (field, Err("NVML has no such reading for a MIG instance")));
            let values =
                [unsupported.to_vec(), memory(&mig)?, self.profile(uuid, Some(id), older)?]
                    .concat();
            parts.push(self.with_shares(&mig, Part { instance, ids, values, ..Part::default() }));
        }
        Ok(parts)
    }

    fn with_shares(&self, device: &Device<'_>, mut part: Part) -> Part {
        let holders = self.node.holders.lock();
        let users = holders.users(&part.ids);
        let is_reserved = matches!(users, Users::Unlisted);
        let is_shared = is_reserved || holders.is_shared(&part.ids);
        drop(holders);
        let is_held = matches!(&users, Users::These(pods) if !pods.is_empty());
        if !(is_shared || (is_held && part.value(&field::FB_USED).is_none())) {
            return part;
        }
        if is_reserved {
            self.troubles.note(Quirk::Reservation);
        }
        let Self { node, troubles, since_micros: since, .. } = *self;
        match (Splitter { node, troubles, device, part: &part, since }).split(users) {
            Ok(Split { shares, traced }) => {
                troubles.sharing.lock().clear();
                part.shares = shares;
                // A lone holder has the device's values, as far as it has any.
                part.shares.retain(|field, _| is_shared || *field == field::FB_USED);
                part.guests = if is_reserved { traced } else { BTreeSet::new() };
            }
            Err(cause) => {
                troubles.sharing.lock().report(format_args!("no pod gets its own share: {cause}"));
            }
        }
        part
    }

    /// The mean of NVML's samples since the previous read, so that a burst between two reads
    /// counts.
    fn utilization(&self) -> Result<Values, NvmlError> {
        let device = &self.device;
        let mean = |kind: Sampling, latest: &dyn Fn() -> Result<u32, NvmlError>| {
            let samples = optional(device.samples(kind, self.since_micros))?.unwrap_or_default();
            let new = samples.iter().filter(|sample| sample.timestamp > self.since_micros);
            match new
                .map(|sample| number(&sample.value))
                .filter(|value| *value <= 100.0)
                .collect::<Vec<_>>()
            {
                values if values.is_empty() => optional(latest().map(f64::from)),
                values => Ok(Ok(values.iter().sum::<f64>() / values.len() as f64)),
            }
        };
        let values = [
            mean(Sampling::GpuUtilization, &|| Ok(device.utilization_rates()?.gpu))?,
            mean(Sampling::MemoryUtilization, &|| Ok(device.utilization_rates()?.memory))?,
            mean(Sampling::EncoderUtilization, &|| Ok(device.encoder_utilization()?.utilization))?,
            mean(Sampling::DecoderUtilization, &|| Ok(device.decoder_utilization()?.utilization))?,
        ];
        Ok(UTILIZATION.into_iter().zip(values).collect())
    }

    fn board(&self) -> Result<Values, NvmlError> {
        let device = &self.device;
        let memory_temperature = || {
            let sample = device
                .field_values_for(&[FieldId(NVML_FI_DEV_MEMORY_TEMP)])?
                .pop()
                .ok_or(NvmlError::NoData)??;
            let degrees = match sample.value? {
                // R545 writes an integer all the same.
                SampleValue::F64(mistyped) => {
                    self.troubles.note(Quirk::MistypedTemperature);
                    f64::from(mistyped.to_bits() as u32)
                }
                value => number(&value),
            };
            // A board with no such sensor can answer 0.
            Some(degrees).filter(|degrees| *degrees != 0.0).ok_or(NvmlError::NotSupported)
        };
        Ok(vec![
            (
                field::POWER_USAGE,
                optional(device.power_usage())?.map(|milliwatts| f64::from(milliwatts) / 1000.0),
            ),
            (
                field::ENERGY,
                optional(device.total_energy_consumption())?.map(|millijoules| millijoules as f64),
            ),
            (field::GPU_TEMP, optional(device.temperature(TemperatureSensor::Gpu))?.map(f64::from)),
            (field::MEMORY_TEMP, optional(memory_temperature())?),
            (field::SM_CLOCK, optional(device.clock_info(Clock::SM))?.map(f64::from)),
            (field::MEM_CLOCK, optional(device.clock_info(Clock::Memory))?.map(f64::from)),
        ])
    }

    fn profile(
        &mut self,
        uuid: String,
        instance: Option<u32>,
        older: &mut HashMap<String, GpmSample<'a>>,
    ) -> Result<Values, NvmlError> {
        let all_absent =
            |reason: &'static str| Ok(GPM.map(|(field, ..)| (field, Err(reason))).to_vec());
        if !self.has_gpm {
            return all_absent("NVML has it only from Hopper on; dcgm-exporter can supply it");
        }
        let newer = match optional(
            instance.map_or_else(|| self.device.gpm_sample(), |id| self.device.gpm_mig_sample(id)),
        )? {
            Ok(sample) => sample,
            Err(reason) => return all_absent(reason),
        };
        let metrics = older
            .remove(&uuid)
            .map(|older| raw::gpm_metrics(&older, &newer, GPM.map(|(_, id, _)| id)));
        self.gpm_samples.insert(uuid, newer);
        let metrics = match metrics.map_or(Ok(Err(FIRST_SAMPLE)), optional)? {
            Ok(metrics) => metrics,
            Err(reason) => return all_absent(reason),
        };
        let value = |((field, _, factor), metric): ((Field, u32, f64), Result<f64, NvmlError>)| {
            let metric = metric.and_then(|value| {
                if value.is_finite() { Ok(value * factor) } else { Err(NvmlError::NoData) }
            });
            Ok((field, optional(metric)?))
        };
        GPM.into_iter().zip(metrics).map(value).collect()
    }
}

fn memory(device: &Device<'_>) -> Result<Values, NvmlError> {
    let (used, free, reserved) = match optional(device.memory_info())? {
        Ok(memory) => (Ok(memory.used), Ok(memory.free), Ok(memory.reserved)),
        Err(reason) => {
            let old = optional(raw::memory_v1(device))?;
            (old.map(|(used, _)| used), old.map(|(_, free)| free), Err(reason))
        }
    };
    let fields = [(field::FB_USED, used), (field::FB_FREE, free), (field::FB_RESERVED, reserved)];
    Ok(fields
        .map(|(field, bytes)| (field, bytes.map(|bytes| (bytes as f64 / MIB).floor())))
        .to_vec())
}

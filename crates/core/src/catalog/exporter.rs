//! The series of exporters that have neither DCGM's names nor its shape.

use super::field::{DEVICE_BUSY, DEVICE_MEMORY, FB_USED, Field, GPU_UTIL};

const BYTES: f64 = 1.0 / 1_048_576.0;
const RATIO: f64 = 100.0;

/// An exporter, or a generation of one, as far as its labels differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// HAMi's monitor and Volcano's, of one container's share.
    HamiShare,
    OldHamiShare,
    /// The same of the whole device.
    HamiHost,
    NvidiaSmi,
    AmdPartition,
    XpuManager,
    Xpumd,
    Gaudi,
}

pub struct Published {
    pub name: &'static str,
    pub dialect: Dialect,
    /// What NVML measures has DCGM's field.
    pub field: Field,
    /// To the field's unit.
    pub factor: f64,
    /// The labels that break one device down, as into tiles.
    pub parts: &'static [&'static str],
}

const fn row(
    name: &'static str,
    dialect: Dialect,
    field: Field,
    factor: f64,
    parts: &'static [&'static str],
) -> Published {
    Published { name, dialect, field, factor, parts }
}

#[rustfmt::skip]
pub static PUBLISHED: [Published; 17] = {
    use Dialect::*;
    [
        row("hami_container_device_utilization_ratio", HamiShare, GPU_UTIL, 1.0, &[]),
        row("hami_vgpu_memory_used_bytes", HamiShare, FB_USED, BYTES, &[]),
        row("Device_utilization_desc_of_container", OldHamiShare, GPU_UTIL, 1.0, &[]),
        row("vGPU_device_memory_usage_in_bytes", OldHamiShare, FB_USED, BYTES, &[]),
        row("hami_host_gpu_utilization_ratio", HamiHost, GPU_UTIL, 1.0, &[]),
        row("hami_host_gpu_memory_used_bytes", HamiHost, FB_USED, BYTES, &[]),
        row("HostCoreUtilization", HamiHost, GPU_UTIL, 1.0, &[]),
        row("HostGPUMemoryUsage", HamiHost, FB_USED, BYTES, &[]),
        row("nvidia_smi_utilization_gpu_ratio", NvidiaSmi, GPU_UTIL, RATIO, &[]),
        row("nvidia_smi_memory_used_bytes", NvidiaSmi, FB_USED, BYTES, &[]),
        row("gpu_gfx_busy_instantaneous", AmdPartition, DEVICE_BUSY, 1.0, &["xcc_index"]),
        row("xpum_engine_ratio", XpuManager, DEVICE_BUSY, RATIO, &["sub_dev"]),
        row("xpum_memory_used_bytes", XpuManager, DEVICE_MEMORY, BYTES, &["sub_dev"]),
        // Of its series for the engines of one tile, the highest counts.
        row("hw_gpu_utilization_ratio", Xpumd, DEVICE_BUSY, RATIO, &["com_intel_subdevice_id"]),
        row("hw_memory_usage_bytes", Xpumd, DEVICE_MEMORY, BYTES, &["com_intel_subdevice_id", "hw_name"]),
        row("habanalabs_utilization", Gaudi, DEVICE_BUSY, 1.0, &[]),
        row("habanalabs_memory_used_bytes", Gaudi, DEVICE_MEMORY, BYTES, &[]),
    ]
};

impl Published {
    pub fn named(name: &str) -> Option<&'static Self> {
        PUBLISHED.iter().find(|row| match row.dialect {
            // The prefix is a setting of AMD's exporter. A colon marks a recording rule.
            Dialect::AmdPartition => {
                name.strip_suffix(row.name).is_some_and(|it| !it.contains(':'))
            }
            _ => row.name.eq_ignore_ascii_case(name),
        })
    }
}

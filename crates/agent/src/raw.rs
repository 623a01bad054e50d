//! The NVML calls that nvml-wrapper lacks. All of the project's `unsafe` is here and in `processes`.

use std::mem::zeroed;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::gpm::GpmSample;
use nvml_wrapper_sys::bindings::{
    NVML_GPM_METRICS_GET_VERSION, nvmlGpmMetric_t, nvmlGpmMetricsGet_t, nvmlGpuInstanceInfo_t,
    nvmlMemory_t,
};

/// A MIG device's GPU instance and compute instance.
pub fn instance_ids(mig: &Device<'_>) -> Result<(u32, u32), NvmlError> {
    let library = mig.nvml().lib();
    let gpu_instance = nvml_sym(library.nvmlDeviceGetGpuInstanceId.as_ref())?;
    let compute_instance = nvml_sym(library.nvmlDeviceGetComputeInstanceId.as_ref())?;
    let mut ids = (0, 0);
    // SAFETY: the handle is from this library, and each call writes one integer.
    unsafe {
        nvml_try(gpu_instance(mig.handle(), &mut ids.0))?;
        nvml_try(compute_instance(mig.handle(), &mut ids.1))?;
    }
    Ok(ids)
}

/// A GPU instance's profile id and first memory slice, by which DRA names it.
pub fn placement(gpu: &Device<'_>, instance: u32) -> Result<(u32, u32), NvmlError> {
    let library = gpu.nvml().lib();
    let by_id = nvml_sym(library.nvmlDeviceGetGpuInstanceById.as_ref())?;
    let get_info = nvml_sym(library.nvmlGpuInstanceGetInfo.as_ref())?;
    // SAFETY: the second call gets a handle that the first has just returned. All zeros are a valid
    // struct.
    unsafe {
        let (mut handle, mut info): (_, nvmlGpuInstanceInfo_t) = (std::ptr::null_mut(), zeroed());
        nvml_try(by_id(gpu.handle(), instance, &mut handle))?;
        nvml_try(get_info(handle, &mut info))?;
        Ok((info.profileId, info.placement.start))
    }
}

/// Used and free bytes by the call that drivers before R510 have. There "used" includes the
/// driver's own.
pub fn memory_v1(device: &Device<'_>) -> Result<(u64, u64), NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
    // SAFETY: the handle is from this library, and the call fills the struct.
    nvml_try(unsafe { get(device.handle(), &mut memory) })?;
    Ok((memory.used, memory.free))
}

/// The request has grown from 210 slots to 477 under one struct version, so a driver gets room to
/// spare.
#[repr(C)]
struct RoomyRequest {
    request: nvmlGpmMetricsGet_t,
    spare: [nvmlGpmMetric_t; 600],
}

/// The GPM metrics with these ids, over the time between two samples.
pub fn gpm_metrics<const N: usize>(
    older: &GpmSample<'_>,
    newer: &GpmSample<'_>,
    ids: [u32; N],
) -> Result<[Result<f64, NvmlError>; N], NvmlError> {
    let get = nvml_sym(newer.nvml().lib().nvmlGpmMetricsGet.as_ref())?;
    // SAFETY: all zeros are valid for these C structs, and both samples stay alive for the call.
    let mut roomy = unsafe {
        let mut roomy: RoomyRequest = zeroed();
        (roomy.request.sample1, roomy.request.sample2) = (older.handle(), newer.handle());
        roomy
    };
    (roomy.request.version, roomy.request.numMetrics) = (NVML_GPM_METRICS_GET_VERSION, N as u32);
    roomy.request.metrics.iter_mut().zip(ids).for_each(|(metric, id)| metric.metricId = id);
    // SAFETY: the request is first in a `repr(C)` struct, and the pointer covers the spare slots
    // too.
    nvml_try(unsafe { get((&raw mut roomy).cast()) })?;
    let metrics = &roomy.request.metrics;
    Ok(std::array::from_fn(|at| nvml_try(metrics[at].nvmlReturn).map(|()| metrics[at].value)))
}

//! NVML's lists of processes and their samples, on each driver that has its own idea of them.

use std::ops::RangeInclusive;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessUtilizationSample;
use nvml_wrapper_sys::bindings::{
    nvmlProcessUtilizationInfo_v1_t, nvmlProcessesUtilizationInfo_v1_t,
};

/// A GPU runs far fewer.
const PROCESS_LIMIT: usize = 512;
const SAMPLE_LIMIT: usize = 4096;
/// A record's size, in words of 8 bytes. The first has the PID, and the second the memory.
const USUAL_WORDS: usize = 3;
const WIDE_WORDS: usize = 4;
/// Releases of R535 that write wide records under the same function's name.
const WIDE_RELEASES: RangeInclusive<u32> = 43..=86;
const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;

#[derive(Clone, Copy)]
pub enum Kind {
    Compute,
    Graphics,
    MpsClient,
}

pub struct List {
    /// Each PID with its bytes of memory, where the driver knows them.
    pub processes: Vec<(u32, Option<u64>)>,
    pub has_wide_records: bool,
}

pub fn list(device: &Device<'_>, kind: Kind, driver: &str) -> Result<List, NvmlError> {
    let library = device.nvml().lib();
    let (newer, older) = match kind {
        Kind::Compute => (
            &library.nvmlDeviceGetComputeRunningProcesses_v3,
            &library.nvmlDeviceGetComputeRunningProcesses_v2,
        ),
        Kind::Graphics => (
            &library.nvmlDeviceGetGraphicsRunningProcesses_v3,
            &library.nvmlDeviceGetGraphicsRunningProcesses_v2,
        ),
        Kind::MpsClient => (
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v3,
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v2,
        ),
    };
    let mut words = vec![UNWRITTEN; PROCESS_LIMIT * WIDE_WORDS];
    let mut count = PROCESS_LIMIT as u32;
    // SAFETY: the buffer is aligned for the records, and has room for `count` of the widest.
    nvml_try(unsafe {
        match newer {
            Ok(get) => get(device.handle(), &mut count, words.as_mut_ptr().cast()),
            // 535.98 has no third version.
            Err(_) => {
                nvml_sym(older.as_ref())?(device.handle(), &mut count, words.as_mut_ptr().cast())
            }
        }
    })?;
    let count = PROCESS_LIMIT.min(count as usize);
    let written = words.iter().rposition(|word| *word != UNWRITTEN).map_or(0, |last| last + 1);
    let has_wide_records = (count * USUAL_WORDS + 1..=count * WIDE_WORDS).contains(&written)
        || (newer.is_ok() && is_wide_release(driver));
    let records = words.chunks(if has_wide_records { WIDE_WORDS } else { USUAL_WORDS });
    let process = |record: &[u64]| (record[0] as u32, Some(record[1]).filter(|it| *it != u64::MAX));
    Ok(List { processes: records.take(count).map(process).collect(), has_wide_records })
}

fn is_wide_release(driver: &str) -> bool {
    let release = driver.strip_prefix("535.").and_then(|rest| rest.split('.').next()?.parse().ok());
    release.is_some_and(|release| WIDE_RELEASES.contains(&release))
}

/// Those since a time in microseconds. A process that did nothing has none.
pub fn samples(
    device: &Device<'_>,
    since: u64,
) -> Result<Vec<ProcessUtilizationSample>, NvmlError> {
    // A process may start between counting and fetching.
    let is_settled = |it: &Result<_, _>| !matches!(it, Err(NvmlError::InsufficientSize(_)));
    let outcome = (0..3).map(|_| device.process_utilization_stats(since)).find(is_settled);
    match outcome.unwrap_or(Err(NvmlError::NoData)) {
        Err(NvmlError::NotFound) => Ok(Vec::new()),
        outcome => outcome,
    }
}

/// The same by the only call that works on Blackwell.
pub fn samples_by_newer_call(
    device: &Device<'_>,
    since: u64,
) -> Result<Vec<ProcessUtilizationSample>, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessesUtilizationInfo.as_ref())?;
    // SAFETY: all zeros are a valid struct.
    let empty: nvmlProcessUtilizationInfo_v1_t = unsafe { std::mem::zeroed() };
    let mut all = vec![empty; SAMPLE_LIMIT];
    let mut request = nvmlProcessesUtilizationInfo_v1_t {
        version: size_of::<nvmlProcessesUtilizationInfo_v1_t>() as u32 | 1 << 24,
        processSamplesCount: SAMPLE_LIMIT as u32,
        lastSeenTimeStamp: since,
        procUtilArray: all.as_mut_ptr(),
    };
    // SAFETY: the array has room for as many samples as the request says, and outlives the call.
    match nvml_try(unsafe { get(device.handle(), &mut request) }) {
        Err(NvmlError::NotFound) => return Ok(Vec::new()),
        outcome => outcome?,
    }
    let written = all.iter().take(request.processSamplesCount as usize).filter(|it| it.pid != 0);
    let sample = |it: &nvmlProcessUtilizationInfo_v1_t| ProcessUtilizationSample {
        pid: it.pid,
        timestamp: it.timeStamp,
        sm_util: it.smUtil,
        mem_util: it.memUtil,
        enc_util: it.encUtil,
        dec_util: it.decUtil,
    };
    Ok(written.map(sample).collect())
}

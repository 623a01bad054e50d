//! Opens NVML, keeps a sampler running for each GPU, and opens it anew when the driver has been
//! replaced.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::node::{Node, PERIOD, Slot, Status};
use crate::sampler;
use crate::trouble::{GpuTroubles, Trouble};

/// A container that started before the driver never gets the library, nor a new one after the
/// driver is upgraded. Only a restart mends that.
const LIBRARY_PATIENCE: Duration = Duration::from_secs(60);
/// The container toolkit's place, then GKE's, then the GPU Operator's driver root.
const LIBRARY_FOLDERS: [&str; 6] = [
    "",
    "/usr/local/nvidia/lib64",
    "/home/kubernetes/bin/nvidia/lib64",
    "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
    "/run/nvidia/driver/usr/lib/aarch64-linux-gnu",
    "/run/nvidia/driver/usr/lib64",
];

/// Returns only to give up.
pub fn supervise(node: &Arc<Node>) -> anyhow::Error {
    let usual = || {
        LIBRARY_FOLDERS
            .iter()
            .map(|folder| PathBuf::from(folder).join("libnvidia-ml.so.1"))
            .collect()
    };
    let libraries: Vec<PathBuf> =
        node.settings.nvml_library.clone().map_or_else(usual, |path| vec![path]);
    let (mut trouble, mut gpu_troubles, mut usable) =
        (Trouble::with("NVML"), BTreeMap::new(), Instant::now());
    loop {
        *node.heartbeat.lock() = Instant::now();
        let error = match open(&libraries) {
            Ok(nvml) => {
                let error = session(node, &Arc::new(nvml), &mut trouble, &mut gpu_troubles);
                usable = Instant::now();
                error
            }
            Err(error) => error,
        };
        node.gpus.lock().clear();
        *node.driver.lock() = None;
        match &error {
            NvmlError::LibloadingError(cause) => {
                trouble.report(format_args!("cannot load the library: {cause}"))
            }
            other => trouble.report(other),
        }
        match error {
            NvmlError::LibloadingError(_) | NvmlError::LibRmVersionMismatch
                if usable.elapsed() < LIBRARY_PATIENCE => {}
            NvmlError::LibloadingError(error) => {
                return anyhow!(
                    "NVML's library is still missing after 60 s ({error}). The node needs NVIDIA's driver, and this \
                     container NVIDIA's runtime or the driver's folder; see also --nvml-library"
                );
            }
            NvmlError::LibRmVersionMismatch => {
                return anyhow!(
                    "NVML's library has not matched the driver for 60 s; a new container gets the new one"
                );
            }
            _ => usable = Instant::now(),
        }
        sleep(PERIOD);
    }
}

/// Logs a hang of `supervise` itself, which cannot.
pub async fn watch(node: &Node) -> Infallible {
    let mut trouble = Trouble::with("the driver");
    loop {
        tokio::time::sleep(5 * PERIOD).await;
        if node.heartbeat.lock().elapsed() > 10 * PERIOD {
            trouble.report("opening NVML or counting its GPUs has not returned for 10 s");
        } else {
            trouble.clear();
        }
    }
}

/// The first library that works. Failing that, the error of the first that loads, or else of the
/// first.
fn open(libraries: &[PathBuf]) -> Result<Nvml, NvmlError> {
    let mut errors = Vec::new();
    for library in libraries {
        match Nvml::builder().lib_path(library.as_os_str()).init() {
            Ok(nvml) => return Ok(nvml),
            Err(error) => errors.push(error),
        }
    }
    Err(errors
        .into_iter()
        .min_by_key(|error| matches!(error, NvmlError::LibloadingError(_)))
        .unwrap_or(NvmlError::LibraryNotFound))
}

/// Runs until this opening of NVML is of no more use. Samplers end when their slot is dropped.
fn session(
    node: &Arc<Node>,
    nvml: &Arc<Nvml>,
    trouble: &mut Trouble,
    gpu_troubles: &mut BTreeMap<u32, Arc<GpuTroubles>>,
) -> NvmlError {
    let version = nvml.sys_driver_version().unwrap_or_default();
    *node.driver.lock() = Some(version.clone());
    let mut announced = false;
    loop {
        *node.heartbeat.lock() = Instant::now();
        let count = match nvml.device_count() {
            Ok(0) => return NvmlError::NotFound,
            Ok(count) => count,
            Err(error) => return error,
        };
        let mut gpus = node.gpus.lock();
        gpus.retain(|index, _| *index < count);
        for index in 0..count {
            let troubles = gpu_troubles.entry(index).or_insert_with(|| GpuTroubles::of(index));
            let slot = gpus.entry(index).or_insert_with(|| {
                let slot = Arc::new(Slot::new());
                let (node, nvml, weak, troubles) =
                    (node.clone(), nvml.clone(), Arc::downgrade(&slot), troubles.clone());
                let sampler = move || sampler::run(&node, &nvml, index, &weak, &troubles);
                if let Err(error) =
                    thread::Builder::new().name(format!("gpu{index}")).spawn(sampler)
                {
                    tracing::error!(gpu = index, %error, "cannot start a thread");
                }
                slot
            });
            if matches!(slot.status(), Status::Hung) {
                troubles.reading.lock().report("an NVML call has not returned for 3 s");
            }
        }
        // Handles do not survive a reload of the driver, and then every GPU fails.
        if gpus.values().all(|slot| matches!(slot.status(), Status::Failed)) {
            return NvmlError::GpuLost;
        }
        if !announced && gpus.values().any(|slot| matches!(slot.status(), Status::Read(_))) {
            announced = true;
            trouble.clear();
            tracing::info!(driver = version, gpus = count, "reading GPUs");
        }
        drop(gpus);
        sleep(PERIOD);
    }
}

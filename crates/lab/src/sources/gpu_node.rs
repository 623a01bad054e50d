//! What the agent finds on a GPU node: a stand-in NVML library, and the kubelet's pod-resources
//! socket.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use crate::host::process::Process;
use crate::sources::grpc::{self, Reply, field};

pub const LIBRARY: &str = "libnvidia-ml.so.1";
pub const DRIVER_NOT_LOADED: u32 = 9;
pub const GPU_IS_LOST: u32 = 15;
pub const VERSION_MISMATCH: u32 = 18;

/// What real drivers have been reported to do.
#[derive(Clone, Copy)]
pub enum Quirk {
    AbsurdSamples = 1,
    NoSamples = 2,
    /// Only the newer call has samples of processes.
    Blackwell = 4,
    MistypedTemperature = 8,
    WideRecords = 16,
    NoMemoryTotal = 32,
    Unprivileged = 64,
    NoProcessMemory = 128,
}

/// One GPU of the stand-in. `nvml.c` says what follows from each field.
#[derive(Clone, Default)]
pub struct StandInGpu {
    pub uuid: String,
    pub minor: u32,
    /// What every call about it returns.
    pub error: u32,
    pub hangs: bool,
    /// Hopper or later.
    pub gpm: bool,
    /// With no sample buffer, no MIG, no memory sensor and only the first version of the memory
    /// call.
    pub old: bool,
    pub busy: u32,
    /// The utilisation of the last sample period alone.
    pub latest: u32,
    pub mib: u32,
    pub quirk: Option<Quirk>,
    pub instances: Vec<Instance>,
    pub processes: Vec<GpuProcess>,
}

#[derive(Clone, Default)]
pub struct Instance {
    pub uuid: String,
    pub id: u32,
    pub profile: u32,
    pub start: u32,
    pub busy: u32,
    pub mib: u32,
}

#[derive(Clone, Default)]
pub struct GpuProcess {
    pub pid: u32,
    pub busy: u32,
    pub mib: u32,
    pub mps_client: bool,
}

impl StandInGpu {
    pub fn new(uuid: &str, busy: u32) -> Self {
        Self { uuid: uuid.into(), busy, latest: busy, mib: 6000, ..Self::default() }
    }
}

/// Replaces the stand-in's state file at once. Handles from another `load` of the driver stop
/// working.
pub fn write_state(
    path: &Path,
    driver_error: u32,
    load: u32,
    gpus: &[StandInGpu],
) -> anyhow::Result<()> {
    let mut state = format!("driver {driver_error} {load}\n");
    for StandInGpu {
        uuid,
        minor,
        error,
        hangs,
        gpm,
        old,
        busy,
        latest,
        mib,
        quirk,
        instances,
        processes,
    } in gpus
    {
        let [hangs, gpm, old] = [*hangs, *gpm, *old].map(u8::from);
        let quirks = quirk.map_or(0, |quirk| quirk as u32);
        write!(state, "gpu {uuid} {minor} {error} {hangs} {gpm} {old} ")?;
        writeln!(state, "{busy} {latest} {mib} {quirks}")?;
        for Instance { uuid, id, profile, start, busy, mib } in instances {
            writeln!(state, "mig {uuid} {id} {profile} {start} {busy} {mib}")?;
        }
        for GpuProcess { pid, busy, mib, mps_client } in processes {
            writeln!(state, "process {pid} {busy} {mib} {}", u8::from(*mps_client))?;
        }
    }
    if fs::read_to_string(path).is_ok_and(|old| old == state) {
        return Ok(());
    }
    fs::write(path.with_extension("new"), state)?;
    Ok(fs::rename(path.with_extension("new"), path)?)
}

/// Compiles the stand-in into this folder, with the C compiler that `CC` names or else `cc`.
pub fn compile_library(folder: &Path) -> anyhow::Result<()> {
    fs::write(folder.join("nvml.c"), include_str!("nvml.c"))?;
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or_else(|| "cc".into()));
    compiler
        .args(["-shared", "-fPIC", "-O1", "-Wall", "-o", "nvml.so", "nvml.c"])
        .current_dir(folder);
    let output = compiler.output().context("cannot run the C compiler")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(fs::rename(folder.join("nvml.so"), folder.join(LIBRARY))?)
}

/// One container's devices, as the kubelet lists them.
#[derive(Clone)]
pub struct Holding {
    namespace: String,
    pod: String,
    container: Vec<u8>,
}

impl Holding {
    /// Like the real kubelet, this makes an entry for each id.
    pub fn new(namespace: &str, pod: &str, container: &str, ids: &[&str]) -> Self {
        let resource =
            |id: &str| if id.contains("::") { "nvidia.com/gpu.shared" } else { "nvidia.com/gpu" };
        let devices =
            ids.iter().flat_map(|id| field(2, [field(1, resource(id)), field(2, id)].concat()));
        Self {
            namespace: namespace.into(),
            pod: pod.into(),
            container: field(1, container).into_iter().chain(devices).collect(),
        }
    }

    pub fn with_claim(mut self, driver: &str, device: &str) -> Self {
        let resource = [field(2, driver), field(3, "pool"), field(4, device)].concat();
        self.container.extend(field(5, [field(2, "claim"), field(4, resource)].concat()));
        self
    }
}

#[derive(Default)]
struct Kubelet {
    holdings: Vec<Holding>,
    rate_limiting: bool,
    calls: u64,
}

pub struct GpuNode {
    pub name: String,
    kubelet: Arc<Mutex<Kubelet>>,
    socket: Mutex<Option<AbortOnDropHandle<()>>>,
    folder: TempDir,
}

impl GpuNode {
    /// Has the library and a kubelet. The driver counts as not loaded until the GPUs are set.
    pub fn new() -> anyhow::Result<Self> {
        let node = Self {
            name: "node".into(),
            kubelet: Arc::default(),
            socket: Mutex::default(),
            folder: tempfile::tempdir()?,
        };
        compile_library(node.folder.path())?;
        fs::create_dir(node.path("pods"))?;
        node.start_kubelet()?;
        Ok(node)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn set_gpus(&self, gpus: &[StandInGpu]) -> anyhow::Result<()> {
        write_state(&self.path("state"), 0, 0, gpus)
    }

    pub fn set_holdings(&self, holdings: Vec<Holding>) {
        self.kubelet.lock().holdings = holdings;
    }

    /// Makes this host PID one of the pod's, in the node's `/proc` and its log folder.
    pub fn add_process(&self, pid: u32, namespace: &str, pod: &str) -> anyhow::Result<()> {
        let uid = format!(
            "{:0>32.32}",
            pod.bytes().map(|byte| format!("{byte:02x}")).collect::<String>()
        );
        fs::create_dir_all(self.path(&format!("pods/{namespace}_{pod}_{uid}")))?;
        fs::create_dir_all(self.path(&format!("proc/{pid}")))?;
        Ok(fs::write(
            self.path(&format!("proc/{pid}/cgroup")),
            format!("4:memory:/kubepods/pod{uid}/abc\n0::/\n"),
        )?)
    }

    pub fn set_rate_limiting(&self, limiting: bool) {
        self.kubelet.lock().rate_limiting = limiting;
    }

    pub fn kubelet_calls(&self) -> u64 {
        self.kubelet.lock().calls
    }

    pub fn stop_kubelet(&self) {
        *self.socket.lock() = None;
    }

    pub fn start_kubelet(&self) -> anyhow::Result<()> {
        let kubelet = self.kubelet.clone();
        let pod = |it: &Holding| {
            field(1, [field(1, &it.pod), field(2, &it.namespace), field(3, &it.container)].concat())
        };
        *self.socket.lock() = Some(grpc::serve(&self.path("kubelet.sock"), move |method| {
            let mut kubelet = kubelet.lock();
            kubelet.calls += 1;
            match method {
                _ if kubelet.rate_limiting => Reply::Error(grpc::RESOURCE_EXHAUSTED),
                "/v1.PodResourcesLister/List" => {
                    Reply::Message(kubelet.holdings.iter().flat_map(pod).collect())
                }
                _ => Reply::Error(grpc::UNIMPLEMENTED),
            }
        })?);
        Ok(())
    }

    /// The agent finds the library as it does under the container toolkit: by name, on the loader's
    /// path.
    pub fn start_agent(&self, program: &Path, listen: SocketAddr) -> anyhow::Result<Process> {
        let mut command = Command::new(program);
        command.args([
            "agent",
            "--listen",
            &listen.to_string(),
            "--node-name",
            &self.name,
            "--pod-resources-socket=kubelet.sock",
        ]);
        command
            .args(["--proc-dir=proc", "--pod-logs-dir=pods"])
            .current_dir(self.folder.path())
            .env_clear();
        command.env("LD_LIBRARY_PATH", self.folder.path()).env("NVML_STAND_IN", self.path("state"));
        Process::spawn(&mut command, &self.path("agent.log"))
    }
}

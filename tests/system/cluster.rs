//! Two real nodes, each with a kubelet, containerd, kube-proxy, a fake device plugin and two
//! stand-in GPUs.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use gpuscale_lab::Lab;
use gpuscale_lab::host::process::{Process, until_unless_ended};
use gpuscale_lab::host::programs;
use gpuscale_lab::kubernetes::control_plane::{ControlPlane, HpaTiming, Nodes};
use gpuscale_lab::sources::gpu_node::{StandInGpu, compile_library, write_state};
use gpuscale_lab::sources::grpc::{self, Reply, field};
use serde_json::json;

const NODES: [&str; 2] = ["node1", "node2"];

pub fn nodes_script() -> Command {
    Command::new("tests/system/nodes.sh")
}

/// What a command prints, or an error with that and its complaints.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{command:?}: {text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(text)
}

pub struct Cluster {
    _nodes: Vec<Process>,
    _device_plugins: Vec<Box<dyn Send + Sync>>,
    /// The packaged chart.
    pub chart: String,
    programs: [(&'static str, PathBuf); 3],
    pub lab: Lab,
}

fn uuids(node: &str) -> [String; 2] {
    [0, 1].map(|index| format!("GPU-{node}-{index}"))
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        let timing =
            HpaTiming { period: Duration::from_secs(2), scale_down_window: Duration::from_secs(4) };
        let lab =
            Lab::around(ControlPlane::start(timing, Nodes::Real([10, 77, 0, 1].into())).await?)
                .await?;
        let (plane, folder) = (&lab.plane, lab.plane.folder());
        output(nodes_script().arg("images").arg(folder).arg(env::var("GPUSCALE_IMAGE_BINARY")?))?;
        plane.kubeconfig("system:kube-proxy", None)?;
        let (mut nodes, mut plugins) = (Vec::new(), Vec::<Box<dyn Send + Sync>>::new());
        let kubelet = programs::find("kubelet").await?;
        for (node, number) in NODES.into_iter().zip(["1", "2"]) {
            plane.kubeconfig(&format!("system:node:{node}"), Some("system:nodes"))?;
            plane
                .authority
                .issue(node, None, &[&format!("10.77.0.{number}")])?
                .write(folder, node)?;
            let library = folder.join(node).join("var/lib/driver/lib64");
            fs::create_dir_all(&library)?;
            compile_library(&library)?;
            let mut command = nodes_script();
            command
                .arg("run")
                .arg(folder)
                .args([number, &env::var(crate::CGROUP)?])
                .arg(kubelet.parent().unwrap());
            nodes.push(Process::spawn(&mut command, &folder.join(format!("{node}.log")))?);
        }
        for node in NODES {
            let path = format!("/api/v1/nodes/{node}");
            let label = json!({"metadata": {"labels": {"feature.node.kubernetes.io/pci-10de.present": "true", "pool": "real"}}});
            until_unless_ended(node, &mut nodes, async || {
                lab.api.patch(&path, label.clone()).await
            })
            .await?;
            let sockets = folder.join(node).join("var/lib/kubelet/device-plugins");
            // A starting kubelet deletes the plugins' sockets, so the plugin starts anew for each
            // try.
            plugins.push(
                until_unless_ended("the device plugin", &mut nodes, async || {
                    device_plugin(&sockets, node).await
                })
                .await?,
            );
            until_unless_ended("GPUs", &mut nodes, async || {
                let it = lab.api.get(&path).await?;
                ensure!(
                    it["status"]["allocatable"]["nvidia.com/gpu"] == "2"
                        && it["spec"]["taints"].is_null(),
                    "{it}"
                );
                Ok(())
            })
            .await?;
        }
        let find = async |name: &'static str| programs::find(name).await.map(|path| (name, path));
        let programs = [find("kubectl").await?, find("helm@3").await?, find("helm@4").await?];
        let chart = format!("{}/gpuscale-{}.tgz", folder.display(), env!("CARGO_PKG_VERSION"));
        fs::create_dir(folder.join("bin"))?;
        for (name, program) in [
            ("gpuscale", &PathBuf::from(env!("CARGO_BIN_EXE_gpuscale"))),
            ("kubectl", &programs[0].1),
            ("helm", &programs[1].1),
            ("crane", &programs::find("crane").await?),
        ] {
            symlink(program, folder.join("bin").join(name))?;
        }
        for name in ["charts", "examples", "scripts", "tests"] {
            symlink(fs::canonicalize(name)?, folder.join(name))?;
        }
        let cluster = Self { _nodes: nodes, _device_plugins: plugins, chart, programs, lab };
        cluster.run(&format!(
            "helm@3 package charts/gpuscale --destination {}",
            cluster.folder().display()
        ))?;
        cluster.set_busy(0)?;
        Ok(cluster)
    }

    pub fn folder(&self) -> &Path {
        self.lab.plane.folder()
    }

    /// Runs `kubectl`, `helm@3` or `helm@4` against this cluster. The line is split at white space.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let name = words.next();
        let mut command =
            Command::new(&self.programs.iter().find(|(it, _)| Some(*it) == name).unwrap().1);
        output(
            command
                .args(words)
                .env_clear()
                .env("HOME", self.folder())
                .env("KUBECONFIG", self.lab.plane.admin_kubeconfig()),
        )
    }

    /// A user's shell, in a folder that looks like a checkout, with the manual's programs on the
    /// PATH.
    pub fn bash(&self, lines: &str) -> Command {
        let mut command = Command::new("/bin/bash");
        command.args(["-e", "-o", "pipefail", "-c", lines]).env_clear().current_dir(self.folder());
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", self.folder().display()));
        command.env("HOME", self.folder()).env("KUBECONFIG", self.lab.plane.admin_kubeconfig());
        command
    }

    pub async fn shell(&self, lines: &str) -> Result<String> {
        let mut command = self.bash(lines);
        tokio::task::spawn_blocking(move || output(&mut command)).await?
    }

    /// Sets the utilisation of every GPU.
    pub fn set_busy(&self, busy: u32) -> Result<()> {
        NODES.into_iter().try_for_each(|node| {
            let gpus =
                uuids(node).map(|uuid| StandInGpu { gpm: true, ..StandInGpu::new(&uuid, busy) });
            write_state(&self.folder().join(node).join("var/lib/driver/state"), 0, 0, &gpus)
        })
    }

    /// For a test that has failed.
    pub fn describe(&self) -> String {
        let lines = [
            "kubectl get pods,hpa,apiservices -A -o wide",
            "kubectl logs -n gpuscale --prefix -l app.kubernetes.io/name=gpuscale",
        ];
        let text = lines.map(|line| self.run(line).unwrap_or_default()).concat();
        text.lines().filter(|line| !line.contains(" Local ")).collect::<Vec<_>>().join("\n") + "\n"
    }
}

async fn device_plugin(sockets: &Path, node: &str) -> Result<Box<dyn Send + Sync>> {
    let devices =
        uuids(node).map(|uuid| field(1, [field(1, uuid), field(2, "Healthy")].concat())).concat();
    let plugin =
        grpc::serve(&sockets.join("gpu.sock"), move |method| match method.rsplit('/').next() {
            Some("GetDevicePluginOptions") => Reply::Message(Vec::new()),
            Some("ListAndWatch") => Reply::Stream(devices.clone()),
            // The kubelet asks for one container at a time.
            Some("Allocate") => Reply::Message(field(1, "")),
            _ => Reply::Error(grpc::UNIMPLEMENTED),
        })?;
    let hello = [field(1, "v1beta1"), field(2, "gpu.sock"), field(3, "nvidia.com/gpu")].concat();
    grpc::call(&sockets.join("kubelet.sock"), "/v1beta1.Registration/Register", &hello).await?;
    Ok(Box::new(plugin))
}

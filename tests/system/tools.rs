//! Checks by other people's programs, and of the project's scripts.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Result, ensure};
use gpuscale_lab::host::pki::http_client;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::programs;
use gpuscale_lab::host::wait::until;
use gpuscale_lab::sources::gpu_node::{GpuNode, GpuProcess, Holding, Instance, StandInGpu};

use crate::cluster::{Cluster, output};

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");

pub async fn promtool_minds_only_dcgms_own_names(cluster: &Cluster) -> Result<()> {
    let node = GpuNode::new()?;
    let processes = vec![GpuProcess { pid: 101, busy: 5, mib: 1, mps_client: false }];
    let instances = vec![Instance { uuid: "MIG-x".into(), id: 7, ..Instance::default() }];
    node.set_gpus(&[
        StandInGpu { processes, ..StandInGpu::new("GPU-a", 5) },
        StandInGpu { gpm: true, instances, ..StandInGpu::new("GPU-b", 0) },
    ])?;
    node.set_holdings(
        [("p", "GPU-a::0"), ("q", "GPU-a::1"), ("r", "MIG-x")]
            .map(|(pod, id)| Holding::new("ns", pod, "main", &[id]))
            .into(),
    );
    node.add_process(101, "ns", "p")?;
    let network = &cluster.lab.plane.network;
    let address = (network.host(), network.free_port()?).into();
    let _agent = node.start_agent(GPUSCALE.as_ref(), address)?;
    let client = http_client().no_proxy().build()?;
    until("a page with every kind of series", async || {
        let page = client.get(format!("http://{address}/metrics")).send().await?.text().await?;
        ensure!(
            ["pod=\"q\"} 0\n", "pod=\"r\"", "TYPE DCGM_FI_PROF", "field_absent"]
                .iter()
                .all(|part| page.contains(part)),
            "{page}"
        );
        Ok(fs::write(node.path("page"), page)?)
    })
    .await?;
    let result = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(File::open(node.path("page"))?)
        .output()?;
    let complaints = String::from_utf8(result.stderr)?;
    let of_dcgms_names = |line: &str| {
        line.starts_with("DCGM_FI_") && (line.contains("camelCase") || line.contains("_total"))
    };
    ensure!(
        result.status.code() == Some(3) && complaints.lines().all(of_dcgms_names),
        "{}: {complaints}",
        result.status
    );
    Ok(())
}

pub async fn check_agent_tells_agreement_from_a_difference(_: &Cluster) -> Result<()> {
    let node = GpuNode::new()?;
    let script = |name: &str, text: String| {
        fs::write(node.path(name), format!("#!/bin/sh\ncd {}\n{text}\n", node.path("").display()))?;
        fs::set_permissions(node.path(name), fs::Permissions::from_mode(0o755))
    };
    node.set_gpus(&[StandInGpu::new("GPU-a", 90)])?;
    fs::rename(node.path("state"), node.path("loaded"))?;
    script("load", "cp loaded next && mv next state && exec sleep 600".into())?;
    for (memory, agrees) in [(6000, true), (7000, false)] {
        node.set_gpus(&[StandInGpu::new("GPU-a", 0)])?;
        let row = format!(
            "\"GPU-a,\", $8 \",\", $8 / 2 \", {memory},\", 60.5 + 3 * $8 \", 41, 1980, [N/A]\""
        );
        script("nvidia-smi", format!("awk '/^gpu/ {{ print {row} }}' state"))?;
        let mut check = Command::new("scripts/check-agent.py");
        check.args(["--gpuscale", GPUSCALE, "--seconds=2", "--load"]).arg(node.path("load"));
        check.env("PATH", format!("{}:/usr/bin:/bin", node.path("").display()));
        let result = check
            .env("LD_LIBRARY_PATH", node.path(""))
            .env("NVML_STAND_IN", node.path("state"))
            .output()?;
        let text = String::from_utf8([result.stdout, result.stderr].concat())?;
        let differing: Vec<&str> = text.lines().filter(|line| line.ends_with("DIFFERS")).collect();
        ensure!(
            result.status.success() == agrees && differing.len() == if agrees { 0 } else { 2 },
            "{text}"
        );
        ensure!(differing.iter().all(|line| line.contains("FB_USED")), "{text}");
    }
    Ok(())
}

pub async fn the_release_workflow_passes_actionlint(_: &Cluster) -> Result<()> {
    let complaints = output(
        Command::new(programs::find("actionlint").await?).arg(".github/workflows/release.yaml"),
    )?;
    ensure!(complaints.is_empty(), "{complaints}");
    Ok(())
}

pub async fn the_release_archive_has_no_link_runs_and_is_what_krews_manifest_names(
    cluster: &Cluster,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let archive = output(
        Command::new("scripts/release-archive")
            .arg(folder.path())
            .arg(std::env::var("GPUSCALE_IMAGE_BINARY")?),
    )?;
    let archive = archive.trim();
    let entries = output(Command::new("tar").args(["-xvvf", archive, "-C"]).arg(folder.path()))?;
    ensure!(entries.lines().all(|it| it.starts_with(['-', 'd'])), "{entries}");

    let mut command = Command::new("scripts/krew-manifest");
    command.args([env!("CARGO_PKG_VERSION"), "https://example.com/gpuscale"]).arg(folder.path());
    let manifest: serde_json::Value = serde_saphyr::from_str(&output(&mut command)?)?;
    let platform = &manifest["spec"]["platforms"][0];
    let sum = output(Command::new("sha256sum").arg(archive))?;
    assert_eq!(platform["sha256"], sum[..64]);
    let program = folder.path().join(platform["files"][0]["from"].as_str().unwrap());
    let unpacked = program.parent().unwrap().display();
    let values = cluster
        .shell(&format!("cd {unpacked} && ./gpuscale inspect examples/dcgm-exporter.prom"))
        .await?;
    ensure!(values.contains("gpu_utilization"), "{values}");
    Ok(())
}

pub async fn the_alerts_pass_promtools_tests(_: &Cluster) -> Result<()> {
    let verdict =
        output(Command::new("promtool").args(["test", "rules", "tests/system/alerts-test.yaml"]))?;
    ensure!(verdict.contains("SUCCESS"), "{verdict}");
    Ok(())
}

pub async fn promtool_accepts_a_gateways_page_and_pythons_grpc_and_websocket_clients_work_through_it(
    cluster: &Cluster,
) -> Result<()> {
    let network = &cluster.lab.plane.network;
    let free = || anyhow::Ok(format!("{}:{}", network.host(), network.free_port()?));
    for protocol in ["grpc", "websocket"] {
        let (listen, backend, admin) = (free()?, free()?, free()?);
        let mut command = Command::new(GPUSCALE);
        command.args([
            "gateway",
            "--concurrency=2",
            "--listen",
            &listen,
            "--backend",
            &backend,
            "--admin-listen",
            &admin,
        ]);
        let _gateway = Process::spawn(&mut command, &cluster.folder().join("gateway.log"))?;
        let client = http_client().no_proxy().build()?;
        let read =
            async || Ok(client.get(format!("http://{admin}/metrics")).send().await?.text().await?);
        until("the gateway", &read).await?;
        output(
            Command::new("/usr/bin/python3")
                .args(["tests/system/clients.py", protocol, &listen, &backend])
                .env_clear(),
        )?;

        let page = cluster.folder().join("gateway.prom");
        fs::write(&page, read().await?)?;
        output(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(page)?))?;
    }
    Ok(())
}

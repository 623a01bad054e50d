//! A registry on loopback, from which both nodes pull.

use std::fs;

use anyhow::Result;
use gpuscale_lab::host::process::Process;
use gpuscale_lab::host::wait::until;

use crate::cluster::{Cluster, nodes_script, output};

pub const ADDRESS: &str = "localhost:5000";

pub struct Registry {
    _process: Process,
    /// Shell lines, after which `scripts/install` takes the suite's binary, on a base that has only
    /// this machine's libraries.
    pub settings: String,
}

impl Registry {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let mut serve = cluster.bash("exec crane registry serve --address :5000");
        let process = Process::spawn(&mut serve, &cluster.folder().join("registry.log"))?;
        until("the registry", async || cluster.shell(&format!("crane catalog {ADDRESS}")).await)
            .await?;
        let binary = std::env::var("GPUSCALE_IMAGE_BINARY")?;
        push(cluster, "base", &binary, "null").await?;
        let settings = format!(
            "export GPUSCALE_BINARIES='{binary}' GPUSCALE_BASE_IMAGE={ADDRESS}/base:test\n"
        );
        Ok(Self { _process: process, settings })
    }
}

/// As `ADDRESS/NAME:test`.
pub async fn push(cluster: &Cluster, name: &str, program: &str, entrypoint: &str) -> Result<()> {
    let folder = cluster.folder().join("images");
    fs::create_dir_all(&folder)?;
    output(nodes_script().arg("image").arg(folder).args([name, program, entrypoint]))?;
    cluster.shell(&format!("crane push images/{name}.tar {ADDRESS}/{name}:test")).await.map(drop)
}

/// A command of the manual, for this registry, and for the nodes' stand-in driver.
pub fn for_this_cluster(lines: &str) -> String {
    let values = "-f tests/system/values.yaml --set image.pullPolicy=IfNotPresent";
    lines.replace("scripts/install REGISTRY", &format!("scripts/install {ADDRESS} {values}"))
}

//! A real Prometheus that scrapes once a second.

use std::fs;
use std::process::Command;

use anyhow::Context;
use serde_json::{Value, json};

use crate::Lab;
use crate::host::process::{Process, until_unless_ended};
use crate::host::programs;
use crate::kubernetes::api::Api;

pub struct Prometheus {
    pub process: Process,
    /// Its certificate is from the lab's CA.
    pub api: Api,
}

impl Lab {
    /// `jobs` are its `scrape_configs`. Files in them are relative to the lab's folder.
    pub async fn start_prometheus(&self, jobs: Value) -> anyhow::Result<Prometheus> {
        let (plane, folder) = (&self.plane, self.plane.folder());
        let (host, port) = (plane.network.host().to_string(), plane.network.free_port()?);
        let name = format!("prometheus-{port}");
        let [certificate, key] =
            plane.authority.issue("prometheus", None, &[&host])?.write(folder, &name)?;
        let web = json!({"tls_server_config": {"cert_file": certificate, "key_file": key}});
        fs::write(folder.join(format!("{name}.web")), web.to_string())?;
        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
        fs::write(folder.join(format!("{name}.json")), config.to_string())?;
        let mut command = Command::new(programs::find("prometheus").await?);
        command
            .args([format!("--config.file={name}.json"), format!("--web.config.file={name}.web")]);
        command.args([
            format!("--web.listen-address={host}:{port}"),
            format!("--storage.tsdb.path={name}"),
        ]);
        let mut process = Process::spawn(
            command.current_dir(folder).env_clear(),
            &folder.join(format!("{name}.log")),
        )?;
        let api = Api::new(format!("https://{host}:{port}"), &plane.authority.pem(), None)?;
        until_unless_ended("Prometheus", std::slice::from_mut(&mut process), async || {
            api.get("/-/ready").await
        })
        .await?;
        Ok(Prometheus { process, api })
    }
}

impl Prometheus {
    /// The series of an instant query.
    pub async fn query(&self, query: &str) -> anyhow::Result<Vec<Value>> {
        let url = reqwest::Url::parse_with_params("https://localhost", [("query", query)])?;
        let mut reply =
            self.api.get(&format!("/api/v1/query?{}", url.query().unwrap_or_default())).await?;
        serde_json::from_value(reply["data"]["result"].take()).context("the reply has no series")
    }
}

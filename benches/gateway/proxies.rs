//! The proxies, set up alike: one thread, least requests with a limit for the backend, kept-alive
//! connections, forwarding headers, no buffering of bodies and no access log.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use gpuscale_lab::host::network::Network;
use gpuscale_lab::host::process::{Process, until_unless_ended};
use gpuscale_lab::readers::engines::router;
use tempfile::TempDir;
use tokio::net::TcpStream;

#[derive(Clone, Copy)]
pub enum Kind {
    Gpuscale,
    /// With `option http-no-delay`, so that it passes each event on at once, as the others do.
    Haproxy,
    Nginx,
    /// Without it, the kernel holds a stream's events back for 200 ms, and sends them together.
    CorkedHaproxy,
    /// With `--access-log`, to a file.
    LoggingGpuscale,
    /// With `--policy cache_aware`.
    SglangRouter,
    VllmRouter,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Gpuscale, Self::Haproxy, Self::Nginx, Self::CorkedHaproxy, Self::LoggingGpuscale];
}

pub struct Proxy {
    pub process: Process,
    pub address: SocketAddr,
    _folder: TempDir,
}

impl Proxy {
    pub async fn start(
        kind: Kind,
        network: &Network,
        backends: &[SocketAddr],
        concurrency: u32,
    ) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let address = SocketAddr::from((network.host(), network.free_port()?));
        let settings = folder.path().join("settings");
        let mut command = Command::new("taskset");
        command.args(["-c", "0"]).current_dir(folder.path());
        match kind {
            Kind::Gpuscale | Kind::LoggingGpuscale => {
                command.args([env!("CARGO_BIN_EXE_gpuscale"), "gateway"]);
                command
                    .args([format!("--listen={address}"), format!("--concurrency={concurrency}")]);
                command.args(backends.iter().map(|backend| format!("--backend={backend}")));
                command.args(matches!(kind, Kind::LoggingGpuscale).then_some("--access-log"));
            }
            Kind::Haproxy | Kind::CorkedHaproxy => {
                let option =
                    if matches!(kind, Kind::Haproxy) { "option http-no-delay\n" } else { "" };
                fs::write(&settings, haproxy(address, backends, concurrency) + option)?;
                command.args(["haproxy", "-db", "-f"]).arg(&settings);
            }
            Kind::SglangRouter | Kind::VllmRouter => {
                let package = if matches!(kind, Kind::SglangRouter) {
                    "sglang_router"
                } else {
                    "vllm_router"
                };
                let router = router(package, network, address, backends)?;
                command.arg(router.get_program()).args(router.get_args());
            }
            Kind::Nginx => {
                fs::write(&settings, nginx(address, backends[0], concurrency))?;
                command.args(["nginx", "-e", "stderr", "-p", "./", "-c"]).arg(&settings);
            }
        }
        let mut process = Process::spawn(&mut command, &folder.path().join("proxy.log"))?;
        let listens = async || Ok(TcpStream::connect(address).await?);
        until_unless_ended("a proxy", std::slice::from_mut(&mut process), listens).await?;
        Ok(Self { process, address, _folder: folder })
    }

    /// Its CPU time, with the kernel's part, for each of the things that the load counts.
    pub async fn microseconds_each(
        &self,
        load: impl Future<Output = Result<usize>>,
    ) -> Result<f64> {
        let before = self.process.cpu_time()?;
        let count = load.await?;
        Ok((self.process.cpu_time()? - before).as_secs_f64() * 1e6 / count as f64)
    }

    /// In MiB, once it has stopped growing.
    pub async fn settled_memory(&self) -> Result<f64> {
        let mut last = 0.0;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mib = self.process.memory_mib("VmRSS")?;
            if std::mem::replace(&mut last, mib) >= mib {
                return Ok(mib);
            }
        }
    }
}

fn haproxy(address: SocketAddr, backends: &[SocketAddr], concurrency: u32) -> String {
    let server = |at: &SocketAddr| format!("server pod{} {at} maxconn {concurrency}\n", at.port());
    let servers = String::from_iter(backends.iter().map(server));
    format!(
        "global
           nbthread 1
           maxconn 8000
         listen chat
           mode http
           bind {address}
           timeout connect 2s
           timeout client 10m
           timeout server 10m
           timeout queue 10m
           option forwardfor
           http-request set-header X-Forwarded-Proto http
           http-request set-header X-Forwarded-Host %[req.hdr(host)]
           http-reuse always
           balance leastconn
           {servers}"
    )
}

fn nginx(address: SocketAddr, backend: SocketAddr, concurrency: u32) -> String {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {it};"))
        .concat();
    format!(
        "daemon off; master_process off; pid nginx.pid;
         events {{ worker_connections 16000; }}
         http {{
           access_log off; keepalive_requests 1000000; {folders}
           upstream pods {{
             least_conn; server {backend} max_conns={concurrency}; keepalive 256; keepalive_requests 1000000;
           }}
           server {{
             listen {address};
             location / {{
               proxy_pass http://pods; proxy_http_version 1.1; proxy_buffering off;
               proxy_request_buffering off;
               proxy_set_header Connection ''; proxy_set_header Host $http_host;
               proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
               proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $http_host;
             }}
           }}
         }}"
    )
}

//! A real Prometheus with a made-up past, which `promtool` has put into its blocks.
//!
//! Both must be on the `PATH`, since conda-forge has no `promtool`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::host::network::Network;
use crate::host::pki::http_client;
use crate::host::process::{Process, until_unless_ended};

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const WEEK: i64 = 7 * DAY;
/// `promtool` reads its whole input for each block, so each gets a file of its own.
const BLOCK: i64 = 6 * HOUR;

/// One series. Times are seconds from the beginning of the history.
pub struct Track {
    /// Its name and labels, as on a page.
    pub series: String,
    pub times: Range<i64>,
    /// It is scraped at `phase`, and every `interval` from then.
    pub interval: i64,
    pub phase: i64,
    /// `None` is no sample.
    pub value: Box<dyn Fn(i64) -> Option<f64> + Send + Sync>,
}

pub struct History {
    pub prometheus: Process,
    pub url: String,
    _kept: (Network, TempDir),
}

impl History {
    /// `beginning` is in seconds since the epoch. `flags` are Prometheus'.
    pub async fn start(tracks: &[Track], beginning: i64, flags: &[&str]) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        fill(folder.path(), tracks, beginning)?;
        fs::write(folder.path().join("prometheus.yml"), "{}")?;
        let network = Network::claim()?;
        let address = format!("{}:{}", network.host(), network.free_port()?);
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}")).args(flags);
        // So that it does not compact the blocks meanwhile.
        command.arg("--storage.tsdb.max-block-duration=2h");
        let log = folder.path().join("prometheus.log");
        let mut prometheus = Process::spawn(command.current_dir(&folder), &log)?;
        let url = format!("http://{address}");
        let client = http_client().no_proxy().tls_certs_only([]).build()?;
        let is_ready =
            async || Ok(client.get(format!("{url}/-/ready")).send().await?.error_for_status()?);
        until_unless_ended("Prometheus", std::slice::from_mut(&mut prometheus), is_ready).await?;
        Ok(Self { prometheus, url, _kept: (network, folder) })
    }
}

fn fill(folder: &Path, tracks: &[Track], beginning: i64) -> anyhow::Result<()> {
    let end = tracks.iter().map(|track| track.times.end).max().unwrap_or(0);
    let file = folder.join("block.om");
    for start in (-(beginning % BLOCK)..end).step_by(BLOCK as usize) {
        let mut text = BufWriter::with_capacity(1 << 20, File::create(&file)?);
        for track in tracks {
            let from = track.times.start.max(start);
            let first = from + (track.phase - from).rem_euclid(track.interval);
            for time in (first..track.times.end.min(start + BLOCK)).step_by(track.interval as usize)
            {
                if let Some(value) = (track.value)(time) {
                    writeln!(text, "{} {value} {}", track.series, beginning + time)?;
                }
            }
        }
        writeln!(text, "# EOF")?;
        text.flush()?;
        let mut command = Command::new("promtool");
        command.args(["tsdb", "create-blocks-from", "--max-block-duration=6h", "openmetrics"]);
        let output = command
            .arg(&file)
            .arg(folder.join("data"))
            .output()
            .context("cannot run promtool; is it on the PATH?")?;
        ensure!(output.status.success(), "promtool: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(fs::remove_file(file)?)
}

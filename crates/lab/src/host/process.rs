//! Child processes that never outlive the lab.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};

use crate::host::wait::until;

/// Killed when dropped. Should this process be killed outright instead, a guard does it.
pub struct Process {
    child: Child,
    /// A shell that waits for the end of its input, which comes when this process ends in any way.
    guard: Child,
    log: PathBuf,
}

/// In a group of its own, a child does not see Ctrl-C, and ends only when the lab says so.
fn apart(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> anyhow::Result<Self> {
        let output = File::create(log)?;
        let child =
            apart(command).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let mut child =
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", "read _; kill -KILL \"$0\"", &child.id().to_string()]);
        match apart(&mut guard)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
        {
            Ok(guard) => Ok(Self { child, guard, log: log.to_owned() }),
            Err(error) => {
                end(&mut child);
                Err(error).context("cannot start /bin/sh")
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// That of its log.
    pub fn name(&self) -> String {
        self.log.file_stem().unwrap_or_default().display().to_string()
    }

    /// Such as `TERM` or `STOP`.
    pub fn signal(&self, name: &str) -> anyhow::Result<()> {
        Ok(Command::new("/bin/sh")
            .args(["-c", "kill -\"$1\" \"$0\"", &self.id().to_string(), name])
            .status()
            .map(drop)?)
    }

    /// Of all its threads that still run.
    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        cpu_time(self.id())
    }

    /// `VmRSS` is the resident memory now, and `VmHWM` its peak.
    pub fn memory_mib(&self, kind: &str) -> anyhow::Result<f64> {
        memory_mib(self.id(), kind)
    }

    pub fn open_files(&self) -> anyhow::Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.id()))?.count())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn exit_status(&mut self) -> anyhow::Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            // The id is free for another process now.
            end(&mut self.guard);
        }
        Ok(status)
    }

    /// Fails, with the end of its log, if the process has ended.
    pub fn check_running(&mut self) -> anyhow::Result<()> {
        let Some(status) = self.exit_status()? else { return Ok(()) };
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let name = self.name();
        bail!("{name} ended with {status}:\n{}", lines[lines.len().saturating_sub(10)..].join("\n"))
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&mut self) -> anyhow::Result<ExitStatus> {
        self.check_running()?;
        self.signal("TERM")?;
        self.ended().await
    }

    pub async fn ended(&mut self) -> anyhow::Result<ExitStatus> {
        until("a process to end", async || self.exit_status()?.context("it still runs")).await
    }
}

/// As `Process::cpu_time`, by its id.
pub fn cpu_time(id: u32) -> anyhow::Result<Duration> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("/proc/{id}/task"))? {
        let statistics = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        nanoseconds += statistics.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0);
    }
    Ok(Duration::from_nanos(nanoseconds))
}

/// As `Process::memory_mib`, by its id.
pub fn memory_mib(id: u32, kind: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix(kind)).context("it has no such figure")?;
    Ok(kib.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>()? / 1024.0)
}

/// Waits as `until` does, but fails at once if one of the processes ends.
pub async fn until_unless_ended<T>(
    what: &str,
    processes: &mut [Process],
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    until(what, async || match processes.iter_mut().try_for_each(Process::check_running) {
        Ok(()) => attempt().await.map(Ok),
        Err(ended) => Ok(Err(ended)),
    })
    .await?
}

fn end(child: &mut Child) {
    // Both fail only if it is gone already.
    let _ = child.kill();
    let _ = child.wait();
}

impl Drop for Process {
    fn drop(&mut self) {
        end(&mut self.guard);
        end(&mut self.child);
    }
}

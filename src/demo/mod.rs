//! `gpuscale demo`.

mod hpa;
mod models;
mod sleep;

use std::time::Duration;

use anyhow::bail;
use gpuscale_lab::host::programs;

use crate::process::told_to_stop;

/// From when the programs are on disk.
const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Story {
    /// A stock HPA scales simulated GPU pods
    Hpa,
    /// A request wakes a sleeping model, load grows it, and it goes back to sleep
    Sleep,
    /// Five models share two GPUs behind one address
    Models,
}

pub async fn run(story: Story) -> anyhow::Result<()> {
    programs::check_platform()?;
    let stop = told_to_stop()?;
    let demo = async {
        for program in ["etcd", "kube-apiserver"] {
            programs::find(program).await?;
        }
        eprintln!(
            "Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler and gpuscale on loopback..."
        );
        let show = async {
            match story {
                Story::Hpa => hpa::show().await,
                Story::Models => models::show().await,
                Story::Sleep => sleep::show().await,
            }
        };
        match tokio::time::timeout(TIME_LIMIT, show).await {
            Ok(outcome) => outcome,
            Err(_) => {
                bail!("the replicas did not follow the load within {} s", TIME_LIMIT.as_secs())
            }
        }
    };
    // Either way the lab is dropped, which ends its processes.
    tokio::select! {
        outcome = demo => outcome,
        () = stop => bail!("interrupted"),
    }
}

//! Looks at a workload, and writes a GpuAutoscaler that fits it.

mod goal;
mod manifest;
mod notes;
mod workload;

use self::workload::Workload;
pub use self::workload::{Target, Wishes};
use crate::cluster::{Cluster, Failure, printable};

pub struct Proposal {
    /// YAML.
    pub manifest: String,
    /// What else must change for it to work.
    pub notes: Vec<String>,
}

pub async fn autoscale(
    cluster: &Cluster,
    target: &Target,
    wishes: Wishes,
) -> Result<Proposal, Failure> {
    let workload = Workload::look_at(cluster, target, wishes).await?;
    let manifest = manifest::write(&workload).map_err(|why| Failure::Other(printable(&why)))?;
    Ok(Proposal { manifest, notes: notes::gather(cluster, &workload).await })
}

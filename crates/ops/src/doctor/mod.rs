//! Walks the chain from a GPU to an autoscaler, and says which link is broken and how to mend it.
//!
//! ```text
//! platform ─► installation ─► findings, for each autoscaler ─► chain ─┬─► remedy for a broken link
//!                                                                     └─► advice on a whole chain
//! ```

mod advice;
mod ahead;
mod blockers;
mod chain;
mod check;
mod conditions;
mod findings;
mod gateway;
mod gateway_label;
mod installation;
mod models;
mod objective;
mod occupancy;
mod packing;
mod platform;
mod remedy;
mod shortage;
mod start;
mod value;

use futures::{StreamExt, stream};
use serde::Serialize;

pub use self::check::{Check, Link, Status};
use self::installation::Installation;
use crate::autoscaler::{Autoscaler, Autoscalers};
use crate::cluster::{Cluster, Failure};

/// The checks of the installation, or of one autoscaler.
#[derive(Debug, Serialize)]
pub struct Section {
    pub namespace: String,
    pub name: String,
    pub checks: Vec<Check>,
}

/// The installation comes first. `name` is `NAME` or `KIND/NAME`.
pub async fn examine(cluster: &Cluster, name: Option<&str>) -> Result<Vec<Section>, Failure> {
    let (installation, Autoscalers { hpas, own }) =
        futures::join!(Installation::look(cluster), cluster.autoscalers());
    let mut all: Vec<Autoscaler> = Vec::new();
    let mut unlisted = Vec::new();
    for (list, what) in [(hpas, "list HPAs here"), (own, "list GpuAutoscalers here")] {
        match list {
            Ok(list) => all.extend(list),
            Err(why) => unlisted.push(Check::unchecked(Link::Autoscalers, what, &why)),
        }
    }
    let is_chosen = |it: &&Autoscaler| match name {
        Some(name) => it.name == name || it.title() == name,
        None => !it.is_hpa() || !it.metrics.is_empty(),
    };
    let chosen: Vec<&Autoscaler> = all.iter().filter(is_chosen).collect();

    let mut checks = installation.checks();
    if chosen.is_empty() {
        checks.extend(none_found(cluster, name, unlisted.first())?);
    }
    checks.extend(unlisted);
    let walks = stream::iter(chosen).map(async |autoscaler| Section {
        namespace: autoscaler.namespace.clone(),
        name: autoscaler.title(),
        checks: chain::walk(cluster, &installation, autoscaler, &all).await,
    });
    let mut sections = vec![Section { namespace: String::new(), name: "cluster".into(), checks }];
    sections.extend(walks.buffered(8).collect::<Vec<_>>().await);
    Ok(sections)
}

/// It is an error if one was asked for by name. `unlisted` says why a list is missing.
fn none_found(
    cluster: &Cluster,
    name: Option<&str>,
    unlisted: Option<&Check>,
) -> Result<Option<Check>, Failure> {
    let place = match &cluster.namespace {
        Some(namespace) => format!("namespace {namespace}"),
        None => "any namespace".into(),
    };
    match (name, unlisted) {
        (Some(name), Some(why)) => {
            Err(Failure::Other(format!("cannot find {name}: {}", why.message)))
        }
        (Some(name), None) => Err(Failure::NotFound(format!(
            "there is no HPA or GpuAutoscaler \"{name}\" in {place}"
        ))),
        (None, Some(_)) => Ok(None),
        (None, None) => {
            let message = format!("none in {place} has a custom or external metric");
            Ok(Some(Check::ok(Link::Autoscalers, message)))
        }
    }
}

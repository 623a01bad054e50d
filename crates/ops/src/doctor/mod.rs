//! Walks the chain from a GPU to an autoscaler, and says which link is broken and how to mend it.
//!
//! ```text
//! installation, platform ─► chain, for each autoscaler ─► remedy for a broken link
//!                                   └─► advice on one that works
//! ```

mod advice;
mod chain;
mod installation;
mod platform;
mod remedy;

use futures::{StreamExt, stream};
use serde::Serialize;

use self::installation::Installation;
use crate::autoscaler::Autoscaler;
use crate::cluster::{Cluster, Failure, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Skipped,
    Warning,
    Broken,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub link: &'static str,
    pub status: Status,
    /// Names a warning or a fault.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub code: String,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

/// The checks of the installation, or of one autoscaler.
#[derive(Debug, Serialize)]
pub struct Section {
    pub namespace: String,
    pub name: String,
    pub checks: Vec<Check>,
}

impl Check {
    fn new(
        link: &'static str,
        status: Status,
        code: &str,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        let fix = fix.as_ref().lines().map(printable).collect::<Vec<_>>().join("\n");
        Self { link, status, code: printable(code), message: printable(message.as_ref()), fix }
    }

    fn ok(link: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(link, Status::Ok, "", message, "")
    }

    fn skipped(link: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(link, Status::Skipped, "", message, "")
    }

    /// `what` is what could not be done, such as "list nodes".
    fn unchecked(link: &'static str, what: &str, why: &Failure) -> Self {
        match why {
            Failure::Forbidden(_) => Self::skipped(link, format!("you may not {what}")),
            other => Self::skipped(link, format!("cannot {what}: {other}")),
        }
    }

    fn warning(
        link: &'static str,
        code: &str,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self::new(link, Status::Warning, code, message, fix)
    }

    fn broken(
        link: &'static str,
        code: &str,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        Self::new(link, Status::Broken, code, message, fix)
    }
}

/// The installation comes first. `name` is `NAME` or `KIND/NAME`.
pub async fn examine(cluster: &Cluster, name: Option<&str>) -> Result<Vec<Section>, Failure> {
    let (installation, lists) = futures::join!(Installation::look(cluster), cluster.autoscalers());
    let mut checks = installation.checks();
    let mut all: Vec<Autoscaler> = Vec::new();
    for (list, what) in lists.into_iter().zip(["list HPAs here", "list GpuAutoscalers here"]) {
        match list {
            Ok(list) => all.extend(list),
            Err(why) => checks.push(Check::unchecked("autoscalers", what, &why)),
        }
    }
    let is_chosen = |it: &&Autoscaler| {
        name.map_or(!it.metrics.is_empty(), |name| it.name() == name || it.title() == name)
    };
    let chosen: Vec<&Autoscaler> = all.iter().filter(is_chosen).collect();
    let place = cluster
        .namespace
        .as_ref()
        .map_or("any namespace".into(), |name| format!("namespace {name}"));
    match (name, checks.iter().find(|check| check.link == "autoscalers")) {
        _ if !chosen.is_empty() => {}
        (Some(name), Some(why)) => {
            return Err(Failure::Other(format!("cannot find {name}: {}", why.message)));
        }
        (Some(name), None) => {
            return Err(Failure::NotFound(format!(
                "there is no HPA or GpuAutoscaler \"{name}\" in {place}"
            )));
        }
        (None, None) => checks.push(Check::ok(
            "autoscalers",
            format!("none in {place} has a custom or external metric"),
        )),
        (None, Some(_)) => {}
    }
    let walks = stream::iter(chosen).map(async |autoscaler| Section {
        namespace: autoscaler.namespace().into(),
        name: autoscaler.title(),
        checks: chain::walk(cluster, &installation, autoscaler, &all).await,
    });
    let mut sections = vec![Section { namespace: String::new(), name: "cluster".into(), checks }];
    sections.extend(walks.buffered(8).collect::<Vec<_>>().await);
    Ok(sections)
}

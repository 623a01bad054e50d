//! The verdict on one link of the chain.

use std::fmt::Display;

use serde::Serialize;

use crate::cluster::{Failure, printable};

/// How most fixes begin.
pub(super) const UPGRADE: &str = "helm upgrade gpuscale charts/gpuscale -n gpuscale --reuse-values";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Link {
    // Of the installation.
    Server,
    Nodes,
    Sources,
    Autoscalers,
    // Of one autoscaler.
    Target,
    Scheduling,
    Controller,
    Gateway,
    Api,
    Pods,
    Source,
    Readings,
    Metric,
    Value,
    Schedules,
    Bursts,
    Objective,
    History,
    Start,
    Advice,
}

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
    pub link: Link,
    pub status: Status,
    /// Names a warning or a fault.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub code: String,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

impl Check {
    pub(super) fn ok(link: Link, message: impl Display) -> Self {
        let message = printable(&message.to_string());
        Self { link, status: Status::Ok, code: String::new(), message, fix: String::new() }
    }

    pub(super) fn skipped(link: Link, message: impl Display) -> Self {
        Self { status: Status::Skipped, ..Self::ok(link, message) }
    }

    /// `what` is what could not be done, such as "list nodes".
    pub(super) fn unchecked(link: Link, what: &str, why: &Failure) -> Self {
        match why {
            Failure::Forbidden(_) => Self::skipped(link, format!("you may not {what}")),
            other => Self::skipped(link, format!("cannot {what}: {other}")),
        }
    }

    pub(super) fn broken(
        link: Link,
        code: impl Display,
        message: impl Display,
        fix: impl AsRef<str>,
    ) -> Self {
        Self {
            status: Status::Broken,
            code: printable(&code.to_string()),
            fix: fix.as_ref().lines().map(printable).collect::<Vec<_>>().join("\n"),
            ..Self::ok(link, message)
        }
    }

    pub(super) fn warning(
        link: Link,
        code: &str,
        message: impl Display,
        fix: impl AsRef<str>,
    ) -> Self {
        Self { status: Status::Warning, ..Self::broken(link, code, message, fix) }
    }

    pub(super) fn is_broken(&self) -> bool {
        self.status == Status::Broken
    }
}

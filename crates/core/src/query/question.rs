//! A question as the HPA asks it.

use std::time::Duration;

use super::view::View;
use crate::catalog::Asked;
use crate::cluster::selector::{Selector, Test};
use crate::cluster::{GroupKind, Reference};
use crate::store::{LONGEST_WINDOW, Scope};
use crate::text::excerpt;

#[derive(Clone, Debug)]
pub struct Query<'a> {
    pub namespace: &'a str,
    pub subject: Subject<'a>,
    pub metric: &'a str,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub enum Subject<'a> {
    Pods(Which<'a>),
    Groups(GroupKind, Which<'a>),
    /// What an autoscaler scales, which may be of any kind.
    Target(&'a Reference),
    Namespace,
    /// The total over the namespace's pods, whatever the metric's name.
    External,
}

#[derive(Clone, Debug)]
pub enum Which<'a> {
    Named(&'a str),
    Matching(Selector),
}

/// What a metric selector asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub window: Duration,
    container: Vec<Test>,
    /// The rest of the selector, which narrows the pods by their labels.
    pub(super) pods: Selector,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("the metric selector gpuscale.dev/window takes one value from 1s to 60s")]
    Window,
    #[error(
        "unknown metric selector {0}; there are gpuscale.dev/window and gpuscale.dev/container"
    )]
    Unknown(String),
}

impl Options {
    pub fn new(selector: Selector, default_window: Duration) -> Result<Self, OptionError> {
        let mut options =
            Self { window: default_window, container: Vec::new(), pods: Selector::default() };
        for requirement in selector.0 {
            match requirement.key.strip_prefix("gpuscale.dev/") {
                Some("window") => {
                    options.window = window(&requirement.test).ok_or(OptionError::Window)?;
                }
                Some("container") => options.container.push(requirement.test),
                Some(_) => return Err(OptionError::Unknown(excerpt(&requirement.key))),
                None => options.pods.0.push(requirement),
            }
        }
        Ok(options)
    }

    /// Whether this metric selector picks the same pods.
    pub(super) fn narrows_as(&self, selector: &Selector) -> bool {
        let narrowing = || selector.0.iter().filter(|it| !it.key.starts_with("gpuscale.dev/"));
        narrowing().count() == self.pods.0.len() && narrowing().all(|it| self.pods.0.contains(it))
    }
}

fn window(test: &Test) -> Option<Duration> {
    let Test::In(values) = test else { return None };
    let [value] = &values[..] else { return None };
    let window = Duration::try_from(value.parse::<jiff::SignedDuration>().ok()?).ok()?;
    (Duration::from_secs(1)..=LONGEST_WINDOW).contains(&window).then_some(window)
}

/// A query's metric, looked up.
pub(super) struct Resolved {
    pub scope: Scope,
    /// Over several pods: their total, not the total for each Ready pod.
    pub wants_total: bool,
    pub mix: Mix,
}

/// Whose the pods of a total are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mix {
    OneApplication,
    /// Such as all those of a namespace, of which many have no engine.
    AnyApplications,
}

impl Query<'_> {
    /// `None` if there is no such metric.
    pub(super) fn resolve(&self, view: &View<'_>) -> Option<Resolved> {
        let Asked { metric, total } = view.names.resolve(self.metric)?;
        let Options { window, container, .. } = &self.options;
        Some(Resolved {
            scope: Scope { metric, window: *window, container: container.clone(), now: view.now },
            wants_total: total || matches!(self.subject, Subject::External),
            mix: match self.subject {
                Subject::Namespace | Subject::External => Mix::AnyApplications,
                _ => Mix::OneApplication,
            },
        })
    }
}

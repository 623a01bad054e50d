//! A question as the HPA asks it.

use super::options::Options;
use super::view::View;
use crate::catalog::Asked;
use crate::cluster::{GroupKind, Reference};
use crate::selector::Selector;
use crate::store::Scope;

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
        let Asked { metric, total } = view.names.resolve_any(self.metric)?;
        let Options { window, container, labels, .. } = self.options.clone();
        Some(Resolved {
            scope: Scope { container, labels, ..Scope::new(metric, window, view.now) },
            wants_total: total || matches!(self.subject, Subject::External),
            mix: match self.subject {
                Subject::Namespace | Subject::External => Mix::AnyApplications,
                _ => Mix::OneApplication,
            },
        })
    }
}

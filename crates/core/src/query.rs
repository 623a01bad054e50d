//! A question as the HPA asks it, and how the values of its pods add up (value rule 1).

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use crate::absence::Absence;
use crate::choice::Chosen;
use crate::cluster::{Cluster, GroupKind};
use crate::metric::{Asked, Names};
use crate::pod::{Pod, Reference};
use crate::selector::{Selector, Test};
use crate::source::LONGEST_WINDOW;
use crate::store::{Scope, Store};
use crate::tally::Sample;
use crate::text::excerpt;

pub const DESIRED_REPLICAS: &str = "desired_replicas";
/// The controller renews its answer every 30 s.
pub const RECOMMENDATION_LIMIT_MS: i64 = 90_000;

pub fn is_recommendation(metric: &str) -> bool {
    metric.strip_suffix("_sum").unwrap_or(metric) == DESIRED_REPLICAS
}

#[derive(Clone, Debug)]
pub struct Query<'a> {
    pub namespace: &'a str,
    pub subject: Subject<'a>,
    pub metric: &'a str,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub enum Subject<'a> {
    Pods(Choice<'a>),
    Groups(GroupKind, Choice<'a>),
    /// What an autoscaler scales, which may be of any kind.
    Target(&'a Reference),
    Namespace,
    /// The total over the namespace's pods, whatever the metric's name.
    External,
}

impl Subject<'_> {
    /// Whether its pods may belong to several applications.
    pub(crate) fn is_mixed(&self) -> bool {
        matches!(self, Self::Namespace | Self::External)
    }
}

#[derive(Clone, Debug)]
pub enum Choice<'a> {
    Named(&'a str),
    Matching(Selector),
}

/// What a metric selector asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub window: Duration,
    container: Vec<Test>,
    /// The rest of the selector, which narrows the pods by their labels.
    pub(crate) pods: Selector,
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
            match (requirement.key.strip_prefix("gpuscale.dev/"), &requirement.test) {
                (Some("window"), Test::In(values)) if values.len() == 1 => {
                    let window = values[0]
                        .parse::<jiff::SignedDuration>()
                        .ok()
                        .and_then(|d| d.try_into().ok());
                    let allowed = Duration::from_secs(1)..=LONGEST_WINDOW;
                    options.window = window
                        .filter(|window| allowed.contains(window))
                        .ok_or(OptionError::Window)?;
                }
                (Some("window"), _) => return Err(OptionError::Window),
                (Some("container"), _) => options.container.push(requirement.test),
                (Some(_), _) => return Err(OptionError::Unknown(excerpt(&requirement.key))),
                (None, _) => options.pods.0.push(requirement),
            }
        }
        Ok(options)
    }
}

/// Everything that an answer depends on.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub names: &'a Names,
    pub cluster: &'a Cluster,
    pub store: &'a Store,
    /// Milliseconds since the epoch.
    pub now: i64,
}

/// The name and value of each object that has one.
pub type Values<'a> = Vec<(Cow<'a, str>, Sample)>;

/// The sum over some pods.
pub(crate) struct Total {
    pub sample: Sample,
    pub serving: usize,
    pub ready: usize,
}

impl<'a> View<'a> {
    /// The list is never empty.
    pub fn answer(&self, query: &Query<'_>) -> Result<Values<'a>, Absence> {
        if is_recommendation(query.metric) {
            return self.recommendation(query);
        }
        let unknown = || self.names.unknown(query.metric);
        let (scope, total) = self.scope(query).ok_or_else(unknown)?;
        let answer = match self.choose(query, &scope) {
            Err(absence) => Err(absence),
            Ok(Chosen::Each(pods)) => match self.read(&pods, &scope) {
                (values, Some(reason)) if values.is_empty() => Err(reason),
                (values, _) => Ok(values
                    .into_iter()
                    .map(|(pod, sample)| (pod.name.as_str().into(), sample))
                    .collect()),
            },
            Ok(Chosen::Sets(sets)) => {
                let value =
                    |pods: Vec<&Pod>| match self.total(&pods, &scope, query.subject.is_mixed())? {
                        Total { sample, .. } if total => Ok(sample),
                        Total { ready: 0, .. } => Err(Absence::NoneReady),
                        Total { sample, ready, .. } => {
                            Ok(Sample { value: sample.value / ready as f64, ..sample })
                        }
                    };
                let (mut values, mut reason) = (Vec::new(), None);
                for (name, pods) in sets {
                    match pods.and_then(value) {
                        Ok(sample) => values.push((name.into(), sample)),
                        Err(absence) => reason = Some(absence),
                    }
                }
                reason.filter(|_| values.is_empty()).map_or(Ok(values), Err)
            }
        };
        // Any DCGM_FI_ name may be a field that an exporter was set to publish. If none does, it is
        // a slip.
        let unheard_of = || {
            scope
                .metric
                .fields()
                .iter()
                .any(|(field, _)| !field.is_listed() && !self.store.publishes(field))
        };
        answer.map_err(|absence| match unheard_of().then(unknown) {
            Some(slip @ Absence::UnknownMetric { closest: Some(_), .. }) => slip,
            _ => absence,
        })
    }

    fn recommendation(&self, query: &Query<'_>) -> Result<Values<'a>, Absence> {
        let target = match &query.subject {
            Subject::Groups(kind, Choice::Named(name)) => {
                Reference { kind: kind.kind().into(), name: (*name).into() }
            }
            Subject::Target(target) => (*target).clone(),
            _ => return Err(Absence::NoRecommendation),
        };
        let all = self.cluster.namespace(query.namespace).autoscalers.values();
        let answers = all.filter(|it| it.target.is(&target)).filter_map(|it| it.recommendation);
        let fresh = answers.filter(|answer| self.now - answer.time <= RECOMMENDATION_LIMIT_MS);
        let highest =
            fresh.max_by(|a, b| a.value.total_cmp(&b.value)).ok_or(Absence::NoRecommendation)?;
        Ok(vec![(target.name.into(), highest)])
    }

    /// The serving pods whose inference servers must be read to answer this.
    pub fn servers_asked(&self, query: &Query<'_>) -> Vec<&'a Pod> {
        let scope = self.scope(query).filter(|(scope, _)| scope.metric.is_of_server());
        let chosen = scope.and_then(|(scope, _)| self.choose(query, &scope).ok());
        let mut pods = chosen.map(Chosen::into_pods).unwrap_or_default();
        pods.retain(|pod| pod.serving().is_ok());
        pods
    }

    /// Each question of each autoscaler of a namespace. Every replica prepares for them, whichever
    /// is then asked.
    pub fn standing_queries(
        &self,
        namespace: &'a str,
    ) -> impl Iterator<Item = Query<'a>> + use<'a> {
        let autoscalers = self.cluster.namespace(namespace).autoscalers.values();
        autoscalers.flat_map(|autoscaler| &autoscaler.metrics).filter_map(move |question| {
            let options = Options::new(question.selector.clone(), LONGEST_WINDOW).ok()?;
            let subject = question.about.as_ref().map_or(Subject::Namespace, Subject::Target);
            Some(Query { namespace, subject, metric: &question.metric, options })
        })
    }

    /// With it, whether a total is asked for.
    pub(crate) fn scope(&self, query: &Query<'_>) -> Option<(Scope, bool)> {
        let Asked { metric, total } = self.names.resolve(query.metric)?;
        let Options { window, container, .. } = query.options.clone();
        Some((
            Scope { metric, window, container, now: self.now },
            total || matches!(query.subject, Subject::External),
        ))
    }

    /// The pods' values, and for those with none the most telling reason.
    fn read<'p>(
        &self,
        pods: &[&'p Pod],
        scope: &Scope,
    ) -> (Vec<(&'p Pod, Sample)>, Option<Absence>) {
        let (mut values, mut absences) = (Vec::with_capacity(pods.len()), Vec::new());
        for pod in pods {
            match self.store.pod_value(self.cluster, pod, scope) {
                Ok(sample) => values.push((*pod, sample)),
                Err(absence) => absences.push((&pod.name, absence)),
            }
        }
        let more = absences.len().saturating_sub(1);
        let deepest = absences.into_iter().rev().max_by_key(|(_, absence)| absence.depth());
        (
            values,
            deepest.map(|(pod, cause)| Absence::OfPod {
                pod: pod.clone(),
                more,
                cause: Box::new(cause),
            }),
        )
    }

    /// The pods that should have a value. `mixed` says that they are not all of one application.
    pub(crate) fn counted<'p>(&self, pods: &[&'p Pod], scope: &Scope, mixed: bool) -> Vec<&'p Pod> {
        let all = pods.iter().copied();
        if scope.metric.is_of_server() {
            let workload = |pod: &Pod| self.cluster.namespace(&pod.namespace).workload(pod);
            // A GPU pod whose page cannot be read may well have a server.
            let is_unknown = |pod: &Pod| {
                let hangs = |why: Absence| {
                    matches!(why, Absence::Unreadable { .. } | Absence::NotReadYet { .. })
                };
                !pod.gpus.is_empty()
                    && pod.locator.places().is_ok()
                    && self.store.counters(pod, scope.now).is_err_and(hangs)
            };
            let known = all
                .clone()
                .filter(|pod| mixed && (self.store.server_name(pod).is_some() || is_unknown(pod)));
            let with_servers: BTreeSet<Reference> = known.map(workload).collect();
            return all.filter(|pod| !mixed || with_servers.contains(&workload(pod))).collect();
        }
        // Under a resource name that is not known here, only its source says that a pod holds a
        // GPU. Should that source vanish, the pod's siblings still show it.
        let holds = |pod: &&Pod| self.store.check_holds_gpu(pod, scope).is_ok();
        let holding: BTreeSet<_> =
            all.clone().filter(holds).filter_map(|pod| pod.controller.as_ref()).collect();
        let sibling = |pod: &Pod| {
            pod.gpus.is_empty() && pod.controller.as_ref().is_some_and(|it| holding.contains(it))
        };
        all.filter(|pod| sibling(pod) || holds(pod)).collect()
    }

    pub(crate) fn total(
        &self,
        pods: &[&Pod],
        scope: &Scope,
        mixed: bool,
    ) -> Result<Total, Absence> {
        let counted = self.counted(pods, scope, mixed);
        let serving = counted.iter().filter(|pod| pod.serving().is_ok()).count();
        let values = match self.read(if counted.is_empty() { pods } else { &counted }, scope) {
            (values, Some(reason)) if values.is_empty() => return Err(reason),
            (values, Some(reason)) if values.len() * 2 <= serving => {
                return Err(Absence::TooFewRead {
                    read: values.len(),
                    serving,
                    cause: Box::new(reason),
                });
            }
            (values, _) => values,
        };
        // An unread pod counts at the mean of the others. As 0, three dead exporters would shrink
        // ten pods to seven.
        let value = values.iter().map(|(_, sample)| sample.value).sum::<f64>()
            * (serving as f64 / values.len() as f64);
        let time = values.iter().map(|(_, sample)| sample.time).max().unwrap_or(scope.now);
        let ready = counted.iter().filter(|pod| pod.counts_as_ready()).count();
        Ok(Total { sample: Sample { value, time }, serving, ready })
    }
}

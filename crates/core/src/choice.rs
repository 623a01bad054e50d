//! Which pods a query is about.

use std::collections::BTreeSet;

use crate::absence::Absence;
use crate::cluster::{Group, GroupKind, Namespace};
use crate::pod::{Phase, Pod, Reference};
use crate::query::{Choice, Query, Subject, View};
use crate::selector::Selector;
use crate::store::Scope;
use crate::text::excerpt;

/// At least one pod.
type Pods<'a> = Result<Vec<&'a Pod>, Absence>;

pub(crate) enum Chosen<'a> {
    /// A value for each.
    Each(Vec<&'a Pod>),
    /// A value for each named set, of which there is at least one.
    Sets(Vec<(String, Pods<'a>)>),
}

impl<'a> Chosen<'a> {
    pub fn into_pods(self) -> Vec<&'a Pod> {
        match self {
            Self::Each(pods) => pods,
            Self::Sets(sets) => {
                sets.into_iter().flat_map(|(_, pods)| pods.unwrap_or_default()).collect()
            }
        }
    }
}

impl<'a> View<'a> {
    pub(crate) fn choose(&self, query: &Query<'_>, scope: &Scope) -> Result<Chosen<'a>, Absence> {
        let (objects, narrowing) = (self.cluster.namespace(query.namespace), &query.options.pods);
        let narrow = |mut pods: Vec<&'a Pod>| {
            pods.retain(|pod| narrowing.matches(&pod.labels));
            some(pods, || no_match(narrowing))
        };
        let all = || {
            some(objects.all_pods().collect(), || Absence::NoPods {
                subject: "the namespace".into(),
            })
        };
        let of = |target: &Reference| match GroupKind::of(target) {
            Some(GroupKind::Service) if target.name.contains("dcgm-exporter") => {
                objects.pods_of(&self.meant_by_exporter_service(objects, &target.name, scope)?)
            }
            _ => objects.pods_of(target),
        };
        let set = |target: &Reference| (target.name.clone(), of(target).and_then(narrow));
        let group = |kind: &GroupKind, name: &str| {
            set(&Reference { kind: kind.kind().into(), name: name.into() })
        };
        Ok(match &query.subject {
            Subject::Namespace | Subject::External => {
                Chosen::Sets(vec![(query.namespace.into(), narrow(all()?))])
            }
            Subject::Pods(choice) => Chosen::Each(narrow(match choice {
                Choice::Named(name) => vec![objects.pod(name).ok_or_else(|| missing("Pod", name))?],
                Choice::Matching(selector) if selector.0.is_empty() => all()?,
                Choice::Matching(selector) => {
                    some(objects.matching(selector), || no_match(selector))?
                }
            })?),
            Subject::Target(target) => Chosen::Sets(vec![set(target)]),
            Subject::Groups(kind, Choice::Named(name)) => Chosen::Sets(vec![group(kind, name)]),
            Subject::Groups(kind, Choice::Matching(selector)) => {
                let chosen = objects
                    .groups
                    .iter()
                    .filter(|((k, _), it)| k == kind && selector.matches(&it.labels));
                let sets = chosen.map(|((_, name), _)| group(kind, name)).collect();
                Chosen::Sets(some(sets, || Absence::NoObjects { kind: kind.kind() })?)
            }
        })
    }

    /// The common guides describe the exporter's Service, and mean the workload that the HPA
    /// scales.
    fn meant_by_exporter_service(
        &self,
        objects: &Namespace,
        service: &str,
        scope: &Scope,
    ) -> Result<Reference, Absence> {
        let naming = objects.autoscalers.values().filter(|hpa| hpa.describes_service(service));
        let mut targets: BTreeSet<Reference> = naming.map(|hpa| hpa.target.clone()).collect();
        if targets.len() != 1 {
            let holds = |pod: &&Pod| {
                pod.phase != Phase::Finished && self.store.check_holds_gpu(pod, scope).is_ok()
            };
            targets = objects.all_pods().filter(holds).map(|pod| objects.workload(pod)).collect();
        }
        let workloads = targets.len();
        targets
            .pop_first()
            .filter(|_| workloads == 1)
            .ok_or_else(|| Absence::AmbiguousService { service: excerpt(service), workloads })
    }
}

impl Namespace {
    fn pods_of(&self, target: &Reference) -> Pods<'_> {
        let no_pods = || Absence::NoPods {
            subject: format!("{} \"{}\"", excerpt(&target.kind), excerpt(&target.name)),
        };
        match self.group(target) {
            Some(Group { selector: Some(selector), .. }) => {
                some(self.matching(selector), || no_match(selector))
            }
            Some(_) => Err(no_pods()),
            None if GroupKind::of(target).is_some() => Err(missing(&target.kind, &target.name)),
            // A kind that is not watched, such as an Argo Rollout, is known by what it owns.
            None => {
                let owned = |pod: &&Pod| {
                    self.workload(pod) == *target || self.controllers(pod).any(|it| it == target)
                };
                some(self.all_pods().filter(owned).collect(), no_pods)
            }
        }
    }
}

fn some<T>(list: Vec<T>, otherwise: impl FnOnce() -> Absence) -> Result<Vec<T>, Absence> {
    if list.is_empty() { Err(otherwise()) } else { Ok(list) }
}

fn missing(kind: &str, name: &str) -> Absence {
    Absence::NoSuchObject { kind: kind.to_owned(), name: excerpt(name) }
}

fn no_match(selector: &Selector) -> Absence {
    Absence::NoMatch { selector: excerpt(&selector.to_string()) }
}

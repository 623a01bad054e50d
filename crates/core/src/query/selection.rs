//! Which pods a query is about.

use std::collections::BTreeSet;

use super::options::Options;
use super::question::{Query, Subject, Which};
use super::view::View;
use crate::catalog::Absence;
use crate::cluster::{Group, GroupKind, Namespace, Phase, Pod, Reference};
use crate::selector::Selector;
use crate::store::{Scope, Store};
use crate::text::excerpt;

/// At least one pod.
type Pods<'a> = Result<Vec<&'a Pod>, Absence>;

pub(super) enum Selection<'a> {
    /// A value for each pod.
    Each(Vec<&'a Pod>),
    /// A value for each set, of which there is at least one.
    Sets(Vec<NamedSet<'a>>),
}

pub(super) struct NamedSet<'a> {
    pub name: String,
    pub pods: Pods<'a>,
}

impl<'a> View<'a> {
    pub(super) fn select(
        &self,
        query: &Query<'_>,
        scope: &Scope,
    ) -> Result<Selection<'a>, Absence> {
        let objects = self.cluster.namespace(query.namespace);
        let finder = Finder { objects, store: self.store, scope, options: &query.options };
        let sets = match &query.subject {
            Subject::Pods(which) => return finder.pods(which).map(Selection::Each),
            Subject::Namespace | Subject::External => {
                let pods = finder.narrow(all_pods(objects)?);
                vec![NamedSet { name: query.namespace.into(), pods }]
            }
            Subject::Target(target) => vec![finder.set(target)],
            Subject::Groups(kind, Which::Named(name)) => {
                vec![finder.set(&Reference::new(kind.kind(), name))]
            }
            Subject::Groups(kind, Which::Matching(selector)) => finder.sets(*kind, selector)?,
        };
        Ok(Selection::Sets(sets))
    }

    /// All of them in one list, which is empty if there is a reason why there are none.
    pub(super) fn selected_pods(&self, query: &Query<'_>, scope: &Scope) -> Vec<&'a Pod> {
        match self.select(query, scope) {
            Ok(Selection::Each(pods)) => pods,
            Ok(Selection::Sets(sets)) => {
                sets.into_iter().filter_map(|set| set.pods.ok()).flatten().collect()
            }
            Err(_) => Vec::new(),
        }
    }
}

struct Finder<'a, 'q> {
    objects: &'a Namespace,
    store: &'a Store,
    scope: &'q Scope,
    options: &'q Options,
}

impl<'a> Finder<'a, '_> {
    fn pods(&self, which: &Which<'_>) -> Pods<'a> {
        self.narrow(match which {
            Which::Named(name) => vec![self.objects.pod(name).ok_or_else(|| missing("Pod", name))?],
            Which::Matching(selector) if selector.0.is_empty() => all_pods(self.objects)?,
            Which::Matching(selector) => matching(self.objects, selector)?,
        })
    }

    fn sets(&self, kind: GroupKind, selector: &Selector) -> Result<Vec<NamedSet<'a>>, Absence> {
        let sets = (self.objects.groups.iter())
            .filter(|((own_kind, _), group)| *own_kind == kind && selector.matches(&group.labels))
            .map(|((_, name), _)| self.set(&Reference::new(kind.kind(), name)));
        at_least_one(sets.collect(), || Absence::NoObjects { kind: kind.kind() })
    }

    fn set(&self, object: &Reference) -> NamedSet<'a> {
        let pods = if object.is_exporter_service() {
            self.meant_by_exporter_service(&object.name)
                .and_then(|workload| pods_of(self.objects, &workload))
        } else {
            pods_of(self.objects, object)
        };
        NamedSet { name: object.name.clone(), pods: pods.and_then(|pods| self.narrow(pods)) }
    }

    fn narrow(&self, mut pods: Vec<&'a Pod>) -> Pods<'a> {
        pods.retain(|pod| self.options.admits(self.objects, pod, &self.scope.metric));
        at_least_one(pods, || no_match(&self.options.narrowing))
    }

    /// The common guides describe the exporter's Service, and mean the workload that the HPA
    /// scales.
    fn meant_by_exporter_service(&self, service: &str) -> Result<Reference, Absence> {
        let naming = self.objects.autoscalers.values().filter(|it| it.describes_service(service));
        let mut workloads: BTreeSet<Reference> = naming.map(|it| it.target.clone()).collect();
        if workloads.len() != 1 {
            workloads = self.gpu_workloads();
        }
        match workloads.first() {
            Some(only) if workloads.len() == 1 => Ok(only.clone()),
            _ => Err(Absence::AmbiguousService {
                service: excerpt(service),
                workloads: workloads.len(),
            }),
        }
    }

    fn gpu_workloads(&self) -> BTreeSet<Reference> {
        (self.objects.all_pods())
            .filter(|pod| pod.phase != Phase::Finished)
            .filter(|pod| self.store.check_holds_gpu(pod, self.scope).is_ok())
            .map(|pod| self.objects.workload(pod))
            .collect()
    }
}

fn pods_of<'a>(objects: &'a Namespace, object: &Reference) -> Pods<'a> {
    let no_pods = || Absence::NoPods {
        subject: format!("{} \"{}\"", excerpt(&object.kind), excerpt(&object.name)),
    };
    match objects.group(object) {
        Some(Group { selector: Some(selector), .. }) => {
            at_least_one(objects.pods_of(object), || no_match(selector))
        }
        Some(_) => Err(no_pods()),
        None if GroupKind::of(object).is_some() => Err(missing(&object.kind, &object.name)),
        // A kind that is not watched, such as an Argo Rollout, is known by what it owns.
        None => {
            let is_owned = |pod: &&Pod| {
                objects.workload(pod) == *object || objects.controllers(pod).any(|it| it == object)
            };
            at_least_one(objects.all_pods().filter(is_owned).collect(), no_pods)
        }
    }
}

fn all_pods(objects: &Namespace) -> Pods<'_> {
    let no_pods = || Absence::NoPods { subject: "the namespace".into() };
    at_least_one(objects.all_pods().collect(), no_pods)
}

fn matching<'a>(objects: &'a Namespace, selector: &Selector) -> Pods<'a> {
    at_least_one(objects.matching(selector), || no_match(selector))
}

fn at_least_one<T>(list: Vec<T>, otherwise: impl FnOnce() -> Absence) -> Result<Vec<T>, Absence> {
    if list.is_empty() { Err(otherwise()) } else { Ok(list) }
}

fn missing(kind: &str, name: &str) -> Absence {
    Absence::NoSuchObject { kind: kind.to_owned(), name: excerpt(name) }
}

fn no_match(selector: &Selector) -> Absence {
    Absence::NoMatch { selector: excerpt(&selector.to_string()) }
}

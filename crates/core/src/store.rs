//! All sources, and the one question that they answer: what is this pod's value?

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use smallvec::SmallVec;

use crate::absence::Absence;
use crate::cluster::Cluster;
use crate::field::{Aggregation, Field};
use crate::metric::Metric;
use crate::page::Page;
use crate::pod::Pod;
use crate::queue::Counters;
use crate::selector::Test;
use crate::skim::Skim;
use crate::source::{Holding, Served, Source, SourceId};
use crate::tally::{Sample, Tally};

/// Up to this many nodes, every field keeps a window. Beyond, only the usual ones and those that
/// are asked for do.
const EAGER_NODES: usize = 64;

/// Of one place, which nearly always has just one.
type Sources = SmallVec<[Source; 1]>;

#[derive(Debug)]
pub struct Store {
    max_age: Duration,
    on_node: foldhash::HashMap<String, Sources>,
    /// By namespace and name.
    of_pod: HashMap<(String, String), Sources>,
    named: Sources,
    /// For each node with an exporter that may not be read, why not.
    untrusted: HashMap<String, &'static str>,
}

/// Which readings count towards a value.
#[derive(Clone, Debug)]
pub struct Scope {
    pub metric: Metric,
    pub window: Duration,
    /// Tests that a container's name must pass.
    pub container: Vec<Test>,
    pub now: i64,
}

impl Scope {
    fn admits(&self, container: &str) -> bool {
        self.container.iter().all(|test| test.passes(Some(container)))
    }

    fn admits_holding(&self, holding: &Holding) -> bool {
        holding.identity.owner.as_ref().is_none_or(|owner| self.admits(&owner.container))
    }
}

impl Store {
    pub fn new(max_age: Duration) -> Self {
        Self {
            max_age,
            on_node: Default::default(),
            of_pod: HashMap::new(),
            named: Sources::new(),
            untrusted: HashMap::new(),
        }
    }

    pub fn add(&mut self, id: SourceId) {
        let sources = match (&id, id.node()) {
            (SourceId::Server { pod, .. }, _) => self.of_pod.entry(pod.clone()).or_default(),
            (_, Some(node)) => self.on_node.entry(node.to_owned()).or_default(),
            _ => &mut self.named,
        };
        if let Err(at) = sources.binary_search_by(|source| source.id.cmp(&id)) {
            sources.reserve_exact(1);
            sources.insert(at, Source::new(id));
        }
    }

    pub fn remove(&mut self, id: &SourceId) {
        let Some(sources) = self.beside(id) else { return };
        sources.retain(|source| source.id != *id);
        match (id, id.node()) {
            _ if !sources.is_empty() => {}
            (SourceId::Server { pod, .. }, _) => drop(self.of_pod.remove(pod)),
            (_, Some(node)) => drop(self.on_node.remove(node)),
            _ => {}
        }
    }

    /// Takes the outcome of a read that began at `now`. A source that has been removed meanwhile
    /// stays removed.
    pub fn record(&mut self, id: &SourceId, outcome: Result<Page, String>, now: i64) {
        let is_small = self.on_node.len() <= EAGER_NODES;
        match (self.source(id), outcome) {
            (Some(source), Ok(page)) => {
                let eager = is_small && page.entries.len() <= EAGER_NODES * 8;
                source.record(page, now, eager);
            }
            (Some(source), Err(cause)) => source.fail(cause),
            (None, _) => {}
        }
    }

    /// The same for a page with the shape of the last one, which must have been one that
    /// `can_be_skimmed`.
    pub fn update(&mut self, id: &SourceId, skim: &Skim, now: i64) {
        self.source(id).into_iter().for_each(|source| source.update(skim, now));
    }

    fn source(&mut self, id: &SourceId) -> Option<&mut Source> {
        self.beside(id)?.iter_mut().find(|source| source.id == *id)
    }

    pub fn set_untrusted(&mut self, nodes: HashMap<String, &'static str>) {
        self.untrusted = nodes;
    }

    fn beside(&mut self, id: &SourceId) -> Option<&mut Sources> {
        match (id, id.node()) {
            (SourceId::Server { pod, .. }, _) => self.of_pod.get_mut(pod),
            (_, Some(node)) => self.on_node.get_mut(node),
            _ => Some(&mut self.named),
        }
    }

    /// The only way from a node to GPU readings, so a discovered source can say nothing about
    /// another node's pods.
    pub(crate) fn sources_on(&self, node: &str) -> impl Iterator<Item = &Source> {
        self.on_node.get(node).into_iter().flatten().chain(&self.named)
    }

    fn sources_for(&self, pod: &Pod) -> impl Iterator<Item = &Source> {
        self.sources_on(&pod.node)
    }

    /// The same for the readings of a pod's inference server.
    fn server_sources(&self, pod: &Pod) -> impl Iterator<Item = &Source> {
        self.of_pod.get(&pod.key()).into_iter().flatten().chain(&self.named)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Source> {
        self.on_node.values().chain(self.of_pod.values()).flatten().chain(&self.named)
    }

    pub(crate) fn lack_of_source(&self, node: &str) -> Absence {
        match self.untrusted.get(node) {
            Some(why) => Absence::Untrusted { node: node.into(), why },
            None => Absence::NoSource { node: node.into() },
        }
    }

    pub(crate) fn check_fresh(&self, source: &Source, now: i64) -> Result<(), Absence> {
        source.check_fresh(now, self.max_age)
    }

    pub fn publishes(&self, field: &Field) -> bool {
        self.all().any(|source| source.publishes(field))
    }

    /// A pod holds a GPU if it asks for one, or if a source says that it has one.
    pub fn check_holds_gpu(&self, pod: &Pod, scope: &Scope) -> Result<(), Absence> {
        let holdings = || self.sources_for(pod).flat_map(|source| source.holdings(pod));
        if pod.gpus.iter().any(|(container, _)| scope.admits(container))
            || holdings().any(|h| scope.admits_holding(h))
        {
            Ok(())
        } else if pod.gpus.is_empty() && holdings().next().is_none() {
            Err(Absence::NoGpu)
        } else {
            Err(Absence::NoContainer)
        }
    }

    /// The name of the pod's inference server, if a page has shown one.
    pub fn server_name(&self, pod: &Pod) -> Option<&'static str> {
        self.server_sources(pod).find_map(|source| source.server(pod)).map(|server| server.name)
    }

    pub fn counters(&self, pod: &Pod, now: i64) -> Result<&Counters, Absence> {
        self.of_server(pod, now, |server| Ok(&server.counters))
    }

    /// What `take` makes of the pod's inference server, from the first source with which it
    /// succeeds.
    fn of_server<'a, T>(
        &'a self,
        pod: &Pod,
        now: i64,
        take: impl Fn(&'a Served) -> Result<T, Absence>,
    ) -> Result<T, Absence> {
        pod.serving()?;
        let mut reason = Absence::NoServer;
        for source in self.server_sources(pod) {
            let server = source.server(pod);
            // An exporter that is down says nothing about a server that it never spoke of.
            if server.is_none() && matches!(source.id, SourceId::Named { .. }) {
                continue;
            }
            match self
                .check_fresh(source, now)
                .and_then(|()| take(server.ok_or(Absence::NoServer)?))
            {
                Ok(found) => return Ok(found),
                Err(absence) if absence.depth() > reason.depth() => reason = absence,
                Err(_) => {}
            }
        }
        Err(reason)
    }

    pub fn pod_value(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<Sample, Absence> {
        if !scope.metric.is_of_server() {
            return self.gpu_value(cluster, pod, scope);
        }
        self.of_server(pod, scope.now, |server| {
            match server.tracks.iter().find(|track| track.field.name() == scope.metric.name()) {
                Some(track) => track.mean(pod.started, scope.window, scope.now),
                None => Err(Absence::ServerLacks {
                    server: server.name,
                    metric: scope.metric.name().to_owned(),
                    offered: server
                        .tracks
                        .iter()
                        .map(|track| track.field.name())
                        .collect::<Vec<_>>()
                        .join(", "),
                }),
            }
        })
    }

    fn gpu_value(&self, cluster: &Cluster, pod: &Pod, scope: &Scope) -> Result<Sample, Absence> {
        self.check_holds_gpu(pod, scope)?;
        pod.serving()?;
        let mut tally = Tally::default();
        let mut reason: Option<Absence> = None;
        let mut note = |absence: Absence| {
            if reason.as_ref().is_none_or(|reason| absence.depth() > reason.depth()) {
                reason = Some(absence);
            }
        };
        for (position, source) in self.sources_for(pod).enumerate() {
            let Ok((holdings, share)) =
                self.attribute(cluster, source, pod, scope).map_err(&mut note)
            else {
                continue;
            };
            let factor = if scope.metric.aggregation() == Aggregation::Sum { share } else { 1.0 };
            let mut published = false;
            for (rank, (field, unit)) in scope.metric.fields().iter().enumerate() {
                for (holding, track) in
                    holdings.iter().filter_map(|holding| Some((holding, holding.track(field)?)))
                {
                    published = true;
                    match source
                        .check_moving(holding)
                        .and_then(|()| track.mean(pod.started, scope.window, scope.now))
                    {
                        Ok(Sample { value, time }) => {
                            tally.offer(
                                holding.device(),
                                (rank, holding.identity.owner.is_none(), position),
                                Sample { value: value * unit * factor, time },
                            );
                        }
                        Err(absence) => note(absence),
                    }
                }
            }
            if !published && !holdings.is_empty() {
                let fields: Vec<&Field> =
                    holdings.iter().flat_map(|h| &h.tracks).map(|track| &track.field).collect();
                let (exporter, metric) = (source.id.to_string(), scope.metric.name().to_owned());
                note(Absence::Unsupported {
                    exporter,
                    metric,
                    instead: scope.metric.substitute(&fields),
                });
            }
        }
        tally
            .finish(scope.metric.aggregation())
            .ok_or_else(|| reason.unwrap_or_else(|| self.lack_of_source(&pod.node)))
    }

    /// The devices on this source's page that are the pod's, and its share of them. None if the
    /// source is elsewhere.
    fn attribute<'a>(
        &'a self,
        cluster: &Cluster,
        source: &'a Source,
        pod: &Pod,
        scope: &Scope,
    ) -> Result<(SmallVec<[&'a Holding; 8]>, f64), Absence> {
        let exporter = || source.id.to_string();
        let admitted = |holding: &&Holding| scope.admits_holding(holding);
        let named = source.holdings(pod);
        if !named.is_empty() {
            source.check_fresh(scope.now, self.max_age)?;
            let own = SmallVec::from_iter(named.iter().filter(admitted));
            return if own.is_empty() {
                Err(Absence::NotNamed { exporter: exporter() })
            } else {
                Ok((own, 1.0))
            };
        }
        let host = source.host(&pod.node);
        if host.is_none() && source.names_pods() {
            return Ok((SmallVec::new(), 1.0));
        }
        source.check_fresh(scope.now, self.max_age)?;
        match host {
            None if source.is_blank() => Err(Absence::NoGpuMetrics { exporter: exporter() }),
            None if source.host("").is_some() => Err(Absence::NamesNoPods { exporter: exporter() }),
            None => Ok((SmallVec::new(), 1.0)),
            // The agent leaves out a GPU that is lost or changing hands, so its page may not have
            // all of the node's.
            Some(_) if matches!(source.id, SourceId::Agent { .. }) => {
                Err(Absence::NotAttributed { agent: exporter() })
            }
            Some(host) if host.names_pods => Err(Absence::NotNamed { exporter: exporter() }),
            Some(host) => {
                // Another source may know which devices are the pod's. Otherwise value rule 4
                // decides.
                let fresh = self
                    .sources_for(pod)
                    .filter(|other| other.check_fresh(scope.now, self.max_age).is_ok());
                let known: BTreeSet<_> = fresh
                    .flat_map(|other| other.holdings(pod))
                    .filter(admitted)
                    .map(Holding::device)
                    .collect();
                if !known.is_empty() {
                    return Ok((
                        source
                            .unowned(host)
                            .iter()
                            .filter(|holding| known.contains(holding.device()))
                            .collect(),
                        1.0,
                    ));
                }
                let asked = pod.gpus.iter().filter(|(container, _)| scope.admits(container));
                let part = asked.map(|(_, count)| f64::from(*count)).sum::<f64>()
                    / f64::from(pod.gpu_count());
                let share = cluster
                    .share_of_node(pod, source.unowned(host).len())
                    .ok_or(Absence::NamesNoPods { exporter: exporter() })?;
                // The node's mean would hold the idle GPUs of a pod that is still loading, and
                // shrink a growing workload.
                if source.unowned(host).len() > 1
                    && cluster.gpu_pods(&pod.node).any(|other| other.serving().is_err())
                {
                    return Err(Absence::MixedNode { exporter: exporter() });
                }
                Ok((source.unowned(host).iter().collect(), share * part))
            }
        }
    }
}

//! The recent history of one source, and whether it can still be believed (value rule 7).

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use foldhash::fast::FixedState;

use crate::absence::Absence;
use crate::field::{self, Fault, Field};
use crate::identity::{Device, Identity};
use crate::page::{Page, is_busy, judge};
use crate::pod::Pod;
use crate::queue::{Counters, Queue};
use crate::skim::Skim;
use crate::track::{Track, extend};

pub const LONGEST_WINDOW: Duration = Duration::from_secs(60);
/// How old a sample that carries its own timestamp may be: two missed scrapes at Prometheus'
/// default minute.
pub const TIMESTAMP_LIMIT: Duration = Duration::from_secs(150);
const FROZEN_AFTER: Duration = Duration::from_secs(180);

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The order is the order of preference, where two sources have the same field of the same device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SourceId {
    /// Found in the cluster, and believed only about pods on its node.
    Agent { node: String, uid: String },
    /// The same.
    Exporter { node: String, uid: String },
    /// Named by the administrator, and believed about any pod.
    Named { position: usize, address: String },
    /// The same.
    Prometheus { address: String },
    /// A pod's own page, believed only about that pod. A new reader of it has a new serial number.
    Server { pod: (String, String), serial: u64 },
}

impl SourceId {
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Agent { node, .. } | Self::Exporter { node, .. } => Some(node),
            _ => None,
        }
    }

    /// The node or the address. An inference server has neither.
    pub fn place(&self) -> &str {
        match self {
            Self::Named { address, .. } | Self::Prometheus { address } => address,
            _ => self.node().unwrap_or_default(),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Agent { .. } => "agent",
            Self::Exporter { .. } | Self::Named { .. } => "exporter",
            Self::Prometheus { .. } => "prometheus",
            Self::Server { .. } => "server",
        }
    }
}

impl std::fmt::Display for SourceId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Agent { node, .. } => write!(f, "the agent on node {node}"),
            Self::Exporter { node, .. } => write!(f, "the exporter on node {node}"),
            Self::Named { address, .. } => write!(f, "the exporter at {address}"),
            Self::Prometheus { address } => write!(f, "Prometheus at {address}"),
            Self::Server { .. } => f.write_str("its metrics page"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Source {
    pub id: SourceId,
    pub last_read: Option<i64>,
    failure: Option<String>,
    /// In the order of `Holding::place`.
    holdings: Vec<Holding>,
    /// In order of name.
    hosts: Vec<Host>,
    servers: HashMap<(String, String), Served>,
}

/// The history of one pod's inference server.
#[derive(Debug)]
pub(crate) struct Served {
    pub name: &'static str,
    pub tracks: Vec<Track>,
    pub counters: Counters,
}

/// One machine on a page. A federated page has many.
#[derive(Debug, Default)]
pub(crate) struct Host {
    name: String,
    pub names_pods: bool,
    /// Of the source's holdings.
    unowned: Range<usize>,
    /// The sum of the bits of its energy counters, and since when that has stood still.
    energy: u64,
    energy_since: i64,
}

/// The history of one device for one owner.
#[derive(Debug)]
pub(crate) struct Holding {
    pub identity: Identity,
    pub tracks: Vec<Track>,
    /// The position of its host, and a number that its device's other holdings share.
    host: usize,
    device: usize,
    /// Of its pod's name, so that a search need not follow each name's pointer.
    digest: u64,
}

impl Source {
    pub fn new(id: SourceId) -> Self {
        Self {
            id,
            last_read: None,
            failure: None,
            holdings: Vec::new(),
            hosts: Vec::new(),
            servers: HashMap::new(),
        }
    }

    pub fn fail(&mut self, cause: String) {
        self.failure = Some(cause);
    }

    /// What the page no longer has is forgotten at once, so a GPU that changes hands takes no
    /// history along.
    pub fn record(&mut self, page: Page, now: i64, eager: bool) {
        let mut old_servers = std::mem::take(&mut self.servers);
        for Queue { pod, server, readings, counters } in page.queues {
            let tracks = extend(
                old_servers.remove(&pod).map(|old| old.tracks).unwrap_or_default(),
                readings,
                now,
                true,
            );
            self.servers.insert(pod, Served { name: server, tracks, counters });
        }
        let mut history: HashMap<Identity, Vec<Track>> =
            self.holdings.drain(..).map(|it| (it.identity, it.tracks)).collect();
        let mut entries = page.entries;
        if let Some(node) = self.id.node() {
            entries.iter_mut().for_each(|entry| node.clone_into(&mut entry.identity.host));
        }
        let mut names: Vec<&String> = entries.iter().map(|entry| &entry.identity.host).collect();
        names.sort();
        names.dedup();
        let host = |name: &String| {
            let (energy, energy_since) =
                self.host(name).map_or((0, now), |old| (old.energy, old.energy_since));
            Host { name: name.clone(), energy, energy_since, ..Host::default() }
        };
        self.hosts = names.into_iter().map(host).collect();

        let (mut energies, mut holdings) =
            (vec![0; self.hosts.len()], Vec::<Holding>::with_capacity(entries.len()));
        for entry in entries {
            let host = self.hosts.partition_point(|host| host.name < entry.identity.host);
            let device = holdings.last().map_or(0, |last| {
                last.device + usize::from(*last.device() != entry.identity.device)
            });
            entry
                .readings
                .iter()
                .for_each(|it| add_energy(&mut energies[host], &it.field, it.value));
            let tracks = extend(
                history.remove(&entry.identity).unwrap_or_default(),
                entry.readings,
                now,
                eager,
            );
            let digest = entry.identity.owner.as_ref().map_or(0, |owner| digest(&owner.pod));
            holdings.push(Holding { identity: entry.identity, tracks, host, device, digest });
        }
        holdings.sort_by(|a, b| a.place().cmp(&b.place()));
        for (at, host) in self.hosts.iter_mut().enumerate() {
            host.unowned = range(&holdings, (None, at));
        }
        holdings
            .iter()
            .filter(|it| it.identity.owner.is_some())
            .for_each(|it| self.hosts[it.host].names_pods = true);
        self.holdings = holdings;
        self.finish(&energies, now);
    }

    /// Takes a page of the same shape as the last one that was recorded.
    pub fn update(&mut self, skim: &Skim, now: i64) {
        let raw = |track: &Track| skim.values.get(track.line as usize).copied().unwrap_or(f64::NAN);
        let (mut busy, mut energies) =
            (vec![false; self.holdings.len()], vec![0; self.hosts.len()]);
        for it in &self.holdings {
            busy[it.device] |=
                it.tracks.iter().any(|track| is_busy(&track.field, it.device(), raw(track)));
        }
        for it in &mut self.holdings {
            for track in &mut it.tracks {
                let value = judge(&track.field, &it.identity.device, busy[it.device], raw(track));
                add_energy(&mut energies[it.host], &track.field, value);
                track.push(value, None, now);
            }
        }
        self.finish(&energies, now);
    }

    fn finish(&mut self, energies: &[u64], now: i64) {
        (self.last_read, self.failure) = (Some(now), None);
        for (host, energy) in self.hosts.iter_mut().zip(energies) {
            if *energy == 0 || *energy != host.energy {
                (host.energy, host.energy_since) = (*energy, now);
            }
        }
    }

    /// What the last good page said that this pod holds.
    pub fn holdings(&self, pod: &Pod) -> &[Holding] {
        &self.holdings
            [range(&self.holdings, (Some((digest(&pod.name), &pod.namespace, &pod.name)), 0))]
    }

    pub fn unowned(&self, host: &Host) -> &[Holding] {
        &self.holdings[host.unowned.clone()]
    }

    pub fn server(&self, pod: &Pod) -> Option<&Served> {
        if self.servers.is_empty() { None } else { self.servers.get(&pod.key()) }
    }

    pub fn host(&self, node: &str) -> Option<&Host> {
        self.hosts.get(self.hosts.binary_search_by(|host| host.name.as_str().cmp(node)).ok()?)
    }

    pub fn is_blank(&self) -> bool {
        self.hosts.is_empty()
    }

    pub fn names_pods(&self) -> bool {
        self.holdings.last().is_some_and(|last| last.identity.owner.is_some())
    }

    pub fn publishes(&self, field: &Field) -> bool {
        self.holdings.iter().any(|holding| holding.track(field).is_some())
    }

    pub fn check_fresh(&self, now: i64, max_age: Duration) -> Result<(), Absence> {
        let exporter = || self.id.to_string();
        match (self.last_read, &self.failure) {
            (Some(read), _) if now.abs_diff(read) <= millis(max_age).unsigned_abs() => Ok(()),
            (_, Some(cause)) => {
                Err(Absence::Unreadable { exporter: exporter(), cause: cause.clone() })
            }
            (Some(_), None) => Err(Absence::Unreadable {
                exporter: exporter(),
                cause: "its last read is overdue".into(),
            }),
            (None, None) => Err(Absence::NotReadYet { exporter: exporter() }),
        }
    }

    pub fn check_moving(&self, holding: &Holding) -> Result<(), Absence> {
        self.hosts.get(holding.host).map_or(Ok(()), |host| self.check_host_moving(host))
    }

    pub fn check_any_moving(&self) -> Result<(), Absence> {
        self.hosts
            .iter()
            .map(|host| self.check_host_moving(host))
            .reduce(Result::or)
            .unwrap_or(Ok(()))
    }

    fn check_host_moving(&self, host: &Host) -> Result<(), Absence> {
        if self.last_read.is_some_and(|read| read - host.energy_since >= millis(FROZEN_AFTER)) {
            return Err(Absence::Frozen { exporter: self.id.to_string() });
        }
        Ok(())
    }
}

fn add_energy(sum: &mut u64, field: &Field, value: Result<f64, Fault>) {
    if *field == field::ENERGY {
        *sum = sum.wrapping_add(value.unwrap_or(0.0).abs().to_bits());
    }
}

fn digest(name: &str) -> u64 {
    FixedState::default().hash_one(name)
}

/// The pod's digest, namespace and name, or else the host.
type Place<'a> = (Option<(u64, &'a str, &'a str)>, usize);

fn range(holdings: &[Holding], place: Place<'_>) -> Range<usize> {
    let is_before = |it: &Holding| it.place() < place;
    // Each step of a binary search waits for memory. A count fetches a node's few holdings all at
    // once.
    let start = if holdings.len() <= 16 {
        holdings.iter().filter(|it| is_before(it)).count()
    } else {
        holdings.partition_point(is_before)
    };
    start..start + holdings[start..].iter().take_while(|it| it.place() == place).count()
}

impl Holding {
    fn place(&self) -> Place<'_> {
        self.identity.owner.as_ref().map_or((None, self.host), |owner| {
            (Some((self.digest, &owner.namespace, &owner.pod)), 0)
        })
    }

    pub fn device(&self) -> &Device {
        &self.identity.device
    }

    pub fn track(&self, field: &Field) -> Option<&Track> {
        self.tracks.iter().find(|track| track.field == *field)
    }
}

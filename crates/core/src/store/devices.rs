//! The GPUs on one source's page: their histories, who holds each, and which machine it is in.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::ops::Range;
use std::time::Duration;

use foldhash::fast::FixedState;

use super::history::{self, History};
use crate::catalog::{Fault, Field, field};
use crate::cluster::Pod;
use crate::parse::{Device, DeviceReadings, Identity, PageValues, check_on_device, is_busy};
use crate::sample::millis;

const FROZEN_AFTER: Duration = Duration::from_secs(180);

#[derive(Debug, Default)]
pub(super) struct Devices {
    /// In the order of their holders.
    holdings: Vec<Holding>,
    /// In order of name.
    hosts: Vec<Host>,
    /// Whether any device has several owners.
    pub has_shared: bool,
}

/// The history of one device for one owner, or for none.
#[derive(Debug)]
pub(super) struct Holding {
    pub identity: Identity,
    pub histories: Vec<History>,
    /// A position among the hosts.
    host: usize,
    /// A number that the device's other holdings share.
    device_number: usize,
    pod_digest: u64,
    /// The part of a GPU that it is: its device's size, over the pods that hold the device.
    pub part: f32,
}

/// Whom a holding is filed under.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder<'a> {
    /// By position, for a device that no pod is named for.
    Host(usize),
    /// The digest of the name comes first, so that a search need not follow each name's pointer.
    Pod { digest: u64, namespace: &'a str, name: &'a str },
}

/// One machine on a page. A federated page has many.
#[derive(Debug)]
pub(super) struct Host {
    name: String,
    /// Since when every page has had it.
    pub shown_since: i64,
    pub names_pods: bool,
    /// Of the holdings.
    unowned: Range<usize>,
    energy: Energy,
    /// Since when that has stood still.
    energy_since: i64,
}

/// A checksum of a host's energy counters. It is 0 where they are absent or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Energy(u64);

impl Devices {
    /// What the page no longer has is forgotten at once, so a GPU that changes hands takes no
    /// history along.
    pub fn record(&mut self, page: Vec<DeviceReadings>, now: i64, keep_all_windows: bool) {
        self.set_hosts(&page, now);
        let mut old: HashMap<Identity, Vec<History>> =
            self.holdings.drain(..).map(|it| (it.identity, it.histories)).collect();
        let mut energies = vec![Energy::default(); self.hosts.len()];
        let mut holdings: Vec<Holding> = Vec::with_capacity(page.len());
        for DeviceReadings { identity, readings } in page {
            let host = self.hosts.partition_point(|host| host.name < identity.host);
            readings.iter().for_each(|it| energies[host].add(&it.field, it.value));
            let device_number = match holdings.last() {
                Some(last) if *last.device() == identity.device => last.device_number,
                _ => holdings.len(),
            };
            let known = old.remove(&identity).unwrap_or_default();
            let histories = history::extend(known, readings, now, keep_all_windows);
            let pod_digest = identity.owner.as_ref().map_or(0, |owner| digest(&owner.pod));
            holdings.push(Holding {
                identity,
                histories,
                host,
                device_number,
                pod_digest,
                part: 1.0,
            });
        }
        set_parts(&mut holdings);
        let mut devices = holdings.chunk_by(|a, b| a.device_number == b.device_number);
        self.has_shared =
            devices.any(|it| it.iter().filter(|holding| holding.is_owned()).count() > 1);
        self.set_holdings(holdings);
        self.note_energies(&energies, now);
    }

    /// Takes a page of the same shape as the last one that was recorded.
    pub fn update(&mut self, values: &PageValues, now: i64) {
        let mut busy = vec![false; self.holdings.len()];
        for holding in &self.holdings {
            let shows_work =
                |it: &History| is_busy(&it.field, holding.device(), values.on_line(it.line));
            busy[holding.device_number] |= holding.histories.iter().any(shows_work);
        }
        let mut energies = vec![Energy::default(); self.hosts.len()];
        for Holding { identity, histories, host, device_number, .. } in &mut self.holdings {
            for history in histories {
                let raw = values.on_line(history.line);
                let value =
                    check_on_device(&history.field, &identity.device, busy[*device_number], raw);
                energies[*host].add(&history.field, value);
                history.push(value, None, now);
            }
        }
        self.note_energies(&energies, now);
    }

    fn set_hosts(&mut self, page: &[DeviceReadings], now: i64) {
        let mut names: Vec<&String> = page.iter().map(|it| &it.identity.host).collect();
        names.sort();
        names.dedup();
        let host = |name: &String| {
            let old = self.host(name);
            Host {
                name: name.clone(),
                shown_since: old.map_or(now, |old| old.shown_since),
                names_pods: false,
                unowned: 0..0,
                energy: old.map(|old| old.energy).unwrap_or_default(),
                energy_since: old.map_or(now, |old| old.energy_since),
            }
        };
        self.hosts = names.into_iter().map(host).collect();
    }

    fn set_holdings(&mut self, mut holdings: Vec<Holding>) {
        holdings.sort_by(|a, b| a.holder().cmp(&b.holder()));
        for (position, host) in self.hosts.iter_mut().enumerate() {
            host.unowned = range_of(&holdings, Holder::Host(position));
        }
        for holding in holdings.iter().filter(|holding| holding.is_owned()) {
            self.hosts[holding.host].names_pods = true;
        }
        self.holdings = holdings;
    }

    fn note_energies(&mut self, energies: &[Energy], now: i64) {
        for (host, energy) in self.hosts.iter_mut().zip(energies) {
            if *energy == Energy::default() || *energy != host.energy {
                host.energy = *energy;
                host.energy_since = now;
            }
        }
    }

    /// What the last good page said that this pod holds.
    pub fn held_by(&self, pod: &Pod) -> &[Holding] {
        &self.holdings[range_of(&self.holdings, Holder::pod(&pod.namespace, &pod.name))]
    }

    /// Whether its device is also another's, or has a total beside its shares.
    pub fn is_shared(&self, holding: &Holding) -> bool {
        let is_of_device = |other: &&Holding| other.device_number == holding.device_number;
        self.holdings.iter().filter(is_of_device).count() > 1
    }

    pub fn unowned(&self, host: &Host) -> &[Holding] {
        &self.holdings[host.unowned.clone()]
    }

    pub fn history_mut(&mut self, identity: &Identity, field: &Field) -> Option<&mut History> {
        let range = match &identity.owner {
            Some(owner) => range_of(&self.holdings, Holder::pod(&owner.namespace, &owner.pod)),
            None => self.host(&identity.host)?.unowned.clone(),
        };
        let holding = self.holdings[range].iter_mut().find(|it| it.identity == *identity)?;
        holding.histories.iter_mut().find(|history| history.field == *field)
    }

    pub fn host(&self, node: &str) -> Option<&Host> {
        let position = self.hosts.binary_search_by(|host| host.name.as_str().cmp(node)).ok()?;
        self.hosts.get(position)
    }

    pub fn host_of(&self, holding: &Holding) -> &Host {
        &self.hosts[holding.host]
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub fn names_pods(&self) -> bool {
        self.holdings.last().is_some_and(Holding::is_owned)
    }

    pub fn publishes(&self, field: &Field) -> bool {
        self.holdings.iter().any(|holding| holding.history(field).is_some())
    }
}

/// They are in order of device.
fn set_parts(holdings: &mut [Holding]) {
    let is_same_device = |a: &Holding, b: &Holding| a.device_number == b.device_number;
    for gpu in holdings.chunk_by_mut(|a, b| a.device().gpu() == b.device().gpu()) {
        let slices =
            gpu.chunk_by(is_same_device).filter(|it| it[0].device().slice.is_some()).count();
        for device in gpu.chunk_by_mut(is_same_device) {
            let owners = device.iter().filter_map(|holding| holding.identity.owner.as_ref());
            let pods = BTreeSet::from_iter(owners.map(|it| (&it.namespace, &it.pod))).len();
            let part = device[0].device().part_of_gpu(device[0].identity.size, slices)
                / pods.max(1) as f64;
            device.iter_mut().for_each(|holding| holding.part = part as f32);
        }
    }
}

impl Holding {
    pub fn device(&self) -> &Device {
        &self.identity.device
    }

    pub fn is_owned(&self) -> bool {
        self.identity.owner.is_some()
    }

    pub fn history(&self, field: &Field) -> Option<&History> {
        self.histories.iter().find(|history| history.field == *field)
    }

    fn holder(&self) -> Holder<'_> {
        match &self.identity.owner {
            Some(owner) => Holder::Pod {
                digest: self.pod_digest,
                namespace: &owner.namespace,
                name: &owner.pod,
            },
            None => Holder::Host(self.host),
        }
    }
}

impl<'a> Holder<'a> {
    fn pod(namespace: &'a str, name: &'a str) -> Self {
        Self::Pod { digest: digest(name), namespace, name }
    }
}

impl Host {
    /// Value rule 7, as of a read at this time.
    pub fn is_frozen(&self, read: i64) -> bool {
        read - self.energy_since >= millis(FROZEN_AFTER)
    }
}

impl Energy {
    fn add(&mut self, field: &Field, value: Result<f64, Fault>) {
        if *field == field::ENERGY {
            self.0 = self.0.wrapping_add(value.unwrap_or(0.0).abs().to_bits());
        }
    }
}

fn digest(name: &str) -> u64 {
    FixedState::default().hash_one(name)
}

fn range_of(holdings: &[Holding], holder: Holder<'_>) -> Range<usize> {
    let is_before = |holding: &Holding| holding.holder() < holder;
    // Each step of a binary search waits for memory. A count fetches a node's few holdings at once.
    let start = if holdings.len() <= 16 {
        holdings.iter().filter(|holding| is_before(holding)).count()
    } else {
        holdings.partition_point(is_before)
    };
    let count = holdings[start..].iter().take_while(|holding| holding.holder() == holder).count();
    start..start + count
}

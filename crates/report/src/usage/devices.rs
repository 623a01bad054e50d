//! Shares each device out among its pods, tick by tick.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use gpuscale_core::catalog::PodKey;
use gpuscale_core::catalog::sharing::SliceSize;
use gpuscale_core::parse::Device;
use gpuscale_core::parse::scale::{Scale, Signs, may_be_ratio};
use gpuscale_core::parse::stored::Utilization;
use gpuscale_promapi::CLUSTER_LABELS;

use super::minute::Shares;
use super::owners::Owners;
use super::packing::{Kind, Packing};
use super::reading::without_name;
use super::tick::{Crowd, Part, Presence, idle_ticks};
use crate::history::{MINUTE, Period, Series, TICKS_A_MINUTE};
use crate::prices::Prices;

/// In minutes.
const TICK: f32 = 1.0 / TICKS_A_MINUTE as f32;
/// From this utilization on, something must be using a device.
const IN_USE_PERCENT: f32 = 5.0;

type Identified<'a> = (Utilization, &'a Series);
/// The series of one device, by their pod.
type Holders<'a> = BTreeMap<Option<PodKey>, Vec<Identified<'a>>>;

/// What must be remembered from one piece to the next.
pub struct Devices<'p> {
    prices: &'p Prices,
    pub models: BTreeSet<Option<String>>,
    /// By job: the last that its samples have shown.
    scales: HashMap<String, Scale>,
    /// The jobs whose `pod` is the exporter's own.
    relabelled: HashSet<String>,
    /// The instances that have named a pod, and so can tell a free GPU from a held one.
    naming: HashSet<String>,
    /// For each GPU, the minute since the epoch in which it last had a series.
    last_seen: HashMap<String, i64>,
}

impl<'p> Devices<'p> {
    pub fn new(prices: &'p Prices) -> Self {
        Self {
            prices,
            models: BTreeSet::new(),
            scales: HashMap::new(),
            relabelled: HashSet::new(),
            naming: HashSet::new(),
            last_seen: HashMap::new(),
        }
    }

    /// For hours that name no device: the price that all its GPUs have, or else none.
    pub fn common_price(&self) -> Option<f64> {
        let mut prices = self.models.iter().map(|model| self.prices.of(model.as_deref()));
        let first = prices.next().unwrap_or_else(|| self.prices.of(None));
        first.filter(|_| prices.all(|other| other == first))
    }

    pub fn identify<'a>(&mut self, all: &'a [Series]) -> Vec<Identified<'a>> {
        let of_gpus =
            || all.iter().filter(|it| it.label("__name__").is_some_and(Utilization::is_name));
        let exported = of_gpus().filter(|series| series.label("exported_pod").is_some());
        self.relabelled.extend(exported.map(Series::job).map(String::from));
        let identify = |series: &'a Series| {
            let is_of_exporter =
                series.label("container").is_some_and(|it| it.contains("dcgm-exporter"));
            let relabelled = is_of_exporter || self.relabelled.contains(series.job());
            Some((Utilization::of(&series.labels, relabelled)?, series))
        };
        let mut identified = Vec::from_iter(of_gpus().filter_map(identify));
        self.set_scales(&mut identified);
        identified
    }

    /// A job keeps its scale through a piece that gives no sign.
    fn set_scales(&mut self, all: &mut [Identified<'_>]) {
        let series = || all.iter().map(|(_, series)| *series);
        let of_profilers =
            series().filter(|it| it.label("__name__").is_some_and(Utilization::is_profilers_name));
        let profilers: HashMap<_, _> =
            of_profilers.map(|it| (without_name(&it.labels), &it.samples)).collect();
        let mut by_job: HashMap<&str, Signs> = HashMap::new();
        for (_, series) in all.iter().filter(|(about, _)| about.scale.is_some()) {
            let signs = by_job.entry(series.job()).or_default();
            let profiler = profilers.get(&without_name(&series.labels));
            for (time, util) in &series.samples {
                let profiler = profiler.filter(|_| may_be_ratio(*util));
                let same =
                    profiler.and_then(|it| it.get(it.partition_point(|sample| sample.0 < *time)));
                signs.add(*util, same.map(|(_, active)| *active));
            }
        }
        self.scales
            .extend(by_job.iter().filter_map(|(job, it)| Some((job.to_string(), it.scale()?))));
        for (about, series) in all.iter_mut().filter(|(about, _)| about.scale.is_some()) {
            let scale = self.scales.get(series.job()).copied().unwrap_or_default();
            let is_all_zero = series.samples.iter().all(|(_, util)| *util == 0.0);
            about.scale = Some(if is_all_zero { Scale::Percent } else { scale });
        }
    }

    pub fn share_out(
        &mut self,
        period: Period,
        series: Vec<Identified<'_>>,
        owners: &mut Owners<'_>,
    ) -> Shares {
        let mut gpus: BTreeMap<String, Vec<Identified<'_>>> = BTreeMap::new();
        for (about, series) in series {
            if let Some(pod) = &about.pod {
                owners.note(pod, &series.labels);
                if !self.naming.contains(instance(series)) {
                    self.naming.insert(instance(series).into());
                }
            }
            gpus.entry(about.device.gpu().to_owned()).or_default().push((about, series));
        }
        let mut sharing = Sharing {
            period,
            owners,
            price: f32::NAN,
            shares: Shares::new(period.minutes()),
            pods: HashMap::new(),
        };
        let mut packing = Packing::default();
        for (gpu, series) in gpus {
            let names_pods = series.iter().any(|(_, it)| self.naming.contains(instance(it)));
            let model = series.iter().find_map(|(about, _)| about.model.clone());
            sharing.price = self.prices.of(model.as_deref()).unwrap_or(f64::NAN) as f32;
            self.models.insert(model.clone());
            let node = node_of(&series, model);
            let Sightings { is_seen, free } = sharing.add_gpu(series, names_pods);
            node.into_iter().for_each(|(kind, node)| packing.add_gpu(kind, node, &free));
            self.note_gaps(gpu, period, &is_seen, &mut sharing.shares);
        }
        let price = |kind: &Kind| self.prices.of(kind.model.as_deref()).unwrap_or(f64::NAN);
        sharing.shares.packable = packing.packable(price);
        sharing.finish()
    }

    fn note_gaps(&mut self, gpu: String, period: Period, is_seen: &[bool], shares: &mut Shares) {
        let mut last = self.last_seen.get(&gpu).copied();
        for minute in (0..is_seen.len()).filter(|minute| is_seen[*minute]) {
            let now = period.start_of_minute(minute) / MINUTE;
            shares.is_seen[minute] = true;
            shares.missing_gpu_minutes += last.replace(now).map_or(0, |last| now - last - 1) as f64;
        }
        self.last_seen.extend(last.map(|last| (gpu, last)));
    }
}

/// One piece, while it is being shared out.
struct Sharing<'a, 'b> {
    period: Period,
    owners: &'a Owners<'b>,
    /// Of the GPU whose turn it is.
    price: f32,
    shares: Shares,
    /// For each tick, whether the pod held anything.
    pods: HashMap<PodKey, Vec<bool>>,
}

/// Of one GPU, for each minute.
struct Sightings {
    /// Whether it has a series.
    is_seen: Vec<bool>,
    /// The part of it that no pod can have held.
    free: Vec<f32>,
}

impl Sharing<'_, '_> {
    fn add_gpu(&mut self, series: Vec<Identified<'_>>, names_pods: bool) -> Sightings {
        // A slice's id may come back with another size.
        let mut devices: BTreeMap<(Device, Option<SliceSize>), Holders<'_>> = BTreeMap::new();
        for (about, series) in series {
            let holders = devices.entry((about.device.clone(), about.size)).or_default();
            holders.entry(about.pod.clone()).or_default().push((about, series));
        }
        let slices = BTreeSet::from_iter(devices.keys().filter_map(|(it, _)| it.slice.as_ref()));
        let minutes = self.period.minutes();
        let mut gpu = Sightings { is_seen: vec![false; minutes], free: vec![0.0; minutes] };
        for ((device, size), holders) in &devices {
            let size = device.part_of_gpu(*size, slices.len()) as f32;
            self.add_device(size, holders, names_pods, &mut gpu);
        }
        gpu
    }

    fn add_device(
        &mut self,
        size: f32,
        holders: &Holders<'_>,
        names_pods: bool,
        gpu: &mut Sightings,
    ) {
        let whole = self.sightings(holders.get(&None).map_or(&[], Vec::as_slice));
        let pods = holders.iter().filter_map(|(pod, series)| Some((pod.as_ref()?, series)));
        // Hundreds of short jobs may pass over one device, so each one's ticks are made twice and
        // not kept.
        let mut crowds = vec![Crowd::default(); whole.len()];
        for (_, series) in pods.clone() {
            crowds.iter_mut().zip(self.sightings(series)).for_each(|(crowd, own)| crowd.add(own));
        }
        for (pod, series) in pods {
            let own = self.sightings(series);
            let part = |tick: usize| crowds[tick].part_of(own[tick], whole[tick].percent());
            self.add_parts(pod, size, &Vec::from_iter((0..own.len()).map(part)));
        }
        for (tick, (crowd, whole)) in within(&crowds).iter().zip(within(&whole)).enumerate() {
            gpu.is_seen[tick / TICKS_A_MINUTE] |= whole.is_present || crowd.0.pods > 0;
            if whole.is_present && crowd.0.pods == 0 {
                let minute = tick / TICKS_A_MINUTE;
                let is_in_use = whole.percent().is_some_and(|percent| percent >= IN_USE_PERCENT);
                self.shares.unheld[minute] += size * TICK;
                self.shares.unheld_cost[minute] += size * TICK * self.price;
                if is_in_use {
                    self.shares.unheld_in_use[minute] += size * TICK;
                }
                if is_in_use || !names_pods {
                    self.shares.perhaps_held[minute] += size * TICK;
                } else {
                    gpu.free[minute] += size * TICK;
                }
            }
        }
    }

    /// With a minute on both sides, which shows whether a pause at an edge is a short one.
    fn sightings(&self, series: &[Identified<'_>]) -> Vec<Presence> {
        let wide = Period { start: self.period.start - MINUTE, end: self.period.end + MINUTE };
        let mut sightings = vec![Presence::default(); wide.ticks()];
        for (about, series) in series {
            for span in series.spans() {
                let percent = about.percent(span.value);
                let ticks = &mut sightings[wide.ticks_within(&span.times)];
                ticks.iter_mut().for_each(|sighting| sighting.add(about, percent));
            }
        }
        sightings
    }

    fn add_parts(&mut self, pod: &PodKey, size: f32, parts: &[Option<Part>]) {
        let Some(workload) = self.owners.of(pod) else { return };
        let minutes = self.shares.of(workload);
        let holds =
            self.pods.entry(pod.clone()).or_insert_with(|| vec![false; self.period.ticks()]);
        let is_idle = idle_ticks(parts);
        let is_idle = within(&is_idle);
        for (tick, part) in within(parts).iter().enumerate() {
            let Some(Part { held, percent, is_own }) = *part else { continue };
            let minute = &mut minutes[tick / TICKS_A_MINUTE];
            let is_shared = held < 1.0;
            let held = held * size * TICK;
            minute.shared += if is_shared { held } else { 0.0 };
            holds[tick] = true;
            minute.held += held;
            minute.cost += held * self.price;
            let Some(busy) = percent.map(|percent| percent / 100.0) else { continue };
            minute.read += held;
            minute.measured += held;
            if is_idle[tick] {
                minute.idle += held;
                minute.idle_cost += held * self.price;
            }
            minute.load += busy * held;
            minute.used += busy * if is_own { size * TICK } else { held };
        }
    }

    fn finish(mut self) -> Shares {
        for (pod, holds) in &self.pods {
            let Some(workload) = self.owners.of(pod) else { continue };
            for (minute, ticks) in
                self.shares.of(workload).iter_mut().zip(holds.chunks(TICKS_A_MINUTE))
            {
                minute.pods += ticks.iter().filter(|holds| **holds).count() as f32 * TICK;
            }
        }
        self.shares
    }
}

/// Of one GPU. An exporter that restarts may give its node another name, and does so for all its GPUs.
fn node_of(series: &[Identified<'_>], model: Option<String>) -> Option<(Kind, String)> {
    let named = series.iter().filter(|(about, _)| !about.host.is_empty());
    let (about, series) = named.min_by_key(|(about, _)| &about.host)?;
    let cluster = CLUSTER_LABELS.iter().find_map(|label| series.label(label)).map(String::from);
    Some((Kind { cluster, model }, about.host.clone()))
}

fn instance(series: &Series) -> &str {
    series.label("instance").unwrap_or_default()
}

/// Without the minute on both sides.
fn within<T>(ticks: &[T]) -> &[T] {
    &ticks[TICKS_A_MINUTE..ticks.len() - TICKS_A_MINUTE]
}

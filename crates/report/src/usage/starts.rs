//! How long each workload's pods have taken from their creation until they were Ready.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use gpuscale_core::catalog::PodKey;
use gpuscale_core::parse::stored::Labels;
use gpuscale_promapi::Refusal;

use super::owners::{Owners, Workload};
use super::state::{Objects, State, label};
use crate::history::{HOUR, Period};

/// Of one workload's pods in one piece, and in all.
const ASKED_AT_ONCE: usize = 5;
const ASKED_IN_ALL: usize = 15;
/// In seconds. A quicker pod has no readiness probe. A slower one waited for a GPU, or was Ready
/// before and has become so again.
const LIKELY: RangeInclusive<f64> = 5.0..=3600.0;

pub struct Starts<'a> {
    state: State<'a>,
    workloads: HashMap<Workload, Known>,
    pub failure: Option<Refusal>,
}

#[derive(Default)]
struct Known {
    asked: usize,
    /// In order.
    seconds: Vec<f64>,
}

/// In seconds since the epoch.
type Times = HashMap<PodKey, f64>;

impl<'a> Starts<'a> {
    pub(super) fn new(state: State<'a>) -> Self {
        Self { state, workloads: HashMap::new(), failure: None }
    }

    /// The median.
    pub fn of(&self, workload: &Workload) -> Option<Duration> {
        let seconds = &self.workloads.get(workload)?.seconds;
        seconds.get(seconds.len() / 2).map(|it| Duration::from_secs(it.round() as u64))
    }

    /// Of pods that have first held a GPU in this piece.
    pub(super) async fn look_up(&mut self, pods: &[PodKey], owners: &Owners<'_>, piece: Period) {
        let mut asked_now: HashMap<&Workload, usize> = HashMap::new();
        let mut chosen = Vec::new();
        for (pod, workload) in pods.iter().filter_map(|pod| Some((pod, owners.of(pod)?))) {
            let known = self.workloads.entry(workload.clone()).or_default();
            let now = asked_now.entry(workload).or_default();
            if *now < ASKED_AT_ONCE
                && known.asked < ASKED_IN_ALL
                && workload.api_version().is_some()
            {
                *now += 1;
                known.asked += 1;
                chosen.push((pod, workload));
            }
        }
        let names = chosen.iter().map(|((_, name), _)| name.as_str()).collect();
        let objects = Objects { label: "pod", names, times: piece.start - HOUR..piece.end + HOUR };
        let (created, ready) = self.times(&objects).await.unwrap_or_else(|refusal| {
            self.failure = Some(refusal);
            Default::default()
        });
        for (pod, workload) in chosen {
            let took = ready.get(pod).zip(created.get(pod)).map(|(ready, created)| ready - created);
            let seconds = &mut self.workloads.entry(workload.clone()).or_default().seconds;
            seconds.extend(took.filter(|it| LIKELY.contains(it)));
            seconds.sort_by(f64::total_cmp);
        }
    }

    /// When each was created, and when it was first Ready.
    async fn times(&self, pods: &Objects<'_>) -> Result<(Times, Times), Refusal> {
        let mut created = self.earliest("kube_pod_created", pods).await?;
        if created.is_empty() {
            created = self.earliest("kube_pod_start_time", pods).await?;
        }
        let mut ready = self.earliest("kube_pod_status_ready_time", pods).await?;
        // That series came with kube-state-metrics 2.8, and some charts leave it out.
        if ready.is_empty() && !created.is_empty() {
            for series in
                self.state.samples("kube_pod_status_ready", r#",condition="true""#, pods).await?
            {
                let first = series.samples.iter().position(|(_, value)| *value == 1.0);
                let change = first.and_then(|at| series.samples.get(at.checked_sub(1)?..=at));
                let time = change.map(|pair| (pair[0].0 + pair[1].0) as f64 / 2000.0);
                ready.extend(pod_of(&series.labels).zip(time));
            }
        }
        Ok((created, ready))
    }

    async fn earliest(&self, series: &str, pods: &Objects<'_>) -> Result<Times, Refusal> {
        let mut times = Times::new();
        for found in self.state.least(series, pods).await? {
            let Some((pod, (_, time))) = pod_of(&found.labels).zip(found.samples.first()) else {
                continue;
            };
            times.entry(pod).and_modify(|known| *known = time.min(*known)).or_insert(*time);
        }
        Ok(times)
    }
}

fn pod_of(labels: &Labels) -> Option<PodKey> {
    Some((label(labels, "namespace")?.into(), label(labels, "pod")?.into()))
}

//! Which simulation each workload gets.

use std::collections::{HashMap, HashSet};

use super::model::Note;
use crate::history::StoreError;
use crate::saving::{Engines, Replay, Saving, TargetRun};
use crate::settings::{Progress, Request};
use crate::usage::{Account, Owners, Workload};

/// The effort that the replays of one report may take together. It is a count and not a time, so
/// that a history gives the same report on any machine.
const EFFORT_LIMIT: f64 = 1e7;
/// Reading the requests of one workload counts as this much.
const READING_EFFORT: f64 = 1e5;

/// Of the kinds that a GpuAutoscaler can scale.
pub fn api_version(kind: &str) -> Option<&'static str> {
    match kind {
        "Deployment" | "StatefulSet" | "ReplicaSet" => Some("apps/v1"),
        "Rollout" => Some("argoproj.io/v1alpha1"),
        "LeaderWorkerSet" => Some("leaderworkerset.x-k8s.io/v1"),
        _ => None,
    }
}

pub struct Simulation<'a> {
    request: &'a Request,
    owners: &'a Owners<'a>,
    engines: &'a Engines<'a>,
    targets: &'a HashMap<Workload, TargetRun>,
    progress: Progress<'a>,
    groups: HashSet<&'a Workload>,
    effort: f64,
    /// The workloads that have request counters, and those of them that are done.
    due: usize,
    done: usize,
}

impl<'a> Simulation<'a> {
    pub fn new(
        request: &'a Request,
        owners: &'a Owners<'a>,
        engines: &'a Engines<'a>,
        targets: &'a HashMap<Workload, TargetRun>,
        chosen: &[(&Workload, &Account)],
        progress: Progress<'a>,
    ) -> Self {
        let due = chosen.iter().filter(|(workload, _)| engines.has(workload)).count();
        Self {
            request,
            owners,
            groups: owners.groups(),
            engines,
            targets,
            progress,
            effort: 0.0,
            due,
            done: 0,
        }
    }

    /// With the reason, where that is not a replay of its requests.
    pub async fn of(
        &mut self,
        workload: &Workload,
        account: &Account,
    ) -> Result<(Option<Saving>, Option<Note>), StoreError> {
        if api_version(&workload.kind).is_none() {
            return Ok((None, Some(Note::NoReplicas)));
        }
        if self.groups.contains(workload) {
            return Ok((None, Some(Note::Group)));
        }
        // A pod that goes leaves its part of a GPU to the others, and frees nothing.
        if account.shared_hours > account.hours.held / 10.0 {
            return Ok((None, Some(Note::SharesGpus)));
        }
        if self.owners.is_in_several_clusters(workload) {
            return Ok((None, Some(Note::SeveralClusters)));
        }
        let why_not = match self.replay(workload, account).await? {
            Ok(saving) => return Ok((Some(saving), None)),
            Err(why_not) => why_not,
        };
        match self.targets.get(workload).filter(|_| account.hours.read >= account.hours.held / 2.0)
        {
            Some(run) => Ok((Some(run.saving(&self.request.assumptions)), Some(why_not))),
            None => Ok((None, Some(Note::Unread))),
        }
    }

    async fn replay(
        &mut self,
        workload: &Workload,
        account: &Account,
    ) -> Result<Result<Saving, Note>, StoreError> {
        if !self.engines.has(workload) {
            return Ok(Err(Note::NoCounter));
        }
        self.done += 1;
        let limit = if self.request.name.is_some() { f64::INFINITY } else { EFFORT_LIMIT };
        if self.effort >= limit {
            return Ok(Err(Note::LeftOut));
        }
        let demand = self.engines.demand(workload, self.owners).await?;
        self.effort += READING_EFFORT;
        let replay = match Replay::new(&demand, account, &self.request.assumptions) {
            Ok(replay) if replay.effort() > limit => return Ok(Err(Note::LeftOut)),
            Ok(replay) => replay,
            Err(unfit) => return Ok(Err(Note::Unfit(unfit))),
        };
        let show = |part: f64| {
            let by_count = (self.done as f64 - 1.0 + part) / self.due as f64;
            let by_effort = (self.effort + part * replay.effort()) / limit;
            (self.progress)("Replaying requests", by_count.max(by_effort).min(1.0));
        };
        show(0.0);
        let saving = replay.run(show);
        self.effort += replay.effort();
        Ok(Ok(saving))
    }
}

//! Which simulation each workload gets.

use std::collections::{HashMap, HashSet};

use gpuscale_promapi::{Refusal, Remedy};

use super::model::Note;
use crate::saving::{Demand, Engines, Gateways, Replay, Saving, TargetRun, Unfit};
use crate::settings::{Assumptions, ColdStart};
use crate::usage::{Account, Owners, Starts, Workload};

pub struct Simulation<'a> {
    pub assumptions: &'a Assumptions,
    pub owners: &'a Owners<'a>,
    pub starts: &'a Starts<'a>,
    pub engines: Engines<'a>,
    pub gateways: Gateways<'a>,
    pub targets: &'a HashMap<Workload, TargetRun>,
    pub groups: HashSet<&'a Workload>,
}

/// What the history says of one workload's requests.
struct Requests {
    replay: Result<Replay, Note>,
    is_llm: bool,
}

impl Simulation<'_> {
    /// With the reason, where that is not a replay of its requests.
    pub async fn of(
        &self,
        workload: &Workload,
        account: &Account,
    ) -> Result<(Option<Saving>, Option<Note>), Refusal> {
        if let Some(note) = self.obstacle(workload, account) {
            return Ok((None, Some(note)));
        }
        let cold_start = self.assumptions.cold_start(self.starts.of(workload));
        let Requests { replay, is_llm } = self.requests(workload, account, cold_start).await?;
        let why_not = match replay {
            Ok(replay) => {
                let saving = tokio::task::spawn_blocking(move || replay.run()).await;
                return Ok((
                    Some(saving.map_err(|error| Refusal::new(Remedy::None, error))?),
                    None,
                ));
            }
            Err(why_not) => why_not,
        };
        let run =
            self.targets.get(workload).filter(|_| account.hours.read >= account.hours.held / 2.0);
        Ok(match run {
            Some(run) if is_llm => {
                (Some(run.saving_by_sleep(self.assumptions, cold_start)), Some(why_not))
            }
            Some(run) => (Some(run.saving(self.assumptions, cold_start)), Some(why_not)),
            None => (None, Some(Note::Unread)),
        })
    }

    fn obstacle(&self, workload: &Workload, account: &Account) -> Option<Note> {
        if workload.api_version().is_none() {
            Some(Note::NoReplicas)
        } else if self.groups.contains(workload) {
            Some(Note::Group)
        } else if account.shared_hours > account.hours.held / 10.0 {
            // A pod that goes leaves its part of a GPU to the others, and frees nothing.
            Some(Note::SharesGpus)
        } else {
            self.owners.is_in_several_clusters(workload).then_some(Note::SeveralClusters)
        }
    }

    /// From its gateway's counters if those will do, and else from its engines'.
    async fn requests(
        &self,
        workload: &Workload,
        account: &Account,
        cold_start: ColdStart,
    ) -> Result<Requests, Refusal> {
        let of_engines = self.engines.demand(workload, self.owners).await?;
        let (mut of_gateway, has_streams) = self.gateways.demand(workload).await?.unzip();
        if let Some(engines) = &of_engines {
            of_gateway = of_gateway.and_then(|gateway| gateway.with_engines(engines));
        }
        let replay_of =
            |demand: &Demand| Replay::new(demand, account, self.assumptions, cold_start);
        let replays = of_gateway.iter().chain(&of_engines).map(replay_of);
        let replay = replays.reduce(|first, second| first.or(second));
        let is_llm = self.engines.serves_llm(workload)
            || self.owners.is_named_like_llm(workload)
            || has_streams == Some(true)
            || matches!(replay, Some(Err(Unfit::HandsOn)));
        Ok(Requests {
            replay: replay.map_or(Err(Note::NoCounter), |it| it.map_err(Note::Unfit)),
            is_llm,
        })
    }
}

//! Which series are read for one piece of the history.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use gpuscale_core::catalog::{Field, field};
use gpuscale_core::parse::scale::may_be_ratio;
use gpuscale_core::parse::stored::{Labels, Utilization, gpu_of};
use gpuscale_promapi::{Refusal, Remedy};

use super::servers;
use crate::history::{MINUTE, Series, Store, any_of, quoted};

/// An exporter is frozen while a GPU's energy counter stands still for so long (value rule 7).
const FROZEN_FOR: i64 = 5 * MINUTE;

pub struct Reading<'a> {
    store: &'a Store,
    /// Selectors.
    always: Vec<String>,
    /// Names. These are as many samples again, and count only where `GPU_UTIL` does not.
    of_profiler: Vec<&'a str>,
    of_energy: Vec<String>,
    /// Whether any exporter was. `None` if the store cannot tell.
    pub was_frozen: Cell<Option<bool>>,
}

impl<'a> Reading<'a> {
    /// `names` are all that the store has. Gives `None` if none is of use.
    pub fn new(store: &'a Store, names: &'a BTreeSet<String>) -> Option<Self> {
        let names = || names.iter().map(String::as_str);
        let (of_profiler, others): (Vec<&str>, Vec<&str>) = names()
            .filter(|it| Utilization::is_name(it))
            .partition(|it| Utilization::is_profilers_name(it));
        let of_servers = names().filter(|name| servers::NAMES.contains(name));
        let always: Vec<String> = (others.iter().map(|name| store.selector(name, "", true)))
            .chain(of_servers.map(|name| store.selector(name, "", false)))
            .collect();
        let of_energy = names().filter(|name| Field::published_as(name) == Some(field::ENERGY));
        let of_energy = of_energy.map(|name| store.selector(name, "", true)).collect();
        let is_of_use = !always.is_empty() || !of_profiler.is_empty();
        is_of_use.then(|| Self {
            store,
            always,
            of_profiler,
            of_energy,
            was_frozen: Cell::new(Some(false)),
        })
    }

    pub async fn fetch(&self, times: Range<i64>) -> Result<Vec<Series>, Refusal> {
        let mut all = self.store.samples(&self.always, &times).await?;
        let needed = self.profilers_needed(&all, &times).await?;
        all.extend(self.store.samples(&needed, &times).await?);
        self.blank_out_frozen(&mut all, &times).await;
        Ok(all)
    }

    /// As selectors.
    async fn profilers_needed(
        &self,
        read: &[Series],
        times: &Range<i64>,
    ) -> Result<Vec<String>, Refusal> {
        let sound = sound_utilizations(read);
        let mut selectors = Vec::new();
        for name in &self.of_profiler {
            let of_all = self.store.selector(name, "", true);
            let listed = match sound.is_empty() {
                true => None,
                false => unless_unsupported(self.store.least(&of_all, times).await)?,
            };
            let Some(listed) = listed else {
                selectors.push(of_all);
                continue;
            };
            let needed = listed.iter().filter(|it| !sound.contains(&without_name(&it.labels)));
            let instances = any_of(needed.map(|it| it.label("instance").unwrap_or_default()));
            let of_instances = |pattern: &String| format!(",instance=~{}", quoted(pattern));
            selectors.extend(
                instances.iter().map(|it| self.store.selector(name, &of_instances(it), true)),
            );
        }
        Ok(selectors)
    }

    /// Their GPUs then count as held with no reading.
    async fn blank_out_frozen(&self, all: &mut [Series], times: &Range<i64>) {
        let mut frozen: HashMap<(String, String), BTreeSet<i64>> = HashMap::new();
        for energy in &self.of_energy {
            // Two samples that are near each other may be of one collection.
            let before = format!("{energy} offset {}s", FROZEN_FOR / 1000);
            let still = format!(
                "({energy} > 0) == {before} and timestamp({energy}) - timestamp({before}) >= 180"
            );
            let found = self.store.steps(&still, times, FROZEN_FOR).await.ok();
            self.was_frozen.update(|before| before.filter(|_| found.is_some()));
            for series in found.into_iter().flatten() {
                let ends = series.samples.iter().map(|(time, _)| *time);
                frozen.entry(place(&series.labels)).or_default().extend(ends);
            }
        }
        if frozen.is_empty() {
            return;
        }
        let of_gpus =
            all.iter_mut().filter(|it| it.label("__name__").is_some_and(Utilization::is_name));
        for series in of_gpus {
            let Some(ends) = frozen.get(&place(&series.labels)) else { continue };
            let is_frozen = |time: i64| ends.range(time..time + FROZEN_FOR).next().is_some();
            series
                .samples
                .iter_mut()
                .filter(|it| is_frozen(it.0))
                .for_each(|it| it.1 = f64::INFINITY);
        }
        self.was_frozen.set(Some(true));
    }
}

fn unless_unsupported<T>(outcome: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match outcome {
        Err(Refusal { remedy: Remedy::AskOtherwise, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A GPU as one exporter has it.
fn place(labels: &Labels) -> (String, String) {
    (labels.get("instance").cloned().unwrap_or_default(), gpu_of(labels))
}

pub(super) fn without_name(labels: &Labels) -> Vec<(&String, &String)> {
    labels.iter().filter(|(name, _)| *name != "__name__").collect()
}

/// The labels of the series of `GPU_UTIL` that need no second opinion.
fn sound_utilizations(all: &[Series]) -> HashSet<Vec<(&String, &String)>> {
    let identified = all.iter().filter_map(|it| Some((Utilization::of(&it.labels, false)?, it)));
    let own = Vec::from_iter(identified.filter(|(it, _)| it.scale.is_some()));
    let has =
        |series: &Series, test: &dyn Fn(f64) -> bool| series.samples.iter().any(|it| test(it.1));
    let with_percentages =
        own.iter().filter(|(_, it)| has(it, &|value| (2.0..=100.0).contains(&value)));
    let in_percent: HashSet<&str> = with_percentages.map(|(_, it)| it.job()).collect();
    let is_sound = |(about, series): &&(Utilization, &Series)| {
        let is_in_percent = in_percent.contains(series.job());
        !has(series, &|value| {
            about.percent(value).is_none()
                || (may_be_ratio(value) && (value < 1.0 || !is_in_percent))
        })
    };
    own.iter().filter(is_sound).map(|(_, series)| without_name(&series.labels)).collect()
}

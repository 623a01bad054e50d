//! How long a new pod takes from its creation until it is Ready. A start that waits for a new node
//! takes several times as long as one on a free GPU, so each kind is learned apart.

use gpuscale_fleet::tuning;

use crate::goal::DAY;
use crate::input::{Learned, Start, Workload};
use crate::lead::{Lead, Supply};

const LONGEST: f64 = 7200.0;
const REMEMBERED: usize = 3;

pub struct ColdStart {
    pub on_free_gpu: Latest,
    pub on_new_node: Latest,
    /// What stands in for a start until one has been watched.
    guess: Option<f64>,
    /// Of the latest starts that were counted.
    new_nodes_in_a_row: usize,
}

/// The last starts of one kind. It goes by their median, so one unusual start changes nothing.
pub struct Latest {
    seconds: Option<[f64; REMEMBERED]>,
    /// How long ago the last that was counted ended.
    age: f64,
}

impl ColdStart {
    pub fn new(stored: &Learned) -> Self {
        Self {
            on_free_gpu: Latest::new(stored.cold_start),
            on_new_node: Latest::new(stored.new_node_start),
            guess: None,
            new_nodes_in_a_row: 0,
        }
    }

    /// A rise may use up the free GPUs long before a node that is ordered then has come. Where that
    /// keeps making requests late, every start is taken for a slow one.
    pub fn coming(&self, workload: &Workload<'_>, is_deep_in_debt: bool) -> f64 {
        self.seconds(workload.longest_wait.is_some() || workload.room == Some(0) || is_deep_in_debt)
    }

    fn seconds(&self, needs_a_node: bool) -> f64 {
        let usual = self.on_free_gpu.median().or(self.guess).unwrap_or(tuning().study).max(1.0);
        let slow = self.on_new_node.median().filter(|_| needs_a_node);
        slow.map_or(usual, |slow| slow.max(usual))
    }

    /// Where nodes have lately come, they also go: at once, or after some minutes empty.
    /// `needed` are the pods that the load takes.
    pub fn lead(&self, supply: Supply, needed: u32) -> Lead {
        let room_lasts = match self.new_nodes_in_a_row {
            REMEMBERED.. => 0.0,
            _ if self.on_new_node.age < DAY => tuning().slow_start,
            _ => f64::INFINITY,
        };
        let anyway = if supply.may_sleep { 0 } else { needed.min(supply.replicas.due) };
        Lead { usual: self.seconds(false), slow: self.seconds(true), supply, anyway, room_lasts }
    }

    /// A GPU that is given up stays free for a while, unless nodes go as soon as they are empty.
    pub fn restart(&self, is_deep_in_debt: bool) -> f64 {
        self.seconds(self.new_nodes_in_a_row >= REMEMBERED || is_deep_in_debt)
    }

    /// Whether a pod has waited for a GPU for longer than a new node would explain.
    pub fn are_gpus_overdue(&self, workload: &Workload<'_>) -> bool {
        workload.longest_wait > self.on_new_node.median()
    }

    /// What was learned becomes a guess, which the next start replaces. A new node's time is mostly
    /// not the pod's own, so it stays.
    pub fn doubt(&mut self) {
        self.guess = self.on_free_gpu.median().or(self.guess);
        self.on_free_gpu = Latest::new(None);
    }

    pub fn guess(&mut self, apparent: Option<f64>) {
        self.guess = apparent.or(self.guess);
    }

    pub fn learn(&mut self, workload: &Workload<'_>, seconds: f64) {
        self.on_free_gpu.age += seconds;
        self.on_new_node.age += seconds;
        // No nodes come here, or no longer.
        let patience = self.on_new_node.median().map(|it| tuning().overdue_starts * it);
        if workload.longest_wait > patience {
            self.on_new_node.seconds = None;
        }
        let pods = workload.pods.iter().filter(|pod| pod.is_of_newest_template);
        for (age, start) in pods.filter_map(|pod| Some((pod.serving_for, pod.start?))) {
            self.count(age, start);
        }
    }

    /// A wait for another's GPU says nothing of the next start.
    fn count(&mut self, age: f64, Start { took, waited, is_on_new_node }: Start) {
        if is_on_new_node {
            self.new_nodes_in_a_row += usize::from(self.on_new_node.add(age, took));
        } else if self.on_free_gpu.add(age, took - waited) {
            self.new_nodes_in_a_row = 0;
        }
    }
}

impl Latest {
    fn new(stored: Option<f64>) -> Self {
        let stored = stored.filter(|seconds| (0.0..=LONGEST).contains(seconds));
        Self { seconds: stored.map(|seconds| [seconds; REMEMBERED]), age: f64::INFINITY }
    }

    pub fn median(&self) -> Option<f64> {
        let mut sorted = self.seconds?;
        sorted.sort_by(f64::total_cmp);
        Some(sorted[REMEMBERED / 2])
    }

    /// Starts that overlap have met the same luck, and count as one. Says whether this one counts.
    fn add(&mut self, age: f64, took: f64) -> bool {
        let took = took.clamp(0.0, LONGEST);
        let counts = age + took.max(0.5) < self.age;
        if counts {
            let [_, before, last] = self.seconds.unwrap_or([took; REMEMBERED]);
            (self.seconds, self.age) = (Some([before, last, took]), age);
        }
        counts
    }
}

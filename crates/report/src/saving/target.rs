//! What a `target` on utilization and an idle timeout would have kept, a minute at a time.
//!
//! A full GPU does not show how much more was asked of it, so it never keeps more than ran.

use gpuscale_policy::{Hold, hold_seconds};

use super::outcome::{Basis, Saving, Scenario};
use crate::settings::{Assumptions, ColdStart, duration_text};
use crate::usage::Minute;

/// Sums of parts of GPUs are not exact.
const NEARLY_ALL: f32 = 0.999;

#[derive(Default)]
pub struct TargetRun {
    hold: Hold,
    idle_minutes: u64,
    ran: Fleet,
    scaled: Fleet,
    with_sleep: Fleet,
    only_sleep: Fleet,
}

#[derive(Default)]
struct Fleet {
    replicas: f64,
    gpu_minutes: f64,
    /// The GPUs of the pods that it has started, beyond those that really were.
    started: f64,
}

impl Fleet {
    fn gpu_hours(&self, cold_start: ColdStart) -> f64 {
        self.gpu_minutes / 60.0 + self.started * cold_start.takes.as_secs_f64() / 3600.0
    }
}

impl TargetRun {
    /// Takes the minutes in order.
    pub fn add(&mut self, minute: &Minute, assumptions: &Assumptions, cold_start: ColdStart) {
        if minute.held <= 0.0 {
            return;
        }
        let pods = if minute.pods > 0.0 { f64::from(minute.pods) } else { 1.0 };
        let needed = self.needed(minute, pods, assumptions, cold_start);
        let is_idle = minute.idle >= minute.held * NEARLY_ALL;
        self.idle_minutes = if is_idle { self.idle_minutes + 1 } else { 0 };
        let is_asleep = self.idle_minutes * 60 > assumptions.idle_timeout.as_secs();

        let gpus_each = f64::from(minute.held) / pods;
        // The history has the time of the starts that really were.
        let real_starts = (pods - self.ran.replicas).max(0.0);
        let keep = |fleet: &mut Fleet, replicas: f64| {
            let starts = (replicas - fleet.replicas - real_starts).max(0.0);
            fleet.gpu_minutes += replicas * gpus_each;
            fleet.started += starts * gpus_each;
            fleet.replicas = replicas;
        };
        keep(&mut self.scaled, needed);
        keep(&mut self.with_sleep, if is_asleep { 0.0 } else { needed });
        keep(&mut self.only_sleep, if is_asleep { 0.0 } else { pods });
        keep(&mut self.ran, pods);
    }

    /// A minute with no reading keeps what ran (safety rule 1).
    fn needed(
        &mut self,
        minute: &Minute,
        pods: f64,
        assumptions: &Assumptions,
        cold_start: ColdStart,
    ) -> f64 {
        let total_percent = 100.0 * f64::from(minute.load / minute.held) * pods;
        let need = match minute.measured.max(minute.idle) >= minute.held * NEARLY_ALL {
            true => (total_percent / assumptions.target_utilization - 1e-4).ceil().max(1.0),
            false => pods,
        };
        let minutes = (hold_seconds(cold_start.takes.as_secs_f64()) / 60.0).ceil();
        self.hold.pass(60.0);
        self.hold.keep(need.ceil() as u32, 60.0 * minutes);
        f64::from(self.hold.kept()).min(pods)
    }

    pub fn saving(&self, assumptions: &Assumptions, cold_start: ColdStart) -> Saving {
        let ran = self.ran.gpu_minutes / 60.0;
        Saving {
            basis: Basis::Utilization,
            ran_gpu_hours: ran,
            scaled: Scenario::new(self.scaled.gpu_hours(cold_start), ran),
            with_sleep: Scenario::new(self.with_sleep.gpu_hours(cold_start), ran),
            assumptions: format!(
                "Each minute's load is spread evenly over replicas at {}% utilization, and never \
                 over more than ran. {} Utilization does not show how long requests would wait.",
                assumptions.target_utilization,
                about_sleep(assumptions, cold_start),
            ),
        }
    }

    /// An LLM's GPU looks full from its first request on, so its utilization says only when it is idle.
    pub fn saving_by_sleep(&self, assumptions: &Assumptions, cold_start: ColdStart) -> Saving {
        let ran = self.ran.gpu_minutes / 60.0;
        Saving {
            basis: Basis::Idleness,
            ran_gpu_hours: ran,
            scaled: Scenario::new(ran, ran),
            with_sleep: Scenario::new(self.only_sleep.gpu_hours(cold_start), ran),
            assumptions: format!(
                "An LLM's GPU looks full from its first request on, so while it is awake it keeps \
                 the replicas that ran. {}",
                about_sleep(assumptions, cold_start),
            ),
        }
    }
}

fn about_sleep(assumptions: &Assumptions, cold_start: ColdStart) -> String {
    let idle = duration_text(assumptions.idle_timeout);
    format!("A start takes {cold_start}. It sleeps after {idle} in which all its GPUs are idle.")
}

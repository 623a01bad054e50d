//! The fewest and the most replicas at one moment: the spec's, and its schedules'.

use std::ops::Range;

use gpuscale_api::autoscaler::{ConditionReason, Schedule, Spec};
use gpuscale_fleet::tuning;
use gpuscale_policy::{Bounds, Lead};
use jiff::Timestamp;

use crate::input::Now;
use crate::schedule::Timetable;
use crate::spec::max_replicas;
use crate::status::{Check, Trouble};

pub struct Schedules {
    floors: Vec<Floor>,
    /// Of those that are left out.
    faults: Vec<String>,
}

struct Floor {
    replicas: u32,
    timetable: Timetable,
    /// The window that is in force or comes next, and the times for which that is so.
    window: Option<Range<Timestamp>>,
    known: Range<Timestamp>,
    /// The order itself shortens the lead that it takes, and must not lapse for that.
    is_ordered: bool,
}

/// What is wrong with a schedule, if anything.
pub fn check_schedule(schedule: &Schedule, max_replicas: u32) -> Result<(), String> {
    Floor::new(schedule, max_replicas).map(|_| ())
}

impl Schedules {
    pub fn new(spec: &Spec) -> Self {
        let mut schedules = Self { floors: Vec::new(), faults: Vec::new() };
        for (position, schedule) in spec.schedules.iter().enumerate() {
            match Floor::new(schedule, max_replicas(spec)) {
                Ok(floor) => schedules.floors.push(floor),
                Err(why) => {
                    schedules.faults.push(format!("schedules[{position}] is left out: {why}"))
                }
            }
        }
        schedules
    }

    /// The condition `SchedulesValid`.
    pub fn check(&self) -> Option<Check> {
        match self.faults.is_empty() {
            true => (!self.floors.is_empty()).then_some(Ok(ConditionReason::Valid)),
            false => {
                Some(Err(Trouble::new(ConditionReason::InvalidSchedule, self.faults.join("; "))))
            }
        }
    }

    /// A floor holds from when its pods must be ordered.
    pub fn bounds(&mut self, now: Now, spec: &Spec, lead: Lead) -> Bounds {
        let floors = self.floors.iter_mut().filter_map(|floor| floor.in_force(now.time(), lead));
        let scheduled = floors.max().unwrap_or(0);
        let stated = spec.min_replicas.max(0).unsigned_abs();
        Bounds {
            min: stated.max(scheduled),
            max: max_replicas(spec),
            is_scheduled: scheduled > stated,
        }
    }
}

impl Floor {
    fn new(schedule: &Schedule, max_replicas: u32) -> Result<Self, String> {
        let replicas = u32::try_from(schedule.min_replicas).ok();
        let replicas = replicas.filter(|it| (1..=max_replicas).contains(it)).ok_or_else(|| {
            format!("its minReplicas, {}, is not from 1 to {max_replicas}", schedule.min_replicas)
        })?;
        let timetable = Timetable::new(schedule)?;
        Ok(Self { replicas, timetable, window: None, known: Range::default(), is_ordered: false })
    }

    fn in_force(&mut self, now: Timestamp, lead: Lead) -> Option<u32> {
        if !self.known.contains(&now) {
            self.window = self.timetable.window(now);
            self.known = now..self.window.as_ref().map_or(Timestamp::MAX, |window| window.end);
            self.is_ordered = false;
        }
        let left = now
            .duration_until(self.window.as_ref().filter(|it| !it.is_empty())?.start)
            .as_secs_f64();
        // No two starts take just as long.
        let needed =
            tuning().headroom * lead.seconds_to(self.replicas, f64::INFINITY) + tuning().moment;
        self.is_ordered |= left <= needed;
        self.is_ordered.then_some(self.replicas)
    }
}

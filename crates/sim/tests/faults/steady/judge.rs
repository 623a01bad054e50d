//! Sets a run against its twin. Times are seconds.

use std::fmt::Write;

use gpuscale_sim::SECOND;
use gpuscale_sim::front::Routing;
use gpuscale_sim::kubernetes::Stop;
use gpuscale_sim::record::Scaling;

use super::mix::Mix;
use super::run::Run;
use super::scenario::{LENGTH, Scenario};

/// A load is noisy, and an HPA itself takes anything within 10% for its target.
const NEED_TOLERANCE: f64 = 0.9;
/// What the twin asks for before it knows its pods is no peak of the load.
const WARM_UP: usize = 600;
/// After the deadline, so many more of its requests may be late than of its twin's.
const MORE_LATE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wrong {
    Shrank,
    Cut,
    Grew,
    NotBack,
}

impl Wrong {
    pub const ALL: [Self; 4] = [Self::Shrank, Self::Cut, Self::Grew, Self::NotBack];
}

pub fn verdict(scenario: &Scenario, run: &Run, twin: &Run) -> Result<(), (Wrong, String)> {
    never_shrinks_below_its_need(scenario, run, twin).map_err(|why| (Wrong::Shrank, why))?;
    keeps_its_floor(scenario, run).map_err(|why| (Wrong::Shrank, why))?;
    cuts_nothing_behind_a_gateway(scenario, run).map_err(|why| (Wrong::Cut, why))?;
    never_runs_away(run, twin).map_err(|why| (Wrong::Grew, why))?;
    comes_back(scenario, run, twin).map_err(|why| (Wrong::NotBack, why))
}

/// Those from the first fault on, each with its second.
fn scalings(run: &Run) -> impl Iterator<Item = (usize, &Scaling)> {
    let all = run.record.scalings.iter().map(|it| ((it.time / SECOND) as usize, it));
    all.filter(|(second, _)| (run.first_fault as usize..LENGTH as usize).contains(second))
}

/// A lull in the load shrinks the twin too, if not in the same second. After the deadline no fault
/// is to blame for one.
fn never_shrinks_below_its_need(scenario: &Scenario, run: &Run, twin: &Run) -> Result<(), String> {
    for (time, Scaling { from, to, .. }) in scalings(run) {
        let need = run.needs[time];
        let mut twins = twin.replicas.iter().skip(time).take(scenario.hold() as usize);
        let is_below = f64::from(*to) < NEED_TOLERANCE * need && twins.all(|twins| to < twins);
        if time <= deadline(scenario, run) && to < from && is_below {
            return Err(format!("it shrank to {to} at {time} s, where the load needs {need:.1}"));
        }
    }
    Ok(())
}

fn keeps_its_floor(scenario: &Scenario, run: &Run) -> Result<(), String> {
    let Some(floor) = &scenario.floor else { return Ok(()) };
    let is_below = |time: usize, it: &Scaling| {
        floor.during.contains(&(time as u32)) && it.to < it.from.min(floor.replicas)
    };
    match scalings(run).find(|(time, it)| is_below(*time, it)) {
        Some((time, it)) => Err(format!("it shrank to {} at {time} s, under its schedule", it.to)),
        None => Ok(()),
    }
}

fn cuts_nothing_behind_a_gateway(scenario: &Scenario, run: &Run) -> Result<(), String> {
    match run.record.cuts.iter().find(|cut| cut.cause == Stop::ScaleDown) {
        Some(cut) if scenario.routing == Routing::Gateway => Err(format!("{cut:?}")),
        _ => Ok(()),
    }
}

fn never_runs_away(run: &Run, twin: &Run) -> Result<(), String> {
    let twins_peak = *twin.replicas[WARM_UP..].iter().max().unwrap();
    let limit = 1.5 * f64::from(twins_peak) + f64::from(run.lost);
    match scalings(run).find(|(_, it)| f64::from(it.to) > limit) {
        Some((time, Scaling { to, .. })) => {
            Err(format!("it grew to {to} at {time} s, over the limit of {limit}"))
        }
        None => Ok(()),
    }
}

fn deadline(scenario: &Scenario, run: &Run) -> usize {
    let for_job = scenario.job.map_or(0, |job| run.runs_to_settle * job.period);
    (run.last_fault + 3 * scenario.cold_start + scenario.hold() + for_job).min(LENGTH - 1) as usize
}

/// Both wander with the load, so it must meet its twin at some time of the last hold, or with a job of
/// a whole period more, and must not keep away from it afterwards.
fn comes_back(scenario: &Scenario, run: &Run, twin: &Run) -> Result<(), String> {
    let deadline = deadline(scenario, run);
    let settled = deadline - (scenario.hold() + scenario.job.map_or(0, |job| job.period)) as usize;
    let is_close = |own: f64, twins: f64| (own - twins).abs() <= (0.2 * twins).max(1.0);
    if !(settled..=deadline).any(|at| is_close(run.replicas[at].into(), twin.replicas[at].into())) {
        let (own, twins) = (run.replicas[deadline], twin.replicas[deadline]);
        return Err(format!("it is not back at {deadline} s: it has {own}, and its twin {twins}"));
    }
    let mean = |run: &Run| {
        let rest = &run.replicas[deadline..];
        f64::from(rest.iter().sum::<u32>()) / rest.len() as f64
    };
    let (own, twins) = (mean(run), mean(twin));
    if !is_close(own, twins) {
        return Err(format!(
            "it stays away from {deadline} s on: it has {own:.1}, and its twin {twins:.1}"
        ));
    }
    let deadline = deadline.max((run.last_wait + 3 * scenario.cold_start).min(LENGTH - 1) as usize);
    let (own, twins) = (run.requests_from(deadline), twin.requests_from(deadline));
    if own.late_share() > twins.late_share() + MORE_LATE {
        return Err(format!("it stays late from {deadline} s on: {own}; its twin: {twins}"));
    }
    Ok(())
}

pub fn timeline(scenario: &Scenario, mix: &Mix, run: &Run, twin: &Run) -> String {
    let mut text = format!("  {scenario:.1?}, at first of size {}\n", mix.first_size);
    mix.faults.iter().for_each(|fault| writeln!(text, "  {fault:.1?}").unwrap());
    for (time, Scaling { from, to, why, .. }) in scalings(run).take(20) {
        let twins = twin.replicas[time];
        writeln!(text, "  {time:4} s  {from} to {to} (twin: {twins})  {why}").unwrap();
    }
    text
}

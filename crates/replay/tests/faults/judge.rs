//! Sets a run against its twin.

use std::fmt::Write;

use crate::fault::Fault;
use crate::scenario::{LENGTH, Scenario};
use crate::world::{Run, Scaling};

/// A load is noisy, and an HPA itself takes anything within 10% for its target.
const NEED_TOLERANCE: f64 = 0.9;
/// What the twin asks for before it knows its pods is no peak of the load.
const WARM_UP: usize = 600;

pub fn verdict(scenario: &Scenario, faults: &[Fault], run: &Run, twin: &Run) -> Result<(), String> {
    let first_fault = faults.iter().map(|fault| fault.during.start).min().unwrap();
    never_shrinks_below_its_need(first_fault, scenario, run, twin)?;
    never_runs_away(first_fault, run, twin)?;
    comes_back(scenario, run, twin)
}

/// A lull in the load shrinks the twin too, if not in the same second. After the deadline no fault
/// is to blame for one.
fn never_shrinks_below_its_need(
    first_fault: u32,
    scenario: &Scenario,
    run: &Run,
    twin: &Run,
) -> Result<(), String> {
    for Scaling { time, from, to, need, .. } in &run.scalings {
        let mut twins = twin.replicas.iter().skip(*time as usize).take(scenario.hold() as usize);
        let is_below = f64::from(*to) < NEED_TOLERANCE * need && twins.all(|twins| to < twins);
        let is_of_fault = (first_fault..=deadline(scenario, run)).contains(time);
        if is_of_fault && to < from && is_below {
            return Err(format!("it shrank to {to} at {time} s, where the load needs {need:.1}"));
        }
    }
    Ok(())
}

fn never_runs_away(first_fault: u32, run: &Run, twin: &Run) -> Result<(), String> {
    let twins_peak = *twin.replicas[WARM_UP..].iter().max().unwrap();
    let limit = 1.5 * f64::from(twins_peak) + f64::from(run.lost);
    match run.scalings.iter().find(|it| it.time >= first_fault && f64::from(it.to) > limit) {
        Some(Scaling { time, to, .. }) => {
            Err(format!("it grew to {to} at {time} s, over the limit of {limit}"))
        }
        None => Ok(()),
    }
}

fn deadline(scenario: &Scenario, run: &Run) -> u32 {
    (run.last_fault + 3 * scenario.cold_start + scenario.hold()).min(LENGTH - 1)
}

/// Both wander with the load, so it must meet its twin at some time of the last hold, and must not
/// keep away from it afterwards.
fn comes_back(scenario: &Scenario, run: &Run, twin: &Run) -> Result<(), String> {
    let deadline = deadline(scenario, run) as usize;
    let settled = deadline - scenario.hold() as usize;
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
    match is_close(own, twins) {
        true => Ok(()),
        false => Err(format!(
            "it stays away from {deadline} s on: it has {own:.1}, and its twin {twins:.1}"
        )),
    }
}

pub fn timeline(scenario: &Scenario, faults: &[Fault], run: &Run, twin: &Run) -> String {
    let mut text = format!("  {scenario:.1?}\n");
    faults.iter().for_each(|fault| writeln!(text, "  {fault:.1?}").unwrap());
    let first_fault = faults.iter().map(|fault| fault.during.start).min().unwrap();
    for Scaling { time, from, to, why, .. } in
        run.scalings.iter().filter(|it| it.time >= first_fault).take(20)
    {
        let twins = twin.replicas[*time as usize];
        writeln!(text, "  {time:4} s  {from} to {to} (twin: {twins})  {why}").unwrap();
    }
    text
}

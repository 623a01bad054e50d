//! One self-contained HTML page that plots the load, and each policy's replicas and waits. It has
//! no script.

use std::fmt::Write;

use gpuscale_sim::engine::Model;

use crate::Run;
use crate::html::{self, Axis, Line, MARK_COLOUR, escape};
use crate::setup::Setup;
use crate::trace::Trace;

/// The points of a line.
const BINS: u64 = 300;
const COLOURS: [&str; 6] = ["#0072b2", "#999999", "#d55e00", "#009e73", "#cc79a7", "#e69f00"];

pub fn page(
    name: &str,
    trace: &Trace,
    setup: &Setup,
    runs: &[Run],
) -> Result<String, std::fmt::Error> {
    let goal = setup.limits.describe();
    let batching = if matches!(setup.model, Model::Batching(_)) { "batching " } else { "" };
    let billed_title = setup.nodes.map(|it| format!("<th>Billed, on nodes of {}", it.gpus));
    let billed_title = billed_title.unwrap_or_default();
    let mut page = html::head(&format!("gpuscale replay: {name}"));
    let name = escape(name);
    write!(
        page,
        "<h1>{name}</h1>\n\
         <p>{} requests, simulated on {batching}pods with {} slots and a cold start of {} s, with {} routing. The goal: {}% have \
         {goal}. The first {} minutes, shaded, are not scored. Each baseline has its best setting for this trace.\n\
         <table><tr><th>Policy<th>GPU-hours{billed_title}<th>Late<th>Pod starts<th>Setting\n",
        trace.requests.len(),
        setup.model.slots(),
        setup.cold_start as f64 / 1000.0,
        setup.routing,
        setup.percentile,
        trace.warm_up() / 60_000,
    )?;
    let colour = |run: &Run| COLOURS[run.policy as usize];
    for run @ Run { policy, setting, meets_goal, outcome, .. } in runs {
        let (hours, late, missed) =
            (outcome.gpu_hours, outcome.late_percent, if *meets_goal { "" } else { " (missed)" });
        let key = format!("<span style=\"color:{}\">■</span> {policy}", colour(run));
        let cold = if outcome.cold.is_empty() {
            String::new()
        } else {
            format!(", {:.2}% cold", outcome.cold_percent)
        };
        let billed = outcome.billed_gpu_hours.map(|it| format!("<td>{it:.1}")).unwrap_or_default();
        writeln!(
            page,
            "<tr><td>{key}<td>{hours:.1}{billed}<td>{late:.2}%{missed}{cold}<td>{}<td>{setting}",
            outcome.pod_starts
        )?;
    }
    page += "</table>\n";
    for Run { policy, outcome, .. } in runs {
        let Some(cached) = outcome.cached_percent else { continue };
        let warm = outcome
            .warm_percent
            .map(|it| format!("{it:.0}% of the prompts went to a warm pod, and "));
        let warm = warm.unwrap_or_default();
        writeln!(
            page,
            "<p>Under {policy}, {warm}{cached:.0}% of the prompts' tokens were cached."
        )?;
    }
    let bursts = Vec::from_iter(runs.iter().flat_map(|run| &run.outcome.bursts));
    if !bursts.is_empty() {
        writeln!(
            page,
            "<p><span style=\"color:{MARK_COLOUR}\">■</span> above a plot marks a burst that gpuscale found: {} in all.",
            bursts.len()
        )?;
    }

    let width = (trace.end() / 1000).div_ceil(BINS) * 1000;
    let edge = |bin: u64| trace.requests.partition_point(|request| request.time < bin * width);
    let bins: Vec<_> = (0..trace.end().div_ceil(width))
        .map(|bin| (edge(bin)..edge(bin + 1), width.min(trace.end() - bin * width)))
        .collect();
    let work = |(range, span): &(std::ops::Range<usize>, u64)| {
        trace.requests[range.clone()].iter().map(|it| setup.work(it.size)).sum::<f64>() * 1000.0
            / *span as f64
    };
    let load = Line { colour: "#222", values: bins.iter().map(work).collect() };
    let replicas = runs.iter().rev().map(|run| {
        let mean = |pods: &[u32]| {
            pods.iter().map(|count| f64::from(*count)).sum::<f64>() / pods.len() as f64
        };
        Line {
            colour: colour(run),
            values: run.outcome.pods.chunks(width as usize / 1000).map(mean).collect(),
        }
    });
    let strains = runs.iter().rev().map(|run| {
        let percentile = |(range, _): &(std::ops::Range<usize>, u64)| {
            let mut strains = run.outcome.strains[range.clone()].to_vec();
            strains.sort_unstable_by(f32::total_cmp);
            let rank = (strains.len() as f64 * setup.percentile / 100.0).ceil() as usize;
            strains.get(rank.saturating_sub(1)).map_or(0.0, |strain| f64::from(*strain))
        };
        Line { colour: colour(run), values: bins.iter().map(percentile).collect() }
    });
    let goal = Line { colour: "#222", values: vec![1.0; bins.len()] };
    let place = |time: u64| time as f64 / trace.end() as f64;
    let marks = bursts.iter().map(|burst| place(burst.start)..place(burst.end));
    let axis = axis(trace).marked(marks.collect());
    html::plot(&mut page, &axis, "Load, in fully busy pods", &[load], f64::MAX)?;
    html::plot(&mut page, &axis, "Replicas", &replicas.collect::<Vec<_>>(), f64::MAX)?;
    let title = format!(
        "A request's worst time as a multiple of its limit: percentile {} of each {} s",
        setup.percentile,
        width / 1000
    );
    html::plot(&mut page, &axis, &title, &strains.chain([goal]).collect::<Vec<_>>(), 10.0)?;
    Ok(page)
}

fn axis(trace: &Trace) -> Axis {
    let (unit, size) = if trace.end() > 3 * 3_600_000 { ("h", 3.6e6) } else { ("min", 6e4) };
    let label = |part: f64| format!("{:.0} {unit}", trace.end() as f64 * part / size);
    Axis::new(label).shaded(trace.warm_up() as f64 / trace.end() as f64)
}

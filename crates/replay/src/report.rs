//! One self-contained HTML page that plots the load, and each policy's replicas and waits. It has
//! no script.

use std::fmt::Write;

use crate::Run;
use crate::engine::Model;
use crate::setup::Setup;
use crate::trace::Trace;

/// The points of a line.
const BINS: u64 = 300;
const COLOURS: [&str; 6] = ["#0072b2", "#999999", "#d55e00", "#009e73", "#cc79a7", "#e69f00"];
const STYLE: &str = "body{font:15px/1.5 system-ui,sans-serif;max-width:60em;margin:2em auto;padding:0 1em;color:#222;background:#fff}\
    h1{overflow-wrap:anywhere}table{border-collapse:collapse}th,td{padding:.2em 1em;text-align:right;border-bottom:1px solid #ddd}\
    th:first-child,td:first-child{text-align:left}svg{width:100%;font-size:12px}polyline{fill:none;stroke-width:1.5}";

struct Line {
    colour: &'static str,
    values: Vec<f64>,
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn page(
    name: &str,
    trace: &Trace,
    setup: &Setup,
    runs: &[Run],
) -> Result<String, std::fmt::Error> {
    let name = escape(name);
    let goal = setup.limits.describe();
    let batching = if matches!(setup.model, Model::Batching(_)) { "batching " } else { "" };
    let mut page = String::new();
    write!(
        page,
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>gpuscale replay: {name}</title><style>{STYLE}</style>\n<h1>{name}</h1>\n\
         <p>{} requests, simulated on {batching}pods with {} slots and a cold start of {} s, with {} routing. The goal: {}% have \
         {goal}. The first {} minutes, shaded, are not scored. Each baseline has its best setting for this trace.\n\
         <table><tr><th>Policy<th>GPU-hours<th>Late<th>Pod starts<th>Setting\n",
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
        writeln!(
            page,
            "<tr><td>{key}<td>{hours:.1}<td>{late:.2}%{missed}{cold}<td>{}<td>{setting}",
            outcome.pod_starts
        )?;
    }
    page += "</table>\n";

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
    plot(&mut page, trace, "Load, in fully busy pods", &[load], f64::MAX)?;
    plot(&mut page, trace, "Replicas", &replicas.collect::<Vec<_>>(), f64::MAX)?;
    let title = format!(
        "A request's worst time as a multiple of its limit: percentile {} of each {} s",
        setup.percentile,
        width / 1000
    );
    plot(&mut page, trace, &title, &strains.chain([goal]).collect::<Vec<_>>(), 10.0)?;
    Ok(page)
}

/// Values over `ceiling` are drawn at the top.
fn plot(
    page: &mut String,
    trace: &Trace,
    title: &str,
    lines: &[Line],
    ceiling: f64,
) -> std::fmt::Result {
    let highest = lines
        .iter()
        .flat_map(|line| &line.values)
        .fold(0.0, |a: f64, b| a.max(*b))
        .min(ceiling)
        .max(0.01);
    let power = 10_f64.powf((highest / 4.0).log10().floor());
    let top = 4.0 * (highest / 4.0 / power).ceil() * power;
    let unscored = 840.0 * trace.warm_up() as f64 / trace.end() as f64;
    writeln!(
        page,
        "<h2>{title}</h2><svg viewBox=\"0 0 920 240\" role=img aria-label=\"{title}\">"
    )?;
    writeln!(page, "<rect x=50 y=10 width={unscored:.0} height=200 fill=\"#f2f2f2\" />")?;
    let (unit, size) = if trace.end() > 3 * 3_600_000 { ("h", 3.6e6) } else { ("min", 6e4) };
    for quarter in (0..=4).map(|step| f64::from(step) / 4.0) {
        let (x, y, time) =
            (50.0 + 840.0 * quarter, 210.0 - 200.0 * quarter, trace.end() as f64 * quarter / size);
        writeln!(
            page,
            "<line x1=50 x2=890 y1={y} y2={y} stroke=\"#ddd\" /><text x=44 y={y} dy=4 text-anchor=end>{}</text>\
             <text x={x} y=230 text-anchor=middle>{time:.0} {unit}</text>",
            (top * quarter * 1e4).round() / 1e4,
        )?;
    }
    for Line { colour, values } in lines {
        write!(page, "<polyline stroke=\"{colour}\" points=\"")?;
        for (at, value) in values.iter().enumerate() {
            let x = 50.0 + 840.0 * (at as f64 + 0.5) / values.len() as f64;
            write!(page, "{x:.1},{:.1} ", 210.0 - 200.0 * (value / top).min(1.0))?;
        }
        writeln!(page, "\" />")?;
    }
    writeln!(page, "</svg>")
}

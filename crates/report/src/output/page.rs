//! One self-contained page, for someone who decides and may not run Kubernetes.

use std::fmt::{self, Write};

use gpuscale_replay::html::{self, Axis, Line, escape};

use super::figures::{amount, or_dash, plain, time};
use super::tables::Table;
use super::words::Text;
use crate::report::Report;
use crate::usage::Curve;

const HELD: &str = "#d55e00";
const USED: &str = "#0072b2";
const GLOSSARY: &str = "\
    <li>A <b>GPU-hour</b> is one GPU that a workload holds for an hour, whether it works or not. A \
    slice or a share counts as its part of a GPU.\
    <li>It is <b>idle</b> while it is under 1% busy for a minute or more. <b>Util</b> is how busy \
    it was on average.\
    <li><b>Hours saved</b> are the GPU-hours that fewer copies in quiet times would not have held. \
    <b>With sleep</b>, an idle workload holds none, and its next request waits for a start.\
    <li>Savings are <b>simulated</b>, and become money only if other work takes the GPUs, or their \
    machines are given up.";

pub fn page(report: &Report) -> Result<String, fmt::Error> {
    let Text { title, workloads, scenarios, paragraphs, manifest } = Text::of(report);
    let mut page = html::head(&title);
    writeln!(page, "<h1>What the GPUs cost</h1>\n<p>{}.", escape(&title))?;
    for warning in &report.warnings {
        writeln!(page, "<p><b>Note:</b> {}", escape(warning))?;
    }
    headlines(&mut page, report)?;
    let length = report.period.length() as f64;
    let axis = Axis::new(|part| time(report.period.start + (length * part) as i64, "%b %-d %R"));
    plot(&mut page, &axis, "GPUs held and used", &report.curve)?;
    writeln!(
        page,
        "<p><span style=\"color:{HELD}\">■</span> held <span style=\"color:{USED}\">■</span> used\n\
         <h2>GPU-hours by workload, the largest waste first</h2>"
    )?;
    [workloads].iter().chain(&scenarios).try_for_each(|it| table(&mut page, it))?;
    paragraphs.iter().try_for_each(|it| writeln!(page, "<p>{}", escape(it)))?;
    manifest.iter().try_for_each(|it| writeln!(page, "<pre>{}</pre>", escape(it)))?;
    writeln!(page, "<ul>{GLOSSARY}</ul>")?;
    for item in report.items.iter().filter(|_| report.items.len() > 1) {
        let Some(curve) = &item.curve else { break };
        let title = format!("{} in {}", plain(&item.reference()), plain(&item.namespace));
        plot(&mut page, &axis, &title, curve)?;
        if let Some(saving) = &item.saving {
            writeln!(page, "<p><small>Simulated: {}</small>", escape(&saving.assumptions))?;
        }
    }
    Ok(page)
}

fn headlines(page: &mut String, report: &Report) -> fmt::Result {
    let total = &report.total;
    let has_price = total.figures.cost.is_some();
    let figures = [
        (
            if has_price { "Cost" } else { "Held" },
            Some(total.figures.gpu_hours),
            total.figures.cost,
        ),
        (
            if has_price { "Idle cost" } else { "Idle" },
            total.figures.idle_gpu_hours,
            total.figures.idle_cost,
        ),
        ("Scaling saves, simulated", total.saved_gpu_hours, total.saved_cost),
        ("With sleep, simulated", total.saved_gpu_hours_with_sleep, total.saved_cost_with_sleep),
    ];
    write!(page, "<dl>")?;
    for (name, hours, cost) in figures {
        let (figure, whole) =
            total.figures.cost.map_or((hours, total.figures.gpu_hours), |all| (cost, all));
        let share =
            or_dash(figure.filter(|_| whole > 0.0), |it| format!("{:.0}%", 100.0 * it / whole));
        let headline = or_dash(figure, amount);
        let unit = match has_price {
            true => format!("for {} GPU-hours", or_dash(hours, amount)),
            false => "GPU-hours".to_owned(),
        };
        write!(page, "<div><dt>{name}<dd><b>{headline}</b>{unit} ({share})</div>")?;
    }
    writeln!(page, "</dl>")
}

fn plot(page: &mut String, axis: &Axis, title: &str, curve: &Curve) -> fmt::Result {
    let lines = [(HELD, &curve.held), (USED, &curve.used)]
        .map(|(colour, values)| Line { colour, values: values.clone() });
    html::plot(page, axis, title, &lines, f64::MAX)
}

fn table(page: &mut String, Table { header, rows }: &Table) -> fmt::Result {
    write!(page, "<div style=\"overflow:auto\"><table><tr>")?;
    for title in header {
        let (first, rest) = title.split_at(title.len().min(1));
        write!(page, "<th>{first}{}", rest.to_lowercase().replace("pu-", "PU-"))?;
    }
    for row in rows {
        write!(page, "\n<tr>")?;
        row.iter().try_for_each(|cell| write!(page, "<td>{}", escape(cell)))?;
    }
    writeln!(page, "</table></div>")
}

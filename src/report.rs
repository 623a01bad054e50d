//! `gpuscale report`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::Context;
use gpuscale_report::history::Store;
use gpuscale_report::output::{self, Table, Text};
use gpuscale_report::prices::{Price, Prices};
use gpuscale_report::report::{self, Report};
use gpuscale_report::settings::{Assumptions, Request};
use gpuscale_server::address;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use reqwest::Url;

use crate::connection::proxy;
use crate::process::{duration_within, http_url};
use crate::{prometheus, table};

const LINE_LENGTH: usize = 110;
const BAR_STEPS: u64 = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl port-forward -n monitoring service/prometheus-operated 9090 &
  gpuscale report --prometheus http://localhost:9090 --since 7d --price H100=4.20 --price L4=0.80
  gpuscale report --prometheus http://localhost:9090 -o html > gpus.html
  gpuscale report chat -n llm --prometheus http://localhost:9090 --cold-start 3m")]
pub struct Arguments {
    /// One workload in detail, with the GpuAutoscaler to apply
    #[arg(value_name = "[KIND/]NAME")]
    name: Option<String>,
    /// A Prometheus with the history of dcgm-exporter, another exporter or gpuscale
    #[arg(long, value_name = "URL", value_parser = http_url)]
    prometheus: Url,
    #[command(flatten)]
    access: prometheus::Access,
    /// How far back, from 10m to 366d
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = since)]
    since: Duration,
    /// What one GPU costs for an hour, in any currency. Repeat it for each model, as H100=4.20; a
    /// bare number is for any other
    #[arg(long, value_name = "[GPU_MODEL=]N")]
    price: Vec<Price>,
    /// Only this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    assumed: Assumed,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What the simulations assume")]
struct Assumed {
    /// From a pod's creation until it is Ready [default: as kube-state-metrics shows, or 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.0, 3600.0))]
    cold_start: Option<Duration>,
    /// The time without work after which a workload sleeps
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration_within(30.0, 604_800.0))]
    idle_timeout: Duration,
    /// The longest that 99% of requests may wait
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration_within(0.01, 3600.0))]
    queue_wait: Duration,
    /// The requests that one pod runs at once [default: the most that the history shows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    slots: Option<u32>,
    /// For a workload with no counter of requests
    #[arg(long, value_name = "PERCENT", default_value_t = 70, value_parser = clap::value_parser!(u8).range(1..=100))]
    target_utilization: u8,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Csv,
    Html,
}

fn since(text: &str) -> Result<Duration, &'static str> {
    let in_days = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let allowed = SignedDuration::from_mins(10)..=SignedDuration::from_hours(366 * 24);
    let duration = text.parse().ok().and_then(in_days).filter(|it| allowed.contains(it));
    duration
        .map(SignedDuration::unsigned_abs)
        .ok_or("expected from 10m to 366d, such as 36h, 7d or 2w")
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Assumed { cold_start, idle_timeout, queue_wait, slots, target_utilization } =
        arguments.assumed;
    let target_utilization = target_utilization.into();
    let request = Request {
        since: arguments.since,
        namespace: arguments.namespace.filter(|_| !arguments.all_namespaces),
        name: arguments.name,
        prices: Prices(arguments.price),
        assumptions: Assumptions {
            cold_start,
            idle_timeout,
            queue_wait,
            slots,
            target_utilization,
        },
    };
    let proxy = proxy::from_environment(&arguments.prometheus.as_str().parse()?);
    let through = if proxy.is_some() { ", through the proxy" } else { "" };
    let place = format!("Prometheus at {}{through}", address(&arguments.prometheus));
    let store = Store::new(arguments.access.to(arguments.prometheus), proxy.as_deref())?;

    let bar = ProgressBar::new(BAR_STEPS)
        .with_style(ProgressStyle::with_template("{msg} {wide_bar} {percent}%")?);
    let show = |stage: &'static str, part: f64| {
        bar.set_message(stage);
        bar.set_position((part * BAR_STEPS as f64) as u64);
    };
    let outcome = report::make(&store, &request, Timestamp::now().as_millisecond(), &show).await;
    bar.finish_and_clear();
    let report = outcome.context(place)?;

    let mut out = BufWriter::new(io::stdout().lock());
    match arguments.output {
        Output::Table => print(&mut out, &report)?,
        Output::Json => writeln!(out, "{:#}", output::json(&report))?,
        Output::Csv => output::csv(&report, &mut out)?,
        Output::Html => out.write_all(output::page(&report)?.as_bytes())?,
    }
    out.flush()?;
    Ok(report.warnings.iter().try_for_each(|it| writeln!(io::stderr(), "warning: {it}"))?)
}

fn print(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let Text { title, workloads, scenarios, paragraphs, manifest } = Text::of(report);
    writeln!(out, "{title}")?;
    for Table { header, rows } in [workloads].iter().chain(&scenarios) {
        writeln!(out)?;
        table::write(out, header, rows)?;
    }
    paragraphs.iter().try_for_each(|paragraph| writeln!(out, "\n{}", wrap(paragraph)))?;
    manifest.iter().try_for_each(|manifest| write!(out, "\n{manifest}"))
}

fn wrap(paragraph: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in paragraph.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < LINE_LENGTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n")
}

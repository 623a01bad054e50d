//! `gpuscale replay`.

mod engine;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use clap::builder::ArgPredicate::IsPresent;
use gpuscale_api::autoscaler::Schedule;
use gpuscale_control::check_schedule;
use gpuscale_replay::setup::{BatchSetup, GatewaySetup, Setup};
use gpuscale_replay::trace::{Choice, Log, Options, SIZE_LIMIT};
use gpuscale_replay::{PolicyName, Run, report, run_all};
use gpuscale_sim::Limits;
use gpuscale_sim::front::Routing;
use gpuscale_sim::kubernetes::nodes::{NodeGroup, Removal};
use indicatif::ProgressBar;
use serde_json::{Map, Value, json};
use strum::VariantArray;

use crate::process::{duration_within, one_of, read_input};
use crate::table::{self, Format, Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscale replay examples/trace.csv.gz --slots 8 --cold-start 2m --queue-wait 2s --percentile 99
  gpuscale replay tokens.csv --engine batching --first-token 2.5s --time-per-token 50ms
  gpuscale replay requests.csv --routing gateway --min-replicas 0 --idle-timeout 15m
  gpuscale replay hashes.jsonl --engine batching --first-token 10s --routing prefix
  gpuscale replay examples/trace.csv.gz --slots 8 --gpus-per-node 8
  gpuscale replay access.jsonl --column time=start --column duration=elapsed:ms
  gpuscale replay requests.jsonl --routing random --policy gpuscale,hpa-requests --report replay.html")]
pub struct Arguments {
    /// CSV, JSON or a proxy's log, gzipped or not: a timestamp, with a duration or with token
    /// counts. - is standard input
    trace: PathBuf,
    /// A column of the trace: time, start, end, duration, input-tokens or output-tokens, or for a
    /// curve requests or rate. UNIT is s, ms, us or ns
    #[arg(long, value_name = "ROLE=NAME[:UNIT]")]
    column: Vec<Choice>,
    /// In the log of a proxy that serves several Services: the workload's, as the log names them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    upstream: Vec<String>,
    /// How long each request runs, for a curve that does not say
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.001, 86_400.0))]
    duration: Option<Duration>,
    /// From a pod's creation until it is Ready
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration_within(0.0, 3600.0))]
    cold_start: Duration,
    /// A request that waits longer than this is late. There is no default beside the next two
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration_within(0.01, 3600.0))]
    #[arg(default_value_ifs = [("first_token", IsPresent, None), ("time_per_token", IsPresent, None)])]
    queue_wait: Option<Duration>,
    /// With batching: so is one whose first token takes longer
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.01, 3600.0))]
    first_token: Option<Duration>,
    /// With batching: so is one whose further tokens take longer, on average
    #[arg(long, value_name = "DURATION", value_parser = duration_within(0.001, 60.0))]
    time_per_token: Option<Duration>,
    /// The percentage of requests that must not be late
    #[arg(long, value_name = "P", default_value_t = 99.0, value_parser = percentile)]
    percentile: f64,
    /// The fewest pods that any policy may have. With 0, gpuscale sleeps, and the others keep 1
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(0..=10_000))]
    min_replicas: u32,
    /// With --min-replicas 0: the time without a request after which it sleeps [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = duration_within(30.0, 604_800.0))]
    idle_timeout: Option<Duration>,
    /// The most pods that any policy may have
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    max_replicas: u32,
    /// For gpuscale, an entry of spec.schedules, in YAML. It goes by the trace's own timestamps
    #[arg(long, value_name = "ENTRY", value_parser = schedule)]
    schedule: Vec<Schedule>,
    /// How a request finds its pod. A plain Service is random. gateway is gpuscale's with --routing
    /// least-requests, and prefix is gpuscale's by default
    #[arg(long, default_value = "least-requests", value_parser = one_of::<Routing>())]
    routing: Routing,
    /// Behind a gateway: the requests that one pod gets at once [default: --slots, or learned with batching]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    concurrency: Option<u32>,
    /// Behind a gateway, for gpuscale: take so many in a hundred of the requests for batch requests
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    batch_percent: Option<u32>,
    /// How long those may be held
    #[arg(long, value_name = "DURATION", default_value = "5m", requires = "batch_percent", value_parser = duration_within(1.0, 86_400.0))]
    batch_wait: Duration,
    /// Simulate nodes of this many GPUs, and show the hours that they are billed for
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    gpus_per_node: Option<u32>,
    /// With nodes: what a new one adds to a pod's start, with its driver and the image
    #[arg(long, value_name = "DURATION", default_value = "6m", requires = "gpus_per_node", value_parser = duration_within(0.0, 3600.0))]
    node_start: Duration,
    /// With nodes: whether only empty ones go, or also those that are at most half full
    #[arg(long, default_value = "empty", requires = "gpus_per_node", value_parser = one_of::<Removal>())]
    node_removal: Removal,
    /// The policies to run [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = one_of::<PolicyName>())]
    policy: Vec<PolicyName>,
    /// Also write one HTML page that plots load, replicas and waits
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    engine: engine::Arguments,
}

impl Arguments {
    fn setup(&self) -> anyhow::Result<Setup> {
        let Self {
            first_token,
            time_per_token,
            percentile,
            min_replicas,
            max_replicas,
            routing,
            ..
        } = *self;
        ensure!(min_replicas <= max_replicas, "--min-replicas is over --max-replicas");
        ensure!(
            min_replicas > 0 || routing.has_gateway(),
            "--min-replicas 0 needs --routing gateway or prefix, since nothing else wakes a workload"
        );
        ensure!(
            min_replicas == 0 || self.idle_timeout.is_none(),
            "--idle-timeout needs --min-replicas 0"
        );
        ensure!(
            self.concurrency.is_none() || routing.has_gateway(),
            "--concurrency needs --routing gateway or prefix"
        );
        ensure!(
            self.batch_percent.is_none() || routing.has_gateway(),
            "--batch-percent needs --routing gateway or prefix"
        );
        for schedule in &self.schedule {
            check_schedule(schedule, max_replicas).map_err(|why| anyhow!("--schedule: {why}"))?;
        }
        let usual = GatewaySetup::USUAL;
        let token_limit = first_token.map(|_| "--first-token");
        let token_limit = token_limit.or(time_per_token.map(|_| "--time-per-token"));
        if let Some(flag) = token_limit.or(self.engine.batching_flag())
            && self.engine.engine == engine::Kind::Slots
        {
            bail!("{flag} needs --engine batching");
        }
        Ok(Setup {
            model: self.engine.model(),
            cold_start: self.cold_start.as_millis() as u64,
            step: gpuscale_sim::SECOND,
            limits: Limits { queue_wait: self.queue_wait, first_token, time_per_token },
            percentile,
            min_replicas,
            max_replicas,
            schedules: self.schedule.clone(),
            routing,
            gateway: GatewaySetup {
                idle_timeout: self.idle_timeout.unwrap_or(usual.idle_timeout),
                concurrency: self.concurrency,
                batch: self.batch_percent.map(|percent| BatchSetup {
                    share: f64::from(percent) / 100.0,
                    wait: self.batch_wait,
                }),
                ..usual
            },
            nodes: self.gpus_per_node.map(|gpus| NodeGroup {
                gpus,
                start: self.node_start.as_millis() as u64,
                removal: self.node_removal,
            }),
        })
    }
}

fn schedule(text: &str) -> anyhow::Result<Schedule> {
    const EXAMPLE: &str = "{start: 0 8 * * 1-5, end: 0 18 * * 1-5, timeZone: UTC, minReplicas: 4}";
    let wrong = |what: String| anyhow!("{what}; expected such as {EXAMPLE}");
    let given: Map<String, Value> =
        serde_saphyr::from_str(text).map_err(|_| wrong("it is no map in YAML".into()))?;
    let schedule =
        serde_json::from_value(given.clone().into()).map_err(|it| wrong(it.to_string()))?;
    let known = serde_json::to_value(&schedule)?;
    match given.keys().find(|key| known.get(key).is_none()) {
        Some(key) => Err(wrong(format!("unknown field `{key}`"))),
        None => Ok(schedule),
    }
}

fn percentile(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|it| (50.0..=99.99).contains(it))
        .ok_or("expected a number from 50 to 99.99")
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let setup = arguments.setup()?;
    let options = Options {
        sizes: arguments.engine.sizes()?,
        columns: arguments.column.clone(),
        upstreams: arguments.upstream.clone(),
        duration: arguments.duration.map(|it| it.as_secs_f64()),
    };
    let Log { trace, description } = read_input(&arguments.trace, SIZE_LIMIT, |bytes| {
        let log = Log::read(bytes, &options)?;
        log.trace.check_can_be_scored().map(|()| log)
    })?;
    let (requests, hours, minutes) =
        (trace.requests.len(), trace.end() as f64 / 3.6e6, trace.warm_up() / 60_000);
    let scope = format!(
        "{description}\n{requests} requests in {hours:.1} hours, simulated. The first {minutes} minutes are not scored."
    );

    let all = <PolicyName as VariantArray>::VARIANTS.iter().copied();
    let policies: Vec<PolicyName> =
        all.filter(|it| arguments.policy.is_empty() || arguments.policy.contains(it)).collect();
    let bar = ProgressBar::new(policies.iter().map(|it| it.simulations()).sum());
    let runs = run_all(&policies, &trace, &setup, &|| bar.inc(1));
    bar.finish_and_clear();
    let runs = runs?;

    let printed = print(&runs, &scope, setup.min_replicas == 0, arguments.format.output);
    if let Some(path) = &arguments.report {
        let name = arguments.trace.file_name().unwrap_or_default().to_string_lossy();
        let page = report::page(&name, &trace, &setup, &runs)?;
        std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(printed?)
}

fn print(runs: &[Run], scope: &str, may_sleep: bool, output: Output) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if output == Output::Json {
        let round = |figure: f64| (figure * 1e4).round() / 1e4;
        let result = |Run { policy, outcome, .. }: &Run| {
            let mut result = json!({
                "policy": policy.to_string(),
                "gpuHours": round(outcome.gpu_hours),
                "latePercent": round(outcome.late_percent),
                "coldPercent": round(outcome.cold_percent),
                "podStarts": outcome.pod_starts,
            });
            for (name, figure) in [
                ("billedGpuHours", outcome.billed_gpu_hours),
                ("batchLatePercent", outcome.batch_late_percent),
                ("cachedPercent", outcome.cached_percent),
                ("warmPercent", outcome.warm_percent),
            ] {
                figure.into_iter().for_each(|figure| result[name] = round(figure).into());
            }
            result
        };
        writeln!(io::stderr(), "{scope}")?;
        return writeln!(
            out,
            "{:#}",
            json!({"results": runs.iter().map(result).collect::<Vec<_>>()})
        );
    }
    let has_batch = runs.iter().any(|run| run.outcome.batch_late_percent.is_some());
    let cells = |Run { policy, setting, meets_goal, outcome, .. }: &Run| {
        let missed = if *meets_goal { "" } else { " (missed)" };
        [
            ("POLICY", Some(policy.to_string())),
            ("GPU-HOURS", Some(format!("{:.1}", outcome.gpu_hours))),
            ("BILLED", outcome.billed_gpu_hours.map(|hours| format!("{hours:.1}"))),
            ("LATE", Some(format!("{:.2}%{missed}", outcome.late_percent))),
            (
                "BATCH LATE",
                has_batch.then(|| {
                    outcome.batch_late_percent.map_or("-".into(), |it| format!("{it:.2}%"))
                }),
            ),
            ("COLD", may_sleep.then(|| format!("{:.2}%", outcome.cold_percent))),
            ("CACHED", outcome.cached_percent.map(|percent| format!("{percent:.0}%"))),
            ("POD STARTS", Some(outcome.pod_starts.to_string())),
            ("BEST TARGET, IN HINDSIGHT", Some(setting.clone())),
        ]
    };
    let shown = |run| cells(run).into_iter().filter_map(|(title, cell)| Some((title, cell?)));
    let header = Vec::from_iter(runs.iter().take(1).flat_map(shown).map(|(title, _)| title));
    let row = |run| Vec::from_iter(shown(run).map(|(_, cell)| cell));
    writeln!(out, "{scope}\n")?;
    table::write(&mut out, &header, &Vec::from_iter(runs.iter().map(row)))
}

//! `gpuscale top`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use gpuscale_api::reason::Code;
use gpuscale_ops::top::{Line, Subject, lines};
use serde_json::json;

use crate::connection::Place;
use crate::table::{self, Format, Output};

const UTILIZATION: &str = "gpu_utilization";
const MEMORY: &str = "gpu_memory_used_mib";
const POWER: &str = "DCGM_FI_DEV_POWER_USAGE";
const WAITING: &str = "requests_waiting";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscale top -n chat
  gpuscale top workloads -A --sort-by utilization
  gpuscale top nodes --watch")]
pub struct Arguments {
    #[arg(default_value = "pods")]
    what: What,
    /// Only pods, or nodes, with these labels
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// The order. Figures come highest first
    #[arg(long, value_name = "COLUMN", default_value = "name")]
    sort_by: Column,
    /// Show it again every 2 s
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    #[value(aliases = ["pod", "po"])]
    Pods,
    #[value(alias = "workload")]
    Workloads,
    #[value(aliases = ["node", "no"])]
    Nodes,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Column {
    Name,
    #[value(aliases = ["util", "gpu"])]
    Utilization,
    Memory,
    Power,
    Queue,
    Idle,
    Age,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let subject = [Subject::Pods, Subject::Workloads, Subject::Nodes][arguments.what as usize];
    let cluster = arguments.place.connect().await?;
    let namespace = cluster.namespace.as_ref().filter(|_| subject != Subject::Nodes);
    for round in 0.. {
        let mut screen = Vec::new();
        match (lines(&cluster, subject, &arguments.selector).await, arguments.format.output) {
            // A watch outlasts a restart of the server.
            (Err(why), _) if round > 0 => writeln!(io::stderr(), "error: {why}")?,
            (Err(why), _) => return Err(why.into()),
            (Ok(lines), Output::Json) => {
                writeln!(screen, "{:#}", json!({"items": sorted(lines, arguments.sort_by)}))?
            }
            (Ok(lines), _) if lines.is_empty() && !arguments.watch => {
                writeln!(
                    io::stderr(),
                    "No GPUs are in use{}.",
                    namespace.map(|it| format!(" in namespace {it}")).unwrap_or_default()
                )?;
            }
            (Ok(lines), _) => {
                let between = if io::stdout().is_terminal() {
                    "\x1b[H\x1b[2J"
                } else if round > 0 {
                    "\n"
                } else {
                    ""
                };
                screen.extend(if arguments.watch { between } else { "" }.as_bytes());
                screen.extend(if lines.is_empty() { "No GPUs are in use." } else { "" }.as_bytes());
                write(
                    &mut screen,
                    subject,
                    namespace.is_none(),
                    &sorted(lines, arguments.sort_by),
                )?;
            }
        }
        io::stdout().write_all(&screen)?;
        if !arguments.watch {
            break;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

fn sorted(mut lines: Vec<Line>, column: Column) -> Vec<Line> {
    let key = |Line { row, .. }: &Line| match column {
        Column::Name => None,
        Column::Utilization => row.values.get(UTILIZATION).copied(),
        Column::Memory => row.values.get(MEMORY).copied(),
        Column::Power => row.values.get(POWER).copied(),
        Column::Queue => row.values.get(WAITING).copied().or(row.held),
        Column::Idle => Some(row.idle_gpus.into()),
        Column::Age => row.age_seconds,
    };
    lines.sort_by(|a, b| key(b).unwrap_or(-1.0).total_cmp(&key(a).unwrap_or(-1.0)));
    lines
}

fn write(
    out: &mut impl Write,
    subject: Subject,
    everywhere: bool,
    lines: &[Line],
) -> io::Result<()> {
    let (of_workloads, of_nodes) = (subject == Subject::Workloads, subject == Subject::Nodes);
    let has_gateways = lines.iter().any(|line| line.row.held.is_some() || line.row.asleep);
    let cells = |line @ Line { row, autoscalers, free_gpus, .. }: &Line| {
        let shown = |value: Option<&f64>, show: fn(f64) -> String| {
            value.map_or("-".into(), |value| show(*value))
        };
        let value = |metric: &str, show| shown(row.values.get(metric), show);
        let memory = |mib: f64| {
            if mib < 1024.0 { format!("{mib:.0}Mi") } else { format!("{:.1}Gi", mib / 1024.0) }
        };
        let count = |requests: f64| ((requests * 10.0).round() / 10.0).to_string();
        let name = if of_workloads {
            format!("{}/{}", row.kind.to_lowercase(), row.name)
        } else {
            row.name.clone()
        };
        let targets = autoscalers.as_ref().map_or("<unknown>".into(), |all| {
            if all.is_empty() { "-".into() } else { all.join("; ") }
        });
        let all = [
            ("NAMESPACE", everywhere && !of_nodes, row.namespace.clone()),
            ("NAME", true, name),
            ("REPLICAS", of_workloads, format!("{}/{}", row.serving, row.pods)),
            (if of_nodes { "ALLOCATED" } else { "GPUS" }, true, row.gpus.to_string()),
            ("FREE", of_nodes, free_gpus.map_or("-".into(), |free| free.to_string())),
            ("UTIL", true, value(UTILIZATION, |percent| format!("{percent:.0}%"))),
            ("MEMORY", true, value(MEMORY, memory)),
            ("POWER", true, value(POWER, |watts| format!("{watts:.0}W"))),
            ("RUNNING", !of_nodes, value("requests_running", count)),
            ("WAITING", !of_nodes, value(WAITING, count)),
            ("HELD", has_gateways, shown(row.held.as_ref(), count)),
            ("AGE", true, shown(row.age_seconds.as_ref(), |seconds| format!("{seconds:.0}s"))),
            ("TARGET", of_workloads, targets),
            ("NOTE", true, note(line)),
        ];
        all.into_iter()
            .filter(|(_, is_shown, _)| *is_shown)
            .map(|(title, _, cell)| (title, cell))
            .unzip()
    };
    let (headers, rows): (Vec<Vec<&str>>, Vec<Vec<String>>) = lines.iter().map(cells).unzip();
    table::write(out, headers.first().map_or(&[], Vec::as_slice), &rows)
}

fn note(Line { row, cordoned, .. }: &Line) -> String {
    let is_explained = |code: &Code| *code == Code::Pending && row.pending.is_some();
    let state = match &row.reason {
        Some(reason) if is_explained(&reason.code) => None,
        Some(reason) if reason.code == Code::NoGpu => Some("it holds no GPU".into()),
        Some(reason) => Some(reason.message.clone()),
        None if row.asleep => Some("asleep; a request wakes it".into()),
        None => (row.idle_gpus > 0).then(|| format!("{} of {} GPUs idle", row.idle_gpus, row.gpus)),
    };
    let pending = row.pending.as_ref().map(|why| format!("Pending: {why}"));
    let parts = [cordoned.then(|| "cordoned".into()), state, pending];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}

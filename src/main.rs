//! The `gpuscale` command: arguments and terminal output. The work is done in `crates/`.
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
mod agent;
mod autoscale;
mod connection;
#[cfg(feature = "demo")]
mod demo;
mod doctor;
mod expose;
mod gateway;
mod inspect;
mod migrate;
mod process;
mod prometheus;
mod replay;
mod report;
mod server;
mod table;
mod top;

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

/// Autoscaling for GPU workloads on Kubernetes
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  gpuscale autoscale deployment/chat -n llm
  gpuscale doctor -A
  gpuscale top workloads
  gpuscale report --prometheus http://localhost:9090
  gpuscale replay examples/trace.csv.gz"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch simulated GPU pods being scaled on a real, throwaway control plane
    #[cfg(feature = "demo")]
    Demo {
        #[arg(default_value = "hpa")]
        story: demo::Story,
    },
    /// Serve GPU metrics to HPAs through the custom metrics API
    Server(Box<server::Arguments>),
    /// Read this node's GPUs from NVML, and serve them under dcgm-exporter's names
    #[cfg(target_os = "linux")]
    Agent(agent::Arguments),
    /// Print a GpuAutoscaler that fits a workload, and what its pods lack
    Autoscale(autoscale::Arguments),
    /// Hold a workload's requests until a pod has room, and wake the workload from 0 replicas
    Gateway(Box<gateway::Arguments>),
    /// Print the manifests of a workload's gateway, and the one edit that puts it in the path
    Expose(expose::Arguments),
    /// Show what gpuscale makes of one exporter's or inference server's page, and what it drops
    Inspect(inspect::Arguments),
    /// Show the GPU use and the queues of pods, workloads or nodes
    Top(top::Arguments),
    /// Say why an autoscaler gets no value or cannot do its job, and how to mend it
    Doctor(doctor::Arguments),
    /// Turn HPAs of autoscaling/v2beta1 and v2beta2 into autoscaling/v2
    Migrate(migrate::Arguments),
    /// Compare gpuscale's policy with the usual autoscalers on a log of requests
    Replay(Box<replay::Arguments>),
    /// Show what the GPUs cost, what was idle and what would be saved, from Prometheus' history
    Report(Box<report::Arguments>),
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(gpuscale completion bash)")]
    Completion { shell: clap_complete::Shell },
    /// For the chart's `helm test` alone, since the image has no other program
    #[command(hide = true)]
    HelmTest {
        #[arg(value_parser = server::service)]
        service: gpuscale_server::Service,
        #[arg(long)]
        forwards: bool,
    },
}

fn main() -> ExitCode {
    let mut parser = Arguments::command();
    if std::env::args_os()
        .next()
        .is_some_and(|path| Path::new(&path).file_stem() == Some("kubectl-gpuscale".as_ref()))
    {
        parser = parser.bin_name("kubectl gpuscale");
    }
    match run(Arguments::from_arg_matches(&parser.get_matches())
        .unwrap_or_else(|error| error.exit())
        .command)
    {
        Ok(status) => status,
        // The reader has what it wanted, as with `| head`.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            if error.is::<process::WrongUsage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    // This fails only if a provider is installed already.
    let _ = gpuscale_server::crypto().install_default();
    // A pod with no CPU limit sees all cores of its node, and each thread costs memory.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
    let runtime = match command {
        #[cfg(target_os = "linux")]
        Command::Agent(_) => Builder::new_current_thread().enable_all().build()?,
        Command::Gateway(_) => Builder::new_current_thread().enable_all().build()?,
        Command::Report(_) => {
            Builder::new_current_thread().max_blocking_threads(threads).enable_all().build()?
        }
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build()?,
    };
    let outcome = runtime.block_on(async {
        match command {
            #[cfg(feature = "demo")]
            Command::Demo { story } => demo::run(story).await,
            Command::Server(arguments) => server::run(*arguments).await,
            #[cfg(target_os = "linux")]
            Command::Agent(arguments) => agent::run(arguments).await,
            Command::Gateway(arguments) => gateway::run(*arguments).await,
            Command::Autoscale(arguments) => autoscale::run(arguments).await,
            Command::Expose(arguments) => expose::run(arguments).await,
            Command::HelmTest { service, forwards } => server::self_test(service, forwards).await,
            Command::Inspect(arguments) => inspect::run(arguments).await,
            Command::Top(arguments) => top::run(arguments).await,
            Command::Doctor(arguments) => return doctor::run(arguments).await,
            Command::Migrate(arguments) => migrate::run(&arguments),
            Command::Replay(arguments) => replay::run(&arguments),
            Command::Report(arguments) => report::run(*arguments).await,
            Command::Completion { shell } => {
                // The generator would panic at a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "gpuscale", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    });
    runtime.shutdown_background();
    outcome
}

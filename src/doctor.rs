//! `gpuscale doctor`.

use std::io::Write;
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use gpuscale_ops::doctor::{Check, Section, Status, examine};
use serde_json::json;

use crate::connection::Place;
use crate::table::{Format, Output};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if a link is broken, and 0 with only warnings.

Examples:
  gpuscale doctor -n chat inference    # one autoscaler
  gpuscale doctor -A                   # all of them
  gpuscale doctor                      # before installing: what the cluster has, and which values file fits")]
pub struct Arguments {
    /// An HPA or a GpuAutoscaler [default: all]
    name: Option<String>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let sections = examine(&arguments.place.connect().await?, arguments.name.as_deref()).await?;
    let count = |status: Status| {
        sections.iter().flat_map(|it| &it.checks).filter(|it| it.status == status).count()
    };
    let [broken, warnings, skipped] = [Status::Broken, Status::Warning, Status::Skipped].map(count);
    let mut out = anstream::stdout().lock();
    let written = match arguments.format.output {
        Output::Json => writeln!(out, "{:#}", json!({"sections": sections})),
        Output::Table => {
            let summary = format!("broken: {broken}, warnings: {warnings}, skipped: {skipped}");
            sections
                .iter()
                .try_for_each(|section| write(&mut out, section))
                .and_then(|()| writeln!(out, "{summary}"))
        }
    };
    // A reader that has left does not make a broken link whole.
    if broken > 0 { Ok(ExitCode::FAILURE) } else { Ok(written.map(|()| ExitCode::SUCCESS)?) }
}

fn write(
    out: &mut impl Write,
    Section { namespace, name, checks }: &Section,
) -> std::io::Result<()> {
    let (bold, place) = (Style::new().bold(), if namespace.is_empty() { "" } else { " in " });
    writeln!(out, "{bold}{name}{place}{namespace}{bold:#}")?;
    for Check { link, status, message, fix, .. } in checks {
        let (word, style) = match status {
            Status::Ok => ("ok", AnsiColor::Green.on_default()),
            Status::Skipped => ("skipped", Style::new().dimmed()),
            Status::Warning => ("warning", AnsiColor::Yellow.on_default()),
            Status::Broken => ("BROKEN", AnsiColor::Red.on_default().bold()),
        };
        writeln!(out, "  {style}{word:8}{style:#} {link:11} {message}")?;
        // A here-document works only if its end is not indented.
        let indent = if fix.contains("<<EOF") { 0 } else { 25 };
        fix.lines().try_for_each(|line| writeln!(out, "{:indent$}{line}", ""))?;
    }
    writeln!(out)
}

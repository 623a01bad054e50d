//! `gpuscale inspect`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Context;
use gpuscale_core::parse::{NAMED_LIMIT, Page};
use gpuscale_core::query::{PodReport, Report};
use gpuscale_core::text::excerpt;
use gpuscale_server::{Fetcher, address};
use serde_json::json;

use crate::process::{WrongUsage, page_url, read_input};
use crate::table::{self, Format, Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscale inspect examples/dcgm-exporter.prom
  gpuscale inspect http://localhost:9400/metrics -o json
  kubectl get --raw /api/v1/namespaces/NS/pods/POD:9400/proxy/metrics | gpuscale inspect -")]
pub struct Arguments {
    /// The page: a file, an http(s) URL, or - for standard input
    #[arg(value_name = "FILE|URL|-")]
    page: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let page = match arguments.page.to_str() {
        Some(text) if text.contains("://") => {
            let url = page_url(text).map_err(WrongUsage)?;
            Fetcher::for_named(std::slice::from_ref(&url))?
                .page(&url)
                .await
                .with_context(|| address(&url))?
        }
        _ => read_input(&arguments.page, NAMED_LIMIT, |bytes| Page::read(bytes, NAMED_LIMIT))?,
    };
    let Report { pods, warnings } = page.into();
    let mut out = BufWriter::new(io::stdout().lock());
    match arguments.format.output {
        Output::Json => {
            let pod = |it: &PodReport| json!({"namespace": it.namespace, "pod": it.pod, "metrics": it.metrics});
            writeln!(
                out,
                "{:#}",
                json!({"pods": pods.iter().map(pod).collect::<Vec<_>>(), "warnings": warnings})
            )?;
        }
        Output::Table => {
            let mut rows = Vec::new();
            for PodReport { namespace, pod, metrics } in &pods {
                let row = |metric: &str, value: String| {
                    [excerpt(namespace), excerpt(pod), metric.to_owned(), value]
                };
                rows.extend(metrics.iter().map(|(metric, value)| row(metric, value.to_string())));
                rows.extend(metrics.is_empty().then(|| row("<none>", String::new())));
            }
            table::write(&mut out, &["NAMESPACE", "POD", "METRIC", "VALUE"], &rows)?;
            for (index, warning) in warnings.iter().enumerate() {
                writeln!(out, "{}warning: {warning}", if index == 0 { "\n" } else { "" })?;
            }
        }
    }
    Ok(out.flush()?)
}

//! `gpuscale migrate`.

use std::io::{self, Write};
use std::path::PathBuf;

use gpuscale_ops::migrate::{Migration, SIZE_LIMIT, migrate};

use crate::process::read_input;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuscale migrate old-hpa.yaml > hpa.yaml
  helm template my-chart | gpuscale migrate - | kubectl apply -f -")]
pub struct Arguments {
    /// YAML or JSON, or - for standard input
    #[arg(value_name = "FILE|-")]
    manifests: PathBuf,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Migration { text, has_changed, mut notes } =
        read_input(&arguments.manifests, SIZE_LIMIT, migrate)?;
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()?;
    if !has_changed {
        notes.push("There is no HPA of autoscaling/v2beta1 or v2beta2, so nothing changed.".into());
    }
    Ok(writeln!(io::stderr(), "{}", notes.join("\n"))?)
}

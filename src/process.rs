//! What the commands share as processes: logs, signals, input, and arguments that are wrong.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuscale_server::Url;
use strum::VariantNames;
use tracing_subscriber::EnvFilter;

/// An error in the arguments that shows only after they are parsed. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(pub String);

/// Logs go to stderr: text on a terminal, and one JSON object a line elsewhere. `RUST_LOG` sets the
/// level.
pub fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    if std::io::stderr().is_terminal() {
        logs.init()
    } else {
        logs.json().flatten_event(true).init()
    }
}

/// Completes on Ctrl-C or SIGTERM. Both are caught from this call on, not from the first poll.
#[cfg(unix)]
pub fn told_to_stop() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
pub fn told_to_stop() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}

/// A parser for durations such as `15s`, within these bounds in seconds.
pub fn duration_within(least: f64, most: f64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let duration =
            text.parse::<jiff::SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
        let within = duration.filter(|duration| (least..=most).contains(&duration.as_secs_f64()));
        within.ok_or_else(|| format!("expected a duration from {least}s to {most}s, with its unit"))
    }
}

/// It becomes part of URLs, selectors and labels.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let is_end = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_name = text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|it| is_end(it) || it == '-' || it == '.');
    is_name.then(|| text.to_owned()).ok_or("expected an object's name of at most 63 characters")
}

pub fn http_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(url.ok_or("expected a URL such as http://HOST:PORT")?)
}

/// An exporter's URL. With no path, the usual one is meant.
pub fn page_url(text: &str) -> Result<Url, String> {
    let mut url = http_url(text)?;
    if text.matches('/').count() == 2 {
        url.set_path("/metrics");
    }
    Ok(url)
}

/// Reads a file, or standard input for `-`, and names it in any error.
pub fn read_input<T, E>(
    path: &Path,
    limit: usize,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> anyhow::Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let (is_file, too_large) =
        (path != Path::new("-"), format!("it is larger than the limit of {} MiB", limit >> 20));
    let read = || {
        let file = is_file.then(|| File::open(path)).transpose()?;
        ensure!(
            file.as_ref()
                .and_then(|it| it.metadata().ok())
                .is_none_or(|it| it.len() <= limit as u64),
            too_large
        );
        let input: Box<dyn Read> = file.map_or(Box::new(std::io::stdin()), |file| Box::new(file));
        let mut bytes = Vec::new();
        input.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= limit, too_large);
        anyhow::Ok(bytes)
    };
    let name = || if is_file { path.display().to_string() } else { "standard input".into() };
    parse(&read().with_context(name)?).with_context(name)
}

/// A parser for the names of an enum's variants.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS.iter().copied()).try_map(|name| name.parse())
}

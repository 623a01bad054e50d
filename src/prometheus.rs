//! The flags that say how to reach a Prometheus. Each command has its own `--prometheus`.

use std::path::PathBuf;

use gpuscale_promapi::Settings;
use http::{HeaderName, HeaderValue};
use reqwest::Url;

#[derive(clap::Args)]
pub struct Access {
    /// A bearer token for it. The file is read anew for each query
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    prometheus_token_file: Option<PathBuf>,
    /// Its CA, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    prometheus_ca_file: Option<PathBuf>,
    /// Label matchers for its GPU series, such as job="dcgm-exporter". Without, any pod that it
    /// scrapes can fake them
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    prometheus_gpu_matchers: Option<String>,
    /// Label matchers for all its series, such as cluster="prod" in a store of several clusters
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    prometheus_matchers: Option<String>,
    /// A header for each query, such as "X-Scope-OrgID: team"
    #[arg(long, value_name = "NAME: VALUE", requires = "prometheus", value_parser = header)]
    prometheus_header: Vec<(HeaderName, HeaderValue)>,
}

impl Access {
    pub fn to(self, url: Url) -> Settings {
        Settings {
            url,
            token_file: self.prometheus_token_file,
            ca_file: self.prometheus_ca_file,
            headers: self.prometheus_header.into_iter().collect(),
            matchers: self.prometheus_matchers.unwrap_or_default(),
            gpu_matchers: self.prometheus_gpu_matchers.unwrap_or_default(),
        }
    }
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parse =
        |(name, value): (&str, &str)| Some((name.parse().ok()?, value.trim().parse().ok()?));
    text.split_once(':').and_then(parse).ok_or("expected NAME: VALUE, on one line")
}

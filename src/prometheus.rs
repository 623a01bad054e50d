//! The flags that say how to reach a Prometheus. Each command has its own `--prometheus`.

use std::path::PathBuf;

use gpuscale_promapi::{Settings, header};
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
    /// Label matchers for its GPU series, such as job="dcgm-exporter". Without, the server
    /// believes only the exporters that it finds in the cluster
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    prometheus_gpu_matchers: Option<String>,
    /// Label matchers for all its series, such as cluster="prod" in a store of several clusters
    #[arg(long, value_name = "MATCHERS", requires = "prometheus")]
    prometheus_matchers: Option<String>,
    /// A header for each query, such as "X-Scope-OrgID: team"
    #[arg(long, value_name = "NAME: VALUE", requires = "prometheus", value_parser = header)]
    prometheus_header: Vec<(HeaderName, HeaderValue)>,
    /// The same from a file, one on each line, so that they show in no list of processes
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    prometheus_header_file: Option<PathBuf>,
}

impl Access {
    pub fn to(self, url: Url) -> Settings {
        Settings {
            url,
            token_file: self.prometheus_token_file,
            ca_file: self.prometheus_ca_file,
            headers: self.prometheus_header.into_iter().collect(),
            header_file: self.prometheus_header_file,
            matchers: self.prometheus_matchers.unwrap_or_default(),
            gpu_matchers: self.prometheus_gpu_matchers.unwrap_or_default(),
        }
    }
}

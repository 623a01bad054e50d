//! What the administrator says about the sources.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

pub struct SourceSettings {
    pub exporters: Vec<Url>,
    pub prometheus: Option<PrometheusSettings>,
    /// Whether pods in the cluster may be contacted.
    pub direct_reads: bool,
    /// The kubelet's folder on the nodes, where it is not a usual one.
    pub kubelet_root: Option<PathBuf>,
    pub read_interval: Duration,
}

pub struct PrometheusSettings {
    /// What comes before `/api/v1`.
    pub url: Url,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// PromQL label matchers that the GPU series must pass, or "".
    pub gpu_matchers: String,
}

//! Where a pod's engine may have its page, and under which names (see "Sources" in docs/security.md).

use std::net::IpAddr;

use crate::catalog::engine::Role;
use crate::parse::Pattern;

const PORT: &str = "gpuscale.dev/port";
const PATH: &str = "gpuscale.dev/path";
/// KServe's name the model server's page, where Prometheus' may name a proxy's.
const LIKELY_PORTS: [&str; 2] = ["prometheus.kserve.io/port", "prometheus.io/port"];
const LIKELY_PATHS: [&str; 2] = ["prometheus.kserve.io/path", "prometheus.io/path"];
const ISTIOS_PORT: &str = "http-envoy-prom";
const ISTIOS_PATH: &str = "/stats/prometheus";
const SERIES: [(&str, Role); 4] = [
    ("gpuscale.dev/requests-running", Role::Running),
    ("gpuscale.dev/requests-waiting", Role::Waiting),
    ("gpuscale.dev/requests-in-flight", Role::InFlight),
    ("gpuscale.dev/kv-cache-utilization", Role::KvCache),
];
/// Most engines', NIM's, trtllm-serve's, and where some in Python redirect the first to.
const USUAL_PATHS: [&str; 4] = ["/metrics", "/v1/metrics", "/prometheus/metrics", "/metrics/"];
/// What an engine's image, container or command has in its name.
const ENGINE_WORDS: [&str; 17] = [
    "vllm",
    "sglang",
    "text-generation-inference",
    "text-embeddings-inference",
    "tritonserver",
    "trtllm",
    "tensorrt",
    "llama.cpp",
    "llama-cpp",
    "llama-server",
    "/nim/",
    "lmdeploy",
    "ai-dynamo",
    "bentoml",
    "openvino",
    "mlserver",
    "kserve-container",
];
const PORT_LIMIT: usize = 8;
/// Not `_count`, since gauges have that too, as Triton's `nv_inference_pending_request_count`.
const COUNTER_ENDINGS: [&str; 3] = ["_total", "_sum", "_bucket"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScrapeTarget {
    pub ip: Option<IpAddr>,
    pub host_network: bool,
    /// Whether a container's image, name or command passes `is_engines_name`.
    pub names_engine: bool,
    /// The declared TCP ports, each with its name.
    pub ports: Vec<(String, u16)>,
    /// Those for which `is_annotation` holds.
    pub annotations: Vec<(String, String)>,
}

pub struct PortToTry<'a> {
    pub port: u16,
    /// The likeliest first.
    pub paths: Vec<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScrapeTargetError {
    #[error("the pod has no IP address")]
    NoAddress,
    #[error("the pod declares no port; declare its server's, or annotate it with {PORT}")]
    NoPort,
    #[error(
        "the annotation {PORT} is neither a number nor a declared port's name; on the host's \
         network it must be declared"
    )]
    BadPort,
    #[error("the annotation {0} is not a series such as name or name{{label=\"value\"}}")]
    BadSeries(&'static str),
}

impl ScrapeTarget {
    pub fn is_annotation(key: &str) -> bool {
        [[PORT, PATH], LIKELY_PORTS, LIKELY_PATHS].as_flattened().contains(&key)
            || SERIES.iter().any(|(known, _)| *known == key)
    }

    /// Whether this annotation, which stands for a gauge, names what is by convention a counter.
    pub fn takes_counter_for_gauge(key: &str, series: &str) -> bool {
        let name = series.split('{').next().unwrap_or_default().trim();
        SERIES.iter().any(|(known, _)| *known == key)
            && COUNTER_ENDINGS.iter().any(|ending| name.ends_with(ending))
    }

    pub fn is_engines_name(name: &str) -> bool {
        ENGINE_WORDS.iter().any(|word| name.contains(word))
    }

    /// Prometheus' annotations are no such sign, since any app may have them.
    pub fn has_sign_of_engine(&self) -> bool {
        self.names_engine
            || self.annotations.iter().any(|(key, _)| !key.starts_with("prometheus.io/"))
    }

    /// At least one, the likeliest first.
    pub fn ports_to_try(&self) -> Result<Vec<PortToTry<'_>>, ScrapeTargetError> {
        let ports = match self.annotation(PORT) {
            Some(text) => vec![self.port(text).ok_or(ScrapeTargetError::BadPort)?],
            None => self.likely_ports(),
        };
        if ports.is_empty() {
            return Err(ScrapeTargetError::NoPort);
        }
        Ok(ports.into_iter().map(|port| PortToTry { port, paths: self.paths(port) }).collect())
    }

    /// The series that the annotations name. With none, the engine must be a known one.
    pub fn patterns(&self) -> Result<Vec<Pattern>, ScrapeTargetError> {
        let mut patterns = Vec::new();
        for (key, role) in SERIES {
            if let Some(text) = self.annotation(key) {
                let pattern = Pattern::annotated(role, text);
                patterns.push(pattern.ok_or(ScrapeTargetError::BadSeries(key))?);
            }
        }
        Ok(patterns)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.iter().find(|(known, _)| known == key).map(|(_, value)| value.trim())
    }

    /// By number or name. On the host's network an undeclared port could be another program's.
    fn port(&self, text: &str) -> Option<u16> {
        let number = text.parse().ok().filter(|port| *port > 0);
        let is_meant = |(name, port): &&(String, u16)| {
            (name == text && !name.is_empty()) || Some(*port) == number
        };
        match self.ports.iter().find(is_meant) {
            Some((_, declared)) => Some(*declared),
            None if self.host_network => None,
            None => number,
        }
    }

    fn likely_ports(&self) -> Vec<u16> {
        let mut declared: Vec<&(String, u16)> = self.ports.iter().collect();
        declared.sort_by_key(|(name, _)| !name.contains("metrics"));
        let annotated = LIKELY_PORTS.iter().filter_map(|key| self.port(self.annotation(key)?));
        let mut ports = Vec::new();
        for port in annotated.chain(declared.into_iter().map(|(_, port)| *port)) {
            if ports.len() < PORT_LIMIT && !ports.contains(&port) {
                ports.push(port);
            }
        }
        ports
    }

    fn paths(&self, port: u16) -> Vec<&str> {
        if let Some(path) = self.annotation(PATH) {
            return vec![path];
        }
        if self.port(ISTIOS_PORT) == Some(port) {
            return vec![ISTIOS_PATH];
        }
        let mut paths = Vec::new();
        for path in LIKELY_PATHS.iter().filter_map(|key| self.annotation(key)).chain(USUAL_PATHS) {
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        paths
    }
}

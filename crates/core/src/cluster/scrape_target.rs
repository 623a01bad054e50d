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
/// Of ZooKeeper, etcd, MySQL, NATS, PostgreSQL, AMQP, Redis, Cassandra, Kafka, memcached, Redis'
/// Sentinel and MongoDB. They log an HTTP request as an error, and Redis as an attack.
const PORTS_OF_STORES: [u16; 12] =
    [2181, 2379, 3306, 4222, 5432, 5672, 6379, 9042, 9092, 11211, 26379, 27017];
const PORT_LIMIT: usize = 8;
/// Not `_count`, since gauges have that too, as Triton's `nv_inference_pending_request_count`.
const COUNTER_ENDINGS: [&str; 3] = ["_total", "_sum", "_bucket"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScrapeTarget {
    pub ip: Option<IpAddr>,
    pub host_network: bool,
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

    /// Whether an annotation, or a port's name, says that it has a page.
    pub fn is_marked(&self) -> bool {
        !self.annotations.is_empty() || self.ports.iter().any(|(name, _)| name.contains("metrics"))
    }

    /// Whether it declares the usual port of a database or a message broker.
    pub fn is_of_store(&self) -> bool {
        self.ports.iter().any(|(_, port)| PORTS_OF_STORES.contains(port))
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

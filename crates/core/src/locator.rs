//! Where a pod's inference server may have its page, and under which names (trust rule 3).

use std::net::IpAddr;

use crate::engine::{ANNOTATED, Pattern, Role};

const PORT: &str = "gpuscale.dev/port";
const PATH: &str = "gpuscale.dev/path";
const PROMETHEUS_PORT: &str = "prometheus.io/port";
const PROMETHEUS_PATH: &str = "prometheus.io/path";
const SERIES: [(&str, Role); 4] = [
    ("gpuscale.dev/requests-running", Role::Running),
    ("gpuscale.dev/requests-waiting", Role::Waiting),
    ("gpuscale.dev/requests-in-flight", Role::InFlight),
    ("gpuscale.dev/kv-cache-utilization", Role::KvCache),
];
/// Most servers', NIM's, trtllm-serve's, and where some Python servers redirect the first to.
const USUAL_PATHS: [&str; 4] = ["/metrics", "/v1/metrics", "/prometheus/metrics", "/metrics/"];
const PORT_LIMIT: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Locator {
    pub ip: Option<IpAddr>,
    pub host_network: bool,
    /// The declared TCP ports, each with its name.
    pub ports: Vec<(String, u16)>,
    /// Those for which `is_annotation` holds.
    pub annotations: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LocatorError {
    #[error("the pod has no IP address")]
    NoAddress,
    #[error("the pod declares no port; declare its server's, or annotate it with {PORT}")]
    NoPort,
    #[error(
        "the annotation {PORT} is neither a number nor a declared port's name; on the host's network it must be declared"
    )]
    BadPort,
    #[error("the annotation {0} is not a series such as name or name{{label=\"value\"}}")]
    BadSeries(&'static str),
}

impl Locator {
    pub fn is_annotation(key: &str) -> bool {
        [PORT, PATH, PROMETHEUS_PORT, PROMETHEUS_PATH].contains(&key)
            || SERIES.iter().any(|(it, _)| *it == key)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.iter().find(|(it, _)| it == key).map(|(_, value)| value.trim())
    }

    /// On the host's network an undeclared port could be another program's.
    fn port(&self, text: &str) -> Option<u16> {
        let number = text.parse().ok().filter(|port| *port > 0);
        let declared = self
            .ports
            .iter()
            .find(|(name, port)| (name == text && !name.is_empty()) || Some(*port) == number);
        declared.map(|(_, port)| *port).or(number.filter(|_| !self.host_network))
    }

    /// The ports to try, the likeliest first, each with its paths.
    pub fn places(&self) -> Result<Vec<(u16, Vec<&str>)>, LocatorError> {
        let paths = || match self.annotation(PATH) {
            Some(path) => vec![path],
            None => {
                let annotated = self.annotation(PROMETHEUS_PATH);
                annotated
                    .into_iter()
                    .chain(USUAL_PATHS.into_iter().filter(|path| Some(*path) != annotated))
                    .collect()
            }
        };
        if let Some(port) = self.annotation(PORT) {
            return Ok(vec![(self.port(port).ok_or(LocatorError::BadPort)?, paths())]);
        }
        let mut declared: Vec<&(String, u16)> = self.ports.iter().collect();
        declared.sort_by_key(|(name, _)| !name.contains("metrics"));
        let annotated = self.annotation(PROMETHEUS_PORT).and_then(|port| self.port(port));
        let mut places: Vec<(u16, Vec<&str>)> = Vec::new();
        for port in annotated.into_iter().chain(declared.into_iter().map(|(_, port)| *port)) {
            if places.len() < PORT_LIMIT && places.iter().all(|(other, _)| *other != port) {
                places.push((port, paths()));
            }
        }
        if places.is_empty() { Err(LocatorError::NoPort) } else { Ok(places) }
    }

    /// The series that the annotations name. With none, the server must be a known one.
    pub fn patterns(&self) -> Result<Vec<Pattern>, LocatorError> {
        let pattern = |(key, role): &(&'static str, Role)| {
            Some(
                Pattern::new(0, ANNOTATED, *role, self.annotation(key)?)
                    .ok_or(LocatorError::BadSeries(key)),
            )
        };
        SERIES.iter().filter_map(pattern).collect()
    }
}

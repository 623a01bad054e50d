//! The ports of a gateway's pods. They are what its Services' `targetPort`s already say, so that only
//! their selectors change.

use gpuscale_api::gateway::{PORT_NAME, USUAL_PORT};
use serde_json::Value;

use crate::cluster::{items, text};

/// For the ports that the Service knows by name.
const FIRST_FREE: u64 = 8000;
/// By `appProtocol`, or by how a port's name begins.
const NOT_PLAIN_HTTP: [&str; 4] = ["https", "tls", "kubernetes.io/wss", "wss"];

pub struct Ports {
    pub served: Vec<Served>,
    pub admin: u64,
}

pub struct Served {
    pub number: u64,
    /// Where the Service goes by it.
    pub name: Option<String>,
}

impl Served {
    /// On the workload's pods.
    pub fn target(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.number.to_string())
    }
}

impl Ports {
    /// Or what about a Service stands in the way.
    pub fn of(services: &[&Value]) -> Result<Self, String> {
        let mut ports = Vec::new();
        for service in services {
            let name = text(&service["metadata"]["name"]);
            let own = items(&service["spec"]["ports"]);
            own.iter().try_for_each(check).map_err(|why| format!("Service {name} {why}"))?;
            ports.extend(own);
        }
        let mut taken = Vec::from_iter(ports.iter().filter_map(|port| port["targetPort"].as_u64()));
        let mut take_free = |from: u64| {
            let free = (from..).find(|number| !taken.contains(number)).unwrap_or(from);
            taken.push(free);
            free
        };
        let mut served: Vec<Served> = Vec::new();
        for target in ports.iter().map(|port| &port["targetPort"]) {
            let port = match target.as_u64() {
                Some(number) => Served { number, name: None },
                None => Served { number: take_free(FIRST_FREE), name: Some(text(target).into()) },
            };
            if !served.iter().any(|other| other.target() == port.target()) {
                served.push(port);
            }
        }
        Ok(Self { served, admin: take_free(USUAL_PORT.into()) })
    }
}

/// Of a Service that selects the gateway: whether it is there to scrape the gateway's own page.
pub fn is_only_for_page(service: &Value) -> bool {
    let [port] = items(&service["spec"]["ports"]) else { return false };
    port["targetPort"] == PORT_NAME || port["targetPort"] == USUAL_PORT
}

fn check(port: &Value) -> Result<(), String> {
    let by_name = text(&port["name"]).split('-').next().unwrap_or_default();
    let protocol = port["appProtocol"].as_str().unwrap_or(by_name).to_lowercase();
    let why = if port["protocol"] != "TCP" {
        format!("is {}", text(&port["protocol"]))
    } else if NOT_PLAIN_HTTP.contains(&protocol.as_str()) {
        format!("is {protocol}")
    } else if port["targetPort"] == PORT_NAME {
        return Err(format!(
            "has a targetPort named {PORT_NAME}, as the gateway's own port is; use its number"
        ));
    } else {
        return Ok(());
    };
    Err(format!(
        "has a port {} that {why}, and the gateway carries only HTTP without TLS; move that port to another Service",
        port["port"]
    ))
}

//! Which requests are work for a GPU. The others take no slot, and most neither wake the workload
//! nor keep it awake.

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, UPGRADE, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Request, Version};

/// Where OpenAI's, Anthropic's and Azure's clients put their keys.
pub static CREDENTIALS: [HeaderName; 3] =
    [AUTHORIZATION, HeaderName::from_static("x-api-key"), HeaderName::from_static("api-key")];
pub const GRPC_WATCH: &str = "/grpc.health.v1.Health/Watch";
/// A `*` stands for anything.
const HEALTH_PATHS: [&str; 16] = [
    "/health",
    "/healthz",
    "/health_generate",
    "/livez",
    "/ready",
    "/readyz",
    "/ping",
    "/v1/health",
    "/v1/health/*",
    "/v2/health/*",
    "/v2/models/*/ready",
    "/grpc.health.v1.Health/Check",
    GRPC_WATCH,
    "/inference.GRPCInferenceService/ServerLive",
    "/inference.GRPCInferenceService/ServerReady",
    "/inference.GRPCInferenceService/ModelReady",
];
const POLLED_PATHS: [&str; 9] = [
    "/metrics",
    "/v1/metrics",
    "/v1/models",
    "/models",
    "/api/tags",
    "/api/ps",
    "/api/version",
    "/version",
    "/props",
];
/// These ask for any path, mostly for `/`. Some have their name behind a browser's.
const HEALTH_CHECKERS: [&str; 21] = [
    "kube-probe/",
    "GoogleHC/",
    "ELB-HealthChecker/",
    "Envoy/HC",
    "Consul Health Check",
    "Edge Health Probe",
    "Amazon-Route53-Health-Check",
    "Cloudflare-Healthchecks",
    "Cloudflare-Traffic-Manager",
    "GoogleStackdriverMonitoring-UptimeChecks",
    "Blackbox Exporter/",
    "Blackbox-Exporter/",
    "Uptime-Kuma/",
    "UptimeRobot/",
    "Gatus/",
    "Pingdom",
    "StatusCake",
    "Site24x7",
    "Better Uptime Bot",
    "Datadog/Synthetics",
    "check_http/",
];
/// The server's search for an engine comes here through any proxy that it tries.
pub const OWN_AGENT: &str = concat!("gpuscale/", env!("CARGO_PKG_VERSION"));
/// What a page is made of.
const FILE_ENDINGS: [&str; 11] =
    ["css", "js", "mjs", "map", "wasm", "ico", "svg", "woff", "woff2", "ttf", "webmanifest"];
/// An image may well be generated, unless its path has one of these parts.
const IMAGE_PLACES: [&str; 4] = ["/static/", "/assets/", "icon", "logo"];
const IMAGE_ENDINGS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Work,
    /// A browser's request for the engine's own page. It wakes the workload, and keeps it awake.
    Page,
    /// One of that page's files.
    File,
    /// A scrape, or a list of models.
    Poll,
    HealthCheck,
}

pub fn usual_passive_paths() -> impl Iterator<Item = &'static str> + Clone {
    HEALTH_PATHS.into_iter().chain(POLLED_PATHS)
}

/// Of a request in a proxy's log. A log does not say which are gRPC, so the path must.
pub fn is_passive_by_default(method: &str, target: &str, agent: &str) -> bool {
    let (path, query) = target.split_once('?').map_or((target, None), |(a, b)| (a, Some(b)));
    let is_read = matches!(method, "GET" | "HEAD");
    let names_a_service = || path.split('/').nth(1).is_some_and(|first| first.contains('.'));
    let look = Look { method, path, has_query: query.is_some(), agent, wants_page: false };
    (is_read || names_a_service()) && look.kind(usual_passive_paths()) != Kind::Work
}

/// A read, or a gRPC call: the requests that may only look at the engine.
struct Look<'a> {
    method: &'a str,
    path: &'a str,
    has_query: bool,
    agent: &'a str,
    wants_page: bool,
}

impl Kind {
    pub fn of(request: &Request<()>, passive_paths: &[String]) -> Self {
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        if !(is_read || is_grpc(request)) || request.headers().contains_key(UPGRADE) {
            return Self::Work;
        }
        let header = |name| request.headers().get(name).and_then(|it| it.to_str().ok());
        let look = Look {
            method: request.method().as_str(),
            path: request.uri().path(),
            has_query: request.uri().query().is_some(),
            agent: header(USER_AGENT).unwrap_or_default(),
            wants_page: header(ACCEPT).is_some_and(|it| it.starts_with("text/html")),
        };
        look.kind(passive_paths.iter().map(String::as_str))
    }
}

impl Look<'_> {
    fn kind<'p>(&self, mut passive_paths: impl Iterator<Item = &'p str> + Clone) -> Kind {
        let Self { method, path, has_query, agent, wants_page } = *self;
        if passive_paths.clone().any(|pattern| matches(pattern, path)) {
            let is_check = HEALTH_PATHS.iter().any(|pattern| matches(pattern, path));
            return if is_check { Kind::HealthCheck } else { Kind::Poll };
        }
        let is_checker =
            agent.starts_with("gpuscale/") || HEALTH_CHECKERS.iter().any(|it| agent.contains(it));
        let is_page = !has_query && (path == "/" || path.ends_with(".html"));
        if !matches!(method, "GET" | "HEAD") {
            Kind::Work
        } else if is_checker || (method == "HEAD" && path == "/") {
            Kind::HealthCheck
        } else if passive_paths.all(str::is_empty) {
            Kind::Work
        } else if is_file(path, has_query) {
            Kind::File
        } else if is_page && wants_page {
            Kind::Page
        } else {
            Kind::Work
        }
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => path.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == path,
    }
}

fn is_file(path: &str, has_query: bool) -> bool {
    let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending);
    FILE_ENDINGS.contains(&ending)
        || (IMAGE_ENDINGS.contains(&ending)
            && !has_query
            && IMAGE_PLACES.iter().any(|it| path.contains(it)))
        || ["/robots.txt", "/manifest.json"].contains(&path)
}

/// gRPC-Web's types begin alike, and it is plain HTTP.
pub fn is_grpc(request: &Request<()>) -> bool {
    let kind = || request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    request.version() == Version::HTTP_2
        && matches!(kind().strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

//! A starting pod's own HTTP checks. The kubelet runs them every 10 s by default, so it calls a pod
//! Ready some 6 s after the pod could have served.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use gpuscale_mirror::pod::{address, condition, holds, lasting_containers, start_of};
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use k8s_openapi::api::core::v1::{Pod, PodSpec, Probe};
use tokio::time::{sleep, timeout};

use super::ports::number_of;
use crate::switchboard::Switchboard;
use crate::upstream::Backend;
use crate::wire::Head;
use crate::wire::http1::Connection;

/// While requests wait, and after it has passed.
const PERIOD: Duration = Duration::from_millis(100);
const PERIOD_WHEN_FIT: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct Checks {
    all: Vec<Check>,
    /// When its last container started, in milliseconds since the epoch.
    started: i64,
}

#[derive(Clone, PartialEq)]
struct Check {
    address: SocketAddr,
    path: Uri,
    headers: HeaderMap,
    delay: Duration,
    limit: Duration,
}

impl Checks {
    /// `None` where only the kubelet can tell, and for a pod that has been Ready and no longer is.
    pub fn of(pod: &Pod) -> Option<Self> {
        let (spec, status) = pod.spec.as_ref().zip(pod.status.as_ref())?;
        let starts = lasting_containers(spec).map(|container| start_of(container, status));
        let started = starts.collect::<Option<Vec<i64>>>()?.into_iter().max()?;
        let changed = condition(status, "Ready").and_then(|it| it.last_transition_time.as_ref());
        let has_been_ready = changed.is_some_and(|time| time.0.as_millisecond() > started);
        let has_gates = spec.readiness_gates.iter().flatten().next().is_some();
        if has_gates || has_been_ready || holds(status, "ContainersReady") {
            return None;
        }
        let ip = address(pod)?;
        let probes = lasting_containers(spec)
            .flat_map(|it| it.startup_probe.iter().chain(&it.readiness_probe));
        let all: Vec<Check> =
            probes.map(|probe| Check::of(probe, spec, ip)).collect::<Option<_>>()?;
        (!all.is_empty()).then_some(Self { all, started })
    }

    /// Until it is dropped.
    pub async fn run(self, board: Arc<Switchboard>, backend: Arc<Backend>) {
        sleep(self.remaining_delay()).await;
        let mut is_fit = false;
        loop {
            if !is_fit {
                board.until_holding(|_| true).await;
            }
            is_fit = self.pass().await;
            board.set_fit(&backend, is_fit);
            sleep(if is_fit { PERIOD_WHEN_FIT } else { PERIOD }).await;
        }
    }

    /// A check may pass before the model is loaded, and its delay is then all that guards the pod.
    fn remaining_delay(&self) -> Duration {
        let running_for = (jiff::Timestamp::now().as_millisecond() - self.started).max(0);
        let delay = self.all.iter().map(|check| check.delay).max().unwrap_or_default();
        delay.saturating_sub(Duration::from_millis(running_for.unsigned_abs()))
    }

    async fn pass(&self) -> bool {
        for check in &self.all {
            if timeout(check.limit, check.passes()).await != Ok(Some(true)) {
                return false;
            }
        }
        true
    }
}

impl Check {
    /// `None` unless it is plain HTTP to the pod itself, and one success is enough.
    fn of(probe: &Probe, spec: &PodSpec, ip: IpAddr) -> Option<Self> {
        let get = probe.http_get.as_ref()?;
        let is_plain = get.scheme.as_deref().is_none_or(|it| it == "HTTP")
            && get.host.as_deref().is_none_or(str::is_empty)
            && probe.success_threshold.unwrap_or(1) <= 1;
        let address = SocketAddr::new(ip, number_of(&get.port, spec)?);
        let mut headers = HeaderMap::new();
        for header in get.http_headers.iter().flatten() {
            headers.append(HeaderName::try_from(&header.name).ok()?, header.value.parse().ok()?);
        }
        headers.entry(HOST).or_insert(address.to_string().parse().ok()?);
        // Servers keep this agent out of their logs, and sidecars let it pass.
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("kube-probe/gpuscale"));
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        let path = get.path.as_deref().unwrap_or_default().trim_start_matches('/');
        let seconds =
            |figure: Option<i32>| Duration::from_secs(figure.unwrap_or(0).unsigned_abs().into());
        is_plain.then_some(Self {
            address,
            path: format!("/{path}").parse().ok()?,
            headers,
            delay: seconds(probe.initial_delay_seconds),
            limit: seconds(probe.timeout_seconds).max(Duration::from_secs(1)),
        })
    }

    /// The kubelet follows a redirect, so one is left to it.
    async fn passes(&self) -> Option<bool> {
        let mut request = Request::new(());
        request.uri_mut().clone_from(&self.path);
        request.headers_mut().clone_from(&self.headers);
        let mut connection = Connection::open(self.address, None).await.ok()?;
        let head = Head { message: request, length: Some(0) };
        Some(connection.call(&head, self.address).await.ok()?.message.status().is_success())
    }
}

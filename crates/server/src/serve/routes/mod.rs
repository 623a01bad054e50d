//! The HTTP routes, and what every request passes on its way to one.

mod custom;
mod discovery;
mod external;
mod forward;
mod own;
mod reply;
mod request;
mod telemetry;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State as Shared};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::StatusCode;

use super::app::App;
use super::auth::Gate;
use super::failure::Failure;
use super::listen::Peer;
use super::statistics::Statistics;
use crate::adapter::Adapter;
use crate::collect::Demand;
use crate::state::State;

const URL_LIMIT: usize = 16 << 10;

pub fn router(
    state: Arc<State>,
    gate: Arc<Gate>,
    demand: Demand,
    adapter: Option<Arc<Adapter>>,
) -> Router {
    let app = App { state, gate, demand, adapter, statistics: Arc::new(Statistics::new()) };
    Router::new()
        .route("/apis/{group}", get(discovery::versions))
        .route("/apis/{group}/", get(discovery::versions))
        .route("/apis/{group}/{version}", get(discovery::resources))
        .route("/apis/{group}/{version}/", get(discovery::resources))
        .route("/apis/custom.metrics.k8s.io/{version}/{*path}", get(custom::values))
        .route(
            "/apis/external.metrics.k8s.io/{version}/namespaces/{namespace}/{metric}",
            get(external::values),
        )
        .route("/apis/metrics.gpuscale.dev/{version}/{resource}", get(own::list))
        .route(
            "/apis/metrics.gpuscale.dev/{version}/namespaces/{namespace}/{resource}",
            get(own::list),
        )
        .route(
            "/apis/metrics.gpuscale.dev/{version}/namespaces/{namespace}/answers",
            get(own::explain),
        )
        .route("/metrics", get(telemetry::page))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "metrics can only be read")
        })
        // To the aggregator, a 404 for /apis is the sign to ask each version in turn.
        .fallback(async || Failure::no_route())
        .layer(middleware::from_fn_with_state(app.clone(), authenticate))
        .route("/livez", get(live))
        .route("/healthz", get(live))
        .route("/readyz", get(ready))
        .layer(middleware::from_fn(limit_url))
        .with_state(app)
}

async fn limit_url(request: Request, next: Next) -> Result<Response, Failure> {
    if request.uri().path_and_query().is_some_and(|url| url.as_str().len() > URL_LIMIT) {
        return Err(Failure::new(StatusCode::URI_TOO_LONG, "the URL is longer than 16 KiB"));
    }
    Ok(next.run(request).await)
}

async fn authenticate(
    Shared(app): Shared<App>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let began = Instant::now();
    let uri = request.uri().clone();
    let response = match app.gate.authenticate(&peer, request.headers()).await {
        Ok(user) => {
            request.extensions_mut().insert(user);
            next.run(request).await
        }
        Err(failure) => failure.into_response(),
    };
    app.statistics.count_request(uri.path(), response.status(), began.elapsed());
    response
}

async fn live(Shared(app): Shared<App>) -> (StatusCode, &'static str) {
    if app.state.liveness.has_stalled(Instant::now()) {
        return (StatusCode::SERVICE_UNAVAILABLE, "no read of any source has ended for 2 minutes");
    }
    (StatusCode::OK, "ok")
}

async fn ready(Shared(app): Shared<App>) -> (StatusCode, String) {
    match Vec::from_iter(app.state.readiness.obstacles().iter().map(ToString::to_string)) {
        reasons if reasons.is_empty() => (StatusCode::OK, "ok".into()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n")),
    }
}

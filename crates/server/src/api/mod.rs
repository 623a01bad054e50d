//! The HTTP routes, and what every request passes on its way to one.

mod custom;
mod external;
mod groups;
mod list;
mod own;
mod telemetry;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State as Shared};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use gpuscale_core::query::{Options, Query, Values};
use gpuscale_core::selector::Selector;
use http::StatusCode;
use serde_json::json;

pub use self::groups::ApiGroup;
use self::telemetry::Telemetry;
use crate::auth::{Access, Gate, User};
use crate::collect::NOT_TRIED;
use crate::collect::servers::Servers;
use crate::listen::Peer;
use crate::state::State;

const URL_LIMIT: usize = 16 << 10;

#[derive(Clone)]
struct App {
    state: Arc<State>,
    gate: Arc<Gate>,
    servers: Arc<Servers>,
    telemetry: Arc<Telemetry>,
}

pub fn router(state: Arc<State>, gate: Arc<Gate>, servers: Arc<Servers>) -> Router {
    let app = App { state, gate, servers, telemetry: Arc::new(Telemetry::new()) };
    Router::new()
        .route("/apis/{group}", get(groups::versions))
        .route("/apis/{group}/", get(groups::versions))
        .route("/apis/{group}/{version}", get(groups::resources))
        .route("/apis/{group}/{version}/", get(groups::resources))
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
        .route("/livez", get("ok"))
        .route("/healthz", get("ok"))
        .route("/readyz", get(ready))
        .layer(middleware::from_fn(limit_url))
        .with_state(app)
}

impl App {
    /// Lets a request for values through if the caller may have them and the server knows them.
    async fn admit(&self, user: &User, access: Access) -> Result<(), Failure> {
        self.gate.authorize(user, access).await?;
        if self.state.readiness.reasons().contains(NOT_TRIED) {
            return Err(Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("gpuscale is starting: {NOT_TRIED}"),
            ));
        }
        Ok(())
    }

    fn options(&self, selector: Selector) -> Result<Options, Failure> {
        Options::new(selector, self.state.window).map_err(Failure::bad_request)
    }

    async fn answer<T>(
        &self,
        query: &Query<'_>,
        render: impl FnOnce(Values<'_>) -> T,
    ) -> Result<T, Failure> {
        self.servers.ask(|view| view.servers_asked(query)).await;
        let answer = self.state.view(|view| view.answer(query).map(render));
        answer
            .inspect_err(|absence| self.telemetry.count_absence(absence))
            .map_err(Failure::not_found)
    }
}

fn selector(text: &str) -> Result<Selector, Failure> {
    text.parse().map_err(Failure::bad_request)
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
    let (began, uri) = (Instant::now(), request.uri().clone());
    let response = match app.gate.authenticate(&peer, request.headers()).await {
        Ok(user) => {
            request.extensions_mut().insert(user);
            next.run(request).await
        }
        Err(failure) => failure.into_response(),
    };
    app.telemetry.count_request(uri.path(), response.status(), began.elapsed());
    response
}

async fn ready(Shared(app): Shared<App>) -> (StatusCode, String) {
    match Vec::from_iter(app.state.readiness.reasons()) {
        reasons if reasons.is_empty() => (StatusCode::OK, "ok".into()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n")),
    }
}

/// An error as a Kubernetes `Status`. The HPA copies its message into conditions and events.
#[derive(Debug)]
pub struct Failure {
    code: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    fn no_route() -> Self {
        Self::not_found("the server could not find the requested resource")
    }

    fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": self.code.canonical_reason().unwrap_or_default().replace(' ', ""),
            "message": self.message,
        });
        (self.code, Json(status)).into_response()
    }
}

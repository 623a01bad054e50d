//! Who is asking, and may they? Both are delegated to the API server (see "Callers" in docs/security.md).

mod access;
mod front_proxy;
mod reviews;

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};

use gpuscale_mirror::Writers;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use parking_lot::RwLock;
use tokio::task::JoinSet;

pub use self::access::{Access, User};
use self::front_proxy::FrontProxy;
use self::reviews::Reviews;
use super::failure::Failure;
use super::listen::{Peer, Standing};
use crate::state::State;
use crate::watch::mirror;

pub struct Gate {
    front_proxy: RwLock<Option<FrontProxy>>,
    reviews: Reviews,
}

impl Gate {
    pub fn start(client: &kube::Client, state: &State, tasks: &mut JoinSet<()>) -> Arc<Self> {
        let gate = Arc::new(Self {
            front_proxy: RwLock::default(),
            reviews: Reviews::new(client.clone()),
        });
        let api = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
        let mirror = mirror::awaited(api, Writers::Administrators, &state.readiness)
            .only("extension-apiserver-authentication");
        let shared = gate.clone();
        tasks.spawn(mirror.run(move |_: &str, name: &str, object: Option<ConfigMap>| {
            // Taken first, so that no request is judged by the old CA after the new one's time has
            // begun.
            let mut current = shared.front_proxy.write();
            let front_proxy = FrontProxy::new(&object.and_then(|it| it.data).unwrap_or_default());
            if let Err(error) = &front_proxy {
                tracing::error!(
                    configmap = name,
                    error = format!("{error:#}"),
                    "requests through the API server will be refused"
                );
            }
            *current = front_proxy.ok();
        }));
        gate
    }

    pub async fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<User, Failure> {
        if let Some(user) =
            self.front_proxy.read().as_ref().and_then(|proxy| proxy.user(peer, headers))
        {
            peer.raise_to(Standing::FrontProxy);
            return Ok(user);
        }
        let credentials =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let user = match credentials {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                self.reviews.user(token.trim()).await?
            }
            _ => None,
        };
        user.inspect(|_| peer.raise_to(Standing::Token))
            .ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "Unauthorized"))
    }

    pub async fn authorize(&self, user: &User, access: Access) -> Result<(), Failure> {
        if user.groups.iter().any(|group| group == "system:masters")
            || self.reviews.allows(user, &access).await?
        {
            return Ok(());
        }
        Err(Failure::new(StatusCode::FORBIDDEN, format!("User \"{}\" cannot {access}", user.name)))
    }
}

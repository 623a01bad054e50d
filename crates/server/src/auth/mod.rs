//! Who is asking, and may they? Both are delegated to the API server (trust rule 1).

mod front_proxy;
mod reviews;

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authorization::v1::{NonResourceAttributes, ResourceAttributes};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use tokio::task::JoinSet;

use self::front_proxy::FrontProxy;
use self::reviews::Reviews;
use crate::api::{ApiGroup, Failure};
use crate::listen::{Peer, Standing};
use crate::state::State;
use crate::watch::mirror;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// What a request needs the right to.
pub enum Access {
    Resource(Box<ResourceAttributes>),
    Path(NonResourceAttributes),
}

impl Access {
    /// Of the custom metrics API.
    pub fn get(
        version: &str,
        namespace: &str,
        resource: &str,
        name: &str,
        subresource: Option<&str>,
    ) -> Self {
        Self::Resource(Box::new(ResourceAttributes {
            verb: Some("get".into()),
            version: Some(version.into()),
            name: Some(name.into()),
            subresource: subresource.map(String::from),
            ..Self::attributes(ApiGroup::Custom, Some(namespace), resource)
        }))
    }

    pub fn list(group: ApiGroup, namespace: Option<&str>, resource: &str) -> Self {
        Self::Resource(Box::new(Self::attributes(group, namespace, resource)))
    }

    pub fn path(path: &str) -> Self {
        Self::Path(NonResourceAttributes { verb: Some("get".into()), path: Some(path.into()) })
    }

    fn attributes(group: ApiGroup, namespace: Option<&str>, resource: &str) -> ResourceAttributes {
        ResourceAttributes {
            verb: Some("list".into()),
            group: Some(group.name().into()),
            version: group.versions().first().map(|version| (*version).into()),
            namespace: namespace.map(String::from),
            resource: Some(resource.into()),
            ..Default::default()
        }
    }
}

impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = |part: &Option<String>| {
            gpuscale_core::text::excerpt(part.as_deref().unwrap_or_default())
        };
        let it = match self {
            Self::Path(it) => return write!(f, "get path \"{}\"", text(&it.path)),
            Self::Resource(it) => it,
        };
        let resource = [text(&it.resource), text(&it.subresource)].join("/");
        let (verb, resource, group) =
            (text(&it.verb), resource.trim_end_matches('/'), text(&it.group));
        write!(f, "{verb} resource \"{resource}\" in API group \"{group}\"")?;
        match it.namespace {
            Some(_) => write!(f, " in the namespace \"{}\"", text(&it.namespace)),
            None => write!(f, " at the cluster scope"),
        }
    }
}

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
        let config = Config::default().fields("metadata.name=extension-apiserver-authentication");
        let shared = gate.clone();
        tasks.spawn(mirror(api, config, &state.readiness, move |_, name, object| {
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

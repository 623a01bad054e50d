//! TokenReviews and SubjectAccessReviews, remembered for as long as Kubernetes' own extension
//! servers do.

use std::fmt::Debug;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use moka::policy::EvictionPolicy;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::access::{Access, User};
use crate::serve::failure::Failure;

const LIFETIME: Duration = Duration::from_secs(10);
const CAPACITY: u64 = 8192;
const REVIEW_LIMIT: Duration = Duration::from_secs(5);

pub struct Reviews {
    client: Client,
    tokens: Cache<Option<User>>,
    access: Cache<bool>,
}

/// Keyed by a digest of the question, so that no token is kept.
type Cache<T> = moka::sync::Cache<Vec<u8>, T>;

fn cache<T: Clone + Send + Sync + 'static>() -> Cache<T> {
    let builder = Cache::builder().eviction_policy(EvictionPolicy::lru());
    builder.max_capacity(CAPACITY).time_to_live(LIFETIME).build()
}

impl Reviews {
    pub fn new(client: Client) -> Self {
        Self { client, tokens: cache(), access: cache() }
    }

    pub async fn user(&self, token: &str) -> Result<Option<User>, Failure> {
        if token.is_empty() {
            return Ok(None);
        }
        let spec = TokenReviewSpec { token: token.to_owned().into(), ..Default::default() };
        self.review(&self.tokens, TokenReview { spec, ..Default::default() }, |review| {
            let user = review.status.filter(|status| status.authenticated == Some(true))?.user?;
            let (groups, extra) = (user.groups.unwrap_or_default(), user.extra.unwrap_or_default());
            Some(User { name: user.username?, uid: user.uid, groups, extra })
        })
        .await
    }

    pub async fn allows(&self, user: &User, access: &Access) -> Result<bool, Failure> {
        let (resource_attributes, non_resource_attributes) = match access {
            Access::Resource(it) => (Some((**it).clone()), None),
            Access::Path(it) => (None, Some(it.clone())),
        };
        let spec = SubjectAccessReviewSpec {
            user: Some(user.name.clone()),
            uid: user.uid.clone(),
            groups: Some(user.groups.clone()),
            extra: Some(user.extra.clone()),
            resource_attributes,
            non_resource_attributes,
        };
        let question = SubjectAccessReview { spec, ..Default::default() };
        self.review(&self.access, question, |review| {
            review.status.is_some_and(|status| status.allowed)
        })
        .await
    }

    async fn review<K, T: Clone + Send + Sync + 'static>(
        &self,
        cache: &Cache<T>,
        question: K,
        verdict: fn(K) -> T,
    ) -> Result<T, Failure>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize,
    {
        let failed = |error: &dyn std::fmt::Display| {
            let review = K::kind(&());
            tracing::warn!(%review, %error, "the API server did not review a request");
            Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("gpuscale got no {review} from the API server"),
            )
        };
        let key = digest(&SHA256, &serde_json::to_vec(&question).map_err(|error| failed(&error))?)
            .as_ref()
            .to_vec();
        if let Some(known) = cache.get(&key) {
            return Ok(known);
        }
        let api = Api::all(self.client.clone());
        let answer =
            tokio::time::timeout(REVIEW_LIMIT, api.create(&PostParams::default(), &question)).await;
        let verdict =
            verdict(answer.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?);
        cache.insert(key, verdict.clone());
        Ok(verdict)
    }
}

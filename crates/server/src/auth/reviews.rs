//! TokenReviews and SubjectAccessReviews, remembered for as long as Kubernetes' own extension
//! servers do.

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use http::StatusCode;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Access, User};
use crate::api::Failure;

const LIFETIME: Duration = Duration::from_secs(10);
const CAPACITY: usize = 8192;
const REVIEW_LIMIT: Duration = Duration::from_secs(5);

pub struct Reviews {
    client: Client,
    tokens: Cache<Option<User>>,
    access: Cache<bool>,
}

/// Keyed by a digest of the question, so that no token is kept.
type Cache<T> = Mutex<HashMap<Vec<u8>, (Instant, T)>>;

impl Reviews {
    pub fn new(client: Client) -> Self {
        Self { client, tokens: Cache::default(), access: Cache::default() }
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

    async fn review<K, T: Clone>(
        &self,
        cache: &Cache<T>,
        question: K,
        verdict: fn(K) -> T,
    ) -> Result<T, Failure>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Serialize,
    {
        let failed = |error: &dyn std::fmt::Display| {
            tracing::warn!(review = %K::kind(&()), %error, "the API server did not review a request");
            Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("gpuscale got no {} from the API server", K::kind(&())),
            )
        };
        let key = digest(&SHA256, &serde_json::to_vec(&question).map_err(|error| failed(&error))?)
            .as_ref()
            .to_vec();
        if let Some((_, known)) =
            cache.lock().get(&key).filter(|(since, _)| since.elapsed() < LIFETIME)
        {
            return Ok(known.clone());
        }
        let api = Api::all(self.client.clone());
        let answer =
            tokio::time::timeout(REVIEW_LIMIT, api.create(&PostParams::default(), &question)).await;
        let verdict =
            verdict(answer.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?);
        let mut cache = cache.lock();
        if cache.len() >= CAPACITY {
            cache.clear();
        }
        cache.insert(key, (Instant::now(), verdict.clone()));
        Ok(verdict)
    }
}

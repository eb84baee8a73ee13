//! Whether a user may read a metric, as the cluster's own authorizer sees it. Without its answer, they may not.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{front_proxy::User, status::Failure, values::GROUP};

const REMEMBER: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 4096;

/// The parts of a metric's path. `name` may be `*`.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct Wanted {
    pub namespace: String,
    pub resource: String,
    pub name: String,
    pub metric: String,
}

pub struct Access {
    reviews: Api<SubjectAccessReview>,
    answers: Mutex<HashMap<(User, Wanted), (bool, Instant)>>,
}

impl Access {
    pub fn new(client: Client) -> Self {
        Self { reviews: Api::all(client), answers: Mutex::default() }
    }

    pub async fn check(&self, user: &User, wanted: &Wanted) -> Result<(), Failure> {
        let key = (user.clone(), wanted.clone());
        let remembered = self.answers.lock().get(&key).copied().filter(|(_, at)| at.elapsed() < REMEMBER);
        let allowed = match remembered {
            Some((allowed, _)) => allowed,
            None => {
                let allowed = self.review(key.clone()).await;
                let allowed = allowed.map_err(|error| Failure::unavailable(format!("cannot check access: {error}")))?;
                let mut answers = self.answers.lock();
                if answers.len() >= MAX_REMEMBERED {
                    answers.clear();
                }
                answers.insert(key, (allowed, Instant::now()));
                allowed
            }
        };
        let Wanted { namespace, resource, metric, .. } = wanted;
        let refusal = || format!("{:?} may not get {resource}/{metric} of {GROUP} in namespace {namespace}", user.name);
        allowed.then_some(()).ok_or_else(|| Failure(StatusCode::FORBIDDEN, refusal()))
    }

    async fn review(&self, (user, wanted): (User, Wanted)) -> kube::Result<bool> {
        let spec = SubjectAccessReviewSpec {
            user: Some(user.name),
            uid: user.uid,
            groups: Some(user.groups),
            extra: Some(user.extra),
            resource_attributes: Some(ResourceAttributes {
                verb: Some("get".into()),
                group: Some(GROUP.into()),
                namespace: Some(wanted.namespace),
                resource: Some(wanted.resource),
                name: Some(wanted.name),
                subresource: Some(wanted.metric),
                ..ResourceAttributes::default()
            }),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        Ok(self.reviews.create(&PostParams::default(), &review).await?.status.is_some_and(|status| status.allowed))
    }
}

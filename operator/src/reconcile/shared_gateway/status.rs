//! The status of an InferenceGateway. Pure.

use std::collections::BTreeSet;

use inflight_crds::{InferenceGatewaySpec, InferenceGatewayStatus, PORT, SecretKey};
use inflight_protocol::shared_gateway::KeyReport;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;

use super::resolution::Resolution;
use crate::{
    cluster::{Parent, SharedPod},
    reconcile::{
        diagnosis::{PodEvents, PodFailure, deployment_failure, pod_failure},
        problem::Problem,
        status::{ConditionState, Progress, into_conditions, is_complete, is_settled},
    },
};

/// A message names no more mistakes than this.
const MAX_MISTAKES: usize = 5;

pub struct GatewayStatusInputs<'a> {
    pub generation: Option<i64>,
    pub is_spec_new: bool,
    /// Absent if it cannot be read.
    pub spec: Option<&'a InferenceGatewaySpec>,
    pub resolution: &'a Resolution,
    pub deployment: Option<&'a Deployment>,
    pub pods: &'a [SharedPod],
    pub pod_events: &'a PodEvents,
    pub problem: Option<&'a Problem>,
    pub time: Timestamp,
}

impl GatewayStatusInputs<'_> {
    pub fn build(&self, parent: Parent<'_>, before: &InferenceGatewayStatus) -> InferenceGatewayStatus {
        let was_settled = before.observed_generation == self.generation && is_settled(&before.conditions);
        let ready = self.ready();
        let progress = self.progress(&ready, was_settled);
        let mut checks = vec![("ModelsResolved", self.models_resolved())];
        checks.extend(self.keys_valid().map(|state| ("KeysValid", state)));
        let summary = match &progress {
            Progress::Stalled(state) | Progress::Reconciling(state) => state,
            Progress::Settled => checks.iter().map(|(_, state)| state).find(|state| !state.holds).unwrap_or(&ready),
        };
        let summary = Some(summary.reason.clone());

        let mut states = vec![("Ready", ready)];
        states.extend(progress.into_conditions());
        states.extend(checks);
        InferenceGatewayStatus {
            observed_generation: self.generation,
            summary,
            ready_replicas: self.serving_pods().count() as i32,
            models: self.resolution.config.models.len() as i32,
            teams: self.keys().map(|keys| keys.teams.len() as i32),
            url: self.deployment.map(|_| format!("http://{}.{}.svc:{PORT}", parent.name, parent.namespace)),
            conditions: into_conditions(states, &before.conditions, self.generation, self.time),
        }
    }

    fn ready(&self) -> ConditionState {
        let num_serving = self.serving_pods().count();
        // A transient API error says nothing about pods that are there.
        if let Some(problem) = self.problem.filter(|it| num_serving == 0 || !matches!(it, Problem::ApiError { .. })) {
            return problem.into();
        }
        if num_serving == 0 {
            let starting = ConditionState::new(false, "NoReadyPod", "no pod serves yet");
            return self.failures().first().map_or(starting, Into::into);
        }
        let serving = ConditionState::new(true, "Serving", format!("{num_serving} pods are ready"));
        let lets_no_one_in = self.keys().is_some_and(|keys| keys.teams.is_empty());
        self.missing_secret().filter(|_| lets_no_one_in).unwrap_or(serving)
    }

    fn progress(&self, ready: &ConditionState, was_settled: bool) -> Progress {
        if let Some(problem) = self.problem {
            return Progress::after_problem(problem, was_settled, self.is_spec_new);
        }
        let lasting_failure = self.failures().iter().find(|failure| failure.is_lasting).map(Into::into);
        if let Some(cause) = lasting_failure.or_else(|| self.missing_secret()).filter(|_| !self.is_spec_new) {
            return Progress::Stalled(cause);
        }
        let version = self.resolution.config.version;
        let is_current = |pod: &SharedPod| pod.report().is_some_and(|report| report.config_version == version);
        if !ready.holds {
            Progress::Reconciling(ready.clone())
        } else if !self.deployment.is_some_and(is_complete) {
            Progress::Reconciling(ConditionState::new(true, "Updating", "pods are being added, replaced or removed"))
        } else if !was_settled && !self.serving_pods().all(is_current) {
            // Members come and go without a change of the spec, which must not look like one.
            let message =
                "not every pod has reported the latest configuration. The operator must reach their port 8000";
            Progress::Reconciling(ConditionState::new(true, "Updating", message))
        } else {
            Progress::Settled
        }
    }

    fn models_resolved(&self) -> ConditionState {
        first_of(&self.resolution.mistakes)
            .unwrap_or_else(|| ConditionState::new(true, "Resolved", "every name leads where it should"))
    }

    /// `None` without keys, and until a pod has reported on them.
    fn keys_valid(&self) -> Option<ConditionState> {
        let (spec, keys) = (self.spec?, self.keys()?);
        let mut mistakes = Vec::new();
        for teams in &keys.shared_by {
            let message =
                format!("teams {} have a key in common, which is refused: give each its own", teams.join(" and "));
            mistakes.push(("KeyInTwoTeams", message));
        }
        for team in spec.teams.iter().filter(|team| !keys.teams.contains(&team.name)) {
            let message =
                format!("spec.teams lists {}, and the Secret has no key in an entry of just that name", team.name);
            mistakes.push(("TeamWithoutKeys", message));
        }
        let reports = self.serving_pods().filter_map(SharedPod::report);
        let refusing = reports.flat_map(|report| &report.backends).filter(|(_, backend)| backend.refuses_key);
        for member in BTreeSet::from_iter(refusing.map(|(name, _)| name)) {
            let message = format!(
                "the engines of {member} refuse the key that they are sent: set engineKeySecretRef to a key of theirs"
            );
            mistakes.push(("EngineKeyRefused", message));
        }
        for member in self.resolution.members_sent_callers_key() {
            let message = format!(
                "the engines of {member} have keys of their own, and refuse the teams': set engineKeySecretRef"
            );
            mistakes.push(("NoEngineKey", message));
        }
        let valid = ConditionState::new(true, "Valid", "every key has one team");
        Some(self.missing_secret().or_else(|| first_of(&mistakes)).unwrap_or(valid))
    }

    /// By any pod's word. A new pod that lacks keys stays unready while an older one has them.
    fn missing_secret(&self) -> Option<ConditionState> {
        let spec = self.spec?;
        let pods = self.pods.iter().filter(|pod| !pod.is_terminating());
        let keys = pods.filter_map(|pod| pod.report()?.keys.as_ref()).find(|keys| !keys.is_complete())?;
        if keys.teams.is_empty() {
            let message = format!("Secret {} is missing, or has no keys", spec.keys_secret_ref.as_ref()?.name);
            return Some(ConditionState::new(false, "NoKeys", message));
        }
        let SecretKey { name, key } = spec.engine_key_secret_ref.as_ref()?;
        Some(ConditionState::new(
            false,
            "NoEngineKey",
            format!("Secret {name} is missing, or has no key in its entry {key}"),
        ))
    }

    fn keys(&self) -> Option<&KeyReport> {
        self.serving_pods().find_map(|pod| pod.report()?.keys.as_ref())
    }

    fn serving_pods(&self) -> impl Iterator<Item = &SharedPod> {
        self.pods.iter().filter(|pod| pod.takes_traffic())
    }

    fn failures(&self) -> Vec<PodFailure> {
        let unready = self.pods.iter().filter(|it| !it.is_terminating() && !it.takes_traffic());
        let mut failures = Vec::from_iter(unready.filter_map(|it| pod_failure(&it.pod, self.pod_events, self.time)));
        failures.extend(self.deployment.and_then(|deployment| deployment_failure(deployment, self.time)));
        failures
    }
}

/// A condition that is false for the first one's reason, and whose message has the others too.
fn first_of(mistakes: &[(&str, String)]) -> Option<ConditionState> {
    let (reason, _) = mistakes.first()?;
    let mut messages = Vec::from_iter(mistakes.iter().take(MAX_MISTAKES).map(|(_, message)| message.clone()));
    if mistakes.len() > MAX_MISTAKES {
        messages.push(format!("and {} more", mistakes.len() - MAX_MISTAKES));
    }
    Some(ConditionState::new(false, reason, messages.join("; ")))
}

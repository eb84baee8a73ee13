//! The parts of a condition that do not depend on its history.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::reconcile::{diagnosis::PodFailure, problem::Problem};

#[derive(Clone)]
pub struct ConditionState {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl ConditionState {
    pub fn new(holds: bool, reason: &str, message: impl ToString) -> Self {
        Self { holds, reason: reason.into(), message: message.to_string() }
    }
}

impl From<&Condition> for ConditionState {
    fn from(condition: &Condition) -> Self {
        Self::new(condition.status == "True", &condition.reason, &condition.message)
    }
}

impl From<&Problem> for ConditionState {
    fn from(problem: &Problem) -> Self {
        Self::new(false, problem.reason(), problem)
    }
}

impl From<&PodFailure> for ConditionState {
    fn from(failure: &PodFailure) -> Self {
        Self::new(false, failure.reason, &failure.message)
    }
}

pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == type_ && condition.status == "True")
}

/// Whether neither `Reconciling` nor `Stalled` is true.
pub fn is_settled(conditions: &[Condition]) -> bool {
    !is_true(conditions, "Reconciling") && !is_true(conditions, "Stalled")
}

/// Each state comes with its type. Only a condition that turns gets a new time.
pub fn into_conditions(
    states: Vec<(&str, ConditionState)>,
    before: &[Condition],
    generation: Option<i64>,
    time: Timestamp,
) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for (type_, ConditionState { holds, reason, message }) in states {
        let status = if holds { "True" } else { "False" };
        let unchanged = before.iter().find(|earlier| earlier.type_ == type_ && earlier.status == status);
        conditions.push(Condition {
            type_: type_.into(),
            status: status.into(),
            reason,
            message,
            last_transition_time: unchanged.map_or(Time(time), |earlier| earlier.last_transition_time.clone()),
            observed_generation: generation,
        });
    }
    conditions
}

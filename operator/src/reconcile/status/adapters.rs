//! `AdaptersLoaded`. No other condition depends on it: a bad adapter must not fail a rollout, or make a resource unready.

use std::{collections::BTreeMap, sync::Arc};

use inflight_crds::InferenceDeploymentSpec;
use inflight_protocol::AdapterReports;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::state::ConditionState;
use crate::reconcile::desired;

/// The other failures are only named.
const MAX_CAUSES: usize = 3;
const MAX_MESSAGE_CHARS: usize = 4096;

/// `None` if there are no adapters. `earlier` is the last condition, if that was of the same generation.
pub fn adapters_loaded(
    spec: &InferenceDeploymentSpec,
    reports: &[Option<Arc<AdapterReports>>],
    earlier: Option<&Condition>,
) -> Option<ConditionState> {
    let list = desired::adapters::list(spec);
    if list.adapters.is_empty() {
        return None;
    }
    let reports: Vec<&AdapterReports> = reports.iter().flatten().map(Arc::as_ref).collect();
    if reports.is_empty() {
        let unknown = || ConditionState::new(false, "NoReadyPod", "the adapters are loaded when a pod starts");
        return Some(earlier.map_or_else(unknown, Into::into));
    }

    let mut failures = BTreeMap::new();
    let mut is_loading = false;
    for of_engine in &reports {
        if of_engine.adapter_list_version != Some(list.version) {
            is_loading = true;
            continue;
        }
        for report in &of_engine.adapters {
            is_loading |= report.is_loading;
            if let Some(error) = &report.error {
                let note = if report.is_served { " (its earlier weights are still served)" } else { "" };
                failures.insert(&report.name, format!("{error}{note}"));
            }
        }
    }
    Some(if !failures.is_empty() {
        ConditionState::new(false, "LoadFailed", describe(&failures))
    } else if reports.iter().any(|of_engine| of_engine.adapter_list_version.is_none()) {
        let message =
            "some engines predate adapters. They are being replaced, unless engine.image names an older release";
        ConditionState::new(false, "OlderEngines", message)
    } else if is_loading {
        ConditionState::new(false, "InProgress", "the pods are loading the adapters")
    } else {
        ConditionState::new(true, "Loaded", format!("every pod has all {}", list.adapters.len()))
    })
}

fn describe(failures: &BTreeMap<&String, String>) -> String {
    let describe = |(index, (name, cause)): (usize, (&&String, &String))| {
        if index < MAX_CAUSES { format!("adapter {name}: {cause}") } else { format!("adapter {name} failed too") }
    };
    format!("{:.MAX_MESSAGE_CHARS$}", Vec::from_iter(failures.iter().enumerate().map(describe)).join("; "))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec() -> InferenceDeploymentSpec {
        let adapters = json!([{"name": "sql", "source": "org/sql"}, {"name": "poem", "source": "org/poem"}]);
        serde_json::from_value(json!({"model": {"name": "m", "adapters": adapters}})).unwrap()
    }

    /// Each engine's version of the list, and its report of `poem`.
    fn condition(engines: &[(Option<u32>, Value)]) -> (String, String) {
        let reports = engines.iter().map(|(version, poem)| {
            let reports =
                json!({"adapter_list_version": version, "adapters": [{"name": "sql", "is_served": true}, poem]});
            Some(Arc::new(serde_json::from_value(reports).unwrap()))
        });
        let state = adapters_loaded(&spec(), &Vec::from_iter(reports), None).unwrap();
        assert_eq!(state.holds, state.reason == "Loaded");
        (state.reason, state.message)
    }

    #[test]
    fn it_holds_once_every_engine_has_the_newest_list_and_a_failure_names_its_adapter() {
        let newest = Some(desired::adapters::list(&spec()).version);
        let good = (newest, json!({"name": "poem", "is_served": true}));
        let beside_good = |other| condition(&[good.clone(), other]);
        assert_eq!(condition(&[]).0, "NoReadyPod");
        assert_eq!(beside_good(good.clone()).0, "Loaded");
        assert_eq!(beside_good((newest, json!({"name": "poem", "is_loading": true}))).0, "InProgress");
        assert_eq!(
            beside_good((Some(0), json!({"name": "poem", "error": "of a source since corrected"}))).0,
            "InProgress"
        );
        assert_eq!(beside_good((None, json!({}))).0, "OlderEngines");
        let failed = beside_good((newest, json!({"name": "poem", "error": "it has no weights"})));
        assert_eq!(failed, ("LoadFailed".into(), "adapter poem: it has no weights".into()));
    }
}

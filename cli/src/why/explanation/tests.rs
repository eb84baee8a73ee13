use serde_json::{Value, json};

use super::*;
use crate::snapshot::examples::{condition, resource};

fn facts(load: &ResourceLoad) -> Facts<'_> {
    Facts { load, pool: None, hpa: None, last_change: None, unread: Vec::new() }
}

fn autoscaled(autoscaling: Value, [ready, desired]: [i32; 2], requests: u32) -> String {
    let status = json!({"readyReplicas": ready, "desiredReplicas": desired});
    let load = resource(
        json!({"autoscaling": autoscaling}),
        status,
        &[json!({"requests": requests, "running": requests / 2})],
    );
    explain(&facts(&load)).to_string()
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{text}");
}

#[test]
fn at_the_maximum_it_shows_the_arithmetic_and_the_field_to_raise() {
    let expected = "\
chat wants 3 replicas, and has 3 ready.

Requests   41 in flight now: 20 running and 21 waiting
Target     8 requests for each replica (autoscaling.targetRequests), with 1 to 3 replicas
Needed     ceil(41 / 8) = 6 replicas
Held back  autoscaling.maxReplicas is 3. Raise it to 6 to carry this load
";
    assert_eq!(autoscaled(json!({"maxReplicas": 3}), [3, 3], 41), expected);
}

#[test]
fn each_other_difference_between_the_need_and_the_count_has_its_reason() {
    for (autoscaling, replicas, requests, words) in [
        (json!({"minReplicas": 2, "maxReplicas": 9}), [2, 2], 1, "autoscaling.minReplicas is 2"),
        (json!({"minReplicas": 0, "maxReplicas": 9}), [0, 0], 0, "will hold the next request"),
        (json!({"minReplicas": 0, "maxReplicas": 9}), [0, 1], 0, "to prove that it starts"),
        (json!({"maxReplicas": 9, "scaleDownDelaySeconds": 90}), [4, 4], 1, "lower for 90 s"),
        (json!({"maxReplicas": 9}), [4, 4], 1, "Set autoscaling.scaleDownDelaySeconds"),
        (json!({"maxReplicas": 9}), [1, 2], 64, "backlog"),
        (json!({"maxReplicas": 9}), [2, 2], 17, "has not lasted"),
    ] {
        assert_says(&autoscaled(autoscaling, replicas, requests), words);
    }
    let as_needed = autoscaled(json!({"maxReplicas": 9}), [2, 2], 16);
    assert!(as_needed.ends_with("ceil(16 / 8) = 2 replicas\n"), "{as_needed}");
}

#[test]
fn a_stalled_resource_gives_its_cause_first_and_once_and_as_plain_text() {
    let cause = "pod chat-0 exited:\n\x1b]0;x\x07--no-such-flag is not a known flag";
    let conditions = [condition("Stalled", "True", "Crashed", cause), condition("Ready", "False", "Crashed", cause)];
    let load = resource(json!({}), json!({"desiredReplicas": 1, "conditions": conditions}), &[]);
    let text = explain(&facts(&load)).to_string();
    assert_eq!(
        text.lines().nth(2),
        Some("Stalled   Crashed: pod chat-0 exited: �]0;x�--no-such-flag is not a known flag")
    );
    assert_eq!(text.matches("--no-such-flag").count(), 1);
}

#[test]
fn without_autoscaling_it_names_what_sets_the_count() {
    let fixed = resource(json!({"replicas": 2}), json!({}), &[]);
    assert_says(&explain(&facts(&fixed)).to_string(), "spec.replicas is 2, whatever the load");
    let suspended = resource(json!({"suspend": true, "autoscaling": {"maxReplicas": 2}}), json!({}), &[]);
    assert_says(&explain(&facts(&suspended)).to_string(), "spec.suspend is true");

    let metric = json!({"name": "inflight_requests"});
    let hpa = json!({
        "metadata": {"name": "scaler"},
        "spec": {
            "maxReplicas": 2, "scaleTargetRef": {"kind": "InferenceDeployment", "name": "chat"},
            "metrics": [{"type": "Pods", "pods": {"metric": metric, "target": {"type": "AverageValue", "averageValue": "8"}}}],
        },
        "status": {
            "desiredReplicas": 2,
            "currentMetrics": [{"type": "Pods", "pods": {"metric": metric, "current": {"averageValue": "20"}}}],
            "conditions": [{"type": "ScalingLimited", "status": "True", "reason": "TooManyReplicas"}],
        },
    });
    let text = explain(&Facts { hpa: Some(serde_json::from_value(hpa.clone()).unwrap()), ..facts(&fixed) }).to_string();
    assert_says(&text, "8 of inflight_requests for each replica");
    assert_says(&text, "20 for each of the replicas that it had then");
    assert_says(&text, "maxReplicas of HorizontalPodAutoscaler scaler is 2");

    // One that was left on the Deployment is obeyed, even beside autoscaling.
    let mut hpa: HorizontalPodAutoscaler = serde_json::from_value(hpa).unwrap();
    hpa.spec.as_mut().unwrap().scale_target_ref.kind = "Deployment".into();
    let autoscaled = resource(json!({"autoscaling": {"maxReplicas": 9}}), json!({}), &[]);
    assert_says(&explain(&Facts { hpa: Some(hpa), ..facts(&autoscaled) }).to_string(), "scaler sets the count");
}

#[test]
fn a_full_pool_says_who_has_its_engines() {
    let load = resource(json!({"pool": {"name": "gpus"}}), json!({"desiredReplicas": 1}), &[]);
    let share =
        |name, priority, holds| json!({"name": name, "priority": priority, "holds": holds, "wants": 2, "needs": 2});
    let status = json!({"readyReplicas": 2, "resources": [share("chat", 0, 0), share("code", 10, 2)]});
    let pool =
        Pool { name: "gpus".into(), namespace: "default".into(), status: serde_json::from_value(status).unwrap() };
    let text = explain(&Facts { pool: Some(&pool), ..facts(&load) }).to_string();
    assert_says(&text, "gpus has 2 engines: code holds 2 at priority 10, 0 spare. For more, enlarge");
}

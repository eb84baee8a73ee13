//! `inflight-operator simulate`, run as a user runs it.

use std::{fs, process::Command};

use serde_json::Value;

const HEADER: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\n";

/// Runs in a folder that holds the trace and the resource. Gives the output and the plot, or the error.
fn simulate(trace: &[u8], autoscaling: &str, flags: &str) -> Result<(String, String), String> {
    let folder = tempfile::tempdir().unwrap();
    let resource = format!(
        "kind: Secret\n---\nkind: InferenceDeployment\nspec:\n  model: {{name: a}}\n  gateway:\n  \
         engine: {{args: [--max-num-seqs=2]}}\n  autoscaling: {{{autoscaling}}}\n"
    );
    fs::write(folder.path().join("a<b>.csv"), trace).unwrap();
    fs::write(folder.path().join("chat.yaml"), resource).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_inflight-operator"));
    command.args("simulate --trace a<b>.csv --resource chat.yaml".split(' ')).args(flags.split_whitespace());
    let output = command.current_dir(&folder).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    Ok((
        String::from_utf8(output.stdout).unwrap(),
        fs::read_to_string(folder.path().join("plot.svg")).unwrap_or_default(),
    ))
}

fn rows(trace: &str, autoscaling: &str, flags: &str) -> Vec<Value> {
    serde_json::from_str(&simulate(trace.as_bytes(), autoscaling, &format!("{flags} --json")).unwrap().0).unwrap()
}

#[test]
fn a_fixed_fleet_gives_what_arithmetic_says() {
    // Two slots, and steps of 0.5 s. The first pair runs until second 3, so only the third request waits.
    let trace = format!("{HEADER}0,1,6\n0,1,5\n0,1,1\n100,1,1\n");
    let rows = rows(&trace, "maxReplicas: 1", "--step-time 500ms --token-time 0");
    assert_eq!(
        rows.iter().map(|row| row["policy"].as_str().unwrap()).collect::<Vec<_>>(),
        ["inflight", "hpa", "knative"]
    );
    for row in rows {
        assert_eq!(
            [&row["mean_replicas"], &row["late_fraction"], &row["p95_time_to_first_token_ms"]],
            [1.0, 0.25, 3500.0]
        );
    }
}

#[test]
fn pods_cost_from_the_scale_write_and_serve_from_their_start() {
    // Eight requests of 100 s at once, and one more to end the trace.
    let trace = format!("{HEADER}{}50,1,1\n", "0,1,100\n".repeat(8));
    let inflight = |pod_start| {
        let flags = format!("--step-time 1 --token-time 0 --pod-start {pod_start}");
        rows(&trace, "maxReplicas: 4, targetRequests: 2", &flags).remove(0)
    };
    assert_eq!([&inflight("1s")["late_fraction"], &inflight("10s")["late_fraction"]], [1.0 / 9.0, 7.0 / 9.0]);
    assert!((3.95..4.0).contains(&inflight("10s")["mean_replicas"].as_f64().unwrap()));
}

#[test]
fn a_burst_at_the_end_of_a_trace_costs_the_pods_that_serve_it() {
    // One pod in the first quarter of a second, and four for 10 s of start and a step for each of a pod's requests.
    let trace = format!("{HEADER}{}", "0,1,100\n".repeat(8));
    let row =
        rows(&trace, "maxReplicas: 4, targetRequests: 2", "--step-time 1 --token-time 0 --pod-start 10s").remove(0);
    assert_eq!(row["peak_replicas"], 4);
    assert_eq!(row["replica_seconds"], 0.25 + 4.0 * 12.0);
}

#[test]
fn a_request_that_refills_a_slot_misses_the_step_that_has_begun() {
    // The second request ends at second 2. The third gets its slot then, and joins the step from 3 to 4.
    let trace = format!("{HEADER}0,1,100\n0,1,1\n0,1,1\n");
    let row = rows(&trace, "maxReplicas: 1", "--step-time 1 --token-time 0").remove(0);
    assert_eq!(row["p95_time_to_first_token_ms"], 4000.0);
}

#[test]
fn a_burst_waits_for_its_own_pods_and_not_for_the_mean_start() {
    // The pod for the third request starts in 2 s. The burst's is asked for at second 20.25, and takes 8 s.
    let trace = format!("{HEADER}{}20.1,1,100\n20.1,1,100\n", "0,1,100\n".repeat(3));
    let p95 = |pod_start| {
        let flags = format!("--step-time 1 --token-time 0 --pod-start {pod_start}");
        rows(&trace, "maxReplicas: 3, targetRequests: 2", &flags)[0]["p95_time_to_first_token_ms"].clone()
    };
    assert_eq!([p95("2s,8s"), p95("5s")], [9150.0, 6250.0]);
}

#[test]
fn the_latency_of_a_burst_is_within_a_tenth_of_a_real_gateways_and_engines() {
    // Measured on one gateway and scripted engines, each of which began to listen this long after its scale write.
    for (pod_start, real_ms) in [("3.5s", 1290.0), ("4.5s", 1870.0)] {
        let flags = format!("--slots 4 --step-time 20ms --token-time 50us --pod-start {pod_start}");
        let row = rows(include_str!("../../simulator/traces/replay.csv"), "maxReplicas: 12, targetRequests: 3", &flags)
            .remove(0);
        let simulated_ms = row["p95_time_to_first_token_ms"].as_f64().unwrap();
        assert!((0.9..1.1).contains(&(simulated_ms / real_ms)), "{simulated_ms} ms, and really {real_ms}");
    }
}

#[test]
fn a_latency_goal_in_the_resource_costs_replicas() {
    let trace: String = (0..600).map(|second| format!("{second},1,200\n")).collect();
    let cost = |goal: &str| {
        let autoscaling = format!("maxReplicas: 9, scaleDownDelaySeconds: 20, {goal}");
        let flags = "--slots 16 --token-time 2ms --step-time 20ms";
        rows(&format!("{HEADER}{trace}"), &autoscaling, flags)[0]["mean_replicas"].as_f64().unwrap()
    };
    let no_goal = cost("");
    let reachable = cost("latency: {interTokenMs: 27}");
    let unreachable = cost("latency: {interTokenMs: 5}");
    assert!(no_goal < 1.1 && reachable > 1.8 && unreachable < 1.6, "{no_goal}, {reachable}, {unreachable}");
}

#[test]
fn the_backlog_of_a_slow_start_does_not_become_pods_when_the_first_ones_arrive() {
    // About 55 in flight, which 7 pods carry. A minute on one pod leaves a backlog of 200.
    let trace: String =
        (0..1000).map(|index| format!("{},200,{}\n", f64::from(index) / 5.0, 200 + index * 37 % 200)).collect();
    let rows = rows(&format!("{HEADER}{trace}"), "maxReplicas: 100", "--slots 16");
    let [inflight, hpa] = [0, 1].map(|row| rows[row]["peak_replicas"].as_u64().unwrap());
    assert!(inflight <= 16 && hpa > 24, "{inflight}, {hpa}");
}

#[test]
fn between_bursts_a_goal_that_no_pod_can_meet_costs_nothing() {
    let arrival = |index: u32| f64::from(index / 200 * 100) + f64::from(index % 200) / 20.0;
    let between_bursts = |index: u32| format!("{},10,20\n", 100 * (index / 8) + 40 + 7 * (index % 8));
    let trace: String =
        (0..2000).map(|index| format!("{},10,20\n", arrival(index))).chain((0..80).map(between_bursts)).collect();
    let peak = |goal: &str| {
        rows(&format!("{HEADER}{trace}"), &format!("maxReplicas: 50, {goal}"), "--slots 16")[0]["peak_replicas"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(peak("latency: {interTokenMs: 20}"), peak(""));
}

#[test]
fn the_table_and_the_plot_name_each_policy() {
    let trace = format!("\u{feff}{HEADER}0,1,6\n9,1,5\n");
    let utf16: Vec<u8> = trace.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (table, plot) = simulate(&utf16, "maxReplicas: 3", "--plot plot.svg").unwrap();
    assert!(table.starts_with("2 requests; pods start in 60s and have 2 slots"), "{table}");
    assert_eq!(
        table.lines().skip(3).map(|row| row.split(' ').next().unwrap()).collect::<Vec<_>>(),
        ["inflight", "hpa", "knative"]
    );
    assert!(["<svg", "a&lt;b&gt;", "inflight", "hpa", "knative"].iter().all(|text| plot.contains(text)), "{plot}");
}

#[test]
fn a_mistake_is_named() {
    let trace = format!("{HEADER}0,1,1\n5,1,1\n");
    let cases = [
        ("maxReplicas: 2, targetRequest: 3", "", r#"spec.autoscaling has no field "targetRequest""#),
        ("maxReplicas: 2, minReplicas: 3", "", "minReplicas must be from 0 to maxReplicas"),
        ("maxReplicas: many", "", "autoscaling.maxReplicas"),
        ("maxReplicas: 2", "--pod-start soon", "expected a time such as"),
        ("maxReplicas: 2", "--plot plot.png", "only SVG"),
        ("maxReplicas: 2", "--warm-up 1m", "the trace lasts 5s"),
    ];
    for (autoscaling, flags, expected) in cases {
        let error = simulate(trace.as_bytes(), autoscaling, flags).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

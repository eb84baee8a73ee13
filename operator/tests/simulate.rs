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

/// Several models and their pool. A step takes 1 s, a pod has one slot, and it starts in 90 s. Weights load in 5 s.
mod pool {
    use super::*;

    const FROM_ZERO: &str = "autoscaling: {minReplicas: 0, maxReplicas: 1, scaleDownDelaySeconds: 10}";

    fn model(name: &str, spec: &str) -> String {
        format!(
            "---\nkind: InferenceDeployment\nmetadata: {{name: {name}}}\nspec: {{model: {{name: org/{name}}}, {spec}}}\n"
        )
    }

    fn borrower(name: &str, priority: i32) -> String {
        model(name, &format!("pool: {{name: gpus, priority: {priority}}}, {FROM_ZERO}"))
    }

    fn pool(size: &str) -> String {
        format!(
            "---\nkind: EnginePool\nmetadata: {{name: gpus}}\nspec: {{{size}, engine: {{args: [--max-num-seqs=1]}}}}\n"
        )
    }

    /// Two models of the same priority.
    fn pair(size: &str) -> String {
        pool(size) + &borrower("a", 0) + &borrower("b", 0)
    }

    /// `rows` is the second, the prompt's and the reply's tokens, and the model, in `all.csv`.
    fn run(manifests: &str, rows: &str, flags: &str) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let line = |ms: u64| format!("{{\"timestamp\": {ms}, \"input_length\": 1, \"output_length\": 1}}\n");
        for (name, text) in [
            ("all.yaml", manifests.to_owned()),
            ("all.csv", format!("{},model\n{rows}", HEADER.trim())),
            ("early.jsonl", line(0)),
            ("later.jsonl", line(100_000)),
            ("dated.csv", format!("{HEADER}2026-03-04 13:00:00,1,1")),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_inflight-operator"));
        command.args("simulate --resource all.yaml --step-time 1 --pod-start 90s --load-time 5s".split(' '));
        for (flag, default) in [("--trace", "all.csv"), ("--token-time", "0")] {
            if !flags.contains(flag) {
                command.args([flag, default]);
            }
        }
        let output = command.args(flags.split_whitespace()).current_dir(&folder).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// Separate deployments, and then the pool.
    fn outcomes(manifests: &str, rows: &str, flags: &str) -> Vec<Value> {
        serde_json::from_str(&run(manifests, rows, &format!("{flags} --json")).unwrap()).unwrap()
    }

    fn first_token_ms(outcome: &Value, model: usize) -> f64 {
        outcome["models"][model]["p95_time_to_first_token_ms"].as_f64().unwrap()
    }

    #[test]
    fn a_model_at_zero_waits_for_its_weights_in_a_pool_and_for_a_pod_without_one() {
        let outcomes = outcomes(&pair("replicas: 1"), "0,1,1,a\n100,1,1,b", "");
        assert_eq!([&outcomes[0]["layout"], &outcomes[1]["layout"]], ["separate", "pool"]);
        assert_eq!([first_token_ms(&outcomes[0], 1), first_token_ms(&outcomes[1], 1)], [91_000.0, 6000.0]);
        assert_eq!([&outcomes[0]["peak_devices"], &outcomes[1]["peak_devices"]], [2, 1]);
        assert_eq!(outcomes[1]["mean_devices"], 1.0);
    }

    #[test]
    fn going_back_to_an_engine_that_kept_the_model_costs_no_load() {
        let pool = outcomes(&pair("replicas: 2"), "0,1,1,a\n100,1,1,a\n200,1,1,b", "").remove(1);
        assert!(pool["models"][0]["mean_devices"].as_f64().unwrap() < 0.2, "it gave its engine back: {pool}");
        assert_eq!([&pool["loads"], &pool["p95_time_to_first_token_ms"]], [0.0, 1000.0]);
    }

    #[test]
    fn a_stream_whose_engine_moves_goes_first_and_computes_its_tokens_again() {
        // A token costs 0.25 s. a has loaded at second 5.25, and has its ninth token at 41.25. b takes the engine at 42,
        // answers at 48.25 and gives it back at 48.5. a loads until 53.5, computes 109 tokens until 81.75, and ends at 83.
        // Only then is the request served that has waited since second 30.
        let manifests =
            pool("replicas: 1") + &borrower("a", 0) + &borrower("b", 1).replace("Seconds: 10", "Seconds: 0");
        let pool = outcomes(&manifests, "0,100,11,a\n30,1,1,a\n42,1,1,b", "--token-time 250ms").remove(1);
        assert_eq!([&pool["hand_overs"], &pool["loads"]], [1, 3]);
        assert_eq!(first_token_ms(&pool, 0), 84_250.0 - 30_000.0);
    }

    #[test]
    fn a_stream_that_stalls_after_a_hand_over_is_late() {
        let manifests = pool("replicas: 1") + &borrower("a", 0) + &borrower("b", 1);
        let late = |limit: &str| {
            let pool = outcomes(&manifests, "0,1,100,a\n50,1,1,b", &format!("--late {limit}")).remove(1);
            pool["models"][0]["late_fraction"].clone()
        };
        // It first waits for a load of 5 s, and later for two more, b's answer and a pause.
        assert_eq!([late("15s"), late("30s")], [1.0, 0.0]);
    }

    #[test]
    fn an_autoscaled_pool_pays_for_its_spare_engine_and_starts_another_once_that_is_lent() {
        let size = "autoscaling: {minReplicas: 0, maxReplicas: 9, spare: 1, scaleDownDelaySeconds: 0}";
        let pool = outcomes(&pair(size), "0,1,1,a\n100,1,1,b\n200,1,1,b", "--warm-up 50s").remove(1);
        assert_eq!(pool["peak_devices"], 2);
        assert!((1.1..1.2).contains(&pool["mean_devices"].as_f64().unwrap()), "{pool}");
        assert!(first_token_ms(&pool, 1) <= 6000.0, "{pool}");
    }

    #[test]
    fn a_model_without_a_pool_keeps_its_own_pods_beside_it() {
        let manifests = pair("replicas: 1") + &model("c", "replicas: 3");
        let outcomes = outcomes(&manifests, "0,1,1,a\n9,1,1,org/c", "--pool-replicas 1,4");
        assert_eq!([&outcomes[1]["mean_devices"], &outcomes[2]["mean_devices"]], [4.0, 7.0]);
        assert_eq!(outcomes[1]["models"][2]["requests"], 1);
    }

    #[test]
    fn traces_of_their_own_share_a_clock_unless_they_are_aligned() {
        let b_waits = |flags| first_token_ms(&outcomes(&pair("replicas: 1"), "", flags)[0], 1);
        assert_eq!(b_waits("--trace a=early.jsonl --trace b=later.jsonl"), 91_000.0);
        assert_eq!(b_waits("--trace a=dated.csv --trace b=later.jsonl --align-traces"), 1000.0);
    }

    #[test]
    fn the_table_has_a_row_for_each_layout_and_for_each_model_in_it() {
        let table = run(&pair("replicas: 1"), "0,1,1,a", "").unwrap();
        let expected = "\
layout        mean devices  peak     late  p95 first token  loads  hand-overs
separate              2.00     2    0.00%           1.00 s      0           0
pool of 1             1.00     1    0.00%           1.00 s      0           0

model  layout        mean devices  peak     late  p95 first token
a      separate              1.00     1    0.00%           1.00 s
a      pool of 1             1.00     1    0.00%           1.00 s
b      separate              1.00     1    0.00%      no requests
b      pool of 1             0.00     0    0.00%      no requests
";
        assert_eq!(table.split_once("\n\n").unwrap().1, expected);
    }

    #[test]
    fn a_mistake_is_named() {
        let good = pair("replicas: 1");
        let cases = [
            (good.clone(), "0,1,1,c", "", r#"no InferenceDeployment is named or serves "c""#),
            (good.clone(), "0,1,1,", "", "line 2 names no model"),
            (good.clone(), "", "--trace a=early.jsonl --trace b=dated.csv", "--align-traces"),
            (good.clone(), "0,1,1,a", "--sweep", "take one model"),
            (good.clone() + &borrower("a", 0), "", "", "a metadata.name of its own"),
            (good.replace("priority", "prio"), "", "", r#"spec.pool has no field "prio""#),
            (pair("autoscaling: {maxReplicas: 2, spares: 1}"), "", "", r#"has no field "spares""#),
            (pair("autoscaling: {maxReplicas: 2, minReplicas: 3}"), "", "", "minReplicas must be from 0"),
            (borrower("a", 0), "", "", "a borrows from EnginePool gpus"),
            (pool("replicas: 1") + &model("a", FROM_ZERO), "", "", "no InferenceDeployment borrows"),
            (model("a", FROM_ZERO), "", "--pool-replicas 2", "needs an EnginePool"),
        ];
        for (manifests, rows, flags, expected) in cases {
            let error = run(&manifests, rows, flags).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}

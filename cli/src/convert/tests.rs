use super::*;

fn convert_text(text: &str, runtime: Option<Runtime>) -> Result<Vec<Conversion>> {
    convert_all(&manifests::parse(text)?, &ConvertArgs { file: "old.yaml".into(), name: None, runtime })
}

fn deployment(mut container: Value, mut pod: Value) -> Value {
    container["image"] = "vllm/vllm-openai:v0.30.0".into();
    pod["containers"] = json!([container]);
    json!({"kind": "Deployment", "metadata": {"name": "chat"}, "spec": {"template": {"spec": pod}}})
}

fn converted(container: Value, pod: Value) -> (Value, String) {
    let conversion = convert_text(&deployment(container, pod).to_string(), None).unwrap().remove(0);
    (conversion.manifest["spec"].clone(), conversion.report())
}

fn error_of(text: &str) -> String {
    format!("{:#}", convert_text(text, None).err().expect("it was converted"))
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{text}");
}

#[test]
fn a_usual_manifest_becomes_a_short_one_and_what_is_left_is_named() {
    let conversion = convert_text(include_str!("../../examples/vllm.yaml"), None).unwrap().remove(0);
    let expected = json!({
        "model": {
            "name": "Qwen/Qwen3-8B",
            "servedName": "chat",
            "tokenSecretRef": {"name": "hf", "key": "token"},
            "cache": {"claimName": "models"},
        },
        "engine": {"args": ["--max-model-len", "8192", "--enforce-eager"], "resources": {"limits": {"nvidia.com/gpu": 1}}},
        "pod": {"nodeSelector": {"nvidia.com/gpu.present": "true"}},
        "autoscaling": {"minReplicas": 1, "maxReplicas": 4},
    });
    assert_eq!(conversion.manifest["spec"], expected);
    let report = conversion.report();
    for words in
        ["runs on Inflight's engine", "--enforce-eager has no effect", "readinessProbe", "/dev/shm", "8000 and not 80"]
    {
        assert_says(&report, words);
    }
    assert_eq!(manifests::parse(&to_yaml(&conversion.manifest).unwrap()).unwrap(), [conversion.manifest]);
}

#[test]
fn every_way_to_write_the_command_gives_the_same_spec() {
    let flags = ["--max_model_len", "4096", "--hf-overrides", r#"{"a": 1}"#];
    let with_flags = |start: &[&str]| json!([start, &flags].concat());
    let script = "set -e\nexec vllm serve \"${MODEL}\" \\\n  --port=8000 --max_model_len 4096 --hf-overrides '{\"a\": 1}' 2>&1\n";
    for mut container in [
        json!({"args": with_flags(&["org/m"])}),
        json!({"args": with_flags(&["--model=old", "--host", "0.0.0.0", "--model", "$(MODEL)"])}),
        json!({"command": ["vllm", "serve"], "args": ["org/m", "--max_model_len", 4096, flags[2], flags[3]]}),
        json!({"command": with_flags(&["python3", "-u", "-m", "vllm.entrypoints.openai.api_server", "--model", "org/m"])}),
        json!({"command": ["sh", "-c", script.replace("${MODEL}", "${MODEL:-other}").replace("4096", "${LEN:-4096}")]}),
        json!({"command": ["/bin/bash", "-lc"], "args": [script]}),
        json!({"command": ["sh", "-c", script.replace('\n', "\r\n")]}),
    ] {
        container["env"] = json!([{"name": "MODEL", "value": "org/m"}]);
        let (spec, report) = converted(container.clone(), json!({}));
        assert_eq!(
            [&spec["model"], &spec["engine"]["args"]],
            [&json!({"name": "org/m"}), &json!(flags)],
            "{container}"
        );
        assert!(!report.contains("Not carried"), "{report}");
    }
}

#[test]
fn a_scripts_variables_are_kept_and_its_other_commands_are_named() {
    let script = "pip install x --token s3cret && export A=1 KEY=$KEY; B=$A MORE='--seed 1' \
        vllm serve org/m --api-key $KEY 'a$b' $MORE | tee log";
    let key = json!({"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}});
    let (spec, report) = converted(json!({"command": ["sh", "-c", script], "env": [key]}), json!({}));
    let more = json!({"name": "MORE", "value": "--seed 1"});
    assert_eq!(spec["engine"]["env"], json!([key, {"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}, more]));
    assert_eq!(spec["engine"]["args"], json!(["--api-key", "$(KEY)", "a$b", "--seed", "1"]));
    assert!(report.contains("`pip ...`") && report.contains("`tee ...`") && !report.contains("s3cret"), "{report}");
}

#[test]
fn what_only_vllm_can_do_keeps_its_image_and_its_flags() {
    for (container, reason) in [
        (json!({"args": ["org/m", "-tp", "2"]}), "--tensor-parallel-size 2 cannot be honoured"),
        (json!({"args": ["org/m", "--a-new-flag", "x"]}), "--a-new-flag is not a known flag"),
        (json!({"args": ["org/m", "--chat-template", "examples/tools.jinja"]}), "is a file of vLLM's image"),
        (json!({"args": ["org/m", "--seed", "1"], "resources": {"limits": {"amd.com/gpu": 1}}}), "amd.com/gpu"),
    ] {
        let (spec, report) = converted(container.clone(), json!({}));
        assert_eq!([&spec["engine"]["runtime"], &spec["engine"]["image"]], ["VLLM", "vllm/vllm-openai:v0.30.0"]);
        assert_eq!(items(&spec["engine"]["args"]), &items(&container["args"])[1..]);
        assert_says(&report, "needs `runtime: VLLM`, which is set");
        assert_says(&report, reason);
    }
}

#[test]
fn a_flag_that_only_the_pod_can_read_is_kept_and_said_to_be_unchecked() {
    let args =
        json!(["org/m", "--config", "/etc/flags.yaml", "--max-num-seqs", "$(N)", "--served-model-name", "a", "b"]);
    let (spec, report) = converted(json!({"args": args}), json!({}));
    assert_eq!(spec["engine"], json!({"args": items(&args)[1..]}));
    assert_says(&report, "--config was not checked");
    assert_says(&report, "--max-num-seqs was not checked");
}

#[test]
fn a_cache_in_roots_home_moves_with_the_paths_that_lead_into_it() {
    let container =
        json!({"args": ["/root/.cache/my-model"], "volumeMounts": [{"name": "disk", "mountPath": "/root/.cache"}]});
    let volumes = json!([{"name": "disk", "hostPath": {"path": "/mnt"}}]);
    let (spec, report) = converted(container, json!({"volumes": volumes}));
    let engine = json!({
        "env": [{"name": "HF_HOME", "value": "/cache/huggingface"}],
        "volumeMounts": [{"name": "disk", "mountPath": "/cache"}],
    });
    assert_eq!(
        spec,
        json!({"model": {"name": "/cache/my-model", "servedName": "/root/.cache/my-model"}, "engine": engine, "pod": {"volumes": volumes}})
    );
    assert_says(&report, "Check that it may use /cache");
}

#[test]
fn a_volume_for_the_hub_alone_moves_too_with_the_variables_that_name_it() {
    let [old, new] = ["/root/.cache/huggingface/hub", "/cache/hub"]
        .map(|path| (json!([{"name": "disk", "mountPath": path}]), json!([{"name": "HF_HUB_CACHE", "value": path}])));
    let volumes = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "hub"}}]);
    let (spec, _) =
        converted(json!({"args": ["org/m"], "volumeMounts": old.0, "env": old.1}), json!({"volumes": volumes}));
    assert_eq!(spec["engine"], json!({"env": new.1, "volumeMounts": new.0}));
}

#[test]
fn what_would_not_start_under_the_operator_is_mended_and_said() {
    let (spec, report) = converted(json!({"args": ["org/m"]}), json!({"initContainers": [{"name": "download"}]}));
    assert_eq!(spec["pod"]["securityContext"], json!({"runAsNonRoot": false}));
    assert_says(&report, "runAsNonRoot is false");

    let old_vllm = deployment(json!({"args": ["org/m"]}), json!({})).to_string().replace("v0.30.0", "v0.11.0");
    let conversion = convert_text(&old_vllm, Some(Runtime::Vllm)).unwrap().remove(0);
    assert_eq!(conversion.manifest["spec"]["engine"], json!({"runtime": "VLLM"}));
    assert_says(&conversion.report(), "v0.11.0, which lacks --shutdown-timeout");
}

#[test]
fn a_files_mode_is_octal_as_for_kubectl() {
    assert_eq!(manifests::parse("defaultMode: 0755").unwrap(), [json!({"defaultMode": 0o755})]);
}

#[test]
fn a_list_from_kubectl_is_read_and_no_field_is_dropped_in_silence() {
    let pod = json!({"hostIPC": true, "dnsPolicy": "ClusterFirst", "schedulerName": "default-scheduler", "securityContext": {}});
    let mut workload = deployment(json!({"args": ["org/m"], "workingDir": "/w", "env": null}), pod);
    workload["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "proxy"}));
    let conversion = convert_text(&json!({"kind": "List", "items": [workload]}).to_string(), None).unwrap().remove(0);
    assert_eq!(conversion.manifest["spec"], json!({"model": {"name": "org/m"}}));
    let named: Vec<&str> =
        conversion.notes.not_carried.iter().map(|note| note.split([':', '.']).next().unwrap()).collect();
    assert_eq!(named, ["Container proxy", "The container's workingDir", "The pod's hostIPC"]);
}

#[test]
fn what_cannot_be_converted_names_its_cause() {
    let of = |container: Value| deployment(container, json!({})).to_string();
    for (text, words) in [
        (String::new(), "has no Deployment: it has no Kubernetes object"),
        ("kind: Service".into(), "it has only Service"),
        ("kind: Deployment".into(), "no container in old.yaml runs vLLM"),
        ("name: {{ .Values.name }}: x\n  y".into(), "helm template"),
        (of(json!({"args": ["--port", "80"]})), "names no model"),
        (of(json!({"args": ["$(FROM_A_SECRET)"]})), "write its name"),
        (of(json!({"command": ["vllm serve org/m --api-key s3cret"]})), "its command vllm is not vLLM's own"),
        (of(json!({"command": [null]})), "no container"),
        (of(json!({"command": ["sh", "-c", "vllm serve org/m -tp $(nproc)"]})), "the value from nproc"),
        (of(json!({"command": ["sh", "-c", "if [ $BIG ]; then L=9; fi; vllm serve org/m"]})), "has `if`"),
        (of(json!({"command": ["sh", "-c", "vllm serve org/m \\\n # --dtype half \\\n --seed 1"]})), "breaks off"),
        (of(json!({"command": ["sh", "-c", "vllm serve org/m \\ \n --seed 1"]})), "breaks off"),
        (of(json!({"command": ["sh", "-c", "vllm serve org/m", "--seed", "1"]})), "flags follow its script"),
        (of(json!({"args": "--model org/m"})), "must be lists"),
        (of(json!({"args": ["org/m", "--seed=1", "2"]})), "a word after --seed belongs to no flag"),
        (of(json!({"command": ["sh", "-c", "vllm serve 'org/m"]})), "never closed"),
        (of(json!({"args": ["org/m"], "envFrom": "x"})), "engine.envFrom"),
        (of(json!({"args": ["org/m"]})).replace("chat", "llama-3.1"), "with --name"),
    ] {
        assert_says(&error_of(&text), words);
    }
}

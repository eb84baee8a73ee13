//! Command lines written for vLLM.

use std::process::Stdio;

use serde_json::{Map, Value, json};
use tokio::process::Command;

use crate::models::worst_difference;
use crate::support::{Process, assert_says, data, engine, failure, read_json, tiny, tiny_copy};

#[tokio::test]
async fn a_typical_command_line_works_and_says_what_it_left_out() {
    let flags = "--trust-remote-code --enable-chunked-prefill --max_num_batched_tokens 1k --dtype=bfloat16 -tp 1 \
                 --max-model-len 0.125K --gpu-memory-utilization 0.9 --swap-space 4 --enable-prefix-caching \
                 --served-model-name old --served-model-name my_model --enable-server-load-tracking";
    let process = Process::start(tiny("llama3").args(flags.split(' ')).env("VLLM_API_KEY", "key")).await;
    for words in ["--trust-remote-code has no effect", "--swap-space 4 has no effect", "max_num_batched_tokens=1000"] {
        assert_says(&process.log, words);
    }
    assert_eq!(process.get("/v1/models").await.status(), 401);
    let models = process.http.get(process.url("/v1/models")).bearer_auth("key").send().await.unwrap();
    let models = models.json::<Value>().await.unwrap()["data"].take();
    assert_eq!(
        (&models[0]["id"], &models[0]["max_model_len"], &models[1]),
        (&json!("my_model"), &json!(128), &Value::Null)
    );
}

#[tokio::test]
async fn a_key_file_replaces_the_variable_and_is_followed_live() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "old").unwrap();
    // As in a pod, which has its Secret in both.
    let process =
        Process::start(tiny("llama3").env("VLLM_API_KEY", "old").env("INFLIGHT_API_KEY_FILE", file.path())).await;
    let status =
        async |key| process.http.get(process.url("/v1/models")).bearer_auth(key).send().await.unwrap().status();
    assert_eq!([status("old").await, status("new").await], [200, 401]);

    std::fs::write(&file, "new\r\nother\r\n").unwrap();
    let changed = async {
        while status("new").await != 200 {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(30), changed).await.unwrap();
    assert_eq!([status("old").await, status("other").await], [401, 200]);
}

#[tokio::test]
async fn a_flag_that_would_change_results_or_topology_is_refused() {
    for (flags, cause) in [
        ("--tensor-parallel-size 2", "--tensor-parallel-size 2 cannot be honoured: an engine uses one device"),
        ("--kv_cache_dtype=fp8_e5m2", "invalid value 'fp8_e5m2' for '--kv-cache-dtype"),
        ("--dtype float32", "16 bits"),
        ("--quantization gguf", "invalid value 'gguf' for '--quantization"),
        ("--quantization awq", "not quantized"),
        ("--some-future-flag", "--some-future-flag"),
        ("--max-num-seqs 18446744073709551615", "from 1 to 1G"),
        ("--api-key=", "an API key is empty"),
        (r#"--override-generation-config {"top_p":7}"#, "top_p must be above 0 and at most 1"),
    ] {
        assert_says(&failure(tiny("llama3").args(flags.split(' '))).await, cause);
    }
}

#[tokio::test]
async fn one_start_and_check_both_name_every_flag_that_is_refused() {
    let flags = ["-tp", "2", "--enable-sleep-mode", "--quantization", "gguf", "--swap-space", "4"];
    let mut check = Command::new(env!("CARGO_BIN_EXE_inflight-engine"));
    let checked = check.args(["check", "vllm", "serve", "no/such-model"]).args(flags).output().await.unwrap();
    assert_eq!(checked.status.code(), Some(1));
    for said in [failure(tiny("llama3").args(flags)).await, String::from_utf8(checked.stdout).unwrap()] {
        for words in ["--tensor-parallel-size 2", "--enable-sleep-mode", "'gguf'", "--swap-space 4 has no effect"] {
            assert_says(&said, words);
        }
    }
}

#[tokio::test]
async fn check_accepts_only_what_would_start() {
    for (words, verdict) in [
        (&["m", "--swap-space", "4"][..], "these flags are accepted"),
        (&["--served-model-name", "x", "m"], "refused: there is no model"),
        (&["m", "--model", "other"], "refused: the model is named twice"),
        (&["vllm serve m --enforce-eager"], "refused: the model's name has flags"),
        (&["m", "--root-path", "/v1"], "refused: invalid value '/v1'"),
    ] {
        let mut check = Command::new(env!("CARGO_BIN_EXE_inflight-engine"));
        let checked = check.arg("check").args(words).output().await.unwrap();
        assert_says(&String::from_utf8(checked.stdout).unwrap(), verdict);
        assert_eq!(checked.status.success(), !verdict.starts_with("refused"));
    }
}

#[tokio::test]
async fn it_answers_to_vllms_python_module_and_to_no_other() {
    let python = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inflight-engine"));
        command.arg0("/usr/local/bin/python3").args(arguments.split(' ')).stderr(Stdio::piped()).kill_on_drop(true);
        command
    };
    let folder = tiny_copy("llama3");
    let mut server = python("-u -m vllm.entrypoints.openai.api_server --host 127.0.0.1 --port 0 --device cpu --model");
    assert_eq!(Process::start(server.arg(folder.path())).await.get("/health").await.status(), 200);
    assert_says(&failure(&mut python("-c pass")).await, "not Python");
}

#[tokio::test]
async fn max_logprobs_sets_how_many_a_request_may_ask_for() {
    let process = Process::start(tiny("llama3").args(["--max-logprobs", "50"])).await;
    let reply = process.reply(json!({"prompt": "t5", "max_tokens": 1, "temperature": 0, "logprobs": 50})).await;
    assert_eq!(reply["choices"][0]["logprobs"]["top_logprobs"][0].as_object().unwrap().len(), 50);
    assert_says(&process.refusal(json!({"prompt": "t5", "logprobs": 51})).await, "from 0 to 50");
}

#[tokio::test]
async fn an_automatic_context_is_what_the_cache_holds() {
    let process =
        Process::start(tiny("llama3").args(["--max-model-len", "-1", "--num-gpu-blocks-override", "3"])).await;
    assert_says(&process.log, "max_model_len=48");
}

#[tokio::test]
async fn a_rope_override_works_in_either_spelling_on_a_config_in_either() {
    let (folder, expected) = (tiny_copy("qwen3"), data("tiny/qwen3/expected.json"));
    let yarn = json!({"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64});
    let mut wrong_base = yarn.clone();
    wrong_base["rope_theta"] = 77.into();
    let new = json!({"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}});
    let old = json!({"rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 2}});
    for (saved, overrides, is_right) in [
        (&new, json!({}), false),
        (&new, json!({"rope_scaling": yarn}), true),
        (&new, json!({"rope_parameters": yarn}), true),
        (&old, json!({"rope_parameters": yarn}), true),
        (&json!({"rope_parameters": wrong_base}), json!({"rope_theta": 1e6}), true),
    ] {
        let mut config: Map<String, Value> = read_json(&data("tiny/qwen3/config.json"));
        config.remove("rope_parameters");
        config.extend(saved.as_object().unwrap().clone());
        std::fs::write(folder.path().join("config.json"), json!(config).to_string()).unwrap();
        let process = Process::start(engine(folder.path()).args(["--hf-overrides", &overrides.to_string()])).await;
        assert_eq!(worst_difference(&process, &expected).await < 0.01, is_right, "{overrides} on {saved}");
    }
}

#[tokio::test]
async fn a_server_seed_repeats_a_whole_run_and_not_one_request() {
    let mut runs = Vec::new();
    for _ in 0..2 {
        let process = Process::start(tiny("llama3").args(["--seed", "7"])).await;
        let request = json!({"prompt": "t5", "ignore_eos": true});
        runs.push([process.text(request.clone()).await, process.text(request).await]);
    }
    assert!(runs[0] == runs[1] && runs[0][0] != runs[0][1], "{runs:?}");
}

#[tokio::test]
async fn default_template_variables_give_way_to_a_requests_own() {
    let flags = ["--chat-template", "{{ lead }}", "--default-chat-template-kwargs", r#"{"lead": "t3"}"#];
    let process = Process::start(tiny("llama3").args(flags)).await;
    for (variables, tokens) in [(Value::Null, json!([3])), (json!({"lead": "t4"}), json!([4]))] {
        let chat = json!({"messages": [{"role": "user", "content": ""}], "chat_template_kwargs": variables});
        assert_eq!(process.post_to("/tokenize", chat).await["tokens"], tokens);
    }
}

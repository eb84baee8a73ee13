//! Adapters coming and going on the real binary. Their arithmetic is compared with peft's in `tests/transformers`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::cuda::emulated;
use crate::support::{Client, Process, assert_says, data, eventually, failure, joined_text, read_json, tiny};

fn adapter(name: &str) -> PathBuf {
    data("adapters").join(name)
}

fn engine() -> Command {
    let mut command = tiny("qwen2");
    command.args(["--served-model-name", "base"]);
    command
}

fn with_modules(names: &[&str]) -> Command {
    let mut command = engine();
    command.args(["--enable-lora", "--lora-modules"]);
    command.args(names.iter().map(|name| format!("{name}={}", adapter(name).display())));
    command
}

fn request(model: &str) -> Value {
    json!({"model": model, "prompt": [5], "temperature": 0, "max_tokens": 8, "ignore_eos": true})
}

/// So many choices that it is still running when a test looks.
fn long_request(model: &str) -> Value {
    json!({"model": model, "prompt": [5], "temperature": 0, "max_tokens": 250, "ignore_eos": true, "n": 64})
}

/// What peft answers to [`request`].
fn expected(name: &str) -> String {
    let cases: Value = read_json(&adapter(name).join("expected.json"));
    cases[0]["steps"].as_array().unwrap().iter().map(|step| format!(" t{}", step["token"])).collect()
}

async fn model_ids(engine: &Client) -> Vec<String> {
    let models: Value = engine.get("/v1/models").await.json().await.unwrap();
    models["data"].as_array().unwrap().iter().map(|card| card["id"].as_str().unwrap().to_owned()).collect()
}

/// Its status and its body.
async fn call(engine: &Client, path: &str, body: Value) -> (u16, String) {
    let response = engine.http.post(engine.url(path)).json(&body).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn an_adapter_is_chosen_by_model_and_named_in_the_list_the_reply_and_the_record() {
    let as_json = json!({"name": "poem", "path": adapter("poem"), "base_model_name": "org/base"});
    let mut engine = Process::start(with_modules(&["sql"]).arg(as_json.to_string()).arg("--enable-log-requests")).await;
    let mut records = BufReader::new(engine.child.stdout.take().unwrap()).lines();
    for name in ["sql", "poem"] {
        let reply = engine.reply(request(name)).await;
        assert_eq!((&reply["model"], &reply["choices"][0]["text"]), (&json!(name), &json!(expected(name))));
        let record: Value = serde_json::from_str(&records.next_line().await.unwrap().unwrap()).unwrap();
        assert_eq!((&record["model"], &record["adapter"]), (&json!("base"), &json!(name)));
    }
    assert!(![expected("sql"), expected("poem")].contains(&engine.text(request("base")).await));

    let models: Value = engine.get("/v1/models").await.json().await.unwrap();
    assert_eq!(model_ids(&engine).await, ["base", "poem", "sql"]);
    assert_eq!((&models["data"][2]["parent"], &models["data"][2]["root"]), (&json!("base"), &json!(adapter("sql"))));
    assert_eq!(engine.post_to("/tokenize", json!({"model": "sql", "prompt": "t5"})).await["tokens"], json!([5]));
    let (status, body) = call(&engine, "/v1/completions", request("other")).await;
    assert!(status == 404 && body.contains("base, poem, sql"), "{body}");
    for path in ["/v1/load_lora_adapter", "/v1/unload_lora_adapter"] {
        assert_eq!(call(&engine, path, json!({"lora_name": "sql", "lora_path": adapter("sql")})).await.0, 404);
    }
}

#[tokio::test]
async fn the_metric_and_the_load_show_which_adapter_runs_and_which_waits_for_its_slot() {
    let engine = Process::start(with_modules(&["sql", "poem"]).args(["--max-num-seqs", "2"])).await;
    let shows = async |running: &str, waiting: &str| {
        let labels = format!(r#"{{max_lora="1",running_lora_adapters="{running}",waiting_lora_adapters="{waiting}"}}"#);
        eventually(&labels, async || engine.get("/metrics").await.text().await.unwrap().contains(&labels)).await;
        assert!(engine.metric("vllm:lora_requests_info").await > 1.7e9);
    };
    let in_slots = async || {
        let load: Value = engine.get("/load?adapters=true").await.json().await.unwrap();
        (load["adapter_changes"].clone(), json!([load["adapters"][0]["is_in_slot"], load["adapters"][1]["is_in_slot"]]))
    };
    shows("", "").await;
    let first = engine.open(&long_request("sql")).await;
    shows("sql", "sql").await;
    let second = engine.open(&long_request("poem")).await;
    shows("sql", "poem,sql").await;
    let (changes, slots) = in_slots().await;
    assert_eq!(slots, json!([false, true]));

    drop(first);
    shows("poem", "poem").await;
    drop(second);
    shows("", "").await;
    let (later_changes, slots) = in_slots().await;
    assert!(slots == json!([true, false]) && later_changes != changes);
}

#[tokio::test]
async fn the_routes_load_replace_and_unload_and_open_requests_keep_their_adapter() {
    let mut command = engine();
    command.args(["--enable-lora", "--enable-prompt-tokens-details"]).env("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "True");
    let engine = Process::start(&mut command).await;
    let load = async |name: &str, path: &Path, in_place: bool| {
        call(&engine, "/v1/load_lora_adapter", json!({"lora_name": name, "lora_path": path, "load_inplace": in_place}))
            .await
    };
    let cached_tokens = async || {
        let reply = engine.reply(json!({"model": "tuned", "prompt": vec![7; 40], "max_tokens": 1})).await;
        reply["usage"]["prompt_tokens_details"]["cached_tokens"].clone()
    };
    assert_eq!(
        load("tuned", &adapter("sql"), false).await,
        (200, "Success: LoRA adapter 'tuned' added successfully.".into())
    );
    assert_eq!([cached_tokens().await, cached_tokens().await], [0, 32]);
    for (name, path, in_place, cause) in [
        ("tuned", adapter("poem"), false, "load_inplace"),
        ("tuned", data("tiny/qwen2"), true, "has no adapter_config.json"),
        ("base", adapter("poem"), true, "the base model's"),
        ("a,b", adapter("poem"), false, "no comma"),
        ("", adapter("poem"), false, "1 to 256 bytes"),
    ] {
        let (status, body) = load(name, &path, in_place).await;
        assert!(status == 400 && body.contains(cause), "{body}");
    }

    let open = engine.stream(long_request("tuned")).await;
    assert_eq!(load("tuned", &adapter("poem"), true).await.0, 200);
    assert_eq!(engine.text(request("tuned")).await, expected("poem"));
    assert_eq!(cached_tokens().await, 0);
    for status in [200, 404] {
        assert_eq!(call(&engine, "/v1/unload_lora_adapter", json!({"lora_name": "tuned"})).await.0, status);
    }
    assert_eq!(engine.post(&request("tuned")).await.status(), 404);
    let mut of_last_choice = open.rest().await;
    of_last_choice.retain(|chunk| chunk["choices"][0]["index"] == 63);
    assert!(joined_text(&of_last_choice).starts_with(&expected("sql")));
}

#[tokio::test]
async fn flags_that_cannot_work_end_the_start_with_the_cause() {
    let module = format!("sql={}", adapter("sql").display());
    for (flags, cause) in [
        (&["--lora-modules", &module][..], "needs --enable-lora"),
        (&["--enable-lora", "--lora-modules", "sql"], "NAME=SOURCE"),
        (&["--enable-lora", "--lora-modules", &module, &module], r#"names "sql" twice"#),
        (&["--enable-lora", "--lora-modules", &format!("{module}/adapter_model.safetensors")], "name the folder"),
        (&["--enable-lora", "--lora-modules", "sql=/no/such/folder"], "neither a folder nor a hub id"),
        (&["--enable-lora", "--max-loras", "0"], "--max-loras must be from 1"),
        (&["--enable-lora", "--max-lora-rank", "1", "--lora-modules", &module], "--max-lora-rank"),
    ] {
        assert_says(&failure(engine().args(flags)).await, cause);
    }
    assert_says(&failure(&mut crate::support::engine(adapter("sql"))).await, "is an adapter");
}

/// Stands for the ConfigMap that the operator keeps.
struct List(TempDir);

impl List {
    fn path(&self) -> PathBuf {
        self.0.path().join("adapters.json")
    }

    fn write(&self, version: u32, adapters: &[(&str, &Path)]) {
        let adapters = Vec::from_iter(adapters.iter().map(|(name, source)| json!({"name": name, "source": source})));
        std::fs::write(self.path(), json!({"version": version, "adapters": adapters}).to_string()).unwrap();
    }

    /// Returns the engine's reports, once it has tried every adapter.
    async fn change(&self, engine: &Client, version: u32, adapters: &[(&str, &Path)]) -> Value {
        self.write(version, adapters);
        let mut load = Value::Null;
        eventually("the new list", async || {
            load = engine.get("/load?adapters=true").await.json().await.unwrap();
            load["adapter_list_version"] == version && !load["adapters"].to_string().contains(r#""is_loading":true"#)
        })
        .await;
        load["adapters"].take()
    }
}

#[tokio::test]
async fn an_engine_starts_with_its_listed_adapters_and_a_bad_one_harms_no_other_and_is_tried_again() {
    let (list, late) = (List(TempDir::new().unwrap()), TempDir::new().unwrap());
    list.write(1, &[("late", late.path()), ("sql", &adapter("sql"))]);
    let engine = Process::start(engine().env("INFLIGHT_ADAPTERS_FILE", list.path())).await;
    assert_eq!(model_ids(&engine).await, ["base", "sql"]);
    assert_eq!(engine.text(request("sql")).await, expected("sql"));
    let (status, body) = call(&engine, "/v1/completions", request("late")).await;
    assert!(status == 404 && body.contains("has no adapter_config.json"), "{body}");

    for file in ["adapter_model.safetensors", "adapter_config.json"] {
        std::fs::copy(adapter("poem").join(file), late.path().join(file)).unwrap();
    }
    eventually("another try", async || model_ids(&engine).await.len() == 3).await;
    assert_eq!(engine.text(request("late")).await, expected("poem"));
}

#[tokio::test]
async fn an_engine_that_began_with_none_follows_the_list_and_keeps_an_adapter_whose_successor_fails() {
    let list = List(TempDir::new().unwrap());
    let mut engine = Process::start(engine().env("INFLIGHT_ADAPTERS_FILE", list.path())).await;
    assert_eq!(engine.load().await["adapter_list_version"], 0);
    for (version, source) in [(1, "sql"), (2, "poem")] {
        list.change(&engine, version, &[("tuned", &adapter(source))]).await;
        assert_eq!(engine.text(request("tuned")).await, expected(source));
    }
    let reports = list.change(&engine, 3, &[("tuned", Path::new("/no/such/folder"))]).await;
    assert_says(reports[0]["error"].as_str().unwrap(), "neither a folder nor a hub id");
    assert_eq!(engine.text(request("tuned")).await, expected("poem"));
    let models: Value = engine.get("/v1/models").await.json().await.unwrap();
    assert_eq!(models["data"][1]["root"], json!(adapter("poem")));

    let open = engine.stream(long_request("tuned")).await;
    std::fs::remove_file(list.path()).unwrap();
    eventually("no adapters", async || model_ids(&engine).await == ["base"]).await;
    let mut of_last_choice = open.rest().await;
    of_last_choice.retain(|chunk| chunk["choices"][0]["index"] == 63);
    assert!(joined_text(&of_last_choice).starts_with(&expected("poem")));
    engine.terminate();
    assert!(engine.child.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_request_waits_for_its_adapters_first_load_and_a_new_revision_reads_the_files_again() {
    let (list, folder) = (List(TempDir::new().unwrap()), TempDir::new().unwrap());
    let hub = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut command = engine();
    command.env("INFLIGHT_ADAPTERS_FILE", list.path()).env("HF_HUB_CACHE", list.0.path()).env_remove("HF_HUB_OFFLINE");
    let engine = Process::start(command.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()))).await;
    let upload = |name: &str, revision: &str| {
        for file in ["adapter_model.safetensors", "adapter_config.json"] {
            std::fs::copy(adapter(name).join(file), folder.path().join(file)).unwrap();
        }
        let adapters = json!([{"name": "tuned", "source": folder.path(), "revision": revision}]);
        std::fs::write(list.path(), json!({"version": 2, "adapters": adapters}).to_string()).unwrap();
    };

    list.write(1, &[("tuned", Path::new("org/never-answers"))]);
    let _unanswered = hub.accept().await.unwrap();
    let (text, ()) = tokio::join!(engine.text(request("tuned")), async {
        eventually("a waiting request", async || engine.load().await["server_load"] == 1).await;
        upload("sql", "1");
    });
    assert_eq!(text, expected("sql"));
    upload("poem", "2");
    eventually("the new weights", async || engine.text(request("tuned")).await == expected("poem")).await;
}

#[tokio::test]
async fn a_listed_adapter_for_which_there_is_no_memory_fails_alone() {
    let list = List(TempDir::new().unwrap());
    list.write(1, &[("sql", &adapter("sql"))]);
    let many_slots = ["--max-loras", "1024", "--max-lora-rank", "512"];
    let mut on_gpu = emulated(engine());
    if let Some(command) = &mut on_gpu {
        command.args(many_slots).env("INFLIGHT_EMULATOR_MEMORY_BYTES", (512 << 20).to_string());
    }
    let mut on_cpu = engine();
    // None of it is touched.
    let all_memory = (sysinfo::System::new_all().total_memory() - (64 << 20)).to_string();
    on_cpu.args(["--kv-cache-memory-bytes", &all_memory]);

    for (command, cause) in [(Some(on_cpu), "the memory limit leaves no room"), (on_gpu, "lower --max-loras")] {
        let Some(mut command) = command else { return };
        let engine = Process::start(command.env("INFLIGHT_ADAPTERS_FILE", list.path())).await;
        let (status, body) = call(&engine, "/v1/completions", request("sql")).await;
        assert!(status == 404 && body.contains(cause), "{body}");
        assert_eq!(engine.post(&request("base")).await.status(), 200);
    }
}

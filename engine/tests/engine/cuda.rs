//! The real binary with `--device cuda`, on the stand-in driver that interprets its PTX.

use std::io::Write;
use std::path::Path;

use futures::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::models::{TINY_MODELS, worst_difference};
use crate::support::{Process, REAL_MODEL, assert_says, data, engine, failure, tiny};

fn skip(cause: &str) {
    // Not `eprintln!`, which the test harness would hide.
    let _ = writeln!(std::io::stderr(), "SKIPPED, because {cause}");
}

/// `command` on the emulator, or `None` if that is not built.
fn emulated(mut command: Command) -> Option<Command> {
    let folder = Path::new(env!("CARGO_BIN_EXE_inflight-engine")).ancestors().nth(2)?.join("emulator");
    if !folder.join("libcuda.so").exists() {
        assert!(std::env::var_os("INFLIGHT_REQUIRE_CUDA").is_none(), "there is no {}/libcuda.so", folder.display());
        skip("there is no stand-in driver; `make emulator` builds it");
        return None;
    }
    command.env("LD_LIBRARY_PATH", folder).args(["--device", "cuda"]);
    Some(command)
}

#[tokio::test]
async fn every_family_is_within_0_15_of_transformers() {
    for name in TINY_MODELS {
        let Some(mut command) = emulated(tiny(name)) else { return };
        let process = Process::start(command.args(["--max-num-batched-tokens", "50"])).await;
        let expected = data("tiny").join(name).join("expected.json");
        // Three at once, so that steps mix prefill with decoding and decode steps are padded.
        let worst =
            join_all([(); 3].map(|()| worst_difference(&process, &expected))).await.into_iter().fold(0.0, f64::max);
        println!("{name} is off by {worst}");
        assert!(worst < 0.15, "{name} is off by {worst}");
    }
}

#[tokio::test]
async fn the_real_model_gives_the_cpus_first_greedy_tokens() {
    let Some(mut command) = emulated(engine(REAL_MODEL)) else { return };
    let request = json!({"prompt": "The capital of France is", "max_tokens": 4, "temperature": 0});
    let on_cpu = Process::start(&mut engine(REAL_MODEL)).await.text(request.clone()).await;
    assert_eq!(on_cpu, " Paris. Paris is");
    assert_eq!(Process::start(&mut command).await.text(request).await, on_cpu);
}

#[tokio::test]
async fn a_decode_step_is_one_graph_and_one_wait_and_returns_only_its_token() {
    let Some(mut command) = emulated(tiny("qwen3")) else { return };
    let folder = TempDir::new().unwrap();
    let trace = folder.path().join("trace");
    let process = Process::start(command.env("INFLIGHT_EMULATOR_TRACE", &trace)).await;
    let before = std::fs::read_to_string(&trace).unwrap().len();
    process.reply(json!({"prompt": "t5", "max_tokens": 20, "ignore_eos": true, "top_k": 30, "top_p": 0.9})).await;

    let trace = std::fs::read_to_string(&trace).unwrap();
    let calls: Vec<&str> = trace[before..].lines().map(|line| line.split(' ').next().unwrap()).collect();
    let (copy_in, copy_out) = ("cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2");
    assert_eq!(
        calls,
        [copy_in, "cuGraphLaunch", copy_in, "cuLaunchKernel", copy_out, "cuStreamSynchronize"].repeat(20)
    );
    assert_eq!(trace[before..].matches(&format!("{copy_out} 4\n")).count(), 20);
}

#[tokio::test]
async fn auto_takes_a_gpu_when_there_is_one_and_says_what_it_took() {
    let Some(mut command) = emulated(tiny("llama3")) else { return };
    command.args(["--device", "auto"]);
    assert_says(&Process::start(&mut command).await.log, r#"device="cuda" gpu="Inflight PTX emulator""#);
    let log = Process::start(command.env("INFLIGHT_EMULATOR_DEVICES", "0")).await.log;
    assert_says(&log, "using the CPU, because the NVIDIA driver sees no GPU");
}

#[tokio::test]
async fn a_gpu_that_cannot_be_used_is_an_error_and_never_a_fallback() {
    for (device, knob, value, cause) in [
        ("cuda", "DEVICES", "0", "sees no GPU"),
        ("cuda", "DRIVER_VERSION", "11080", "supports CUDA 11.8; 12.2 (driver 535) or later"),
        ("auto", "DRIVER_VERSION", "12010", "supports CUDA 12.1"),
        ("auto", "COMPUTE_CAPABILITY", "75", "compute capability 7.5"),
        ("auto", "MEMORY_BYTES", "1000000", "the GPU is full"),
        ("cuda", "MEMORY_BYTES", "200000000", "the weights take 256.5 MiB"),
        ("cuda", "MEMORY_BYTES", "450000000", "less than one context of 8192"),
    ] {
        let Some(mut command) = emulated(engine(REAL_MODEL)) else { return };
        command.args(["--device", device]).env(format!("INFLIGHT_EMULATOR_{knob}"), value);
        assert_says(&failure(&mut command).await, cause);
    }
    let Some(mut command) = emulated(engine(REAL_MODEL)) else { return };
    assert_says(&failure(command.arg("--quantization=int8")).await, "int8 is for the CPU");
}

#[tokio::test]
async fn without_a_driver_cuda_exits_with_the_cause_and_auto_serves_on_the_cpu() {
    if Path::new("/proc/driver/nvidia").exists() {
        return skip("this machine has an NVIDIA driver");
    }
    let mut command = tiny("llama3");
    assert_says(&failure(command.env_remove("LD_LIBRARY_PATH").args(["--device", "cuda"])).await, "no NVIDIA driver");
    assert_says(
        &Process::start(command.args(["--device", "auto"])).await.log,
        "using the CPU, because no NVIDIA driver",
    );
}

#[tokio::test]
async fn the_kv_cache_takes_what_the_model_leaves_of_the_memory_share() {
    let mut blocks = Vec::new();
    for share in ["0.5", "0.75"] {
        let Some(mut command) = emulated(tiny("llama3")) else { return };
        command.env("INFLIGHT_EMULATOR_MEMORY_BYTES", (1 << 30).to_string()).args(["--gpu-memory-utilization", share]);
        let log = Process::start(&mut command).await.log;
        blocks.push(log.split("num_blocks=").nth(1).unwrap().lines().next().unwrap().parse::<usize>().unwrap());
    }
    // A block is 2 layers x 16 tokens x 64 dimensions x keys and values x 2 bytes.
    assert_eq!((blocks[1] - blocks[0]) * 8192, 256 << 20);
    assert!((450 << 20..512 << 20).contains(&(blocks[0] * 8192)), "{blocks:?}");
}

#[tokio::test]
async fn a_device_error_fails_the_open_request_and_the_health_check() {
    let Some(mut command) = emulated(tiny("llama3")) else { return };
    let folder = TempDir::new().unwrap();
    let fault = folder.path().join("fault");
    let process =
        Process::start(command.env("INFLIGHT_EMULATOR_FAIL_FILE", &fault).args(["--max-num-seqs", "1"])).await;
    let mut stream = process.stream(json!({"prompt": "t5", "n": 128, "max_tokens": 250, "ignore_eos": true})).await;
    stream.next().await.unwrap();
    assert_eq!(process.get("/health").await.status(), 200);

    std::fs::write(&fault, "").unwrap();
    let last: Value = stream.rest().await.pop().unwrap();
    assert_says(last["error"]["message"].as_str().unwrap(), "the GPU reported CUDA_ERROR_");
    assert_eq!(process.get("/health").await.status(), 503);
    assert_eq!(process.counts().await, [0, 0, 0]);
}

#[tokio::test]
async fn a_prompts_own_logprobs_are_within_0_15_of_transformers() {
    let Some(mut command) = emulated(tiny("qwen3")) else { return };
    let worst = crate::sampling::worst_prompt_difference(&Process::start(&mut command).await, "qwen3").await;
    assert!(worst < 0.15, "off by {worst}");
}

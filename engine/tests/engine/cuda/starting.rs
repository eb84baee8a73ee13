//! Choosing the device, checking its kernels and sizing its cache.

use std::path::Path;

use futures::{StreamExt, stream};
use inflight_kernels::{Heads, KernelSet};
use serde_json::json;

use super::{emulated, skip};
use crate::startup::{model_with_a_nan_in_lm_head, set};
use crate::support::{Process, REAL_MODEL, assert_says, engine, failure, tiny, tiny_copy};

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
async fn whichever_kernel_computes_wrongly_is_named_before_the_port_opens() {
    // It needs every kind of kernel. The other sizes of head differ only in their constants.
    let group = |format: &str, kind: &str, bits: usize, size: usize| json!({"format": format, "weights": {"type": kind, "num_bits": bits, "group_size": size}});
    let every_encoding = json!({
        "int4": group("pack-quantized", "int", 4, 32), "int8": group("pack-quantized", "int", 8, 32),
        "fp8": group("float-quantized", "float", 8, 32), "mxfp4": group("mxfp4-pack-quantized", "float", 4, 32),
        "nvfp4": group("nvfp4-pack-quantized", "float", 4, 16),
    });
    let config = json!({
        "quantization_config": {"quant_method": "compressed-tensors", "config_groups": every_encoding},
        "model_type": "qwen3_5_moe_text", "vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 4,
        "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 128, "num_experts": 8,
    });
    let hybrid = tempfile::TempDir::new().unwrap();
    std::fs::write(hybrid.path().join("config.json"), config.to_string()).unwrap();
    let mut sets = KernelSet::all();
    sets.retain(|set| !matches!(set, KernelSet::Attention(Heads { dim, .. }) if *dim != 128));
    sets.retain(|set| !matches!(set, KernelSet::Encoder { .. }));
    let variants = KernelSet::variants(&sets);
    let kernels = variants.iter().filter(|name| !name.ends_with("(split)"));
    let start_with = async |kernel: &String| {
        let Some(mut command) = emulated(engine(hybrid.path())) else { return };
        command.args(["--load-format", "dummy", "--enable-lora"]);
        let log = failure(command.env("INFLIGHT_EMULATOR_WRONG_KERNEL", kernel)).await;
        let (_, named) = log.split_once("cannot serve on Inflight PTX emulator: the GPU kernel ").expect(&log);
        let (named, _) = named.split_once(" failed its check: ").expect(&log);
        // A kernel that joins partial results is first run with one that makes them.
        let joins_parts = kernel == "sum_parts" || kernel.starts_with("merge");
        let is_named = named == kernel || (joins_parts && named.ends_with(&format!("(split) or {kernel}")));
        // Only the last of the experts' kernels leaves a result, and likewise of the adapters'.
        let is_in_chain = ["combine or ", "adapter"].iter().any(|first| named.starts_with(first))
            && named.split(" or ").any(|name| name == kernel);
        assert!(is_named || is_in_chain, "{kernel}: {log}");
    };
    stream::iter(kernels).for_each_concurrent(2, start_with).await;
}

#[tokio::test]
async fn so_is_an_encoders_kernel() {
    for head_dim in [32, 64] {
        let config = json!({
            "model_type": "bert", "vocab_size": 50, "hidden_size": 64, "intermediate_size": 64,
            "num_hidden_layers": 1, "num_attention_heads": 64 / head_dim,
        });
        let bert = tempfile::TempDir::new().unwrap();
        std::fs::write(bert.path().join("config.json"), config.to_string()).unwrap();
        for kernel in KernelSet::variants(&[KernelSet::Encoder { head_dim }]) {
            let Some(mut command) = emulated(engine(bert.path())) else { return };
            command.args(["--load-format", "dummy"]).env("INFLIGHT_EMULATOR_WRONG_KERNEL", &kernel);
            assert_says(&failure(&mut command).await, &format!("the GPU kernel {kernel} failed its check"));
        }
    }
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
async fn an_fp8_cache_has_twice_the_blocks_on_either_device() {
    for command in [Some(tiny("llama3")), emulated(tiny("llama3"))] {
        let Some(mut command) = command else { return };
        command.args(["--kv-cache-memory-bytes", "1MiB"]);
        assert_says(&Process::start(&mut command).await.log, "num_blocks=128\n");
        assert_says(&Process::start(command.args(["--kv-cache-dtype", "fp8"])).await.log, "num_blocks=256\n");
    }
}

#[tokio::test]
async fn a_shape_that_the_gpu_cannot_take_points_to_the_cpu_and_not_to_memory() {
    for (field, value, cause) in
        [("hidden_size", 44, "a layer has 44 inputs"), ("head_dim", 32, "heads of 32 dimensions")]
    {
        let folder = tiny_copy("llama3");
        set(&folder.path().join("config.json"), field, json!(value));
        let Some(mut command) = emulated(engine(folder.path())) else { return };
        let log = failure(command.args(["--load-format", "dummy"])).await;
        assert_says(&log, cause);
        assert_says(&log, "--device cpu serves without the GPU");
        assert!(!log.contains("--gpu-memory-utilization"), "{log}");
        Process::start(command.args(["--device", "cpu"])).await;
    }
}

#[tokio::test]
async fn damaged_weights_are_not_blamed_on_memory() {
    let untied = tiny_copy("llama3");
    set(&untied.path().join("config.json"), "tie_word_embeddings", json!(false));
    for (folder, cause) in
        [(model_with_a_nan_in_lm_head(), "its weights may be damaged"), (untied, "no tensor lm_head.weight")]
    {
        let Some(mut command) = emulated(engine(folder.path())) else { return };
        let log = failure(&mut command).await;
        assert_says(&log, cause);
        assert!(!log.contains("--gpu-memory-utilization"), "{log}");
    }
}

#[tokio::test]
async fn what_does_not_fit_in_memory_is_named_with_the_flag_to_lower() {
    for (flag, value, causes) in [
        (
            "--kv-cache-memory-bytes",
            "100GiB",
            ["the KV cache takes 100.0 GiB", "MiB free; lower --kv-cache-memory-bytes"],
        ),
        // A block takes 8 KiB.
        (
            "--num-gpu-blocks-override",
            "1M",
            ["the KV cache takes 8.0 GiB", "MiB free; lower --num-gpu-blocks-override"],
        ),
        (
            "--max-num-batched-tokens",
            "100m",
            ["--max-num-batched-tokens 100000000 and --max-num-seqs 256", "do not fit"],
        ),
        ("--max-num-seqs", "100m", ["--max-num-seqs 100000000", "do not fit"]),
        ("--gpu-memory-utilization", "0.0001", ["--gpu-memory-utilization 0.0001", "less than one context"]),
    ] {
        let Some(mut command) = emulated(tiny("llama3")) else { return };
        command.env("INFLIGHT_EMULATOR_MEMORY_BYTES", (512 << 20).to_string()).args([flag, value]);
        let log = failure(&mut command).await;
        assert_says(&log, "cannot load on Inflight PTX emulator, with ");
        for cause in causes {
            assert_says(&log, cause);
        }
    }
}

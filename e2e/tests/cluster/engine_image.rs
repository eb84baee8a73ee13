//! What the engine's image makes of the pod around it: a CPU limit, a GPU, a manifest written for vLLM.

use std::{env, fs, path::Path};

use anyhow::{Context, Result};
use inflight_e2e::{add_node_capacity, eventually, kubectl};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// Waits for the one pod of this spec, and returns its log.
async fn serve(resource: &Fixture, engine: Value) -> Result<String> {
    let model = json!({"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "cache": {"claimName": "models"}});
    resource.apply(json!({"model": model, "engine": engine, "gateway": {"enabled": false}})).await?;
    kubectl(&format!("logs {}", resource.wait_for_rollout(1).await?[0].name_any())).await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn compute_threads_follow_the_cpu_limit() -> Result<()> {
    let resource = Fixture::heavy("quota").await?;
    for (limit, threads, part) in [("500m", 1, 0.0), ("1500m", 1, 0.5), ("2", 2, 0.0)] {
        let engine = json!({"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": limit}}});
        let log = serve(&resource, engine).await?;
        let expected = format!("threads={threads} part_of_core={part:.1}\n");
        assert!(log.contains(&expected), "under a limit of {limit}: {log}");
    }
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_pod_with_a_gpu_finds_the_driver_where_nvidia_mounts_it_and_never_serves_without_it() -> Result<()> {
    let resource = Fixture::heavy("gpu").await?;
    // The node gets GPUs to hand out, and the claim carries the stand-in driver to it.
    add_node_capacity("nvidia.com/gpu", 4).await?;
    let folder = Path::new(&env::var("MODELS")?).join("driver");
    let built = env::current_exe()?.ancestors().nth(3).context("no target folder")?.join("emulator/libcuda.so");
    fs::create_dir_all(&folder)?;
    fs::copy(built, folder.join("libcuda.so.1")).context("run `make emulator`")?;

    let resources = json!({"limits": {"nvidia.com/gpu": 1}});
    // NVIDIA's container toolkit mounts the file, and GKE's device plugin the folder.
    let toolkit = format!("/usr/lib/{}-linux-gnu/libcuda.so.1", env::consts::ARCH);
    for (source, target) in [("driver/libcuda.so.1", &toolkit[..]), ("driver", "/usr/local/nvidia/lib64")] {
        let mounts = json!([{"name": "inflight-cache", "subPath": source, "mountPath": target, "readOnly": true}]);
        let log = serve(&resource, json!({"resources": resources, "volumeMounts": mounts})).await?;
        assert!(log.contains(r#"device="cuda" gpu="Inflight PTX emulator""#), "{log}");
        let request = json!({"prompt": "The capital of France is", "max_tokens": 1, "temperature": 0});
        let reply = resource.pod(&resource.wait_for_rollout(1).await?[0]).post("/v1/completions", &request).await?;
        assert!(reply.contains(r#""text":" Paris""#), "{reply}");
    }
    let pod = resource.wait_for_rollout(1).await?[0].name_any();
    assert_eq!(kubectl(&format!("exec {pod} -- printenv CUDA_CACHE_PATH")).await?.trim(), "/cache/cuda");

    resource.edit(json!({"engine": {"volumeMounts": null}})).await?;
    assert!(resource.wait_for_condition("RolledOut", "Crashed").await?.message.contains("no NVIDIA driver was found"));
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_deployment_written_for_vllm_serves_with_our_image() -> Result<()> {
    let resource = Fixture::heavy("swapped").await?;
    kubectl("apply -f e2e/tests/cluster/vllm-deployment.yaml").await?;
    kubectl("rollout status deployment/swapped --timeout=3m").await?;
    let ask = async || resource.service().chat("What is the capital of France?", json!({"temperature": 0})).await;
    assert_eq!(eventually(ask).await?.text, "The capital of France is Paris.");
    for python in ["python3", "python"] {
        let help =
            kubectl(&format!("exec deployment/swapped -- {python} -m vllm.entrypoints.openai.api_server --help"))
                .await?;
        assert!(help.contains("--served-model-name"), "{help}");
    }
    kubectl("delete -f e2e/tests/cluster/vllm-deployment.yaml --wait=false").await?;
    resource.finish().await
}

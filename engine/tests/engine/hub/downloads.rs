//! Hubs, mirrors and proxies that misbehave.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::mock::{BYTES_BEFORE_STALL, Fault, Hub, MODEL, WEIGHTS};
use crate::cuda::emulated;
use crate::support::{Process, assert_says, eventually, failure};

fn downloads_of_the_weights(hub: &Hub) -> Vec<String> {
    let download = format!("GET {MODEL}/{WEIGHTS}");
    hub.calls_with(&download).iter().map(|call| call[download.len()..].trim().to_owned()).collect()
}

#[tokio::test]
async fn a_gated_model_asks_for_a_token_and_a_missing_one_says_so() {
    let hub = Hub::start(Fault::Gated).await;
    assert_says(&failure(&mut hub.engine()).await, "set HF_TOKEN");
    assert_says(&failure(hub.engine_of("owner/other").env("HF_TOKEN", "letmein")).await, "no such model");
    for name in ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"] {
        let hub = Hub::start(Fault::Gated).await;
        Process::start(hub.engine().env(name, "letmein\n")).await;
    }
}

#[tokio::test]
async fn neither_an_error_page_nor_half_a_file_is_taken_for_the_file() {
    for (fault, cause) in [(Fault::SendsErrorPage, "arrived with 9 of"), (Fault::EndsEarly, "SHA-256")] {
        let hub = Hub::start(fault).await;
        assert_says(&failure(&mut hub.engine()).await, cause);
        hub.state().fault = Fault::None;
        Process::start(&mut hub.engine()).await;
    }
}

#[tokio::test]
async fn an_optional_file_that_a_mirror_forbids_is_done_without() {
    let hub = Hub::start(Fault::ForbidsUnknownFiles).await;
    assert_says(&Process::start(&mut hub.engine()).await.log, "doing without added_tokens.json");
}

#[tokio::test]
async fn a_download_that_stalls_goes_on_where_it_stopped() {
    for fault in [Fault::Stalls, Fault::StallsAndIgnoresRanges] {
        let hub = Hub::start(fault).await;
        let log = Process::start(hub.engine().env("HF_HUB_DOWNLOAD_TIMEOUT", "2")).await.log;
        assert_says(&log, "fetching model.safetensors: 0 B of 119.98 KiB");
        assert_says(&log, "no data for 2s");
        assert_eq!(downloads_of_the_weights(&hub), ["", "bytes=1000-"]);
        assert!(hub.has_cached_the_weights());
    }
}

#[tokio::test]
async fn what_a_killed_download_left_is_resumed_or_if_damaged_fetched_again() {
    for (is_damaged, downloads) in [(false, &["", "bytes=1000-"][..]), (true, &["", "bytes=1000-", ""])] {
        let hub = Hub::start(Fault::Stalls).await;
        let mut child = hub.engine().env("HF_HUB_DOWNLOAD_TIMEOUT", "3600").spawn().unwrap();
        let partial_file = || {
            let mut blobs = hub.cached("blobs").read_dir().ok()?.flatten();
            blobs.find(|blob| blob.metadata().is_ok_and(|file| file.len() == BYTES_BEFORE_STALL as u64))
        };
        eventually("a partial file", async || partial_file().is_some()).await;
        child.kill().await.unwrap();
        if is_damaged {
            std::fs::write(partial_file().unwrap().path(), [0; BYTES_BEFORE_STALL]).unwrap();
        }

        assert_says(&failure(hub.engine().env("HF_HUB_OFFLINE", "1")).await, "HF_HUB_OFFLINE is set");
        hub.state().fault = Fault::None;
        Process::start(&mut hub.engine()).await;
        assert_eq!(downloads_of_the_weights(&hub), downloads);
        assert!(hub.has_cached_the_weights());
    }
}

#[tokio::test]
async fn a_redirect_gives_neither_its_length_to_the_file_nor_the_token_to_another_host() {
    let hub = Hub::start(Fault::Redirects).await;
    Process::start(hub.engine().env("HF_TOKEN", "letmein")).await;
    assert!(hub.has_cached_the_weights());
    assert_eq!(hub.calls_with("CDN"), ["CDN with token: false"]);
}

#[tokio::test]
async fn plain_http_takes_over_from_xet_or_is_chosen_by_the_variable() {
    for (is_disabled, tries_xet) in [("0", true), ("1", false)] {
        let hub = Hub::start(Fault::LacksXet).await;
        let log = Process::start(hub.engine().env("HF_HUB_DISABLE_XET", is_disabled)).await.log;
        assert_eq!([log.contains("Xet failed"), !hub.calls_with("Xet").is_empty()], [tries_xet; 2], "{log}");
        assert!(hub.has_cached_the_weights());
    }
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_unless_there_is_a_cached_copy() {
    let hub = Hub::start(Fault::RateLimitsOnce).await;
    assert_says(&Process::start(&mut hub.engine()).await.log, "429 Too Many Requests; trying again in 2 s");
    hub.state().fault = Fault::RateLimitsOnce;
    assert_says(&Process::start(&mut hub.engine()).await.log, "serving the cached owner/tiny");
}

#[tokio::test]
async fn pods_that_share_an_empty_cache_fetch_the_weights_once() {
    let hub = Hub::start(Fault::None).await;
    let gate = hub.gate.write().await;
    let mut first = hub.engine().env("HF_HUB_DOWNLOAD_TIMEOUT", "3600").spawn().unwrap();
    eventually("a download", async || downloads_of_the_weights(&hub).len() == 1).await;

    let mut second = hub.engine().spawn().unwrap();
    let mut log = BufReader::new(second.stderr.take().unwrap()).lines();
    let mut says = async |words: &str| while !log.next_line().await.unwrap().expect(words).contains(words) {};
    says("waiting for another process that is fetching model.safetensors").await;
    drop(gate);
    says(" on http://").await;
    assert_eq!(downloads_of_the_weights(&hub), [""]);
    first.kill().await.unwrap();
}

#[tokio::test]
async fn what_is_not_implemented_is_refused_by_name_before_the_weights_are_fetched() {
    let gemma = |more: Value| json!({"architectures": ["Gemma3ForConditionalGeneration"], "text_config": more});
    for (changes, name) in [
        (json!({"architectures": ["DeepseekV3ForCausalLM"]}), "the architecture DeepseekV3ForCausalLM"),
        (json!({"head_dim": 24}), "heads have 24 dimensions"),
        (json!({"hidden_act": "relu2"}), "the activation relu2"),
        (json!({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}), "the RoPE type dynamic"),
        (json!({"quantization_config": {"quant_method": "bitsandbytes"}}), "bitsandbytes"),
        (gemma(json!({"attn_logit_softcapping": 50.0})), "attn_logit_softcapping"),
        (gemma(json!({"use_bidirectional_attention": true})), "use_bidirectional_attention"),
    ] {
        let hub = Hub::start(Fault::None).await;
        hub.change_config(&changes);
        let log = failure(&mut hub.engine()).await;
        assert_says(&log, name);
        assert_says(&log, "runtime: VLLM");
        assert_eq!(hub.calls_with(WEIGHTS), [""; 0]);
    }
}

#[tokio::test]
async fn a_shape_that_only_the_gpu_lacks_is_refused_as_early() {
    let hub = Hub::start(Fault::None).await;
    hub.change_config(&json!({"head_dim": 80}));
    let Some(mut command) = emulated(hub.engine()) else { return };
    let log = failure(&mut command).await;
    assert_says(&log, "heads of 80 dimensions");
    assert_says(&log, "runtime: VLLM");
    assert_eq!(hub.calls_with(WEIGHTS), [""; 0]);
}

#[tokio::test]
async fn quantization_that_only_a_file_of_its_own_tells_of_is_refused_as_early() {
    let hub = Hub::start(Fault::None).await;
    let file = json!({"quantization": {"quant_algo": "W4A8_AWQ"}}).to_string();
    hub.state().files.insert(format!("{MODEL}/hf_quant_config.json"), file.into());
    assert_says(&failure(&mut hub.engine()).await, "W4A8_AWQ");
    assert_eq!(hub.calls_with(WEIGHTS), [""; 0]);
}

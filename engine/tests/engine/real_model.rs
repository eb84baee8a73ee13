//! The real binary with SmolLM2-135M-Instruct and a Granite mixture of experts, fetched from the hub as a user would.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::models::{Case, differences, worst_difference};
use crate::support::{Process, REAL_MODEL, data, engine, joined_text, read_json};

const REAL_EXPERTS: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";

#[tokio::test]
async fn greedy_logprobs_are_within_0_05_of_transformers() {
    let process = Process::start(&mut engine(REAL_MODEL)).await;
    let worst = worst_difference(&process, &data("smollm2.json")).await;
    println!("the largest difference is {worst}");
    assert!(worst < 0.05, "off by {worst}");
}

/// The largest difference says nothing here. Rounding keys and values to 16 bits, in transformers too, tips a router's near
/// ties, and one such token can be off by 0.7.
#[tokio::test]
async fn a_mixture_of_experts_is_within_0_05_of_transformers_on_average() {
    let process = Process::start(engine(REAL_EXPERTS).args(["--max-model-len", "4096"])).await;
    let mut found = differences(&process, &data("granite.json")).await;
    found.sort_by(f64::total_cmp);
    let mean = found.iter().sum::<f64>() / found.len() as f64;
    let median = found[found.len() / 2];
    println!("the mean difference is {mean}, the median {median} and the largest {}", found[found.len() - 1]);
    assert!(mean < 0.05 && median < 0.01, "off by {mean} on average, with a median of {median}");
}

#[tokio::test]
async fn a_chat_goes_through_the_models_own_template_and_ends_its_turn() {
    let process = Process::start(&mut engine(REAL_MODEL)).await;
    let ask = |question: &str| json!({"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 24});
    let expected = &read_json::<Vec<Case>>(&data("smollm2.json"))[0];
    let reply = process.reply(ask("Why is the sky blue?")).await;
    let text: String = expected.steps.iter().map(|step| step.likeliest[0].0.as_str()).collect();
    assert_eq!(reply["usage"]["prompt_tokens"], expected.prompt.len());
    assert_eq!(reply["choices"][0]["message"]["content"], text);

    let chunks = process.stream(ask("What is the capital of France?")).await.rest().await;
    assert_eq!(joined_text(&chunks), "The capital of France is Paris.");
    assert_eq!(chunks.last().unwrap()["choices"][0]["finish_reason"], "stop");
}

#[tokio::test]
async fn a_result_is_the_same_alone_batched_chunked_cached_and_preempted() {
    for precision in ["--quantization=none", "--quantization=int8", "--quantization=int4", "--dtype=bfloat16"] {
        results_do_not_depend_on_the_schedule(precision).await;
    }
}

#[tokio::test]
async fn narrower_formats_find_transformers_greedy_text_about_as_likely_as_it_does() {
    // 16 bits in f32 come closer than the lower bounds, so this also shows that each flag acts.
    for (flag, bounds) in
        [("--quantization=int8", 0.005..0.08), ("--quantization=int4", 0.08..0.5), ("--dtype=bfloat16", 0.002..0.02)]
    {
        let process = Process::start(engine(REAL_MODEL).arg(flag)).await;
        if process.log.contains("lacks AVX-512 BF16") {
            println!("SKIPPED: {flag}, which this processor cannot do");
            continue;
        }
        let mean = mean_difference_from_transformers(&process).await;
        assert!(bounds.contains(&mean), "{flag} is off by {mean} on average");
    }
}

async fn mean_difference_from_transformers(process: &Process) -> f64 {
    let mut differences = Vec::new();
    for Case { prompt, steps } in read_json::<Vec<Case>>(&data("smollm2.json")) {
        let tokens: Vec<u32> = prompt.iter().copied().chain(steps.iter().map(|step| step.token)).collect();
        let reply = process.reply(json!({"prompt": tokens, "max_tokens": 1, "echo": true, "logprobs": 0})).await;
        let scores = &reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap()[prompt.len()..];
        differences
            .extend(steps.iter().zip(scores).map(|(step, it)| (it.as_f64().unwrap() - step.likeliest[0].1).abs()));
    }
    differences.iter().sum::<f64>() / differences.len() as f64
}

async fn results_do_not_depend_on_the_schedule(precision: &str) {
    let request = |seed: usize| {
        json!({
            "prompt": format!("{} Story number {seed} begins:", "A lighthouse keeper writes down a story. ".repeat(4)),
            "max_tokens": 40, "ignore_eos": true, "logprobs": 2,
            "seed": seed, "temperature": ([0.0, 0.9][seed % 2]), "top_p": 0.95, "top_k": 50,
        })
    };
    let choices = async |process: &Process, seed| process.reply(request(seed)).await["choices"].take();
    let roomy = Process::start(engine(REAL_MODEL).args([precision, "--no-enable-prefix-caching"])).await;
    let mut alone: Vec<Value> = Vec::new();
    for seed in 0..4 {
        alone.push(choices(&roomy, seed).await);
    }

    let flags = ["--max-model-len", "96", "--num-gpu-blocks-override", "9", "--max-num-batched-tokens", "13"];
    let cramped = Process::start(engine(REAL_MODEL).arg(precision).args(flags)).await;
    assert_eq!(join_all((0..4).map(|seed| choices(&cramped, seed))).await, alone);
    assert!(cramped.metric("vllm:num_preemptions_total").await > 0.0);
    assert!(cramped.metric("vllm:prefix_cache_hits_total").await > 0.0);

    let mut reseeded = request(1);
    reseeded["seed"] = 2.into();
    assert_ne!(roomy.text(reseeded).await, alone[1][0]["text"]);
}

//! The `openai` client, on real engines behind one gateway. `openai_client.py` has the checks.

use std::{env, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::*;

/// Returns the process, which ends when it is dropped, and its address.
async fn forward_port(service: &str) -> Result<(Child, String)> {
    let mut command = Command::new("kubectl");
    command
        .args(["port-forward", &format!("service/{service}"), ":8000"])
        .env("KUBECONFIG", env::var("INFLIGHT_KUBECONFIG")?);
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut line = String::new();
    // The pipe stays open, since kubectl writes a line for each connection.
    BufReader::new(child.stdout.as_mut().context("kubectl has no output")?).read_line(&mut line).await?;
    let address = line.split(' ').nth(2).with_context(|| format!("kubectl says {line:?}"))?.to_owned();
    Ok((child, address))
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn the_openai_client_uses_every_model_that_its_team_may() -> Result<()> {
    let chat = Fixture::heavy("real-chat").await?;
    let (embed, tiny) = tokio::try_join!(chat.neighbor("real-embed"), chat.neighbor("real-tiny"))?;
    let gateway = SharedGateway::named("campus").await?;
    gateway.save_keys(json!({"search": "key-search", "support": "key-support"})).await?;
    // It goes with the resource, whose name it has.
    kubectl("create secret generic real-tiny --from-literal=key=inner").await?;
    let engine_key = json!({"name": "real-tiny", "key": "key"});
    let spec = json!({
        "keysSecretRef": {"name": "campus"},
        "engineKeySecretRef": engine_key,
        "teams": [{"name": "support", "models": ["chat", "base"], "maxRequests": 1}],
        "routes": [{"model": "canary", "to": [{"name": "real-chat"}, {"name": "real-tiny"}]}],
    });
    gateway.apply(spec).await?;

    let member = |name: &str, served_name: &str| {
        let model = json!({"name": name, "servedName": served_name, "cache": {"claimName": "models"}});
        json!({"model": model, "gateway": {"name": "campus"}, "engine": {"env": [{"name": "HF_HUB_OFFLINE", "value": "1"}]}})
    };
    let mut chat_spec = member("HuggingFaceTB/SmolLM2-135M-Instruct", "chat");
    chat_spec["engine"]["args"] =
        json!(["--max-model-len=2048", "--enable-prompt-tokens-details", "--enable-log-requests"]);
    let mut embed_spec = member("sentence-transformers/all-MiniLM-L6-v2", "embed");
    embed_spec["autoscaling"] = json!({"minReplicas": 0, "maxReplicas": 1, "scaleDownDelaySeconds": 1});
    let mut tiny_spec = member("/cache/tiny", "base");
    tiny_spec["model"]["adapters"] = json!([{"name": "sql", "source": "/cache/tiny/adapters/sql"}]);
    tiny_spec["apiKeySecretRef"] = engine_key;
    tokio::try_join!(join(&chat, chat_spec), join(&embed, embed_spec), join(&tiny, tiny_spec))?;
    tokio::try_join!(embed.wait_for_no_engine(), gateway.wait_until_settled())?;
    gateway.wait_for_condition("KeysValid", "Valid").await?;

    let (shared, own) = tokio::try_join!(forward_port("campus"), forward_port("real-tiny"))?;
    let python = env::var("INFLIGHT_PYTHON")?;
    run(&format!("{python} -B e2e/tests/cluster/shared_gateway/openai_client.py {} {}", shared.1, own.1), "").await?;

    let log = kubectl("logs deployment/real-chat").await?;
    assert!(
        log.contains(r#""team":"search""#) && log.contains(r#""team":"support""#) && !log.contains("key-s"),
        "{log}"
    );
    assert_eq!(ask_service("real-tiny-engine", "key-search", "base").await?.status, 401);
    tokio::try_join!(gateway.finish(), embed.finish(), tiny.finish(), chat.finish()).map(drop)
}

//! `kubectl inflight`, started by kubectl as a user would.

mod terminal;

use std::{env, ffi::OsString};

use anyhow::{Context, Result, ensure};
use inflight_e2e::{eventually, run};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::process::Command;

use self::terminal::Terminal;
use crate::fixture::{Fixture, bad_flag, from_zero, remove, reporter, scripted};
use crate::pools::{borrower, scripted_pool};
use crate::shared_gateway::SharedGateway;

/// The plugin lies beside the other binaries of this build.
fn environment() -> Result<[(&'static str, OsString); 2]> {
    let built = std::path::Path::new(env!("CARGO_BIN_EXE_inflight-stand-in")).parent().context("it has no folder")?;
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([built.to_owned()].into_iter().chain(env::split_paths(&path)))?;
    Ok([("PATH", path), ("KUBECONFIG", env::var_os("INFLIGHT_KUBECONFIG").context("this needs the cluster")?)])
}

#[derive(Debug)]
struct Outcome {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

async fn try_plugin(arguments: &str) -> Result<Outcome> {
    let output =
        Command::new("kubectl").arg("inflight").args(arguments.split(' ')).envs(environment()?).output().await?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Outcome { succeeded: output.status.success(), stdout, stderr })
}

async fn plugin(arguments: &str) -> Result<Outcome> {
    let outcome = try_plugin(arguments).await?;
    ensure!(outcome.succeeded, "`{arguments}` failed: {}", outcome.stderr);
    Ok(outcome)
}

/// Waits until its output has all of `phrases`, in which any run of spaces counts as one.
async fn prints(arguments: &str, phrases: &[&str]) -> Result<()> {
    eventually(async || {
        let Outcome { stdout, stderr, .. } = plugin(arguments).await?;
        let printed = format!("{stdout} {stderr}").split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(
            phrases.iter().all(|words| printed.contains(words)),
            "`{arguments}` lacks one of {phrases:?}:\n{stdout}{stderr}"
        );
        Ok(())
    })
    .await
}

async fn fails_in_one_line(arguments: &str, words: &str) -> Result<()> {
    let outcome = try_plugin(arguments).await?;
    // On a slow machine `chat` has time to say that it waits.
    let lines: Vec<&str> = outcome.stderr.lines().filter(|line| !line.starts_with('[')).collect();
    let is_clear = matches!(lines[..], [line] if line.contains(words));
    ensure!(!outcome.succeeded && outcome.stdout.is_empty() && is_clear, "`{arguments}` gave {outcome:?}");
    Ok(())
}

/// Gives the user `ROLE-of-NAMESPACE` that role of Kubernetes' own.
fn binding(role: &str, namespace: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": role},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": format!("{role}-of-{namespace}")}],
    })
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn top_and_why_show_the_live_count_with_an_editors_rights_and_the_status_with_a_viewers() -> Result<()> {
    let roles =
        json!({"apiVersion": "v1", "kind": "List", "items": [binding("edit", "watched"), binding("view", "watched")]});
    let resource = Fixture::in_own_namespace("watched", roles).await?;
    resource.apply(reporter(json!({"autoscaling": {"maxReplicas": 2}}))).await?;
    let pod = &resource.wait_for_rollout(1).await?[0];
    let mut live = Terminal::start("top -n watched --as edit-of-watched")?;
    live.shows("watched Serving 1/1 - - 0").await?;

    resource.set_load(pod, 41).await?;
    resource.wait_for_rollout(2).await?;
    live.shows("watched Serving 2/2 - - 41").await?;
    live.shows("█").await?;
    live.press("\r")?;
    live.shows(&format!("{} Serving - - - 41", pod.name_any())).await?;
    live.press("q")?;
    live.exits_and_leaves_the_screen_as_it_was().await?;

    prints("top -n watched --as edit-of-watched", &["NAME STATUS READY REQUESTS", "watched Serving 2/2 41 - -"])
        .await?;
    let list: Vec<Value> = serde_json::from_str(&plugin("top -A -o json").await?.stdout)?;
    let row = list.iter().find(|row| row["namespace"] == "watched").context("it is not listed")?;
    assert_eq!([&row["name"], &row["requests"], &row["live"]], [&json!("watched"), &json!(41), &json!(true)]);
    let reasons = ["41 in flight now", "ceil(41 / 8) = 6", "autoscaling.maxReplicas is 2", "Scaled from 1 to 2"];
    prints("why watched -n watched --as edit-of-watched", &reasons).await?;

    prints("top -n watched --as view-of-watched", &["watched Serving 2/2 41", "the right to get pods/proxy"]).await?;
    prints("why idep/watched -n watched --as view-of-watched", &["41 in flight as of up to 5 s ago", reasons[2]])
        .await?;
    fails_in_one_line("chat watched Hello -n watched --as view-of-watched", "pods/portforward").await?;
    fails_in_one_line("top -n watched --as nobody", r#"cannot list resource "inferencedeployments""#).await?;
    fails_in_one_line("why wached -n watched", "has no InferenceDeployment wached; it has watched").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn why_and_chat_give_the_cause_of_a_stalled_resource() -> Result<()> {
    let resource = Fixture::shared("why-stalled").await?;
    let mut spec = scripted(bad_flag());
    spec["gateway"]["enabled"] = false.into();
    resource.apply(spec).await?;
    prints("why why-stalled", &["Stalled Crashed:", "--no-such-flag"]).await?;
    fails_in_one_line("chat why-stalled Hello", "--no-such-flag").await?;

    remove(&resource).await?;
    resource.apply(scripted(json!({"gateway": {"name": "mistyped"}}))).await?;
    resource.wait_for_condition("Stalled", "GatewayNotFound").await?;
    fails_in_one_line("chat why-stalled Hello", "has no InferenceGateway mistyped").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn chat_never_talks_to_another_service_of_the_same_name() -> Result<()> {
    let resource = Fixture::shared("chat-namesake").await?;
    run("kubectl expose pod outside --name chat-namesake --port 8000", "").await?;
    resource.apply(scripted(json!({}))).await?;
    fails_in_one_line("chat chat-namesake Hello", "cannot start: Service chat-namesake").await?;
    prints("why chat-namesake", &["Stalled NameTaken: Service chat-namesake"]).await?;
    run("kubectl delete service chat-namesake", "").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn chat_wakes_a_resource_with_its_own_key_and_keeps_the_conversation() -> Result<()> {
    let resource = Fixture::shared("chatted").await?;
    run("kubectl create secret generic chatted --from-file=keys=/dev/stdin", "# The team's key\nsesame\n").await?;
    let mut spec = scripted(from_zero(3));
    spec["gateway"]["replicas"] = 1.into();
    spec["apiKeySecretRef"] = json!({"name": "chatted", "key": "keys"});
    resource.apply(spec).await?;
    resource.wait_for_condition("Ready", "ScaledToZero").await?;
    resource.wait_for_no_engine().await?;
    fails_in_one_line("chat chatted 1 --api-key wrong", "chatted refused the key").await?;
    fails_in_one_line("chat chatted", "there is no message").await?;

    let Outcome { stdout, stderr, .. } = plugin("chat chatted 1 --max-tokens 3").await?;
    assert_eq!(stdout.trim(), "1 2 3");
    for words in ["waking chatted", "first token", "in the engine", "between tokens", "3 tokens"] {
        assert!(stderr.contains(words), "{stderr}");
    }

    let mut terminal = Terminal::start("chat chatted --max-tokens 900")?;
    terminal.shows("Talking to chatted").await?;
    terminal.press("7\r")?;
    terminal.shows("1 2 3 4 5").await?;
    prints("top chatted", &["chatted Serving 1/1 1 1 0"]).await?;
    terminal.press("\x03")?;
    terminal.shows("[stopped] >").await?;
    // The scale-down shows that the engine has dropped the request.
    prints("top chatted", &["chatted ScaledToZero 0/0 0 0 0"]).await?;
    terminal.press("\x04")?;
    terminal.exits_and_leaves_the_screen_as_it_was().await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn it_works_through_a_shared_gateway_and_shows_who_holds_a_pools_engines() -> Result<()> {
    let resource = Fixture::shared("lent-to").await?;
    let pool = scripted_pool("lender", json!({"replicas": 1})).await?;
    let gateway = SharedGateway::named("front").await?;
    gateway.apply(json!({"replicas": 1})).await?;
    let mut spec = borrower(pool, 3, json!({"replicas": 2}));
    spec["gateway"]["name"] = "front".into();
    resource.apply(spec).await?;
    resource.wait_for_condition("Joined", "Joined").await?;

    prints("why lent-to", &["0 in flight now", "lender has 1 engine: lent-to holds 1", "pool.priority"]).await?;
    prints("chat lent-to 1 --max-tokens 3", &["3 6 9"]).await?;
    let mut live = Terminal::start("top")?;
    live.shows("Pool lender, 1/1 engines ready: lent-to holds 1 and wants 2, 0 spare").await?;
    live.press("\x03")?;
    live.exits_and_leaves_the_screen_as_it_was().await?;
    resource.finish().await?;
    gateway.finish().await?;
    pool.remove().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_converted_vllm_deployment_serves() -> Result<()> {
    let resource = Fixture::heavy("converted").await?;
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/vllm-deployment.yaml");
    // The test's model is public, and already on the claim.
    run(
        "kubectl apply -f -",
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "converted"}, "stringData": {"token": ""}})
            .to_string(),
    )
    .await?;
    let manifest = plugin(&format!("convert {old} --name converted")).await?.stdout;
    run("kubectl apply -f -", &manifest.replace("swapped", "converted")).await?;
    prints("chat converted What is the capital of France? --temperature 0 --max-tokens 16", &["Paris"]).await?;
    resource.finish().await
}

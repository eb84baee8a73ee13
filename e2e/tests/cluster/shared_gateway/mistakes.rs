//! Each mistake shows in a status, and harms nothing else.

use super::*;

async fn wait_for_status(gateway: &SharedGateway, key: &str, model: &str, status: u16) -> Result<Reply> {
    eventually(async || {
        let reply = gateway.ask(key, model).await?;
        ensure!(reply.status == status, "{key} gets {reply:?} for {model}");
        Ok(reply)
    })
    .await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_missing_secret_lets_no_one_in_and_a_key_in_two_teams_locks_out_only_itself() -> Result<()> {
    let resource = Fixture::shared("keyed").await?;
    let gateway = SharedGateway::named("locks").await?;
    gateway.apply(json!({"replicas": 1, "keysSecretRef": {"name": "locks"}, "teams": [{"name": "Search"}]})).await?;
    resource.serve(scripted(json!({"gateway": {"replicas": 1}})), 1).await?;
    resource.edit(json!({"gateway": {"name": "locks"}})).await?;
    assert!(gateway.wait_for_condition("Stalled", "NoKeys").await?.message.contains("Secret locks"));
    wait_for_status(&gateway, "", "chat", 401).await?;
    // It keeps its own gateway meanwhile.
    resource.wait_for_condition("Joined", "Joining").await?;
    resource.answers().await?;

    gateway.save_keys(json!({"search": "one\ntwice", "support": "two\r\ntwice\r\n"})).await?;
    let message = gateway.wait_for_condition("KeysValid", "KeyInTwoTeams").await?.message;
    assert!(message.contains("search and support") && message.contains("lists Search") && !message.contains("twice"));
    gateway.wait_for_condition("Ready", "Serving").await?;
    for (key, status) in [("one", 200), ("two", 200), ("twice", 401)] {
        assert_eq!(gateway.ask(key, "chat").await?.status, status, "{key}");
    }

    resource.wait_for_condition("Joined", "Joined").await?;
    eventually(async || {
        ensure!(ask_service("keyed", "", "chat").await?.status == 401, "its Service needs no key");
        Ok(())
    })
    .await?;

    // The pod that works stays.
    gateway.apply(json!({"replicas": 1, "keysSecretRef": {"name": "typo"}})).await?;
    assert!(gateway.wait_for_condition("Stalled", "NoKeys").await?.message.contains("Secret typo"));
    assert_eq!(gateway.ask("one", "chat").await?.status, 200);

    // Without its gateway the model is closed, and not open to all.
    gateway.finish().await?;
    assert_eq!(resource.wait_for_condition("Ready", "GatewayNotFound").await?.status, "False");
    assert!(ask_service("keyed", "", "chat").await.is_err());
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_name_that_is_taken_a_route_to_nothing_and_another_namespace_take_no_request_from_a_model() -> Result<()> {
    let first = Fixture::shared("holder").await?;
    let gateway = SharedGateway::named("names").await?;
    gateway.apply(json!({"replicas": 1, "routes": [{"model": "chat", "to": [{"name": "typo"}]}]})).await?;
    join(&first, gateway.member("chat", json!({}))).await?;
    assert!(gateway.wait_for_condition("ModelsResolved", "RouteTargetNotFound").await?.message.contains("typo"));
    wait_for_status(&gateway, "", "chat", 200).await?;

    // It has no engine, so a request that reached it would never be answered.
    let second = first.neighbor("claimer").await?;
    second.apply(gateway.member("chat", json!({"replicas": 0}))).await?;
    run("kubectl apply -f -", r#"{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "abroad"}}"#).await?;
    let foreign = first.neighbor_in("abroad", "foreigner").await?;
    foreign.apply(gateway.member("foreign", json!({"replicas": 0}))).await?;
    assert!(second.wait_for_condition("Stalled", "NameConflict").await?.message.contains("it leads to holder"));
    foreign.wait_for_condition("Stalled", "GatewayNotFound").await?;
    first.wait_for_condition("Joined", "Joined").await?;
    assert_eq!([gateway.ask("", "chat").await?.status, gateway.ask("", "foreign").await?.status], [200, 404]);

    let to = json!([{"name": "holder", "weight": 1}, {"name": "claimer", "weight": 1000}]);
    gateway.apply(json!({"replicas": 1, "routes": [{"model": "chat", "to": to}]})).await?;
    gateway.wait_for_condition("ModelsResolved", "Resolved").await?;
    gateway.wait_until_settled().await?;
    second.wait_for_condition("Joined", "Joined").await?;
    assert_eq!(gateway.ask("", "chat").await?.status, 200);

    // Two, since the route's wish for an engine has counted as one.
    let held = || ask_service("claimer", "", "chat");
    let delete = async {
        inflight_e2e::kubectl_shows("get idep claimer -o jsonpath={.status.requests}", "2").await?;
        kubectl("delete idep claimer").await
    };
    assert!(tokio::try_join!(held(), held(), delete)?.0.body.contains("has been deleted"));

    let namesake = SharedGateway { name: "holder" };
    namesake.apply(json!({})).await?;
    namesake.wait_for_condition("Ready", "NameTaken").await?;
    first.answers().await?;
    tokio::try_join!(namesake.finish(), gateway.finish(), foreign.finish(), second.finish(), first.finish()).map(drop)
}

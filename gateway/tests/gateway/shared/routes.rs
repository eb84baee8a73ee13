//! One name that is split between two backends.

use super::*;

struct Canary {
    gateway: SharedGateway,
    sides: [Engines; 2],
}

/// The route `chat`, to the backends `v1` and `v2`, which serve `old` and `new`.
fn split(sides: [&Engines; 2], weights: [u32; 2]) -> Value {
    let backends = json!({"v1": backend("old", sides[0]), "v2": backend("new", sides[1])});
    config(backends, &[("chat", &[("v1", weights[0]), ("v2", weights[1])])], json!({}))
}

fn turn(conversation: usize, num_replies: usize) -> Value {
    let mut messages = vec![json!({"role": "user", "content": format!("Question {conversation}")})];
    for _ in 0..num_replies {
        messages.extend([json!({"role": "assistant", "content": "Yes."}), json!({"role": "user", "content": "And?"})]);
    }
    json!({"model": "chat", "messages": messages})
}

impl Canary {
    async fn start(weights: [u32; 2]) -> Self {
        let sides = [Engines::start(1, 8).await, Engines::start(1, 8).await];
        Self { gateway: SharedGateway::start(&split([&sides[0], &sides[1]], weights)).await, sides }
    }

    /// The names under which this turn of each conversation reached an engine.
    async fn models_of(&mut self, conversations: std::ops::Range<usize>, num_replies: usize) -> Vec<String> {
        let mut models = Vec::new();
        for conversation in conversations {
            let client = self.gateway.send("a", turn(conversation, num_replies));
            let [old, new] = &mut self.sides;
            let (request, model) = tokio::select! {
                request = old.next_request() => (request, "old"),
                request = new.next_request() => (request, "new"),
            };
            assert_eq!(request.body["model"], model);
            request.answer(StatusCode::OK, "{}");
            assert_eq!(status_of(client).await, 200);
            models.push(model.to_owned());
        }
        models
    }
}

fn count_new(models: &[String]) -> usize {
    models.iter().filter(|model| *model == "new").count()
}

#[tokio::test]
async fn conversations_are_split_by_weight_and_each_stays_on_its_side_at_any_pod_and_any_later_weights() {
    let mut canary = Canary::start([80, 20]).await;
    let first_turns = canary.models_of(0..300, 0).await;
    assert!((45..=75).contains(&count_new(&first_turns)), "{}", count_new(&first_turns));

    let [old, new] = &canary.sides;
    let (same, reversed) = (split([old, new], [80, 20]), split([old, new], [20, 80]));
    canary.gateway.configure(&reversed).await;
    assert_eq!(canary.models_of(0..50, 1).await, first_turns[..50]);
    assert!(count_new(&canary.models_of(300..350, 0).await) > 30);

    canary.gateway = SharedGateway::start(&same).await;
    assert_eq!(canary.models_of(0..50, 2).await, first_turns[..50]);
}

#[tokio::test]
async fn a_side_without_an_engine_gets_no_call_but_asks_for_one_and_takes_no_conversation_back() {
    let mut canary = Canary::start([1, 1_000_000]).await;
    let none = Engines::start(0, 0).await;
    canary.gateway.configure(&split([&canary.sides[0], &none], [1, 1_000_000])).await;
    assert_eq!(count_new(&canary.models_of(0..10, 0).await), 0);
    for wants_engine in [json!(true), Value::Null] {
        wait_until(async || canary.gateway.report().await["backends"]["v2"]["load"]["wants_engine"] == wants_engine)
            .await;
    }

    canary.gateway.configure(&split([&canary.sides[0], &canary.sides[1]], [1, 1_000_000])).await;
    assert_eq!(count_new(&canary.models_of(0..10, 1).await), 0);
    assert_eq!(count_new(&canary.models_of(10..20, 0).await), 10);
}

#[tokio::test]
async fn a_held_call_avoids_a_side_that_is_down_and_goes_to_whichever_serves_first() {
    let (none, mut engines) = (Engines::start(0, 0).await, Engines::start(1, 8).await);
    let mut asleep = split([&none, &none], [1_000_000, 1]);
    asleep["backends"]["v1"]["state"] = "down".into();
    let gateway = SharedGateway::start(&asleep).await;
    let client = gateway.send("a", turn(0, 0));
    wait_until(async || gateway.report().await["backends"]["v2"]["load"]["server_load"] == 1).await;
    gateway.configure(&split([&engines, &none], [1_000_000, 1])).await;
    assert_eq!(answered_by(&mut engines, client).await["model"], "old");
}

#[tokio::test]
async fn one_failed_attempt_moves_no_conversation_and_one_that_has_moved_does_not_go_back() {
    let mut canary = Canary::start([1, 1_000_000]).await;
    let client = canary.gateway.send("a", turn(0, 0));
    canary.sides[1].next_request().await.answer(StatusCode::INTERNAL_SERVER_ERROR, "once");
    canary.gateway.wait_for_load("engines", 2).await;
    answered_by(&mut canary.sides[1], client).await;

    let none = Engines::start(0, 0).await;
    canary.gateway.configure(&split([&canary.sides[0], &none], [1, 1_000_000])).await;
    assert_eq!(canary.models_of(0..1, 1).await, ["old"]);
    canary.gateway.configure(&split([&canary.sides[0], &canary.sides[1]], [1, 1_000_000])).await;
    assert_eq!(canary.models_of(0..1, 2).await, ["old"]);
}

#[tokio::test]
async fn a_call_that_one_side_fails_goes_to_the_other_unless_it_is_the_calls_own_fault() {
    let Canary { gateway, sides: [mut old, mut new] } = Canary::start([1, 1_000_000]).await;
    let client = gateway.send("a", turn(0, 0));
    new.next_request().await.answer(StatusCode::BAD_REQUEST, "the call's fault");
    assert_eq!(status_of(client).await, 400);

    tokio::spawn(async move {
        loop {
            new.next_request().await.answer(StatusCode::INTERNAL_SERVER_ERROR, "broken");
        }
    });
    assert_eq!(answered_by(&mut old, gateway.send("a", turn(1, 0))).await["model"], "old");
    for (deployment, count) in [(r#"deployment="v1""#, 1), (r#"deployment="v2""#, 1)] {
        assert_has_line(&gateway.metrics().await, "team_requests_total", &[deployment], count);
    }
}

#[tokio::test]
async fn conversations_from_before_the_canary_stay_where_they_were() {
    let mut canary = Canary::start([1, 1]).await;
    let mut only_old = split([&canary.sides[0], &canary.sides[1]], [1, 1]);
    only_old["models"]["chat"].as_array_mut().unwrap().pop();
    canary.gateway.configure(&only_old).await;
    canary.models_of(0..10, 0).await;
    canary.gateway.configure(&split([&canary.sides[0], &canary.sides[1]], [1, 1_000_000])).await;
    assert_eq!(count_new(&canary.models_of(0..10, 1).await), 0);
}

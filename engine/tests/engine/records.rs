//! Each finished request leaves as a span and a log line, an aborted one too.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Attribute;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::process::Command;
use tonic::transport::server::TcpIncoming;

use crate::support::{Process, tiny};

const SECRET_WORD: &str = "t177";

/// Serves one whole request and one that is abandoned, then stops. Returns the first's `metrics` and the output.
async fn serve_two(command: &mut Command) -> (Value, String) {
    let overrides = r#"{"max_position_embeddings": 50000}"#;
    let process = Process::start(command.args(["--hf-overrides", overrides])).await;
    let whole =
        json!({"prompt": SECRET_WORD, "max_tokens": 5, "ignore_eos": true, "return_metrics": true, "top_p": 0.5});
    let parent = ("traceparent", "00-0102030405060708090a0b0c0d0e0f10-0102030405060708-01");
    let metrics = process.post_with(&whole, parent).await.json::<Value>().await.unwrap()["metrics"].take();

    let endless = json!({"prompt": SECRET_WORD, "max_tokens": null, "ignore_eos": true, "request_id": "a\n\"b"});
    let mut stream = process.stream(endless).await;
    for _ in 0..3 {
        stream.next().await.unwrap();
    }
    drop(stream);
    process.terminate();
    (metrics, String::from_utf8(process.child.wait_with_output().await.unwrap().stdout).unwrap())
}

#[tokio::test]
async fn each_request_is_one_line_of_json_without_its_text() {
    for every_gap in [false, true] {
        let flags = ["--enable-log-requests", "--record-inter-token-latencies"];
        let (mut metrics, output) = serve_two(tiny("llama3").args(&flags[..=usize::from(every_gap)])).await;
        assert!(!output.contains(SECRET_WORD));
        let lines: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
        let [whole, aborted] = &lines[..] else { panic!("{output}") };
        if !every_gap {
            metrics.as_object_mut().unwrap().remove("inter_token_latencies_ms").unwrap();
        }
        assert_eq!((&whole["metrics"], &whole["completion_tokens"]), (&metrics, &json!(5)));
        assert_eq!([&aborted["finish_reason"], &aborted["request_id"]], ["abort", "cmpl-a\n\"b"]);
        assert!(aborted["metrics"]["itl_p99_ms"].as_f64().unwrap() > 0.0);
    }
    assert_eq!(serve_two(&mut tiny("llama3")).await.1, "");
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

impl Collector {
    fn keep(&self, request: ExportTraceServiceRequest) {
        let scopes = request.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.keep(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

fn attributes(span: &Span) -> HashMap<&str, &Attribute> {
    span.attributes.iter().map(|pair| (&pair.key[..], pair.value.as_ref().unwrap().value.as_ref().unwrap())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_request_is_one_span_under_its_callers_trace_over_either_protocol() {
    for protocol in ["grpc", "http/protobuf"] {
        let (collector, listener) = (Collector::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (address, receiver) = (listener.local_addr().unwrap(), collector.clone());
        let endpoint = if protocol == "grpc" {
            let server = tonic::transport::Server::builder();
            tokio::spawn(server.serve_with_incoming(TraceServiceServer::new(receiver), TcpIncoming::from(listener)));
            format!("grpc://{address}")
        } else {
            let keep = async move |body: Bytes| receiver.keep(Message::decode(body).unwrap());
            tokio::spawn(
                axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(keep))).into_future(),
            );
            format!("http://{address}/v1/traces")
        };
        let mut command = tiny("llama3");
        command.args(["--otlp-traces-endpoint", &endpoint, "--record-inter-token-latencies"]);
        let (metrics, _) =
            serve_two(command.env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol).env("NO_PROXY", "*")).await;

        let spans = collector.0.lock().clone();
        let [whole, aborted] = &spans[..] else { panic!("{protocol}: {spans:?}") };
        assert!(!format!("{spans:?}").contains(SECRET_WORD));
        assert_eq!(
            (&whole.name[..], whole.kind(), &whole.trace_id),
            ("llm_request", SpanKind::Server, &(1..=16).collect())
        );
        let (whole, aborted) = (attributes(whole), attributes(aborted));
        assert_eq!(whole["gen_ai.usage.completion_tokens"], &Attribute::IntValue(5));
        assert_eq!(whole["gen_ai.request.top_p"], &Attribute::DoubleValue(0.5));
        let Attribute::DoubleValue(worst_gap) = whole["inflight.latency.inter_token_max"] else { panic!("{whole:?}") };
        assert!((worst_gap * 1e3 - metrics["itl_max_ms"].as_f64().unwrap()).abs() < 1e-6);
        assert!(matches!(whole["inflight.latency.inter_token"], Attribute::ArrayValue(gaps) if gaps.values.len() == 4));
        assert_eq!(aborted["inflight.finish_reason"], &Attribute::StringValue("abort".into()));
        assert!(aborted.contains_key("inflight.latency.inter_token_p99"));
    }
}

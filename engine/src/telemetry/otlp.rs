//! One span for each finished sequence, with vLLM's name and attributes and the gaps between its tokens.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Array, KeyValue, Value};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;

use super::{CallInfo, RecordSink};
use crate::stats::{FinishReason, FinishedRequestStats};

/// Must be called within the async runtime and off its worker threads. Spans leave in batches from a thread of their own.
pub fn span_sink(endpoint: &str, protocol: &str, model_name: String, with_every_gap: bool) -> Result<RecordSink> {
    let exporter = if protocol == "grpc" {
        // vLLM's examples write grpc://host:4317, and its library takes a bare host:4317 too.
        let address = endpoint.strip_prefix("grpc://").unwrap_or(endpoint);
        let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        let exporter = SpanExporter::builder().with_tonic().with_endpoint(&url);
        let tls = opentelemetry_otlp::tonic_types::transport::ClientTlsConfig::new().with_native_roots();
        if url.starts_with("https://") { exporter.with_tls_config(tls).build() } else { exporter.build() }
    } else {
        SpanExporter::builder().with_http().with_endpoint(endpoint).build()
    };
    let exporter = exporter.with_context(|| format!("cannot use --otlp-traces-endpoint {endpoint}"))?;
    let service = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "inflight-engine".into());
    let resource = Resource::builder().with_service_name(service).build();
    let tracer =
        SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build().tracer("inflight");

    Ok(Box::new(move |record, call| {
        let headers: HashMap<String, String> = call.trace_headers.iter().cloned().collect();
        let builder = tracer.span_builder("llm_request").with_kind(SpanKind::Server).with_start_time(call.arrived_at);
        let mut span = builder.start_with_context(&tracer, &TraceContextPropagator::new().extract(&headers));
        span.set_attribute(KeyValue::new("gen_ai.response.model", call.lora.as_ref().unwrap_or(&model_name).clone()));
        span.set_attributes(attributes(record, call));
        if with_every_gap {
            let gaps = record.inter_token_latencies.iter().map(Duration::as_secs_f64).collect();
            span.set_attribute(KeyValue::new("inflight.latency.inter_token", Value::Array(Array::F64(gaps))));
        }
        if record.finish_reason == FinishReason::Error {
            span.set_status(Status::error("the model failed"));
        }
        span.end_with_timestamp(call.arrived_at + record.e2e_latency);
    }))
}

fn attributes(record: &FinishedRequestStats, call: &CallInfo) -> Vec<KeyValue> {
    let mut attributes = vec![
        KeyValue::new("gen_ai.request.id", record.request_id.clone()),
        KeyValue::new("gen_ai.usage.prompt_tokens", record.num_prompt_tokens as i64),
        KeyValue::new("gen_ai.usage.completion_tokens", record.num_generation_tokens as i64),
        KeyValue::new("inflight.finish_reason", record.finish_reason.as_str()),
    ];
    if let Some(team) = &call.team {
        attributes.push(KeyValue::new("inflight.team", team.clone()));
    }
    if record.num_hand_overs > 0 {
        attributes.push(KeyValue::new("inflight.hand_overs", record.num_hand_overs as i64));
    }
    if let Some(sampling) = &call.sampling {
        attributes.extend([
            KeyValue::new("gen_ai.request.max_tokens", record.max_tokens_param as i64),
            KeyValue::new("gen_ai.request.n", sampling.n as i64),
            KeyValue::new("gen_ai.request.temperature", f64::from(sampling.temperature)),
            KeyValue::new("gen_ai.request.top_p", f64::from(sampling.top_p)),
        ]);
    }
    let intervals = [
        ("gen_ai.latency.time_to_first_token", record.time_to_first_token),
        ("gen_ai.latency.e2e", Some(record.e2e_latency)),
        ("gen_ai.latency.time_in_queue", Some(record.queued_time)),
        ("gen_ai.latency.time_in_model_prefill", record.prefill_time),
        ("gen_ai.latency.time_in_model_decode", record.decode_time),
        ("gen_ai.latency.time_in_model_inference", record.inference_time),
        ("inflight.latency.inter_token_p50", record.inter_token_percentile(50)),
        ("inflight.latency.inter_token_p99", record.inter_token_percentile(99)),
        ("inflight.latency.inter_token_max", record.inter_token_percentile(100)),
    ];
    for (key, interval) in intervals {
        if let Some(interval) = interval {
            attributes.push(KeyValue::new(key, interval.as_secs_f64()));
        }
    }
    attributes
}

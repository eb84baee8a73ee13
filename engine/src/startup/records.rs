//! Where the records of finished requests go.

use anyhow::Result;
use inflight_flags::RecordArgs;

use crate::telemetry::{RecordSink, log_sink, span_sink};

pub fn sinks(args: &RecordArgs, model_name: &str) -> Result<Vec<RecordSink>> {
    let every_gap = args.record_inter_token_latencies;
    let mut sinks = Vec::new();
    if let Some(endpoint) = &args.otlp_traces_endpoint {
        sinks.push(span_sink(endpoint, &args.otlp_traces_protocol, model_name.into(), every_gap)?);
    }
    if args.enable_log_requests {
        sinks.push(log_sink(model_name.into(), every_gap));
    }
    Ok(sinks)
}

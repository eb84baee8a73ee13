//! `vllm:lora_requests_info`, by which routers find the adapters that an engine is busy with.

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus::{GaugeVec, Opts, Registry, Result};

use crate::load::LoraLoad;

pub struct LoraInfo {
    gauge: GaugeVec,
    num_slots: String,
}

impl LoraInfo {
    pub fn new(registry: &Registry, num_slots: usize) -> Result<Self> {
        let options = Opts::new("vllm:lora_requests_info", "The adapters that have sequences running or waiting.");
        let gauge = GaugeVec::new(options, &["max_lora", "running_lora_adapters", "waiting_lora_adapters"])?;
        registry.register(Box::new(gauge.clone()))?;
        Ok(Self { gauge, num_slots: num_slots.to_string() })
    }

    /// Its value is the time. vLLM keeps every earlier series, so readers take the one with the highest.
    pub fn set(&self, by_lora: &BTreeMap<Arc<str>, LoraLoad>) {
        let names = |count: fn(&LoraLoad) -> usize| {
            Vec::from_iter(by_lora.iter().filter(|(_, load)| count(load) > 0).map(|(name, _)| &**name)).join(",")
        };
        let labels = [self.num_slots.clone(), names(|load| load.running), names(|load| load.waiting)];
        self.gauge.reset();
        self.gauge.with_label_values(&labels).set(jiff::Timestamp::now().as_duration().as_secs_f64());
    }
}

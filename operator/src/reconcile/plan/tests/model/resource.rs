//! One resource: its requests, its gateway, and the operator's pass over it.

use std::time::Duration;

use inflight_crds::{InferenceDeploymentSpec, InferenceDeploymentStatus};
use inflight_policy::Observations;
use inflight_protocol::Load;
use serde_json::Value;

use super::{
    deployment::ModelDeployment,
    pod::{ModelPod, SLOTS, ready_gateway, time},
};
use crate::{
    cluster::{Parent, PodSet},
    load::LatencyReading,
    reconcile::{
        collector::Collector,
        desired,
        plan::{Neighbors, Outcome, Plan, PlanInputs, Planner},
        status::{self, SpecAge, StatusInputs},
    },
};

const REQUEST_SECONDS: u64 = 2;

pub struct Resource {
    pub parent: Parent<'static>,
    pub spec: InferenceDeploymentSpec,
    pub deployment: ModelDeployment,
    pub pods: Vec<ModelPod>,
    pub num_queued: u32,
    pub has_gateway: bool,
    /// Whether a pod of the Deployment has ever been ready.
    pub has_served: bool,
    /// The names of all its canaries so far.
    pub canaries: Vec<String>,
    pub status: InferenceDeploymentStatus,
    generation: i64,
    memory: OperatorMemory,
}

/// All that a restart loses.
#[derive(Default)]
struct OperatorMemory {
    planner: Planner,
    collector: Collector,
    observations: Observations,
    spec_age: SpecAge,
}

impl Resource {
    pub fn new(namespace: &'static str, name: &'static str, spec: Value) -> Self {
        Self {
            parent: Parent { namespace, name, uid: name, ..crate::cluster::CHAT },
            spec: serde_json::from_value(spec).unwrap(),
            deployment: ModelDeployment::default(),
            pods: Vec::new(),
            num_queued: 0,
            has_gateway: true,
            has_served: false,
            canaries: Vec::new(),
            status: InferenceDeploymentStatus::default(),
            generation: 1,
            memory: OperatorMemory::default(),
        }
    }

    pub fn edit(&mut self, spec: Value) {
        self.spec = serde_json::from_value(spec).unwrap();
        self.generation += 1;
    }

    pub fn forget(&mut self) {
        self.memory =
            OperatorMemory { spec_age: SpecAge::after(self.status.observed_generation), ..Default::default() };
    }

    pub fn plan(&self) -> Plan {
        Plan::recorded_on(self.deployment.object.as_ref().unwrap()).unwrap()
    }

    pub fn num_requests(&self) -> usize {
        self.num_queued as usize + self.pods.iter().map(|pod| pod.requests.len()).sum::<usize>()
    }

    /// The model of each pod that is ready.
    pub fn serving(&self, second: u64) -> Vec<&str> {
        self.pods.iter().filter(|pod| pod.is_ready(second)).map(|pod| &*pod.model).collect()
    }

    pub fn describe(&self, second: u64) -> String {
        let Some(plan) = self.deployment.object.as_ref().and_then(Plan::recorded_on) else { return String::new() };
        let mut words = vec![format!("{}: {} queued, {} wanted", self.parent.name, self.num_queued, plan.replicas)];
        words.extend(plan.trial().map(|trial| format!("{:?}", trial.room)));
        words.extend(plan.own_room.map(|_| "reserves".into()));
        words.extend(plan.hold.map(|hold| format!("held for {}", hold.for_resource)));
        words.extend(self.pods.iter().map(|pod| pod.describe(second)));
        words.join(", ")
    }

    pub fn serve(&mut self, second: u64) {
        for pod in &mut self.pods {
            pod.requests.retain(|&ends_at| ends_at > second);
        }
        while self.num_queued > 0 {
            let free = self.pods.iter_mut().filter(|pod| pod.is_ready(second) && pod.requests.len() < SLOTS);
            let Some(pod) = free.min_by_key(|pod| pod.requests.len()) else { break };
            pod.requests.push(second + REQUEST_SECONDS);
            self.num_queued -= 1;
        }
    }

    pub fn pass(&mut self, neighbors: &mut Neighbors, second: u64, leading_for: u64) {
        let now = Duration::from_secs(leading_for);
        let gateway = self.has_gateway.then(|| ready_gateway(Load { queued: self.num_queued, ..Load::default() }));
        let pod_set = PodSet {
            engines: self.pods.iter().map(|pod| pod.polled(second)).collect(),
            gateways: gateway.into_iter().collect(),
        };
        let memory = &mut self.memory;
        if let Some(autoscaling) = &self.spec.autoscaling {
            let (sample, progress) = memory.collector.collect(&pod_set, |_| LatencyReading::Pending, now);
            memory.observations.record(&autoscaling.into(), sample, &progress, now);
        }
        let deployment = self.deployment.object.as_ref();
        let inputs = PlanInputs {
            parent: self.parent,
            generation: Some(self.generation),
            spec: &self.spec,
            pod_defaults: &Default::default(),
            observations: &memory.observations,
            deployment,
            pod_set: &pod_set,
            pod_events: &Default::default(),
            writers: &Default::default(),
            canary_refusal: None,
            now,
            time: time(second),
        };
        // Always from the annotation, so that a field which does not survive it is noticed.
        let outcome = memory.planner.next(deployment.and_then(Plan::recorded_on).as_ref(), &inputs, neighbors);
        self.has_served |= outcome.plan.proved;
        self.carry_out(&outcome, second);
        self.write_status(&outcome, &pod_set, second, now);
    }

    fn write_status(&mut self, outcome: &Outcome, pod_set: &PodSet, second: u64, now: Duration) {
        let inputs = StatusInputs {
            membership: None,
            adapter_reports: Vec::new(),
            generation: Some(self.generation),
            is_spec_new: self.memory.spec_age.is_new(Some(self.generation), now),
            spec: Some(&self.spec),
            engines: self
                .deployment
                .object
                .as_ref()
                .map(|deployment| status::EngineCounts::of(deployment, time(now.as_secs()))),
            gateway: None,
            plan: Some(&outcome.plan),
            pod_set,
            pod_events: &Default::default(),
            canary_failure: None,
            is_room_coming: outcome.is_room_coming,
            goals: Vec::new(),
            lacks_latencies: false,
            conflict: None,
            has_hpa: false,
            problem: None,
            time: time(second),
        };
        self.status = status::build(self.parent, &inputs, &self.status);
    }

    /// What kstatus makes of the status, and the reason if it has failed.
    pub fn verdict(&self) -> (&'static str, &str) {
        let holding = |type_| self.status.conditions.iter().find(|it| it.type_ == type_ && it.status == "True");
        match (holding("Stalled"), holding("Reconciling"), holding("Ready")) {
            _ if self.status.observed_generation != Some(self.generation) => ("InProgress", ""),
            (Some(stalled), ..) => ("Failed", &stalled.reason),
            (_, None, Some(_)) => ("Current", ""),
            _ => ("InProgress", ""),
        }
    }

    fn carry_out(&mut self, Outcome { plan, canary, yielded_pods, .. }: &Outcome, second: u64) {
        self.deployment.cheapest_pods.clone_from(yielded_pods);
        self.deployment.apply(desired::engines(self.parent, &self.spec, plan));
        for pod in &mut self.pods {
            if canary.delete.contains(&pod.name) {
                pod.delete(second);
            }
            if canary.hand_over.as_ref() == Some(&pod.name) && self.deployment.can_adopt(&pod.template_id) {
                pod.is_canary = false;
            }
        }
        if let Some(name) = canary.create.clone().filter(|name| self.pods.iter().all(|pod| pod.name != *name)) {
            let spec = desired::canary(self.parent, &self.spec, plan, &name).unwrap().spec.unwrap();
            let mut pod = ModelPod::new(name.clone(), plan.update.as_ref().unwrap().template.id(), spec, second);
            pod.is_canary = true;
            self.pods.push(pod);
            self.canaries.push(name);
        }
    }
}

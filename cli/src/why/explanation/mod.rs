//! From the facts to labelled lines. Pure.

use std::fmt;
use std::time::Duration;

use inflight_crds::{Autoscaling, InferenceDeploymentSpec};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::ResourceExt;

use crate::cluster::InferenceResource;
use crate::snapshot::{Counts, Pool, ResourceLoad};
use crate::text::{self, count, one_line};

pub struct Facts<'a> {
    pub load: &'a ResourceLoad,
    pub pool: Option<&'a Pool>,
    pub hpa: Option<HorizontalPodAutoscaler>,
    pub last_change: Option<LastChange>,
    /// What could not be found out, and why.
    pub unread: Vec<String>,
}

pub struct LastChange {
    pub age: Duration,
    pub note: String,
}

pub struct Explanation {
    heading: String,
    lines: Vec<(&'static str, String)>,
}

pub fn explain(facts: &Facts) -> Explanation {
    let resource = &facts.load.resource;
    let status = &resource.status;
    let heading = format!(
        "{} wants {}, and has {} ready.",
        resource.name,
        count(status.desired_replicas, "replica"),
        status.ready_replicas
    );
    let mut explanation = Explanation { heading, lines: Vec::new() };
    if !resource.is_observed {
        explanation.add(
            "Not seen yet",
            "The operator has not read the latest spec. If this lasts, check that it runs and watches this namespace",
        );
    }
    // No rule is in effect then, and the pods of that name are not its own.
    if let Some(conflict) = resource.name_conflict() {
        explanation.add("Stalled", format!("NameTaken: {conflict}"));
        return explanation;
    }
    if let Some(stalled) = resource.if_true("Stalled") {
        explanation.add("Stalled", format!("{}: {}", stalled.reason, stalled.message));
    }
    explanation.add_requests(facts.load);
    if let Some(spec) = &resource.spec {
        explanation.add_rule(facts, spec);
    }
    explanation.add_obstacles(facts);
    if let Some(LastChange { age, note }) = &facts.last_change {
        explanation.add("Last change", format!("{} ago. {note}", text::duration(*age)));
    }
    for what in &facts.unread {
        explanation.add("Not known", what.clone());
    }
    explanation
}

impl Explanation {
    fn add(&mut self, label: &'static str, text: impl Into<String>) {
        self.lines.push((label, text.into()));
    }

    fn add_requests(&mut self, load: &ResourceLoad) {
        let text = match (load.counts(), &load.readings.problem) {
            (Counts { requests: Some(requests), .. }, Some(problem)) => {
                format!("{requests} in flight as of up to 5 s ago. There is no live count: {problem}")
            }
            (Counts { requests: Some(requests), running: Some(running), waiting: Some(waiting) }, None) => {
                format!("{requests} in flight now: {running} running and {waiting} waiting")
            }
            (Counts { requests: Some(requests), .. }, None) => format!("{requests} in flight now"),
            (Counts { requests: None, .. }, problem) => {
                format!("Not known: {}", problem.as_deref().unwrap_or("no pod reports"))
            }
        };
        self.add("Requests", text);
    }

    /// What decides the count, in the order in which the operator asks.
    fn add_rule(&mut self, facts: &Facts, spec: &InferenceDeploymentSpec) {
        if spec.suspend {
            self.add(
                "Rule",
                "spec.suspend is true, so it has no pods and no request wakes it. Set it to false to resume",
            );
        } else if let Some(hpa) = facts.hpa.as_ref().filter(|hpa| scales_deployment(hpa)) {
            self.add_hpa(hpa);
        } else if let Some(autoscaling) = &spec.autoscaling {
            self.add_autoscaling(facts.load, autoscaling);
        } else if let Some(hpa) = &facts.hpa {
            self.add_hpa(hpa);
        } else {
            self.add("Rule", format!(
                "spec.replicas is {}, whatever the load. Change it with `kubectl scale idep {}`, or set spec.autoscaling.maxReplicas to follow the requests",
                spec.replicas, facts.load.resource.name
            ));
        }
    }

    fn add_autoscaling(&mut self, load: &ResourceLoad, autoscaling: &Autoscaling) {
        let Autoscaling { min_replicas: min, max_replicas: max, target_requests: target, .. } = *autoscaling;
        self.add(
            "Target",
            format!(
                "{} for each replica (autoscaling.targetRequests), with {min} to {max} replicas",
                count(target, "request")
            ),
        );
        let Some(requests) = load.counts().requests else { return };
        let needed = requests.unsigned_abs().div_ceil(target.max(1).unsigned_abs().into()) as i64;
        self.add("Needed", format!("ceil({requests} / {target}) = {}", count(needed, "replica")));
        if needed > max.into() {
            self.add("Held back", format!("autoscaling.maxReplicas is {max}. Raise it to {needed} to carry this load"));
        }
        let desired = i64::from(load.resource.status.desired_replicas);
        let bounded = needed.max(min.into()).min(max.into());
        if desired < bounded {
            self.add("Held back", why_fewer(&load.resource));
        } else if desired > bounded {
            self.add("Kept", why_more(&load.resource, autoscaling));
        } else if needed < min.into() {
            self.add("Kept", format!("autoscaling.minReplicas is {min}. Lower it to have fewer"));
        } else if desired == 0 {
            self.add("Idle", "The gateway will hold the next request while a replica starts. Set autoscaling.minReplicas to 1 to keep one");
        }
    }

    fn add_hpa(&mut self, hpa: &HorizontalPodAutoscaler) {
        let name = hpa.name_any();
        let (min, max) = hpa.spec.as_ref().map_or((1, 0), |spec| (spec.min_replicas.unwrap_or(1), spec.max_replicas));
        self.add("Rule", format!("HorizontalPodAutoscaler {name} sets the count, from {min} to {max}"));
        let targets = hpa.spec.iter().flat_map(|spec| &spec.metrics).flatten();
        let readings = hpa.status.iter().flat_map(|status| &status.current_metrics).flatten();
        for (metric, reading) in targets.zip(readings) {
            let of_pods =
                metric.pods.as_ref().zip(reading.pods.as_ref()).map(|(to, is)| (&to.metric, &to.target, &is.current));
            let of_object = metric
                .object
                .as_ref()
                .zip(reading.object.as_ref())
                .map(|(to, is)| (&to.metric, &to.target, &is.current));
            let Some((metric, target, current)) = of_pods.or(of_object) else { continue };
            if let Some((target, current)) = target.average_value.as_ref().zip(current.average_value.as_ref()) {
                self.add("Target", format!("{} of {} for each replica", target.0, metric.name));
                self.add("Last read", format!("{} for each of the replicas that it had then", current.0));
            }
        }
        for condition in hpa.status.iter().flat_map(|status| &status.conditions).flatten() {
            let message = condition.message.as_deref().unwrap_or_default();
            match (&*condition.type_, &*condition.status, condition.reason.as_deref().unwrap_or_default()) {
                ("ScalingLimited", "True", "TooManyReplicas") => {
                    self.add("Held back", format!("maxReplicas of HorizontalPodAutoscaler {name} is {max}. Raise it"));
                }
                ("ScalingLimited", "True", _)
                | ("ScalingActive" | "AbleToScale", "False", _)
                | (_, _, "ScaleDownStabilized") => {
                    self.add("The HPA says", message);
                }
                _ => {}
            }
        }
    }

    /// What keeps the wanted replicas from serving, or the rule from working. The operator's messages name the way out.
    fn add_obstacles(&mut self, facts: &Facts) {
        let resource = &facts.load.resource;
        let status = &resource.status;
        let mut told: Vec<&str> =
            resource.if_true("Stalled").map(|stalled| stalled.message.as_str()).into_iter().collect();
        let types = [
            ("Ready", "Not ready"),
            ("RolledOut", "Rollout"),
            ("LatencyGoalMet", "Latency goal"),
            ("LoadKnown", "Load unknown"),
            ("SingleWriter", "Two writers"),
            ("Joined", "Gateway"),
        ];
        for (type_, label) in types {
            let Some(condition) = resource.if_false(type_) else { continue };
            let is_obvious = type_ == "LoadKnown" && condition.reason == "NoReadyPod";
            if !is_obvious && !told.contains(&condition.message.as_str()) {
                told.push(&condition.message);
                self.add(label, condition.message.as_str());
            }
        }
        let Some(pool) = facts.pool else { return };
        let holders = pool.status.resources.iter().filter(|share| share.holds > 0);
        let mut parts: Vec<String> = holders
            .map(|share| format!("{} holds {} at priority {}", share.name, share.holds, share.priority))
            .collect();
        parts.push(format!("{} spare", pool.status.spare_replicas));
        let mut text =
            format!("{} has {}: {}", pool.name, count(pool.status.ready_replicas, "engine"), parts.join(", "));
        let own = pool.status.resources.iter().find(|share| share.name == resource.name);
        if own.is_some_and(|share| share.holds < status.desired_replicas) && pool.status.spare_replicas == 0 {
            text += ". For more, enlarge the EnginePool, or raise this resource's pool.priority";
        }
        self.add("Pool", text);
    }
}

fn scales_deployment(hpa: &HorizontalPodAutoscaler) -> bool {
    hpa.spec.as_ref().is_some_and(|spec| spec.scale_target_ref.kind == "Deployment")
}

/// The operator's own memory of the traffic is not in the cluster, so these two name the rule and not its figures.
fn why_fewer(resource: &InferenceResource) -> &'static str {
    let cannot_start = resource.if_false("RolledOut").is_some_and(|rollout| rollout.reason != "InProgress");
    if !resource.is_observed {
        "The operator has not acted on the latest spec"
    } else if cannot_start && resource.status.ready_replicas < resource.status.desired_replicas.max(1) {
        "The replicas that it wants already have not started, for the cause given here"
    } else if resource.status.ready_replicas < resource.status.desired_replicas {
        "Replicas are starting. Most requests that pile up meanwhile are a backlog, which those will clear, and so do not count"
    } else {
        "The rise has not lasted yet. Steady traffic and short calls count by their mean, and not by one instant. Lower autoscaling.targetRequests to grow sooner"
    }
}

fn why_more(resource: &InferenceResource, autoscaling: &Autoscaling) -> String {
    let status = &resource.status;
    if status.ready_replicas == 0 {
        return "The count does not fall while no replica is ready. A new spec gets one even with no requests, to prove that it starts".into();
    }
    if resource.if_false("Ready").is_some_and(|ready| ready.reason == "NoReadyGateway") {
        return "It keeps a replica while no gateway is ready, since nothing could wake it".into();
    }
    if resource.if_false("LoadKnown").is_some() {
        return "Nothing is removed while a pod's load is unknown".into();
    }
    let delay = match autoscaling.scale_down_delay_seconds {
        Some(seconds) => format!("Replicas stay until the load has been lower for {seconds} s (autoscaling.scaleDownDelaySeconds)"),
        None => "Replicas stay for a few minutes after steady traffic, and for ten after a burst. The last stays for ten minutes after any request. Set autoscaling.scaleDownDelaySeconds to choose the time".into(),
    };
    if autoscaling.latency.is_some() {
        format!("{delay}. A missed goal in autoscaling.latency also lowers the target")
    } else {
        delay
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}\n", one_line(&self.heading))?;
        let width = self.lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        for (label, text) in &self.lines {
            writeln!(formatter, "{label:width$}  {}", one_line(text))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;

//! Finds the InferenceDeployments and the EnginePool in a user's files.
//!
//! What the API server would refuse must not give figures here.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use inflight_crds::{EnginePoolSpec, MAX_REPLICAS, PoolAutoscaling};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    read,
    resource::{Resource, max_num_seqs},
};

#[derive(Default)]
pub struct Manifests {
    pub resources: Vec<Resource>,
    pub pool: Option<PoolManifest>,
}

pub struct PoolManifest {
    name: String,
    pub size: PoolSize,
    pub max_num_seqs: Option<usize>,
}

#[derive(Clone)]
pub enum PoolSize {
    Fixed(i32),
    Autoscaled(PoolAutoscaling),
}

impl Manifests {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut manifests = Self::default();
        for file in files {
            read(file, |text| manifests.add(text))?;
        }
        ensure!(files.is_empty() || !manifests.resources.is_empty(), "--resource gave no InferenceDeployment");
        manifests.check_references()?;
        Ok(manifests)
    }

    /// YAML or JSON. Objects of other kinds are passed over, and a `List` is looked into.
    fn add(&mut self, text: &str) -> Result<()> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(text)?;
        for document in &documents {
            let objects = document["items"].as_array().map_or(std::slice::from_ref(document), Vec::as_slice);
            for object in objects {
                let kind = object["kind"].as_str().unwrap_or_default();
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                let added = self.add_object(kind, name, &object["spec"]);
                added.with_context(|| format!("{kind} {name}").trim_end().to_owned())?;
            }
        }
        Ok(())
    }

    fn add_object(&mut self, kind: &str, name: &str, spec: &Value) -> Result<()> {
        match kind {
            "InferenceDeployment" => {
                let is_new = self.resources.iter().all(|other| other.name != name);
                ensure!(is_new, "each needs a metadata.name of its own");
                self.resources.push(Resource::new(name, parse_spec(spec)?)?);
            }
            "EnginePool" => {
                ensure!(self.pool.is_none(), "it is the second pool, and a run takes one");
                self.pool = Some(PoolManifest::new(name, parse_spec(spec)?)?);
            }
            _ => {}
        }
        Ok(())
    }

    fn check_references(&self) -> Result<()> {
        for resource in &self.resources {
            if let Some(wanted) = &resource.pool
                && self.pool.as_ref().is_none_or(|pool| pool.name != wanted.name)
            {
                bail!("{} borrows from EnginePool {}: give that with --resource too", resource.name, wanted.name);
            }
        }
        if let Some(PoolManifest { name, .. }) = &self.pool {
            let is_used = self.resources.iter().any(|resource| resource.pool.is_some());
            ensure!(is_used, "no InferenceDeployment borrows from EnginePool {name}: set their spec.pool.name");
        }
        Ok(())
    }
}

impl PoolManifest {
    fn new(name: &str, spec: EnginePoolSpec) -> Result<Self> {
        let size = match spec.autoscaling {
            Some(autoscaling) => {
                let PoolAutoscaling { min_replicas, max_replicas, spare, scale_down_delay_seconds } = autoscaling;
                ensure!((1..=MAX_REPLICAS).contains(&max_replicas), "maxReplicas must be from 1 to {MAX_REPLICAS}");
                ensure!((0..=max_replicas).contains(&min_replicas), "minReplicas must be from 0 to maxReplicas");
                ensure!((0..=MAX_REPLICAS).contains(&spare), "spare must be from 0 to {MAX_REPLICAS}");
                ensure!(scale_down_delay_seconds >= 0, "scaleDownDelaySeconds must not be negative");
                PoolSize::Autoscaled(autoscaling)
            }
            None => {
                ensure!((0..=MAX_REPLICAS).contains(&spec.replicas), "replicas must be from 0 to {MAX_REPLICAS}");
                PoolSize::Fixed(spec.replicas)
            }
        };
        Ok(Self { name: name.to_owned(), size, max_num_seqs: max_num_seqs(&spec.engine.args)? })
    }
}

fn parse_spec<Spec: Serialize + DeserializeOwned>(spec: &Value) -> Result<Spec> {
    let given = without_nulls(spec.clone());
    let spec: Spec = serde_path_to_error::deserialize(&given).context("its spec is not valid")?;
    check_for_unknown_fields(&given, &json!(spec))?;
    Ok(spec)
}

/// `parsed` is `given` after a round trip through the spec's types, which drops the fields that they lack.
fn check_for_unknown_fields(given: &Value, parsed: &Value) -> Result<()> {
    for path in ["", "/autoscaling", "/autoscaling/latency", "/pool"] {
        let Some(Value::Object(fields)) = given.pointer(path) else { continue };
        for field in fields.keys() {
            let is_known = parsed.pointer(path).is_some_and(|object| object.get(field).is_some());
            ensure!(is_known, "spec{} has no field {field:?}", path.replace('/', "."));
        }
    }
    Ok(())
}

/// The API server drops them too, and then applies the defaults.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(name, it)| (name, without_nulls(it))).collect()
        }
        other => other,
    }
}

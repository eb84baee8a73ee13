//! `convert`: a vLLM Deployment as an InferenceDeployment. The manifest goes to standard output, and notes to standard error.
//!
//! ```text
//! manifests (the file's objects) -> command, script (vLLM's words) -> flags -> pod, environment, neighbors -> a spec, and notes
//! ```
//!
//! Each step takes what it understands out of its input. What is left over is reported, so nothing is lost in silence.

mod command;
mod environment;
mod flags;
mod manifests;
mod neighbors;
mod pod;
mod script;

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use inflight_crds::InferenceDeploymentSpec;
use serde_json::{Value, json};

use self::manifests::{as_text, items, remove};
use crate::text::{one_line, printable};

const MAX_NAME_LENGTH: usize = 55;

#[derive(Args)]
pub struct ConvertArgs {
    /// A manifest in YAML or JSON, or - for standard input. It may have other objects too
    file: PathBuf,
    /// The InferenceDeployment's name [default: the Deployment's]
    #[arg(long)]
    name: Option<String>,
    /// The server to run [default: Inflight's engine, unless the Deployment needs what only vLLM has]
    #[arg(long, value_enum, ignore_case = true)]
    runtime: Option<Runtime>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Runtime {
    Inflight,
    Vllm,
}

/// What a person should know of one conversion, in sentences.
#[derive(Default)]
struct Notes {
    /// The reasons why Inflight's engine cannot run it.
    needs_vllm: Vec<String>,
    not_carried: Vec<String>,
    changed: Vec<String>,
}

struct Conversion {
    manifest: Value,
    runtime: Runtime,
    notes: Notes,
}

pub fn run(args: ConvertArgs) -> Result<()> {
    let objects = manifests::read(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?;
    let conversions = convert_all(&objects, &args)?;
    for (index, conversion) in conversions.iter().enumerate() {
        let separator = if index > 0 { "---\n" } else { "" };
        write!(stdout(), "{separator}{}", to_yaml(&conversion.manifest)?)?;
    }
    for conversion in &conversions {
        eprint!("\n{}", conversion.report());
    }
    Ok(())
}

/// YAML escapes most control characters, but leaves those that reorder text.
fn to_yaml(manifest: &Value) -> Result<String> {
    let yaml = serde_saphyr::to_string(manifest)?;
    ensure!(printable(&yaml) == yaml, "the Deployment has control characters in it: remove them");
    Ok(yaml)
}

fn convert_all(objects: &[Value], args: &ConvertArgs) -> Result<Vec<Conversion>> {
    let is_workload = |object: &&Value| object["kind"] == "Deployment" || object["kind"] == "StatefulSet";
    let workloads: Vec<&Value> = objects.iter().filter(is_workload).collect();
    let of_vllm: Vec<(&Value, usize)> =
        workloads.iter().filter_map(|&workload| Some((workload, vllm_container(workload)?))).collect();
    if workloads.is_empty() {
        let kinds: Vec<&str> = objects.iter().filter_map(|object| object["kind"].as_str()).collect();
        let found = if kinds.is_empty() { "no Kubernetes object".into() } else { format!("only {}", kinds.join(", ")) };
        bail!("{} has no Deployment: it has {found}", args.file.display());
    }
    ensure!(
        !of_vllm.is_empty(),
        "no container in {} runs vLLM: none has `vllm serve` in its command, or an image of vLLM and no command",
        args.file.display()
    );
    ensure!(args.name.is_none() || of_vllm.len() == 1, "--name is for one Deployment, and there are {}", of_vllm.len());

    let mut conversions = Vec::new();
    for (workload, container) in of_vllm {
        let name = workload["metadata"]["name"].as_str().context("a Deployment has no metadata.name")?;
        let conversion = convert(workload, container, objects, args);
        conversions.push(conversion.with_context(|| format!("cannot convert {name}"))?);
    }
    Ok(conversions)
}

fn vllm_container(workload: &Value) -> Option<usize> {
    items(&workload["spec"]["template"]["spec"]["containers"]).iter().position(command::runs_vllm)
}

fn convert(workload: &Value, container_index: usize, objects: &[Value], args: &ConvertArgs) -> Result<Conversion> {
    let mut notes = Notes::default();
    let mut pod = workload["spec"]["template"]["spec"].clone();
    let mut containers = items(&remove(&mut pod, "containers")).to_vec();
    let mut container = containers.remove(container_index);
    for other in containers {
        let name = other["name"].as_str().unwrap_or_default();
        notes
            .not_carried
            .push(format!("Container {name}. To keep it, list it in pod.initContainers with restartPolicy: Always"));
    }

    let mut spec = json!({"model": {}, "engine": {}, "pod": {}});
    let words = command::take_words(&mut container, &mut notes)?;
    let ignored = flags::convert(words, &container, &mut spec, &mut notes)?;
    pod::check_devices(&container, &mut notes);
    let runtime = args.runtime.unwrap_or(if notes.needs_vllm.is_empty() { Runtime::Inflight } else { Runtime::Vllm });
    let image = remove(&mut container, "image");
    if runtime == Runtime::Vllm {
        spec["engine"]["runtime"] = "VLLM".into();
        spec["engine"]["image"] = vllm_image(&as_text(&image), &mut notes).into();
    } else {
        notes.changed.extend(ignored);
    }
    environment::convert(&mut container, &mut pod, runtime, &mut spec, &mut notes);
    pod::convert(workload, container, pod, &mut spec, &mut notes);
    neighbors::convert(workload, objects, &mut spec, &mut notes);

    for part in ["engine", "pod"] {
        manifests::remove_empty_fields(&mut spec[part]);
    }
    manifests::remove_empty_fields(&mut spec);
    // This finds a value of the wrong type here, and not in the cluster.
    serde_path_to_error::deserialize::<_, InferenceDeploymentSpec>(&spec)?;

    let mut metadata = json!({
        "name": choose_name(workload, args.name.as_deref(), &mut notes)?,
        "namespace": workload["metadata"]["namespace"],
        "labels": workload["metadata"]["labels"],
    });
    manifests::remove_empty_fields(&mut metadata);
    let is_users = |key: &&String| !key.contains("kubernetes.io/");
    for key in workload["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys()).filter(is_users) {
        notes.not_carried.push(format!("The Deployment's annotation {key}"));
    }
    let manifest = json!({"apiVersion": "inflight.dev/v1alpha1", "kind": "InferenceDeployment", "metadata": metadata, "spec": spec});
    Ok(Conversion { manifest, runtime, notes })
}

/// The operator gives vLLM `--shutdown-timeout`, and no `command`. `None` leaves the image to the chart.
fn vllm_image<'a>(image: &'a str, notes: &mut Notes) -> Option<&'a str> {
    const FIRST_MINOR_WITH_SHUTDOWN_TIMEOUT: u32 = 18;
    let official_version = image.split_once("vllm/vllm-openai:v0.").map(|(_, version)| version);
    match official_version.and_then(|version| version.split('.').next()?.parse::<u32>().ok()) {
        Some(FIRST_MINOR_WITH_SHUTDOWN_TIMEOUT..) => {}
        Some(_) => {
            notes
                .not_carried
                .push(format!("The image {image}, which lacks --shutdown-timeout. The chart's vLLM image is used"));
            return None;
        }
        None => notes
            .changed
            .push(format!("The image {image} must have `vllm serve` as its entry point, and be of vLLM 0.18 or later")),
    }
    Some(image)
}

fn choose_name<'a>(workload: &'a Value, chosen: Option<&'a str>, notes: &mut Notes) -> Result<&'a str> {
    let old_name = workload["metadata"]["name"].as_str().unwrap_or_default();
    let name = chosen.unwrap_or(old_name);
    let is_valid = name.len() <= MAX_NAME_LENGTH
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name
            .chars()
            .all(|character| character.is_ascii_lowercase() || character.is_ascii_digit() || character == '-')
        && !["-", "-engine", "-gateway"].iter().any(|end| name.ends_with(end));
    ensure!(
        is_valid,
        "{name} cannot name an InferenceDeployment: with --name, give at most {MAX_NAME_LENGTH} lower-case letters, digits and '-', \
         which begin with a letter and do not end in -engine or -gateway"
    );
    if name == old_name {
        notes.changed.push(format!(
            "The operator makes a Deployment and a Service named {name}, and adopts no others. Delete the old ones first, \
             or use --name to run beside them"
        ));
    }
    Ok(name)
}

impl Conversion {
    fn report(&self) -> String {
        let Notes { needs_vllm, not_carried, changed } = &self.notes;
        let name = self.manifest["metadata"]["name"].as_str().unwrap_or_default();
        let mut report = match (self.runtime, needs_vllm.is_empty()) {
            (Runtime::Vllm, false) => format!(
                "{name} needs `runtime: VLLM`, which is set. If a reason is only a slip in a flag, mend that and convert again:\n"
            ),
            (Runtime::Inflight, false) => format!("{name} needs `runtime: VLLM`, and will not start as it is:\n"),
            (Runtime::Vllm, true) => {
                format!("{name} runs on vLLM as asked, though its flags would suit Inflight's engine.\n")
            }
            (Runtime::Inflight, true) => format!(
                "{name} runs on Inflight's engine: nothing in its manifest needs vLLM.\n\
                 The model's architecture was not checked. If the engine refuses it, convert with --runtime vllm.\n"
            ),
        };
        for (heading, sentences) in
            [("", needs_vllm), ("Not carried over:\n", not_carried), ("Good to know:\n", changed)]
        {
            if !sentences.is_empty() {
                report += heading;
            }
            for sentence in sentences {
                report += &format!("  - {}\n", one_line(sentence));
            }
        }
        report
    }
}

#[cfg(test)]
mod tests;

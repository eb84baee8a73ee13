//! The variables and volumes that have a field of their own: the two Secrets, and the cache of models.

use std::path::Path;

use serde_json::{Value, json};

use super::manifests::{as_text, items, literal_variable, push, remove_item};
use super::{Notes, Runtime};

/// Where vLLM's image keeps downloads, and where the operator has either runtime keep them.
const VLLM_CACHE: &str = "/root/.cache/huggingface";
const CACHE: &str = "/cache";
/// The variables of vLLM's that Inflight's engine reads.
const READ_VARIABLES: [&str; 2] = ["VLLM_API_KEY", "VLLM_ALLOW_RUNTIME_LORA_UPDATING"];

pub fn convert(container: &mut Value, pod: &mut Value, runtime: Runtime, spec: &mut Value, notes: &mut Notes) {
    for variable in container["env"].as_array_mut().into_iter().flatten() {
        if let Some(value) = variable.get_mut("value").filter(|value| !value.is_null()) {
            *value = as_text(value).into();
        }
    }
    // The operator sets HF_TOKEN alone, so a flag that names the older variable needs that one to stay.
    let uses_older_name = spec["engine"]["args"].to_string().contains("$(HUGGING_FACE_HUB_TOKEN)");
    let mut token = take_secret(container, "HF_TOKEN");
    if token.is_none() && !uses_older_name {
        token = take_secret(container, "HUGGING_FACE_HUB_TOKEN");
    }
    if let Some(secret) = token {
        spec["model"]["tokenSecretRef"] = secret;
    }
    if let Some(secret) = take_secret(container, "VLLM_API_KEY") {
        spec["apiKeySecretRef"] = secret;
    }
    move_cache(container, pod, spec, notes);
    if runtime == Runtime::Inflight {
        drop_what_only_vllm_needs(container, pod, notes);
    }
}

/// An optional one stays a variable, since the spec's fields insist on their Secrets.
fn take_secret(container: &mut Value, name: &str) -> Option<Value> {
    let is_it = |variable: &Value| {
        let secret = &variable["valueFrom"]["secretKeyRef"];
        variable["name"] == name && secret.is_object() && secret["optional"] != true
    };
    let secret = &remove_item(&mut container["env"], is_it)?["valueFrom"]["secretKeyRef"];
    Some(json!({"name": secret["name"], "key": secret["key"]}))
}

fn move_cache(container: &mut Value, pod: &mut Value, spec: &mut Value, notes: &mut Notes) {
    let chosen_home = literal_variable(container, "HF_HOME");
    let home = Path::new(chosen_home.as_deref().unwrap_or(VLLM_CACHE));
    let mount_path = |mount: &Value| mount["mountPath"].as_str().unwrap_or("-").to_owned();
    let mounts = items(&container["volumeMounts"]);
    // The models themselves are in `hub`, which may be a volume of its own.
    let hub = home.join("hub");
    let around_hub = mounts.iter().filter(|mount| hub.starts_with(mount_path(mount)));
    let Some(mut mount) = around_hub.max_by_key(|mount| mount_path(mount).len()).cloned() else { return };
    let old_path = mount_path(&mount);
    if !Path::new(&old_path).starts_with("/root") {
        // It works where it is, with its HF_HOME.
        return;
    }
    let is_only_mount = mounts.iter().filter(|other| other["name"] == mount["name"]).count() == 1;
    let is_hub_alone = hub == Path::new(&old_path);
    let new_path = if is_hub_alone { format!("{CACHE}/hub") } else { CACHE.to_owned() };
    let inner_folder = home.strip_prefix(&old_path).unwrap_or(Path::new(""));
    remove_item(&mut container["volumeMounts"], |other| *other == mount);
    remove_item(&mut container["env"], |variable| variable["name"] == "HF_HOME");

    let is_whole_volume =
        !is_hub_alone && inner_folder.as_os_str().is_empty() && mount["subPath"].is_null() && mount["readOnly"] != true;
    let is_plain_claim = |volume: &Value| {
        let claim = &volume["persistentVolumeClaim"];
        volume["name"] == mount["name"] && claim.is_object() && claim["readOnly"] != true
    };
    let is_used_at_start = pod["initContainers"].to_string().contains(&mount["name"].to_string());
    if is_whole_volume
        && is_only_mount
        && !is_used_at_start
        && let Some(volume) = remove_item(&mut pod["volumes"], is_plain_claim)
    {
        spec["model"]["cache"] = json!({"claimName": volume["persistentVolumeClaim"]["claimName"]});
    } else {
        mount["mountPath"] = new_path.as_str().into();
        push(&mut container["volumeMounts"], mount);
        if !inner_folder.as_os_str().is_empty() {
            push(&mut container["env"], json!({"name": "HF_HOME", "value": Path::new(CACHE).join(inner_folder)}));
        }
    }
    notes.changed.push(format!("The volume at {old_path} is now at {new_path}. What it has downloaded carries over"));
    move_paths(container, spec, [old_path.trim_end_matches('/'), &new_path]);
}

/// The model, a flag or a variable may name a folder in that volume.
fn move_paths(container: &mut Value, spec: &mut Value, [old_path, new_path]: [&str; 2]) {
    let old_name = spec["model"]["name"].clone();
    let replace = |value: &mut Value| {
        if let Value::String(text) = value {
            *text = text.replace(old_path, new_path);
        }
    };
    replace(&mut spec["model"]["name"]);
    for word in spec["engine"]["args"].as_array_mut().into_iter().flatten() {
        replace(word);
    }
    for value in container["env"].as_array_mut().into_iter().flatten().filter_map(|variable| variable.get_mut("value"))
    {
        replace(value);
    }
    // Clients go on calling the model by its old path.
    if spec["model"]["name"] != old_name && spec["model"].get("servedName").is_none() {
        spec["model"]["servedName"] = old_name;
    }
}

fn drop_what_only_vllm_needs(container: &mut Value, pod: &mut Value, notes: &mut Notes) {
    if let Some(mount) = remove_item(&mut container["volumeMounts"], |mount| mount["mountPath"] == "/dev/shm") {
        let name = mount["name"].to_string();
        if !container["volumeMounts"].to_string().contains(&name) && !pod["initContainers"].to_string().contains(&name)
        {
            remove_item(&mut pod["volumes"], |volume| volume["name"] == mount["name"]);
        }
        notes.not_carried.push("The volume at /dev/shm, which Inflight's engine does not need".into());
    }
    for name in items(&container["env"]).iter().filter_map(|variable| variable["name"].as_str()) {
        if name.starts_with("VLLM_") && !READ_VARIABLES.contains(&name) {
            notes.changed.push(format!("{name} has no effect here"));
        }
    }
    for mount in items(&container["volumeMounts"]) {
        let is_from_node =
            items(&pod["volumes"]).iter().any(|it| it["name"] == mount["name"] && it["hostPath"].is_object());
        let path = as_text(&mount["mountPath"]);
        if is_from_node || Path::new(&path).starts_with("/root") {
            notes.changed.push(format!("The engine runs as user 65532, and not as root. Check that it may use {path}"));
        }
    }
}

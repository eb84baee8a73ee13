//! Holds the checked-in YAML and the reference to the Rust types. `make crds` rewrites them.

use std::{env, fs, path::Path};

use inflight_crds::{definition, gateway_definition, pool_definition};

#[test]
fn the_checked_in_definitions_match_the_types() {
    for definition in [definition(), gateway_definition(), pool_definition()] {
        let yaml = serde_saphyr::to_string(&definition).unwrap();
        let generated = format!("# Generated from crds/src by `make crds`. Do not edit.\n{yaml}");
        let file = format!("{}.yaml", definition.spec.names.kind.to_lowercase());
        for folder in [".", "../charts/inflight/files"] {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join(&file);
            if env::var_os("INFLIGHT_WRITE_CRDS").is_some() {
                fs::write(&path, &generated).unwrap();
            }
            let is_current = fs::read_to_string(&path).unwrap() == generated;
            assert!(is_current, "{} is out of date: run `make crds`", path.display());
        }
    }
}

#[test]
fn the_reference_is_current() {
    let pages = [
        (definition(), "Short name `idep`. [InferenceDeployment](../operator.md) has an example, and its conditions."),
        (gateway_definition(), "Short name `igw`. [Give teams access](../tasks/give-teams-access.md) has an example."),
        (pool_definition(), "Short name `epool`. [Share GPUs between models](../tasks/share-gpus.md) has an example."),
    ];
    for (definition, introduction) in pages {
        inflight_reference::check_fields(introduction, &serde_json::to_value(definition).unwrap());
    }
}

#[test]
fn each_definition_fits_the_annotation_that_kubectl_apply_keeps() {
    for definition in [definition(), gateway_definition(), pool_definition()] {
        let size_bytes = serde_json::to_string(&definition).unwrap().len();
        assert!(size_bytes < 256 * 1024, "{} takes {size_bytes} bytes", definition.spec.names.kind);
    }
}

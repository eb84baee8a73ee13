//! Holds the checked-in YAML to the Rust types. `make crds` rewrites it.

use std::{env, fs, path::Path};

use inflight_crds::definition;

const COPIES: [&str; 2] = ["inferencedeployment.yaml", "../charts/inflight/files/inferencedeployment.yaml"];

#[test]
fn the_checked_in_definitions_match_the_types() {
    let yaml = serde_saphyr::to_string(&definition()).unwrap();
    let generated = format!("# Generated from crds/src by `make crds`. Do not edit.\n{yaml}");
    for copy in COPIES {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(copy);
        if env::var_os("INFLIGHT_WRITE_CRDS").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        assert!(fs::read_to_string(&path).unwrap() == generated, "{} is out of date: run `make crds`", path.display());
    }
}

#[test]
fn the_definition_fits_the_annotation_that_kubectl_apply_keeps() {
    let size_bytes = serde_json::to_string(&definition()).unwrap().len();
    assert!(size_bytes < 256 * 1024, "the definition takes {size_bytes} bytes");
}

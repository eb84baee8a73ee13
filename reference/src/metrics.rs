//! A program's page of metrics, from what its registries hold.

use std::collections::{BTreeMap, BTreeSet};

use prometheus::proto::MetricFamily;

use crate::page::{Page, code_list};

/// A registry leaves out a family that has no series, so the caller must first give each one a series.
pub fn check_metrics(program: &str, introduction: &str, mut families: Vec<MetricFamily>) {
    families.sort_by(|a, b| a.name().cmp(b.name()));
    let mut rows = Vec::new();
    for family in &families {
        let kind = format!("{:?}", family.get_field_type()).to_lowercase();
        rows.push([format!("`{}`", family.name()), kind, labels(family), family.help().to_owned()]);
    }
    let mut page = Page::new(&format!("The {program}'s metrics"), introduction);
    page.table(["Name", "Type", "Labels", "Meaning"], &rows);
    page.check(&format!("{program}-metrics"));
}

/// A label's values are listed where there are several. A single one is only the caller's example.
fn labels(family: &MetricFamily) -> String {
    let mut values_by_name = BTreeMap::<&str, BTreeSet<&str>>::new();
    for label in family.get_metric().iter().flat_map(|series| series.get_label()) {
        values_by_name.entry(label.name()).or_default().insert(label.value());
    }
    let mut labels = Vec::new();
    for (name, values) in values_by_name {
        labels.push(if values.len() > 1 { format!("`{name}` ({})", code_list(values)) } else { format!("`{name}`") });
    }
    labels.join(", ")
}

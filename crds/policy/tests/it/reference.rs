//! Generates the field reference from the types, and fails if the page has drifted from them.

use outrider_policy::{OverrideSpec, PolicySpec};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");

const OPENING: &str = "# Field reference

Every field of `outrider.dev/v1alpha1`; [Policies](policy.md) says how they combine. Required fields are bold.
This page is generated from the types: `UPDATE_DOCS=1 cargo test -p outrider-policy` rewrites it.
";

fn type_of(schema: &Value) -> String {
    let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>();
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        _ if !choices.is_empty() => choices.join(", "),
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some(name) => name.to_owned(),
        None => "size".to_owned(),
    }
}

/// A table for an object, then one for each object below it.
fn tables(path: &str, schema: &Value, page: &mut String) {
    if schema["items"].is_object() {
        return tables(&format!("{path}[]"), &schema["items"], page);
    }
    let Some(fields) = schema["properties"].as_object() else { return };
    *page += &format!("\n### `{path}`\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n");
    for (name, field) in fields {
        let meaning = field["description"].as_str().unwrap_or_else(|| panic!("{path}.{name} has no description"));
        let required = schema["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into()));
        let bold = if required { "**" } else { "" };
        *page += &format!("| {bold}`{name}`{bold} | {} | {} |\n", type_of(field), meaning.replace('\n', " "));
    }
    // Selectors are Kubernetes' own.
    let below = fields.iter().filter(|(name, _)| !name.ends_with("Selector"));
    below.for_each(|(name, field)| tables(&format!("{path}.{name}"), field, page));
}

fn section<T: JsonSchema>(title: &str) -> String {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let mut page = format!("\n## {title}\n");
    tables("spec", settings.into_generator().into_root_schema_for::<T>().as_value(), &mut page);
    page
}

#[test]
fn the_reference_page_matches_the_types() {
    let page = OPENING.to_owned()
        + &section::<PolicySpec>("GuardPolicy and ClusterGuardPolicy")
        + &section::<OverrideSpec>("GuardOverride and ClusterGuardOverride");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page, "run UPDATE_DOCS=1 cargo test -p outrider-policy");
}

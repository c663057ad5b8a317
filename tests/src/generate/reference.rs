//! The reference page: each field of the three kinds and each value of the chart, from schemas.

use std::fs;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use super::yaml;
use crate::paths::chart;

const INTRODUCTION: &str = "# Reference

The fields of [PluginRelease](#pluginrelease), [SyncTask](#synctask) and [NodeCapability](#nodecapability), the
[chart's values](#chart-values), and the [commands](#commands) of `kubectl refit`. The kinds are cluster-scoped, and
`kubectl explain` prints the same descriptions. [Metrics](metrics.md) have a page of their own.
";
const TABLE_HEAD: &str = "| Name | Type | Default | Description |\n|---|---|---|---|\n";

/// The keywords that bound a value, each with its unit.
const BOUNDS: [(&str, &str); 3] =
    [("maxItems", " entries"), ("maxProperties", " entries"), ("maximum", "")];

pub(super) fn page(crds: &[CustomResourceDefinition]) -> Result<String> {
    let mut page = INTRODUCTION.to_owned();
    for crd in crds {
        for version in &crd.spec.versions {
            let schema = &serde_json::to_value(&version.schema)?["openAPIV3Schema"];
            let (kind, group) = (&crd.spec.names.kind, &crd.spec.group);
            page += &format!("\n## {kind}\n\n`{group}/{}`. {}\n", version.name, describe(schema));
            for (part, schema) in fields(schema) {
                page += &format!("\n### {kind} {part}\n\n{}\n\n{TABLE_HEAD}", describe(schema));
                page += &rows("", schema, &Value::Null, &Value::Null);
            }
        }
    }
    let schema: Value = serde_json::from_slice(&fs::read(chart().join("values.schema.json"))?)?;
    let values = yaml::read(&fs::read_to_string(chart().join("values.yaml"))?)?;
    Ok(page + "\n## Chart values\n\n" + TABLE_HEAD + &rows("", &schema, &values, &schema))
}

/// A row for each described field beneath `parent`. `values` holds defaults that the schema lacks,
/// and references are resolved in `root`.
fn rows(prefix: &str, parent: &Value, values: &Value, root: &Value) -> String {
    let mut table = String::new();
    for (name, field) in fields(parent) {
        let path = format!("{prefix}{name}");
        if field["description"].is_string() {
            let default = match field.get("default").or(values.get(name)) {
                Some(default) => format!("`{default}`"),
                None if list(&parent["required"]).any(|other| other == name) => "required".into(),
                None => String::new(),
            };
            let cells = [format!("`{path}`"), type_name(field, root), default, describe(field)];
            table += &format!("| {} |\n", cells.map(|cell| cell.replace('|', r"\|")).join(" | "));
        }
        table += &rows(&format!("{path}."), field, &values[name], root);
        table += &rows(&format!("{path}[]."), &field["items"], &Value::Null, root);
    }
    table
}

fn type_name(schema: &Value, root: &Value) -> String {
    if let Some(target) = schema["$ref"].as_str().and_then(|to| root.pointer(&to[1..])) {
        return type_name(target, root);
    }
    if schema["enum"].is_array() {
        let words: Vec<_> = list(&schema["enum"]).map(|word| format!("`{word}`")).collect();
        return words.join(", ");
    }
    match schema["type"].as_str() {
        Some("array") => format!("list of {}", type_name(&schema["items"], root)),
        Some("object") if schema["additionalProperties"].is_object() => "map".into(),
        Some("string") if schema["format"] == "date-time" => "time".into(),
        Some(name) => name.into(),
        None if schema["x-kubernetes-preserve-unknown-fields"] == true => "any".into(),
        None => "integer or string".into(),
    }
}

fn describe(schema: &Value) -> String {
    let bounds = BOUNDS.iter().filter_map(|(keyword, unit)| {
        Some(format!(" At most {}{unit}.", schema[keyword].as_f64()?))
    });
    let description = schema["description"].as_str().unwrap_or_default();
    // GitHub would take a pair of dollars for mathematics, and angle brackets for a tag.
    description.replace('$', r"\$").replace('<', r"\<") + &bounds.collect::<String>()
}

fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn list(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().into_iter().flatten().filter_map(Value::as_str)
}

//! Pure: what the API server does to a new PluginRelease, driven by the CRD itself.

use std::{collections::BTreeSet, fmt, sync::Arc};

use anyhow::{Context as _, Result, anyhow};
use cel::{Context, Env};
use regex::Regex;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::text::some_of;

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Problem {
    pub(crate) field: String,
    pub(crate) cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.field, if self.field.is_empty() { "" } else { ": " }, self.cause)
    }
}

/// The checks stop after about this many problems.
const MAX_PROBLEMS: usize = 100;

/// Each limit, whether it is a maximum, and what it counts.
const LIMITS: [(&str, bool, &str); 8] = [
    ("minLength", false, " characters"),
    ("maxLength", true, " characters"),
    ("minItems", false, " entries"),
    ("maxItems", true, " entries"),
    ("minProperties", false, " keys"),
    ("maxProperties", true, " keys"),
    ("minimum", false, ""),
    ("maximum", true, ""),
];

pub(crate) struct Schema {
    root: Value,
    cel: Arc<Env>,
}

impl Schema {
    pub(crate) fn of_release() -> Self {
        let [release, ..] = refit_api::crds();
        let mut root = json!(release)["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        // The API server checks `apiVersion`, `kind` and `metadata` itself, so the CRD omits them.
        let (any, texts) =
            (json!({}), json!({"type": "object", "additionalProperties": {"type": "string"}}));
        let mut metadata = json!({"type": "object", "required": ["name"], "properties": {
            "name": {"type": "string", "pattern": r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"},
            "labels": texts,
            "annotations": texts,
        }});
        for field in OTHER_METADATA {
            metadata["properties"][field] = any.clone();
        }
        let fields = &mut root["properties"];
        fields["apiVersion"] =
            json!({"enum": [format!("{}/{}", release.spec.group, release.spec.versions[0].name)]});
        fields["kind"] = json!({"enum": [release.spec.names.kind]});
        (fields["metadata"], fields["status"]) = (metadata, any);
        root["required"] = json!(["metadata", "spec"]);
        Self { root, cel: Env::stdlib().into() }
    }

    /// Fills in the defaults, and says why the API server would refuse the object.
    pub(crate) fn admit(&self, object: &mut Value) -> Result<Vec<Problem>> {
        let mut walk = Walk { cel: &self.cel, problems: Vec::new() };
        walk.visit(&self.root, object, "")?;
        Ok(walk.problems)
    }
}

const OTHER_METADATA: [&str; 12] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "managedFields",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

struct Walk<'a> {
    cel: &'a Arc<Env>,
    problems: Vec<Problem>,
}

impl Walk<'_> {
    fn refuse(&mut self, field: &str, cause: impl Into<String>) {
        let field = field.trim_start_matches('.').into();
        self.problems.push(Problem { field, cause: cause.into() });
    }

    fn visit(&mut self, schema: &Value, value: &mut Value, path: &str) -> Result<()> {
        let earlier = self.problems.len();
        if let Some(cause) = wrong_type(schema, value).or(out_of_bounds(schema, value)?) {
            // If the number would also be refused in quotes, such as a duration with no unit,
            // report that instead.
            if value.is_number() && schema["type"] == "string" {
                self.visit(schema, &mut value.to_string().into(), path)?;
            }
            if self.problems.len() == earlier {
                self.refuse(path, cause);
            }
            return Ok(());
        }
        match value {
            Value::Object(fields) if schema["type"] == "object" => {
                self.fields(schema, fields, path)?
            }
            Value::Array(items) => self.items(schema, items, path)?,
            _ => {}
        }
        // A CEL rule assumes a value of the right shape, so it runs only if there was no problem.
        if self.problems.len() == earlier && earlier < MAX_PROBLEMS {
            for rule in list(&schema["x-kubernetes-validations"]) {
                if !self.holds(text(&rule["rule"]), value)? {
                    self.refuse(path, text(&rule["message"]));
                }
            }
        }
        Ok(())
    }

    fn fields(
        &mut self,
        schema: &Value,
        fields: &mut Map<String, Value>,
        path: &str,
    ) -> Result<()> {
        let none = Map::new();
        let known = schema["properties"].as_object().unwrap_or(&none);
        // kubectl drops a key with nothing after it.
        fields.retain(|_, value| !value.is_null());
        for (name, default) in
            known.iter().filter_map(|(name, it)| Some((name, it.get("default")?)))
        {
            fields.entry(name).or_insert_with(|| default.clone());
        }
        for name in list(&schema["required"]).map(text).filter(|name| !fields.contains_key(*name)) {
            self.refuse(&format!("{path}.{name}"), "is required");
        }
        for (name, value) in fields {
            if self.problems.len() >= MAX_PROBLEMS {
                break;
            }
            let path = format!("{path}.{name}");
            match known.get(name).or(schema.get("additionalProperties")) {
                Some(schema) => self.visit(schema, value, &path)?,
                None if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
                None => self.refuse(&path, unknown(name, known)),
            }
        }
        Ok(())
    }

    fn items(&mut self, schema: &Value, items: &mut [Value], path: &str) -> Result<()> {
        let keys: Vec<_> = list(&schema["x-kubernetes-list-map-keys"]).map(text).collect();
        let mut seen = BTreeSet::new();
        for (i, item) in items.iter_mut().enumerate() {
            let path = format!("{path}[{i}]");
            self.visit(&schema["items"], item, &path)?;
            let key: Option<Vec<_>> =
                keys.iter().map(|key| Some(item.get(key)?.to_string())).collect();
            if key.is_some_and(|key| !key.is_empty() && !seen.insert(key)) {
                self.refuse(
                    &path,
                    format!("has the same {} as an earlier entry", keys.join(" and ")),
                );
            }
        }
        Ok(())
    }

    fn holds(&self, rule: &str, value: &Value) -> Result<bool> {
        let mut context = Context::with_env(self.cel.clone());
        context.add_variable_from_value("self", to_cel(value));
        let program = self.cel.compile(rule).map_err(|error| anyhow!("{error}"));
        let verdict =
            program.and_then(|it| it.execute(&context).map_err(|error| anyhow!("{error}")));
        Ok(verdict.with_context(|| format!("cannot evaluate the rule {rule}"))? == true.into())
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let (fits, wanted) = match text(&schema["type"]) {
        "string" => (value.is_string(), "text"),
        "integer" => (value.is_i64(), "a whole number"),
        "number" => (value.is_number(), "a number"),
        "boolean" => (value.is_boolean(), "true or false"),
        "array" => (value.is_array(), "a list"),
        "object" => (value.is_object(), "a mapping"),
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_i64() || value.is_string(), "text or a whole number")
        }
        _ => return None,
    };
    let found = match value {
        _ if fits => return None,
        Value::Number(_) | Value::Bool(_) if wanted.starts_with("text") => {
            return Some(format!(
                "must be {wanted}, and YAML reads it as {value}; put it in quotes"
            ));
        }
        Value::Null => "empty".into(),
        Value::String(_) => "text".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
    };
    Some(format!("must be {wanted}, and is {found}"))
}

fn out_of_bounds(schema: &Value, value: &Value) -> Result<Option<String>> {
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
        let choices: Vec<_> = list(&schema["enum"]).map(text).collect();
        return Ok(Some(format!("must be one of {}, and is {value}", choices.join(", "))));
    }
    if let (Some(pattern), Some(typed)) = (schema["pattern"].as_str(), value.as_str())
        && !Regex::new(pattern)?.is_match(typed)
    {
        return Ok(Some(format!("must match {pattern}")));
    }
    let (size, unit) = match value {
        Value::String(text) => (text.chars().count() as f64, " characters"),
        Value::Array(items) => (items.len() as f64, " entries"),
        Value::Object(fields) => (fields.len() as f64, " keys"),
        other => (other.as_f64().unwrap_or_default(), ""),
    };
    let mut limits = LIMITS.into_iter().filter(|(.., counted)| *counted == unit);
    Ok(limits.find_map(|(keyword, is_maximum, _)| {
        let limit = schema[keyword].as_f64()?;
        let (is_beyond, side) =
            if is_maximum { (size > limit, "most") } else { (size < limit, "least") };
        is_beyond.then(|| format!("takes at {side} {limit}{unit}, and has {size}"))
    }))
}

fn unknown(name: &str, known: &Map<String, Value>) -> String {
    let names: Vec<_> = known.keys().map(String::as_str).collect();
    let lower: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
    let lower: Vec<_> = lower.iter().map(String::as_str).collect();
    let typed = name.to_lowercase();
    let closest = similar::get_close_matches(typed.as_str(), &lower, 1, 0.7);
    match lower.iter().position(|name| closest.contains(name)) {
        Some(i) => format!("is an unknown field; did you mean {}?", names[i]),
        None => format!("is an unknown field; there are {}", some_of(&names, 24)),
    }
}

/// serde would make every positive number a `uint`, where Kubernetes has only `int`.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or(number.as_f64().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.clone(), to_cel(value)));
            fields.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keywords that are checked, beside [`LIMITS`], and those that refuse nothing.
    const UNDERSTOOD: [&str; 15] = [
        "additionalProperties",
        "default",
        "description",
        "enum",
        "format",
        "items",
        "pattern",
        "properties",
        "required",
        "type",
        "x-kubernetes-int-or-string",
        "x-kubernetes-list-map-keys",
        "x-kubernetes-list-type",
        "x-kubernetes-preserve-unknown-fields",
        "x-kubernetes-validations",
    ];

    fn assert_understood(schema: &Value, cel: &Env) {
        for keyword in schema.as_object().into_iter().flat_map(Map::keys) {
            let mut understood = UNDERSTOOD.into_iter().chain(LIMITS.map(|limit| limit.0));
            assert!(understood.any(|it| it == keyword), "lint ignores {keyword}");
        }
        for rule in list(&schema["x-kubernetes-validations"]) {
            cel.compile(text(&rule["rule"])).unwrap();
        }
        let fields = schema["properties"].as_object().into_iter().flat_map(Map::values);
        let inner = ["items", "additionalProperties"].map(|keyword| schema.get(keyword));
        fields.chain(inner.into_iter().flatten()).for_each(|inner| assert_understood(inner, cel));
    }

    #[test]
    fn the_crd_uses_nothing_that_is_not_checked() {
        let schema = Schema::of_release();
        assert_understood(&schema.root["properties"]["spec"], &schema.cel);
    }
}

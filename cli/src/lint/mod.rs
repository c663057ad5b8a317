//! `lint`: checks a release as the API server and then the operator would, with no cluster.

mod schema;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use refit_api::{Content, PluginReleaseSpec, SourceData, Sources, variables_in};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::schema::{Problem, Schema};
use crate::{
    manifest::Document,
    output::Report,
    text::{Line, Page, Tone, count},
};

/// The API server's limit on annotations. A plain `kubectl apply` copies the manifest into one.
const MAX_ANNOTATIONS: usize = 256 << 10;

#[derive(Serialize)]
pub(crate) struct Lint {
    items: Vec<Checked>,
}

#[derive(Serialize)]
struct Checked {
    file: String,
    name: String,
    /// Why `kubectl apply` would be refused.
    refusals: Vec<Problem>,
    /// Why the operator would mark the release Invalid, once it is stored.
    invalid: Option<String>,
    notes: Vec<String>,
}

pub(crate) fn releases(documents: &[Document]) -> Result<Vec<&Document>> {
    let releases: Vec<_> = documents.iter().filter(|it| it.is_release()).collect();
    ensure!(!releases.is_empty(), "found no object of the kind PluginRelease");
    Ok(releases)
}

pub(crate) fn run(documents: &[Document]) -> Result<Lint> {
    let schema = Schema::of_release();
    let check = |document: &Document| {
        let mut object = document.object.clone();
        let refusals = schema.admit(&mut object)?;
        let (file, name) = (document.file.clone(), document.name().into());
        // The operator's checks assume that the schema has passed.
        if !refusals.is_empty() {
            return Ok(Checked { file, name, refusals, invalid: None, notes: Vec::new() });
        }
        let (sources, mut notes) = stand_ins(&object["spec"], documents);
        if document.object.to_string().len() > MAX_ANNOTATIONS {
            notes.push("it is over 256 KiB, so it needs kubectl apply --server-side".into());
        }
        let resolved =
            PluginReleaseSpec::parse(&object["spec"]).and_then(|it| it.resolve(&sources));
        notes.extend(resolved.iter().flat_map(|it| unexpanded(&it.content)));
        let invalid = resolved.err().map(|it| it.to_string());
        Ok(Checked { file, name, refusals, invalid, notes })
    };
    Ok(Lint { items: releases(documents)?.into_iter().map(check).collect::<Result<_>>()? })
}

/// Notes on variables that will not be expanded, and so reach the hosts as `$(NAME)`.
fn unexpanded(content: &Content) -> BTreeSet<String> {
    let files = content.with_variants().flat_map(|it| &it.files).filter(|it| !it.expand);
    let edits = content.with_variants().flat_map(|it| &it.edits).filter(|it| !it.expand);
    let texts = (files.map(|it| (&it.path, json!(it.body))))
        .chain(edits.map(|it| (&it.path, json!(it.set))));
    let note = |(path, text): (&String, Value)| {
        let name = variables_in(&text.to_string()).into_iter().next()?;
        Some(format!("$({name}) in {path} stays as it is typed; set expand: true for its value"))
    };
    let paths = content.with_variants().flat_map(|it| {
        it.files.iter().map(|it| &it.path).chain(it.edits.iter().map(|it| &it.path))
    });
    let paths = paths.filter(|path| !variables_in(path).is_empty());
    texts
        .filter_map(note)
        .chain(paths.map(|it| format!("{it} stays as it is typed: no path is expanded")))
        .collect()
}

/// Every ConfigMap and Secret that a spec names, with no content. One that is among the documents
/// has the keys that it has there, and any other has whichever the spec asks for.
fn stand_ins(spec: &Value, documents: &[Document]) -> (Sources, Vec<String>) {
    let each = |value: &'_ Value, field: &str| value[field].as_array().cloned().unwrap_or_default();
    let (mut sources, mut notes) = (Sources::default(), Vec::new());
    for content in std::iter::once(spec.clone()).chain(each(spec, "variants")) {
        let files = each(&content, "files").into_iter().map(|file| file["from"].clone());
        let logins = each(&content, "artifacts").into_iter().map(|it| it["auth"].clone());
        for reference in files.chain(logins) {
            let (kind, name, all) = match ["configMap", "secret"].map(|it| reference[it].as_str()) {
                [Some(name), _] => ("ConfigMap", name, &mut sources.config_maps),
                [_, Some(name)] => ("Secret", name, &mut sources.secrets),
                _ => continue,
            };
            let is_it = |it: &&Document| {
                it.name() == name
                    && if kind == "Secret" { it.is::<Secret>() } else { it.is::<ConfigMap>() }
            };
            let keys = match (documents.iter().find(is_it), reference["key"].as_str()) {
                (Some(document), Some(_)) => keys_of(&document.object),
                (found, key) => {
                    let note =
                        format!("{kind} {name} was not checked; it must be in Refit's namespace");
                    if found.is_none() && !notes.contains(&note) {
                        notes.push(note);
                    }
                    vec![key.unwrap_or("token").to_owned()]
                }
            };
            let source: &mut SourceData = all.entry(name.into()).or_default();
            source.values.extend(keys.into_iter().map(|key| (key, Vec::new())));
        }
    }
    (sources, notes)
}

fn keys_of(source: &Value) -> Vec<String> {
    let maps = ["data", "binaryData", "stringData"].map(|field| source[field].as_object());
    maps.into_iter().flatten().flat_map(|map| map.keys().cloned()).collect()
}

impl Checked {
    fn is_valid(&self) -> bool {
        self.refusals.is_empty() && self.invalid.is_none()
    }
}

impl Report for Lint {
    fn render(&self, page: &mut Page) {
        for it in &self.items {
            let verdict = match &it.invalid {
                _ if it.is_valid() => Tone::Good.on("is valid"),
                Some(_) => Tone::Bad.on("would be stored, and marked Invalid"),
                None => Tone::Bad.on("would be refused"),
            };
            page.line(Line::from(format!("{}: {} ", it.file, it.name)) + verdict);
            let refusals = it.refusals.iter().map(ToString::to_string);
            let notes = it.notes.iter().map(|note| format!("note: {note}"));
            refusals
                .chain(it.invalid.clone())
                .chain(notes)
                .for_each(|it| page.paragraph("  ", &it));
        }
    }

    fn exit_status(&self) -> Result<()> {
        let bad = self.items.iter().filter(|it| !it.is_valid()).count();
        ensure!(bad == 0, "{} would not roll out", count(bad, "release"));
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::manifest::parse;

    pub(crate) fn lint(manifest: &str) -> String {
        let objects = parse(manifest.as_bytes(), "-").unwrap().into_iter();
        let documents: Vec<_> =
            objects.map(|object| Document { file: "-".into(), object }).collect();
        Page::of(&run(&documents).unwrap(), None).finish(false)
    }

    fn lint_spec(spec: &str) -> String {
        lint(&format!(
            "apiVersion: refit.dev/v1alpha1\nkind: PluginRelease\nmetadata: {{name: a}}\nspec: {spec}"
        ))
    }

    #[test]
    fn a_variable_that_is_not_expanded_gets_a_note() {
        let file = |more| {
            format!("{{version: '1', files: [{{path: /a, content: $(NODE_IP) $(date){more}}}]}}")
        };
        assert!(lint_spec(&file("")).contains("note: $(NODE_IP) in /a stays as it is typed"));
        assert_eq!(lint_spec(&file(", expand: true")), "-: a is valid\n");
    }

    #[test]
    fn each_problem_names_its_field_and_cause() {
        let file = "files: [{path: /a, content: a}]";
        for (spec, problem) in [
            (
                format!("{{version: 1.10, {file}}}"),
                "spec.version: must be text, and YAML reads it as 1.1; put it in quotes",
            ),
            (format!("{{{file}}}"), "spec.version: is required"),
            (
                format!("{{version: a, {file}, health: {{timeout: 90}}}}"),
                "spec.health.timeout: must be a duration",
            ),
            (
                format!("{{version: a, files: [{{path: /a, content: {}}}]}}", "a".repeat(300_000)),
                "is valid\n  note: it is over 256 KiB",
            ),
            (format!("{{version: '', {file}}}"), "spec.version: takes at least 1 characters"),
            (
                format!("{{version: a, {file}, rollOut: {{}}}}"),
                "spec.rollOut: is an unknown field; did you mean rollout?",
            ),
            (
                format!("{{version: a, {file}, nodeSelector: {{}}}}"),
                "spec.nodeSelector: needs matchLabels",
            ),
            (
                format!("{{version: a, {file}, disruption: drain}}"),
                "must be one of None, Drain, Reboot",
            ),
            ("{version: a}".into(), "spec: a release needs at least one file"),
            (
                "{version: a, files: [{path: /a, content: a, mode: 644}]}".into(),
                "spec.files[0].mode: must be an octal mode",
            ),
            (
                "{version: a, files: [{path: /a, link: b}, {path: /a, link: c}]}".into(),
                "spec.files[1]: has the same path",
            ),
            (
                "{version: a, files: [{path: /a, link: b}, {path: /a/b, link: c}]}".into(),
                "marked Invalid\n  spec.files[1].path: is beneath /a",
            ),
        ] {
            let told = lint_spec(&spec);
            assert!(told.contains(problem) && told.lines().count() == 2, "{spec}\n{told}");
        }
    }

    #[test]
    fn a_source_is_checked_if_it_is_in_sight_and_else_noted() {
        let spec =
            "{version: a, health: , files: [{path: /a, mode: 0644, from: {secret: s, key: k}}]}";
        let note = "note: Secret s was not checked; it must be in Refit's namespace";
        assert_eq!(lint_spec(spec), format!("-: a is valid\n  {note}\n"));
        let secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {j: x}}";
        assert!(lint_spec(&format!("{spec}\n{secret}")).contains("Secret s has no key k, only: j"));
    }

    #[test]
    fn a_mangled_manifest_gets_a_verdict_or_a_syntax_error() {
        let samples = [
            "apiVersion: refit.dev/v1alpha1\nkind: PluginRelease\nmetadata: {name: &a a}\n\
            spec:\n  version: *a\n  rollout: {steps: []}\n  files:\n  - {path: /a, link: b, mode: 0644}\n",
        ];
        let schema = Schema::of_release();
        refit_mangle::bytes(&samples, |manifest| {
            for mut object in parse(manifest, "-").unwrap_or_default() {
                let problems = schema.admit(&mut object).unwrap();
                assert!(problems.iter().all(|problem| !problem.cause.is_empty()));
            }
        });
    }
}

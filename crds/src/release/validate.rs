//! The rules that CEL cannot check at `kubectl apply`, or not within its cost limit.

use std::{
    collections::BTreeSet,
    path::{Component, Path},
};

use super::{
    Disruption, EditFormat, Format, Hooks, InvalidSpec, PluginReleaseSpec, UnitState, module_name,
    portable, sysfs_path,
};
use crate::Span;

impl PluginReleaseSpec {
    /// Reads a spec as it is stored, and checks it.
    pub fn parse(stored: &serde_json::Value) -> Result<Self, InvalidSpec> {
        portable::check(stored)?;
        let spec: Self = crate::read_whole(stored)
            .map_err(|error| InvalidSpec::new(error.field, error.cause))?;
        spec.check_content()?;
        for (i, variant) in spec.variants.iter().enumerate() {
            spec.with_variant(variant).check_content().map_err(|error| error.in_variant(i))?;
        }
        spec.check_node_labels()?;
        spec.check_analysis()?;
        Ok(spec)
    }

    fn check_content(&self) -> Result<(), InvalidSpec> {
        self.check_artifacts()?;
        self.check_files()?;
        self.check_edits()?;
        self.check_sysctls()?;
        self.check_containerd()?;
        self.check_kernel()?;
        self.check_packages()?;
        self.check_units()?;
        self.check_commands()?;
        self.check_health()
    }

    fn check_artifacts(&self) -> Result<(), InvalidSpec> {
        for (i, artifact) in self.artifacts.iter().enumerate() {
            if self.artifacts[..i].iter().any(|other| other.name == artifact.name) {
                return Err(InvalidSpec::new(format!("artifacts[{i}]"), "is named twice"));
            }
            let mut seen = BTreeSet::new();
            if let Some(source) = artifact.sources.iter().find(|source| !seen.insert(source.arch)) {
                let arch = source.arch.map_or("any architecture".into(), |arch| arch.to_string());
                let cause = format!("two sources are for {arch}; list mirrors under one's urls");
                return Err(InvalidSpec::new(format!("artifacts[{i}].sources"), cause));
            }
            if artifact.image.is_some()
                && (artifact.format.is_some() || artifact.strip_components > 0)
            {
                let cause = "an image takes neither format nor stripComponents";
                return Err(InvalidSpec::new(format!("artifacts[{i}]"), cause));
            }
            let is_one_file = matches!(artifact.format, Some(Format::Raw | Format::Compressed));
            if is_one_file && self.reaches_into(artifact) {
                let cause =
                    "one file has no members or components; leave format out, or use archive";
                return Err(InvalidSpec::new(format!("artifacts[{i}].format"), cause));
            }
        }
        Ok(())
    }

    fn check_files(&self) -> Result<(), InvalidSpec> {
        for (i, file) in self.files.iter().enumerate() {
            let field = |name| format!("files[{i}].{name}");
            let path = Path::new(&file.path);
            if !path.is_absolute() || path.parent().is_none() || !stays_inside(&file.path) {
                return Err(InvalidSpec::new(
                    field("path"),
                    "must be an absolute path below /, with no ..",
                ));
            }
            if let Some(twin) = self.files[..i].iter().find(|other| Path::new(&other.path) == path)
            {
                return Err(InvalidSpec::new(
                    field("path"),
                    format!("is the same path as {}", twin.path),
                ));
            }
            let inline_parent = self.files.iter().find(|other| {
                let parent = Path::new(&other.path);
                other.from.as_ref().is_none_or(|from| from.artifact.is_none())
                    && parent != path
                    && path.starts_with(parent)
            });
            if let Some(parent) = inline_parent {
                let cause = format!("is beneath {}, which is a file", parent.path);
                return Err(InvalidSpec::new(field("path"), cause));
            }
            let Some(from) = &file.from else { continue };
            if let Some(name) = from
                .artifact
                .as_ref()
                .filter(|name| self.artifacts.iter().all(|it| it.name != **name))
            {
                let cause = format!("no artifact is named {name:?}");
                return Err(InvalidSpec::new(field("from.artifact"), cause));
            }
            if from.member.as_deref().is_some_and(|member| !stays_inside(member)) {
                return Err(InvalidSpec::new(field("from.member"), "must not contain .."));
            }
        }
        Ok(())
    }

    fn check_edits(&self) -> Result<(), InvalidSpec> {
        for (i, edit) in self.edits.iter().enumerate() {
            let earlier = self.edits[..i].iter().map(|edit| &edit.path);
            let mut taken = self.files.iter().map(|file| &file.path).chain(earlier);
            if taken.any(|path| Path::new(path) == Path::new(&edit.path)) {
                return Err(InvalidSpec::new(
                    format!("edits[{i}].path"),
                    "is also another file or edit",
                ));
            }
            if edit.path.rsplit_once('/').is_some_and(|(folder, _)| folder.contains('*')) {
                let cause = "may have a * only in its last part";
                return Err(InvalidSpec::new(format!("edits[{i}].path"), cause));
            }
            for (j, set) in edit.set.iter().enumerate() {
                let overlaps = edit.set[..j].iter().any(|other| set.overlaps(other));
                let is_plain = |it: &Option<serde_json::Value>| {
                    it.iter().all(|it| !it.is_array() && !it.is_object())
                };
                let is_words = matches!(edit.format, EditFormat::Lines | EditFormat::Ini);
                let forms = [
                    set.value.is_some(),
                    set.literal.is_some(),
                    set.add.is_some(),
                    !set.flags.is_empty(),
                ];
                let cause = if forms.iter().filter(|it| **it).count() != 1 {
                    "needs exactly one of value, literal, add and flags"
                } else if edit.expand && set.literal.as_ref().is_some_and(|it| it.contains("$(")) {
                    "a literal is not expanded, since a variable's value would become syntax; use value"
                } else if !set.flags.is_empty() && edit.format != EditFormat::Env {
                    "flags go with the format env"
                } else if is_words && (set.literal.is_some() || set.entry.is_some()) {
                    "the formats lines and ini take value or add"
                } else if is_words
                    && [&set.value, &set.add]
                        .iter()
                        .any(|it| matches!(it, Some(serde_json::Value::Bool(_))))
                {
                    "write the word that the file takes, in quotes, such as \"yes\""
                } else if is_words
                    && set.key.len() > 1 + usize::from(edit.format == EditFormat::Ini)
                {
                    "the key is one word, or in an INI file a section and a name"
                } else if set.entry.as_ref().is_some_and(|it| it.is_empty()) {
                    "match needs a field; use add for one entry of a list of plain values"
                } else if set.entry.is_some() && set.value.is_none() {
                    "match goes with value, and not with literal or add"
                } else if overlaps {
                    "overlaps an earlier key"
                } else if edit.format == EditFormat::Env
                    && (set.key.len() != 1 || !is_plain(&set.value) || set.add.is_some())
                {
                    "an env file takes one name and a plain value"
                } else if !is_plain(&set.add) {
                    "add takes a string, a number or a boolean; use match for a table"
                } else if set.literal.as_ref().is_some_and(|it| it.contains(['\n', '\r'])) {
                    "a literal has one line"
                } else if !set.selects(set) {
                    "the value must have the fields of match, or it could not be found again"
                } else {
                    continue;
                };
                return Err(InvalidSpec::new(format!("edits[{i}].set[{j}]"), cause));
            }
        }
        Ok(())
    }

    fn check_sysctls(&self) -> Result<(), InvalidSpec> {
        for (name, value) in &self.sysctls {
            let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
                && name.split(['.', '/']).all(|part| !part.is_empty() && !part.starts_with('-'));
            if !is_name || value.contains(['\n', '\r']) {
                let cause = "must be a name such as net.core.somaxconn, with a value on one line";
                return Err(InvalidSpec::new(format!("sysctls.{name}"), cause));
            }
        }
        Ok(())
    }

    fn check_containerd(&self) -> Result<(), InvalidSpec> {
        let invalid =
            |field: String, cause| Err(InvalidSpec::new(format!("containerd.{field}"), cause));
        for (name, table) in &self.containerd.runtimes {
            if !table["runtime_type"].is_string() {
                return invalid(
                    format!("runtimes.{name}"),
                    "needs a runtime_type, such as io.containerd.runc.v2",
                );
            }
        }
        for (host, registry) in &self.containerd.registries {
            let is_host = host.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && host.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c));
            if !is_host || (registry.mirrors.is_empty() && registry.ca.is_none()) {
                return invalid(
                    format!("registries.{host}"),
                    "must be a host such as docker.io, with mirrors or a ca",
                );
            }
        }
        for (i, set) in self.containerd.set.iter().enumerate() {
            let part =
                set.plugin.as_deref().and_then(|it| it.strip_prefix("io.containerd.cri.v1."));
            if part.is_some_and(|it| !["runtime", "images"].contains(&it)) {
                let cause = "the CRI's plugins end in .runtime and .images";
                return invalid(format!("set[{i}].plugin"), cause);
            }
            if set.plugin.is_none()
                && set
                    .key
                    .first()
                    .is_none_or(|it| ["plugins", "version", "imports"].contains(&&**it))
            {
                return invalid(
                    format!("set[{i}]"),
                    "takes a plugin's name in plugin, and neither version nor imports",
                );
            }
        }
        Ok(())
    }

    fn check_kernel(&self) -> Result<(), InvalidSpec> {
        let mut paths = BTreeSet::new();
        for (name, value) in &self.sysfs {
            let path = sysfs_path(name);
            let is_path = path.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@+".contains(c))
                && path[1..].split('/').all(|part| !["", ".", ".."].contains(&part));
            if !is_path || value.trim().is_empty() || value.contains(char::is_control) {
                let cause = "must be a path such as kernel/mm/ksm/run, with a value on one line";
                return Err(InvalidSpec::new(format!("sysfs.{name}"), cause));
            }
            if !paths.insert(path) {
                return Err(InvalidSpec::new(format!("sysfs.{name}"), "is given twice"));
            }
        }
        if !self.kernel_args.is_empty() && self.disruption != Disruption::Reboot {
            return Err(InvalidSpec::new("kernelArgs", "needs disruption: Reboot"));
        }
        let mut modules = BTreeSet::new();
        match self.modules.all().find(|name| !modules.insert(module_name(name))) {
            Some(name) => Err(InvalidSpec::new("modules", format!("{name} is named twice"))),
            None => Ok(()),
        }
    }

    fn check_packages(&self) -> Result<(), InvalidSpec> {
        for (i, package) in self.packages.iter().enumerate() {
            let artifact =
                self.artifacts.iter().find(|it| Some(&it.name) == package.artifact.as_ref());
            let mut earlier = self.packages[..i].iter();
            let cause = if earlier
                .any(|it| (&it.name, &it.artifact) == (&package.name, &package.artifact))
            {
                "is named twice"
            } else if package.artifact.is_some() && artifact.is_none() {
                "its artifact must name one of artifacts[]"
            } else if artifact.is_some_and(|it| it.format_in(self) != Format::Raw) {
                "its artifact must be the .deb or .rpm itself, and no archive"
            } else {
                continue;
            };
            return Err(InvalidSpec::new(format!("packages[{i}]"), cause));
        }
        Ok(())
    }

    fn check_units(&self) -> Result<(), InvalidSpec> {
        for (i, unit) in self.units.iter().enumerate() {
            let name = unit.full_name();
            let cause = if self.units[..i].iter().any(|other| other.full_name() == name) {
                "is named twice"
            } else if name.starts_with("refit-") {
                "is one of Refit's own; change the release that has that service"
            } else if unit.state != UnitState::Enabled
                && self.restart.iter().any(|it| *it == name || *it == unit.name)
            {
                "is also in restart, and cannot both stop and run"
            } else {
                continue;
            };
            return Err(InvalidSpec::new(format!("units[{i}]"), cause));
        }
        Ok(())
    }

    fn check_node_labels(&self) -> Result<(), InvalidSpec> {
        let is_word = |word: &str| {
            word.len() <= 63
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
                && word.trim_matches(|c: char| !c.is_ascii_alphanumeric()) == word
        };
        for (key, value) in &self.node_labels {
            let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
            let is_domain = prefix.len() <= 253
                && prefix.split('.').all(|part| !part.is_empty() && is_word(part))
                && !prefix.contains(|c: char| c == '_' || c.is_ascii_uppercase());
            let is_selected_on =
                self.node_selector.as_ref().is_some_and(|selector| selector.mentions(key));
            let cause = if !is_domain || name.is_empty() || !is_word(name) || !is_word(value) {
                "is not a valid label"
            } else if prefix == "refit.dev" {
                "is Refit's own, and decides what a node may be given"
            } else if self.variants.iter().any(|it| it.when.labels.contains_key(key)) {
                "chooses one of the release's own variants, so the plugin would keep changing itself"
            } else if is_selected_on {
                "is in the release's own nodeSelector, so the plugin would select or deselect itself"
            } else {
                continue;
            };
            return Err(InvalidSpec::new(format!("nodeLabels.{key}"), cause));
        }
        Ok(())
    }

    fn check_analysis(&self) -> Result<(), InvalidSpec> {
        for (i, step) in self.rollout.steps.iter().enumerate() {
            for (j, analysis) in step.analysis.iter().enumerate() {
                let cause = if analysis.interval < Span::seconds(1) {
                    "interval must be at least 1s"
                } else if analysis.min.zip(analysis.max).is_some_and(|(min, max)| min > max) {
                    "min is above max"
                } else {
                    continue;
                };
                return Err(InvalidSpec::new(format!("rollout.steps[{i}].analysis[{j}]"), cause));
            }
        }
        Ok(())
    }

    fn check_commands(&self) -> Result<(), InvalidSpec> {
        let services = self.services.iter().enumerate();
        let checks = self.health.checks.iter().enumerate();
        let Hooks { validate, after_apply, before_remove } = &self.hooks;
        let hooks =
            [("validate", validate), ("afterApply", after_apply), ("beforeRemove", before_remove)];
        let commands = services
            .map(|(i, service)| (format!("services[{i}].command"), &service.command))
            .chain(checks.filter_map(|(i, check)| {
                Some((format!("health.checks[{i}].exec.command"), &check.exec.as_ref()?.command))
            }))
            .chain(hooks.into_iter().filter_map(|(name, hook)| {
                Some((format!("hooks.{name}.command"), &hook.as_ref()?.command))
            }))
            .chain(self.collector.iter().map(|it| ("collector.command".into(), &it.command)));
        for (field, command) in commands {
            if command.first().is_none_or(|program| program.trim().is_empty()) {
                return Err(InvalidSpec::new(field, "must start with a program"));
            }
        }
        Ok(())
    }

    fn check_health(&self) -> Result<(), InvalidSpec> {
        for (field, span) in
            [("health.timeout", self.health.timeout), ("health.interval", self.health.interval)]
        {
            if span == Span::ZERO {
                return Err(InvalidSpec::new(field, "must be longer than 0s"));
            }
        }
        Ok(())
    }
}

fn stays_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| part != Component::ParentDir)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_refusal_names_the_field_and_the_cause() {
        let file = |path| json!({"path": path, "content": ""});
        let source = json!({"urls": ["https://example.com/a"], "digest": "0".repeat(64)});
        for (mut spec, error) in [
            (
                json!({"files": [file("/etc/a"), file("/etc//a")]}),
                "spec.files[1].path: is the same path as /etc/a",
            ),
            (
                json!({"files": [file("/etc/a/b"), file("/etc/a")]}),
                "spec.files[0].path: is beneath /etc/a, which is a file",
            ),
            (json!({"files": [file("/.")]}), "spec.files[0].path: must be an absolute path"),
            (
                json!({"artifacts": [{"name": "a", "sources": [source, source]}]}),
                "spec.artifacts[0].sources: two sources are for any architecture",
            ),
            (
                json!({"variants": [{"when": {"os": ["debian"]}, "artifacts": [{"name": "a", "sources": [source]}, {"name": "a", "sources": [source]}]}]}),
                "spec.variants[0].artifacts[1]: is named twice",
            ),
            (
                json!({"services": [{"name": "a", "command": [""]}]}),
                "spec.services[0].command: must start with a program",
            ),
            (
                json!({"hooks": {"afterApply": {"command": [" "]}}}),
                "spec.hooks.afterApply.command: must start with a program",
            ),
            (
                json!({"variants": [{"when": {"os": ["debian"]}, "files": [{"path": "/a", "from": {"artifact": "b"}}]}]}),
                "spec.variants[0].files[0].from.artifact: no artifact is named \"b\"",
            ),
            (
                json!({"edits": [{"path": "/a", "format": "yaml", "set": [{"key": ["a"], "match": {"name": "x"}, "value": {}}]}]}),
                "spec.edits[0].set[0]: the value must have the fields of match",
            ),
            (
                json!({"sysctls": {"net/../../etc": 1}}),
                "spec.sysctls.net/../../etc: must be a name",
            ),
            (
                json!({"nodeLabels": {"refit.dev/class": "Server"}}),
                "spec.nodeLabels.refit.dev/class: is Refit's own",
            ),
            (json!({"sysctls": {"a.b": "1\nc.d = 2"}}), "spec.sysctls.a.b: must be a name"),
            (json!({"sysfs": {"a/../../etc": 1}}), "spec.sysfs.a/../../etc: must be a path"),
            (json!({"sysfs": {"/sys/a": 1, "a": 2}}), "spec.sysfs.a: is given twice"),
            (
                json!({"variants": [{"when": {"os": ["debian"]}, "kernelArgs": ["a"]}]}),
                "spec.variants[0].kernelArgs: needs disruption: Reboot",
            ),
            (json!({"modules": {"load": ["a-b"], "block": ["a_b"]}}), "spec.modules: a_b is named"),
            (json!({"packages": [{"artifact": "a"}]}), "spec.packages[0]: its artifact must name"),
            (
                json!({"units": [{"name": "a", "state": "Masked"}], "restart": ["a.service"]}),
                "spec.units[0]: is also in restart",
            ),
            (json!({"nodeLabels": {"a b": "c"}}), "spec.nodeLabels.a b: is not a valid label"),
            (
                json!({"rollout": {"windows": [{"start": "22:00", "end": "04:00", "timeZone": "Berlin"}]}}),
                "spec.rollout.windows[0].timeZone: \"Berlin\" is not an IANA time zone",
            ),
            (json!({"health": {"interval": "0s"}}), "spec.health.interval: must be longer"),
            (
                json!({"rollout": {"steps": [{"nodes": 1, "bake": "999d"}]}}),
                "spec.rollout.steps[0].bake: \"999d\" must be a duration of at most a year",
            ),
        ] {
            spec["version"] = json!("1");
            let refusal = PluginReleaseSpec::parse(&spec).unwrap_err().to_string();
            assert!(refusal.starts_with(error), "{refusal}");
        }
    }
}

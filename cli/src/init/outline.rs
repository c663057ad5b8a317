//! Pure: the manifest for some programs from one artifact.

use anyhow::{Context, Result, ensure};
use kube::Resource;
use refit_api::PluginRelease;
use serde_json::json;

use super::options::Options;
use crate::{draft::Draft, text::some_of};

pub(super) const ARTIFACT: &str = "download";
pub(super) const MEMBERS_SHOWN: usize = 10;

#[derive(Default)]
pub(super) struct Outline {
    pub(super) name: String,
    pub(super) version: String,
    /// The artifact's lines of YAML, after its name.
    pub(super) artifact: Vec<String>,
    pub(super) programs: Vec<Program>,
    /// The arguments that the image's command passes to the program.
    pub(super) arguments: Vec<String>,
    /// The files that are left out.
    pub(super) others: Vec<String>,
}

pub(super) struct Program {
    pub(super) name: String,
    /// `None` if it is the download itself.
    pub(super) member: Option<String>,
}

impl Program {
    pub(super) fn member(path: &str) -> Self {
        Self { name: path.rsplit('/').next().unwrap_or(path).into(), member: Some(path.into()) }
    }
}

pub(super) fn quoted(text: &str) -> String {
    json!(text).to_string()
}

impl Outline {
    /// Takes the name and the version from the flags, or else the ones that the source suggests.
    pub(super) fn new(
        options: &Options,
        name: Option<&str>,
        version: Option<&str>,
    ) -> Result<Self> {
        let name = options.name.clone().or(name.map(|it| it.to_lowercase().replace('_', "-")));
        let name = name.context("it suggests no name; give one with --name")?;
        let version = options.version.as_deref().or(version);
        let version = version.context("it suggests no version; give one with --version")?.into();
        Ok(Self { name, version, ..Self::default() })
    }

    pub(super) fn draft(&self, options: &Options) -> Result<Draft> {
        let others = Vec::from_iter(self.others.iter().map(String::as_str));
        ensure!(
            !self.programs.is_empty(),
            "it holds no program, only: {}",
            some_of(&others, MEMBERS_SHOWN)
        );
        let (name, version) = (quoted(&self.name), quoted(&self.version));
        let mut lines = vec![
            format!("apiVersion: {}\nkind: PluginRelease", PluginRelease::api_version(&())),
            format!("metadata:\n  name: {name}\nspec:\n  version: {version}"),
            format!("  artifacts:\n    - name: {ARTIFACT}"),
        ];
        lines.extend(self.artifact.iter().map(|line| format!("      {line}")));
        lines.push("  files:".into());
        let path = |it: &Program| format!("{}/{}", options.into.trim_end_matches('/'), it.name);
        for program in &self.programs {
            let member = program.member.as_ref().map(|it| format!(", member: {}", quoted(it)));
            lines.push(format!("    - path: {}", quoted(&path(program))));
            lines.push(format!(
                "      from: {{artifact: {ARTIFACT}{}}}",
                member.unwrap_or_default()
            ));
            lines.push("      mode: \"0755\"".into());
        }
        if !others.is_empty() {
            let others = Vec::from_iter(others.into_iter().map(quoted));
            lines.push(format!("  # Also in the archive: {}", some_of(&others, MEMBERS_SHOWN)));
        }
        if let [program] = &self.programs[..] {
            let arguments = self.arguments.iter().map(|it| it.replace('$', "$$"));
            let command = json!(Vec::from_iter([path(program)].into_iter().chain(arguments)));
            let check = json!([path(program), "--version"]);
            lines.extend([
                "  # To keep it running on each node:".into(),
                format!("  # services:\n  #   - {{name: main, command: {command}}}"),
                "  # To have each node show that it can run it:".into(),
                format!("  # health:\n  #   checks:\n  #     - exec: {{command: {check}}}"),
            ]);
        }
        lines.push("  # With no nodeSelector, it goes to every node.".into());
        Draft::checked(lines.join("\n"))
    }
}

//! Pure: a manifest for a download, from its URL and its members.

use anyhow::{Context, Result, bail, ensure};
use kube::Resource;
use refit_api::{Arch, Digest, PluginRelease, PluginReleaseSpec, Sources, names_an_archive};
use regex::Regex;
use reqwest::Url;
use serde::Serialize;
use serde_json::{Value, json};

use super::Options;
use crate::{
    lint::Schema,
    output::Report,
    text::{Page, some_of},
};

const ARTIFACT: &str = "download";
const MEMBERS_SHOWN: usize = 10;

pub(super) struct Download {
    pub(super) url: Url,
    pub(super) digest: Digest,
    /// Each file's path and mode. `None` if it is no archive.
    pub(super) members: Option<Vec<(String, u32)>>,
}

#[derive(Serialize)]
pub(crate) struct Draft {
    #[serde(flatten)]
    manifest: Value,
    /// The same, as a person would write it, with comments.
    #[serde(skip)]
    text: String,
}

impl Draft {
    pub(super) fn new(download: &Download, options: &Options) -> Result<Self> {
        let path = download.url.path().replace("%2F", "/");
        let file = path.rsplit('/').next().unwrap_or_default();
        let program = first_group(
            r"^(.+?)(?:[-_.](?:v?\d|(?i:linux)|amd64|x86_64|arm64|aarch64)|\.|$)",
            file,
        )?;
        let name = options.name.clone().or(program.map(|it| it.to_lowercase().replace('_', "-")));
        let name = name.context("the URL suggests no name; give one with --name")?;
        let number = r"(\d+(?:\.\d+)+(?:-(?:alpha|beta|rc)\.?\d*)?)";
        let version = options
            .version
            .as_deref()
            .or(first_group(number, file)?.or(first_group(number, &path)?));
        let version = version.context("the URL suggests no version; give one with --version")?;

        let quoted = |text: &str| json!(text).to_string();
        let mut lines = vec![
            format!("apiVersion: {}", PluginRelease::api_version(&())),
            "kind: PluginRelease\nmetadata:".into(),
            format!("  name: {}\nspec:\n  version: {}", quoted(&name), quoted(version)),
            format!("  artifacts:\n    - name: {ARTIFACT}"),
        ];
        let (top, programs, others) = download.members.as_deref().map(sort_out).unwrap_or_default();
        if download.members.is_some() && !names_an_archive(download.url.as_str()) {
            lines.push("      format: archive".into());
        }
        lines.extend((top > 0).then(|| format!("      stripComponents: {top}")));
        lines.push(format!(
            "      sources:\n        - urls: [{}]",
            quoted(&with_variable(&download.url, version))
        ));
        lines.push(format!("          digest: {}", download.digest));
        lines.extend(arch(&path).map(|arch| format!("          arch: {arch}")));
        lines.push("  files:".into());

        let mut install = |name: &str, from: String| {
            let path = quoted(&format!("{}/{name}", options.into.trim_end_matches('/')));
            lines.push(format!("    - path: {path}\n      from: {{artifact: {ARTIFACT}{from}}}"));
            lines.push("      mode: \"0755\"".into());
        };
        if download.members.is_none() {
            install(program.unwrap_or(&name), String::new());
        } else {
            ensure!(
                !programs.is_empty(),
                "it holds no program, only: {}",
                some_of(&others, MEMBERS_SHOWN)
            );
        }
        for member in programs {
            install(
                member.rsplit('/').next().unwrap_or(member),
                format!(", member: {}", quoted(member)),
            );
        }
        if !others.is_empty() {
            let others: Vec<_> = others.into_iter().map(quoted).collect();
            lines.push(format!("  # Also in the archive: {}", some_of(&others, MEMBERS_SHOWN)));
        }
        lines.push("  # With no nodeSelector, it goes to every node. Add services and health.checks if it runs.".into());

        let text = lines.join("\n");
        let manifest: Value = serde_saphyr::from_str(&text)?;
        if let Some(problem) = Schema::of_release().admit(&mut manifest.clone())?.first() {
            bail!("the manifest would be refused: {problem}");
        }
        PluginReleaseSpec::parse(&manifest["spec"])?
            .resolve(&Sources::default())
            .context("the release would be Invalid")?;
        Ok(Self { manifest, text })
    }
}

impl Report for Draft {
    fn render(&self, page: &mut Page) {
        self.text.lines().for_each(|line| page.line(line));
    }
}

fn first_group<'a>(pattern: &str, text: &'a str) -> Result<Option<&'a str>> {
    Ok(Regex::new(pattern)?.captures(text).and_then(|it| it.get(1)).map(|it| it.as_str()))
}

/// A version with no dot could stand for too much else in a URL.
fn with_variable(url: &Url, version: &str) -> String {
    let (origin, rest) = url.as_str().split_at(url.origin().ascii_serialization().len());
    let rest = if version.contains('.') { &rest.replace(version, "$(VERSION)") } else { rest };
    format!("{origin}{rest}")
}

fn arch(path: &str) -> Option<Arch> {
    let path = path.to_lowercase().replace("x86_64", "amd64");
    path.rsplit(|c: char| !c.is_ascii_alphanumeric()).find_map(|word| word.parse().ok())
}

/// How many folders wrap everything, and beneath those, the programs and the other files.
fn sort_out(members: &[(String, u32)]) -> (u32, Vec<&str>, Vec<&str>) {
    let paths = || members.iter().map(|(path, _)| path.trim_start_matches('/'));
    let top = paths().next().and_then(|first| first.split_inclusive('/').next());
    let top = top.filter(|top| top.ends_with('/') && paths().all(|path| path.starts_with(top)));
    let (mut programs, mut others) = (Vec::<&str>::new(), Vec::new());
    for (path, (_, mode)) in paths().zip(members) {
        let path = &path[top.map_or(0, str::len)..];
        let file = path.rsplit('/').next();
        // A zip that was made on Windows has no modes, and a lone file is what it was made for.
        let is_program = mode & 0o100 != 0 || members.len() == 1;
        let is_taken = programs.iter().any(|other| other.rsplit('/').next() == file);
        if is_program && !is_taken { &mut programs } else { &mut others }.push(path);
    }
    (top.is_some().into(), programs, others)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lint::tests::lint;

    fn draft(url: &str, members: Option<&[(&str, u32)]>) -> Result<Draft> {
        let members =
            members.map(|all| all.iter().map(|(path, mode)| (format!("/{path}"), *mode)).collect());
        let download = Download { url: url.parse()?, digest: Digest::sha256(b""), members };
        Draft::new(
            &download,
            &Options { url: url.into(), name: None, version: None, into: "/opt/".into() },
        )
    }

    #[test]
    fn an_archive_gives_its_programs_without_its_top_folder() {
        let members = [("top/LICENSE", 0o644), ("top/node_exporter", 0o755)];
        let url = "http://1.11.1.1/v1.11.1/node_exporter-1.11.1.linux-amd64.tar.gz";
        let Draft { manifest, text } = draft(url, Some(&members)).unwrap();
        assert_eq!(lint(&text), "-: node-exporter is valid\n");
        let url = "http://1.11.1.1/v$(VERSION)/node_exporter-$(VERSION).linux-amd64.tar.gz";
        let source = json!({"arch": "amd64", "urls": [url], "digest": Digest::sha256(b"")});
        let from = json!({"artifact": ARTIFACT, "member": "node_exporter"});
        let spec = json!({
            "version": "1.11.1",
            "artifacts": [{"name": ARTIFACT, "stripComponents": 1, "sources": [source]}],
            "files": [{"path": "/opt/node_exporter", "from": from, "mode": "0755"}],
        });
        assert_eq!(manifest["spec"], spec);
    }

    #[test]
    fn names_versions_and_architectures_are_read_as_upstreams_spell_them() {
        for (path, name, version, arch) in [
            ("v1.6.2/cni-plugins-linux-arm64-v1.6.2", "cni-plugins", "1.6.2", json!("arm64")),
            ("release/20250106.0/x86_64/runsc", "runsc", "20250106.0", json!("amd64")),
            ("shim%2Fv0.5.0-rc.1/k9s_Linux_aarch64", "k9s", "0.5.0-rc.1", json!("arm64")),
            ("1.10/tool.sh?download=2.0", "tool", "1.10", Value::Null),
        ] {
            let manifest = draft(&format!("https://example.com/{path}"), None).unwrap().manifest;
            assert_eq!(manifest["metadata"]["name"], name);
            assert_eq!(manifest["spec"]["version"], version);
            assert_eq!(manifest["spec"]["artifacts"][0]["sources"][0]["arch"], arch);
        }
    }

    #[test]
    fn what_cannot_be_guessed_is_asked_for() {
        let refusal = |url, members| format!("{:#}", draft(url, members).err().unwrap());
        assert!(refusal("https://example.com/latest/tool", None).contains("--version"));
        assert!(
            refusal("https://example.com/a-1.0.gz", None).contains("only a tar is decompressed")
        );
        let documents = [("a", 0o644), ("b", 0o644)];
        assert!(refusal("https://example.com/a-1.0.zip", Some(&documents)).contains("only: a, b"));
    }
}

//! Pure: what to install from a download, by its URL and its members.

use anyhow::{Result, ensure};
use refit_api::{Arch, Digest, names_an_archive};
use regex::Regex;
use reqwest::Url;

use super::{
    options::Options,
    outline::{MEMBERS_SHOWN, Outline, Program, quoted},
};
use crate::text::some_of;

pub(super) struct Download {
    pub(super) url: Url,
    pub(super) digest: Digest,
    /// Each file's path and mode. `None` if it is no archive.
    pub(super) members: Option<Vec<(String, u32)>>,
}

impl Download {
    pub(super) fn outline(&self, options: &Options) -> Result<Outline> {
        let path = self.url.path().replace("%2F", "/");
        let file = path.rsplit('/').next().unwrap_or_default();
        let program = first_group(
            r"^(.+?)(?:[-_.](?:v?\d|(?i:linux)|amd64|x86_64|arm64|aarch64)|\.|$)",
            file,
        )?;
        let number = r"(\d+(?:\.\d+)+(?:-(?:alpha|beta|rc)\.?\d*)?)";
        let version = first_group(number, file)?.or(first_group(number, &path)?);
        let mut outline = Outline::new(options, program, version)?;

        let (top, mut programs, mut others) =
            self.members.as_deref().map(classify_members).unwrap_or_default();
        let lines = &mut outline.artifact;
        if self.members.is_some() && !names_an_archive(self.url.as_str()) {
            lines.push("format: archive".into());
        }
        lines.extend((top > 0).then(|| format!("stripComponents: {top}")));
        let url = quoted(&with_variable(&self.url, &outline.version));
        lines.extend(["sources:".into(), format!("  - urls: [{url}]")]);
        lines.push(format!("    digest: {}", self.digest));
        lines.extend(arch(&path).map(|arch| format!("    arch: {arch}")));

        if !options.member.is_empty() {
            others.append(&mut programs);
            for member in options.member.iter().map(|it| it.trim_start_matches('/')) {
                let all = some_of(&others, MEMBERS_SHOWN);
                ensure!(others.contains(&member), "it has no file {member}, only: {all}");
                others.retain(|it| *it != member);
                programs.push(member);
            }
        }
        outline.programs = programs.into_iter().map(Program::member).collect();
        if self.members.is_none() {
            let name = program.unwrap_or(&outline.name).into();
            outline.programs.push(Program { name, member: None });
        }
        outline.others = others.into_iter().map(Into::into).collect();
        Ok(outline)
    }
}

fn first_group<'a>(pattern: &str, text: &'a str) -> Result<Option<&'a str>> {
    Ok(Regex::new(pattern)?.captures(text).and_then(|it| it.get(1)).map(|it| it.as_str()))
}

/// Puts `$(VERSION)` in place of the version in the URL's path and query. A version with no dot is
/// left alone, since it could match unrelated text.
fn with_variable(url: &Url, version: &str) -> String {
    let (origin, rest) = url.as_str().split_at(url.origin().ascii_serialization().len());
    let rest = if version.contains('.') { &rest.replace(version, "$(VERSION)") } else { rest };
    format!("{origin}{rest}")
}

fn arch(path: &str) -> Option<Arch> {
    let path = path.to_lowercase().replace("x86_64", "amd64");
    path.rsplit(|c: char| !c.is_ascii_alphanumeric()).find_map(|word| word.parse().ok())
}

/// Returns `stripComponents` (1 if one folder holds everything, else 0), the programs and the other
/// files.
fn classify_members(members: &[(String, u32)]) -> (u32, Vec<&str>, Vec<&str>) {
    let paths = || members.iter().map(|(path, _)| path.trim_start_matches('/'));
    let top = paths().next().and_then(|first| first.split_inclusive('/').next());
    let top = top.filter(|top| top.ends_with('/') && paths().all(|path| path.starts_with(top)));
    let (mut programs, mut others) = (Vec::<&str>::new(), Vec::new());
    for (path, (_, mode)) in paths().zip(members) {
        let path = &path[top.map_or(0, str::len)..];
        let file = path.rsplit('/').next();
        // A zip from Windows has no modes, so an archive's only file counts as a program.
        let is_program = mode & 0o100 != 0 || members.len() == 1;
        let is_taken = programs.iter().any(|other| other.rsplit('/').next() == file);
        if is_program && !is_taken { &mut programs } else { &mut others }.push(path);
    }
    (top.is_some().into(), programs, others)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{draft::Draft, init::outline::ARTIFACT, lint::tests::lint};

    fn draft(url: &str, members: Option<&[(&str, u32)]>) -> Result<Draft> {
        let members =
            members.map(|all| all.iter().map(|(path, mode)| (format!("/{path}"), *mode)).collect());
        let download = Download { url: url.parse()?, digest: Digest::sha256(b""), members };
        let options = Options { into: "/opt/".into(), ..Options::default() };
        download.outline(&options)?.draft(&options)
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

        let offer =
            Regex::new(r"(?m)^  # (services:|health:| )").unwrap().replace_all(&text, "  $1");
        assert!(offer.contains("\n  services:") && offer.contains("\n  health:"), "{offer}");
        assert_eq!(lint(&offer), "-: node-exporter is valid\n");
    }

    #[test]
    fn names_versions_and_architectures_are_read_as_upstreams_spell_them() {
        for (path, name, version, arch) in [
            ("v1.6.2/cni-plugins-linux-arm64-v1.6.2", "cni-plugins", "1.6.2", json!("arm64")),
            ("release/20250106.0/x86_64/runsc", "runsc", "20250106.0", json!("amd64")),
            ("shim%2Fv0.5.0-rc.1/k9s_Linux_aarch64", "k9s", "0.5.0-rc.1", json!("arm64")),
            ("1.10/tool.sh?download=2.0", "tool", "1.10", Value::Null),
            ("tool-1.0.gz", "tool", "1.0", Value::Null),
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
        let documents = [("a", 0o644), ("b", 0o644)];
        assert!(refusal("https://example.com/a-1.0.zip", Some(&documents)).contains("only: a, b"));
    }
}

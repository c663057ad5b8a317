//! From a spec, and the ConfigMaps and Secrets that it names, to a revision.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{
    Access, Body, Build, Content, HealthRules, MAX_MIRRORS, Mirrors, PinnedArtifact, PinnedFile,
    PinnedVariant, Secrets, SignatureSource, SourceData,
};
use crate::{
    Artifact, Digest, Edit, File, ImageName, InvalidSpec, PluginReleaseSpec, Source, Span,
    variables_in,
};

/// etcd takes 1.5 MiB in one object, and secrets grow twice by base64 on their way into a task.
const MAX_CONTENT_BYTES: usize = 1024 * 1024;
const MAX_SECRET_BYTES: usize = 512 * 1024;
const MAX_LABELS: usize = 16;

/// The ConfigMaps and Secrets of Refit's namespace, by name.
#[derive(Clone, Default)]
pub struct Sources {
    pub config_maps: BTreeMap<String, SourceData>,
    pub secrets: BTreeMap<String, SourceData>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resolved {
    pub content: Content,
    pub mirrors: Vec<Mirrors>,
    pub secrets: Secrets,
}

struct Resolver<'a> {
    sources: &'a Sources,
    mirrors: BTreeMap<Digest, Mirrors>,
    secrets: Secrets,
    /// Counted as they come, since one ConfigMap can be named by every file of every variant.
    file_bytes: usize,
}

impl PluginReleaseSpec {
    pub fn resolve(&self, sources: &Sources) -> Result<Resolved, InvalidSpec> {
        let (mirrors, secrets) = Default::default();
        let mut resolver = Resolver { sources, mirrors, secrets, file_bytes: 0 };
        let mut content = resolver.content(self)?;
        for (i, variant) in self.variants.iter().enumerate() {
            let whole =
                resolver.content(&self.with_variant(variant)).map_err(|it| it.in_variant(i))?;
            content.variants.push(PinnedVariant { when: variant.when.clone(), content: whole });
        }
        let Resolver { mirrors, secrets, .. } = resolver;
        check_size("content", json!(content).to_string().len(), MAX_CONTENT_BYTES)?;
        check_size("secret data", json!(secrets).to_string().len(), MAX_SECRET_BYTES)?;
        Ok(Resolved { content, mirrors: mirrors.into_values().collect(), secrets })
    }

    /// Each Secret that the spec names, with a key that a stand-in for it must have.
    pub fn named_secrets(&self) -> Vec<(String, String)> {
        let variants = self.variants.iter().map(|variant| self.with_variant(variant));
        let mut named = Vec::new();
        for spec in variants.chain([self.clone()]) {
            let logins = spec.artifacts.into_iter().filter_map(|it| it.auth);
            named.extend(logins.map(|auth| (auth.secret, "token".into())));
            let files = spec.files.into_iter().filter_map(|file| file.from);
            named.extend(files.filter_map(|from| from.secret.zip(from.key)));
        }
        named
    }
}

impl Resolver<'_> {
    fn content(&mut self, spec: &PluginReleaseSpec) -> Result<Content, InvalidSpec> {
        let mut artifacts = Vec::new();
        for (i, artifact) in spec.artifacts.iter().enumerate() {
            let invalid = |cause| InvalidSpec::new(format!("artifacts[{i}]"), cause);
            let sources = sources_of(artifact).map_err(invalid)?;
            for source in &sources {
                self.add_source(artifact, source).map_err(invalid)?;
            }
            artifacts.push(pin(spec, artifact, &sources));
        }
        artifacts.sort_by(|a, b| a.name.cmp(&b.name));

        let mut files = Vec::new();
        for (i, file) in spec.files.iter().enumerate() {
            let body = self
                .body(file)
                .map_err(|cause| InvalidSpec::new(format!("files[{i}].from"), cause))?;
            self.file_bytes += match &body {
                Body::Text(text) => text.len(),
                Body::Bytes(bytes) => bytes.0.len(),
                _ => 0,
            };
            check_size("content", self.file_bytes, MAX_CONTENT_BYTES)?;
            if file.expand && !matches!(body, Body::Text(_)) {
                return Err(InvalidSpec::new(
                    format!("files[{i}].expand"),
                    "goes with content, or a ConfigMap's text",
                ));
            }
            files.push(PinnedFile {
                path: absolute(&file.path),
                body,
                expand: file.expand,
                mode: file.mode,
                owner: file.owner.clone(),
            });
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));

        let is_passive = spec.services.is_empty()
            && spec.restart.is_empty()
            && spec.units.is_empty()
            && spec.containerd.is_empty()
            && spec.health.checks.is_empty();
        let default_stable_for = if is_passive { Span::ZERO } else { Span::seconds(5) };
        let content = Content {
            version: spec.version.clone(),
            artifacts,
            files,
            edits: spec
                .edits
                .iter()
                .map(|edit| Edit { path: absolute(&edit.path), ..edit.clone() })
                .collect(),
            sysctls: spec.sysctls.clone(),
            containerd: spec.containerd.clone(),
            sysfs: spec.sysfs.clone(),
            kernel_args: spec.kernel_args.clone(),
            modules: spec.modules.clone(),
            packages: spec.packages.clone(),
            units: spec.units.clone(),
            hooks: spec.hooks.clone(),
            services: spec.services.clone(),
            restart: spec.restart.clone(),
            health: HealthRules {
                checks: spec.health.checks.clone(),
                timeout: spec.health.timeout,
                stable_for: spec.health.stable_for.unwrap_or(default_stable_for),
                interval: spec.health.interval,
            },
            collector: spec.collector.clone(),
            disruption: spec.disruption,
            node_labels: spec.node_labels.clone(),
            used_labels: Vec::new(),
            variants: Vec::new(),
        };
        Ok(Content { used_labels: used_labels(&content)?, ..content })
    }

    fn body(&mut self, file: &File) -> Result<Body, String> {
        let Some(from) = &file.from else {
            let link = file.link.clone().map(Body::Link);
            return Ok(link.unwrap_or_else(|| Body::Text(file.content.clone().unwrap_or_default())));
        };
        let key = from.key.as_deref().unwrap_or_default();
        if let Some(name) = &from.config_map {
            let (_, value) = look_up(&self.sources.config_maps, "ConfigMap", name, key)?;
            let text = String::from_utf8(value.to_vec());
            return Ok(text.map_or_else(|it| Body::Bytes(ByteString(it.into_bytes())), Body::Text));
        }
        if let Some(name) = &from.secret {
            let (secret, value) = look_up(&self.sources.secrets, "Secret", name, key)?;
            let salted = Digest::sha256(&[secret.uid.as_bytes(), value].concat());
            self.secrets.files.insert(salted.clone(), ByteString(value.into()));
            return Ok(Body::Secret(salted));
        }
        let member = from.member.as_deref().map(relative).filter(|member| !member.is_empty());
        Ok(Body::Artifact { name: from.artifact.clone().unwrap_or_default(), member })
    }

    fn add_source(&mut self, artifact: &Artifact, source: &Source) -> Result<(), String> {
        let digest = &source.digest;
        let blank = || Mirrors { digest: digest.clone(), urls: Vec::new(), signature: None };
        let mirrors = self.mirrors.entry(digest.clone()).or_insert_with(blank);
        for url in source.urls.iter().map(|url| url.trim().to_owned()) {
            if mirrors.urls.len() < MAX_MIRRORS && !mirrors.urls.contains(&url) {
                mirrors.urls.push(url);
            }
        }
        if let Some(signature) = signature(artifact, source)? {
            let known = mirrors.signature.get_or_insert_with(|| signature.clone());
            if known.public_key != signature.public_key {
                return Err(format!("another artifact wants {digest} signed by another key"));
            }
        }
        if let Some(auth) = &artifact.auth {
            let secret = find(&self.sources.secrets, "Secret", &auth.secret)?;
            let access = Access::from_secret(secret, &source.urls);
            let access = access.map_err(|cause| format!("Secret {}: {cause}", auth.secret))?;
            self.secrets.access.insert(digest.clone(), access);
        }
        Ok(())
    }
}

fn check_size(what: &str, size: usize, limit: usize) -> Result<(), InvalidSpec> {
    if size <= limit {
        return Ok(());
    }
    let cause = format!(
        "the {what} comes to at least {size} bytes, and the limit is {limit}; use an artifact"
    );
    Err(InvalidSpec::new("files", cause))
}

fn find<'a>(
    all: &'a BTreeMap<String, SourceData>,
    kind: &str,
    name: &str,
) -> Result<&'a SourceData, String> {
    all.get(name).ok_or_else(|| format!("there is no {kind} {name} in Refit's namespace"))
}

fn look_up<'a>(
    all: &'a BTreeMap<String, SourceData>,
    kind: &str,
    name: &str,
    key: &str,
) -> Result<(&'a SourceData, &'a [u8]), String> {
    let source = find(all, kind, name)?;
    let keys = || source.values.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let value = source
        .values
        .get(key)
        .ok_or_else(|| format!("{kind} {name} has no key {key}, only: {}", keys()))?;
    Ok((source, value))
}

fn signature(artifact: &Artifact, source: &Source) -> Result<Option<SignatureSource>, String> {
    let Some(signer) = &artifact.signature else {
        return source.signature.as_ref().map_or(Ok(None), |_| {
            Err("a source has a signature, but signature.publicKey is missing".into())
        });
    };
    let is_http = |text: &&str| text.starts_with("http://") || text.starts_with("https://");
    let beside = |url: &str| {
        let (location, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        format!("{location}{}{query}", signer.suffix)
    };
    let (inline, urls) = match source.signature.as_deref().map(str::trim) {
        Some(url) if is_http(&url) => (None, vec![url.into()]),
        Some(inline) => (Some(inline.into()), Vec::new()),
        None => {
            (None, source.urls.iter().map(|url| url.trim()).filter(is_http).map(beside).collect())
        }
    };
    if inline.is_none() && urls.is_empty() && artifact.image.is_none() {
        return Err(
            "an oci:// source needs its signature, or that signature's URL, in sources[].signature"
                .into(),
        );
    }
    Ok(Some(SignatureSource { public_key: signer.public_key.clone(), inline, urls }))
}

/// An image is one source for every architecture.
fn sources_of(artifact: &Artifact) -> Result<Vec<Source>, String> {
    let Some(image) = &artifact.image else { return Ok(artifact.sources.clone()) };
    let ImageName { mut repository, tag, digest } = image.parse()?;
    // Keep a tag that has the version in it, so that a node can check that the digest is not left
    // over from another version.
    repository.extend(tag.filter(|it| it.contains("$(VERSION)")).map(|it| format!(":{it}")));
    let digest = digest.ok_or("its image needs a digest; kubectl refit pin fills that in")?;
    Ok(vec![Source { arch: None, urls: vec![repository], digest, signature: None }])
}

/// The keys of the labels that `content` expands.
fn used_labels(content: &Content) -> Result<Vec<String>, InvalidSpec> {
    let Content { files, edits, containerd, services, hooks, collector, health, .. } = content;
    let files = Vec::from_iter(files.iter().filter(|it| it.expand).map(|it| &it.body));
    let edits = Vec::from_iter(edits.iter().filter(|it| it.expand).map(|it| &it.set));
    let (mut left, mut keys) = (
        vec![json!([files, edits, containerd, services, hooks, collector, health])],
        BTreeSet::new(),
    );
    while let Some(value) = left.pop() {
        match value {
            Value::String(text) => keys.extend(
                variables_in(&text)
                    .iter()
                    .filter_map(|it| Some(it.strip_prefix("LABEL:")?.to_owned())),
            ),
            Value::Array(items) => left.extend(items),
            Value::Object(fields) => left.extend(fields.into_values()),
            _ => {}
        }
    }
    let is_key = |key: &String| {
        (1..=317).contains(&key.len())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
    };
    match keys.iter().find(|key| !is_key(key)) {
        Some(key) => Err(InvalidSpec::whole(format!("$(LABEL:{key}) names no valid label"))),
        None if keys.len() > MAX_LABELS => {
            Err(InvalidSpec::whole(format!("it expands more than {MAX_LABELS} labels")))
        }
        None => Ok(keys.into_iter().collect()),
    }
}

fn pin(spec: &PluginReleaseSpec, artifact: &Artifact, sources: &[Source]) -> PinnedArtifact {
    let sources = sources.iter();
    let mut builds: Vec<_> =
        sources.map(|it| Build { arch: it.arch, digest: it.digest.clone() }).collect();
    builds.sort();
    PinnedArtifact {
        name: artifact.name.clone(),
        format: artifact.format_in(spec),
        strip_components: artifact.strip_components,
        builds,
    }
}

fn relative(path: &str) -> String {
    let parts = Path::new(path).iter().filter_map(|part| part.to_str());
    parts.filter(|part| !matches!(*part, "/" | ".")).collect::<Vec<_>>().join("/")
}

fn absolute(path: &str) -> String {
    format!("/{}", relative(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Format, Login, RevisionName};

    fn exporter() -> Value {
        json!({
            "version": "1.11.1",
            "artifacts": [{"name": "bundle", "sources": [
                {"arch": "amd64", "urls": ["https://example.com/a.tar.gz"], "digest": "ab".repeat(32)},
            ]}],
            "files": [
                {"path": "/bin/a", "from": {"artifact": "bundle", "member": "a"}, "mode": "0755"},
                {"path": "/etc/a.conf", "content": "größe = 1\n"},
            ],
            "services": [{"name": "a", "command": ["/bin/a"]}],
            "health": {"timeout": "90s"},
        })
    }

    fn resolve(spec: &Value, sources: &Sources) -> Result<Resolved, InvalidSpec> {
        PluginReleaseSpec::parse(spec)?.resolve(sources)
    }

    fn secret(values: &[(&str, &str)]) -> Sources {
        let values =
            values.iter().map(|(key, value)| (key.to_string(), value.as_bytes().into())).collect();
        let secrets = [("s".into(), SourceData { uid: "uid".into(), values })].into();
        Sources { secrets, ..Sources::default() }
    }

    #[test]
    fn a_secret_changes_the_revision_and_is_not_in_it() {
        let spec = edited("/files", json!([{"path": "/a", "from": {"secret": "s", "key": "k"}}]));
        let [old, new] =
            ["hunter2", "hunter3"].map(|it| resolve(&spec, &secret(&[("k", it)])).unwrap());
        assert_ne!(old.content.hash(), new.content.hash());
        let public = format!("{} {old:?}", json!(old.content));
        assert!(!public.contains("hunter2") && !public.contains(Digest::sha256(b"hunter2").hex()));
        let missing = resolve(&spec, &secret(&[("other", "")])).unwrap_err().to_string();
        assert_eq!(missing, "spec.files[0].from: Secret s has no key k, only: other");
    }

    #[test]
    fn a_url_tells_an_archive_from_one_compressed_file() {
        let mut spec = edited("/files", json!([{"path": "/a", "from": {"artifact": "bundle"}}]));
        let format = |spec: &Value| {
            resolve(spec, &Sources::default()).map(|it| it.content.artifacts[0].format)
        };
        assert_eq!(format(&spec).unwrap(), Format::Archive);
        spec["artifacts"][0]["sources"][0]["urls"] = json!(["https://example.com/a.GZ?b"]);
        assert_eq!(format(&spec).unwrap(), Format::Compressed);
        spec["artifacts"][0]["format"] = json!("raw");
        assert_eq!(format(&spec).unwrap(), Format::Raw);
    }

    #[test]
    fn a_login_is_for_its_own_host_and_not_for_the_mirrors() {
        let mut spec = edited("/artifacts/0/auth", json!({"secret": "s"}));
        spec["artifacts"][0]["sources"][0]["urls"] =
            json!(["oci://A.example.com:5000/a", "https://b.example.com/a"]);
        let docker = r#"{"auths": {"https://a.example.com:5000/v2/": {"auth": "bWU6cHc="}, "c.example.com": {"auth": "eDp5"}}}"#;
        for values in
            [&[("username", "me"), ("password", "pw\n")][..], &[(".dockerconfigjson", docker)]]
        {
            let (_, access) =
                resolve(&spec, &secret(values)).unwrap().secrets.access.pop_first().unwrap();
            let login = Login::Basic { username: "me".into(), password: "pw".into() };
            assert!(access.logins == [("a.example.com:5000".into(), login)].into());
        }
    }

    #[test]
    fn a_login_for_docker_hub_serves_each_of_its_names() {
        let names = ["docker.io", "index.docker.io", "registry-1.docker.io"];
        for (in_url, in_secret) in names.into_iter().flat_map(|one| names.map(|other| (one, other)))
        {
            let mut spec = edited("/artifacts/0/auth", json!({"secret": "s"}));
            spec["artifacts"][0]["sources"][0]["urls"] = json!([format!("oci://{in_url}/a/b")]);
            let docker = json!({"auths": {in_secret: {"auth": "bWU6cHc="}}}).to_string();
            let resolved = resolve(&spec, &secret(&[(".dockerconfigjson", &docker)])).unwrap();
            let access = resolved.secrets.access.into_values().next().unwrap();
            assert!(access.logins.contains_key(in_url), "{in_url} with {in_secret}");
        }
    }

    fn revision(spec: &Value) -> RevisionName {
        resolve(spec, &Sources::default()).unwrap().content.reference(&"exporter".into()).name
    }

    fn edited(pointer: &str, value: Value) -> Value {
        let mut spec = exporter();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        spec.pointer_mut(parent).unwrap()[key] = value;
        spec
    }

    #[test]
    fn the_hash_of_a_stored_revision_never_changes() {
        assert_eq!(&*revision(&exporter()), "exporter-3aee5038fb");
    }

    #[test]
    fn what_does_not_reach_the_host_makes_no_new_revision() {
        for (pointer, value) in [
            ("/nodeSelector", json!({"matchLabels": {"pool": "a"}})),
            ("/rollout", json!({"steps": []})),
            ("/suspend", json!(true)),
            ("/artifacts/0/sources/0/urls", json!(["https://example.org/download?id=7"])),
            ("/artifacts/0/sources/0/arch", json!("x86_64")),
            ("/artifacts/0/sources/0/digest", json!(format!("SHA256:{}", "AB".repeat(32)))),
            ("/files/0/mode", json!(0o755)),
            ("/files/0/path", json!("/bin//a")),
            ("/files/0/from/member", json!("./a")),
            ("/health/timeout", json!("1m30s")),
            ("/health/stableFor", json!("5s")),
        ] {
            assert_eq!(revision(&edited(pointer, value)), revision(&exporter()), "{pointer}");
        }
    }

    #[test]
    fn what_reaches_the_host_does() {
        for (pointer, value) in [
            ("/version", json!("1.11.2")),
            ("/artifacts/0/sources/0/digest", json!("cd".repeat(32))),
            ("/files/0/mode", json!("0700")),
            ("/files/1/content", json!("größe = 2\n")),
            ("/services/0/env", json!([{"name": "A", "value": "b"}])),
            ("/health/checks", json!([{"tcpSocket": {"port": 80}}])),
        ] {
            assert_ne!(revision(&edited(pointer, value)), revision(&exporter()), "{pointer}");
        }
    }

    #[test]
    fn stored_content_reads_back_with_the_same_hash() {
        let content = resolve(&exporter(), &Sources::default()).unwrap().content;
        let stored: Content = serde_json::from_value(json!(content)).unwrap();
        assert_eq!(stored.hash(), content.hash());
    }
}

//! Damaged and excessive specs are refused with their field, or make a revision that reads back.
#![cfg(test)]

use std::fmt::Debug;

use refit_api::{
    Amount, Content, Digest, InvalidSpec, Mode, PluginReleaseSpec, Resolved, SourceData, Sources,
    Span, VersionRange, Zone, expand,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};

fn resolve(spec: &Value, sources: &Sources) -> Result<Resolved, InvalidSpec> {
    PluginReleaseSpec::parse(spec)?.resolve(sources)
}

/// A ConfigMap and a Secret, both named `s`.
fn sources(key: &str, value: &[u8]) -> Sources {
    let data = SourceData { uid: "uid".into(), values: [(key.into(), value.into())].into() };
    Sources {
        config_maps: [("s".into(), data.clone())].into(),
        secrets: [("s".into(), data)].into(),
    }
}

fn setting(value: Value) -> Value {
    json!([{"path": "/e", "format": "json", "set": [{"key": ["a"], "value": value}]}])
}

fn artifacts() -> Value {
    let source = json!({"urls": ["https://a.example:5000/a.tgz?b"], "digest": "ab".repeat(32)});
    json!([{"name": "a", "sources": [source], "auth": {"secret": "s"}}])
}

fn reads_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(samples: &[&str]) {
    refit_mangle::text(samples, |text| match from_value::<T>(json!(text)) {
        Ok(value) => assert_eq!(from_value::<T>(json!(value)).unwrap(), value),
        Err(error) => {
            assert!(!samples.contains(&text) && error.to_string().contains(&format!("{text:?}")));
        }
    });
}

#[test]
fn a_mangled_value_reads_back_or_is_quoted_in_its_refusal() {
    reads_back::<Span>(&["90s", "1h30m", "365d", "1s500ms"]);
    reads_back::<Digest>(&[&format!("SHA256:{}  a.tgz", "aB".repeat(32)), &"0f".repeat(64)]);
    reads_back::<Mode>(&["644", "04755"]);
    reads_back::<Amount>(&["3", "100%"]);
    reads_back::<VersionRange>(&[">=5.4, <6.2.1", "=2"]);
    reads_back::<Zone>(&["Europe/Berlin", "UTC", "Etc/GMT+1"]);
}

#[test]
fn a_mangled_version_is_on_at_most_one_side_of_a_bound() {
    let sides = ["<5.10", "=5.10", ">5.10"].map(|range| range.parse::<VersionRange>().unwrap());
    refit_mangle::text(&["5.10.0-23-amd64", "v1.7.11-k3s2", "22.04"], |version| {
        assert!(sides.iter().filter(|side| side.contains(version)).count() <= 1);
    });
}

#[test]
fn mangled_text_is_never_expanded_as_a_value_nor_once_its_dollars_are_doubled() {
    refit_mangle::text(&["$(A)/$$(A) $(B) $", "$($(A))"], |text| {
        let value_of = |name: &str| (name == "A").then(|| text.to_owned());
        assert_eq!(expand("$(A)", value_of), text);
        assert_eq!(expand(&text.replace('$', "$$"), value_of), text);
        assert!(text.contains('$') || expand(text, value_of) == text);
    });
}

#[test]
fn a_mangled_spec_is_refused_or_reaches_a_node_with_its_hash() {
    let window = json!({"start": "22:00", "end": "04:00", "timeZone": "Europe/Berlin"});
    let pool = json!({"key": "pool", "operator": "In", "values": ["a"]});
    let samples = [
        json!({"artifacts": artifacts(), "files": [
            {"path": "/opt/a", "from": {"artifact": "a", "member": "./bin/a"}, "mode": 493},
            {"path": "/etc/a", "from": {"secret": "s", "key": "token"}},
        ]}),
        json!({"edits": setting(json!([0.123456789012345, 1e21, -7, {"b": "é"}]))}),
        json!({"sysctls": {"net.a/b.c": 1}, "nodeLabels": {"a.example/b": "c"}}),
        json!({"nodeSelector": {"matchExpressions": [pool]}, "rollout": {"windows": [window]}}),
        json!({"variants": [{"when": {"kernel": ">=5"}, "hooks": {"validate": {"command": ["a"]}}}]}),
    ];
    let samples = samples.map(|mut spec| {
        spec["version"] = json!("1");
        spec.to_string()
    });
    let sources = sources("token", b"t");
    refit_mangle::text(&samples, |text| {
        let Ok(spec) = serde_json::from_str(text) else { return };
        let Ok(Resolved { content, .. }) = resolve(&spec, &sources) else {
            return assert!(!samples.iter().any(|sample| sample == text));
        };
        let received: Content = serde_json::from_str(&json!(content).to_string()).unwrap();
        assert_eq!(received.hash(), content.hash());
        let mut paths = content.files.iter().map(|file| &file.path);
        assert!(
            paths.all(|path| path[1..].split('/').all(|part| !["", ".", ".."].contains(&part)))
        );
    });
}

#[test]
fn a_mangled_docker_config_gives_no_login_to_another_host() {
    let spec = json!({"version": "1", "artifacts": artifacts()});
    let config = r#"{"auths": {"https://a.example:5000/v2/": {"auth": "YTpi"}, "b.example": {"auth": "YTpi"}}}"#;
    refit_mangle::bytes(&[config], |config| {
        let Ok(resolved) = resolve(&spec, &sources(".dockerconfigjson", config)) else { return };
        let hosts = resolved.secrets.access.values().flat_map(|access| access.logins.keys());
        assert_eq!(hosts.collect::<Vec<_>>(), ["a.example:5000"]);
    });
}

#[test]
fn what_would_not_reach_a_host_as_it_is_names_its_field() {
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let env = json!([{"name": "A", "value": "a\0b"}]);
    let named_often: Vec<_> = (0..256)
        .map(|i| json!({"path": format!("/{i}"), "from": {"configMap": "s", "key": "k"}}))
        .collect();
    for (field, value, start, cause) in [
        ("version", json!("1\0"), "version:", "NUL"),
        ("files", json!([{"path": "/a", "link": "b\0"}]), "files[0].link:", "NUL"),
        (
            "services",
            json!([{"name": "a", "command": ["a"], "env": env}]),
            "services[0].env",
            "NUL",
        ),
        ("edits", setting(json!({"\0": 1})), r"edits[0].set[0].value.\0:", "NUL in its name"),
        ("edits", setting(deep), "edits[0].set[0].value[0]", "nested more than 40 deep"),
        ("edits", setting(json!(1.0715660391465826e-75)), "edits[0].set[0].value:", "round it"),
        // The second copy ends it, and not the last.
        ("files", json!(named_often), "files:", "at least 1200000 bytes, and the limit is 1048576"),
        ("files", json!([{"path": "/a", "from": {"secret": "s", "key": "k"}}]), "files:", "524288"),
    ] {
        let mut spec = json!({"version": "1", "files": [{"path": "/a", "content": "\0"}]});
        spec[field] = value;
        let told = resolve(&spec, &sources("k", &[b'x'; 600_000])).unwrap_err().to_string();
        assert!(told.starts_with(&format!("spec.{start}")) && told.contains(cause), "{told}");
    }
}

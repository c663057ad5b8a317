//! `import`: turns OpenShift's MachineConfigs into releases.

mod ignition;

use anyhow::{Context, Result, ensure};
use kube::Resource;
use refit_api::PluginRelease;
use serde_json::{Value, json};

use self::ignition::{Parts, each};
use crate::{draft::Draft, manifest::Document, output};

const ROLE: &str = "machineconfiguration.openshift.io/role";

pub(crate) fn run(documents: &[Document]) -> Result<Draft> {
    let mut drafts = Vec::new();
    for document in documents {
        let name = format!("{}: {}", document.file, document.name());
        if document.object["kind"] != "MachineConfig" {
            output::note(&format!("{name} is left out, since it is no MachineConfig"));
            continue;
        }
        let converted = convert(&document.object);
        let leave_out =
            |error: &_| output::note(&format!("{name} is left out: {}", output::causes(error)));
        let Ok((draft, losses)) = converted.inspect_err(leave_out) else { continue };
        losses.iter().for_each(|it| output::note(&format!("{name}: not carried over: {it}")));
        drafts.push(draft);
    }
    ensure!(!drafts.is_empty(), "found no MachineConfig to carry over");
    Ok(Draft::join(drafts))
}

/// Returns the release, and a list of what could not be carried over.
fn convert(config: &Value) -> Result<(Draft, Vec<String>)> {
    let (mut theirs, metadata) = (config["spec"].clone(), &config["metadata"]);
    let mut parts = Parts::of(&theirs["config"]);
    if theirs["kernelType"] == "default" {
        theirs["kernelType"] = Value::Null;
    }
    parts.lose_all_but(&theirs, "spec", &["config", "kernelArguments"]);
    let Parts { artifacts, files, units, mut losses } = parts;
    let arguments = each(&theirs["kernelArguments"]).filter_map(Value::as_str);
    let (quoted, plain): (Vec<_>, Vec<_>) = arguments.partition(|it| it.contains(['"', '\'']));
    losses.extend(quoted.iter().map(|it| format!("the kernel argument {it}, which has quotes")));
    let arguments = plain.into_iter().flat_map(str::split_whitespace).map(Into::into).collect();
    ensure!(
        [&files, &units, &arguments].iter().any(|it| !it.is_empty()),
        "nothing in it can be carried over: {}",
        losses.join("; ")
    );

    let role = metadata["labels"][ROLE].as_str();
    let role =
        role.with_context(|| format!("it has no label {ROLE}, to say which nodes get it"))?;
    let selector =
        json!([{"key": format!("node-role.kubernetes.io/{role}"), "operator": "Exists"}]);
    let mut spec =
        vec![("version", json!("1")), ("nodeSelector", json!({"matchExpressions": selector}))];
    let lists =
        [("artifacts", artifacts), ("files", files), ("units", units), ("kernelArgs", arguments)];
    spec.extend(lists.into_iter().filter(|it| !it.1.is_empty()).map(|it| (it.0, it.1.into())));
    // The Machine Config Operator also reboots one node at a time.
    spec.extend([("disruption", json!("Reboot")), ("rollout", json!({"maxUnavailable": 1}))]);

    let mut lines = Vec::from_iter(
        losses
            .iter()
            .map(|it| format!("# Not carried over: {}", it.replace(char::is_control, " "))),
    );
    lines.push(format!("apiVersion: {}\nkind: PluginRelease", PluginRelease::api_version(&())));
    lines.push(format!("metadata:\n  name: {}\nspec:", metadata["name"]));
    for (field, value) in spec {
        lines.extend(
            output::yaml(&json!({field: value}))?
                .split_terminator('\n')
                .map(|it| format!("  {it}")),
        );
    }
    Ok((Draft::checked(lines.join("\n"))?, losses))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn machine_config(spec: Value) -> Value {
        json!({"metadata": {"name": "99-worker-a", "labels": {ROLE: "worker"}}, "spec": spec})
    }

    #[test]
    fn files_units_and_arguments_are_carried_over_and_the_rest_is_named() {
        let text = "\ta $(ARCH) \r\n\n  \u{1b}é\n\n";
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        std::io::Write::write_all(&mut packed, text.as_bytes()).unwrap();
        let packed = format!("data:;base64,{}", BASE64_STANDARD.encode(packed.finish().unwrap()));
        let hash = json!({"hash": format!("sha256-{}", "0".repeat(64))});
        let files = json!([
            {"path": "/a", "mode": 420, "contents": {"source": "data:,a%20b%0A"}, "group": {"id": 5}},
            {"path": "/b", "contents": {"source": packed, "compression": "gzip"}},
            {"path": "/c", "contents": {"source": "https://example.com/c", "verification": hash}},
            {"path": "/d", "contents": {"source": "data:;base64,/w=="}},
        ]);
        let units = json!([
            {"name": "a.service", "enabled": true, "contents": "[Unit]\n\tA=b \n\n"},
            {"name": "b.service", "mask": true, "dropins": [{"name": "1.conf", "contents": "b"}]},
        ]);
        let config = json!({
            "ignition": {"version": "3.2.0", "timeouts": {}},
            "passwd": {"users": [{"name": "core"}]},
            "storage": {"files": files},
            "systemd": {"units": units},
        });
        let spec = json!({"config": config, "kernelArguments": ["a b=1"], "fips": false, "kernelType": "realtime"});
        let (draft, losses) = convert(&machine_config(spec)).unwrap();
        let spec = &draft.manifest["spec"];
        let files = json!([
            {"path": "/a", "mode": "0644", "owner": "root:5", "content": "a b\n"},
            {"path": "/b", "content": text},
            {"path": "/c", "from": {"artifact": "file-1"}},
            {"path": "/etc/systemd/system/a.service", "content": "[Unit]\n\tA=b \n\n"},
            {"path": "/etc/systemd/system/b.service.d/1.conf", "content": "b"},
        ]);
        assert_eq!((&spec["files"], &spec["kernelArgs"]), (&files, &json!(["a", "b=1"])));
        assert_eq!(
            (&spec["units"][0]["state"], &spec["units"][1]["state"]),
            (&json!("Enabled"), &json!("Masked"))
        );
        assert_eq!(
            losses,
            [
                "config.passwd",
                "the file \"/d\": it is binary; put it into a ConfigMap",
                "spec.kernelType"
            ]
        );
        assert!(draft.text.starts_with("# Not carried over: config.passwd\n"));

        let refusal = convert(&machine_config(json!({"extensions": ["usbguard"]}))).err().unwrap();
        assert!(refusal.to_string().ends_with("carried over: spec.extensions"), "{refusal}");
    }
}

//! Runs the product until it has stored one of everything, kills it, and keeps what is left.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use refit_api::{Phase, TaskPhase};
use serde_json::{Value, json};

use super::folder::{BUSY, FLEET, IDLE, ORIGINALS, PENDING, RESOURCES, Samples};
use super::{disguise, packets};
use crate::archive::{gzip, tar_gz};
use crate::inventory::inventories_are_settled;
use crate::kubectl::NAMESPACE;
use crate::local::{Fleet, Node, Spec};
use crate::origin::{Origin, Published};
use crate::paths::{repo, text};

/// Writes this version's samples, in place of any that it has.
pub async fn take() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes(FLEET, 2).await?;
    store_everything(&fleet).await?;
    fleet.operators[0].process.kill();
    fleet.nodes.iter_mut().for_each(|node| node.sidecar.process.kill());

    let samples = Samples::current();
    fs::create_dir_all(&samples.0)?;
    for resource in RESOURCES {
        let json = format!("{:#}\n", objects(&fleet, resource)?);
        fs::write(samples.0.join(format!("{resource}.json")), portable(json.as_bytes())?)?;
    }
    for node in &fleet.nodes {
        fs::write(samples.disk_path(&node.name), gzip(portable(&disk(node)?)?)?)?;
    }
    let lines: String = packets::sent()?.iter().map(|it| hex::encode(it) + "\n").collect();
    Ok(fs::write(samples.packets_path(), lines)?)
}

async fn store_everything(fleet: &Fleet) -> Result<()> {
    for node in &fleet.nodes {
        ORIGINALS.iter().try_for_each(|(path, content)| node.write(path, content))?;
    }
    let kubectl = fleet.kubectl();
    let create = |what: &str| {
        kubectl.run(["create", "--namespace", NAMESPACE].into_iter().chain(what.split(' ')))
    };
    create("secret generic sample --from-literal=token=not-a-secret")?;
    create("configmap sample --from-literal=rules=none")?;
    let origin = Origin::loopback()?;
    let tool = origin.publish("/tool.tar.gz", tar_gz(&[("top/tool", 0o755, b"a program\n")])?);
    for version in ["1", "2"] {
        fleet.roll_out(&everything(version, &tool)).await?;
    }

    let on_busy = |path, version| {
        Spec::version(version).with(json!({
            "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": BUSY}},
            "files": [{"path": path, "content": version}],
        }))
    };
    let (broken, pending) = (fleet.other_release("broken"), fleet.other_release("pending"));
    broken.apply(on_busy("/etc/broken", "1").broken()).await?;
    broken.reaches(Phase::Halted).await?;
    pending.roll_out(on_busy(PENDING.1, "1")).await?;
    fleet
        .until("inventories settle", async || inventories_are_settled(&fleet.client).await)
        .await?;
    pending.apply(on_busy(PENDING.1, "2").gated()).await?;
    let applied = async || fleet.node(BUSY)?.read(PENDING.1).filter(|it| it == "2").context("no");
    fleet.until("the change is applied", applied).await?;

    let last = fleet.submit(&fleet.verify_task("verify", IDLE)).await?;
    let last = fleet.task_reaches(&last, TaskPhase::Succeeded).await?;
    let end = last.status.and_then(|it| it.finished_at).context("it has ended")?.as_millisecond();
    let audited = async || {
        let data = kubectl.get::<ConfigMap>("refit-audit")?.data.unwrap_or_default();
        ensure!(data.values().any(|cursor| cursor.contains(&end.to_string())), "it is {data:?}");
        Ok(())
    };
    fleet.until("the audit cursor has reached the last task", audited).await
}

/// Every field of a revision. What a local node cannot run is in a variant that it does not match.
fn everything(version: &str, tool: &Published) -> Spec {
    let env = json!([{"name": "NODE", "value": "$(NODE_NAME)"}]);
    let hook = json!({"command": ["true"], "env": env, "timeout": "30s"});
    let set = json!([
        {"key": ["limits", "files"], "value": 4096},
        {"key": ["plugins"], "match": {"name": "tool"}, "value": {"name": "tool", "share": 0.5}},
    ]);
    Spec::version(version).with(json!({
        "artifacts": [{
            "name": "tool",
            "stripComponents": 1,
            "auth": {"secret": "sample"},
            "sources": [
                {"urls": [tool.url], "digest": tool.digest},
                {"arch": "s390x", "urls": [tool.url], "digest": tool.digest},
            ],
        }],
        "files": [
            {"path": ORIGINALS[0].0, "content": version, "mode": "0640"},
            {"path": "/opt/tool/tool", "from": {"artifact": "tool", "member": "tool"}},
            {"path": "/opt/tool/link", "link": "tool"},
            {"path": "/opt/tool/rules", "from": {"configMap": "sample", "key": "rules"}},
            {"path": "/opt/tool/token", "from": {"secret": "sample", "key": "token"}},
        ],
        "edits": [{"path": ORIGINALS[1].0, "format": "toml", "set": set}],
        "hooks": {"validate": hook, "afterApply": hook, "beforeRemove": hook},
        "services": [{"name": "tool", "command": ["sleep", "inf"], "env": env}],
        "health": {"checks": [{"exec": {"command": ["true"]}}], "stableFor": "0s"},
        "collector": {"command": ["echo", "{\"cards\": 2}"]},
        "nodeLabels": {"example.com/tool": "true"},
        "variants": [variant(tool)],
    }))
}

fn variant(tool: &Published) -> Value {
    json!({
        "when": {
            "os": ["other"], "osVersion": ">=1", "kernel": ">=5.4",
            "runtime": "containerd", "runtimeVersion": ">=2", "labels": {"example.com/pool": "a"},
        },
        "artifacts": [{"name": "image", "image": format!("example.com/tool:1@{}", tool.digest)}],
        "files": [
            {"path": "/etc/tool", "content": "$(LABEL:example.com/pool)", "expand": true, "owner": "nobody:nogroup"},
            {"path": "/opt/tool/tool", "from": {"artifact": "image", "member": "tool"}},
        ],
        "edits": [{"path": "/etc/tool.d/*.yaml", "format": "yaml", "mustExist": true, "expand": true, "set": [
            {"key": ["mode"], "literal": "0644"},
            {"key": ["hosts"], "add": "$(NODE_NAME)"},
        ]}, {"path": "/etc/tool.env", "format": "env", "set": [
            {"key": ["ARGUMENTS"], "flags": ["--level=2"]},
        ]}],
        "containerd": {
            "runtimes": {"tool": {"runtime_type": "io.containerd.tool.v1"}},
            "registries": {"example.com": {"mirrors": ["https://mirror.example.com"], "ca": "/etc/tool.crt"}},
            "set": [{"plugin": "io.containerd.cri.v1.images", "key": ["snapshotter"], "value": "tool"}],
        },
        "sysfs": {"kernel/mm/transparent_hugepage/enabled": "never"},
        "kernelArgs": ["quiet"],
        "modules": {"load": ["tool"], "block": ["floppy"]},
        "packages": [{"name": "tool", "names": {"rhel": "tool-utils"}, "version": "1.0", "allowIrreversible": true}],
        "units": [{"name": "other.service", "state": "Masked"}],
        "sysctls": {"net.core.somaxconn": 4096},
        "restart": ["containerd.service"],
        "disruption": "Reboot",
        "services": [{
            "name": "tool", "command": ["/opt/tool/tool"], "user": "nobody",
            "limits": {"memory": "256Mi", "cpu": "500m", "openFiles": 1024},
        }],
        "health": {"checks": [
            {"httpGet": {"host": "localhost", "port": 80, "path": "/up", "contains": "yes"}},
            {"tcpSocket": {"host": "localhost", "port": 81}},
            {"unit": {"name": "containerd.service"}},
        ]},
    })
}

/// A resource's objects as etcd holds them, without those that Helm made.
fn objects(fleet: &Fleet, resource: &str) -> Result<Value> {
    let not_helms = "--selector=owner!=helm,app.kubernetes.io/managed-by!=Helm";
    let list = fleet.kubectl().run([
        "get",
        resource,
        "--namespace",
        NAMESPACE,
        not_helms,
        "--output=json",
    ])?;
    let mut items = serde_json::from_str::<Value>(&list)?["items"].take();
    for item in items.as_array_mut().context("a list has items")? {
        item["metadata"].as_object_mut().context("it has metadata")?.remove("resourceVersion");
        disguise::object(item)?;
    }
    Ok(items)
}

fn disk(node: &Node) -> Result<Vec<u8>> {
    disguise::state_folder(node)?;
    let mut archive = tar::Builder::new(Vec::new());
    archive.follow_symlinks(false);
    archive.append_dir_all("root", &node.root)?;
    archive.append_dir_all("state", &node.state)?;
    Ok(archive.into_inner()?)
}

/// Refuses a sample that contains the path of this checkout, since it would load nowhere else.
fn portable(bytes: &[u8]) -> Result<&[u8]> {
    let checkout = text(repo());
    let content = String::from_utf8_lossy(bytes);
    if let Some(piece) = content.split(['\0', '{']).find(|it| it.contains(&checkout)) {
        bail!("a sample names {checkout}, in: {piece}");
    }
    Ok(bytes)
}

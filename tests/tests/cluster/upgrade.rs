//! Today's programs on what each version has stored, and beside what a newer one may store.

use anyhow::{Context, Result, ensure};
use json_patch::PatchOperation;
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use refit_api::{
    Content, INVENTORY_LABEL, Mirrors, NodeCapability, Phase, PluginRelease, RELEASE_LABEL, Reason,
    Secrets, SyncTask, TaskPhase,
};
use refit_inventory::Snapshot;
use refit_protocol::verify_receipt;
use refit_testbed::local::{Fleet, GATE, Launch, Node, Spec};
use refit_testbed::samples::{BUSY, FLEET, IDLE, ORIGINALS, PENDING, Samples, packets};
use refit_testbed::upgrade::untouched::{no_change_is_made, stamps};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Parses a stored value, and asserts that writing it back loses nothing.
fn assert_whole<T: Serialize + DeserializeOwned>(stored: &Value) -> Result<T> {
    let value: T = T::deserialize(stored)?;
    assert_kept(stored, &json!(value));
    Ok(value)
}

fn assert_kept(before: &Value, after: &Value) {
    let mut losses = json_patch::diff(before, after).0;
    losses.retain(|change| match change {
        PatchOperation::Add(_) => false,
        // A field that takes a number or a string holds either as text.
        PatchOperation::Replace(it) => {
            before.pointer(it.path.as_str()).map(Value::to_string).as_deref() != it.value.as_str()
        }
        _ => true,
    });
    assert_eq!(losses, []);
}

fn whole_objects<K: Serialize + DeserializeOwned>(from: &Samples, name: &str) -> Result<Vec<K>> {
    let objects = from.objects::<Value>(name)?;
    ensure!(!objects.is_empty(), "{from:?} has no {name}");
    objects.iter().map(assert_whole).collect()
}

#[test]
fn stored_objects_load_whole_and_their_receipts_still_verify() -> Result<()> {
    for samples in Samples::all()? {
        whole_objects::<PluginRelease>(&samples, "pluginreleases")?;
        let nodes = whole_objects::<NodeCapability>(&samples, "nodecapabilities")?;
        for task in whole_objects::<SyncTask>(&samples, "synctasks")? {
            let node = nodes.iter().find(|node| node.name_any() == *task.spec.node_name);
            if task.phase().is_final() {
                assert_eq!(verify_receipt(&task, node.context("a task has a node")?), Ok(()));
            }
        }

        let mut secrets = samples.objects::<Secret>("secrets")?;
        secrets.retain(|it| it.labels().contains_key(RELEASE_LABEL));
        assert!(!secrets.is_empty());
        for data in secrets.into_iter().map(|secret| secret.data.unwrap_or_default()) {
            assert_whole::<Vec<Mirrors>>(&serde_json::from_slice(&data["mirrors"].0)?)?;
            assert_whole::<Secrets>(&serde_json::from_slice(&data["secrets"].0)?)?;
        }

        let mut maps = samples.objects::<ConfigMap>("configmaps")?;
        maps.retain(|it| it.labels().contains_key(INVENTORY_LABEL));
        // A snapshot loads only if what was read of it has the hash that was stored.
        assert_eq!(maps.iter().map(Snapshot::try_from).collect::<Result<Vec<_>, _>>()?.len(), 2);
    }
    Ok(())
}

#[test]
fn a_stored_revision_keeps_its_hash() -> Result<()> {
    for samples in Samples::all()? {
        let mut references = Vec::new();
        for stored in whole_objects::<ControllerRevision>(&samples, "controllerrevisions")? {
            let content: Content = assert_whole(&stored.data.as_ref().context("it has data")?.0)?;
            let reference = content.reference(&stored.labels()[RELEASE_LABEL].as_str().into());
            assert_eq!(*reference.name, stored.name_any());
            references.push(reference);
        }
        let tasks = samples.objects::<SyncTask>("synctasks")?;
        let named = Vec::from_iter(tasks.into_iter().filter_map(|task| task.spec.revision));
        assert!(named.iter().any(|it| references.contains(it)));
        for named in named {
            assert!(references.iter().all(|it| it.name != named.name || *it == named), "{named:?}");
        }
    }
    Ok(())
}

/// The host crate checks the rest of the state folder, whose types are its own.
#[test]
fn a_nodes_record_of_its_tasks_loads_whole() -> Result<()> {
    for samples in Samples::all()? {
        let mut disk = samples.disk(BUSY)?;
        let mut entries = disk.entries()?.flatten();
        let file = entries.find(|it| *it.path_bytes() == *b"state/tasks.json");
        assert_whole::<refit_tasks::Record>(&serde_json::from_reader(file.context("no file")?)?)?;
    }
    Ok(())
}

#[test]
fn recorded_packets_mean_what_they_did() -> Result<()> {
    let expected = packets::heard(&packets::sent()?)?;
    assert_eq!(expected.iter().flatten().filter(|it| it.rider.is_some()).count(), 3);
    for samples in Samples::all()? {
        assert_eq!(packets::heard(&samples.packets()?)?, expected, "{samples:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_upgrade_reinstalls_nothing_and_finishes_what_was_begun() -> Result<()> {
    for samples in Samples::all()? {
        let mut fleet = Fleet::private(FLEET).await?;
        samples.restore(&fleet)?;
        fleet.kubectl().install_chart(&["image.tag=next"])?;
        the_crds_prune_nothing(&fleet, &samples).await?;
        let idle_root = fleet.plane().dir().join("nodes").join(IDLE).join("root");
        let untouched = stamps(idle_root.clone())?;

        fleet.add_named_nodes(&[IDLE.into(), BUSY.into()], &Launch::without_inventory()).await?;
        fleet.add_operator(&Launch::default()).await?;
        the_open_task_ends_and_no_other_is_made(&fleet, &samples).await?;
        assert_eq!(stamps(idle_root)?, untouched);
        the_operator_goes_on_where_it_was(&fleet, &samples).await?;

        fleet.delete_release().await?;
        fleet.nodes.iter().for_each(assert_originals_are_back);
    }
    Ok(())
}

async fn the_crds_prune_nothing(fleet: &Fleet, samples: &Samples) -> Result<()> {
    for resource in ["pluginreleases", "nodecapabilities", "synctasks"] {
        let stored = json!(samples.objects::<Value>(resource)?);
        let list = fleet.kubectl().run(["get", resource, "--output=json"])?;
        assert_kept(&stored, &serde_json::from_str::<Value>(&list)?["items"]);
    }
    Ok(())
}

async fn the_open_task_ends_and_no_other_is_made(fleet: &Fleet, samples: &Samples) -> Result<()> {
    let stored = samples.objects::<SyncTask>("synctasks")?;
    let open = stored.iter().find(|it| it.phase() == TaskPhase::Running).context("none is open")?;
    let busy = fleet.node(BUSY)?;
    busy.write(GATE, "")?;
    fleet.task_reaches(open, TaskPhase::Succeeded).await?;
    fleet.other_release("pending").reaches(Phase::Healthy).await?;
    assert_eq!(busy.read(PENDING.1).as_deref(), Some("2"));
    no_change_is_made(fleet, &stored).await
}

/// The operator keeps the same revisions, breakers and key, and repeats no audit record.
async fn the_operator_goes_on_where_it_was(fleet: &Fleet, samples: &Samples) -> Result<()> {
    let verdict = |it: PluginRelease| it.status.map(|it| (it.revision, it.breaker.is_open()));
    for before in samples.objects::<PluginRelease>("pluginreleases")? {
        let after = fleet.api::<PluginRelease>().get(&before.name_any()).await?;
        assert_eq!(verdict(after), verdict(before));
    }
    for before in samples.objects::<NodeCapability>("nodecapabilities")? {
        let after = fleet.api::<NodeCapability>().get(&before.name_any()).await?.spec;
        assert!(after.epoch > before.spec.epoch);
        assert_eq!(after.operator_keys, before.spec.operator_keys);
        assert_eq!(after.identity, before.spec.identity);
    }
    fleet.audited(json!({"plugin": PENDING.0, "receipt": "Verified"})).await?;
    let mut finished = samples.objects::<SyncTask>("synctasks")?;
    finished.retain(|task| task.phase().is_final());
    for record in fleet.audit_records()? {
        assert!(finished.iter().all(|task| record["task"] != *task.id()), "{record}");
    }
    Ok(())
}

fn assert_originals_are_back(node: &Node) {
    for (path, content) in ORIGINALS {
        assert_eq!(node.read(path).as_deref(), Some(content));
    }
    assert!(!node.path("/opt").exists());
}

#[tokio::test]
async fn a_sidecar_skips_a_revision_that_it_cannot_read_whole() -> Result<()> {
    let fleet = Fleet::shared("mixed", 1).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("2").with(json!({"suspend": true}))).await?;
    let name = fleet.revision().await?;
    let stored = async || fleet.kubectl().get::<ControllerRevision>(&name);
    let mut newer = json!(fleet.until("the revision is stored", stored).await?);
    newer["data"]["files"][0]["acl"] = json!("user:nobody:r");
    newer["metadata"]["resourceVersion"].take();
    fleet.plane().put_in_etcd("controllerrevisions", &newer)?;

    fleet.apply(&Spec::version("2")).await?;
    let status = fleet.fails_with(Reason::Unsupported, "needs a newer sidecar").await?;
    assert!(status.failures[0].message.contains("acl") && !status.breaker.is_open());
    assert_eq!(fleet.hosts_with("1").len(), 1);
    let reported = fleet.node_status("mixed-1").await?.sidecar_version;
    assert_eq!(reported.as_deref(), Some(env!("CARGO_PKG_VERSION")));
    Ok(())
}

//! Identity, keys and secrets, and what becomes of a dispatch or a receipt that is not genuine.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use refit_api::{
    Digest, Dispatch, Flaw, NodeCapability, OPERATOR_SECRET, Phase, Rejection, SyncTask, TaskPhase,
};
use refit_protocol::{NodeKey, OperatorKey};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{Fleet, Launch, Spec};
use serde_json::json;

async fn record(fleet: &Fleet, node: &str) -> Result<NodeCapability> {
    Ok(fleet.api().get(node).await?)
}

/// Writes a node's inbox with the operator's account, and waits until the node rejects the entry.
async fn forge_dispatch(fleet: &Fleet, node: &str, dispatch: &Dispatch, flaw: Flaw) -> Result<()> {
    let records = Api::<NodeCapability>::all(fleet.operator()?.kubectl().client().await?);
    let patch = Patch::Merge(json!({"spec": {"inbox": [dispatch]}}));
    records.patch(node, &PatchParams::default(), &patch).await?;
    fleet
        .until(&format!("{node} rejects it as {flaw:?}"), async || {
            let rejections = fleet.node_status(node).await?.rejections;
            let is_it = |it: &Rejection| it.task == dispatch.task && it.flaw == flaw;
            ensure!(rejections.iter().any(is_it), "it has {rejections:?}");
            Ok(())
        })
        .await
}

/// Waits for all three signs of a security event: the audit record, the metric and the Event.
async fn security_event(fleet: &Fleet, task: &str, subject: &str, flaw: Flaw) -> Result<()> {
    let reason = format!("{flaw:?}");
    let record = json!({"kind": "Security", "task": task, "subject": subject, "reason": reason});
    fleet.audited(record).await?;
    fleet
        .until("the metric counts it, and an Event tells it", async || {
            let labels = [("reason", &*reason)];
            ensure!(fleet.operator()?.metric("refit_security_events_total", &labels).await? > 0.0);
            let selector = format!("--field-selector=type=Warning,reason={reason}");
            ensure!(fleet.kubectl().run(["get", "events", "-A", &selector])?.contains(task));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_node_that_registers_twice_keeps_its_uuid_and_old_requests_are_rejected() -> Result<()> {
    let (mut fleet, node) = (Fleet::shared("rejoin", 0).await?, "rejoin-1");
    fleet.add_nodes(1, &Launch::without_inventory()).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    let before = record(&fleet, node).await?.spec;
    let old_session =
        Api::<NodeCapability>::all(fleet.node(node)?.sidecar.kubectl().client().await?);
    fleet.roll_out(&Spec::version("2")).await?;

    forge_dispatch(&fleet, node, &before.inbox[0], Flaw::BadNonce).await?;
    security_event(&fleet, &before.inbox[0].task, "Dispatch", Flaw::BadNonce).await?;

    fleet.delete_node(node).await?;
    fleet.add_named_nodes(&[node.into()], &Launch::without_inventory()).await?;
    let refused = async || match old_session.get(node).await {
        Err(kube::Error::Api(status)) if status.code == 401 => Ok(()),
        answer => bail!("it gets {:?}", answer.map(drop)),
    };
    fleet.until("the token of the first registration is refused", refused).await?;
    fleet.reaches(Phase::Healthy).await?;
    let after = record(&fleet, node).await?.spec;
    assert_eq!((after.system_uuid, after.identity), (before.system_uuid, before.identity));
    assert_eq!(fleet.hosts_with("2"), [node]);
    Ok(())
}

#[tokio::test]
async fn a_bad_hash_or_signature_and_unsupported_work_are_refused_and_audited() -> Result<()> {
    let (mut fleet, node) = (Fleet::private("forged").await?, "forged-1");
    fleet.add_operator(&Launch::default()).await?;
    fleet.add_nodes(1, &Launch::without_inventory()).await?;

    // A running operator would put the inbox right before the node had looked.
    fleet.operators[0].process.stop()?;
    let spec = record(&fleet, node).await?.spec;
    let stored = fleet.kubectl().get::<Secret>(OPERATOR_SECRET)?.data.unwrap_or_default();
    let genuine = OperatorKey::from_bytes(&stored["key"].0)?;
    let task = fleet.submit(&fleet.verify_task("dispatch", node)).await?;
    let dispatch = Dispatch::new(&task, spec.epoch, Timestamp::now());
    let altered = Dispatch { payload_hash: Digest::sha256(b"another spec"), ..dispatch.clone() };
    for (key, dispatch, flaw) in [
        (&OperatorKey::generate(), dispatch, Flaw::BadSignature),
        (&genuine, altered, Flaw::BadHash),
    ] {
        forge_dispatch(&fleet, node, &key.sign_dispatch(&spec.system_uuid, dispatch), flaw).await?;
    }
    assert_eq!(fleet.api::<SyncTask>().get(&task.id()).await?.phase(), TaskPhase::Pending);

    let mut answered = fleet.submit(&fleet.verify_task("receipt", node)).await?;
    let status = answered.status.get_or_insert_default();
    (status.phase, status.finished_at) = (TaskPhase::Succeeded, Some(Timestamp::now()));
    NodeKey::generate().sign_receipt(&spec.system_uuid, &mut answered);
    let as_node = Api::<SyncTask>::all(fleet.node(node)?.sidecar.kubectl().client().await?);
    let patch = Patch::Merge(json!({"status": answered.status}));
    as_node.patch_status(&answered.id(), &PatchParams::default(), &patch).await?;

    fleet.operators[0].process.restart()?;
    security_event(&fleet, &task.id(), "Dispatch", Flaw::BadSignature).await?;
    security_event(&fleet, &task.id(), "Dispatch", Flaw::BadHash).await?;
    security_event(&fleet, &answered.id(), "Receipt", Flaw::BadSignature).await?;
    fleet.audited(json!({"kind": "Task", "task": answered.id(), "receipt": "Invalid"})).await?;
    fleet.task_reaches(&task, TaskPhase::Succeeded).await?;

    fleet.apply(&Spec::version("1").with(json!({"requires": {"capabilities": ["Root"]}}))).await?;
    let skipped = fleet.audited(json!({"kind": "Unsupported", "node": node})).await?;
    assert!(skipped["message"].as_str().is_some_and(|why| why.contains("Root")), "{skipped}");
    assert!(fleet.history().await?.tasks().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_operators_key_is_rotated_in_mid_rollout_with_no_failure() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes("rotation", 3).await?;
    fleet.apply(&Spec::version("1").gated()).await?;
    let canary = fleet.node_installing("1").await?;
    let old = record(&fleet, &canary).await?.spec.operator_keys;

    fleet.kubectl().run([
        "annotate",
        "-n",
        NAMESPACE,
        "secret",
        OPERATOR_SECRET,
        "refit.dev/rotate=now",
    ])?;
    let rotated = async || {
        let keys = record(&fleet, &canary).await?.spec.operator_keys;
        keys.into_iter().find(|key| !old.contains(key)).context("it has only the old one")
    };
    let new = fleet.until("the canary is told the new key", rotated).await?;
    fleet.audited(json!({"kind": "OperatorKey", "key": new})).await?;

    // Its task was dispatched under a key that it no longer trusts.
    fleet.node_mut(&canary)?.sidecar.process.restart()?;
    fleet.open_gates()?;
    let status = fleet.status_shows("all have it", |status| status.nodes.updated == 3).await?;
    assert_eq!(status.failures, []);
    assert_eq!(fleet.history().await?.tasks().len(), 3);
    for node in &fleet.nodes {
        assert_eq!(fleet.node_status(&node.name).await?.rejections, []);
    }
    Ok(())
}

#[tokio::test]
async fn a_reimaged_node_keeps_its_uuid_is_installed_again_and_its_key_is_audited() -> Result<()> {
    let (mut fleet, name) = (Fleet::shared("reimaged", 1).await?, "reimaged-1");
    fleet.roll_out(&Spec::version("1")).await?;
    let before = record(&fleet, name).await?;
    let old_key = before.status.and_then(|status| status.public_key);

    let node = fleet.node_mut(name)?;
    node.sidecar.process.kill();
    for folder in [&node.root, &node.state] {
        fs::remove_dir_all(folder)?;
    }
    node.sidecar.process.restart()?;

    let rebound = fleet.audited(json!({"kind": "NodeKey", "node": name, "previousKey": old_key}));
    assert_eq!(rebound.await?["systemUUID"], before.spec.system_uuid);
    let reinstalled = async || {
        let history = fleet.history().await?;
        let last = history.tasks().pop().context("it has no task")?;
        let receipt = last.receipt().context("it has no receipt")?;
        ensure!(history.tasks().len() == 2 && !receipt.duplicate && receipt.before.is_none());
        Ok(last.id())
    };
    let task = fleet.until("a second task has installed it", reinstalled).await?;
    fleet.audited(json!({"kind": "Task", "task": task, "receipt": "Verified"})).await?;
    assert_eq!(fleet.reaches(Phase::Healthy).await?.failures, []);
    assert_eq!(fleet.hosts_with("1"), [name]);
    assert_eq!(fleet.node_status(name).await?.rejections, []);
    Ok(())
}

#[tokio::test]
async fn a_secret_reaches_the_host_and_shows_nowhere_else() -> Result<()> {
    const PASSWORD: &str = "correct-horse-battery-staple";
    let fleet = Fleet::shared("hushed", 1).await?;
    let (kubectl, node) = (fleet.kubectl(), &fleet.nodes[0]);
    let literal = format!("--from-literal=password={PASSWORD}");
    kubectl.run(["create", "-n", NAMESPACE, "secret", "generic", &fleet.name, &literal])?;
    let file = json!({"path": "/etc/password", "from": {"secret": fleet.name, "key": "password"}});
    fleet.roll_out(&Spec::version("1").with(json!({"files": [file]}))).await?;
    assert_eq!(node.read("/etc/password").as_deref(), Some(PASSWORD));

    // Drift is the likeliest way for a file's content to get into a message.
    node.write("/etc/password", &format!("{PASSWORD}!"))?;
    let task = fleet.submit(&fleet.verify_task("check", &node.name)).await?;
    fleet.audited(json!({"kind": "Task", "task": task.id(), "result": "Succeeded"})).await?;
    assert_eq!(node.read("/etc/password").as_deref(), Some(PASSWORD));

    let kinds = "refit,controllerrevisions,events,configmaps";
    let mut places = vec![
        kubectl.run(["get", kinds, "--all-namespaces", "--output=json"])?,
        fs::read_to_string(node.state.join("tasks.json"))?,
    ];
    assert!(places[0].contains("/etc/password") && places[0].contains("\"sealed\""));
    for server in [fleet.operator()?, &node.sidecar] {
        places.extend([fs::read_to_string(server.process.log())?, server.page("/metrics").await?]);
    }
    let hash = Digest::sha256(PASSWORD.as_bytes());
    let encoded = BASE64_STANDARD.encode(&PASSWORD[..PASSWORD.len() / 3 * 3]);
    for line in places.iter().flat_map(|place| place.lines()) {
        assert!(![PASSWORD, &encoded, hash.hex()].iter().any(|it| line.contains(it)), "{line}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "the client reads its token file again only once a minute"]
async fn servers_whose_tokens_have_lapsed_carry_on_once_they_are_rotated() -> Result<()> {
    let mut fleet = Fleet::private_with_nodes("lapsed", 1).await?;
    let mut tokens = Vec::new();
    for server in [&mut fleet.operators[0], &mut fleet.nodes[0].sidecar] {
        let (kubectl, log) = (server.kubectl(), server.process.log().to_owned());
        let token = kubectl.run(["config", "view", "--raw", "--output=jsonpath={..token}"])?;
        let file = log.with_extension("token");
        fs::write(&file, "lapsed")?;
        kubectl.run(["config", "unset", "users.refit.token"])?;
        kubectl.run(["config", "set", "users.refit.tokenFile", &file.to_string_lossy()])?;
        server.process.restart()?;
        tokens.push((log, file, token));
    }
    for (log, file, token) in tokens {
        let refused = async || {
            ensure!(fs::read_to_string(&log)?.contains("Unauthorized"), "it does not say so");
            Ok(())
        };
        fleet.until(&format!("{} shows a refusal", log.display()), refused).await?;
        fs::write(file, token)?;
    }
    fleet.roll_out(&Spec::version("1")).await.map(drop)
}

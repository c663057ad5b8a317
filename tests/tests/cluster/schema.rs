//! What the API server itself fills in and refuses, before the operator sees anything.

use anyhow::Result;
use refit_api::Phase;
use refit_testbed::local::{Fleet, Spec};
use serde_json::{Value, json};

use crate::assert_refused;

#[tokio::test]
async fn the_smallest_release_gets_the_safe_defaults() -> Result<()> {
    let fleet = Fleet::shared("defaults", 0).await?;
    fleet.apply(&Spec::version("1").with(json!({"rollout": null}))).await?;

    let stored = fleet.kubectl().run(["get", "pluginrelease/defaults", "--output=json"])?;
    let spec = &serde_json::from_str::<Value>(&stored)?["spec"];
    assert_eq!(spec["health"], json!({"timeout": "1m", "interval": "10s"}));
    assert_eq!(
        spec["rollout"],
        json!({
            "maxUnavailable": "10%",
            "steps": [
                {"nodes": 1, "perPlatform": true, "bake": "1m"},
                {"nodes": "10%", "perPlatform": false, "bake": "1m"},
                {"nodes": "50%", "perPlatform": false, "bake": "1m"},
            ],
            "breaker": {
                "failureRate": "20%",
                "minSamples": 5,
                "consecutiveFailures": 3,
                "observationWindow": "10m",
            },
            "onFailure": "Rollback",
            "offlineTTL": "1d",
            "drainTimeout": "10m",
        })
    );
    assert_eq!((&spec["suspend"], &spec["deletionPolicy"]), (&json!(false), &json!("Remove")));
    fleet.reaches(Phase::NoTargets).await?;
    Ok(())
}

#[tokio::test]
async fn a_mistaken_spec_is_refused_with_its_cause() -> Result<()> {
    let fleet = Fleet::shared("mistaken", 0).await?;
    let file = |file: Value| json!({"files": [file]});
    let source = |url: &str, digest: &str| json!({"artifacts": [{"name": "a", "sources": [{"urls": [url], "digest": digest}]}]});
    let expression = json!({"matchExpressions": [{"key": "pool", "operator": "In"}]});
    for (mistake, cause) in [
        (json!({"files": []}), "needs at least one file, service"),
        (json!({"nodeSelector": {}}), "to select all, leave the selector out"),
        (json!({"nodeSelector": expression}), "In and NotIn need values"),
        (json!({"requires": {"kernel": "5.4+"}}), "must be comparisons such as"),
        (file(json!({"path": "etc/a", "content": ""})), "must be an absolute path"),
        (file(json!({"path": "/etc/../a", "content": ""})), "with no .."),
        (file(json!({"path": "/a"})), "exactly one of content, from and link"),
        (file(json!({"path": "/a", "content": "", "mode": 644})), "an octal mode in quotes"),
        (file(json!({"path": "/a", "from": {"artifact": "a"}})), "must name one of artifacts"),
        (source("https://example.com/a", "sha256:abc"), "64 hex digits"),
        (source("ftp://example.com/a", &"0".repeat(64)), "^(https?|oci)://"),
        (json!({"health": {"checks": [{}]}}), "exactly one of httpGet, tcpSocket, exec and unit"),
        (json!({"health": {"timeout": "60"}}), "must be a duration"),
        (json!({"rollout": {"maxUnavailable": 0}}), "a count of at least 1"),
        (json!({"rollout": {"breaker": {"failureRate": "120%"}}}), "from 1% to 100%"),
    ] {
        assert_refused(fleet.apply(&Spec::version("1").with(mistake)).await, cause);
    }

    let mut long = fleet.manifest(&Spec::version("1"));
    long["metadata"]["name"] = "a".repeat(64).into();
    assert_refused(fleet.kubectl().apply(long.to_string()), "at most 63 characters");
    Ok(())
}

#[tokio::test]
async fn a_claimed_task_cannot_be_withdrawn_nor_a_finished_one_changed() -> Result<()> {
    let fleet = Fleet::shared("transitions", 1).await?;
    fleet.apply(&Spec::version("1").gated()).await?;
    fleet.node_installing("1").await?;
    let task = format!("synctask/{}", fleet.history().await?.tasks()[0].id());
    let patch = |change: Value, flags: &[&str]| {
        let args = ["patch", &task, "--type=merge", "--patch", &change.to_string()];
        fleet.kubectl().run(args.iter().chain(flags))
    };
    let set_phase = |phase| patch(json!({"status": {"phase": phase}}), &["--subresource=status"]);

    assert_refused(patch(json!({"spec": {"ttl": "1s"}}), &[]), "a task's spec is immutable");
    assert_refused(set_phase("Cancelled"), "a claimed task cannot be withdrawn");

    fleet.open_gates()?;
    fleet.reaches(Phase::Healthy).await?;
    assert_refused(set_phase("Failed"), "a finished task's status is immutable");
    Ok(())
}

//! When a plugin leaves a host, and when it must not.

use anyhow::Result;
use refit_api::{Controls, HoldReason, Phase};
use refit_testbed::local::{FLEET_LABEL, Fleet, Spec, VERSION_FILE};
use serde_json::json;

#[tokio::test]
async fn deleting_a_release_restores_each_host_within_the_budget() -> Result<()> {
    let fleet = Fleet::shared("deleted", 3).await?;
    fleet.nodes[0].write(VERSION_FILE, "the original")?;
    let hosts = || fleet.nodes.iter().map(|node| node.snapshot()).collect::<Result<Vec<_>>>();
    let before = hosts()?;
    fleet.roll_out(&Spec::version("1")).await?;
    assert_eq!(fleet.hosts_with("1").len(), 3);

    fleet.delete_release().await?;
    assert_eq!(hosts()?, before);
    let history = fleet.history().await?;
    assert_eq!((history.removals().len(), history.most_in_flight()), (3, 1));
    Ok(())
}

#[tokio::test]
async fn a_retained_plugin_outlives_its_release() -> Result<()> {
    let fleet = Fleet::shared("retained", 2).await?;
    fleet.roll_out(&Spec::version("1").with(json!({"deletionPolicy": "Retain"}))).await?;
    fleet.delete_release().await?;
    assert_eq!(fleet.hosts_with("1").len(), 2);
    assert!(fleet.history().await?.removals().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_node_that_leaves_the_selector_loses_the_plugin() -> Result<()> {
    let fleet = Fleet::shared("leaver", 3).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.label("leaver-2", FLEET_LABEL, None).await?;
    fleet.hosts_become("1", &["leaver-1", "leaver-3"]).await?;
    assert_eq!(fleet.reaches(Phase::Healthy).await?.nodes.targeted, 2);
    Ok(())
}

#[tokio::test]
async fn removal_from_more_nodes_than_the_budget_waits_for_approval() -> Result<()> {
    let fleet = Fleet::shared("exodus", 3).await?;
    let first = json!({"matchLabels": {"kubernetes.io/hostname": "exodus-1"}});
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("1").with(json!({"nodeSelector": first}))).await?;
    assert_eq!(fleet.holds_for(HoldReason::Approval).await?.phase, Some(Phase::Paused));
    assert!(fleet.history().await?.removals().is_empty());

    fleet.control(Controls::PROMOTE, &fleet.revision().await?).await?;
    fleet.hosts_become("1", &["exodus-1"]).await?;
    let history = fleet.history().await?;
    assert_eq!((history.removals().len(), history.most_in_flight()), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_mistyped_selector_removes_nothing_whatever_the_budget() -> Result<()> {
    let fleet = Fleet::shared("mistyped", 2).await?;
    let spec = Spec::version("1").all_at_once();
    fleet.roll_out(&spec).await?;
    let typo = json!({"nodeSelector": {"matchLabels": {FLEET_LABEL: "mistpyed"}}});
    fleet.apply(&spec.clone().with(typo)).await?;
    fleet.holds_for(HoldReason::Approval).await?;

    fleet.roll_out(&spec).await?;
    assert_eq!(fleet.hosts_with("1").len(), 2);
    assert_eq!(fleet.history().await?.tasks().len(), 2, "the two installs, and nothing since");
    Ok(())
}

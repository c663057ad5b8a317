//! What a user can tell a rollout: suspend, abort and retry.

use anyhow::Result;
use refit_api::{BreakerReason, Controls, HoldReason, Phase};
use refit_testbed::local::{Fleet, Spec};
use serde_json::json;

#[tokio::test]
async fn a_suspended_release_starts_nothing_until_it_is_resumed() -> Result<()> {
    let fleet = Fleet::shared("suspend", 2).await?;
    fleet.apply(&Spec::version("1").with(json!({"suspend": true}))).await?;
    let status = fleet.holds_for(HoldReason::Suspended).await?;
    assert_eq!(status.phase, Some(Phase::Paused));
    assert!(fleet.history().await?.tasks().is_empty());

    fleet.roll_out(&Spec::version("1")).await?;
    assert_eq!(fleet.hosts_with("1").len(), 2);
    Ok(())
}

#[tokio::test]
async fn abort_rolls_back_the_revision_that_it_names_and_no_later_one() -> Result<()> {
    let fleet = Fleet::shared("abort", 3).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("2").bake("1h")).await?;
    fleet.holds_for(HoldReason::Baking).await?;
    assert_eq!(fleet.hosts_with("2").len(), 1);

    fleet.control(Controls::ABORT, &fleet.revision().await?).await?;
    let status = fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(status.breaker.reason, Some(BreakerReason::Aborted));
    assert_eq!(fleet.hosts_with("1").len(), 3);

    fleet.roll_out(&Spec::version("3")).await?;
    assert_eq!(fleet.hosts_with("3").len(), 3);
    Ok(())
}

#[tokio::test]
async fn each_value_of_retry_closes_the_breaker_once() -> Result<()> {
    let fleet = Fleet::shared("retry", 2).await?;
    fleet.roll_out(&Spec::version("1")).await?;
    fleet.apply(&Spec::version("2").needs_gate()).await?;
    let first = fleet.reaches(Phase::RolledBack).await?;
    let revision = fleet.revision().await?;

    fleet.control(Controls::RETRY, &revision).await?;
    let serial = |status: &refit_api::PluginReleaseStatus| status.ledger.as_ref().map(|l| l.serial);
    fleet.status_shows("the retry has begun", |status| serial(status) > serial(&first)).await?;
    fleet.reaches(Phase::RolledBack).await?;
    assert_eq!(fleet.history().await?.installs("2").len(), 2);

    fleet.open_gates()?;
    fleet.control(Controls::RETRY, &format!("{revision}/again")).await?;
    fleet.reaches(Phase::Healthy).await?;
    assert_eq!(fleet.hosts_with("2").len(), 2);
    Ok(())
}

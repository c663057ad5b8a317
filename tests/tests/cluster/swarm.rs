//! The fleet benchmark's rig at a small size, for its counts and not its times.

use std::time::Duration;

use anyhow::Result;
use refit_testbed::bench::fleet::{Features, Rig, Write};

const NODES: usize = 20;
/// How many nodes the operator hands a bulletin to.
const RELAYS: usize = 3;

#[tokio::test]
async fn a_change_costs_a_swarm_the_six_writes_of_the_floor_and_rest_costs_none() -> Result<()> {
    let mut rig = Rig::start(NODES, Features::TasksOnly).await?;
    rig.add_plugins(1).await?;
    rig.converge().await?;

    let promotion = rig.promote().await?.writes;
    let rollout = rig.change().await?.writes;
    let idle = rig.idle(Duration::from_secs(1)).await?;
    let (floor, _) = rig.floor().await?;

    let is_stored = |write: &Write| write.succeeded && write.is_of_a_node();
    assert_eq!(promotion.count(is_stored), 2 * NODES + RELAYS, "{promotion:?}");
    assert_eq!(rollout.count(is_stored), 6 * NODES, "{rollout:?}");
    assert_eq!(rollout.only(is_stored), floor.writes.only(is_stored));
    assert_eq!(idle.count(Write::is_of_a_node), 0, "{idle:?}");
    Ok(())
}

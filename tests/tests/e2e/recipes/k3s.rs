//! The k3s recipe, with units that stand in for a server and an agent.

use anyhow::Result;
use refit_testbed::kubelet::Cluster;
use serde_json::json;

use super::settings::{stand_in, started_with};
use super::upstream::Edition;
use crate::recipe::{self, Recipe};

#[tokio::test]
#[ignore = "slow: two rollouts with steps"]
async fn servers_are_upgraded_before_agents_each_through_its_own_unit() -> Result<()> {
    let cluster = Cluster::start(2).await?;
    cluster.install_refit(&super::VALUES).await?;
    // By default the operator's node and control-plane nodes go last, so only the recipe's step can
    // put `node-1` first.
    let (nodes, origin) = ([0, 1].map(|i| &cluster.nodes()[i]), cluster.origin()?);
    cluster.kubectl().run([
        "label",
        "node",
        "node-1",
        "node-role.kubernetes.io/control-plane=true",
    ])?;
    let units = || nodes.into_iter().zip(["k3s", "k3s-agent"]);
    units().try_for_each(|(node, unit)| stand_in(node, unit, "/usr/local/bin/k3s", "old"))?;
    let trees = [nodes[0].tree()?, nodes[1].tree()?];

    let mut recipe = Recipe::load(&cluster, "k3s")?;
    let mut steps = recipe::read(&cluster, "k3s")?[0]["spec"]["rollout"]["steps"].take();
    steps[0]["bake"] = json!("1s");
    recipe.patch(json!({"nodeSelector": null, "rollout": {"steps": steps}}));
    for version in [Edition::First, Edition::Second].map(|it| format!("{}+k3s1", it.version())) {
        let mut recipe = recipe.clone();
        recipe.publish(&origin, &version, version.clone().into())?;
        recipe::roll_out(&cluster, &[], &[recipe]).await?;
        let mut times = Vec::new();
        for (node, unit) in units() {
            assert_eq!(started_with(node, unit)?, version);
            times.push(node.run(["stat", "--format=%y", &format!("/run/{unit}.started")])?);
        }
        assert!(times[0] < times[1], "{times:?}");
    }

    recipe::remove(&cluster, &[recipe]).await?;
    for ((node, unit), tree) in units().zip(trees) {
        assert_eq!(
            (node.tree()?.changes_since(&tree), started_with(node, unit)?),
            (vec![], "old".into())
        );
    }
    Ok(())
}

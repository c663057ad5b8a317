//! `make up` and `make down`, driven through `cluster.json` as a script would.

use std::fs;

use anyhow::{Context, Result, ensure};
use refit_testbed::eventually::eventually;
use refit_testbed::kubectl::Kubectl;
use refit_testbed::local::PATIENCE;
use refit_testbed::local::standing::StandingCluster;
use refit_testbed::paths::{product, repo, scratch};
use refit_testbed::process::{Cmd, Watchdog};

use crate::assert_refused;
use crate::docs::between;

const MOTD: &str = r#"
apiVersion: refit.dev/v1alpha1
kind: PluginRelease
metadata:
  name: motd
spec:
  version: "1"
  files:
    - path: /etc/motd
      content: "Managed host\n"
"#;

fn is_running(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

/// A detached cluster has no guard of its own against a test that fails or is killed.
struct Guard(Cmd, #[expect(dead_code, reason = "it acts by being held")] Watchdog);

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.run();
    }
}

#[tokio::test]
async fn a_standing_cluster_can_be_driven_from_its_description_and_leaves_nothing() -> Result<()> {
    let dir = scratch("standing")?;
    let program = product("refit-dev")?;
    let dev = |command| Cmd::new(&program).arg(command).flag("dir", dir.path());
    let _guard = Guard(dev("down"), Watchdog::arm(&dev("down"))?);
    dev("up").flag("names", "edge.example.com").run()?;
    assert_refused(dev("up").run(), "run `make down`");

    let standing = StandingCluster::at(dir.path())?;
    let before = standing.load()?;
    let (node, restart) = (&before.nodes[0], &before.nodes[0].sidecar.restart);
    assert_eq!(node.name, "edge.example.com");
    Cmd::new(&restart[0]).args(&restart[1..]).run()?;
    let after = standing.load()?;
    let pids = [node.sidecar.pid, after.nodes[0].sidecar.pid, after.operator.pid];
    assert_eq!(pids.map(is_running), [false, true, true]);

    let kubectl = Kubectl::new(after.kubeconfig);
    kubectl.cmd(&after.bin.join("kubectl")).args(["apply", "--filename=-"]).stdin(MOTD).run()?;
    let installed = async || {
        ensure!(fs::read_to_string(node.root.join("etc/motd"))? == "Managed host\n");
        Ok(())
    };
    eventually(&kubectl, "the smallest release is on the host", PATIENCE, installed).await?;

    dev("down").run()?;
    assert_eq!(pids.map(is_running), [false; 3]);
    assert_eq!(fs::read_dir(dir.path())?.count(), 0);
    Ok(())
}

/// The page's commands run in one shell. Each line of its output, cut at every `…`, must be printed in turn.
#[test]
fn the_tutorial_does_what_it_says() -> Result<()> {
    let (dir, page) = (scratch("tutorial")?, fs::read_to_string(repo().join("docs/tutorial.md"))?);
    let program = product("refit-dev")?;
    let down = Cmd::new(&program).arg("down").flag("dir", dir.path().join(".dev"));
    let _guard = Guard(down.clone(), Watchdog::arm(&down)?);
    // The Makefile would first make a release build.
    let make = r#"make() { "$0" "$1" ${2:+--nodes=${2#NODES=}}; }"#;
    let commands = String::from_iter(between(&page, "```sh\n", "```"));
    let script = format!("set -e; exec 2>&1; cd \"$1\"; {make}\n{commands}");
    let output = Cmd::new("bash").args(["-c", &script]).arg(&program).arg(dir.path()).run()?;

    let told = between(&page, "```text\n", "```").flat_map(|it| it.split(['\n', '…']));
    told.filter(|it| !it.is_empty())
        .try_fold(&*output, |rest, words| {
            Ok(rest.split_once(words).with_context(|| format!("no {words:?} in:\n{output}"))?.1)
        })
        .map(drop)
}

#[test]
fn a_folder_with_other_files_is_neither_used_nor_deleted() -> Result<()> {
    let dir = scratch("occupied")?;
    let precious = dir.path().join("cluster/logs");
    fs::create_dir_all(&precious)?;
    let dev = Cmd::new(product("refit-dev")?);
    assert_refused(dev.clone().arg("up").flag("dir", dir.path()).run(), "holds other files");
    dev.arg("down").flag("dir", dir.path()).run()?;
    assert!(precious.exists());
    Ok(())
}

//! What the tools that wait for a release make of its status.
//!
//! Helm 4 and Flux both judge by kstatus. Argo CD runs the chart's Lua script.

use std::fs;

use anyhow::{Result, ensure};
use refit_api::{HoldReason, PAUSED_ANNOTATION, Phase};
use refit_testbed::control_plane::log;
use refit_testbed::local::{Fleet, Spec};
use refit_testbed::paths::{chart, tool};
use refit_testbed::process::{Cmd, Process, Signal};
use serde_json::{Value, json};

use crate::assert_refused;

const RELEASE: &str = "pluginrelease/gitops";

#[tokio::test]
async fn kubectl_helm_and_argo_cd_never_take_an_old_status_for_a_new_spec() -> Result<()> {
    let fleet = Fleet::private_with_nodes("gitops", 2).await?;
    let operator = &fleet.operator()?.process;

    // In the first round there is no status. In the second, the status says Ready of the version
    // before.
    for version in ["1", "2"] {
        operator.signal(Signal::STOP)?;
        let helm = Helm::upgrade(&fleet, &Spec::version(version).bake("1h"), version)?;
        helm.says("actualStatus=InProgress").await?;
        assert_unready(&fleet, "Progressing", "has not seen this spec")?;

        operator.signal(Signal::CONT)?;
        fleet.holds_for(HoldReason::Baking).await?;
        assert_unready(&fleet, "Progressing", "1 of 2 nodes updated")?;
        assert!(helm.process.is_running(), "{}", helm.process.tail(10));

        let no_steps = r#"--patch={"spec": {"rollout": {"steps": []}}}"#;
        fleet.kubectl().run(["patch", RELEASE, "--type=merge", no_steps])?;
        helm.says("STATUS: deployed").await?;
        assert_eq!(fleet.hosts_with(version).len(), 2);
        kubectl_finds_it_ready(&fleet)?;
        assert_eq!(argo_cd_health(&fleet)?, "Healthy: 2 of 2 nodes updated");
    }

    fleet.control(PAUSED_ANNOTATION, "true").await?;
    let helm = Helm::upgrade(&fleet, &Spec::version("3").broken(), "3")?;
    helm.says("actualStatus=InProgress").await?;
    fleet.reaches(Phase::Paused).await?;
    assert_unready(&fleet, "Suspended", "")?;

    fleet.kubectl().run(["annotate", RELEASE, &format!("{PAUSED_ANNOTATION}-")])?;
    helm.says("status: Failed, message: 2 of 2 nodes back on 2").await?;
    assert_unready(&fleet, "Degraded", "back on 2")?;

    // The old status, which says Failed, must not be taken for the fix's either.
    operator.signal(Signal::STOP)?;
    let helm = Helm::upgrade(&fleet, &Spec::version("4"), "4")?;
    helm.says("actualStatus=InProgress").await?;
    assert_unready(&fleet, "Progressing", "has not seen this spec")?;
    operator.signal(Signal::CONT)?;
    helm.says("STATUS: deployed").await?;
    assert_eq!(fleet.hosts_with("4").len(), 2);
    Ok(())
}

/// `helm upgrade --install --wait` of a user's chart that holds the fleet's release.
struct Helm<'a> {
    fleet: &'a Fleet,
    process: Process,
}

impl<'a> Helm<'a> {
    fn upgrade(fleet: &'a Fleet, spec: &Spec, round: &str) -> Result<Self> {
        let dir = fleet.plane().dir();
        let chart = dir.join("plugins");
        fs::create_dir_all(chart.join("templates"))?;
        let about = json!({"apiVersion": "v2", "name": "plugins", "version": "1.0.0"});
        fs::write(chart.join("Chart.yaml"), about.to_string())?;
        fs::write(chart.join("templates/release.yaml"), format!("{:#}", fleet.manifest(spec)))?;
        let upgrade = (fleet.kubectl().cmd(&tool("helm")?))
            .args(["upgrade", "--install", "--wait", "--force-conflicts", "--debug", "plugins"])
            .arg(chart);
        Ok(Self { fleet, process: upgrade.spawn(&log(dir, &format!("helm-{round}")))? })
    }

    async fn says(&self, words: &str) -> Result<()> {
        let said = async || {
            let output = self.process.tail(usize::MAX);
            ensure!(output.contains(words), "{output}");
            Ok(())
        };
        self.fleet.until(&format!("Helm says {words:?}"), said).await
    }
}

#[track_caller]
fn assert_unready(fleet: &Fleet, health: &str, words: &str) -> Result<()> {
    assert_refused(kubectl_finds_it_ready(fleet), "condition not met");
    let verdict = argo_cd_health(fleet)?;
    assert!(verdict.starts_with(health) && verdict.contains(words), "Argo CD says {verdict}");
    Ok(())
}

/// With a timeout of 0, kubectl looks once.
fn kubectl_finds_it_ready(fleet: &Fleet) -> Result<String> {
    fleet.kubectl().run(["wait", "--for=condition=Ready", "--timeout=0", RELEASE])
}

/// Runs the chart's health script on the stored release. It gets only `ipairs`, since Argo CD
/// offers few of Lua's libraries.
fn argo_cd_health(fleet: &Fleet) -> Result<String> {
    let release = serde_json::from_str(&fleet.kubectl().run(["get", RELEASE, "--output=json"])?)?;
    let program = format!(
        "local check = assert(loadfile(arg[1]))
         local health = setfenv(check, {{obj = {}, ipairs = ipairs}})()
         io.write(health.status, ': ', health.message)",
        lua_literal(&release),
    );
    let script = chart().join("files/argocd-health.lua");
    Cmd::new(tool("lua")?).arg("-").arg(script).stdin(program).run()
}

fn lua_literal(value: &Value) -> String {
    let entries: Vec<String> = match value {
        Value::Array(items) => items.iter().map(lua_literal).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| format!("[{key:?}] = {}", lua_literal(value)))
            .collect(),
        Value::Null => return "nil".into(),
        scalar => return scalar.to_string(),
    };
    format!("{{{}}}", entries.join(", "))
}

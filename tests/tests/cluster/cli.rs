//! `kubectl refit`, run through kubectl as a user runs it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use refit_api::{Controls, HoldReason, PluginRelease, ZONE_LABEL};
use refit_testbed::archive::tar_gz;
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{FLEET_LABEL, Fleet, Launch, Spec, VERSION_FILE};
use refit_testbed::origin::Origin;
use refit_testbed::paths::{product, scratch, text, tool};
use refit_testbed::process::Cmd;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::assert_refused;

const WAIT: &str = "--wait --timeout=2m";

/// The words of `line` are the arguments, with the fleet's name in place of NAME.
fn command(fleet: &Fleet, line: &str) -> Result<Cmd> {
    fleet.kubectl().refit(line.replace("NAME", &fleet.name).split(' '))
}

fn refit(fleet: &Fleet, line: &str) -> Result<String> {
    command(fleet, line)?.run()
}

fn json_of(command: Cmd) -> Result<Value> {
    Ok(serde_json::from_str(&command.arg("--output=json").run()?)?)
}

fn wait(fleet: &Fleet) -> Result<String> {
    refit(fleet, &format!("status NAME {WAIT}"))
}

fn plan(fleet: &Fleet, spec: &Spec) -> Result<Cmd> {
    Ok(command(fleet, "plan -f -")?.stdin(fleet.manifest(spec).to_string()))
}

#[track_caller]
fn assert_says(output: &str, words: &[&str]) {
    let output = output.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in words {
        assert!(output.contains(words), "expected {words:?} in: {output}");
    }
}

/// Waits until a command's log has these words, and no terminal escape.
async fn wait_for_words(fleet: &Fleet, log: &Path, words: &str) -> Result<()> {
    let has_them = async || {
        let written = fs::read_to_string(log)?;
        ensure!(written.contains(words) && !written.contains('\x1b'), "{written}");
        Ok(())
    };
    fleet.until(&format!("it has said {words:?}"), has_them).await
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[tokio::test]
async fn plan_names_the_nodes_in_the_order_of_the_rollout_that_follows() -> Result<()> {
    let fleet = Fleet::shared("cli-plan", 6).await?;
    fleet.label("cli-plan-6", FLEET_LABEL, None).await?;
    let steps = json!({"steps": [{"nodes": 1, "bake": "0s"}, {"nodes": "60%", "bake": "0s"}]});
    for version in ["1", "2"] {
        let spec = Spec::version(version).rollout(steps.clone());
        let planned = json_of(plan(&fleet, &spec)?)?["items"][0].take();
        assert!(fleet.history().await?.installs(version).is_empty());
        let sizes: Vec<_> = each(&planned["steps"]).map(|it| each(&it["nodes"]).count()).collect();
        assert_eq!(sizes, [1, 2, 2]);
        let skipped = &planned["skipped"][0];
        assert!(each(&skipped["nodes"]).any(|node| node == "cli-plan-6"), "{skipped}");

        let status = fleet.roll_out(&spec).await?;
        let history = fleet.history().await?;
        let order: Vec<_> =
            history.installs(version).iter().map(|it| json!(it.spec.node_name)).collect();
        let forecast: Vec<_> =
            each(&planned["steps"]).flat_map(|it| each(&it["nodes"])).cloned().collect();
        assert_eq!(forecast, order);
        assert_eq!(planned["revision"], json!(status.revision));
    }

    assert_says(&plan(&fleet, &Spec::version("1"))?.run()?, &["back to the stable revision"]);

    let narrowed =
        json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "cli-plan-1"}}});
    let told = plan(&fleet, &Spec::version("3").with(narrowed))?.run()?;
    assert_says(
        &told,
        &["a new revision", "4 nodes would lose the plugin", "-version: \"2\" +version: \"3\""],
    );
    let racks =
        Spec::version("3").rollout(json!({"topology": {"key": "rack", "oneAtATime": true}}));
    assert_says(&plan(&fleet, &racks)?.run()?, &["Warning: no node has the label rack"]);
    let unfit = Spec::version("3").with(json!({"requires": {"kernel": ">=99"}}));
    assert_says(&plan(&fleet, &unfit)?.run()?, &["5 nodes skipped:", "99"]);
    assert_refused(
        plan(&fleet, &Spec::version("3").bake("soon"))?.run(),
        "steps[0].bake: must be a duration",
    );
    Ok(())
}

#[tokio::test]
async fn secrets_are_never_shown_and_a_viewer_needs_none() -> Result<()> {
    let fleet = Fleet::shared("cli-secret", 1).await?;
    let kubectl = fleet.kubectl();
    let secret = |value: &str| {
        let metadata = json!({"name": fleet.name, "namespace": NAMESPACE});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"k": value}})
    };
    let from = json!({"secret": fleet.name, "key": "k"});
    let spec = Spec::version("1").with(json!({"files": [{"path": VERSION_FILE, "from": from}]}));
    kubectl.apply(secret("first-password").to_string())?;
    fleet.apply(&spec).await?;
    wait(&fleet)?;

    let file = format!("{}\n---\n{}", secret("second-password"), fleet.manifest(&spec));
    let planned = json_of(command(&fleet, "plan -f -")?.stdin(file))?["items"][0].take();
    assert_says(
        planned["diff"].as_str().unwrap_or_default(),
        &["- secret: sha256:", "+ secret: sha256:"],
    );
    assert!(!planned.to_string().contains("password"), "{planned}");
    // This edit leaves the release's generation as it is.
    kubectl.apply(secret("second-password").to_string())?;
    wait(&fleet)?;
    assert_eq!(fleet.hosts_with("second-password").len(), 1);
    assert_eq!(planned["revision"], fleet.revision().await?);

    for binding in ["clusterrolebinding --clusterrole", "rolebinding --role"] {
        let line =
            format!("create {binding}=refit-viewer cli-viewer --user=cli-viewer -n {NAMESPACE}");
        kubectl.run(line.split(' '))?;
    }
    let status = async || refit(&fleet, &format!("status NAME --as=cli-viewer {WAIT}"));
    let told = fleet.until("the viewer is let in", status).await?;
    assert_says(&told, &["Healthy", "1/1", "1 updated"]);
    let why = format!("why NAME {} --as=cli-viewer", fleet.nodes[0].name);
    assert_says(&refit(&fleet, &why)?, &["it has the revision"]);
    let file = format!("{}\n---\n{}", secret("third-password"), fleet.manifest(&spec));
    assert_says(
        &command(&fleet, "plan -f - --as=cli-viewer")?.stdin(file).run()?,
        &["the same revision", "taken to be unchanged", "on it already"],
    );
    assert_says(
        &plan(&fleet, &Spec::version("2"))?.arg("--as=cli-viewer").run()?,
        &["1 node in step 1"],
    );
    assert_refused(refit(&fleet, "pause NAME --as=cli-viewer"), "cannot patch");

    let from = json!({"secret": "missing", "key": "k"});
    let moved = spec.with(json!({"files": [{"path": VERSION_FILE, "from": from}]}));
    assert_says(&plan(&fleet, &moved)?.arg("--as=cli-viewer").run()?, &["a new revision"]);
    fleet.apply(&moved).await?;
    assert_refused(refit(&fleet, &format!("status NAME --as=cli-viewer {WAIT}")), "is Invalid");
    assert_refused(refit(&fleet, &why), "no Secret missing");
    Ok(())
}

#[tokio::test]
async fn a_wait_ends_with_the_verdict_on_the_latest_edit_or_retry() -> Result<()> {
    let fleet = Fleet::shared("cli-wait", 2).await?;
    fleet.label("cli-wait-1", ZONE_LABEL, Some("east")).await?;
    fleet.apply(&Spec::version("1")).await?;
    assert_says(&wait(&fleet)?, &["cli-wait 1 Healthy", "east ●", "no zone ●", "2 updated"]);
    assert_says(&refit(&fleet, "status NAME --request-timeout=0s")?, &["2/2"]);
    let audit = json_of(command(&fleet, "audit NAME --node=cli-wait-2")?)?;
    let records = each(&audit["items"]).map(|it| json!([it["node"], it["result"], it["receipt"]]));
    assert_eq!(records.collect::<Vec<_>>(), [json!(["cli-wait-2", "Succeeded", "Verified"])]);

    let check = r"printf '\033[2Jno gate' >&2; test -e $(ROOT)/gate";
    let health = json!({"checks": [{"exec": {"command": ["sh", "-c", check]}}]});
    fleet.apply(&Spec::version("2").needs_gate().with(json!({"health": health}))).await?;
    assert_refused(wait(&fleet), "cli-wait is RolledBack");
    let told = refit(&fleet, "status NAME")?;
    assert_says(&told, &["Open: CanaryFailed", "2 rolled back", "Failures 1 node:", "no gate"]);
    assert!(!told.contains('\x1b'), "{told:?}");
    let history = refit(&fleet, "history NAME")?;
    assert_says(
        &history,
        &[
            " 1 2 stable Stable ",
            " 2 0 desired Rejected:CanaryFailed ",
            "refit-testbed",
            "BreakerOpened",
        ],
    );

    assert_says(&refit(&fleet, "audit NAME")?, &["Install cli-wait 2 Failed:Unhealthy Verified"]);

    fleet.open_gates()?;
    refit(&fleet, "retry NAME")?;
    wait(&fleet)?;
    assert_eq!(fleet.hosts_with("2").len(), 2);
    assert_refused(refit(&fleet, "status no-such --wait"), "there is no release no-such");
    Ok(())
}

#[tokio::test]
async fn controls_act_on_one_revision_and_leave_the_spec_alone() -> Result<()> {
    let fleet = Fleet::shared("cli-controls", 2).await?;
    let manual = json!({"steps": [{"nodes": 1, "bake": "0s"}, {"nodes": 2, "bake": "0s", "approval": "Manual"}]});
    let spec = |version| Spec::version(version).rollout(manual.clone());
    let dir = scratch("cli-watch")?;
    fleet.apply(&spec("1")).await?;
    let watch = command(&fleet, "status NAME --watch")?.spawn(&dir.path().join("watch.log"))?;
    fleet.holds_for(HoldReason::Approval).await?;
    let behind = fleet.nodes.iter().find(|node| node.read(VERSION_FILE).is_none());
    let why = refit(&fleet, &format!("why NAME {}", behind.context("no node waits")?.name))?;
    assert_says(
        &why,
        &["Waiting", "step 2 waits for approval", "kubectl refit promote cli-controls"],
    );
    assert_refused(refit(&fleet, "why NAME nowhere"), "there is no node nowhere");
    assert_refused(refit(&fleet, "status NAME --wait --timeout=1s"), "is not Ready after 1s");

    refit(&fleet, "pause NAME")?;
    fleet.holds_for(HoldReason::Suspended).await?;
    // Applying the spec again, as a GitOps tool does, must not undo the pause.
    fleet.apply(&spec("1")).await?;
    refit(&fleet, "promote NAME")?;
    assert_says(&refit(&fleet, "status NAME")?, &["Suspended"]);
    refit(&fleet, "resume NAME")?;
    wait(&fleet)?;
    assert_refused(refit(&fleet, "promote NAME"), "waits for no approval");
    let release = fleet.api::<PluginRelease>().get(&fleet.name).await?;
    assert_eq!(release.metadata.generation, Some(1));
    let first = &release.annotations()[Controls::PROMOTE];

    fleet.apply(&spec("2")).await?;
    assert_refused(refit(&fleet, &format!("promote NAME --revision={first}")), "nothing was done");
    fleet.holds_for(HoldReason::Approval).await?;
    refit(&fleet, "abort NAME")?;
    assert_refused(wait(&fleet), "is RolledBack");
    assert_eq!(fleet.hosts_with("1").len(), 2);
    wait_for_words(&fleet, watch.log(), "Open: Aborted").await
}

#[tokio::test]
async fn stop_holds_every_rollout_and_a_wait_outlasts_an_outage() -> Result<()> {
    let mut fleet = Fleet::private("cli-stop").await?;
    fleet.add_operator(&Launch::default()).await?;
    assert_refused(refit(&fleet, "stop -n default"), "default is not Refit's namespace");
    refit(&fleet, "stop --reason=incident")?;
    fleet.add_nodes(1, &Launch::default()).await?;
    assert_says(&plan(&fleet, &Spec::version("1"))?.run()?, &["Paused", "(incident)"]);
    fleet.apply(&Spec::version("1")).await?;
    fleet.holds_for(HoldReason::Stopped).await?;
    assert_refused(refit(&fleet, "promote NAME"), "waits for no approval");
    assert_says(&refit(&fleet, "why NAME cli-stop-1")?, &["kubectl refit stop --clear"]);

    let log = fleet.plane().dir().join("wait.log");
    let _waiting = command(&fleet, "status NAME --wait")?.spawn(&log)?;
    wait_for_words(&fleet, &log, "Paused").await?;
    fleet.plane_mut()?.stop_api_server();
    wait_for_words(&fleet, &log, "trying again").await?;
    fleet.plane_mut()?.start_api_server().await?;
    refit(&fleet, "stop --clear")?;
    wait_for_words(&fleet, &log, "Healthy").await?;
    assert_says(&refit(&fleet, "stop --clear")?, &["were not stopped"]);
    Ok(())
}

#[tokio::test]
async fn init_writes_a_manifest_that_installs_and_the_fleet_can_be_queried() -> Result<()> {
    let mut fleet = Fleet::shared("cli-init", 0).await?;
    fleet.add_nodes(1, &Launch::flags(&["--inventory-interval=1s"])).await?;
    let package =
        "Package: cli-only\nStatus: install ok installed\nArchitecture: all\nVersion: 4.2\n\n";
    fleet.nodes[0].write("/var/lib/dpkg/status", package)?;
    let origin = Origin::loopback()?;
    let archive = tar_gz(&[("top/bin/tool", 0o755, b"program"), ("top/LICENSE", 0o644, b"text")])?;
    let url = origin.publish("/cli-init-1.10.tar.gz", archive).url;
    assert_refused(refit(&fleet, &format!("init {url}.missing")), "404");
    let selector = format!("  nodeSelector: {{matchLabels: {{{FLEET_LABEL}: cli-init}}}}\n");
    let manifest = refit(&fleet, &format!("init {url}"))?;
    fleet.kubectl().apply(manifest + &selector + "  rollout: {steps: []}\n")?;
    wait(&fleet)?;
    assert_eq!(fleet.nodes[0].read("/usr/local/bin/tool").as_deref(), Some("program"));

    let nodes = refit(&fleet, &format!("nodes -l {FLEET_LABEL}=NAME"))?;
    assert_says(&nodes, &["cli-init-1 Online", "cli-init=1.10"]);
    assert_eq!(nodes.lines().count(), 2);
    let has_it = async || {
        let found = json_of(command(&fleet, "inventory --package=cli-on*")?)?["items"].take();
        ensure!(
            found == json!([{"name": "cli-only", "version": "4.2", "nodes": ["cli-init-1"]}]),
            "{found}"
        );
        Ok(())
    };
    fleet.until("the package is in the inventory", has_it).await?;
    assert_says(&refit(&fleet, "inventory cli-init-1")?, &["cli-only 4.2 all dpkg"]);
    assert_says(&refit(&fleet, "inventory")?, &["cli-init-1"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_reaches_the_cluster_as_kubectl_does() -> Result<()> {
    let fleet = Fleet::shared("cli-access", 1).await?;
    let dir = scratch("cli-access")?;
    let token = fleet.kubectl().run(["create", "token", "refit-operator", "-n", NAMESPACE])?;
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token.trim()}});
    let login = json!({"apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"});
    let authority = dir.path().join("ca.crt");
    fs::write(&authority, fleet.plane().authority()?)?;
    let direct = json!({"server": fleet.plane().url(), "certificate-authority": authority});
    let mut proxied = direct.clone();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    proxied["proxy-url"] = format!("http://{}", listener.local_addr()?).into();
    let proxy: JoinHandle<Result<()>> = tokio::spawn(async move {
        loop {
            tunnel(listener.accept().await?.0).await?;
        }
    });
    let context = |name| json!({"name": name, "context": {"cluster": name, "user": "plugin"}});
    let kubeconfig = dir.path().join("kubeconfig");
    let content = json!({
        "clusters": [{"name": "direct", "cluster": direct}, {"name": "proxied", "cluster": proxied}],
        "users": [{"name": "plugin", "user": {"exec": login}}],
        "contexts": [context("direct"), context("proxied")],
    });
    fs::write(&kubeconfig, content.to_string())?;

    let nodes = |context| {
        command(&fleet, "nodes -o yaml")?
            .flag("kubeconfig", &kubeconfig)
            .flag("context", context)
            .run()
    };
    assert_says(&nodes("direct")?, &["name: cli-access-1 liveness: Online"]);
    assert_says(&nodes("proxied")?, &["name: cli-access-1"]);
    proxy.abort();
    assert!(proxy.await.is_err_and(|end| end.is_cancelled()));
    assert_refused(nodes("proxied"), "no answer from the API server");
    assert_refused(nodes("other"), "cannot load the kubeconfig");

    std::os::unix::fs::symlink(
        product("kubectl-refit")?,
        dir.path().join("kubectl_complete-refit"),
    )?;
    let path =
        format!("{}:{}", text(dir.path()), text(product("kubectl-refit")?.with_file_name("")));
    let complete = fleet.kubectl().cmd(&tool("kubectl")?).env("PATH", path);
    let offered = complete.args(["__complete", "refit", "why", "any", "cli-access"]).run()?;
    assert_eq!(offered, "cli-access-1\n:4\n");
    assert_says(&refit(&fleet, "completion bash")?, &["--watch"]);
    Ok(())
}

/// Answers one CONNECT request as an HTTP proxy, and returns once the tunnel is open.
async fn tunnel(client: TcpStream) -> Result<()> {
    let (mut client, mut request) = (BufStream::new(client), String::new());
    while !request.ends_with("\r\n\r\n") && client.read_line(&mut request).await? > 0 {}
    let mut server = TcpStream::connect(request.split(' ').nth(1).unwrap_or_default()).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    client.flush().await?;
    tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
    Ok(())
}

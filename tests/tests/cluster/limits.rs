//! Input past the limits, and text that looks like code, given to the real programs.
//!
//! The kernel caps their memory and processor time, so one that fails to refuse is killed.

use std::fs;

use anyhow::{Context, Result};
use refit_api::Reason;
use refit_testbed::archive::gzip;
use refit_testbed::local::{Fleet, Launch, Spec};
use refit_testbed::origin::Origin;
use refit_testbed::paths::product;
use refit_testbed::process::Cmd;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::assert_refused;

const MEMORY: u64 = 256 << 20;
const PROCESSOR_SECONDS: u64 = 30;
/// Each of Tokio's threads has a stack that counts as memory, and it starts one for each core.
const FEW_THREADS: (&str, &str) = ("TOKIO_WORKER_THREADS", "2");

/// Twenty lines of YAML that stand for nine to the power of twenty values.
fn nested_aliases() -> String {
    let level = |i| format!("a{i}: &a{i} [{}]\n", format!("*a{},", i - 1).repeat(9));
    format!("a0: &a0 x\n{}", (1..=20).map(level).collect::<String>())
}

#[test]
fn lint_refuses_an_excessive_manifest_within_its_caps() -> Result<()> {
    let caps =
        format!("ulimit -d {} && ulimit -t {PROCESSOR_SECONDS} && exec \"$@\"", MEMORY >> 10);
    let lint = Cmd::new("sh").args(["-c", &caps, "sh"]).arg(product("kubectl-refit")?);
    let lint = lint.env(FEW_THREADS.0, FEW_THREADS.1).args(["lint", "--filename"]);
    let head = "apiVersion: refit.dev/v1alpha1\nkind: PluginRelease\nmetadata: {name: a}\n";
    let spec = |fields: String| format!("{head}spec: {{version: a, {fields}}}");
    let many = |each: fn(usize) -> String| (0..5000).map(each).collect::<String>();
    let copies = format!("a: &a {}\nb: [{}]\n---\n", "x".repeat(10_000), "*a,".repeat(1000));
    for (manifest, words) in [
        (nested_aliases(), "with each alias counted as a copy"),
        (copies.repeat(100), "with each alias counted as a copy"),
        ("- ".repeat(100_000), "line 1: it is nested more than 64 deep"),
        ("[".repeat(100_000), "line 1"),
        (
            spec(format!("files: [{}]", many(|i| format!("{{path: /{i}, link: a}},")))),
            "spec.files: takes at most 256 entries, and has 5000",
        ),
        (spec(many(|i| format!("k{i}: 1,"))), "spec.k0: is an unknown field"),
    ] {
        assert_refused(lint.clone().arg("-").stdin(manifest).run(), words);
    }
    assert_refused(lint.clone().arg("/dev/zero").run(), "past the limit of 16 MiB");

    let shared: String = (0..200).map(|i| format!("{{path: /{i}, link: *a}},")).collect();
    lint.arg("-").stdin(spec(format!("files: [{{path: /a, link: &a a}}, {shared}]"))).run()?;
    Ok(())
}

#[tokio::test]
async fn a_sidecar_refuses_what_is_excessive_within_its_caps_and_carries_on() -> Result<()> {
    let (mut fleet, origin) = (Fleet::shared("excess", 0).await?, Origin::loopback()?);
    let launch = Launch::default().env(FEW_THREADS.0, FEW_THREADS.1);
    fleet.add_nodes(1, &launch).await?;
    let node = &fleet.nodes[0];
    let sidecar = Pid::from_raw(node.sidecar.process.pid().try_into()?).context("no process")?;
    for (resource, cap) in [(Resource::Data, MEMORY), (Resource::Cpu, PROCESSOR_SECONDS)] {
        prlimit(Some(sidecar), resource, Rlimit { current: Some(cap), maximum: Some(cap) })?;
    }

    // A tar whose first name goes on for 4 GiB, in a run of gzip files.
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::GNULongName);
    header.set_size(4 << 30);
    header.set_cksum();
    let bomb = [gzip(header.as_bytes())?, gzip(&vec![b'n'; 4 << 20])?.repeat(1024)].concat();
    let bomb = origin.publish("/bomb.tgz", bomb);
    let archive = json!({
        "artifacts": [bomb.artifact("a")],
        "files": [{"path": "/opt/a", "from": {"artifact": "a"}}],
    });
    let edit = |path: &str, text: String| {
        node.write(path, &text)?;
        let set = json!([{"key": ["b"], "value": 1}]);
        anyhow::Ok(json!({"edits": [{"path": path, "format": "yaml", "set": set}]}))
    };
    let endless =
        |command: &[&str]| json!({"hooks": {"validate": {"command": command, "timeout": "1s"}}});
    let cases = [
        (archive, Reason::BadArtifact, "headers are larger than the limit"),
        (edit("/aliases", nested_aliases())?, Reason::EditFailed, "its aliases stand for more"),
        (edit("/deep", "[".repeat(1 << 20))?, Reason::EditFailed, "nested more than 64 deep"),
        (endless(&["yes"]), Reason::HookFailed, "took over 1s"),
        (endless(&["cat", "/dev/zero"]), Reason::HookFailed, "took over 1s"),
    ];
    for (number, (fields, reason, words)) in cases.into_iter().enumerate() {
        fleet.apply(&Spec::version(&number.to_string()).with(fields)).await?;
        fleet.fails_with(reason, words).await?;
    }
    fleet.roll_out(&Spec::version("sound")).await.map(drop)
}

#[tokio::test]
async fn a_version_that_looks_like_code_stays_text_in_commands_logs_metrics_and_the_terminal()
-> Result<()> {
    const CODE: &str = "a b\"} 1\n{'level': $(ARCH) `id` $HOME; * \\ %s \x1b[2J";
    let fleet = Fleet::shared("as-text", 1).await?;
    let script = r#"printf '%s|%s' "$1" "$A" > given; echo "$1 is said"; exec sleep 600"#;
    let service = json!({
        "name": "a",
        "command": ["sh", "-c", script, "sh", "$(VERSION)"],
        "env": [{"name": "A", "value": "$(VERSION)"}],
    });
    let fields = json!({"services": [service], "health": {"stableFor": "0s"}});
    fleet.roll_out(&Spec::version(CODE).with(fields)).await?;
    let node = &fleet.nodes[0];
    let logged = async || {
        let log = fs::read_to_string(node.sidecar.process.log())?;
        (log.contains("is said") && log.ends_with('\n')).then_some(log).context("not yet")
    };
    let log = fleet.until("the service's output is logged", logged).await?;
    assert_eq!(node.read("/given"), Some(format!("{CODE}|{CODE}")));

    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line)?["timestamp"].is_string(), "{line}");
    }
    let metrics = node.sidecar.page("/metrics").await?;
    let is_metric = |line: &str| line.starts_with(|c: char| c == '#' || c.is_ascii_lowercase());
    assert!(metrics.lines().all(is_metric), "{metrics}");
    for command in [&["status", "as-text"][..], &["history", "as-text"], &["nodes"]] {
        let shown = fleet.kubectl().refit(command)?.run()?;
        assert!(shown.contains(r"\u{1b}[2J") && !shown.contains('\x1b'), "{shown}");
    }
    Ok(())
}

//! Each distribution's layout, in a folder.

use std::fs;

use super::*;

const V2: &str = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.runc]\nruntime_type = \"a\"\n";
const K3S: &str = "/var/lib/rancher/k3s/agent/etc/containerd";

/// The unit that is restarted, and each file as it is afterwards.
fn outcome(
    unit: &str,
    flags: &str,
    files: &[(&str, &str)],
    containerd: Value,
) -> Result<String, Failure> {
    let dir = tempfile::tempdir().unwrap();
    let (cgroup, cmdline) = (format!("0::/../../system.slice/{unit}\n"), flags.replace(' ', "\0"));
    let processes = [
        ("/proc/7/comm", "containerd\n"),
        ("/proc/7/status", "NSpid:\t7\n"),
        ("/proc/7/cgroup", &cgroup),
        ("/proc/7/cmdline", &cmdline),
        // The containerd of a cluster that runs in a pod, which must be ignored.
        ("/proc/8/comm", "containerd\n"),
        ("/proc/8/status", "NSpid:\t8\t1\n"),
        ("/proc/8/cgroup", "0::/rke2-agent.service"),
        ("/proc/8/cmdline", ""),
    ];
    for (path, text) in files.iter().chain(&processes).map(|it| (dir.path().join(&it.0[1..]), it.1))
    {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    let root = Root::open(dir.path(), "").unwrap();
    let mut content: Content = serde_json::from_value(json!({"containerd": containerd})).unwrap();
    resolve(&root, &Installation::find(&root).unwrap(), (&"p".into(), &[]), &mut content)?;
    let mut shown = format!("restart {}\n", content.restart.join(" "));
    for PinnedFile { path, body, .. } in content.files {
        shown += &format!("== {path}\n{}", json!(body)["text"].as_str().unwrap());
    }
    for Edit { path, format, set, .. } in content.edits.into_iter().filter(|it| !it.set.is_empty())
    {
        let before = root.read_text(&path).unwrap();
        let edited = refit_edit::apply(format, before.as_deref(), &set, None).unwrap();
        let undone = refit_edit::undo(Some(&format!("{}\n", edited.text)), &edited.undo).unwrap();
        assert_eq!(undone.as_deref().map(str::trim), before.as_deref().map(str::trim), "{path}");
        shown += &format!("== {path}\n{}", edited.text);
    }
    Ok(shown.replace(['"', '\''], "").replace("\n\n", "\n"))
}

#[test]
fn one_runtime_goes_where_each_distribution_reads_it() {
    let (old, new) = (
        "[plugins.io.containerd.grpc.v1.cri.containerd.runtimes.kata]",
        "[plugins.io.containerd.cri.v1.runtime.containerd.runtimes.kata]",
    );
    let (plain, generated, template) = (
        "/etc/containerd/config.toml",
        &*format!("{K3S}/config.toml"),
        &*format!("{K3S}/config-v3.toml.tmpl"),
    );
    let importing = format!("version = 3\nimports = [\"{K3S}/config-v3.toml.d/*.toml\"]\n");
    let theirs = "{{ template \"base\" . }}\n{{ if .X }}a = 1{{ end }}\n[theirs]\n";
    let snap = "/var/snap/microk8s/current/args/containerd-template.toml";
    type Files<'a> = &'a [(&'a str, &'a str)];
    let layouts: [(&str, &str, Files, &str, &str); 11] = [
        ("containerd.service", "", &[(plain, V2)], plain, old),
        ("containerd.service", "", &[(plain, "version = 3\n")], plain, new),
        ("containerd.service", "", &[], plain, "runtimes.runc]"),
        (
            "containerd.service",
            "--config=/etc/eks/c.toml",
            &[("/etc/eks/c.toml", V2)],
            "/etc/eks/c.toml",
            old,
        ),
        (
            "containerd.service",
            "",
            &[(plain, "version = 2\nimports = [\"d/*.toml\"]\n"), ("/etc/containerd/d/a.toml", V2)],
            "/etc/containerd/d/a.toml",
            old,
        ),
        (
            "k3s-agent.service",
            "",
            &[(generated, V2)],
            &format!("{K3S}/config.toml.tmpl\n{{{{ template base"),
            old,
        ),
        ("k3s.service", "", &[(generated, "version = 3\n"), (template, theirs)], template, new),
        (
            "k3s.service",
            "",
            &[(generated, &importing)],
            &format!("{K3S}/config-v3.toml.d/refit-p.toml\nversion = 3"),
            new,
        ),
        (
            "rke2-server.service",
            "-c /data/etc/config.toml",
            &[("/data/etc/config.toml", V2)],
            "/data/etc/config.toml.tmpl",
            old,
        ),
        (
            "k0sworker.service",
            "",
            &[("/etc/k0s/containerd.toml", "# k0s_managed=true\nversion = 2\n")],
            "/etc/k0s/containerd.d/refit-p.toml",
            old,
        ),
        (
            "snap.microk8s.daemon-containerd.service",
            "--config /var/snap/microk8s/7/args/containerd.toml",
            &[(snap, V2)],
            snap,
            old,
        ),
    ];
    for (unit, flags, files, file, table) in layouts {
        let shown =
            outcome(unit, flags, files, json!({"runtimes": {"kata": {"runtime_type": "k"}}}))
                .unwrap();
        assert!(
            shown.starts_with(&format!("restart {unit}\n== {file}")) && shown.contains(table),
            "{shown}"
        );
    }
}

#[test]
fn a_mirror_restarts_containerd_only_if_that_has_to_learn_of_the_folder() {
    let mirror = || json!({"registries": {"docker.io": {"mirrors": ["https://a:1", "http://b"], "ca": "/proc/7/comm"}}});
    let on_plain = |text| {
        outcome("containerd.service", "", &[("/etc/containerd/config.toml", text)], mirror())
    };
    let hosts = "docker.io/hosts.toml\n[host.https://a:1]\ncapabilities = [pull, resolve]\nca = /proc/7/comm\n[host.http://b]";
    let shown = on_plain(
        "version = 3\n[plugins.'io.containerd.cri.v1.images'.registry]\nconfig_path = '/x'\n",
    )
    .unwrap();
    assert!(shown.starts_with(&format!("restart \n== /x/{hosts}")), "{shown}");
    let shown = on_plain(V2).unwrap();
    assert!(
        shown.starts_with("restart containerd.service")
            && shown.contains("config_path = /etc/containerd/certs.d"),
        "{shown}"
    );
    let listed = on_plain(
        "version = 3\n[plugins.'io.containerd.cri.v1.images'.registry]\nconfig_path = '/x:/y'\n",
    );
    assert!(listed.unwrap().contains("config_path = /x\n"));
    let tls =
        on_plain("version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry.configs.a.tls]\n");
    assert!(tls.unwrap_err().message.contains("has registry.configs.*.tls"));
    let legacy =
        on_plain("version = 2\n[plugins.'io.containerd.grpc.v1.cri'.registry.mirrors.a]\n");
    assert!(legacy.unwrap_err().message.contains("has registry.mirrors"));
    let listed = on_plain("version = 2\n[[plugins]]\n");
    assert!(listed.unwrap_err().message.contains("plugins must hold one table for each plugin"));
    assert!(on_plain("root = '/a'\n").unwrap_err().message.contains("has version 1"));

    let shown =
        outcome("k3s.service", "", &[(&format!("{K3S}/config.toml"), V2)], mirror()).unwrap();
    assert!(
        shown.starts_with("restart k3s.service\n== /etc/rancher/k3s/registries.yaml")
            && shown.contains("ca_file: /proc/7/comm"),
        "{shown}"
    );
}

#[test]
fn a_key_of_containerd_2_is_translated_and_then_looked_for_in_what_the_runtime_reports() {
    let set = json!({"set": [{"plugin": IMAGES, "key": ["disable_snapshot_annotations"], "value": false}]});
    let shown =
        outcome("containerd.service", "", &[("/etc/containerd/config.toml", V2)], set.clone())
            .unwrap();
    assert!(shown.contains("cri.containerd]\ndisable_snapshot_annotations = false"), "{shown}");

    let differs = |wanted: &Value, reported| {
        keys::not_in_effect(&serde_json::from_value(wanted.clone()).unwrap(), &reported)
    };
    let reported = |value| json!({"containerd": {"disableSnapshotAnnotations": value, "runtimes": {"a": {"runtimeType": "t"}}}});
    assert_eq!((differs(&set, reported(false)), differs(&set, json!({}))), (None, None));
    assert_eq!(
        differs(&set, reported(true)).unwrap(),
        "its disable_snapshot_annotations is true, and not false"
    );
    let runtime =
        |name: &str| differs(&json!({"runtimes": {name: {"runtime_type": "t"}}}), reported(true));
    assert_eq!((runtime("a"), runtime("b").is_some()), (None, true));
}

#[test]
fn a_runtime_like_runc_gets_its_cgroup_driver_from_whichever_file_has_it() {
    let main = format!("imports = ['d.toml']\n{V2}options.SystemdCgroup = true\n");
    let import = "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'a'\n";
    let files = [("/etc/containerd/config.toml", &*main), ("/etc/containerd/d.toml", import)];
    let crun = json!({"runtimes": {"crun": {"runtime_type": "io.containerd.runc.v2"}}});
    let shown = outcome("containerd.service", "", &files, crun).unwrap();
    assert!(shown.contains("d.toml") && shown.contains("SystemdCgroup = true"), "{shown}");
}

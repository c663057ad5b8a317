//! Keys and sysctls under injected crashes, and the rescue. The kernel's files are plain ones here.

use super::*;
use crate::rescue::program as rescue;

const SHARED: &str = "/etc/shared.toml";
const HOSTS_TEXT: &str = "# theirs\na = 0 # zero\nz = 9\n";

fn host() -> Tree {
    tree([
        (SHARED, file(HOSTS_TEXT, 0o640)),
        ("/proc/sys/net/a", file("0\n", 0o644)),
        ("/proc/sys/net/b", file("0\n", 0o644)),
    ])
}

fn edit(path: &str, key: &str, value: u8) -> Value {
    json!({"path": path, "format": "toml", "set": [{"key": [key], "value": value}]})
}

fn revision() -> Value {
    let edits = [edit(SHARED, "a", 1), edit("/opt/new/made.toml", "a", 1)];
    json!({"version": "1", "edits": edits, "sysctls": {"net.a": 1}})
}

impl Bench {
    fn set(&self, plugin: &str, spec: Option<&Value>, healthy: bool) -> Result<(), Failure> {
        let plugin = &plugin.into();
        let revision = spec.map(|spec| self.revision_of(plugin, spec.clone(), &Tree::new()));
        self.go_to(plugin, revision, healthy)
    }

    fn leave_pending(&self, spec: Value) {
        let (site, plugin) = (&self.site, &"p".into());
        let revision = self.revision_of(plugin, spec, &Tree::new()).into();
        let change = Transaction::begin(
            site,
            plugin,
            Goal::Install {
                revision,
                stable: None,
                granted: Disruption::None,
                rehearsed: Default::default(),
            },
        )
        .unwrap();
        change
            .stage(site, plugin)
            .and_then(|()| change.journal.run_phase(Phase::Apply, site, plugin))
            .unwrap();
    }

    fn shared(&self) -> String {
        String::from_utf8(self.site.root.read(SHARED).unwrap()).unwrap()
    }

    fn rewrite_shared(&self, text: &str) {
        fs::write(self.on_disk(SHARED), text).unwrap();
    }
}

#[test]
fn an_undo_keeps_what_others_wrote_meanwhile_unless_they_broke_the_file() {
    let bench = Bench::with(&host());
    bench.leave_pending(revision());
    bench.rewrite_shared(&bench.shared().replace("z = 9", "z = 8"));
    bench.recover("p");
    let theirs = HOSTS_TEXT.replace("z = 9", "z = 8");
    assert_eq!(bench.host()[SHARED], file(&theirs, 0o640));

    bench.leave_pending(revision());
    let broken = bench.dir.path().join("broken");
    fs::write(&broken, "[").unwrap();
    fs::rename(broken, bench.on_disk(SHARED)).unwrap();
    bench.recover("p");
    assert_eq!(bench.host()[SHARED], file(&theirs, 0o640));
}

#[tokio::test]
async fn the_rescue_undoes_a_pending_change_only_once_the_sidecar_is_gone() {
    let bench = Bench::with(&host());
    bench.leave_pending(revision());
    let (config, changed) = (config(bench.dir.path()), bench.host());
    assert!(!rescue::attempt(config.clone(), "unused".into()).await.unwrap());
    assert_eq!(bench.host(), changed);

    let Bench { site, dir } = bench;
    drop(site);
    assert!(rescue::attempt(config.clone(), "unused".into()).await.unwrap());
    let host_now = crate::Host::open(config).await.unwrap();
    let mut now = Tree::new();
    read_tree(&dir.path().join("root"), "", &mut now);
    assert_eq!(now, stacked([&host()]));

    let content: Content = serde_json::from_value(revision()).unwrap();
    let name = Some(content.reference(&"p".into()).name);
    let resume = || host_now.resume("p".into(), name.clone(), Default::default());
    assert!(resume().await.unwrap().unwrap_err().message.contains("the node undid it itself"));
    assert_eq!(resume().await, None);
}

#[tokio::test]
async fn a_plugin_that_is_stuck_keeps_the_rescue_from_no_other() {
    let Bench { site, dir } = {
        let bench = Bench::with(&host());
        bench.leave_pending(revision());
        bench
    };
    for stuck in ('a'..='o').map(|name| PluginName::from(name.to_string())) {
        site.state.ensure_folder(&paths::folder(&stuck)).unwrap();
        site.state.write(&paths::file(&stuck, paths::PENDING), &"no journal").unwrap();
    }
    drop(site);
    rescue::attempt(config(dir.path()), "unused".into()).await.unwrap_err();
    assert_eq!(fs::read_to_string(dir.path().join(format!("root{SHARED}"))).unwrap(), HOSTS_TEXT);
}

#[test]
fn a_value_that_the_kernel_prints_otherwise_is_no_drift() {
    let bench = Bench::with(&host());
    let (site, plugin, spec) = (&bench.site, &"p".into(), json!({"sysctls": {"net.a": "0x3"}}));
    bench.set("p", Some(&spec), true).unwrap();
    let drifted = |printed| {
        fs::write(bench.dir.path().join("root/proc/sys/net/a"), printed).unwrap();
        let record = site.state.record(plugin).unwrap().unwrap();
        differences(site, plugin, &record, &bench.revision_of(plugin, spec.clone(), &Tree::new()))
            .unwrap()
            .drifted
    };
    site.state.write(&paths::file(plugin, "sysctls.json"), &json!({"net.a=0x3": "3"})).unwrap();
    assert_eq!((drifted("3"), drifted("4")), (vec![], vec!["~ sysctl net.a".into()]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_key_has_its_one_owners_value_or_else_the_hosts(
        history in prop::collection::vec(
            (0..2usize, prop::option::weighted(0.8, ("[ab]", 1..4u8)), any::<bool>(), 0..40usize),
            1..10,
        ),
    ) {
        let bench = Bench::with(&host());
        let mut model: [Option<(String, u8)>; 2] = [None, None];
        for (who, wish, healthy, crash_at) in history {
            let plugin = ["p", "q"][who];
            let spec = wish.as_ref().map(|(key, value)| {
                json!({"edits": [edit(SHARED, key, *value)], "sysctls": {format!("net.{key}"): value}})
            });
            let change = || bench.set(plugin, spec.as_ref(), healthy);
            let (result, crashed) = with_fault(Fault::Crash(crash_at), change);
            bench.recover(plugin);

            let clashes = wish.iter().zip(&model[1 - who]).any(|(ours, theirs)| ours.0 == theirs.0);
            prop_assert!(result.is_ok() == (healthy && !clashes) || (crashed && result.is_err()));
            if result.is_ok() {
                model[who] = wish;
            }
            for (key, original) in [("a", Some(0)), ("b", None)] {
                let value = model.iter().flatten().find(|it| it.0 == key).map(|it| it.1);
                let text = bench.shared();
                let found = text.lines().find_map(|it| it.strip_prefix(&format!("{key} = "))?[..1].parse().ok());
                prop_assert_eq!(found, value.or(original));
                let sysctl = fs::read_to_string(bench.on_disk(&format!("/proc/sys/net/{key}"))).unwrap();
                prop_assert_eq!(sysctl, format!("{}\n", value.unwrap_or(0)));
            }
        }
        for plugin in ["p", "q"] {
            bench.set(plugin, None, true).unwrap();
        }
        prop_assert_eq!(bench.host(), stacked([&host()]));
    }
}

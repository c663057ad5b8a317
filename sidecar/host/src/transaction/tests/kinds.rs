//! The test that every kind must pass: its example under a fault at each change to the disk.

use std::os::unix::fs::{MetadataExt, chown};

use refit_api::{Body, Capability};
use rustix::fs::{XattrFlags, setxattr};

use super::*;
use crate::resource::examples;

impl Bench {
    /// Each of the host's files has a mode, owner and attribute that Refit would not give it.
    fn of_example(files: &[(&str, &str)]) -> Self {
        let item = |text: &str| text.strip_prefix("-> ").map_or_else(|| file(text, 0o640), link);
        let mut bench = Self::with(&files.iter().map(|it| (it.0.into(), item(it.1))).collect());
        bench.site.probe.capabilities.extend([Capability::Systemd]);
        bench.site.probe.system.os = "debian".into();
        for path in files.iter().map(|it| bench.on_disk(it.0)).filter(|it| !it.is_symlink()) {
            if rustix::process::geteuid().is_root() {
                chown(&path, Some(1234), Some(4321)).unwrap();
            }
            fs::set_permissions(&path, fs::Permissions::from_mode(0o4750)).unwrap();
            setxattr(&path, "user.note", b"the host's", XattrFlags::empty()).unwrap();
        }
        bench
    }

    /// Every path, with its bytes, mode, owner and attributes.
    fn snapshot(&self) -> Vec<String> {
        let describe = |(path, item): (String, Item<String>)| {
            let metadata = self.on_disk(&path).symlink_metadata().unwrap();
            let (owner, attributes) =
                ((metadata.uid(), metadata.gid()), self.site.root.attributes(&path));
            format!("{path} {item:?} {owner:?} {:?}", attributes.unwrap())
        };
        self.host().into_iter().map(describe).collect()
    }

    fn reach(&self, spec: Option<&Value>) {
        self.go_to(&"p".into(), self.prepare(spec), true).unwrap();
    }

    fn prepare(&self, spec: Option<&Value>) -> Option<Revision> {
        let plugin = &"p".into();
        spec.map(|spec| {
            let content: Content = serde_json::from_value(spec.clone()).unwrap();
            let files = content.files.into_iter().map(|it| match it.body {
                Body::Text(text) => (it.path, file(&text, 0o644)),
                Body::Link(target) => (it.path, link(&target)),
                body => panic!("an example has {body:?}"),
            });
            self.revision_of(plugin, spec.clone(), &files.collect())
        })
    }
}

fn at_every_point(fault: fn(usize) -> Fault, healthy: bool) {
    for (kind, example) in examples() {
        let [first, second] = example.revisions.each_ref().map(Some);
        for (old, new) in [(None, first), (first, second), (second, None)] {
            let bench = Bench::of_example(&example.host);
            let untouched = bench.snapshot();
            let [before, after] = [old, new].map(|spec| {
                bench.reach(spec);
                (
                    bench.snapshot(),
                    bench.site.state.record(&"p".into()).unwrap().map(|it| it.current),
                )
            });
            assert_ne!(before.0, after.0, "{kind}");
            for point in 0.. {
                bench.reach(old);
                let revision = bench.prepare(new);
                let change = || bench.go_to(&"p".into(), revision, healthy);
                let (result, was_met) = with_fault(fault(point), change);
                bench.recover("p");
                let now = (
                    bench.snapshot(),
                    bench.site.state.record(&"p".into()).unwrap().map(|it| it.current),
                );
                let context = format!("{kind}, {:?}: {result:?}", fault(point));
                assert_eq!(&now, if result.is_ok() { &after } else { &before }, "{context}");
                if !was_met {
                    assert!(point > 5 && result.is_ok() == healthy, "{context}");
                    break;
                }
            }
            bench.reach(None);
            assert_eq!(bench.snapshot(), untouched, "{kind}");
            assert_eq!(bench.site.state.plugins().unwrap(), []);
        }
    }
}

#[test]
fn a_crash_at_any_point_leaves_the_host_wholly_old_or_wholly_new() {
    at_every_point(Fault::Crash, true);
}

#[test]
fn a_crash_at_any_point_of_an_undo_leaves_it_wholly_old() {
    at_every_point(Fault::Crash, false);
}

#[test]
fn a_failed_write_at_any_point_leaves_it_as_the_result_says() {
    at_every_point(Fault::Error, true);
}

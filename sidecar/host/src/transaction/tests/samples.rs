//! The journals and kept revisions that each version of Refit has left in a state folder.

use std::{fs, path::Path};

use refit_api::read_whole;
use serde_json::Value;

use crate::{
    state::{Manifest, Pack},
    transaction::journal::Journal,
};

#[test]
fn sampled_journals_and_revisions_load_with_no_field_left_over() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/samples");
    for version in fs::read_dir(samples).unwrap() {
        let archive = fs::File::open(version.unwrap().path().join("sample-2.tar.gz")).unwrap();
        let disk = tempfile::tempdir().unwrap();
        tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(&disk).unwrap();
        let plugins = disk.path().join("state/plugins");

        for journal in ["sample/installed.json", "sample-pending/pending.json"] {
            let stored = fs::read(plugins.join(journal)).unwrap();
            let journal: Journal = serde_json::from_slice(&stored).unwrap();
            assert_eq!(
                serde_json::json!(journal),
                serde_json::from_slice::<Value>(&stored).unwrap()
            );
        }
        let files = fs::read_dir(plugins.join("sample")).unwrap().map(|it| it.unwrap().path());
        let packs = files.filter(|path| path.extension().is_some_and(|it| it == "revision"));
        let indexes: Vec<Value> =
            packs.map(|path| Pack(fs::File::open(path).unwrap()).index().unwrap()).collect();
        assert_eq!(indexes.len(), 2);
        indexes.iter().for_each(|it| drop(read_whole::<Manifest>(it).unwrap()));
    }
}

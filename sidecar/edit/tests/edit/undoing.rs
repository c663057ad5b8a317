//! Undoing and repeating an edit when others have changed the file since.

use refit_api::EditFormat::{Env, Json, Toml, Yaml};

use super::*;

fn undone(text: &str, edited: &Edited) -> String {
    undo(Some(text), &edited.undo).unwrap().unwrap()
}

#[test]
fn an_entry_is_found_again_after_others_moved_it() {
    let edited = edit(Yaml, PROVIDERS, &[entry("providers", json!({"name": "own"}))]);
    let theirs = |text| after(text, "providers:\n", "  - name: first\n") + "  - name: last # new\n";
    assert_eq!(undone(&theirs(&edited.text), &edited), theirs(PROVIDERS));
}

#[test]
fn a_parent_that_was_made_stays_if_others_have_moved_in() {
    for (format, text, expected) in [
        (Toml, "x = 1\n", "x = 1\n\n[a]\ntheirs = 2\n"),
        (Yaml, "x: 1\n", "x: 1\na:\n  theirs: 2\n"),
        (Json, r#"{"x": 1}"#, r#"{"x": 1, "a": {"theirs": 2}}"#),
    ] {
        let ours = edit(format, text, &[set("a ours", 1)]);
        let theirs = edit(format, &ours.text, &[set("a theirs", 2)]);
        assert_eq!(undone(&theirs.text, &ours), expected);
    }
}

#[test]
fn a_file_that_was_made_goes_unless_others_have_written_to_it() {
    for format in [Toml, Yaml, Json, Env] {
        let ours = apply(format, None, &[set("ours", 1)], None).unwrap();
        assert_eq!(undo(Some(&ours.text), &ours.undo), Ok(None));
        assert_eq!(undo(Some(&format!("{}\n", ours.text)), &ours.undo), Ok(None));
        assert_eq!(undo(None, &ours.undo), Ok(None));

        let both = apply(format, Some(&ours.text), &[set("theirs", 2)], None).unwrap();
        let theirs = apply(format, None, &[set("theirs", 2)], None).unwrap();
        assert_eq!(undone(&both.text, &ours), theirs.text);
    }
}

#[test]
fn a_key_that_someone_changed_still_gets_its_old_value_back() {
    let assignments = [set("maxPods", 250)];
    let edited = edit(Yaml, KUBELET, &assignments);
    let drifted = edited.text.replace("250", "300");
    assert_eq!(unmet(Yaml, Some(&drifted), &assignments).unwrap(), [&assignments[0]]);
    assert_eq!(undone(&drifted, &edited), KUBELET);

    let repaired = apply(Yaml, Some(&drifted), &assignments, Some(&edited.undo)).unwrap();
    assert_eq!(repaired, edited);
}

#[test]
fn what_someone_deleted_stays_deleted() {
    let edited = edit(Yaml, "a:\n  b: 1\n", &[set("a b", 2)]);
    for theirs in ["c: 1\n", "a: off\n"] {
        assert_eq!(undone(theirs, &edited), theirs);
    }
    assert_eq!(undo(None, &edited.undo), Ok(None));
}

#[test]
fn an_upgrade_gives_back_dropped_keys_and_moves_none() {
    let first = edit(Env, "A='0'\n", &[set("A", 1), set("B", 1), set("C", 1)]);
    let theirs = first.text.clone() + "THEIRS=1\n";
    let second = apply(Env, Some(&theirs), &[set("B", 2), set("D", 2)], Some(&first.undo)).unwrap();
    assert_eq!(second.text, "A='0'\nB=2\nTHEIRS=1\nD=2\n");
    assert_eq!(undone(&second.text, &second), "A='0'\nTHEIRS=1\n");
}

#[test]
fn a_header_that_was_written_for_a_key_goes_with_it() {
    let edited = edit(Toml, "[a.b]\nc = 1\n", &[set("a d", 2)]);
    assert_eq!(edited.text, "[a.b]\nc = 1\n\n[a]\nd = 2\n");
}

#[test]
fn many_keys_go_back_in_their_old_spelling() {
    for (format, text) in [
        (Toml, "a = 0x1 # one\nb = 'b'\n"),
        (Yaml, "a: 0x1 # one\nb:\n"),
        (Json, "{\n  \"a\": 1.0,\n  \"b\": null\n}\n"),
        (Json, r#"{"a": 1.0, "b": null}"#),
        (Env, "a='1' # one\nexport b=\n"),
    ] {
        edit(format, text, &["c", "a", "d", "b", "e"].map(|key| set(key, 2)));
    }
}

#[test]
fn a_record_outlives_the_process() {
    let record = edit(Yaml, PROVIDERS, &[entry("providers", json!({"name": "own"}))]).undo;
    assert_eq!(serde_json::from_value::<refit_edit::Undo>(json!(record)).unwrap(), record);
}

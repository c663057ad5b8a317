//! What holds for any text at all. The fuzz target runs the same check.

use refit_api::{Assignment, EditFormat};
use refit_edit::{apply, undo, unmet};
use serde_json::json;

/// Keys that the samples have, and some that they lack.
const KEYS: [&[&str]; 8] = [
    &["a"],
    &["a", "b"],
    &["plugins", "a"],
    &["authentication"],
    &["providers"],
    &["log-opts", "a"],
    &["LONG"],
    &["version"],
];

pub(crate) fn is_edited_correctly_or_refused(format: EditFormat, text: &str) {
    let values = [json!("x y"), json!({"b": [1]}), json!([]), json!({"name": "own"})];
    // The length picks two keys and their values.
    for (i, key) in KEYS.into_iter().skip(text.len() % 4).step_by(4).enumerate() {
        let value = values[(i + text.len() / 4) % values.len()].clone();
        let entry = value["name"].as_str().map(|name| ("name".into(), name.into()));
        let key = key.iter().map(ToString::to_string).collect();
        let set = [Assignment {
            key,
            entry: entry.map(|it| [it].into()),
            value: Some(value),
            ..Default::default()
        }];
        let Ok(edited) = apply(format, Some(text), &set, None) else { continue };
        assert_eq!(unmet(format, Some(&edited.text), &set), Ok(Vec::new()));
        assert_eq!(undo(Some(&edited.text), &edited.undo), Ok(Some(text.into())));
        // Once someone else has touched the file, the undo has to work on its text.
        if let Ok(Some(undone)) = undo(Some(&format!("\n{}", edited.text)), &edited.undo) {
            assert!(unmet(format, Some(&undone), &set).is_ok(), "{undone:?}");
        }
    }
}

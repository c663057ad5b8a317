//! Edits to files in the shapes that hosts have them.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod any_text;
mod lines;
mod properties;
mod refusals;
mod undoing;
mod writing;

use refit_api::{Assignment, EditFormat};
use refit_edit::{Edited, apply, undo, unmet};
use serde_json::{Value, json};

const CONTAINERD_2: &str = include_str!("files/containerd-2.toml");
const CONTAINERD_3: &str = include_str!("files/containerd-3.toml");
const KUBELET: &str = include_str!("files/kubelet.yaml");
const PROVIDERS: &str = include_str!("files/credential-providers.yaml");
const DAEMON: &str = include_str!("files/daemon.json");
const KUBELET_ENV: &str = include_str!("files/kubelet.env");
const SSHD: &str = include_str!("files/sshd_config");
const JOURNAL: &str = include_str!("files/journal.ini");

/// The levels of `key` are separated by spaces.
fn set(key: &str, value: impl Into<Value>) -> Assignment {
    let key = key.split(' ').map(str::to_owned).collect();
    Assignment { key, value: Some(value.into()), ..Default::default() }
}

/// The entry of the list at `key` that has the value's name.
fn entry(key: &str, value: Value) -> Assignment {
    let entry = serde_json::from_value(json!({"name": value["name"]})).unwrap();
    Assignment { entry, ..set(key, value) }
}

/// Edits `text`, and checks what holds for every edit that is undone: the text returns, also when
/// someone has added to the file in between.
#[track_caller]
fn edit(format: EditFormat, text: &str, set: &[Assignment]) -> Edited {
    let edited = apply(format, Some(text), set, None).unwrap();
    assert_eq!(unmet(format, Some(&edited.text), set).unwrap(), Vec::<&Assignment>::new());
    assert_eq!(undo(Some(&edited.text), &edited.undo).unwrap().unwrap(), text);
    let undone = undo(Some(&touched(format, &edited.text)), &edited.undo);
    assert_eq!(undone.unwrap().unwrap(), touched(format, text));
    edited
}

/// The text with a new first line that changes no meaning.
fn touched(format: EditFormat, text: &str) -> String {
    let body = text.trim_start_matches('\u{feff}');
    let line = if format == EditFormat::Json { "" } else { "# Seen." };
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    [&text[..text.len() - body.len()], line, newline, body].concat()
}

/// `text` with `lines` added after the first `mark`.
#[track_caller]
fn after(text: &str, mark: &str, lines: &str) -> String {
    assert!(text.contains(mark), "no {mark:?} in {text}");
    text.replacen(mark, &[mark, lines].concat(), 1)
}

//! Reversible edits to files that others own: text in, text out.
//!
//! An edit is first made to what the file means. The text is then brought to that meaning by
//! splices, so that every other byte stays, and is read again: unless it means exactly what was
//! intended, the edit is refused.

mod document;
mod error;
mod flags;
mod meaning;
mod outline;
mod rewrite;
mod slot;
mod syntax;
mod text;

use refit_api::{Assignment, EditFormat};
use serde::{Deserialize, Serialize};

pub use crate::error::{EditError, MAX_BYTES};
use crate::{
    document::{BASE_TEMPLATE, Document},
    slot::Slot,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edited {
    pub text: String,
    pub undo: Undo,
    /// The [names](key_name) of the assignments that did not hold before.
    pub changed: Vec<String>,
}

/// What it takes to undo an edit. It holds the file's text, so it is as secret as the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undo {
    format: EditFormat,
    slots: Vec<Slot>,
    /// The file without the edit, or `None` if there was no file. It has each slot's old value, as
    /// it was spelled.
    without: Option<String>,
    /// The file with the edit. While the file still has this text, nobody else has changed it.
    with: String,
}

impl Undo {
    /// Whether there would be no file but for the edit.
    pub fn made_the_file(&self) -> bool {
        self.without.is_none()
    }

    /// The file as the edit left it.
    pub fn edited_text(&self) -> &str {
        &self.with
    }
}

/// Makes the assignments hold in `text`, which is `None` for a file that does not exist.
///
/// `earlier` is the record of the same owner's last edit to this file, which the new record
/// replaces. Keys that are no longer assigned get their old values back.
pub fn apply(
    format: EditFormat,
    text: Option<&str>,
    set: &[Assignment],
    earlier: Option<&Undo>,
) -> Result<Edited, EditError> {
    let slots: Vec<Slot> = set.iter().map(Slot::of).collect();
    let without = match earlier {
        Some(earlier) => undo(text, earlier)?,
        None => text.map(str::to_owned),
    };
    // Keys that stay assigned are edited where they are, so that an upgrade moves nothing.
    let start = match (text, earlier) {
        (Some(text), Some(earlier))
            if earlier.format == format
                && earlier.slots.iter().any(|slot| slots.contains(slot)) =>
        {
            Some(give_back(text, earlier, |slot| !slots.contains(slot))?.text())
        }
        _ => without.clone(),
    };
    let mut document = Document::parse(format, start.as_deref())?;
    let changed = set.iter().filter(|it| !slot::holds(&document, it)).map(key_name).collect();
    slot::assign(&mut document, set)?;
    slot::spell_literals(&mut document, set)?;
    let text = document.text();
    Ok(Edited { undo: Undo { format, slots, without, with: text.clone() }, text, changed })
}

/// Gives each assigned key the value that it had before the edit, whatever it has now, and keeps
/// all else that others have done since. `None` means that the file should not exist.
pub fn undo(text: Option<&str>, record: &Undo) -> Result<Option<String>, EditError> {
    let Some(text) = text else { return Ok(None) };
    if text == record.with || Some(text) == record.without.as_deref() {
        return Ok(record.without.clone());
    }
    let text = give_back(text, record, |_| true)?.text();
    let is_ours_alone =
        record.without.is_none() && ["", "{}", BASE_TEMPLATE.trim()].contains(&text.trim());
    Ok((!is_ours_alone).then_some(text))
}

fn give_back(
    text: &str,
    record: &Undo,
    is_due: impl Fn(&Slot) -> bool,
) -> Result<Document, EditError> {
    let original = Document::parse(record.format, record.without.as_deref())?;
    let mut document = Document::parse(record.format, Some(text))?;
    let due: Vec<_> = record.slots.iter().rev().filter(|slot| is_due(slot)).collect();
    slot::restore(&mut document, &due, &original)?;
    Ok(document)
}

/// What a file means.
pub fn read(format: EditFormat, text: &str) -> Result<serde_json::Value, EditError> {
    Ok(Document::parse(format, Some(text))?.meaning)
}

/// The assignments that do not hold in `text`.
pub fn unmet<'a>(
    format: EditFormat,
    text: Option<&str>,
    set: &'a [Assignment],
) -> Result<Vec<&'a Assignment>, EditError> {
    let document = Document::parse(format, text)?;
    Ok(set.iter().filter(|set| !slot::holds(&document, set)).collect())
}

/// The key as messages name it, such as `providers[name=ecr]`. It shows no value, except an added
/// list entry or a flag's name.
pub fn key_name(assignment: &Assignment) -> String {
    Slot::of(assignment).to_string()
}

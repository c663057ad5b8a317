//! Files that `edits` opens, with the property tests' own check.
#![no_main]

#[path = "../../sidecar/edit/tests/edit/any_text.rs"]
mod any_text;

use refit_api::EditFormat::{Env, Ini, Json, Lines, Toml, Yaml};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for format in [Toml, Yaml, Json, Env, Lines, Ini] {
        any_text::is_edited_correctly_or_refused(format, text);
    }
});

//! Files and values that are not edited, and what is said about them.

use refit_api::EditFormat::{Env, Json, Toml, Yaml};
use refit_edit::{EditError, MAX_BYTES};

use super::*;

#[track_caller]
fn refused(format: EditFormat, text: &str, assignment: Assignment, start: &str) {
    let message = apply(format, Some(text), &[assignment], None).unwrap_err().to_string();
    assert!(message.starts_with(start), "{message}");
}

#[test]
fn a_file_that_does_not_parse_is_refused_with_its_line() {
    refused(Toml, "a = 1\nb = \n", set("a", 2), "line 2: not valid TOML");
    refused(Toml, "a = 1\na = 1\n", set("a", 2), "line 2: not valid TOML");
    refused(Yaml, "a: 1\nb: c: d\n", set("a", 2), "line 2: not valid YAML");
    refused(Json, "{\n// why\n}", set("a", 2), "line 2: not valid JSON");
    refused(Env, "A=1\nB='x\n", set("A", 2), "line 2: not valid NAME=value syntax: a quote");
}

#[test]
fn a_value_in_the_way_is_not_overwritten() {
    refused(Toml, "\na = 1\n", set("a b", 2), "line 2: a is a plain value, where a table is");
    refused(Yaml, "x: 1\na: [1]\n", set("a b", 2), "line 2: a is a list, where a table is");
    refused(Json, "[]", set("a", 2), "line 1: the top level is a list");
    let own = entry("a", json!({"name": "own"}));
    refused(Json, "{\n\"a\": {}}", own, "line 2: a is a table, where a list is");
}

#[test]
fn a_value_that_the_format_cannot_hold_is_refused() {
    refused(Toml, "", set("a", json!({"b": [null]})), "a: TOML has no null");
    refused(Toml, "", set("a", u64::MAX), "a: TOML has no integer this large");
    refused(Env, "", set("A", "x\nB=y"), "A: an env file takes no line breaks");
    refused(Env, "", set("A", Value::Null), "A: an env file takes a string");
    refused(Env, "", set("A;B", 1), "\"A;B\": an env file takes one name");
}

#[test]
fn a_key_that_names_more_than_one_place_is_refused() {
    let linked = "base: &base\n  a: 1\ncopy: *base\nmerged:\n  <<: *base\nplain: 1\n";
    refused(Yaml, linked, set("base a", 2), "line 1: an anchor");
    refused(Yaml, linked, set("copy a", 2), "line 3: an anchor");
    refused(Yaml, linked, set("merged a", 2), "line 4: an anchor");
    assert!(edit(Yaml, linked, &[set("plain", 2)]).text.ends_with("plain: 2\n"));

    refused(Yaml, "a: 1\n---\na: 1\n", set("a", 2), "line 2: a second document");
    refused(Json, "{\"a\": 1,\n\"a\": 1}", set("a", 2), "line 2: the key appears a second time");
    let own = entry("a", json!({"name": "own"}));
    refused(Yaml, "a:\n- name: own\n- name: own\n", own, "line 3: a second entry");
}

#[test]
fn an_edit_that_would_change_another_value_is_refused() {
    refused(Yaml, "a:\n  b: &x 1\nc: *x\n", set("a", 2), "line 1: a cannot be changed");
    // A line after it would add a line break to the string.
    refused(Yaml, "a: |\n  text", set("b", 2), "line 1: b cannot be changed");
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let full = "#".repeat(MAX_BYTES);
    assert_eq!(unmet(Env, Some(&full), &[]), Ok(Vec::new()));
    assert_eq!(apply(Env, Some(&full), &[set("A", 1)], None), Err(EditError::TooLarge));
    assert_eq!(unmet(Env, Some(&(full + "#")), &[]), Err(EditError::TooLarge));
}

#[test]
fn a_small_file_that_would_take_much_memory_or_time_is_refused() {
    let levels = (1..30).map(|i| format!("a{i}: &a{i} [*a{0}, *a{0}]\n", i - 1));
    let doubling = format!("a0: &a0 x\n{}", levels.collect::<String>());
    refused(Yaml, &doubling, set("b", 1), "line 16: its aliases stand for more than 1 MiB");
    let copies = format!("a: &a {}\nc: [{}]", "x".repeat(100_000), "*a,".repeat(100_000));
    refused(Yaml, &copies, set("b", 1), "line 2: its aliases stand for");
    refused(Yaml, "a: &a [*a]", set("b", 1), "line 1: its aliases stand for");

    let deep = |level: &str| level.repeat(MAX_BYTES / 4);
    for text in [deep("["), deep("- ")] {
        refused(Yaml, &text, set("b", 1), "line 1: it is nested more than 64 deep");
    }
    refused(Json, &deep("["), set("b", 1), "line 1: not valid JSON");
    for text in [format!("a = {}", deep("[")), deep("a.") + "a = 1", format!("[{}a]", deep("a."))] {
        refused(Toml, &text, set("b", 1), "line 1: not valid TOML");
    }
}

//! What holds for any assignment to any of the sample files, as earlier edits have left them.

use std::collections::BTreeSet;

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use refit_api::EditFormat::{Env, Ini, Json, Lines, Toml, Yaml};
use refit_edit::EditError;

use super::*;

/// Each file with keys that it has, which assignments start from.
#[rustfmt::skip]
const FILES: &[(EditFormat, &str, &[&str])] = &[
    (Toml, CONTAINERD_2, &["a", "imports", "disabled_plugins", "plugins", "timeouts",
        "plugins io.containerd.grpc.v1.cri containerd"]),
    (Toml, CONTAINERD_3, &["a", "grpc", "grpc uid", "built", "metrics", "debug log", "mirror",
        "plugins", "plugins io.containerd.cri.v1.runtime containerd runtimes"]),
    (Yaml, KUBELET, &["a", "authentication", "authentication webhook", "clusterDNS", "motd",
        "featureGates", "evictionHard", "tlsCipherSuites", "clusterDomain"]),
    (Yaml, PROVIDERS, &["a", "providers"]),
    (Json, DAEMON, &["a", "log-opts", "registry-mirrors", "default-address-pools", "mtu"]),
    (Env, KUBELET_ENV, &["A", "LANG", "LONG", "EMPTY", "KUBELET_EXTRA_ARGS"]),
    (Lines, SSHD, &["a", "PermitRootLogin", "AcceptEnv", "X11Forwarding", "Banner", "LoginGraceTime"]),
    (Ini, JOURNAL, &["a", "top", "Journal", "Journal Path", "Journal Compress", "Empty", "New"]),
    (Toml, "", &["a", "b"]),
    (Yaml, "# Nothing.\n", &["a", "b"]),
    (Yaml, "{a: {b: , c: 1}}", &["a", "b"]),
    (Json, "{}", &["a", "b"]),
];

fn name() -> impl Strategy<Value = String> {
    select(&["a", "b", "c.d", "on", "é #"][..]).prop_map(String::from)
}

fn value() -> impl Strategy<Value = Value> {
    let plain = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        select(&[0.5, -1e21, 1e-7][..]).prop_map(Value::from),
        "[a1 #:,'\"\\\\$\\[{~é\u{2028}\t\n-]{0,5}".prop_map(Value::from),
    ];
    plain.prop_recursive(3, 8, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((name(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn assignment(starts: &'static [&str]) -> impl Strategy<Value = Assignment> {
    let entry_name = prop::option::weighted(0.3, select(&["near", "cloud", "own"][..]));
    (select(starts), prop::collection::vec(name(), 0..3), entry_name, value()).prop_map(
        |(start, below, entry_name, value)| {
            let mut assignment = match entry_name {
                Some(name) => entry(start, json!({"name": name, "a": value})),
                None => set(start, value),
            };
            assignment.key.extend(below);
            assignment
        },
    )
}

fn case() -> impl Strategy<Value = (EditFormat, String, Vec<Assignment>)> {
    (select(FILES), any::<bool>()).prop_flat_map(|((format, text, starts), has_crlf)| {
        let text = if has_crlf { text.replace('\n', "\r\n") } else { text.to_owned() };
        (Just(format), Just(text), prop::collection::vec(assignment(starts), 2..8))
    })
}

/// `None` if the assignment does not fit the file. No other refusal is expected of these files.
fn attempt(format: EditFormat, text: &str, assignment: &Assignment) -> Option<Edited> {
    match apply(format, Some(text), std::slice::from_ref(assignment), None) {
        Err(EditError::WrongKind { .. } | EditError::Value { .. }) => None,
        other => Some(other.unwrap_or_else(|e| panic!("{e}\n{assignment:?}\n{text}"))),
    }
}

/// The assignments that fit the file and each other, and the text after one at a time.
fn in_turn(format: EditFormat, text: &str, all: Vec<Assignment>) -> (String, Vec<Assignment>) {
    let (mut text, mut set) = (text.to_owned(), Vec::<Assignment>::new());
    for assignment in all {
        if set.iter().all(|other| !other.overlaps(&assignment))
            && let Some(edited) = attempt(format, &text, &assignment)
        {
            text = edited.text;
            set.push(assignment);
        }
    }
    (text, set)
}

fn holds(format: EditFormat, text: &str, assignment: &Assignment) -> bool {
    unmet(format, Some(text), std::slice::from_ref(assignment)).unwrap().is_empty()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_edit_holds_and_repeating_or_undoing_it_twice_changes_nothing(
        (format, mut text, assignments) in case(),
    ) {
        for assignment in assignments {
            let Some(edited) = attempt(format, &text, &assignment) else { continue };
            prop_assert!(holds(format, &edited.text, &assignment));
            let again = apply(format, Some(&edited.text), &[assignment], Some(&edited.undo));
            prop_assert_eq!(again, Ok(Edited { changed: Vec::new(), ..edited.clone() }));
            prop_assert_eq!(undo(Some(&edited.text), &edited.undo), Ok(Some(text.clone())));

            let once = undo(Some(&touched(format, &edited.text)), &edited.undo).unwrap();
            prop_assert_eq!(undo(once.as_deref(), &edited.undo), Ok(once));
            text = edited.text;
        }
    }

    #[test]
    fn keys_that_are_set_together_give_the_lines_that_they_give_in_turn(
        (format, original, assignments) in case(),
    ) {
        let (text, set) = in_turn(format, &original, assignments);
        let together = apply(format, Some(&original), &set, None).unwrap().text;
        prop_assert!(set.iter().all(|assignment| holds(format, &together, assignment)));
        // Two new sections at one place may come in either order.
        let lines = |text: &str| text.lines().map(String::from).collect::<BTreeSet<_>>();
        prop_assert_eq!(lines(&together), lines(&text));
    }

    #[test]
    fn keys_that_are_given_back_together_give_the_text_that_they_give_in_turn(
        (format, original, assignments) in case(),
    ) {
        let set = in_turn(format, &original, assignments).1;
        let edited = apply(format, Some(&original), &set, None).unwrap();
        let mut text = Some(touched(format, &edited.text));
        let together = undo(text.as_deref(), &edited.undo).unwrap();
        let mut record = json!(edited.undo);
        for slot in record["slots"].take().as_array().unwrap().iter().rev() {
            record["slots"] = json!([slot]);
            text = undo(text.as_deref(), &serde_json::from_value(record.clone()).unwrap()).unwrap();
        }
        prop_assert_eq!(together, text);
    }

    #[test]
    fn a_mangled_file_is_edited_correctly_or_refused(
        (format, text, assignments) in case(),
        marks in prop::collection::vec((any::<Index>(), "[ \t\r\n#:,'\"&*!|>?=.\\[\\]{}-]{0,2}"), 1..4),
    ) {
        let mut chars: Vec<String> = text.chars().chain([' ']).map(String::from).collect();
        for (index, mark) in marks {
            *index.get_mut(&mut chars) = mark;
        }
        let text = chars.concat();
        for assignment in assignments {
            if let Ok(edited) = apply(format, Some(&text), std::slice::from_ref(&assignment), None) {
                prop_assert!(holds(format, &edited.text, &assignment));
                prop_assert_eq!(undo(Some(&edited.text), &edited.undo), Ok(Some(text.clone())));
            }
        }
    }

    #[test]
    fn owners_leave_in_any_order_without_disturbing_those_who_stay(
        (format, mut text, assignments) in case(),
        first_to_leave in 0..8_usize,
    ) {
        let mut owners: Vec<(Assignment, Edited, bool)> = Vec::new();
        for assignment in assignments {
            if owners.iter().all(|(other, ..)| !other.overlaps(&assignment))
                && let Some(edited) = attempt(format, &text, &assignment)
            {
                let held_before = holds(format, &text, &assignment);
                text.clone_from(&edited.text);
                owners.push((assignment, edited, held_before));
            }
        }
        while !owners.is_empty() {
            let (assignment, edited, held_before) = owners.remove(first_to_leave % owners.len());
            text = undo(Some(&text), &edited.undo).unwrap().unwrap();
            prop_assert_eq!(holds(format, &text, &assignment), held_before);
            prop_assert!(owners.iter().all(|(other, ..)| holds(format, &text, other)));
        }
    }
}

#[test]
fn mangled_text_of_any_kind_is_edited_correctly_or_refused() {
    let linked =
        "%YAML 1.1\n---\nx: &a !t [b, {c: 'd'}]\n? *a\n: >-\n  e\na:\n- b: |\n    f\n...\n";
    for format in [Toml, Yaml, Json, Env, Lines, Ini] {
        let files = FILES.iter().filter(|file| file.0 == format).map(|file| file.1);
        let samples: Vec<_> = files.chain((format == Yaml).then_some(linked)).collect();
        refit_mangle::text(&samples, |text| any_text::is_edited_correctly_or_refused(format, text));
    }
}

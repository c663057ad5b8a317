//! The formats `lines` and `ini`, and flags in an env file.

use refit_api::EditFormat::{Env, Ini, Lines};

use super::*;

fn add(key: &str, line: &str) -> Assignment {
    Assignment { value: None, add: Some(line.into()), ..set(key, "") }
}

fn flags(flags: &[&str]) -> [Assignment; 1] {
    let flags = flags.iter().map(|it| (*it).into()).collect();
    [Assignment { value: None, flags, ..set("ARGS", "") }]
}

#[test]
fn a_line_changes_in_place_and_a_new_one_goes_ahead_of_any_match_block() {
    let all = [
        set("LoginGraceTime", 30),
        set("PermitRootLogin", "yes"),
        set("Banner", "/etc/issue"),
        add("AcceptEnv", "TZ"),
    ];
    let expected = (SSHD
        .replace("\tno ", "\tyes ")
        .replace("Banner\n\n", "Banner /etc/issue\n\nLoginGraceTime 30\n"))
    .replace("LC_*\n", "LC_*\nAcceptEnv TZ\n");
    assert_eq!(edit(Lines, SSHD, &all).text, expected);
}

#[test]
fn a_value_stands_for_every_line_of_its_name() {
    let chrony = "server a iburst\ndriftfile /d\nserver b\nserver c\n";
    let edited = apply(Lines, Some(chrony), &[set("server", json!(["x", "y"]))], None).unwrap();
    assert_eq!(edited.text, "server x\ndriftfile /d\nserver y\n");
    let undone = undo(Some(&format!("{}rtcsync\n", edited.text)), &edited.undo).unwrap();
    assert_eq!(undone.unwrap(), format!("{chrony}rtcsync\n"));
}

#[test]
fn a_line_that_is_there_with_other_blanks_is_not_added_again() {
    let pam = "session\trequired   pam_limits.so\n";
    assert_eq!(edit(Lines, pam, &[add("session", "required  pam_limits.so")]).text, pam);
    let edited = edit(Lines, pam, &[add("session", "optional pam_env.so")]);
    assert_eq!(undo(Some(&edited.text.replace(pam, "")), &edited.undo).unwrap().unwrap(), "");
}

#[test]
fn an_ini_key_joins_its_section_in_the_files_own_style() {
    let all = [
        set("Journal Storage", "volatile"),
        add("Journal Path", "/c"),
        set("Empty a", 1),
        set("New b", "x # y"),
        set("other", 2),
    ];
    let expected = JOURNAL
        .replace("[Empty]\n", "[Empty]\na = 1\n")
        .replace("\n[Journal]\n#", "\nother = 2\n[Journal]\n#");
    let rest = "Storage = volatile\n[New]\nb = x # y\n";
    let edited = edit(Ini, JOURNAL, &all).text;
    assert_eq!(edited.replace("Path = /c\n", ""), expected + rest);
    assert!(
        edited.contains("Path = /b\nPath = /c\n") || edited.contains("volatile\nPath = /c\n"),
        "{edited}"
    );
}

#[test]
fn what_a_program_might_read_otherwise_is_refused() {
    for (format, text, assignment, cause) in [
        (
            Lines,
            SSHD,
            set("permitrootlogin", "yes"),
            "line 4: the file has the key with other capitals",
        ),
        (Lines, SSHD, set("PermitRootLogin", false), "write the word that the file takes"),
        (Lines, SSHD, set("Banner", "a\nPermitRootLogin yes"), "a value has one line"),
        (Lines, SSHD, set("Match", "all"), "it begins a block"),
        (Ini, JOURNAL, set("Journal Long", "x"), "line 8: the value goes on in the next line"),
        (Ini, JOURNAL, set("a]b c", "x"), "no name that such a file can have"),
        (Env, "ARGS=\"$MORE -a\"\n", flags(&["-b"])[0].clone(), "line 1: a shell would expand"),
    ] {
        let refusal = apply(format, Some(text), &[assignment], None).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn flags_are_merged_and_each_owner_takes_back_only_its_own() {
    let text = "ARGS='--v=2  --max_pods 110 --node-labels=a=b'\n";
    let first = edit(Env, text, &flags(&["--max-pods=200", "--rotate"]));
    assert_eq!(first.text, "ARGS=\"--v=2  --max-pods=200 --node-labels=a=b --rotate\"\n");
    let second = edit(Env, &first.text, &flags(&["--v=4"]));
    let without_first = undo(Some(&second.text), &first.undo).unwrap().unwrap();
    assert_eq!(without_first, "ARGS=\"--v=4  --max_pods 110 --node-labels=a=b\"\n");
    assert_eq!(
        undo(Some(&without_first), &second.undo).unwrap().unwrap(),
        text.replace('\'', "\"")
    );

    for text in ["", "ARGS=\n"] {
        assert_eq!(edit(Env, text, &flags(&["-a"])).text, "ARGS=-a\n");
    }
    assert!(
        flags(&["--a=1"])[0].overlaps(&flags(&["--a"])[0])
            && flags(&["--a"])[0].overlaps(&set("ARGS", ""))
    );
    assert!(!flags(&["--a=1"])[0].overlaps(&flags(&["--b"])[0]));
}

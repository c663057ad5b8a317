//! The exact text that an edit gives.

use std::process::Command;

use refit_api::EditFormat::{Env, Json, Toml, Yaml};
use refit_edit::key_name;

use super::*;

const CRI: &str = "plugins io.containerd.grpc.v1.cri";

#[test]
fn a_runtime_joins_the_others_in_containerd_config_version_2() {
    let runsc = json!({"runtime_type": "io.containerd.runsc.v1", "options": {"TypeUrl": "runsc"}});
    let assignments = [
        set(&format!("{CRI} containerd runtimes runsc"), runsc),
        set(&format!("{CRI} containerd runtimes runc options SystemdCgroup"), true),
        set(&format!("{CRI} sandbox_image"), "pause:3.11"),
        set(&format!("{CRI} enable_cdi"), true),
    ];
    let sections = r#"
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
      runtime_type = "io.containerd.runsc.v1"

    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc.options]
      TypeUrl = "runsc"
"#;
    let expected = after(CONTAINERD_2, "# BinaryName = \"\"\n", sections)
        .replace("SystemdCgroup = false", "SystemdCgroup = true")
        .replace("'pause:3.10'", "\"pause:3.11\"")
        .replace("16_384\n", "16_384\n    enable_cdi = true\n");
    assert_eq!(edit(Toml, CONTAINERD_2, &assignments).text, expected);
}

#[test]
fn dotted_keys_braces_and_lists_of_sections_are_continued_in_kind() {
    let runtimes = "plugins io.containerd.cri.v1.runtime containerd runtimes";
    let assignments = [
        set(&format!("{runtimes} runc sandboxer"), "podsandbox"),
        set("grpc gid", 7),
        set("metrics path", "/m"),
        set("built", "today"),
        entry("mirror", json!({"name": "own", "port": 5000})),
    ];
    let expected = after(CONTAINERD_3, "runc.v2'\n", "runtimes.runc.sandboxer = \"podsandbox\"\n")
        .replace("0x0 #", "7 #")
        .replace("false }", "false, path = \"/m\" }")
        .replace("2024-05-27T07:32:00Z", "\"today\"")
        + "\n[[mirror]]\nname = \"own\"\nport = 5000\n";
    assert_eq!(edit(Toml, CONTAINERD_3, &assignments).text, expected);
}

#[test]
fn kubelet_config_keeps_its_comments_and_its_layout() {
    let assignments = [
        set("authentication anonymous enabled", true),
        set("authentication webhook cacheTTL", "2m"),
        set("featureGates UserNamespacesSupport", true),
        set("evictionHard memory.available", "5%"),
        set("clusterDomain", "example.internal"),
        set("motd", "hello"),
        set("tlsCipherSuites", json!(["a", "b", "c"])),
        set("allowedUnsafeSysctls", json!(["net.core.somaxconn"])),
    ];
    let expected = KUBELET
        .replace("false   #", "true   #")
        .replace("0s,", "\"2m\",")
        .replace(" {}", "\n  UserNamespacesSupport: true")
        .replace("none yet\n", "none yet\n  memory.available: \"5%\"\n")
        .replace("'cluster.local'", "example.internal")
        .replace("|\n  über\n  # no comment", "hello")
        .replace("\"b\"\n", "\"b\",\n  c\n")
        + "allowedUnsafeSysctls:\n- net.core.somaxconn\n";
    assert_eq!(edit(Yaml, KUBELET, &assignments).text, expected);
}

#[test]
fn a_credential_provider_is_added_to_the_list_or_changed_in_it() {
    let own = entry("providers", json!({"name": "own", "matchImages": ["*.example"]}));
    let lines = "  - matchImages:\n      - \"*.example\"\n    name: own\n";
    assert_eq!(edit(Yaml, PROVIDERS, &[own]).text, [PROVIDERS, lines].concat());

    let cloud = entry("providers", json!({"name": "cloud", "matchImages": ["*.cloud.example"]}));
    let expected = PROVIDERS.replace("    defaultCacheDuration: \"12h\"\n", "");
    assert_eq!(edit(Yaml, PROVIDERS, &[cloud]).text, expected);
}

#[test]
fn brackets_can_lose_all_their_members() {
    for (format, text, expected) in [
        (Yaml, "a: [1, 2] # c\n", "a: [] # c\n"),
        (Yaml, "a:\n  - 1\n  - 2\n", "a: []\n"),
        (Toml, "a = [\n  1,\n  2,\n]\n", "a = []\n"),
        (Json, "{\"a\": [\n1,\n2\n]}", "{\"a\": []}"),
    ] {
        assert_eq!(edit(format, text, &[set("a", json!([]))]).text, expected);
    }
}

#[test]
fn a_value_that_differs_in_many_places_is_replaced_whole_and_comes_back_whole() {
    let text = format!("a:\n{}b: 1\n", "  - old # why\n".repeat(1000));
    assert_eq!(edit(Yaml, &text, &[set("a", json!(["new"]))]).text, "a:\n  - new\nb: 1\n");
}

#[test]
fn yaml_that_json_has_no_word_for_stays_beside_an_edit() {
    let text = "a: [!tag, .inf, \"Hi!,\"]\n1: &x !!str 2\n? [k]\n: *x\nb: 1\n";
    assert_eq!(edit(Yaml, text, &[set("b", 2)]).text, text.replace("b: 1", "b: 2"));
}

#[test]
fn what_yaml_1_1_would_take_for_something_else_is_quoted() {
    for word in ["y", "No", "ON", "off", "null", "~", "", "0755", "1:30", "1_000", "1e3", ".inf"] {
        let edited = edit(Yaml, "a: b\n", &[set(word, word)]);
        assert_eq!(edited.text, format!("a: b\n\"{word}\": \"{word}\"\n"));
    }
}

#[test]
fn daemon_json_keeps_its_indentation_and_spelling() {
    let assignments = [
        set("runtimes crun path", "/usr/bin/crun"),
        set("log-opts compress", "true"),
        set("registry-mirrors", json!(["http://mirror"])),
        set("data-root", "/data"),
    ];
    let runtimes = r#",
    "runtimes": {
        "crun": {
            "path": "/usr/bin/crun"
        }
    }"#;
    let expected = after(DAEMON, "}\n    ]", runtimes)
        .replace("\"3\"}", "\"3\", \"compress\": \"true\"}")
        .replace("[]", "[\n        \"http://mirror\"\n    ]")
        .replace(r"\/var\/lib\/docker", "/data");
    assert_eq!(edit(Json, DAEMON, &assignments).text, expected);
}

#[test]
fn an_env_file_is_edited_where_a_name_is_last_assigned() {
    let assignments = [
        set("KUBELET_EXTRA_ARGS", "--v=4 --x"),
        set("LANG", "de"),
        set("NODE_IP", 1),
        set("LONG", ""),
    ];
    let expected = KUBELET_ENV
        .replace("'--v=2'", "\"--v=4 --x\"")
        .replace("C.UTF-8", "de")
        .replace("\"--a \\\n  --b\"", "")
        + "NODE_IP=1\n";
    assert_eq!(edit(Env, KUBELET_ENV, &assignments).text, expected);
}

#[test]
fn a_shell_reads_env_values_as_they_were_given() {
    for value in ["a b", " a ", "$HOME", "`id`", "$(id)", "it's", "\"", "a\\", "#a", "~", "*;&é\t"]
    {
        let script = edit(Env, "A=1\n", &[set("A", value)]).text + "printf %s \"$A\"";
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), value);
    }
}

#[test]
fn a_value_that_already_holds_keeps_its_spelling() {
    for (format, text, assignment) in [
        (Toml, CONTAINERD_2, set(&format!("{CRI} max_container_log_line_size"), 16384)),
        (Yaml, KUBELET, set("maxPods", 110)),
        (Json, DAEMON, set("data-root", "/var/lib/docker")),
        (Env, KUBELET_ENV, set("LONG", "--a   --b")),
    ] {
        assert_eq!(edit(format, text, &[assignment]).text, text);
    }
}

#[test]
fn line_endings_a_byte_order_mark_and_a_missing_last_line_break_stay() {
    let forms: [fn(&str) -> String; 4] = [
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")),
    ];
    for (format, text, assignments) in [
        (Toml, CONTAINERD_3, [set("version", 4), set("new key", 1)]),
        (Yaml, KUBELET, [set("motd", 4), set("new key", 1)]),
        (Json, DAEMON, [set("mtu", 4), set("new key", 1)]),
        (Env, KUBELET_ENV, [set("LONG", 4), set("NEW", 1)]),
    ] {
        let plain = edit(format, text, &assignments).text;
        for form in forms {
            assert_eq!(edit(format, &form(text), &assignments).text, form(&plain));
        }
    }
}

#[test]
fn an_empty_file_and_text_beyond_ascii_are_edited_like_any_other() {
    for (format, text) in [
        (Toml, "# größe 🦀\n\"é\" = '日本'\nA = 'old' # ü\n"),
        (Yaml, "# größe 🦀\né: 日本\nA: 'old' # ü\n"),
        (Json, "{\"é\": \"日本 🦀\", \"A\": \"old\"}"),
        (Env, "# größe 🦀\nB=日本\nA='old' # ü\n"),
    ] {
        let set = [set("A", "ñ")];
        let expected = text.replace("'old'", "\"ñ\"").replace("old", "ñ");
        assert_eq!(edit(format, text, &set).text, expected);
        let made = apply(format, None, &set, None).unwrap().text;
        for empty in ["", "\u{feff}", "\u{feff}\u{feff}"] {
            let edited = apply(format, Some(empty), &set, None).unwrap();
            assert_eq!(edited.text, [empty, &made].concat());
            assert_eq!(undo(Some(&edited.text), &edited.undo), Ok(Some(empty.into())));
        }
    }
}

#[test]
fn assignments_overlap_when_one_could_change_the_other() {
    let named = |name| entry("list", json!({"name": name, "kind": "x"}));
    let of_kind = Assignment { entry: Some([("kind".into(), "x".into())].into()), ..named("c") };
    for (a, b, expected) in [
        (set("a b", 1), set("a b", 1), true),
        (set("a", 1), set("a b", 1), true),
        (set("a b", 1), set("a c", 1), false),
        (set("a.b", 1), set("a b", 1), false),
        (named("a"), named("a"), true),
        (named("a"), named("b"), false),
        (named("a"), set("list", json!([])), true),
        (named("a"), of_kind, true),
    ] {
        assert_eq!((a.overlaps(&b), b.overlaps(&a)), (expected, expected), "{a:?} {b:?}");
    }
}

#[test]
fn a_key_is_named_without_its_value() {
    assert_eq!(key_name(&set(CRI, "secret")), r#"plugins."io.containerd.grpc.v1.cri""#);
    assert_eq!(key_name(&entry("list", json!({"name": "a", "token": "secret"}))), "list[name=a]");
}

#[test]
fn a_short_flag_in_yaml_is_a_string_and_no_boolean() {
    for flag in ["-n", "-y", "-no"] {
        let text = format!("args:\n  - {flag}\n");
        let add = Assignment { value: None, add: Some(flag.into()), ..set("args", "") };
        assert_eq!(apply(Yaml, Some(&text), &[add], None).unwrap().text, text);
    }
}

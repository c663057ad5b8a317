//! Pure: the names and the text of the units that Refit writes.

use std::fmt::Write;

use refit_api::{Limits, PluginName, Service, Variables};

use crate::process::PATH;

pub(crate) const FOLDER: &str = "/etc/systemd/system";
/// A link in here starts its unit at boot.
pub(crate) const AT_BOOT: &str = "/etc/systemd/system/multi-user.target.wants";

pub(crate) fn name(plugin: &PluginName, service: &Service) -> String {
    format!("refit-{plugin}-{}.service", service.name)
}

/// Where a unit's output goes on a host with no journal.
pub(crate) fn log_path(unit: &str) -> String {
    format!("/var/log/{unit}.log")
}

pub(crate) fn service(
    plugin: &PluginName,
    service: &Service,
    variables: &Variables,
    has_journal: bool,
) -> String {
    let argv: Vec<_> = service.command.iter().map(|word| variables.expand(word)).collect();
    let mut settings =
        vec![("ExecStart", command_line(&argv)), ("Environment", quoted(&format!("PATH={PATH}")))];
    settings.extend(service.env.iter().map(|var| {
        ("Environment", quoted(&format!("{}={}", var.name, variables.expand(&var.value))))
    }));
    let account = service.user.iter().flat_map(|account| account.split(':')).map(escaped);
    settings.extend(["User", "Group"].into_iter().zip(account));
    settings.extend(limits(&service.limits));
    if !has_journal {
        settings.push(("StandardOutput", format!("append:{}", log_path(&name(plugin, service)))));
    }
    let mut text = format!(
        "# Written by Refit, which repairs any change to it.\n\
         [Unit]\nDescription=Service {} of the Refit plugin {plugin}\n\
         After=network.target\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=exec\nRestart=always\nRestartSec=2\nTimeoutStopSec=10\n",
        escaped(&service.name)
    );
    for (key, value) in settings {
        let _infallible = writeln!(text, "{key}={value}");
    }
    text + "\n[Install]\nWantedBy=multi-user.target\n"
}

/// The program as systemd is to be given it. Its first character must not read as one of the
/// prefixes of `ExecStart`, of which `+` would run it as root.
fn program(typed: &str) -> String {
    let is_bare = !typed.contains('/') && typed.starts_with(|c: char| c.is_ascii_alphanumeric());
    if is_bare { typed.into() } else { format!("/{}", typed.trim_start_matches('/')) }
}

/// systemd expands `$` in arguments, but not in the program or in `Environment`.
pub(crate) fn command_line(argv: &[String]) -> String {
    let program = argv.iter().take(1).map(|typed| program(typed));
    let arguments = argv.iter().skip(1).map(|word| word.replace('$', "$$"));
    program.chain(arguments).map(|word| quoted(&word)).collect::<Vec<_>>().join(" ")
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

fn escaped(text: &str) -> String {
    text.as_bytes().escape_ascii().to_string().replace('%', "%%")
}

fn limits(limits: &Limits) -> impl Iterator<Item = (&'static str, String)> {
    let quota = |cpu: &str| match cpu.strip_suffix('m') {
        Some(millis) => millis.parse().ok().map(|it: u32| format!("{}.{}%", it / 10, it % 10)),
        None => cpu.parse().ok().map(|cores: u64| format!("{cores}00%")),
    };
    [
        ("MemoryMax", limits.memory.as_ref().map(|size| escaped(size.trim_end_matches('i')))),
        ("CPUQuota", limits.cpu.as_deref().and_then(quota)),
        ("LimitNOFILE", limits.open_files.map(|count| count.to_string())),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key, value?)))
}

#[cfg(test)]
mod tests {
    use refit_api::Arch;
    use serde_json::{Value, json};

    use super::*;

    fn assert_lines(spec: Value, expected: &[&str]) {
        let variables = Variables {
            version: "1%".into(),
            arch: Arch::ARM64,
            node_name: "n".into(),
            node_ip: "::1".into(),
            root: String::new(),
            labels: Default::default(),
        };
        let text = service(&"p".into(), &serde_json::from_value(spec).unwrap(), &variables, false);
        for line in expected {
            assert!(text.lines().any(|it| it == *line), "{line} in {text}");
        }
    }

    #[test]
    fn users_text_stays_text() {
        let spec = json!({
            "name": "s",
            "command": ["/opt/a b", "$(VERSION)", "${HOME} %h", ";", "", "'\"\\\nUser=root"],
            "env": [{"name": "A", "value": "$B %n\né\\"}],
        });
        let command = r#"ExecStart="/opt/a b" "1%%" "$${HOME} %%h" ";" "" "\'\"\\\nUser=root""#;
        assert_lines(spec, &[command, r#"Environment="A=$B %%n\n\xc3\xa9\\""#]);
    }

    #[test]
    fn a_program_is_never_read_as_a_prefix() {
        for (typed, given) in [("sleep", "sleep"), ("+/bin/sh", "/+/bin/sh"), ("-x", "/-x")] {
            assert_eq!(program(typed), given);
        }
    }

    #[test]
    fn accounts_and_limits_take_systemds_spelling() {
        let spec = |limits| json!({"name": "s", "command": ["x"], "user": "a:b", "limits": limits});
        assert_lines(
            spec(json!({"memory": "256Mi", "cpu": "505m", "openFiles": 9})),
            &["User=a", "Group=b", "MemoryMax=256M", "CPUQuota=50.5%", "LimitNOFILE=9"],
        );
        assert_lines(spec(json!({"cpu": 2})), &["CPUQuota=200%"]);
    }

    #[test]
    fn no_text_leaves_its_quotes_or_its_line() {
        refit_mangle::text(&["a\"\nUser=root %h ${A} \\"], |word| {
            let line = command_line(&["a".into(), word.into()]);
            let inside = line.strip_prefix(r#""a" ""#).and_then(|it| it.strip_suffix('"')).unwrap();
            let bare = [r"\\", r#"\""#, "%%", "$$"]
                .iter()
                .fold(inside.to_owned(), |it, pair| it.replace(pair, ""));
            assert!(
                !bare.contains(|c: char| c.is_control() || "\"%$".contains(c))
                    && !bare.ends_with('\\')
            );
        });
    }
}

//! Pure: an entry of GRUB's menu, and the copy of it that a trial boot uses.

const TRIAL_BEGINS: &str = "### BEGIN Refit's trial boot ###\n";
const TRIAL_ENDS: &str = "### END Refit's trial boot ###\n";
pub(super) const TRIAL_ID: &str = "refit-trial";
/// The kernel, initramfs-tools, dracut and systemd then reboot where they would wait for a person.
pub(super) const NEVER_WAIT: &str =
    "panic=10 rd.shell=0 rd.emergency=reboot systemd.crash_action=reboot";

/// The commands between an entry's braces.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry(Vec<String>);

fn loads_kernel(line: &str) -> bool {
    matches!(line.split_whitespace().next(), Some("linux" | "linux16" | "linuxefi"))
}

impl Entry {
    /// The one that a menu of `grub-mkconfig` boots by default. `saved` is GRUB's `saved_entry`.
    /// Where the default is chosen in some other way, it is the entry of the running `kernel`.
    pub(super) fn default_of(menu: &str, saved: &str, kernel: &str) -> Option<Self> {
        let lines = Vec::from_iter(menu.lines().map(str::trim));
        let mut entries = Vec::new();
        for (i, heading) in lines.iter().enumerate().filter(|it| it.1.starts_with("menuentry ")) {
            let body = lines[i + 1..].iter().take_while(|line| **line != "}");
            entries.push((heading, Self(body.map(|line| (*line).into()).collect())));
        }
        entries.retain(|(_, entry)| entry.0.iter().any(|line| loads_kernel(line)));
        let default = lines.iter().rev().find_map(|line| line.strip_prefix("set default="))?;
        let default = default.trim_matches('"').replace("${saved_entry}", saved);
        let name = format!("'{}'", default.rsplit('>').next()?);
        let index = match &*default {
            "" | "0" => Some(0),
            _ => (entries.iter().position(|it| it.0.contains(&name))).or_else(|| {
                let is_running = |line: &String| loads_kernel(line) && line.contains(kernel);
                entries.iter().position(|it| it.1.0.iter().any(is_running))
            }),
        };
        entries.into_iter().nth(index?).map(|it| it.1)
    }

    /// From a file of the Boot Loader Specification, and what `grubby --info` says of it.
    pub(super) fn of_specification(file: &str, info: &str) -> Option<Self> {
        let field = |key| file.lines().filter_map(move |line: &str| line.strip_prefix(key));
        let root = info_field(info, "root").map(|it| format!("root={it} ")).unwrap_or_default();
        let (kernel, args) = (field("linux ").next()?, info_field(info, "args")?);
        let initrds = Vec::from_iter(field("initrd ")).join(" ");
        Some(Self(vec![format!("linux {kernel} {root}{args}"), format!("initrd {initrds}")]))
    }

    pub(super) fn args(&self) -> Vec<&str> {
        let line = self.0.iter().find(|line| loads_kernel(line));
        line.into_iter().flat_map(|line| line.split_whitespace().skip(2)).collect()
    }

    /// The text for `custom.cfg`.
    pub(super) fn trial(&self, remove: &[String], add: &[String]) -> String {
        let mut text =
            format!("{TRIAL_BEGINS}menuentry 'Trial boot' --unrestricted --id {TRIAL_ID} {{\n");
        for line in self.0.iter().filter(|line| *line != "savedefault") {
            let mut words = Vec::from_iter(line.split_whitespace());
            if loads_kernel(line) {
                for arg in remove {
                    words.iter().rposition(|word| word == arg).map(|last| words.remove(last));
                }
                // What follows a `--` is for init.
                let end = words.iter().position(|word| *word == "--").unwrap_or(words.len());
                words.splice(end..end, add.iter().map(String::as_str).chain([NEVER_WAIT]));
            }
            text += &format!("\t{}\n", words.join(" "));
        }
        text + "}\n" + TRIAL_ENDS
    }
}

pub(super) fn info_field<'a>(info: &'a str, key: &str) -> Option<&'a str> {
    let value = info.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value))
}

/// What others have in `custom.cfg`.
pub(super) fn without_trial(text: &str) -> String {
    let parts = text.split_once(TRIAL_BEGINS).zip(text.split_once(TRIAL_ENDS));
    parts.map_or(text.into(), |((before, _), (_, after))| [before, after].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_found_by_its_place_its_name_or_the_running_kernel() {
        let entry =
            |n| format!("menuentry 'Linux {n}' $id 'id-{n}' {{\n\tlinux /vmlinuz-{n} n={n}\n}}\n");
        let entries = format!("{}submenu 'More' {{\n{}{}}}\n", entry(3), entry(2), entry(1));
        for (default, saved, expected) in [
            ("0", "", "n=3"),
            ("${saved_entry}", "", "n=3"),
            ("${saved_entry}", "more>id-1", "n=1"),
            ("More>Linux 1", "", "n=1"),
            ("1>0", "", "n=2"),
        ] {
            let menu =
                format!("set default=\"${{next_entry}}\"\n set default=\"{default}\"\n{entries}");
            assert_eq!(Entry::default_of(&menu, saved, "vmlinuz-2").unwrap().args(), [expected]);
        }
    }

    #[test]
    fn a_trial_is_the_default_with_other_arguments_and_leaves_no_trace() {
        let file =
            "title Fedora\nlinux /vmlinuz-6\ninitrd /initramfs-6.img $tuned\noptions $kernelopts\n";
        let info = "index=0\nargs=\"ro a=1 a=1 -- single\"\nroot=\"UUID=7\"\n";
        let trial =
            Entry::of_specification(file, info).unwrap().trial(&["a=1".into()], &["b".into()]);
        let commands = format!(
            "\tlinux /vmlinuz-6 root=UUID=7 ro a=1 b {NEVER_WAIT} -- single\n\tinitrd /initramfs-6.img $tuned\n}}"
        );
        assert!(trial.contains(&commands), "{trial}");
        assert_eq!(without_trial(&format!("{trial}theirs")), "theirs");
    }
}

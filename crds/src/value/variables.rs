//! `$(NAME)` expansion, by the rules of a Pod's command.

use super::{Arch, Labels};

/// What the variables stand for on one node.
#[derive(Clone, Debug)]
pub struct Variables {
    pub version: String,
    pub arch: Arch,
    pub node_name: String,
    pub node_ip: String,
    /// Empty on the host; the confining folder otherwise.
    pub root: String,
    /// The Node's labels that the revision expands.
    pub labels: Labels,
}

/// An unknown name stays as typed, `$$` is one `$`, and values are not expanded again.
pub fn expand(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        rest = match after.strip_prefix('(').and_then(|after| after.split_once(')')) {
            Some((name, after)) => {
                expanded += &value_of(name).unwrap_or_else(|| format!("$({name})"));
                after
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded + rest
}

/// The names of Refit's own variables in a text.
pub fn variables_in(text: &str) -> Vec<String> {
    let names = std::cell::RefCell::new(Vec::new());
    expand(text, |name| {
        let is_ours = ["VERSION", "ARCH", "NODE_NAME", "NODE_IP", "ROOT"].contains(&name);
        names.borrow_mut().extend((is_ours || name.starts_with("LABEL:")).then(|| name.into()));
        None
    });
    names.into_inner()
}

impl Variables {
    /// Expands every string in a JSON value, except the names of fields. A variable's value cannot
    /// change the structure.
    pub fn expand_all(&self, value: &mut serde_json::Value) {
        use serde_json::Value::{Array, Object, String};
        match value {
            String(text) => *text = self.expand(text),
            Array(items) => items.iter_mut().for_each(|it| self.expand_all(it)),
            Object(fields) => fields.values_mut().for_each(|it| self.expand_all(it)),
            _ => {}
        }
    }

    pub fn expand(&self, text: &str) -> String {
        expand(text, |name| self.get(name))
    }

    fn get(&self, name: &str) -> Option<String> {
        Some(match name {
            "VERSION" => self.version.clone(),
            "ARCH" => self.arch.to_string(),
            "NODE_NAME" => self.node_name.clone(),
            "NODE_IP" => self.node_ip.clone(),
            "ROOT" => self.root.clone(),
            _ => self.labels.get(name.strip_prefix("LABEL:")?)?.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_as_a_pod_does() {
        let variables = Variables {
            version: "$(ARCH)".into(),
            arch: Arch::ARM64,
            node_name: "n".into(),
            node_ip: "::1".into(),
            root: String::new(),
            labels: [("a/b".into(), "c".into())].into(),
        };
        for (typed, expanded) in [
            ("$(ROOT)/$(NODE_NAME)-$(ARCH)@$(NODE_IP)", "/n-arm64@::1"),
            ("$(VERSION)", "$(ARCH)"),
            ("$(LABEL:a/b) $$(LABEL:a/b)", "c $(LABEL:a/b)"),
            ("$(date) $HOME $(ARCH $", "$(date) $HOME $(ARCH $"),
            ("$$(ARCH) $$$(ARCH)", "$(ARCH) $arm64"),
        ] {
            assert_eq!(variables.expand(typed), expanded);
        }
    }
}

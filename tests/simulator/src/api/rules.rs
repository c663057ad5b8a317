//! The CRDs' transition rules, in Rust.

use refit_api::{
    NodeCapability, SyncTask,
    TaskPhase::{Cancelled, Pending, Queued, Running},
};

pub(crate) const EPOCH_FENCE: &str = "a newer leader has written to this node";

pub(crate) struct Rule<K> {
    pub(super) message: &'static str,
    /// Takes the old object and the new.
    pub(super) holds: fn(&K, &K) -> bool,
}

pub(super) const TASK: &[Rule<SyncTask>] = &[
    Rule { message: "a task's spec is immutable", holds: |old, new| new.spec == old.spec },
    Rule {
        message: "a finished task's status is immutable",
        holds: |old, new| !old.phase().is_final() || new.status == old.status,
    },
    Rule {
        message: "only a Pending task can be claimed",
        holds: |old, new| new.phase() != Running || matches!(old.phase(), Pending | Running),
    },
    Rule {
        message: "a claimed task cannot be withdrawn",
        holds: |old, new| {
            old.phase() != Running || !matches!(new.phase(), Pending | Queued | Cancelled)
        },
    },
];

pub(super) const RECORD: &[Rule<NodeCapability>] = &[
    Rule {
        message: "systemUUID is immutable",
        holds: |old, new| new.spec.system_uuid == old.spec.system_uuid,
    },
    Rule { message: EPOCH_FENCE, holds: |old, new| new.spec.epoch >= old.spec.epoch },
    Rule {
        message: "sequence never goes back",
        holds: |old, new| new.spec.sequence >= old.spec.sequence,
    },
];

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn transition_rules(schema: &Value) -> Vec<&str> {
        match schema {
            Value::Array(items) => items.iter().flat_map(transition_rules).collect(),
            Value::Object(fields) => match schema["rule"].as_str() {
                Some(rule) if rule.contains("oldSelf") => vec![schema["message"].as_str().unwrap()],
                _ => fields.values().flat_map(transition_rules).collect(),
            },
            _ => Vec::new(),
        }
    }

    #[test]
    fn the_model_has_the_transition_rules_of_the_crds() {
        let modelled = TASK.iter().map(|it| it.message).chain(RECORD.iter().map(|it| it.message));
        assert_eq!(transition_rules(&json!(refit_api::crds())), Vec::from_iter(modelled));
    }
}

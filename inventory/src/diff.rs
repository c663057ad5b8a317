//! The difference between two inventories, entry by entry.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Disk, Interface, Inventory, Module, Package};

macro_rules! diff {
    ($($section:ident: $entry:ty),+) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) struct Diff {$(
            #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
            $section: Changes<$entry>,
        )+}

        impl Diff {
            pub(crate) fn between(old: &Inventory, new: &Inventory) -> Self {
                Self { $($section: changes(&old.$section, &new.$section)),+ }
            }

            pub(crate) fn apply(self, old: &Inventory) -> Inventory {
                Inventory { $($section: changed(&old.$section, self.$section)),+ }
            }
        }
    };
}

diff!(packages: Package, modules: Module, disks: Disk, interfaces: Interface, plugins: Value, errors: String);

/// Each changed key with its new entry, or with an empty list if it is gone. An `Option` could not
/// tell a removal from a JSON null.
type Changes<T> = BTreeMap<String, Vec<T>>;

fn changes<T: Clone + PartialEq>(
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> Changes<T> {
    let keys = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    keys.map(|key| (key.clone(), new.get(key).into_iter().cloned().collect())).collect()
}

fn changed<T: Clone>(old: &BTreeMap<String, T>, changes: Changes<T>) -> BTreeMap<String, T> {
    let mut entries = old.clone();
    for (key, mut entry) in changes {
        match entry.pop() {
            Some(entry) => entries.insert(key, entry),
            None => entries.remove(&key),
        };
    }
    entries
}

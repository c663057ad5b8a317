//! Names of things, each its own type so that one cannot stand in for another.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::wire::schema;

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $max_length:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Arc<str>);

        schema!($name, { "type": "string", "maxLength": $max_length });

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl From<String> for $name {
            fn from(name: String) -> Self {
                Self(name.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                self
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self)
            }
        }
    };
}

name!(
    /// A Node, and the NodeCapability of the same name.
    NodeName, 253
);
name!(
    /// A plugin, named as its PluginRelease.
    PluginName, 63
);
name!(
    /// A revision, and the ControllerRevision that stores it: `<release>-<start of its hash>`.
    RevisionName, 80
);
name!(
    /// A SyncTask. The name is the task's id.
    TaskName, 253
);

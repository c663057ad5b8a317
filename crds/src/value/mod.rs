//! The small values that fields are made of. Each is parsed once, when an object is read.

mod amount;
mod arch;
mod digest;
mod image;
mod message;
mod mode;
mod name;
mod selector;
mod setting;
mod span;
mod variables;
mod version;
mod zone;

pub use amount::{Amount, Percent};
pub use arch::Arch;
pub use digest::{Algorithm, Digest};
pub use image::ImageName;
pub use message::Message;
pub use mode::Mode;
pub use name::{NodeName, PluginName, RevisionName, TaskName};
pub use selector::{Labels, Requirement, Selector, SelectorOperator};
pub use setting::Setting;
pub use span::Span;
pub use variables::{Variables, expand, variables_in};
pub use version::VersionRange;
pub use zone::Zone;

/// A value that is not what its field takes.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} {rule}")]
pub struct BadValue {
    value: String,
    rule: &'static str,
}

impl BadValue {
    fn new(value: impl ToString, rule: &'static str) -> Self {
        Self { value: value.to_string(), rule }
    }
}

/// The wire form of Kubernetes' int-or-string fields.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
enum IntOrString {
    Int(i64),
    String(String),
}

/// A CEL rule for the numbers of such a field. Kubernetes 1.32 takes the field to be 3 MiB long
/// whatever its `maxLength`, and so refuses a CRD in which `matches` or `==` is applied to it.
fn if_int(rule: &str) -> String {
    format!("type(self) in [int] ? {rule} : true")
}

/// Gives a type a hand-written schema.
macro_rules! schema {
    ($name:ident, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use schema;

/// Stores a type as the string that it displays as and parses from.
macro_rules! stored_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use stored_as_text;

//! A PluginRelease as it is read: whatever it holds, it cannot fail the list of all the others.

use std::collections::BTreeMap;

use kube::{
    Resource,
    api::{DynamicObject, ObjectMeta},
};
use refit_api::PluginRelease;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, from_str, from_value, value::RawValue};

/// Deeper than any valid spec, and within what serde_json reads.
const DEPTH: usize = 64;

#[derive(Clone, Debug, Resource)]
#[resource(inherit = PluginRelease)]
pub(crate) struct UntypedRelease {
    metadata: ObjectMeta,
    data: Value,
}

impl<'de> Deserialize<'de> for UntypedRelease {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut data = cut(&Box::<RawValue>::deserialize(deserializer)?, DEPTH);
        Ok(Self { metadata: from_value(data["metadata"].take()).map_err(Error::custom)?, data })
    }
}

impl From<UntypedRelease> for Box<DynamicObject> {
    fn from(UntypedRelease { metadata, data }: UntypedRelease) -> Self {
        Box::new(DynamicObject { types: None, metadata, data })
    }
}

/// Cuts off what is nested deeper than `depth`, since no schema can bound the depth of an edit's
/// value. A value that was cut is still too deep to be valid.
fn cut(json: &RawValue, depth: usize) -> Value {
    let Some(depth) = depth.checked_sub(1) else { return Value::Null };
    let object = |fields: BTreeMap<String, &RawValue>| {
        fields.into_iter().map(|(name, value)| (name, cut(value, depth))).collect()
    };
    let array = |items: Vec<&RawValue>| items.into_iter().map(|item| cut(item, depth)).collect();
    let json = json.get();
    from_str(json)
        .or_else(|_| from_str(json).map(object))
        .or_else(|_| from_str(json).map(array))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use kube::api::{ObjectList, WatchEvent};
    use refit_api::PluginReleaseSpec;

    use super::*;

    #[test]
    fn a_value_of_any_depth_makes_one_release_invalid_and_fails_no_list() {
        let value = "[".repeat(5000) + &"]".repeat(5000);
        let edit = format!(r#"{{"path": "/a.json", "set": [{{"key": "a", "value": {value}}}]}}"#);
        let spec = format!(r#"{{"version": "1", "edits": [{edit}]}}"#);
        let release = format!(r#"{{"metadata": {{"name": "deep"}}, "spec": {spec}}}"#);

        let list: ObjectList<UntypedRelease> =
            from_str(&format!(r#"{{"metadata": {{}}, "items": [{release}]}}"#)).unwrap();
        let cause = PluginReleaseSpec::parse(&list.items[0].data["spec"]).unwrap_err();
        assert!(cause.to_string().contains("nested"), "{cause}");
        let event = from_str(&format!(r#"{{"type": "ADDED", "object": {release}}}"#));
        assert!(matches!(event, Ok(WatchEvent::<UntypedRelease>::Added(_))));
    }
}

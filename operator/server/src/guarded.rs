//! An object of a kind that nodes write, read so that one node cannot break the watch for all.
//!
//! kube's `DeserializeGuard` does that by way of two copies of each object as a tree, which took a
//! third of a busy operator's time.

use std::borrow::Cow;

use kube::{Resource, api::ObjectMeta, core::PartialObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{from_str, value::RawValue};

#[derive(Clone, Debug)]
pub(crate) enum Guarded<K> {
    Readable(K),
    Unreadable { metadata: Box<ObjectMeta>, cause: String },
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Guarded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        from_str(json.get()).map(Self::Readable).or_else(|cause| {
            let object: PartialObjectMeta = from_str(json.get()).map_err(Error::custom)?;
            Ok(Self::Unreadable { metadata: object.metadata.into(), cause: cause.to_string() })
        })
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Guarded<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Readable(object) => object.meta(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Readable(object) => object.meta_mut(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::api::ObjectList;
    use refit_api::SyncTask;

    use super::*;

    #[test]
    fn one_unreadable_object_spoils_no_list() {
        let task = |operation| {
            let spec = format!(r#"{{"nodeName": "a", "operation": "{operation}"}}"#);
            format!(r#"{{"metadata": {{"name": "{operation}"}}, "spec": {spec}}}"#)
        };
        let list =
            format!(r#"{{"metadata": {{}}, "items": [{}, {}]}}"#, task("Fly"), task("Verify"));
        let list: ObjectList<Guarded<SyncTask>> = from_str(&list).unwrap();
        let [Guarded::Unreadable { metadata, cause }, Guarded::Readable(_)] = &list.items[..]
        else {
            panic!("{list:?}")
        };
        assert!(metadata.name.as_deref() == Some("Fly") && cause.contains("`Fly`"), "{cause}");
    }
}

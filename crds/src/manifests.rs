//! The CustomResourceDefinitions, generated from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
    ValidationRule,
};
use kube::CustomResourceExt;

use crate::{NodeCapability, PluginRelease, SyncTask};

pub fn crds() -> [CustomResourceDefinition; 3] {
    let mut crds = [PluginRelease::crd(), SyncTask::crd(), NodeCapability::crd()];
    for root in crds.iter_mut().flat_map(root_schemas) {
        visit(root, &mut adapt_to_kubernetes);
    }
    for root in root_schemas(&mut crds[0]) {
        root.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: "size(self.metadata.name) <= 63".into(),
            message: Some("a release's name has at most 63 characters".into()),
            ..ValidationRule::default()
        }]);
    }
    crds
}

fn root_schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    let versions = crd.spec.versions.iter_mut();
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

fn visit(schema: &mut JSONSchemaProps, visitor: &mut impl FnMut(&mut JSONSchemaProps)) {
    visitor(schema);
    for property in schema.properties.iter_mut().flat_map(|properties| properties.values_mut()) {
        visit(property, visitor);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        visit(item, visitor);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        visit(value, visitor);
    }
}

fn adapt_to_kubernetes(schema: &mut JSONSchemaProps) {
    // Kubernetes warns of Rust's unsigned formats; the minimum of 0 says the same.
    if let Some(format) = schema.format.as_mut().filter(|format| format.starts_with("uint")) {
        *format = if format == "uint64" { "int64" } else { "int32" }.into();
    }
    // Without `nullable`, the API server drops or defaults a null value, as it does in built-in
    // kinds.
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    if let Some(description) = &mut schema.description {
        *description = description.replace('\n', " ");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_described_and_bounded() {
        for root in crds().iter_mut().flat_map(root_schemas) {
            visit(root, &mut |schema| {
                for (name, field) in schema.properties.iter().flatten() {
                    assert!(field.description.is_some(), "{name} has no description");
                }
                let bounded = match schema.type_.as_deref() {
                    Some("array") => schema.max_items.is_some(),
                    Some("string") if schema.format.is_none() => {
                        schema.max_length.is_some() || schema.enum_.is_some()
                    }
                    _ => true,
                };
                assert!(bounded, "unbounded: {:?}", schema.description);
            });
        }
    }
}

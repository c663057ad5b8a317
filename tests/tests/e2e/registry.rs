//! A signed artifact from a registry that has a password and a private CA.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use refit_api::{Phase, Reason};
use refit_testbed::archive::tar_gz;
use refit_testbed::cosign::{Form, Key};
use refit_testbed::kubectl::NAMESPACE;
use refit_testbed::local::{Fleet, Spec};
use refit_testbed::process::tail;
use refit_testbed::registry::Registry;
use serde_json::json;

const PASSWORD: &str = "right-s3cret";

#[tokio::test]
async fn a_signed_artifact_installs_once_the_secret_has_the_right_password() -> Result<()> {
    let fleet = Fleet::private_with_nodes("registry", 1).await?;
    let (registry, key) = (Registry::private("user", PASSWORD).await?, Key::generate()?);
    let archive = tar_gz(&[("bin/tool", 0o755, b"private")])?;
    let (file, _) = registry.push("team/tool:v1", &archive)?;
    let bundle = String::from_utf8(key.sign(&archive, Form::SigstoreBundle)?)?;

    let secrets = Api::<Secret>::namespaced(fleet.client.clone(), NAMESPACE);
    let metadata = json!({"name": "registry"});
    let log_in = async |password: &str| {
        let auths =
            json!({registry.address.to_string(): {"username": "user", "password": password}});
        let secret = json!({"kind": "Secret", "apiVersion": "v1", "metadata": metadata, "stringData": {
            ".dockerconfigjson": json!({"auths": auths}).to_string(),
            "ca.crt": registry.authority()?,
        }});
        secrets.patch("registry", &PatchParams::apply("test"), &Patch::Apply(secret)).await?;
        anyhow::Ok(())
    };
    log_in("wrong-s3cret").await?;
    let spec = Spec::version("1").with(json!({
        "artifacts": [{
            "name": "tool",
            "sources": [{"urls": [file.url], "digest": file.digest, "signature": bundle}],
            "auth": {"secret": "registry"},
            "signature": {"publicKey": key.public},
        }],
        "files": [{"path": "/opt/tool", "from": {"artifact": "tool", "member": "bin/tool"}}],
    }));
    fleet.apply(&spec).await?;
    fleet.fails_with(Reason::FetchFailed, "401 Unauthorized").await?;

    log_in(PASSWORD).await?;
    fleet.reaches(Phase::Healthy).await?;
    assert_eq!(fleet.nodes[0].read("/opt/tool").as_deref(), Some("private"));
    for said in [fleet.describe()?, tail(fleet.nodes[0].sidecar.process.log(), 1000)] {
        assert!(!said.contains("s3cret"), "{said}");
    }
    Ok(())
}

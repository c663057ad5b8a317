//! Keys and signatures from the real cosign, with no transparency log and so with no network.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::paths::{cosign2, scratch, tool};
use crate::process::Cmd;
use crate::registry::Registry;

/// What `cosign sign-blob` can write.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// cosign 3's default.
    SigstoreBundle,
    /// cosign 2's `--bundle`.
    OldBundle,
    /// cosign 2's default.
    Detached,
    /// The same with `--b64=false`.
    Binary,
}

/// A key pair in a folder of its own.
#[derive(Debug)]
pub struct Key {
    pub public: String,
    dir: TempDir,
}

impl Key {
    pub fn generate() -> Result<Self> {
        Self::made_by(scratch("cosign")?, &["generate-key-pair"])
    }

    /// A key of another kind than cosign generates.
    pub fn import(kind: &'static rcgen::SignatureAlgorithm) -> Result<Self> {
        let dir = scratch("cosign")?;
        let pem = dir.path().join("foreign.pem");
        fs::write(&pem, rcgen::KeyPair::generate_for(kind)?.serialize_pem())?;
        Self::made_by(dir, &["import-key-pair", &format!("--key={}", pem.display())])
    }

    /// The private key's file. Its password is empty.
    pub fn file(&self) -> PathBuf {
        self.dir.path().join("cosign.key")
    }

    pub fn sign(&self, content: &[u8], form: Form) -> Result<Vec<u8>> {
        let (program, flags, output): (_, &[&str], _) = match form {
            Form::SigstoreBundle => (tool("cosign")?, &["--use-signing-config=false"], "bundle"),
            Form::OldBundle => (cosign2()?, &[], "bundle"),
            Form::Detached => (cosign2()?, &[], "output-signature"),
            Form::Binary => (cosign2()?, &["--b64=false"], "output-signature"),
        };
        let [key, blob, signature] =
            ["cosign.key", "blob", "sig"].map(|it| self.dir.path().join(it));
        fs::write(&blob, content)?;
        cosign(program, &self.dir)
            .args(["sign-blob", "--yes", "--tlog-upload=false"])
            .args(flags)
            .flag("key", key)
            .flag(output, &signature)
            .arg(blob)
            .run()?;
        Ok(fs::read(signature)?)
    }

    /// `cosign sign`, which pushes the signature to the image's registry.
    pub fn sign_image(&self, registry: &Registry, image: &str, major: u8) -> Result<()> {
        let (program, flags): (_, &[&str]) = match major {
            2 => (cosign2()?, &[]),
            _ => (tool("cosign")?, &["--use-signing-config=false"]),
        };
        let sign = registry.client(cosign(program, &self.dir));
        let sign = sign.args([
            "sign",
            "--yes",
            "--tlog-upload=false",
            "--allow-http-registry",
            "--allow-insecure-registry",
        ]);
        sign.args(flags).flag("key", self.file()).arg(image).run().map(drop)
    }

    fn made_by(dir: TempDir, args: &[&str]) -> Result<Self> {
        let prefix = dir.path().join("cosign");
        cosign(tool("cosign")?, &dir).args(args).flag("output-key-prefix", &prefix).run()?;
        Ok(Self { public: fs::read_to_string(prefix.with_extension("pub"))?, dir })
    }
}

fn cosign(program: PathBuf, home: &TempDir) -> Cmd {
    Cmd::new(program).env("COSIGN_PASSWORD", "").env("HOME", home.path())
}

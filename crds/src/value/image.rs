//! The name of a container image, as Docker reads it.

use std::str::FromStr;

use super::Digest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageName {
    /// As `oci://REGISTRY/REPOSITORY`.
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

impl FromStr for ImageName {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let typed = typed.trim().trim_start_matches("oci://").trim_start_matches("docker://");
        let (name, digest) = typed.split_once('@').map_or((typed, None), |it| (it.0, Some(it.1)));
        let digest =
            digest.map(str::parse).transpose().map_err(|it| format!("its digest: {it}"))?;
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.map_or((name, None), |(name, tag)| (name, Some(tag.into())));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) =
            name.split_once('/').filter(|it| is_host(it.0)).unwrap_or(("docker.io", name));
        let is_word = |it: &str| {
            it.starts_with(|c: char| c.is_ascii_alphanumeric())
                && it
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c))
        };
        if !path.split('/').all(is_word) {
            return Err("it is no image's name, such as registry.example.com/team/tool:1.0".into());
        }
        Ok(Self { repository: format!("oci://{registry}/{path}"), tag, digest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_part_is_a_registry_only_if_it_looks_like_a_host() {
        for (typed, repository, tag) in [
            ("busybox", "oci://docker.io/busybox", None),
            ("team/tool:1.0", "oci://docker.io/team/tool", Some("1.0")),
            ("localhost:5000/tool", "oci://localhost:5000/tool", None),
            ("docker://a.example/b/c:v1", "oci://a.example/b/c", Some("v1")),
        ] {
            let name: ImageName = format!("{typed}@{}", Digest::sha256(b"")).parse().unwrap();
            assert_eq!((&*name.repository, name.tag.as_deref()), (repository, tag));
        }
        for typed in ["", "a.example/../b", "Tool", "a@sha256:FILL", "https://a.example/b"] {
            assert!(typed.parse::<ImageName>().is_err(), "{typed}");
        }
    }
}

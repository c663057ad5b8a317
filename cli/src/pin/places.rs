//! Pure: finds the digests in a manifest's text and replaces them, leaving the rest as it is.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use refit_api::{Algorithm, Arch, Digest, ImageName, expand, variables_in};
use serde::Deserialize;
use serde_json::json;
use serde_saphyr::{DuplicateKeyPolicy, Location, Spanned};

/// One digest that a manifest has or lacks.
pub(super) struct Place {
    /// As `RELEASE/ARTIFACT ARCH`.
    pub(super) name: String,
    pub(super) subject: Subject,
    pub(super) old: Option<Digest>,
    range: Range<usize>,
    /// The text to write before and after the digest, such as quotes or a missing key.
    frame: (String, String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    /// Its mirrors, in order.
    File(Vec<String>, Algorithm),
    Image(ImageName),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    kind: String,
    metadata: serde_json::Value,
    spec: Spec,
    items: Vec<Object>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    version: serde_json::Value,
    artifacts: Vec<Artifact>,
    variants: Vec<Spec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Artifact {
    name: String,
    image: Option<Spanned<String>>,
    sources: Vec<Spanned<Source>>,
}

#[derive(Deserialize)]
struct Source {
    arch: Option<Arch>,
    urls: Vec<String>,
    #[serde(default, deserialize_with = "given")]
    digest: Option<Spanned<Option<String>>>,
}

/// Tells a `digest:` key with no value from a missing key, which serde would not.
fn given<'a, D: serde::Deserializer<'a>>(
    it: D,
) -> Result<Option<Spanned<Option<String>>>, D::Error> {
    Deserialize::deserialize(it).map(Some)
}

pub(super) fn find(text: &str) -> Result<Vec<Place>> {
    let options =
        serde_saphyr::options! { with_snippet: false, duplicate_keys: DuplicateKeyPolicy::Error };
    let objects: Vec<Object> = serde_saphyr::from_str_multiple_with_options(text, options)?;
    let all = objects.iter().flat_map(|it| it.items.iter().chain([it]));
    let mut places = Vec::<Place>::new();
    for Object { metadata, spec, .. } in all.filter(|it| it.kind == "PluginRelease") {
        let version = spec.version.as_str().unwrap_or_default();
        for artifact in [spec].into_iter().chain(&spec.variants).flat_map(|it| &it.artifacts) {
            let name = format!("{}/{}", metadata["name"].as_str().unwrap_or("?"), artifact.name);
            let image = artifact.image.iter().map(|it| of_image(text, &name, it, version));
            let files = artifact.sources.iter().map(|it| of_source(text, &name, it, version));
            for place in image.chain(files) {
                let place = place.with_context(|| name.clone())?;
                match places.iter().find(|it| it.range == place.range) {
                    None => places.push(place),
                    Some(twin) if twin.subject == place.subject => {}
                    Some(twin) => {
                        bail!("{} and {} share one digest by an alias", twin.name, place.name)
                    }
                }
            }
        }
    }
    Ok(places)
}

fn range(location: &Location) -> Result<Range<usize>> {
    let span = location.span();
    let (start, len) = span.byte_offset().zip(span.byte_len()).context("it cannot be located")?;
    Ok(usize::try_from(start)?..usize::try_from(start + len)?)
}

fn with_values(text: &str, version: &str, arch: Option<Arch>) -> Result<String> {
    let value_of = |name: &str| match name {
        "VERSION" => Some(version.to_owned()),
        "ARCH" => arch.map(|it| it.to_string()),
        _ => None,
    };
    match variables_in(text).into_iter().find(|name| value_of(name).is_none()).as_deref() {
        None => Ok(expand(text, value_of)),
        Some("ARCH") => bail!("$(ARCH) needs one source for each architecture, with its arch"),
        Some(name) => bail!("only a node knows $({name})"),
    }
}

fn of_image(text: &str, name: &str, image: &Spanned<String>, version: &str) -> Result<Place> {
    let (typed, old) = image.value.trim().split_once('@').unwrap_or((image.value.trim(), ""));
    let subject: ImageName =
        with_values(typed, version, None)?.parse().map_err(anyhow::Error::msg)?;
    let (old, range) = (old.parse().ok(), range(&image.defined)?);
    // With no tag there is nothing newer to look for.
    let subject = ImageName { digest: old.clone().filter(|_| subject.tag.is_none()), ..subject };
    let frame = match text[range.clone()].starts_with(['"', '\'']) {
        true => (json!(format!("{typed}@")).to_string().trim_end_matches('"').into(), "\"".into()),
        false => (format!("{typed}@"), String::new()),
    };
    Ok(Place { name: name.into(), subject: Subject::Image(subject), old, range, frame })
}

fn of_source(text: &str, name: &str, source: &Spanned<Source>, version: &str) -> Result<Place> {
    let Source { arch, urls, digest } = &source.value;
    let urls = urls.iter().map(|url| with_values(url.trim(), version, *arch));
    let (urls, unknown): (Vec<_>, Vec<_>) = urls.partition(Result::is_ok);
    let urls = if urls.is_empty() { unknown } else { urls }.into_iter().collect::<Result<_>>()?;
    let typed = digest.as_ref().and_then(|it| it.value.as_deref()).unwrap_or_default();
    let old: Option<Digest> = typed.parse().ok();
    let named = if typed.starts_with("sha512") { Algorithm::Sha512 } else { Algorithm::Sha256 };
    let subject = Subject::File(urls, old.as_ref().map_or(named, Digest::algorithm));

    let (range, before, after) = match digest {
        Some(digest) => match range(&digest.defined)? {
            it if text[it.clone()].starts_with('"') => (it, "\"", "\"".into()),
            it if digest.value.is_some() || ["~", "null"].contains(&&text[it.clone()]) => {
                (it, "", String::new())
            }
            // Nothing follows the key, so the parser points at whatever comes next.
            it => {
                let colon = text[..it.start]
                    .rfind("digest")
                    .and_then(|at| Some(at + text[at..].find(':')?));
                let at = colon.context("its digest cannot be located")? + 1;
                (at..at, " ", String::new())
            }
        },
        None => match range(&source.defined)?.start {
            at if text[at..].starts_with('{') => (at + 1..at + 1, "\"digest\": \"", "\", ".into()),
            at => {
                let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
                let indent = " ".repeat(usize::try_from(source.defined.column())? - 1);
                (at..at, "digest: ", format!("{newline}{indent}"))
            }
        },
    };
    let name = arch.map_or(name.into(), |arch| format!("{name} {arch}"));
    Ok(Place { name, subject, old, range, frame: (before.into(), after) })
}

/// `digests` has one for each of `places`.
pub(super) fn fill(text: &str, places: &[Place], digests: &[Digest]) -> Result<String> {
    let mut due =
        Vec::from_iter(places.iter().zip(digests).filter(|(it, new)| it.old.as_ref() != Some(new)));
    due.sort_by_key(|it| it.0.range.start);
    let (mut filled, mut at) = (String::new(), 0);
    for (Place { range, frame: (before, after), .. }, digest) in due {
        filled += &format!("{}{before}{digest}{after}", &text[at..range.start]);
        at = range.end;
    }
    filled += &text[at..];
    let found = find(&filled).unwrap_or_default().into_iter().map(|it| it.old);
    ensure!(
        found.eq(digests.iter().cloned().map(Some)),
        "its digests cannot be rewritten as it is; write each as `digest: FILL-ME-IN`"
    );
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinned(artifacts: &str) -> Result<String> {
        let head = "kind: A\nspec: {version: 2}\n---\nkind: PluginRelease # é\nspec:\n  version: '1'\n  artifacts:\n";
        let text = format!("{head}{artifacts}");
        let (places, digest) = (find(&text)?, Digest::sha256(b""));
        let filled = fill(&text, &places, &vec![digest.clone(); places.len()])?;
        Ok(filled.replace(head, "").replace(&digest.to_string(), "NEW"))
    }

    #[test]
    fn a_digest_is_filled_in_however_it_is_written_and_nothing_else_changes() {
        for (typed, expected) in [
            ("  - sources:\n    - urls: [a]\n      digest: x # hi\n", "digest: NEW # hi\n"),
            ("  - sources:\n    - urls: [a]\n      digest: 'x'\n", "digest: NEW\n"),
            ("  - sources:\n    - digest:\n      urls: [a]\n", "digest: NEW\n      urls"),
            ("  - sources:\r\n    - urls: [a]\r\n", "- digest: NEW\r\n      urls: [a]\r\n"),
            ("  - sources: [{urls: [a]}]\n", r#"[{"digest": "NEW", urls: [a]}]"#),
            ("  - sources: [{\"urls\":[\"a\"],\"digest\":\"x\"}]\n", r#""digest":"NEW"}"#),
            (
                "  - sources:\n    - urls: [a]\n      digest: # to do\n  files: []\n",
                "digest: NEW # to do\n",
            ),
            ("  - sources: [&s {urls: [a], digest: x}]\n  - sources: [*s]\n", "digest: NEW}]"),
            ("  - image: a/b:v$(VERSION) # hi\n", "image: a/b:v$(VERSION)@NEW # hi"),
            ("  - {image: 'a:1@sha256:FILL-ME-IN'}\n", "{image: \"a:1@NEW\"}"),
        ] {
            let filled = pinned(typed).unwrap();
            assert!(filled.contains(expected), "{filled}");
        }
    }

    #[test]
    fn one_digest_for_several_downloads_is_refused() {
        for (typed, expected) in [
            ("  - sources: [{urls: [a$(ARCH)]}]", "one source for each architecture"),
            ("  - sources: [{urls: [a], digest: &d x}, {urls: [b], digest: *d}]", "by an alias"),
        ] {
            let refusal = format!("{:#}", pinned(typed).unwrap_err());
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}

//! Whether an artifact is an archive, a compressed file or a plain one.

use crate::{Artifact, Format, PluginReleaseSpec};

const ARCHIVE_ENDINGS: [&str; 11] = [
    ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz", ".tar.zst", ".tzst",
    ".zip",
];
const COMPRESSED_ENDINGS: [&str; 4] = [".gz", ".bz2", ".xz", ".zst"];

impl Artifact {
    /// The artifact's explicit format, or else the one that `spec` and its URLs imply.
    pub(crate) fn format_in(&self, spec: &PluginReleaseSpec) -> Format {
        let mut urls = self.sources.iter().flat_map(|source| &source.urls);
        match self.format {
            Some(format) => format,
            None if self.image.is_some() => Format::Image,
            None if spec.reaches_into(self) || urls.clone().any(|it| names_an_archive(it)) => {
                Format::Archive
            }
            None if urls.any(|url| names_a_compressed_file(url)) => Format::Compressed,
            None => Format::Raw,
        }
    }
}

impl PluginReleaseSpec {
    /// Whether the spec only makes sense if `artifact` is an archive.
    pub(crate) fn reaches_into(&self, artifact: &Artifact) -> bool {
        let mut sources = self.files.iter().filter_map(|file| file.from.as_ref());
        artifact.strip_components > 0
            || sources
                .any(|from| from.artifact.as_ref() == Some(&artifact.name) && from.member.is_some())
    }
}

pub fn names_an_archive(url: &str) -> bool {
    ends_in(&ARCHIVE_ENDINGS, url)
}

pub fn names_a_compressed_file(url: &str) -> bool {
    ends_in(&COMPRESSED_ENDINGS, url)
}

fn ends_in(endings: &[&str], url: &str) -> bool {
    let path = url.trim().split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    endings.iter().any(|ending| path.ends_with(ending))
}

//! Downloads a container image's layers from the top down, until the wanted paths are settled.

use std::{
    fs::File,
    io::{Read, Seek},
};

use refit_api::Arch;
use refit_archive::Layers;
use refit_web::{DOCUMENT, ImageConfig, Manifest};

use super::{
    downloads::Progress,
    fetch::{Fetcher, Role},
};
use crate::{Failure, site::blocking};

/// An index may name another.
const MAX_INDEXES: usize = 4;

#[derive(Default)]
pub(super) struct Image {
    pub(super) tree: Layers,
    /// Those that were read, from the top down.
    pub(super) layers: Vec<File>,
}

/// Each part is verified by its digest, which a part that is already verified names.
pub(super) async fn pull(
    fetcher: &Fetcher<'_>,
    arch: Arch,
    members: Vec<String>,
    progress: &Progress,
) -> Result<Image, Failure> {
    let mut manifest = Manifest::parse(&document(&fetcher.fetch_image(progress).await?)?)?;
    let is_index = manifest.config().is_none();
    for _ in 0..MAX_INDEXES {
        let Some(next) = manifest.next_for(arch).map_err(Failure::unsupported)? else { break };
        manifest = Manifest::parse(&document(
            &fetcher.fetch_part(next, Role::Manifest, progress).await?,
        )?)?;
    }
    if let Some(config) = manifest.config().filter(|_| !is_index) {
        let config = document(&fetcher.fetch_part(config, Role::Blob, progress).await?)?;
        ImageConfig::check(&config, arch).map_err(Failure::unsupported)?;
    }
    let mut image = Image::default();
    for digest in manifest.layers() {
        if members.iter().all(|it| image.tree.is_settled(it)) {
            break;
        }
        let layer = fetcher.fetch_part(digest, Role::Blob, progress).await?;
        let read =
            move || image.tree.add(&layer).map(|()| image.layers.push(layer)).map(|()| image);
        image = blocking(read)
            .await
            .map_err(|it| Failure::from(it).about(&format!("layer {}", digest.short())))?;
    }
    Ok(image)
}

/// What is past the limit is cut off, and so fails to parse.
pub(super) fn document(mut file: &File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(DOCUMENT).read_to_end(&mut bytes).map(|_| bytes)
}

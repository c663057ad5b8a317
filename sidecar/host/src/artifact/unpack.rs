//! From a revision's content and downloads to the pack that it is installed from.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read, Seek},
};

use refit_api::{Body, Content, Format, Mode, PinnedArtifact, PinnedFile, Secrets};
use refit_archive::{DEFAULT_MODE, Data, Entry, Listing, Selection, Tally, Wish, corrupt};
use tokio_util::sync::CancellationToken;

use super::image::Image;
use crate::{
    Failure, Request, package_manager,
    site::Site,
    state::{Blob, CopyError, Item, Layout, Manifest, PackWriter, Revision},
};

const SECRET_MODE: u32 = 0o600;

pub(super) enum Download {
    File(File),
    Image(Box<Image>),
}

/// `downloads` has a verified one for each of the chosen content's artifacts, in their order.
pub(super) fn unpack(
    site: &Site,
    request: Request,
    downloads: &[Download],
    cancel: &CancellationToken,
) -> Result<Revision, Failure> {
    let (scratch, content) = (site.state.scratch()?, request.chosen());
    let mut packer =
        Packer { pack: PackWriter::new(scratch.as_file()), cancel, placed: Tally::default() };
    let (mut layout, mut capabilities, mut files) = (Layout::new(), BTreeMap::new(), Vec::new());
    for (artifact, download) in content.artifacts.iter().zip(downloads) {
        let selection = selection(content, artifact);
        let items = match download {
            Download::Image(image) => packer.image(image, selection, &mut capabilities),
            Download::File(file) if artifact.format == Format::Archive => {
                packer.archive(file, &selection)
            }
            Download::File(file) => {
                files.push((&*artifact.name, file));
                packer.single(file, artifact.format, &selection)
            }
        };
        let items =
            items.map_err(|failure| failure.about(&format!("artifact {}", artifact.name)))?;
        merge(&mut layout, items)?;
    }
    // Last, so that these replace an archive's file of the same path.
    for file in &content.files {
        layout.extend(packer.inline(file, &request.secrets)?.map(|item| (file.path.clone(), item)));
    }
    let packages = package_manager::gather(site, content, &files, &mut packer.pack, cancel)?;
    let Request { revision: reference, content, variant, labels, .. } = request;
    let manifest = Manifest { reference, content, variant, labels, layout, capabilities, packages };
    packer.seal(&manifest)?;
    Ok(Revision::new(manifest, scratch))
}

pub(super) fn selection<'a>(content: &'a Content, artifact: &PinnedArtifact) -> Selection<'a> {
    let wishes = content.files.iter().filter_map(|file| match &file.body {
        Body::Artifact { name, member } if *name == artifact.name => Some(Wish {
            destination: &file.path,
            member: member.as_ref().map(|member| format!("/{member}")).unwrap_or_default(),
            mode: file.mode.map(Mode::bits),
        }),
        _ => None,
    });
    Selection { strip: artifact.strip_components, wishes: wishes.collect() }
}

fn merge(layout: &mut Layout, items: Layout) -> Result<(), Failure> {
    for (path, item) in items {
        if layout.get(&path).is_some_and(|twin| *twin != item) {
            let message = format!("two artifacts have a file for {path}; choose their members");
            return Err(Failure::bad_artifact(message));
        }
        layout.insert(path, item);
    }
    Ok(())
}

struct Packer<'a> {
    pack: PackWriter<'a>,
    cancel: &'a CancellationToken,
    placed: Tally,
}

impl Packer<'_> {
    /// `None` for a file that comes from an artifact.
    fn inline(&mut self, file: &PinnedFile, secrets: &Secrets) -> Result<Option<Item>, Failure> {
        let (bytes, usual_mode) = match &file.body {
            Body::Artifact { .. } => return Ok(None),
            Body::Link(target) => return Ok(Some(Item::Link { target: target.clone() })),
            Body::Text(text) => (text.as_bytes(), DEFAULT_MODE),
            Body::Bytes(bytes) => (&bytes.0[..], DEFAULT_MODE),
            Body::Secret(key) => {
                let lack =
                    || Failure::unavailable(format!("the task has no secret for {}", file.path));
                (&secrets.files.get(key).ok_or_else(lack)?.0[..], SECRET_MODE)
            }
        };
        let mode = file.mode.map_or(usual_mode, Mode::bits);
        Ok(Some(Item::File { content: self.add(bytes)?, mode }))
    }

    fn single(
        &mut self,
        mut download: &File,
        format: Format,
        selection: &Selection,
    ) -> Result<Layout, Failure> {
        if selection.wishes.is_empty() {
            return Ok(Layout::new());
        }
        download.rewind()?;
        let content = match format {
            Format::Compressed => refit_archive::decompress(download, |it| self.add(it))?,
            _ => self.add(download)?,
        };
        let file = |wish: &Wish| Item::File { content, mode: wish.mode.unwrap_or(DEFAULT_MODE) };
        Ok(selection.wishes.iter().map(|wish| (wish.destination.into(), file(wish))).collect())
    }

    fn archive(&mut self, download: &File, selection: &Selection) -> Result<Layout, Failure> {
        let mut listing = Listing::new(download.metadata()?.len());
        let mut blobs = self.save(download, |_, entry| {
            let path = listing.admit(entry)?;
            Ok(path.is_some_and(|path| selection.expects(&path, &listing.members[&path])))
        })?;
        listing.close()?;
        let placed = selection.place(&listing, &mut self.placed)?;

        // A link can lead to a file that had gone by before it was known to be needed.
        let needed = placed.values().filter_map(|item| match item {
            Item::File { content, .. } => Some(content.index),
            _ => None,
        });
        let missed: BTreeSet<_> = needed.filter(|index| !blobs.contains_key(index)).collect();
        if !missed.is_empty() {
            blobs.append(&mut self.save(download, |index, _| Ok(missed.contains(&index)))?);
        }
        let packed = |item: Item<Data>| item.map(|data| blobs[&data.index]);
        Ok(placed.into_iter().map(|(path, item)| (path, packed(item))).collect())
    }

    fn image(
        &mut self,
        Image { tree, layers }: &Image,
        mut selection: Selection,
        capabilities: &mut BTreeMap<String, String>,
    ) -> Result<Layout, Failure> {
        selection.wishes.iter_mut().for_each(|wish| wish.member = tree.follow(&wish.member));
        let (placed, mut needed) =
            (selection.place(&tree.listing, &mut self.placed)?, BTreeSet::new());
        for (path, item) in &placed {
            if let Item::File { content: Data { index, .. }, .. } = item {
                needed.insert(*index);
                capabilities
                    .extend(tree.capabilities.get(index).map(|it| (path.clone(), hex::encode(it))));
            }
        }
        let mut blobs = BTreeMap::new();
        for (layer, entries) in layers.iter().zip(&tree.entries) {
            if needed.range(entries.clone()).next().is_some() {
                let saved =
                    self.save(layer, |index, _| Ok(needed.contains(&(entries.start + index))))?;
                blobs.extend(saved.into_iter().map(|(index, blob)| (entries.start + index, blob)));
            }
        }
        Ok(placed
            .into_iter()
            .map(|(path, item)| (path, item.map(|data| blobs[&data.index])))
            .collect())
    }

    /// Reads the archive once, and packs the entries that `wants` picks, by their numbers.
    fn save(
        &mut self,
        download: &File,
        mut wants: impl FnMut(usize, &Entry) -> Result<bool, Failure>,
    ) -> Result<BTreeMap<usize, Blob>, Failure> {
        let (mut blobs, mut index) = (BTreeMap::new(), 0);
        refit_archive::read::<Failure>(download, &mut |entry, content| {
            if wants(index, entry)? {
                blobs.insert(index, self.add(content)?);
            } else {
                let mut content = Cancellable(content, self.cancel);
                io::copy(&mut content, &mut io::sink()).map_err(corrupt)?;
            }
            index += 1;
            Ok(())
        })?;
        Ok(blobs)
    }

    fn seal(self, manifest: &Manifest) -> Result<(), Failure> {
        self.pack.seal(manifest).map_err(Failure::unwritable)
    }

    fn add(&mut self, content: impl Read) -> Result<Blob, Failure> {
        self.pack.add(Cancellable(content, self.cancel)).map_err(|error| match error {
            CopyError::Read(error) => corrupt(error).into(),
            CopyError::Write(error) => Failure::unwritable(error),
        })
    }
}

/// Stops work whose result nobody waits for any more.
struct Cancellable<'a, R>(R, &'a CancellationToken);

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other("cancelled")) } else { self.0.read(buffer) }
    }
}

//! Fills a slot of the cache from one holder, last piece first.
//!
//! Each piece is proven as it arrives, so a lie costs one piece and undoes nothing.

use std::{io, mem::take, time::Instant};

use refit_api::{Digest, Reason};

use super::{
    News, Progress,
    cache::Slot,
    chain::STRIDE,
    holders::Contact,
    partial::Piece,
    patience::next_span,
    transfer::{SharedSlot, on_disk},
    unwritable,
};
use crate::Failure;

/// Succeeds once the slot has the digest. `DigestMismatch` means that this holder has lied.
pub(super) async fn backfill(
    holder: &Contact,
    slot: &SharedSlot,
    digest: &Digest,
    progress: &Progress,
) -> Result<(), Failure> {
    let (mut piece, mut span, mut has_advanced) = (Piece::default(), STRIDE, false);
    let mut throttle = progress.throttle();
    while !slot.lock().content.is_whole() {
        let (began, end) = (Instant::now(), slot.lock().content.tail_start());
        let mut outcome = holder.piece(digest, end, span, &mut piece).await;
        if outcome.is_ok() {
            let is_first = !has_advanced;
            (outcome, piece) = on_disk(slot, move |it| (keep(it, &piece, is_first), piece)).await;
        }
        let mut len = piece.bytes.len();
        if let Err(failure) = outcome {
            // Not held to the cap, or a lie would cost more time the lower that is.
            progress.tell(News::FromHolder(len as u64));
            if failure.reason == Reason::FetchFailed && take(&mut has_advanced) {
                continue;
            }
            return Err(failure);
        }
        holder.credit(len);
        while len > 0 {
            let admitted = throttle.admit(len).await;
            progress.tell(News::FromHolder(admitted as u64));
            len -= admitted;
        }
        (span, has_advanced) = (next_span(span, began.elapsed()), true);
    }
    Ok(())
}

/// Makes room only once a piece has proven the size, so that no lie can empty the cache.
fn keep(slot: &mut Slot, piece: &Piece, is_first: bool) -> Result<(), Failure> {
    let content = &mut slot.content;
    // On a full disk, the partial file is part of the trouble.
    let kept: io::Result<_> = content.prepend(piece).or_else(|it| content.clear().and(Err(it)));
    if !kept.map_err(unwritable)? {
        let message = format!("its bytes from offset {} do not fit the digest", piece.start);
        return Err(Failure::new(Reason::DigestMismatch, message));
    }
    let gap = piece.start.saturating_sub(content.head().len());
    if is_first { slot.reserve(gap) } else { Ok(()) }
}

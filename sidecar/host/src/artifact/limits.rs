//! How large an artifact may be.

pub(super) const DOWNLOAD: u64 = 8 << 30;
pub(super) const ENTRIES: usize = 200_000;
/// All names and link targets together, or a zip's directory, which are held in memory.
pub(super) const NAMES: usize = 32 << 20;
pub(super) const PATH: usize = 4096;
pub(super) const FILE_NAME: usize = 255;
/// The extended headers of one tar entry.
pub(super) const HEADERS: u64 = 1 << 20;
/// A decoder may use two to this power of bytes. That is enough for `xz -9` and `zstd --long`.
pub(super) const DECODER_MEMORY_LOG: u32 = 27;

const UNPACKED: u64 = 16 << 30;
const RATIO: u64 = 200;
/// Up to here no ratio is suspicious: small files can compress very well.
const ALWAYS_ALLOWED: u64 = 128 << 20;

/// What an archive of `packed` bytes may expand to.
pub(super) fn unpacked(packed: u64) -> u64 {
    packed.saturating_mul(RATIO).clamp(ALWAYS_ALLOWED, UNPACKED)
}

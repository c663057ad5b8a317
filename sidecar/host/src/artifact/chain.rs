//! Pure: SHA-2 with its inner state in the open, so that a piece of a file can be checked alone.
//!
//! The hash of a file is a chain of states that ends in its digest. Finding another state and other
//! bytes that lead to a given state is as hard as inverting the compression function. So a piece
//! that leads to the digest is genuine, with the state before it, and so on back to the first byte.

use aws_lc_rs::digest;
use refit_api::{Algorithm, Digest};
use sha2::block_api::{compress256, compress512};

/// A piece starts at a multiple of this. The state at such an offset is called a mark.
pub(super) const STRIDE: u64 = 64 << 10;

/// From FIPS 180-4, 5.3.5. SHA-256 starts from the first half of each word.
const INITIAL: [u64; 8] = [
    0x6a09_e667_f3bc_c908,
    0xbb67_ae85_84ca_a73b,
    0x3c6e_f372_fe94_f82b,
    0xa54f_f53a_5f1d_36f1,
    0x510e_527f_ade6_82d1,
    0x9b05_688c_2b3e_6c1f,
    0x1f83_d9ab_fb41_bd6b,
    0x5be0_cd19_137e_2179,
];

/// The hash after the first `len` bytes of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Chain {
    algorithm: Algorithm,
    len: u64,
    /// Eight words, written as in a digest.
    state: Vec<u8>,
    /// Less than a block.
    pending: Vec<u8>,
}

impl Chain {
    pub(super) fn new(algorithm: Algorithm) -> Self {
        let word = mark_len(algorithm) / 8;
        let state = INITIAL.iter().flat_map(|it| it.to_be_bytes().into_iter().take(word)).collect();
        Self { algorithm, len: 0, state, pending: Vec::new() }
    }

    /// `None` if that can be no mark. At offset 0 the state is known, and `mark` is not heeded.
    pub(super) fn resume(algorithm: Algorithm, offset: u64, mark: &[u8]) -> Option<Self> {
        let start = Self::new(algorithm);
        if offset == 0 {
            return Some(start);
        }
        let is_mark = offset.is_multiple_of(STRIDE) && mark.len() == start.state.len();
        is_mark.then(|| Self { len: offset, state: mark.into(), ..start })
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// Gives the marks of the strides that begin in `bytes`, one after another.
    pub(super) fn update(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let mut marks = Vec::new();
        while !bytes.is_empty() {
            let into_stride = self.len % STRIDE;
            if into_stride == 0 {
                marks.extend(&self.state);
            }
            let (now, later) = bytes.split_at(bytes.len().min((STRIDE - into_stride) as usize));
            self.absorb(now);
            bytes = later;
        }
        marks
    }

    /// Of a file that ends here. The padding holds the length, so the digest vouches for that too.
    pub(super) fn digest(&self) -> Digest {
        let (block, mut last) = (self.block(), self.clone());
        let bits = &(u128::from(self.len) * 8).to_be_bytes()[16 - block / 8..];
        let used = self.pending.len() + 1 + bits.len();
        last.absorb(&[&[0x80], &*vec![0; used.next_multiple_of(block) - used], bits].concat());
        let output = digest::Digest::import_less_safe(&last.state, self.algorithm.implementation());
        Digest::new(self.algorithm, output.expect("a state is as long as a digest"))
    }

    fn block(&self) -> usize {
        self.algorithm.implementation().block_len()
    }

    fn absorb(&mut self, bytes: &[u8]) {
        let block = self.block();
        let (filling, rest) = bytes.split_at(bytes.len().min(block - self.pending.len()));
        self.len += bytes.len() as u64;
        self.pending.extend(filling);
        if self.pending.len() == block {
            let (blocks, pending) = rest.split_at(rest.len() - rest.len() % block);
            compress(self.algorithm, &mut self.state, &self.pending);
            compress(self.algorithm, &mut self.state, blocks);
            pending.clone_into(&mut self.pending);
        }
    }
}

pub(super) fn mark_len(algorithm: Algorithm) -> usize {
    algorithm.implementation().output_len()
}

fn compress(algorithm: Algorithm, state: &mut [u8], blocks: &[u8]) {
    match algorithm {
        Algorithm::Sha256 => {
            let mut words = std::array::from_fn(|it| u32::from_be_bytes(state.as_chunks().0[it]));
            compress256(&mut words, blocks.as_chunks().0);
            state.copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        }
        Algorithm::Sha512 => {
            let mut words = std::array::from_fn(|it| u64::from_be_bytes(state.as_chunks().0[it]));
            compress512(&mut words, blocks.as_chunks().0);
            state.copy_from_slice(words.map(u64::to_be_bytes).as_flattened());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_aws_lc_at_any_length_in_any_chunks_and_from_any_mark() {
        let (mut random, stride) = (fastrand::Rng::with_seed(1), STRIDE as usize);
        let mut content = vec![0; 2 * stride + 1];
        random.fill(&mut content);
        for algorithm in [Algorithm::Sha256, Algorithm::Sha512] {
            for len in (0..260).chain([stride - 1, stride, 2 * stride, 2 * stride + 1]) {
                let (bytes, mut chain) = (&content[..len], Chain::new(algorithm));
                let chunks = bytes.chunks(random.usize(1..=len + 1));
                let marks: Vec<_> = chunks.flat_map(|chunk| chain.update(chunk)).collect();
                let wanted = digest::digest(algorithm.implementation(), bytes);
                assert_eq!(chain.digest(), Digest::new(algorithm, wanted), "{len} bytes");

                assert_eq!(marks.len(), len.div_ceil(stride) * mark_len(algorithm));
                for (mark, at) in marks.chunks(mark_len(algorithm)).zip((0..).step_by(stride)) {
                    let mut resumed = Chain::resume(algorithm, at as u64, mark).unwrap();
                    resumed.update(&bytes[at..]);
                    assert_eq!(resumed, chain);
                }
            }
        }
    }
}

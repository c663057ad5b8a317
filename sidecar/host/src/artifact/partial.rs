//! A file that fills from both ends: its head from mirrors, and its tail from holders.
//!
//! The head is unproven until it meets the tail or the digest. The tail is proven piece by piece
//! (see [`Chain`]). A second file has the marks, for peers and for taking up the download again.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
};

use refit_api::{Algorithm, Digest};

use super::{
    chain::{Chain, STRIDE, mark_len},
    limits,
};

/// The largest piece, which is held in memory until it is proven.
pub(super) const PIECE: u64 = 16 * STRIDE;

/// What is said to be the file's bytes from `start`, and the mark there.
#[derive(Default)]
pub(super) struct Piece {
    pub(super) start: u64,
    pub(super) mark: Vec<u8>,
    pub(super) bytes: Vec<u8>,
}

pub(super) struct Partial {
    wanted: Digest,
    file: File,
    marks: File,
    /// With the gap between head and tail.
    size: u64,
    /// Where the head ends.
    head: Chain,
    /// Where the tail begins.
    tail: Option<Chain>,
}

impl Partial {
    /// Keeps what is sound of the two files, and trusts neither.
    pub(super) fn take_up(wanted: Digest, file: File, marks: File) -> io::Result<Self> {
        let (size, head) = (file.metadata()?.len(), Chain::new(wanted.algorithm()));
        let mut partial = Self { wanted, file, marks, size, head, tail: None };
        partial.find_tail(PIECE)?;
        partial.find_tail(STRIDE)?;
        partial.find_head()?;
        Ok(partial)
    }

    fn find_tail(&mut self, span: u64) -> io::Result<()> {
        let mut piece = Piece::default();
        while let end @ 1.. = self.tail_start().unwrap_or(self.size) {
            piece.start = end.saturating_sub(span).next_multiple_of(STRIDE);
            piece.mark = read_mark(&self.marks, self.wanted.algorithm(), piece.start)?;
            piece.bytes.resize((end - piece.start) as usize, 0);
            self.file.read_exact_at(&mut piece.bytes, piece.start)?;
            if !self.prove(&piece)? {
                break;
            }
        }
        Ok(())
    }

    /// With no tail it is the whole file. Else the gap begins where the marks stop agreeing.
    fn find_head(&mut self) -> io::Result<()> {
        let (end, mut bytes) = (self.tail_start().unwrap_or(self.size), Vec::new());
        while self.head.len() < end {
            let (start, mut further) = (self.head.len(), self.head.clone());
            bytes.resize(STRIDE.min(end - start) as usize, 0);
            self.file.read_exact_at(&mut bytes, start)?;
            let marks = further.update(&bytes);
            if self.tail.is_some() && self.recall(further.len())?.as_ref() != Some(&further) {
                break;
            }
            self.write_marks(start, &marks)?;
            self.head = further;
        }
        Ok(())
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn head(&self) -> &Chain {
        &self.head
    }

    pub(super) fn tail_start(&self) -> Option<u64> {
        self.tail.as_ref().map(Chain::len)
    }

    /// Nothing is never a download, also where a release pins the digest of nothing.
    pub(super) fn is_whole(&self) -> bool {
        self.size > 0 && self.leads_on(&self.head)
    }

    fn leads_on(&self, chain: &Chain) -> bool {
        self.tail.as_ref().map_or_else(|| chain.digest() == self.wanted, |tail| chain == tail)
    }

    /// The bytes must not reach into the tail.
    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = self.head.len();
        let marks = self.head.update(bytes);
        self.size = self.size.max(self.head.len());
        self.write_marks(start, &marks)?;
        self.file.write_all_at(bytes, start)
    }

    /// Keeps the piece, and says so, if it is the one before the tail.
    pub(super) fn prepend(&mut self, piece: &Piece) -> io::Result<bool> {
        let is_last = self.tail.is_none();
        if !self.prove(piece)? {
            return Ok(false);
        }
        if is_last {
            self.size = piece.start + piece.bytes.len() as u64;
            self.file.set_len(self.size)?;
        }
        self.file.write_all_at(&piece.bytes, piece.start).map(|()| true)
    }

    /// Moves the tail's start to that of the piece, if it is genuine.
    fn prove(&mut self, Piece { start, mark, bytes }: &Piece) -> io::Result<bool> {
        let before = Chain::resume(self.wanted.algorithm(), *start, mark);
        let Some(before) = before.filter(|_| !bytes.is_empty() && *start < limits::DOWNLOAD) else {
            return Ok(false);
        };
        let mut after = before.clone();
        let marks = after.update(bytes);
        if !self.leads_on(&after) {
            return Ok(false);
        }
        let start_over = || Chain::new(self.wanted.algorithm());
        if *start < self.head.len() {
            self.head = self.recall(*start)?.unwrap_or_else(start_over);
        }
        if *start == self.head.len() && self.head != before {
            self.head = start_over();
        }
        self.tail = Some(before);
        self.write_marks(*start, &marks).map(|()| true)
    }

    pub(super) fn drop_head(&mut self) -> io::Result<()> {
        self.head = Chain::new(self.wanted.algorithm());
        if self.tail.is_some() {
            return Ok(());
        }
        self.size = 0;
        self.file.set_len(0).and_then(|()| self.marks.set_len(0))
    }

    pub(super) fn clear(&mut self) -> io::Result<()> {
        self.tail = None;
        self.drop_head()
    }

    fn recall(&self, offset: u64) -> io::Result<Option<Chain>> {
        let algorithm = self.wanted.algorithm();
        Ok(Chain::resume(algorithm, offset, &read_mark(&self.marks, algorithm, offset)?))
    }

    fn write_marks(&self, from: u64, marks: &[u8]) -> io::Result<()> {
        self.marks.write_all_at(marks, place_of_mark(self.wanted.algorithm(), from))
    }
}

/// Empty if there is none for that offset.
pub(super) fn read_mark(marks: &File, algorithm: Algorithm, offset: u64) -> io::Result<Vec<u8>> {
    let mut mark = vec![0; if offset.is_multiple_of(STRIDE) { mark_len(algorithm) } else { 0 }];
    match marks.read_exact_at(&mut mark, place_of_mark(algorithm, offset)) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Vec::new()),
        read => read.map(|()| mark),
    }
}

/// Of the first mark at or after `offset`.
fn place_of_mark(algorithm: Algorithm, offset: u64) -> u64 {
    offset.div_ceil(STRIDE) * mark_len(algorithm) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(content: &[u8], algorithm: Algorithm, start: u64, end: u64) -> Piece {
        let (start_at, end) = (start as usize, end as usize);
        let marks = Chain::new(algorithm).update(&content[..=start_at]);
        let mark = marks[marks.len() - mark_len(algorithm)..].into();
        Piece { start, mark, bytes: content[start_at..end].into() }
    }

    fn forge(piece: &mut Piece, random: &mut fastrand::Rng) {
        let at = random.usize(..piece.bytes.len());
        match random.u8(..5) {
            0 if piece.start > 0 => piece.mark[0] ^= 1,
            1 => piece.start += [1, STRIDE, 0u64.wrapping_sub(STRIDE) - piece.start][at % 3],
            2 => piece.bytes.truncate(at),
            3 => piece.bytes.push(0),
            _ => piece.bytes[at] ^= 1,
        }
    }

    #[test]
    fn it_ends_as_the_wanted_file_whatever_is_forged_damaged_or_interrupted() {
        for seed in 0..24 {
            let mut random = fastrand::Rng::with_seed(seed);
            let algorithm = [Algorithm::Sha256, Algorithm::Sha512][usize::from(seed % 8 == 0)];
            let size = 4 * STRIDE + [0, 1, random.u64(..STRIDE)][random.usize(..3)];
            let (mut content, mut whole) = (vec![0; size as usize], Chain::new(algorithm));
            random.fill(&mut content);
            let marks = whole.update(&content);
            let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
            let take_up = || {
                let [file, marks] = files.each_ref().map(|file| file.try_clone().unwrap());
                Partial::take_up(whole.digest(), file, marks).unwrap()
            };
            let mut partial = take_up();
            while !partial.is_whole() {
                let (head, end) = (partial.head().len(), partial.tail_start().unwrap_or(size));
                let start = end.saturating_sub(random.u64(1..3) * STRIDE).next_multiple_of(STRIDE);
                let mut next = piece(&content, algorithm, start, end);
                match random.u8(..6) {
                    0 => assert!(partial.prepend(&next).unwrap(), "seed {seed}"),
                    1 => {
                        forge(&mut next, &mut random);
                        assert!(!partial.prepend(&next).unwrap(), "seed {seed}");
                    }
                    2 => {
                        let tail = partial.tail_start();
                        partial = take_up();
                        assert!(tail.is_none() || partial.tail_start() <= tail, "seed {seed}");
                        assert!(partial.is_whole() || partial.head().len() + STRIDE >= head);
                    }
                    _ if head == end => partial.drop_head().unwrap(),
                    _ => {
                        let until = end.min(head + random.u64(1..2 * STRIDE));
                        let mut bytes = content[head as usize..until as usize].to_vec();
                        bytes[0] ^= u8::from(random.u8(..6) == 0);
                        partial.append(&bytes).unwrap();
                    }
                }
            }
            for (file, wanted) in files.iter().zip([content, marks]) {
                let found: Vec<_> = io::Read::bytes(io::BufReader::new(file)).flatten().collect();
                assert!(found == wanted, "seed {seed}");
            }
        }
    }
}

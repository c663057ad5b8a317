//! Sparse files in pax format 1.0, as bsdtar, and so macOS, stores any file that has holes.
//!
//! The entry starts with a count, then that many offsets and lengths, a decimal number on each line.
//! The data of those extents follows from the next block on.

use std::{
    collections::VecDeque,
    io::{self, Read},
    ops::Range,
};

const BLOCK: usize = 512;

/// The file with zeros in its holes.
pub(crate) struct Filled<R> {
    data: R,
    /// In order. The last one is empty, and marks the end of the file.
    extents: VecDeque<Range<u64>>,
    position: u64,
}

impl<R: Read> Filled<R> {
    /// Reads the map, which the caller must bound.
    pub(crate) fn new(mut data: R, size: u64) -> io::Result<Self> {
        let (mut block, mut used) = ([0; BLOCK], BLOCK);
        let mut number = || -> io::Result<u64> {
            let mut number = 0_u64;
            loop {
                if used == BLOCK {
                    data.read_exact(&mut block)?;
                    used = 0;
                }
                used += 1;
                let next = match block[used - 1] {
                    b'\n' => return Ok(number),
                    digit @ b'0'..=b'9' => {
                        number.checked_mul(10).and_then(|it| it.checked_add((digit - b'0').into()))
                    }
                    _ => None,
                };
                number = next.ok_or_else(bad_map)?;
            }
        };
        let (mut extents, mut end) = (VecDeque::new(), 0);
        for _ in 0..number()? {
            let (start, length) = (number()?, number()?);
            let fits = |next: &u64| end <= start && *next <= size;
            end = start.checked_add(length).filter(fits).ok_or_else(bad_map)?;
            extents.push_back(start..end);
        }
        extents.push_back(size..size);
        Ok(Self { data, extents, position: 0 })
    }
}

impl<R: Read> Read for Filled<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.extents.pop_front_if(|extent| extent.end <= self.position).is_some() {}
        let read = match self.extents.front() {
            Some(next) if self.position < next.start => {
                io::repeat(0).take(next.start - self.position).read(buffer)?
            }
            Some(extent) => self.data.by_ref().take(extent.end - self.position).read(buffer)?,
            // Data beyond the map makes the entry longer than it says.
            None => self.data.read(buffer)?,
        };
        self.position += read as u64;
        Ok(read)
    }
}

fn bad_map() -> io::Error {
    io::Error::other("a sparse file's map is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(map: &[u8]) -> io::Result<Vec<u8>> {
        let mut entry = map.to_vec();
        entry.resize(BLOCK, 0);
        entry.extend(b"abc");
        let mut file = Vec::new();
        Filled::new(&entry[..], 8)?.read_to_end(&mut file).map(|_| file)
    }

    #[test]
    fn holes_are_zeros_and_extents_must_be_in_order_and_inside() {
        assert_eq!(filled(b"3\n1\n2\n5\n1\n8\n0\n").unwrap(), b"\0ab\0\0c\0\0");
        assert_eq!(filled(b"1\n0\n3\n").unwrap(), b"abc\0\0\0\0\0");
        for map in ["2\n5\n1\n1\n2\n", "1\n6\n3\n", "2\n0\n3\n", "1\n99999999999999999999\n3\n"] {
            assert!(filled(map.as_bytes()).is_err(), "{map:?}");
        }
    }

    #[test]
    fn a_mangled_map_gives_no_more_than_the_size_and_the_data() {
        refit_mangle::bytes(&["3\n1\n2\n5\n1\n8\n0\n"], |map| {
            assert!(filled(map).unwrap_or_default().len() <= 8 + 3);
        });
    }
}

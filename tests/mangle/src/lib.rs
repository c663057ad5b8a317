//! Damages valid samples, for the tests of parsers. Random bytes would not get past a first check.
//!
//! Every run tries the same inputs. `PROPTEST_CASES` says how many, as it does for property tests.

use std::{env, thread};

use fastrand::Rng;

const USUAL_CASES: u64 = 1000;

/// What is special to some parser, and numbers at the edge of a type.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    " ", "\t", "\n", "\r", "\r\n", "\n\n", "\0", "\x1b", "\"", "'", "\\", "#", ",", ":", ": ", "=",
    ".", "..", "/", "/../", "-", "- ", "+", "%", "@", "?", "|", ">", "<", "[", "]", "{", "}", "$",
    "$(", ")", "&a ", "*a", "!", "---\n", "é", "İ", "\u{85}", "\u{2028}", "\u{feff}", "🦀", "0", "-1",
    "256", "1e308", "4294967296", "9223372036854775807", "18446744073709551615",
];

/// Gives `check` each sample, and then damaged ones. If it panics, the input is printed.
pub fn bytes(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    let cases = env::var("PROPTEST_CASES").ok().and_then(|cases| cases.parse().ok());
    let damaged = (0..cases.unwrap_or(USUAL_CASES)).map(|seed| damage(&samples, seed));
    for input in samples.iter().map(|sample| sample.to_vec()).chain(damaged) {
        check(&PrintOnPanic(input).0);
    }
}

/// As [`bytes`], for a parser of UTF-8.
pub fn text(samples: &[impl AsRef<[u8]>], mut check: impl FnMut(&str)) {
    bytes(samples, |input| check(&String::from_utf8_lossy(input)));
}

fn damage(samples: &[&[u8]], seed: u64) -> Vec<u8> {
    let random = &mut Rng::with_seed(seed);
    let mut input = samples[random.usize(..samples.len())].to_vec();
    for _ in 0..random.u8(1..=4) {
        let (start, other) = (random.usize(..=input.len()), samples[random.usize(..samples.len())]);
        let (length, piece) = match random.u8(..16) {
            0 => (input.len(), Vec::new()),
            1..=2 => (random.usize(1..=16), Vec::new()),
            3..=5 => (1, vec![random.u8(..)]),
            6..=8 => {
                let piece = other[random.usize(..=other.len())..].iter().take(random.usize(..64));
                (0, piece.copied().collect())
            }
            // Overwrite in place, so that a binary format keeps its offsets.
            9..=11 => {
                let token = TOKENS[random.usize(..TOKENS.len())];
                (token.len(), token.into())
            }
            _ => (0, TOKENS[random.usize(..TOKENS.len())].into()),
        };
        input.splice(start..input.len().min(start + length), piece);
    }
    input
}

struct PrintOnPanic(Vec<u8>);

impl Drop for PrintOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the input was: \"{}\"", self.0.escape_ascii());
        }
    }
}

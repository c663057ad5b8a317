//! Compressed JSON, with size limits so that a node's answer cannot expand without bound.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{
    Compression,
    bufread::{DeflateDecoder, DeflateEncoder, GzDecoder, GzEncoder},
};
use refit_api::MAX_INVENTORY_LENGTH;
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;

/// The limit on the JSON, before compression.
pub(crate) const MAX_BYTES: usize = 4 * 1024 * 1024;

/// For an answer: bare DEFLATE, since gzip's frame would be a fifth of a small diff.
pub(crate) fn to_text(value: &impl Serialize) -> Result<String, Error> {
    let bytes = read(DeflateEncoder::new(json(value)?.as_slice(), Compression::default()))?;
    within(MAX_INVENTORY_LENGTH, BASE64_STANDARD.encode(bytes))
}

pub(crate) fn from_text<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let bytes = BASE64_STANDARD.decode(text).map_err(Error::unreadable)?;
    parse(DeflateDecoder::new(bytes.as_slice()))
}

/// For a snapshot: gzip, so that people can read it with ordinary tools.
pub(crate) fn to_gzip(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    read(GzEncoder::new(json(value)?.as_slice(), Compression::default()))
}

pub(crate) fn from_gzip<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    parse(GzDecoder::new(bytes))
}

fn json(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    within(MAX_BYTES, serde_json::to_vec(value).map_err(Error::unreadable)?)
}

fn parse<T: DeserializeOwned>(source: impl Read) -> Result<T, Error> {
    serde_json::from_slice(&read(source)?).map_err(Error::unreadable)
}

fn read(source: impl Read) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(Error::unreadable)?;
    within(MAX_BYTES, bytes)
}

fn within<T: AsRef<[u8]>>(limit: usize, bytes: T) -> Result<T, Error> {
    (bytes.as_ref().len() <= limit).then_some(bytes).ok_or(Error::TooLarge { limit })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_answer_cannot_expand_past_the_limit() {
        let spaces = vec![b' '; 4 * MAX_BYTES];
        let bomb = read(DeflateEncoder::new(spaces.as_slice(), Compression::fast())).unwrap();
        let unpacked = from_text::<serde_json::Value>(&BASE64_STANDARD.encode(bomb));
        assert_eq!(unpacked, Err(Error::TooLarge { limit: MAX_BYTES }));
    }
}

use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Error, Result};

pub(crate) fn write(value: &impl Serialize) -> Vec<u8> {
    // JSON refuses only a map whose keys are not text, and nothing that is stored has one.
    serde_json::to_vec(value).unwrap_or_default()
}

/// An unreadable row is an error, since passing over it could hide an opt-out.
pub(crate) fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|_| Error::unreadable())
}

/// The contents of a job of our own making. An erased one has none.
pub(crate) fn read_own<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let [contents]: [T; 1] = serde_json::from_slice(body).ok()?;
    Some(contents)
}

//! Splits a JSON object into its members, without parsing their values.
//!
//! Nearly all of an event is strings with no escapes, and finding their ends here is several times
//! as fast as serde's visitors. Every other value is checked, and measured, by `serde_json`.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, de::Visitor};
use serde_json::value::RawValue;

/// One valid JSON value.
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub(super) source: &'a str,
    is_plain_string: bool,
}

impl<'a> Json<'a> {
    /// Its text, if it is a string.
    #[inline]
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        if self.is_plain_string {
            return self.source.get(1..self.source.len() - 1).map(Cow::Borrowed);
        }
        self.unescape().map(Cow::Owned)
    }

    #[inline(never)]
    fn unescape(self) -> Option<String> {
        let is_string = self.source.starts_with('"');
        let mut json = is_string.then(|| serde_json::Deserializer::from_str(self.source))?;
        json.deserialize_bytes(Lossy).ok()
    }
}

/// Reads a string as bytes. Read as text, half a surrogate pair would be an error, and cutting a
/// message at a fixed length can leave one.
struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}

/// A place in JSON text. Each method gives `None` where the text is not what it expects.
pub(super) struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// The next byte that is not whitespace.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// Reads an object. `member` gets each key, and must read its value.
    #[inline]
    pub(super) fn object(
        &mut self,
        mut member: impl FnMut(&str, &mut Self) -> Option<()>,
    ) -> Option<()> {
        self.take(b'{')?;
        if self.take(b'}').is_some() {
            return Some(());
        }
        loop {
            let key = self.value()?.text()?;
            self.take(b':')?;
            member(&key, self)?;
            if self.take(b',').is_none() {
                return self.take(b'}');
            }
        }
    }

    #[inline(always)]
    pub(super) fn value(&mut self) -> Option<Json<'a>> {
        let plain_end = (self.peek()? == b'"').then(|| self.end_of_plain_string());
        let (end, is_plain_string) = match plain_end.flatten() {
            Some(end) => (end, true),
            None => (self.end_of_any_value()?, false),
        };
        let source = self.text.get(self.at..end)?;
        self.at = end;
        Some(Json {
            source,
            is_plain_string,
        })
    }

    /// Looks at eight bytes at a time for the first quote, backslash or control character.
    #[inline(always)]
    fn end_of_plain_string(&self) -> Option<usize> {
        const EACH: u64 = u64::from_ne_bytes([1; 8]);
        // Sets the top bit of the lowest byte that is under `limit`. Higher bytes may be wrong.
        let under = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word;
        let equal = |word: u64, byte: u8| under(word ^ (EACH * u64::from(byte)), 1);

        let (bytes, mut at) = (self.text.as_bytes(), self.at + 1);
        loop {
            let rest = bytes.get(at..)?;
            let word = u64::from_le_bytes(match rest.first_chunk() {
                Some(word) => *word,
                None => std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)),
            });
            let stops = (equal(word, b'"') | equal(word, b'\\') | under(word, b' ')) & (EACH << 7);
            if stops != 0 {
                at += stops.trailing_zeros() as usize / 8;
                return (bytes.get(at) == Some(&b'"')).then_some(at + 1);
            }
            at += 8;
        }
    }

    #[inline(never)]
    fn end_of_any_value(&self) -> Option<usize> {
        let mut json = serde_json::Deserializer::from_str(self.text.get(self.at..)?);
        Some(self.at + <&RawValue>::deserialize(&mut json).ok()?.get().len())
    }
}

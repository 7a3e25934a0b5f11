use arrayvec::ArrayVec;
use base64::{Engine, prelude::BASE64_STANDARD};
use subtle::ConstantTimeEq;

/// Sent sends one signature, or two during a rotation.
const MAX_SIGNATURES: usize = 16;

/// 32 bytes, as padded base64.
const ENCODED_LEN: usize = 44;

type Encoded = [u8; ENCODED_LEN];

/// The well-formed `v1` signatures of a request, where they lie.
#[derive(Default)]
pub(crate) struct Signatures<'a>(ArrayVec<&'a Encoded, MAX_SIGNATURES>);

impl<'a> Signatures<'a> {
    /// Reads space-separated lists, which a proxy may have joined with commas. Entries of other
    /// schemes and broken ones are passed over, so long as one is good.
    pub(super) fn read(
        &mut self,
        lines: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<(), &'static str> {
        let mut fault = "holds no signature of the form v1,<44 characters of base64>";
        for line in lines {
            // Nearly every line is one signature, which needs no search for separators.
            if let Some(signature) = line.strip_prefix(b"v1,").and_then(well_formed) {
                self.push(signature)?;
                continue;
            }
            for entry in line.split(u8::is_ascii_whitespace) {
                let mut scheme: Option<&[u8]> = None;
                for part in entry.split(|&byte| byte == b',') {
                    match (scheme, well_formed(part)) {
                        (Some(b"v1"), Some(signature)) => self.push(signature)?,
                        (None, Some(_)) => {
                            fault = "has a signature without its `v1,`, as when a proxy splits \
                                     the header at its comma";
                        }
                        _ => {}
                    }
                    scheme = Some(part);
                }
            }
        }
        if self.0.is_empty() {
            Err(fault)
        } else {
            Ok(())
        }
    }

    fn push(&mut self, signature: &'a Encoded) -> Result<(), &'static str> {
        self.0
            .try_push(signature)
            .map_err(|_| "holds more than 16 signatures")
    }

    /// Compares each signature in constant time.
    pub(crate) fn contains(&self, expected: &[u8; 32]) -> bool {
        let mut encoded = [0; ENCODED_LEN];
        BASE64_STANDARD.encode_slice(expected, &mut encoded).is_ok()
            && self.0.iter().any(|given| given[..].ct_eq(&encoded).into())
    }
}

/// Goes by the length and the padding. Any other character that is out of place fails to match.
fn well_formed(text: &[u8]) -> Option<&Encoded> {
    let encoded: &Encoded = text.try_into().ok()?;
    (encoded.ends_with(b"=") && !encoded.ends_with(b"==")).then_some(encoded)
}

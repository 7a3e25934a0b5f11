use arrayvec::ArrayVec;
use base64::{Engine, prelude::BASE64_STANDARD};
use subtle::{Choice, ConstantTimeEq};

/// Sent sends one signature, or two during a rotation.
const MAX_SIGNATURES: usize = 16;

/// 32 bytes, as padded base64.
const ENCODED_LEN: usize = 44;

/// The well-formed `v1` signatures of a request, decoded.
#[derive(Default)]
pub(crate) struct Signatures(ArrayVec<[u8; 32], MAX_SIGNATURES>);

impl Signatures {
    /// Reads space-separated lists, which a proxy may have joined with commas. Entries of other
    /// schemes and broken ones are passed over, so long as one is good.
    pub(super) fn read<'a>(
        &mut self,
        lines: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<(), &'static str> {
        let mut fault = "holds no signature of the form v1,<44 characters of base64>";
        for line in lines {
            // Nearly every line is one signature, which needs no search for separators.
            if let Some(signature) = line.strip_prefix(b"v1,").and_then(decode) {
                self.push(signature)?;
                continue;
            }
            for entry in line.split(u8::is_ascii_whitespace) {
                let mut scheme: Option<&[u8]> = None;
                for part in entry.split(|&byte| byte == b',') {
                    match (scheme, decode(part)) {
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

    fn push(&mut self, signature: [u8; 32]) -> Result<(), &'static str> {
        self.0
            .try_push(signature)
            .map_err(|_| "holds more than 16 signatures")
    }

    /// Compares each signature in constant time.
    pub(crate) fn contains(&self, expected: &[u8; 32]) -> bool {
        self.0.iter().any(|given| equal(given, expected).into())
    }
}

fn decode(encoded: &[u8]) -> Option<[u8; 32]> {
    let mut signature = [0; 32];
    (encoded.len() == ENCODED_LEN
        && BASE64_STANDARD.decode_slice(encoded, &mut signature) == Ok(signature.len()))
    .then_some(signature)
}

/// By halves, because `subtle` pays for an optimisation barrier on every element.
fn equal(a: &[u8; 32], b: &[u8; 32]) -> Choice {
    let halves = a.as_chunks().0.iter().zip(b.as_chunks().0);
    halves.fold(Choice::from(1), |equal, (a, b)| {
        equal & u128::from_ne_bytes(*a).ct_eq(&u128::from_ne_bytes(*b))
    })
}

//! What each family of events declares.
//!
//! To add a field, add its line to the family's `payload!`. To add a family, write a file like
//! `agent.rs`, list it in `payload.rs`, and give it a sample in `testing/catalogue.rs`.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use crate::json::{Field, Object};

/// Declares a payload's struct, how it is read, and which of its fields are safe to log.
///
/// A field is read from the member of the same name, unless it has an expression of its own. A `?`
/// in that expression makes the field required.
macro_rules! payload {
    (
        $(#[$doc:meta])*
        pub struct $name:ident($body:ident) {
            $($(#[$field_doc:meta])* $visibility:vis $field:ident: $type:ty $(= $read:expr)?,)*
        }
        safe to log: $($safe:ident),*;
    ) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* $visibility $field: $type,)*
        }

        /// `{:?}` is safe to log: it has no phone number or text. `{:#?}` shows every field.
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                if !f.alternate() {
                    return super::family::Declared::fmt_redacted(self, f);
                }
                f.debug_struct(stringify!($name))$(.field(stringify!($field), &self.$field))*.finish()
            }
        }

        impl super::family::Declared for $name {
            fn read($body: &super::family::Body) -> Option<Self> {
                Some(Self { $($field: payload!(@read $body $field $($read)?),)* })
            }

            fn fmt_redacted(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))$(.field(stringify!($safe), &self.$safe))*.finish_non_exhaustive()
            }
        }
    };
    (@read $body:ident $field:ident) => { $body.field(stringify!($field)).get() };
    (@read $body:ident $field:ident $read:expr) => { $read };
}

/// What [`payload!`] implements.
pub(super) trait Declared: Sized {
    /// Gives `None` if a required field is missing.
    fn read(body: &Body) -> Option<Self>;

    fn fmt_redacted(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

pub(super) trait Family: Declared {
    /// The envelope's `field`. It is recognised in any case, and in the singular or the plural.
    const NAME: &str;

    /// Set this on every new family. Its events had names before it was typed, and must keep them.
    const KEEPS_ITS_SPELLING: bool = false;

    /// What erasure searches by, and what logs leave out. It has no default, so that no family can
    /// escape either.
    fn personal(&self) -> Personal<'_>;

    /// The Sent account that the event comes from.
    fn account_id(&self) -> Option<&str>;

    /// Chooses between two payloads with one `NAME`. The first in `payload.rs` is asked first.
    fn claims(_: &Body) -> bool {
        true
    }

    /// The second half of the event's name, for an envelope that gives none.
    fn implied_action(&self) -> Option<&str> {
        None
    }

    fn contact(&self) -> Option<&str> {
        None
    }

    fn occurred_at(&self) -> Option<Timestamp> {
        None
    }

    /// The fields that make the event's [key](super::Event::key). Users store keys, so this never
    /// changes, and a new family leaves it as it is: its events already have a key.
    fn identity(&self, _emitted_at: Option<Timestamp>) -> Option<Value> {
        None
    }
}

/// What ties a payload to a person, besides their number.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Personal<'a> {
    /// A message that they sent or were sent.
    pub message_id: Option<&'a str>,
    /// Sent's id for them.
    pub contact_id: Option<&'a str>,
    /// What they wrote or were sent.
    pub text: Option<&'a str>,
}

impl fmt::Debug for Personal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Personal").finish_non_exhaustive()
    }
}

/// What a payload is read from.
pub(super) struct Body<'a> {
    pub(super) fields: &'a Object<'a>,
    /// The second half of the event's name, if the envelope gives one.
    pub(super) action: Option<&'a str>,
    /// The envelope's time.
    pub(super) emitted_at: Option<Timestamp>,
}

impl<'a> Body<'a> {
    /// For an object inside a payload.
    pub(super) fn of(fields: &'a Object<'a>) -> Self {
        Self {
            fields,
            action: None,
            emitted_at: None,
        }
    }

    pub(super) fn field(&self, name: &'static str) -> Field<'a> {
        self.fields.field(name)
    }
}

/// How an event's family is spelled in its name, if `stated` names this one.
pub(super) fn spelling<F: Family>(stated: &str) -> Option<&str> {
    let singular = stated.trim_ascii().trim_end_matches(['s', 'S']);
    let spelling = if F::KEEPS_ITS_SPELLING {
        stated
    } else {
        F::NAME
    };
    singular
        .eq_ignore_ascii_case(F::NAME.trim_end_matches('s'))
        .then_some(spelling)
}

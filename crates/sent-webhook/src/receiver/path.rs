use std::{borrow::Cow, sync::Arc};

use percent_encoding::percent_decode_str;

/// The paths that an adapter verifies, behind its `only_path`. By default, all of them.
///
/// A router may take several spellings of a path to one handler, and each must be verified. So
/// case, percent-encoding, repeated or trailing slashes and dot segments make no difference.
/// `{name}` stands for any one segment, and `{*name}` or `{name:regex}` for all that remain.
///
/// ```
/// use sent_webhook::receiver::PathFilter;
///
/// let filter = PathFilter::default().only("/webhooks/sent/{tenant}");
/// assert!(filter.covers("/webhooks/%73ent/acme/"));
/// assert!(!filter.covers("/health"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct PathFilter(Option<Arc<[Vec<Segment>]>>);

#[derive(Clone, Debug)]
enum Segment {
    Literal(Vec<u8>),
    Any,
    Rest,
}

impl PathFilter {
    /// Covers `pattern` and the patterns of earlier calls, and no other path.
    #[must_use]
    pub fn only(self, pattern: &str) -> Self {
        let pattern = segments(pattern).map(|segment| {
            if !segment.contains(&b'{') {
                Segment::Literal(segment.into_owned())
            } else if segment.contains(&b'*') || segment.contains(&b':') {
                Segment::Rest
            } else {
                Segment::Any
            }
        });
        let earlier = self.0.as_deref().unwrap_or_default().iter().cloned();
        Self(Some(earlier.chain([pattern.collect()]).collect()))
    }

    /// Whether a request for `path` must be verified.
    pub fn covers(&self, path: &str) -> bool {
        let Some(patterns) = &self.0 else {
            return true;
        };
        // A router may drop an empty or a dot segment, or hand it to `{name}`: each reading counts.
        patterns.iter().any(|pattern| {
            matches(pattern, with_empty(path))
                || (path.contains("//") && matches(pattern, segments(path)))
                || (path.contains(['.', '%']) && matches(pattern, without_dots(path)))
        })
    }
}

fn with_empty(path: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let segments = path.trim_start_matches('/').split('/');
    segments.map(|segment| percent_decode_str(segment).into())
}

fn segments(path: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    with_empty(path).filter(|segment| !segment.is_empty())
}

fn without_dots(path: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let mut resolved = Vec::new();
    for segment in segments(path) {
        match &*segment {
            b"." => {}
            b".." => drop(resolved.pop()),
            _ => resolved.push(segment),
        }
    }
    resolved.into_iter()
}

fn matches<'a>(pattern: &[Segment], mut path: impl Iterator<Item = Cow<'a, [u8]>>) -> bool {
    for expected in pattern {
        match (expected, path.next()) {
            (Segment::Rest, _) => return true,
            (Segment::Any, Some(_)) => {}
            (Segment::Literal(literal), Some(given)) if literal.eq_ignore_ascii_case(&given) => {}
            _ => return false,
        }
    }
    path.all(|segment| segment.is_empty())
}

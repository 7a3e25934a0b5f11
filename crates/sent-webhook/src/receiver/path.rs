use std::{
    borrow::Cow,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use percent_encoding::percent_decode_str;

use crate::{Headers, headers::has_signature};

const MAX_PREFIX_SEGMENTS: usize = 8;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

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
pub struct PathFilter {
    patterns: Option<Arc<[Vec<Segment>]>>,
    prefix_segments: usize,
    /// `None` while every path is covered, so that such a filter clones for nothing.
    last_warning: Option<Arc<Mutex<Option<Instant>>>>,
}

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
        let earlier = self.patterns.as_deref().unwrap_or_default().iter().cloned();
        Self {
            patterns: Some(earlier.chain([pattern.collect()]).collect()),
            last_warning: Some(Arc::default()),
            ..self
        }
    }

    /// Also covers each pattern behind a prefix of up to eight segments, such as the name of the
    /// stage that a gateway adds to the path.
    #[must_use]
    pub fn allow_prefix(self) -> Self {
        Self {
            prefix_segments: MAX_PREFIX_SEGMENTS,
            ..self
        }
    }

    /// For an adapter to call on a request that it passes on unverified. If the request is signed
    /// as Sent's are, this logs a warning, at most once a minute.
    pub fn warn_if_signed(&self, path: &str, headers: &(impl Headers + ?Sized)) {
        let Some(last_warning) = self
            .last_warning
            .as_ref()
            .filter(|_| has_signature(headers))
        else {
            return;
        };
        let mut last = last_warning.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            // A path can hold a phone number.
            let path: String = path
                .chars()
                .take(200)
                .map(|c| if c.is_ascii_digit() { '#' } else { c })
                .collect();
            tracing::warn!(
                path,
                "a request with webhook signature headers passed unverified, since no `only_path` \
                 covers it: if a gateway adds a prefix to the path, add `allow_path_prefix`, and if \
                 it is a voice callback, keep that route outside the layer"
            );
        }
    }

    /// Whether a request for `path` must be verified.
    pub fn covers(&self, path: &str) -> bool {
        let Some(patterns) = &self.patterns else {
            return true;
        };
        // A router may drop an empty or a dot segment, or hand it to `{name}`: each reading counts.
        let covers_after = |prefix| {
            patterns.iter().any(|pattern| {
                matches(pattern, with_empty(path).skip(prefix))
                    || (path.starts_with("//")
                        && matches(
                            pattern,
                            with_empty(path.trim_start_matches('/')).skip(prefix),
                        ))
                    || (path.contains("//") && matches(pattern, segments(path).skip(prefix)))
                    || (path.contains(['.', '%'])
                        && matches(pattern, without_dots(path).skip(prefix)))
            })
        };
        (0..=self.prefix_segments).any(covers_after)
    }
}

fn with_empty(path: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let segments = path.strip_prefix('/').unwrap_or(path).split('/');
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

/// The rows of one namespace and of the tenants under it, or all rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope(Option<Bounds>);

#[derive(Clone, Debug)]
struct Bounds {
    namespace: String,
    /// The tenants' names are in the half-open range between these two.
    first_tenant: String,
    after_tenants: String,
}

impl Scope {
    pub(crate) fn of(namespace: &str) -> Self {
        Self(Some(Bounds {
            namespace: namespace.to_owned(),
            first_tenant: format!("{namespace}/"),
            // `0` follows `/`.
            after_tenants: format!("{namespace}0"),
        }))
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.as_ref().map(|bounds| bounds.namespace.as_str())
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    /// The form in which the records of pruning and erasure keep it.
    pub(crate) fn to_stored(&self) -> Vec<u8> {
        self.namespace()
            .map_or(Vec::new(), |name| format!("={name}").into_bytes())
    }

    pub(crate) fn from_stored(bytes: &[u8]) -> Self {
        bytes.strip_prefix(b"=").map_or_else(Self::default, |name| {
            Self::of(&String::from_utf8_lossy(name))
        })
    }

    pub(crate) fn covers(&self, namespace: &str) -> bool {
        self.0.as_ref().is_none_or(|bounds| {
            namespace == bounds.namespace || namespace.starts_with(&bounds.first_tenant)
        })
    }

    /// The narrower of two scopes, or `None` if no row is in both.
    pub(crate) fn intersect(&self, other: &Self) -> Option<Self> {
        if other.contains(self) {
            Some(self.clone())
        } else if self.contains(other) {
            Some(other.clone())
        } else {
            None
        }
    }

    fn contains(&self, inner: &Self) -> bool {
        self.is_everything() || inner.namespace().is_some_and(|name| self.covers(name))
    }

    pub(crate) fn consumer(&self) -> Option<&[u8]> {
        self.namespace().map(|name| consumer(name).as_bytes())
    }

    /// The namespace, and the half-open range of its tenants' names.
    pub(crate) fn text_bounds(&self) -> [Option<&str>; 3] {
        match &self.0 {
            Some(bounds) => [
                Some(&bounds.namespace),
                Some(&bounds.first_tenant),
                Some(&bounds.after_tenants),
            ],
            None => [None; 3],
        }
    }

    pub(crate) fn bounds(&self) -> [Option<&[u8]>; 3] {
        self.text_bounds().map(|bound| bound.map(str::as_bytes))
    }
}

/// Stored beside the namespace, so that one index orders the jobs of all of a consumer's tenants.
pub(crate) fn consumer(namespace: &str) -> &str {
    namespace
        .split_once('/')
        .map_or(namespace, |(first, _)| first)
}

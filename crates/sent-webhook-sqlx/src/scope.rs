/// The rows of one namespace and of the tenants under it, or all rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope(Option<[String; 3]>);

impl Scope {
    pub(crate) fn of(namespace: &str) -> Self {
        // `0` follows `/`, so the last two bound the names that start with `{namespace}/`.
        Self(Some(["", "/", "0"].map(|end| format!("{namespace}{end}"))))
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.as_ref().map(|[namespace, ..]| namespace.as_str())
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
        self.0
            .as_ref()
            .is_none_or(|[own, tenants, _]| namespace == own || namespace.starts_with(tenants))
    }

    /// The narrower of two scopes, or `None` if no row is in both.
    pub(crate) fn intersect(&self, other: &Self) -> Option<Self> {
        let within = |inner: &Self, outer: &Self| {
            outer.0.is_none() || inner.namespace().is_some_and(|name| outer.covers(name))
        };
        [(self, other), (other, self)]
            .into_iter()
            .find_map(|(inner, outer)| within(inner, outer).then(|| inner.clone()))
    }

    pub(crate) fn consumer(&self) -> Option<&[u8]> {
        self.namespace().map(|name| consumer(name).as_bytes())
    }

    /// The namespace, and the half-open range of its tenants' names.
    pub(crate) fn text_bounds(&self) -> [Option<&str>; 3] {
        [0, 1, 2].map(|index| self.0.as_ref().map(|bounds| bounds[index].as_str()))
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

/// The rows of one namespace and of the tenants under it, or all rows.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Scope(Option<String>);

impl Scope {
    pub(crate) const EVERYTHING: Self = Self(None);

    pub(crate) fn of(namespace: &str) -> Self {
        Self(Some(namespace.to_owned()))
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// The form in which the records of erasures keep it.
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
        self.namespace().is_none_or(|own| {
            let rest = namespace.strip_prefix(own);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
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
        self.0.is_none() || inner.namespace().is_some_and(|name| self.covers(name))
    }

    /// The namespace, and the half-open range of its tenants' names.
    pub(crate) fn bounds(&self) -> Option<[String; 3]> {
        let namespace = self.namespace()?;
        // `0` follows `/`.
        Some([
            namespace.to_owned(),
            format!("{namespace}/"),
            format!("{namespace}0"),
        ])
    }
}

/// Stored beside the namespace, so that one index orders the lanes of all of a consumer's tenants.
pub(crate) fn consumer(namespace: &str) -> &str {
    namespace
        .split_once('/')
        .map_or(namespace, |(first, _)| first)
}

/// The jobs that a worker takes.
pub(crate) struct Share {
    pub(crate) scope: Scope,
    /// The [consumers](consumer) whose jobs it leaves.
    pub(crate) except: Vec<String>,
}

impl From<Scope> for Share {
    fn from(scope: Scope) -> Self {
        Self {
            scope,
            except: Vec::new(),
        }
    }
}

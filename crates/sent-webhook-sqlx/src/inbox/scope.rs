/// The rows of one namespace and of the tenants under it, or all rows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope(Vec<Vec<u8>>);

impl Scope {
    pub(crate) fn of(namespace: &str) -> Self {
        // `0` follows `/`, so the last two bound the names that start with `{namespace}/`.
        let (from, to) = (format!("{namespace}/"), format!("{namespace}0"));
        Self(
            [consumer(namespace), namespace, &from, &to]
                .map(Vec::from)
                .into(),
        )
    }

    /// A condition on [`values`](Self::values), which are bound before any others.
    pub(crate) fn condition(&self) -> &'static str {
        match self.0.len() {
            0 => "TRUE",
            _ => "consumer = $1 AND (namespace = $2 OR (namespace >= $3 AND namespace < $4))",
        }
    }

    pub(crate) fn values(&self) -> &[Vec<u8>] {
        &self.0
    }
}

/// Stored beside the namespace, so that one index orders the jobs of all of a consumer's tenants.
pub(super) fn consumer(namespace: &str) -> &str {
    namespace
        .split_once('/')
        .map_or(namespace, |(first, _)| first)
}

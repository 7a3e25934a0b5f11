/// Tables that a feature adds beside format 1, when it is first used.
///
/// `Ledger` and `Order` each have a trigger on the inbox, which notes in a backlog the rows that it
/// has yet to see. That covers rows from any writer, older releases included, in whatever order
/// they commit. The rows from before the trigger are gone through in batches, from the newest down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extension {
    Prunes,
    Erasures,
    Ledger,
    Order,
    /// The ledger's tables for SQL. It comes after `Ledger`.
    Reports,
}

impl Extension {
    pub(super) const ALL: [Self; 5] = [
        Self::Prunes,
        Self::Erasures,
        Self::Ledger,
        Self::Order,
        Self::Reports,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Prunes => "prunes",
            Self::Erasures => "erasures",
            Self::Ledger => "ledger",
            Self::Order => "order",
            Self::Reports => "reports",
        }
    }
}

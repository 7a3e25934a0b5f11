/// Tables that a feature adds beside format 1, when it is first used.
///
/// `Ledger` and `Order` each have a trigger on the inbox, which notes in a backlog the rows that it has yet to see.
/// That covers rows from any writer, older releases included, in whatever order they commit.
/// Rows from before the trigger are added to the backlog in batches, from the newest down.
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

/// What is recorded of an extension that is installed.
#[derive(Clone, Copy)]
pub(crate) struct Installed {
    pub(crate) version: i64,
    /// Rows with lower ids have yet to be added to its backlog. It ends at 0.
    pub(crate) backfill_before: i64,
}

/// Implements [`Extensions`](super::Extensions), which both dialects spell alike.
macro_rules! extensions {
    ($connection:ty, has_table: $has_table:expr) => {
        const _: () = {
            use sqlx::{query, query_as, query_scalar};
            use $crate::backend::{Extension, Extensions, Installed, Result};

            #[async_trait::async_trait]
            impl Extensions for $connection {
                async fn installed(&mut self, extension: Extension) -> Result<Option<Installed>> {
                    const SQL: &str =
                        "SELECT version, backfill_before FROM sent_webhook_extensions WHERE name = $1";
                    if !query_scalar($has_table).fetch_one(&mut *self).await? {
                        return Ok(None);
                    }
                    let row = query_as(SQL).bind(extension.name()).fetch_all(self).await?.pop();
                    Ok(row.map(|(version, backfill_before)| Installed { version, backfill_before }))
                }

                async fn backfill(&mut self, extension: Extension, before: i64, rows: i64) -> Result<()> {
                    // Only from `before`, so that it never undoes a restart.
                    const MOVE: &str = "
                        UPDATE sent_webhook_extensions SET backfill_before = (
                            SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox WHERE id < $2 - $3
                        )
                        WHERE name = $1 AND backfill_before = $2";
                    let add = match extension {
                        Extension::Prunes | Extension::Erasures | Extension::Ledger | Extension::Reports => return Ok(()),
                        Extension::Order => {
                            "INSERT INTO sent_webhook_order_backlog (id) SELECT id FROM sent_webhook_inbox
                             WHERE id < $1 AND id >= $1 - $2 AND state || '' IN ('pending', 'running')
                             ON CONFLICT DO NOTHING"
                        }
                    };
                    let moved = query(MOVE).bind(extension.name()).bind(before).bind(rows);
                    if moved.execute(&mut *self).await?.rows_affected() > 0 {
                        query(add).bind(before).bind(rows).execute(self).await?;
                    }
                    Ok(())
                }
            }
        };
    };
}

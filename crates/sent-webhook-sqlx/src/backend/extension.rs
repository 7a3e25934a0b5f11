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
}

impl Extension {
    pub(super) const ALL: [Self; 4] = [Self::Prunes, Self::Erasures, Self::Ledger, Self::Order];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Prunes => "prunes",
            Self::Erasures => "erasures",
            Self::Ledger => "ledger",
            Self::Order => "order",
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

/// Implements [`Extensions`](super::Extensions) and [`LedgerSettings`](super::LedgerSettings), which
/// both dialects spell alike.
macro_rules! extensions {
    ($connection:ty, has_table: $has_table:expr) => {
        const _: () = {
            use sqlx::{query, query_as, query_scalar};
            use $crate::backend::{Extension, Extensions, Installed, LedgerSettings, Result};

            #[async_trait::async_trait]
            impl LedgerSettings for $connection {
                async fn settings(&mut self) -> Result<Vec<Vec<u8>>> {
                    const SQL: &str = "SELECT value FROM sent_webhook_ledger_settings";
                    Ok(query_scalar(SQL).fetch_all(self).await?)
                }

                async fn set_setting(&mut self, name: &str, value: &[u8]) -> Result<bool> {
                    const SQL: &str = "
                        INSERT INTO sent_webhook_ledger_settings AS known VALUES ($1, $2)
                        ON CONFLICT (name) DO UPDATE SET value = $2 WHERE known.value <> $2";
                    let set = query(SQL).bind(name).bind(value).execute(self).await?;
                    Ok(set.rows_affected() > 0)
                }
            }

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
                        Extension::Prunes | Extension::Erasures => return Ok(()),
                        Extension::Ledger => {
                            "INSERT INTO sent_webhook_ledger_backlog SELECT id FROM sent_webhook_inbox
                             WHERE id < $1 AND id >= $1 - $2 ON CONFLICT DO NOTHING"
                        }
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

                async fn restart_backfill(&mut self, extension: Extension) -> Result<()> {
                    const SQL: &str = "
                        UPDATE sent_webhook_extensions
                        SET backfill_before = (SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox)
                        WHERE name = $1";
                    query(SQL).bind(extension.name()).execute(self).await?;
                    Ok(())
                }
            }
        };
    };
}

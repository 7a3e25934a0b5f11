/// Implements [`Survey`](super::Survey), which both dialects spell alike.
macro_rules! survey {
    ($connection:ty) => {
        const _: () = {
            use sqlx::{query, query_as};
            use $crate::{
                backend::{Depth, EntryRow, Result, Survey},
                scope::Scope,
            };

            macro_rules! count {
                ($state:literal) => {
                    concat!(
                        "(SELECT count(*) FROM (SELECT 1 FROM sent_webhook_inbox WHERE state = '",
                        $state, "' ORDER BY state_at LIMIT $1) AS counted)"
                    )
                };
            }

            #[async_trait::async_trait]
            impl Survey for $connection {
                async fn scan(&mut self, scope: &Scope, after: i64, limit: i64) -> Result<Vec<EntryRow>> {
                    const SQL: &str = concat!(
                        "SELECT ", entry_columns!(), " FROM sent_webhook_inbox
                         WHERE id > $4 AND ", in_scope!(), " ORDER BY id LIMIT $5"
                    );
                    Ok(scoped!(query_as(SQL), scope).bind(after).bind(limit).fetch_all(self).await?)
                }

                async fn depth(&mut self, limit: i64) -> Result<Depth> {
                    const SQL: &str = concat!(
                        "SELECT ", count!("pending"), ", ", count!("running"), ", ", count!("dead"), ", ",
                        now!(), " - (SELECT min(state_at) FROM sent_webhook_inbox
                                     WHERE state = 'pending' AND state_at >= 0)"
                    );
                    Ok(query_as(SQL).bind(limit).fetch_one(self).await?)
                }

                async fn probe_insert(&mut self) -> Result<()> {
                    const SQL: &str = "INSERT INTO sent_webhook_inbox (state) SELECT 'pending' WHERE false";
                    query(SQL).execute(self).await?;
                    Ok(())
                }

                async fn record_prune(&mut self, scope: &Scope, until: i64) -> Result<()> {
                    const SQL: &str = "
                        INSERT INTO sent_webhook_prunes AS known VALUES ($1, $2)
                        ON CONFLICT (scope) DO UPDATE SET until = $2 WHERE known.until < $2";
                    query(SQL).bind(scope.to_stored()).bind(until).execute(self).await?;
                    Ok(())
                }

                async fn prunes(&mut self) -> Result<Vec<(Vec<u8>, i64)>> {
                    Ok(query_as("SELECT scope, until FROM sent_webhook_prunes").fetch_all(self).await?)
                }
            }
        };
    };
}

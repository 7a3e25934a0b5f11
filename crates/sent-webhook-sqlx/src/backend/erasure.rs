/// Implements [`ErasureTables`](super::ErasureTables), whose SQL differs only in the dialect's
/// `now!`, `in_keys!` and `key_list`.
macro_rules! erasure_tables {
    ($connection:ty) => {
        const _: () = {
            use sqlx::{query, query_as, query_scalar};
            use $crate::{
                backend::{ErasureTables, Fact, FactRow, KeyBytes, Result},
                scope::Scope,
            };

            #[async_trait::async_trait]
            impl ErasureTables for $connection {
                async fn record_erasure(
                    &mut self,
                    scope: &Scope,
                    person: KeyBytes,
                    keys: &[KeyBytes],
                    at: i64,
                ) -> Result<()> {
                    const SQL: &str = "
                        INSERT INTO sent_webhook_erasures AS known VALUES ($1, $2, $3, $4)
                        ON CONFLICT (key, scope) DO UPDATE SET erased_at = $4 WHERE known.erased_at < $4";
                    for key in keys {
                        let record = query(SQL).bind(&key[..]).bind(scope.to_stored());
                        record.bind(&person[..]).bind(at).execute(&mut *self).await?;
                    }
                    Ok(())
                }

                async fn erasures(&mut self, keys: &[KeyBytes]) -> Result<Vec<(Vec<u8>, Vec<u8>, i64)>> {
                    const SQL: &str = concat!(
                        "SELECT key, scope, erased_at FROM sent_webhook_erasures WHERE key ", in_keys!("$1")
                    );
                    Ok(query_as(SQL).bind(key_list(keys)).fetch_all(self).await?)
                }

                async fn erased_keys(&mut self, person: KeyBytes) -> Result<Vec<Vec<u8>>> {
                    const SQL: &str = "SELECT key FROM sent_webhook_erasures WHERE person = $1";
                    Ok(query_scalar(SQL).bind(&person[..]).fetch_all(self).await?)
                }

                async fn erased_opt_outs(&mut self, scope: &Scope, person: KeyBytes) -> Result<Vec<FactRow>> {
                    const SQL: &str = concat!(
                        "SELECT key, event_key, received_at, fact FROM sent_webhook_erased_opt_outs
                         WHERE key = $4 AND ", in_scope!()
                    );
                    Ok(scoped!(query_as(SQL), scope).bind(&person[..]).fetch_all(self).await?)
                }

                async fn replace_erased_opt_outs(
                    &mut self,
                    scope: &Scope,
                    person: KeyBytes,
                    facts: &[(i64, Fact)],
                ) -> Result<()> {
                    const CLEAR: &str =
                        concat!("DELETE FROM sent_webhook_erased_opt_outs WHERE key = $4 AND ", in_scope!());
                    const ADD: &str = "
                        INSERT INTO sent_webhook_erased_opt_outs VALUES ($1, $2, $3, $4, $5)
                        ON CONFLICT DO NOTHING";
                    scoped!(query(CLEAR), scope).bind(&person[..]).execute(&mut *self).await?;
                    for (received_at, fact) in facts {
                        let add = query(ADD).bind(&fact.key[..]).bind(&fact.event_key).bind(received_at);
                        add.bind(fact.namespace.as_bytes()).bind(&fact.json).execute(&mut *self).await?;
                    }
                    Ok(())
                }

                async fn copy_erased_opt_outs(&mut self) -> Result<()> {
                    const SQL: &str = "
                        INSERT INTO sent_webhook_ledger (key, event_key, received_at, kind, namespace, fact)
                        SELECT key, event_key, received_at, 'consent', namespace, fact
                        FROM sent_webhook_erased_opt_outs WHERE true ON CONFLICT DO NOTHING";
                    query(SQL).execute(self).await?;
                    Ok(())
                }

                async fn erase_row(&mut self, id: i64) -> Result<()> {
                    const SQL: &str = concat!(
                        "UPDATE sent_webhook_inbox
                         SET state = 'done', state_at = CASE state WHEN 'done' THEN state_at ELSE ", now!(), " END,
                             token = NULL, last_error = NULL, body = $2
                         WHERE id = $1"
                    );
                    query(SQL).bind(id).bind($crate::inbox::ERASED_BODY).execute(self).await?;
                    Ok(())
                }

                async fn rewrite_row(&mut self, id: i64, body: &[u8], error: Option<&[u8]>) -> Result<()> {
                    // A row that another erasure has just emptied must stay empty.
                    const SQL: &str = concat!(
                        "UPDATE sent_webhook_inbox SET body = $2, last_error = coalesce(", with_mark!("$3"), ", last_error)
                         WHERE id = $1 AND body <> $4"
                    );
                    let rewrite = query(SQL).bind(id).bind(body).bind(error);
                    rewrite.bind($crate::inbox::ERASED_BODY).execute(self).await?;
                    Ok(())
                }

                async fn delete_facts(&mut self, scope: &Scope, keys: &[KeyBytes], until: i64) -> Result<u64> {
                    const SQL: &str = concat!(
                        "DELETE FROM sent_webhook_ledger
                         WHERE key ", in_keys!("$4"), " AND received_at + 0 <= $5 AND ", in_scope!()
                    );
                    let delete = scoped!(query(SQL), scope).bind(key_list(keys)).bind(until);
                    Ok(delete.execute(self).await?.rows_affected())
                }
            }
        };
    };
}

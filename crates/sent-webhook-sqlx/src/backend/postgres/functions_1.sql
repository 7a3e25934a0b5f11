-- Replaces the functions of the ledger and order migrations, if those have run. These look in the
-- schema of the table that fired them, so it can be renamed, and nobody else may attach them to a table.
DO $functions$ BEGIN
IF to_regclass('sent_webhook_ledger_backlog') IS NOT NULL THEN
    CREATE OR REPLACE FUNCTION sent_webhook_ledger_note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp AS $$
    BEGIN
        PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
        INSERT INTO sent_webhook_ledger_backlog SELECT id FROM added ON CONFLICT DO NOTHING;
        RETURN NULL;
    END $$;
    REVOKE EXECUTE ON FUNCTION sent_webhook_ledger_note FROM PUBLIC;
END IF;

IF to_regclass('sent_webhook_order_backlog') IS NOT NULL THEN
    CREATE OR REPLACE FUNCTION sent_webhook_order_note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp AS $$
    DECLARE
        -- A push may say which contact each of its rows has, in 16 bytes, and how its position starts, in 18.
        places jsonb := nullif(current_setting('sent_webhook.places', true), '');
        has_lock boolean := false;
    BEGIN
        PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
        -- These are the locks that an ordered claim takes. A push never waits for them.
        IF TG_OP = 'INSERT' AND places <> '{}' THEN
            has_lock := pg_try_advisory_xact_lock_shared(8315173732267029092)
                AND pg_try_advisory_xact_lock(1936027252, TG_RELID::int);
        END IF;
        IF has_lock THEN
            PERFORM set_config('idle_in_transaction_session_timeout', '2s', true);
            -- A push changes no row of a contact. If its next job may have to be chosen anew, that is left to a claim.
            WITH pushed AS MATERIALIZED (
                SELECT id, namespace, consumer, state_at, contact, position, coalesce((
                    SELECT CASE WHEN due_at IS NULL THEN 'nothing'
                        WHEN due_at BETWEEN 0 AND added.state_at
                            AND (SELECT position FROM sent_webhook_order WHERE id = known.job) < place.position THEN 'nothing'
                        ELSE 'a claim' END
                    FROM sent_webhook_order_contacts AS known WHERE contact = place.contact
                ), CASE WHEN contact IS NULL THEN 'a claim' ELSE 'a contact' END) AS needs
                FROM added LEFT JOIN LATERAL (
                    SELECT substr(bytes, 1, 16) AS contact, substr(bytes, 17) || int8send(id) AS position
                    FROM decode(places ->> encode(signed_key, 'hex'), 'hex') AS bytes WHERE length(bytes) = 16 + 18
                ) AS place ON true
            ), placed AS (
                INSERT INTO sent_webhook_order SELECT id, contact, position FROM pushed WHERE contact IS NOT NULL
                ON CONFLICT (id) DO UPDATE SET contact = excluded.contact, position = excluded.position
            ), queued AS (
                -- Of a new contact's jobs, the earliest is inserted, and the others conflict with it.
                INSERT INTO sent_webhook_order_contacts
                SELECT contact, namespace, consumer, id, state_at FROM pushed WHERE needs = 'a contact' ORDER BY position
                ON CONFLICT DO NOTHING
            )
            INSERT INTO sent_webhook_order_backlog SELECT id FROM pushed WHERE needs = 'a claim' ON CONFLICT DO NOTHING;
        ELSIF TG_OP = 'INSERT' THEN
            INSERT INTO sent_webhook_order_backlog SELECT id FROM added ON CONFLICT DO NOTHING;
        ELSIF TG_OP = 'UPDATE' THEN
            INSERT INTO sent_webhook_order_backlog VALUES (NEW.id, OLD.state = 'done' OR NEW.state_at < 0)
            ON CONFLICT (id) DO UPDATE SET is_replay = excluded.is_replay;
        ELSE
            DELETE FROM sent_webhook_order_backlog WHERE id = ANY (ARRAY(SELECT id FROM removed));
            UPDATE sent_webhook_order_contacts SET due_at = NULL WHERE contact = ANY (ARRAY(
                SELECT contact FROM sent_webhook_order WHERE id = ANY (ARRAY(SELECT id FROM removed))
            ));
            DELETE FROM sent_webhook_order WHERE id = ANY (ARRAY(SELECT id FROM removed));
        END IF;
        RETURN NULL;
    END $$;
    REVOKE EXECUTE ON FUNCTION sent_webhook_order_note FROM PUBLIC;
    CREATE INDEX IF NOT EXISTS sent_webhook_order_backlog_by_kind ON sent_webhook_order_backlog (is_replay);
END IF;

-- A restore with no privileges gives these back to PUBLIC.
IF to_regproc('sent_webhook_reports_inbox') IS NOT NULL AND to_regproc('sent_webhook_reports_ledger') IS NOT NULL THEN
    REVOKE EXECUTE ON FUNCTION sent_webhook_reports_inbox, sent_webhook_reports_ledger FROM PUBLIC;
END IF;
END $functions$;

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
            -- `keeps_turn` is null for a new contact. A job that would change a contact's row goes to the backlog.
            WITH job AS MATERIALIZED (
                SELECT id, namespace, consumer, state_at, contact, position, (
                    SELECT due_at IS NULL OR (
                        due_at BETWEEN 0 AND added.state_at
                        AND (SELECT position FROM sent_webhook_order WHERE id = chosen.job) < place.position
                    ) IS TRUE
                    FROM sent_webhook_order_contacts AS chosen WHERE contact = place.contact
                ) AS keeps_turn
                FROM added LEFT JOIN LATERAL (
                    SELECT substr(bytes, 1, 16) AS contact, substr(bytes, 17) || int8send(id) AS position
                    FROM decode(places ->> encode(signed_key, 'hex'), 'hex') AS bytes WHERE length(bytes) = 16 + 18
                ) AS place ON true
            ), placed AS (
                INSERT INTO sent_webhook_order SELECT id, contact, position FROM job WHERE contact IS NOT NULL
                ON CONFLICT (id) DO UPDATE SET contact = excluded.contact, position = excluded.position
            ), queued AS (
                INSERT INTO sent_webhook_order_contacts
                SELECT contact, namespace, consumer, id, state_at FROM job
                WHERE contact IS NOT NULL AND keeps_turn IS NULL ORDER BY position
                ON CONFLICT DO NOTHING
            )
            INSERT INTO sent_webhook_order_backlog SELECT id FROM job WHERE contact IS NULL OR NOT keeps_turn
            ON CONFLICT DO NOTHING;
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

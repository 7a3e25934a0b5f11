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
    BEGIN
        PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
        IF TG_OP = 'INSERT' THEN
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

-- These run with their owner's rights, so a role that only pushes or prunes needs none on these
-- tables. Each looks in the schema of the table that fired it, so the schema can be renamed.
CREATE OR REPLACE FUNCTION sent_webhook_reports_inbox() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
    IF TG_OP = 'INSERT' THEN
        INSERT INTO sent_webhook_ledger_backlog_2 SELECT id FROM added ON CONFLICT DO NOTHING;
        RETURN NULL;
    END IF;
    -- Whoever prunes, a row stays until its facts are stored. Older builds keep no opt-out for a refused send.
    IF OLD.id < (SELECT max(backfill_before) FROM sent_webhook_extensions WHERE name IN ('ledger', 'keywords'))
        OR EXISTS (SELECT FROM sent_webhook_ledger_backlog WHERE id = OLD.id)
        OR (EXISTS (SELECT FROM sent_webhook_ledger_backlog_2 WHERE id = OLD.id) AND position('BUSINESS_004' IN OLD.body) > 0)
    THEN
        RETURN NULL;
    END IF;
    DELETE FROM sent_webhook_ledger_backlog_2 WHERE id = OLD.id;
    RETURN OLD;
END $$;

CREATE OR REPLACE FUNCTION sent_webhook_reports_ledger() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM facts) THEN
        RETURN NULL;
    END IF;
    PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
    INSERT INTO sent_webhook_ledger_changes (key, kind, is_removal) SELECT key, kind, TG_OP = 'DELETE' FROM facts;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO sent_webhook_ledger_latest
        SELECT key, event_key, received_at FROM facts WHERE kind = 'consent' ON CONFLICT DO NOTHING;
        RETURN NULL;
    END IF;
    -- An erased person's rows go with their facts, even if no process keeps these tables.
    DELETE FROM sent_webhook_messages WHERE ledger_key = ANY (ARRAY(SELECT key FROM facts))
        AND ((ledger_key, ledger_namespace) IN (SELECT key, namespace FROM facts)) IS TRUE;
    DELETE FROM sent_webhook_consent WHERE ledger_key = ANY (ARRAY(SELECT key FROM facts WHERE kind = 'consent'))
        AND ((ledger_key, ledger_namespace) IN (SELECT key, namespace FROM facts)) IS TRUE;
    DELETE FROM sent_webhook_ledger_latest WHERE key = ANY (ARRAY(SELECT key FROM facts WHERE kind = 'consent'))
        AND ((key, event_key, received_at) IN (SELECT key, event_key, received_at FROM facts)) IS TRUE;
    RETURN NULL;
END $$;

REVOKE EXECUTE ON FUNCTION sent_webhook_reports_inbox, sent_webhook_reports_ledger FROM PUBLIC;

-- A push that writes all its own facts says so with this setting.
DROP TRIGGER IF EXISTS sent_webhook_reports_stored ON sent_webhook_inbox;
CREATE TRIGGER sent_webhook_reports_stored AFTER INSERT ON sent_webhook_inbox
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT
    WHEN (current_setting('sent_webhook.has_all_facts', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION sent_webhook_reports_inbox();

DROP TRIGGER IF EXISTS sent_webhook_reports_kept ON sent_webhook_inbox;
CREATE TRIGGER sent_webhook_reports_kept BEFORE DELETE ON sent_webhook_inbox
    FOR EACH ROW EXECUTE FUNCTION sent_webhook_reports_inbox();

DROP TRIGGER IF EXISTS sent_webhook_reports_added ON sent_webhook_ledger;
CREATE TRIGGER sent_webhook_reports_added AFTER INSERT ON sent_webhook_ledger
    REFERENCING NEW TABLE AS facts FOR EACH STATEMENT EXECUTE FUNCTION sent_webhook_reports_ledger();

DROP TRIGGER IF EXISTS sent_webhook_reports_corrected ON sent_webhook_ledger;
CREATE TRIGGER sent_webhook_reports_corrected AFTER UPDATE ON sent_webhook_ledger
    REFERENCING NEW TABLE AS facts FOR EACH STATEMENT EXECUTE FUNCTION sent_webhook_reports_ledger();

DROP TRIGGER IF EXISTS sent_webhook_reports_removed ON sent_webhook_ledger;
CREATE TRIGGER sent_webhook_reports_removed AFTER DELETE ON sent_webhook_ledger
    REFERENCING OLD TABLE AS facts FOR EACH STATEMENT EXECUTE FUNCTION sent_webhook_reports_ledger();

-- What is already stored has to be gone through, since no trigger saw it.
DELETE FROM sent_webhook_ledger_upgrade;
INSERT INTO sent_webhook_ledger_upgrade SELECT '' WHERE EXISTS (SELECT 1 FROM sent_webhook_ledger);
INSERT INTO sent_webhook_extensions SELECT 'reports', 1, coalesce(max(id) + 1, 0) FROM sent_webhook_inbox WHERE true
ON CONFLICT (name) DO UPDATE SET backfill_before = excluded.backfill_before;

-- The columns mean what they do in SQLite's ledger_1.sql.

CREATE TABLE sent_webhook_ledger (
    key         bytea NOT NULL,
    event_key   bytea NOT NULL,
    received_at bigint NOT NULL,
    kind        text NOT NULL,
    namespace   bytea NOT NULL,
    fact        bytea NOT NULL,
    PRIMARY KEY (key, event_key, received_at)
);

CREATE INDEX sent_webhook_ledger_by_age ON sent_webhook_ledger (received_at, key) WHERE kind = 'message';

CREATE TABLE sent_webhook_ledger_settings (name text PRIMARY KEY, value bytea NOT NULL);

CREATE TABLE sent_webhook_ledger_backlog (id bigint PRIMARY KEY);

-- It runs with its owner's rights, so a role that only pushes needs none on these tables.
CREATE FUNCTION sent_webhook_ledger_note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO sent_webhook_ledger_backlog SELECT id FROM added ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION sent_webhook_ledger_note SET search_path = %I, pg_temp', current_schema());
END $$;

-- A push that writes its own facts says so with this setting.
CREATE TRIGGER sent_webhook_ledger_note AFTER INSERT ON sent_webhook_inbox
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT
    WHEN (current_setting('sent_webhook.has_facts', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION sent_webhook_ledger_note();

CREATE TABLE IF NOT EXISTS sent_webhook_extensions
    (name TEXT PRIMARY KEY, version BIGINT NOT NULL, backfill_before BIGINT NOT NULL);
INSERT INTO sent_webhook_extensions SELECT 'ledger', 1, coalesce(max(id) + 1, 0) FROM sent_webhook_inbox;

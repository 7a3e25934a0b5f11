-- The columns mean what they do in SQLite's order_1.sql.

CREATE TABLE sent_webhook_order (id bigint PRIMARY KEY, contact bytea NOT NULL, position bytea NOT NULL);

CREATE INDEX sent_webhook_order_by_contact ON sent_webhook_order (contact, position);

CREATE TABLE sent_webhook_order_contacts (
    contact   bytea PRIMARY KEY,
    namespace bytea NOT NULL,
    consumer  bytea NOT NULL,
    job       bigint NOT NULL,
    due_at    bigint
);

CREATE INDEX sent_webhook_order_contacts_by_due ON sent_webhook_order_contacts (due_at, job);

CREATE INDEX sent_webhook_order_contacts_by_consumer ON sent_webhook_order_contacts (consumer, due_at, job)
    WHERE due_at IS NOT NULL;

CREATE TABLE sent_webhook_order_backlog (id bigint PRIMARY KEY, is_replay boolean NOT NULL DEFAULT false);

-- Each claim reads past the entries of deleted rows until they are vacuumed. An index packs equal
-- keys together, so this one has far fewer entries than the primary key.
CREATE INDEX sent_webhook_order_backlog_by_kind ON sent_webhook_order_backlog (is_replay);

-- It runs with its owner's rights, so a role that only pushes needs none on these tables.
CREATE FUNCTION sent_webhook_order_note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        INSERT INTO sent_webhook_order_backlog SELECT id FROM added ON CONFLICT DO NOTHING;
    ELSIF TG_OP = 'UPDATE' THEN
        INSERT INTO sent_webhook_order_backlog VALUES (NEW.id, OLD.state = 'done')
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

DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION sent_webhook_order_note SET search_path = %I, pg_temp', current_schema());
END $$;

CREATE TRIGGER sent_webhook_order_added AFTER INSERT ON sent_webhook_inbox
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION sent_webhook_order_note();

CREATE TRIGGER sent_webhook_order_requeued AFTER UPDATE ON sent_webhook_inbox FOR EACH ROW
    WHEN (NEW.state = 'pending' AND OLD.state <> 'running') EXECUTE FUNCTION sent_webhook_order_note();

CREATE TRIGGER sent_webhook_order_removed AFTER DELETE ON sent_webhook_inbox
    REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION sent_webhook_order_note();

CREATE TABLE IF NOT EXISTS sent_webhook_extensions
    (name TEXT PRIMARY KEY, version BIGINT NOT NULL, backfill_before BIGINT NOT NULL);
INSERT INTO sent_webhook_extensions SELECT 'order', 1, coalesce(max(id) + 1, 0) FROM sent_webhook_inbox;

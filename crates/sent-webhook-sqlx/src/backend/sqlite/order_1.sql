-- Each unfinished job's place among its contact's jobs.
CREATE TABLE sent_webhook_order (
    id       INTEGER PRIMARY KEY,
    -- A hash of the namespace and the number. A job with no contact has one of its own.
    contact  BLOB NOT NULL,
    -- Whether it is a replay, the event's time or an agent event's sequence, and the job's id, in bytes that sort.
    position BLOB NOT NULL
) STRICT;

CREATE INDEX sent_webhook_order_by_contact ON sent_webhook_order (contact, position);

-- The queue that ordered workers claim from: one row for each contact that has jobs.
CREATE TABLE sent_webhook_order_contacts (
    contact   BLOB PRIMARY KEY,
    namespace BLOB NOT NULL,
    consumer  BLOB NOT NULL,
    -- The job that is running, or the next one.
    job       INTEGER NOT NULL,
    -- When the next job may start. NULL while one runs, and until the next has been chosen.
    due_at    INTEGER
) STRICT, WITHOUT ROWID;

CREATE INDEX sent_webhook_order_contacts_by_due ON sent_webhook_order_contacts (due_at, job);

CREATE INDEX sent_webhook_order_contacts_by_consumer ON sent_webhook_order_contacts (consumer, due_at, job)
    WHERE due_at IS NOT NULL;

-- The jobs that have yet to be given a place.
CREATE TABLE sent_webhook_order_backlog (id INTEGER PRIMARY KEY, is_replay INTEGER NOT NULL DEFAULT 0) STRICT;

CREATE TRIGGER sent_webhook_order_added AFTER INSERT ON sent_webhook_inbox BEGIN
    INSERT INTO sent_webhook_order_backlog (id) VALUES (NEW.id) ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER sent_webhook_order_requeued AFTER UPDATE ON sent_webhook_inbox
WHEN NEW.state = 'pending' AND OLD.state <> 'running' BEGIN
    INSERT INTO sent_webhook_order_backlog VALUES (NEW.id, OLD.state = 'done')
    ON CONFLICT (id) DO UPDATE SET is_replay = excluded.is_replay;
END;

CREATE TRIGGER sent_webhook_order_removed AFTER DELETE ON sent_webhook_inbox BEGIN
    DELETE FROM sent_webhook_order_backlog WHERE id = OLD.id;
    UPDATE sent_webhook_order_contacts SET due_at = NULL
    WHERE contact = (SELECT contact FROM sent_webhook_order WHERE id = OLD.id);
    DELETE FROM sent_webhook_order WHERE id = OLD.id;
END;

CREATE TABLE IF NOT EXISTS sent_webhook_extensions
    (name TEXT PRIMARY KEY, version BIGINT NOT NULL, backfill_before BIGINT NOT NULL);
INSERT INTO sent_webhook_extensions SELECT 'order', 1, coalesce(max(id) + 1, 0) FROM sent_webhook_inbox;

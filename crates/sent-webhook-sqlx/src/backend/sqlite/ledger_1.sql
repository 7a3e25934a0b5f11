-- What each event says about a message or about consent. Reads merge the rows of one key.
CREATE TABLE sent_webhook_ledger (
    -- A hash of the message's id, the contact's number or the contact's id.
    key         BLOB NOT NULL,
    event_key   BLOB NOT NULL,
    received_at INTEGER NOT NULL,
    -- Either message or consent.
    kind        TEXT NOT NULL,
    namespace   BLOB NOT NULL,
    -- A MessageState or a ConsentEvent, as JSON.
    fact        BLOB NOT NULL,
    PRIMARY KEY (key, event_key, received_at)
) STRICT;

CREATE INDEX sent_webhook_ledger_by_age ON sent_webhook_ledger (received_at, key) WHERE kind = 'message';

-- The retention, and each added keyword, as JSON.
CREATE TABLE sent_webhook_ledger_settings (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT;

-- The inbox's rows that were stored without their facts.
CREATE TABLE sent_webhook_ledger_backlog (id INTEGER PRIMARY KEY) STRICT;

CREATE TRIGGER sent_webhook_ledger_note AFTER INSERT ON sent_webhook_inbox BEGIN
    INSERT INTO sent_webhook_ledger_backlog VALUES (NEW.id) ON CONFLICT DO NOTHING;
END;

CREATE TABLE IF NOT EXISTS sent_webhook_extensions
    (name TEXT PRIMARY KEY, version BIGINT NOT NULL, backfill_before BIGINT NOT NULL);
INSERT INTO sent_webhook_extensions SELECT 'ledger', 1, coalesce(max(id) + 1, 0) FROM sent_webhook_inbox;

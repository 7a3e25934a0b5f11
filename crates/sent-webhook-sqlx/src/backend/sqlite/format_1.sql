-- Times are Unix milliseconds. Text that may hold a NUL is kept as UTF-8 bytes.

CREATE TABLE IF NOT EXISTS sent_webhook_inbox (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    state       TEXT NOT NULL CHECK (state IN ('pending', 'running', 'done', 'dead')),
    -- Pending: when it is due. Running: when its lease ends. Otherwise: when it finished.
    state_at    INTEGER NOT NULL,
    attempts    INTEGER NOT NULL DEFAULT 0,
    token       INTEGER,
    last_error  BLOB,
    received_at INTEGER NOT NULL,
    event_key   BLOB NOT NULL UNIQUE,
    signed_key  BLOB NOT NULL UNIQUE,
    namespace   BLOB NOT NULL,
    -- The namespace up to its first slash.
    consumer    BLOB NOT NULL,
    event_id    TEXT,
    signed_id   TEXT NOT NULL,
    body        BLOB NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS sent_webhook_inbox_by_state ON sent_webhook_inbox (state, state_at);

CREATE INDEX IF NOT EXISTS sent_webhook_inbox_by_consumer ON sent_webhook_inbox (consumer, state, state_at)
    WHERE state = 'pending' OR state = 'running';

-- Two rows for a delivery: one for each of its keys.
CREATE TABLE IF NOT EXISTS sent_webhook_dedupe (
    key        BLOB PRIMARY KEY,
    other_key  BLOB NOT NULL,
    -- The claim that holds the key, or NULL once it is completed.
    token      INTEGER,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS sent_webhook_dedupe_by_expiry ON sent_webhook_dedupe (expires_at);

CREATE TABLE IF NOT EXISTS sent_webhook_schema (version BIGINT PRIMARY KEY);
INSERT INTO sent_webhook_schema (version) VALUES (1) ON CONFLICT DO NOTHING;

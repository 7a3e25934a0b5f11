-- One row for each namespace and message. Times are UTC, as datetime('now', 'subsec') writes them.
CREATE TABLE sent_webhook_messages (
    namespace         TEXT NOT NULL,
    message_id        TEXT NOT NULL,
    parent_message_id TEXT,
    contact           TEXT,
    status            TEXT NOT NULL,
    -- in_flight, failed or final.
    stage             TEXT NOT NULL,
    channel           TEXT,
    reason_code       TEXT,
    template_id       TEXT,
    template_name     TEXT,
    account_id        TEXT,
    -- By Sent's clock: its first status, its present one, and its delivery.
    first_status_at   TEXT NOT NULL,
    status_at         TEXT NOT NULL,
    delivered_at      TEXT,
    -- By the database's clock: when its first and its latest event were stored.
    first_seen_at     TEXT NOT NULL,
    updated_at        TEXT NOT NULL,
    -- For a message that is tracked. The verdict is delivered, undelivered or timed_out, once it has one.
    tracked_at        TEXT,
    reference         TEXT,
    verdict           TEXT,
    -- Whether another namespace has the same message.
    is_shared         INTEGER NOT NULL,
    -- The facts that it was made from.
    ledger_key        BLOB NOT NULL,
    ledger_namespace  BLOB NOT NULL,
    PRIMARY KEY (ledger_key, namespace)
) STRICT;

CREATE INDEX sent_webhook_messages_by_id ON sent_webhook_messages (message_id);
CREATE INDEX sent_webhook_messages_by_contact ON sent_webhook_messages (contact, first_status_at, first_seen_at, namespace, is_shared, ledger_key);
CREATE INDEX sent_webhook_messages_by_parent ON sent_webhook_messages (parent_message_id)
    WHERE parent_message_id IS NOT NULL;
CREATE INDEX sent_webhook_messages_by_reference ON sent_webhook_messages (reference) WHERE reference IS NOT NULL;
CREATE INDEX sent_webhook_messages_by_status ON sent_webhook_messages (namespace, status, channel, reason_code, status_at, is_shared)
    WHERE NOT is_shared;
CREATE INDEX sent_webhook_messages_unfinished ON sent_webhook_messages (stage, status_at) WHERE stage <> 'final';
CREATE INDEX sent_webhook_messages_shared ON sent_webhook_messages (ledger_key) WHERE is_shared;

-- One row for each namespace and number whose consent is known.
CREATE TABLE sent_webhook_consent (
    namespace          TEXT NOT NULL,
    contact            TEXT NOT NULL,
    -- opted_out or opted_in.
    consent            TEXT NOT NULL,
    since              TEXT,
    -- The evidence. A change that was recorded has no event.
    event              TEXT,
    event_id           TEXT,
    source             TEXT,
    account_id         TEXT,
    evidence_namespace TEXT NOT NULL,
    -- When this row last changed.
    updated_at         TEXT NOT NULL,
    -- The facts that it was made from.
    ledger_key         BLOB NOT NULL,
    ledger_namespace   BLOB NOT NULL,
    PRIMARY KEY (contact, namespace)
) STRICT;

CREATE INDEX sent_webhook_consent_by_key ON sent_webhook_consent (ledger_key);

-- The other keys that a number's rows depend on: its contact ids, and the list of accounts.
CREATE TABLE sent_webhook_ledger_links (
    source_key BLOB NOT NULL,
    number_key BLOB NOT NULL,
    PRIMARY KEY (source_key, number_key)
) STRICT, WITHOUT ROWID;

CREATE INDEX sent_webhook_ledger_links_by_number ON sent_webhook_ledger_links (number_key);

-- The consent facts that no later one has replaced. A lookup reads only these.
CREATE TABLE sent_webhook_ledger_latest (
    key         BLOB NOT NULL,
    event_key   BLOB NOT NULL,
    received_at INTEGER NOT NULL,
    PRIMARY KEY (key, event_key, received_at)
) STRICT, WITHOUT ROWID;

-- The keys whose facts have changed since their rows were made. A key can appear many times.
CREATE TABLE sent_webhook_ledger_changes (
    id         INTEGER PRIMARY KEY,
    key        BLOB NOT NULL,
    kind       TEXT NOT NULL,
    is_removal INTEGER NOT NULL
) STRICT;

-- The inbox's rows that no build which knows these tables has folded in. Older ones keep fewer facts.
CREATE TABLE sent_webhook_ledger_backlog_2 (id INTEGER PRIMARY KEY) STRICT;

-- When each tracked message that has no verdict yet will get one, unless more is heard of it.
CREATE TABLE sent_webhook_ledger_due (key BLOB PRIMARY KEY, due_at INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE INDEX sent_webhook_ledger_due_by_time ON sent_webhook_ledger_due (due_at);

-- One row: when a process last kept the ledger while there was work, and the last time that none did.
CREATE TABLE sent_webhook_ledger_clock (
    id           INTEGER PRIMARY KEY,
    kept_at      INTEGER NOT NULL,
    outage_from  INTEGER NOT NULL,
    outage_until INTEGER NOT NULL
) STRICT;

INSERT INTO sent_webhook_ledger_clock VALUES (1, 0, 0, 0);

-- It has one row while the facts from before these tables are being read: the last key so far.
CREATE TABLE sent_webhook_ledger_upgrade (after_key BLOB PRIMARY KEY) STRICT;


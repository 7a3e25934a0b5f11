-- Times in INTEGER columns are Unix milliseconds, by the database's clock. Keys and lanes are hashes of
-- 16 bytes. A namespace or an error is UTF-8 in a column of bytes, since it may hold a NUL.

CREATE TABLE IF NOT EXISTS sent_webhook_schema (version BIGINT PRIMARY KEY);

-- What every process must agree on. Each value is JSON.
CREATE TABLE IF NOT EXISTS sent_webhook_settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- A row is written once, and only an erasure changes it.
CREATE TABLE IF NOT EXISTS sent_webhook_events (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    received_at INTEGER NOT NULL,
    -- delivery, log (recovered from Sent's), outcome or send.
    origin      TEXT NOT NULL,
    -- An event that has either key is a duplicate.
    event_key   BLOB NOT NULL UNIQUE,
    signed_key  BLOB NOT NULL UNIQUE,
    namespace   BLOB NOT NULL,
    event_id    TEXT,
    signed_id   TEXT NOT NULL,
    body        BLOB NOT NULL
) STRICT;

-- The work on each event, under its id.
CREATE TABLE IF NOT EXISTS sent_webhook_jobs (
    id          INTEGER PRIMARY KEY,
    received_at INTEGER NOT NULL,
    -- When it is due, when its lease ends, or when it finished.
    state_at    INTEGER NOT NULL,
    attempts    INTEGER NOT NULL DEFAULT 0,
    -- 0 for a live job, 1 for a replay, 2 for a send and 3 for a send of a campaign.
    queue       INTEGER NOT NULL,
    -- The length of the event's body.
    bytes       INTEGER NOT NULL,
    -- A number that only the running attempt knows, so that no earlier one can change the row.
    token       INTEGER,
    -- For a text that has been gathered into a burst, the id of the first text.
    burst       INTEGER,
    -- Whether the running attempt was claimed ahead, and so may not have started.
    is_ahead    INTEGER NOT NULL DEFAULT 0,
    state       TEXT NOT NULL CHECK (state IN ('pending', 'running', 'done', 'dead')),
    lane        BLOB NOT NULL,
    -- Bytes that sort as the lane's jobs are to run.
    position    BLOB NOT NULL,
    -- For a text, which of your numbers and accounts it was sent to.
    thread      BLOB,
    namespace   BLOB NOT NULL,
    -- The namespace's part before any slash.
    consumer    BLOB NOT NULL,
    last_error  BLOB
) STRICT;

CREATE INDEX IF NOT EXISTS sent_webhook_jobs_by_state ON sent_webhook_jobs (state) WHERE state <> 'running';
CREATE INDEX IF NOT EXISTS sent_webhook_jobs_by_position ON sent_webhook_jobs (lane, queue, position) WHERE state = 'pending';
CREATE INDEX IF NOT EXISTS sent_webhook_jobs_by_due ON sent_webhook_jobs (lane, queue, state_at) WHERE state = 'pending';
CREATE INDEX IF NOT EXISTS sent_webhook_jobs_under_way ON sent_webhook_jobs (lane)
    WHERE state = 'running' OR (state = 'pending' AND burst IS NOT NULL);
CREATE INDEX IF NOT EXISTS sent_webhook_jobs_by_burst ON sent_webhook_jobs (burst) WHERE burst > 0;

-- An alarm clock for each contact that has unfinished jobs.
CREATE TABLE IF NOT EXISTS sent_webhook_lanes (
    lane      BLOB PRIMARY KEY,
    queue     INTEGER NOT NULL,
    -- Never later than the time when its next job can run.
    ready_at  INTEGER NOT NULL,
    -- Of two lanes that are ready at once, the one with the older job goes first.
    job       INTEGER NOT NULL,
    namespace BLOB NOT NULL,
    consumer  BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS sent_webhook_lanes_by_time ON sent_webhook_lanes (queue, ready_at, job);
CREATE INDEX IF NOT EXISTS sent_webhook_lanes_by_consumer ON sent_webhook_lanes (consumer, queue, ready_at, job) WHERE length(consumer) > 0;

-- Statuses and trackings that have yet to be merged into their messages. No writer ever waits here.
CREATE TABLE IF NOT EXISTS sent_webhook_message_updates (
    received_at       INTEGER NOT NULL,
    key               BLOB NOT NULL,
    namespace         BLOB NOT NULL,
    contact           TEXT,
    parent_message_id TEXT,
    reference         TEXT,
    report            BLOB NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS sent_webhook_message_updates_by_key ON sent_webhook_message_updates (key);
CREATE INDEX IF NOT EXISTS sent_webhook_message_updates_by_parent ON sent_webhook_message_updates (parent_message_id)
    WHERE parent_message_id IS NOT NULL;

-- The manual describes the columns up to is_shared.
CREATE TABLE IF NOT EXISTS sent_webhook_messages (
    namespace         TEXT NOT NULL,
    message_id        TEXT NOT NULL,
    parent_message_id TEXT,
    contact           TEXT,
    status            TEXT NOT NULL,
    stage             TEXT NOT NULL,
    channel           TEXT,
    reason_code       TEXT,
    template_id       TEXT,
    template_name     TEXT,
    account_id        TEXT,
    first_status_at   TEXT NOT NULL,
    status_at         TEXT NOT NULL,
    delivered_at      TEXT,
    first_seen_at     TEXT NOT NULL,
    updated_at        TEXT NOT NULL,
    tracked_at        TEXT,
    reference         TEXT,
    verdict           TEXT,
    is_shared         INTEGER NOT NULL,
    ledger_key        BLOB NOT NULL,
    ledger_namespace  BLOB NOT NULL,
    -- All that has been merged, as JSON. The columns above are made from it.
    ledger_record     BLOB,
    -- While it is tracked and has no verdict, a time no later than that is due.
    ledger_due_at     INTEGER,
    PRIMARY KEY (ledger_key, namespace)
) STRICT;

CREATE INDEX IF NOT EXISTS sent_webhook_messages_by_id ON sent_webhook_messages (message_id);
CREATE INDEX IF NOT EXISTS sent_webhook_messages_by_contact
    ON sent_webhook_messages (contact, first_status_at, first_seen_at, namespace, is_shared, ledger_key);
CREATE INDEX IF NOT EXISTS sent_webhook_messages_by_parent ON sent_webhook_messages (parent_message_id)
    WHERE parent_message_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS sent_webhook_messages_by_reference ON sent_webhook_messages (reference) WHERE reference IS NOT NULL;
CREATE INDEX IF NOT EXISTS sent_webhook_messages_by_status
    ON sent_webhook_messages (namespace, status, channel, reason_code, status_at, is_shared) WHERE NOT is_shared;
CREATE INDEX IF NOT EXISTS sent_webhook_messages_unfinished ON sent_webhook_messages (stage, status_at) WHERE stage <> 'final';
CREATE INDEX IF NOT EXISTS sent_webhook_messages_shared ON sent_webhook_messages (ledger_key) WHERE is_shared;
CREATE INDEX IF NOT EXISTS sent_webhook_messages_by_age ON sent_webhook_messages (updated_at);

-- The outbox. The manual describes the columns up to ended_at.
CREATE TABLE IF NOT EXISTS sent_webhook_sends (
    namespace        TEXT NOT NULL,
    reference        TEXT NOT NULL,
    contact          TEXT NOT NULL,
    state            TEXT NOT NULL,
    channel          TEXT,
    message_id       TEXT,
    verdict          TEXT,
    reason           TEXT,
    reason_code      TEXT,
    is_reply         INTEGER NOT NULL,
    created_at       TEXT NOT NULL,
    due_at           TEXT NOT NULL,
    expires_at       TEXT NOT NULL,
    sent_at          TEXT,
    ended_at         TEXT,
    -- The hash of the namespace and the reference.
    outbox_key       BLOB PRIMARY KEY,
    -- The event key of its job, whose body holds the requests.
    outbox_job       BLOB NOT NULL UNIQUE,
    outbox_namespace BLOB NOT NULL,
    outbox_queue     INTEGER NOT NULL,
    -- Until Sent has accepted it or it has ended, when it should leave.
    outbox_due_at    INTEGER,
    -- Where each of its steps stands, as JSON. The other columns are made from it.
    outbox_record    BLOB NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS sent_webhook_sends_by_reference ON sent_webhook_sends (reference);
CREATE INDEX IF NOT EXISTS sent_webhook_sends_by_contact ON sent_webhook_sends (contact, created_at);
CREATE INDEX IF NOT EXISTS sent_webhook_sends_by_age ON sent_webhook_sends (created_at);
CREATE INDEX IF NOT EXISTS sent_webhook_sends_by_end ON sent_webhook_sends (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS sent_webhook_sends_by_due ON sent_webhook_sends (outbox_queue, outbox_due_at) WHERE outbox_due_at IS NOT NULL;

-- The truth about consent: STOPs, STARTs, refused sends, imports and erased people's opt-outs.
CREATE TABLE IF NOT EXISTS sent_webhook_consent_events (
    received_at INTEGER NOT NULL,
    -- The hash of the number or, if the event has none, of the contact's id.
    key         BLOB NOT NULL,
    event_key   BLOB NOT NULL,
    -- The hash of the contact's id.
    contact_key BLOB,
    -- The number's usual spelling, unless only hashes are kept.
    contact     TEXT,
    -- new until the sweeper has seen it, and then current or replaced.
    standing    TEXT NOT NULL,
    namespace   BLOB NOT NULL,
    change      BLOB NOT NULL,
    PRIMARY KEY (key, event_key, received_at)
) STRICT;

CREATE INDEX IF NOT EXISTS sent_webhook_consent_events_standing ON sent_webhook_consent_events (key) WHERE standing <> 'replaced';
CREATE INDEX IF NOT EXISTS sent_webhook_consent_events_new ON sent_webhook_consent_events (key) WHERE standing = 'new';
CREATE INDEX IF NOT EXISTS sent_webhook_consent_events_by_contact ON sent_webhook_consent_events (contact) WHERE contact IS NOT NULL;
CREATE INDEX IF NOT EXISTS sent_webhook_consent_events_by_contact_key ON sent_webhook_consent_events (contact_key)
    WHERE contact_key IS NOT NULL;

-- It is made from the table above. The manual describes the columns up to updated_at.
CREATE TABLE IF NOT EXISTS sent_webhook_consent (
    namespace            TEXT NOT NULL,
    contact              TEXT NOT NULL,
    consent              TEXT NOT NULL,
    since                TEXT,
    event                TEXT,
    event_id             TEXT,
    source               TEXT,
    account_id           TEXT,
    evidence_namespace   TEXT NOT NULL,
    updated_at           TEXT NOT NULL,
    ledger_key           BLOB NOT NULL,
    ledger_namespace     BLOB NOT NULL,
    -- Whether an account that has its first event could change the row.
    ledger_uses_accounts INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (contact, namespace)
) STRICT;

-- Each namespace that has had an event, with each Sent account that its events came from.
CREATE TABLE IF NOT EXISTS sent_webhook_accounts (
    namespace  TEXT NOT NULL,
    key        BLOB NOT NULL,
    -- account, or for a receiver's own namespace, receiver or tenants.
    kind       TEXT NOT NULL,
    account_id TEXT,
    account    BLOB NOT NULL,
    is_new     INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (namespace, key)
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS sent_webhook_accounts_receivers ON sent_webhook_accounts (kind) WHERE kind <> 'account';
CREATE INDEX IF NOT EXISTS sent_webhook_accounts_new ON sent_webhook_accounts (key) WHERE is_new;

-- The hashes of what must not come back: the numbers, message ids and contact ids of the people who were
-- erased, and the events of dead jobs that were pruned.
CREATE TABLE IF NOT EXISTS sent_webhook_erasures (
    key       BLOB NOT NULL,
    -- Empty for every namespace, and otherwise an equals sign and the namespace.
    scope     BLOB NOT NULL,
    -- The hash of the person's number, or zeros for an event.
    person    BLOB NOT NULL,
    erased_at INTEGER NOT NULL,
    PRIMARY KEY (key, scope)
) STRICT;

CREATE INDEX IF NOT EXISTS sent_webhook_erasures_by_person ON sent_webhook_erasures (person);

-- The keys of SqlStore.
CREATE TABLE IF NOT EXISTS sent_webhook_dedupe (
    key        BLOB PRIMARY KEY,
    other_key  BLOB NOT NULL,
    -- Null once the event has been handled.
    token      INTEGER,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS sent_webhook_dedupe_by_expiry ON sent_webhook_dedupe (expires_at);

-- The numbers, message ids and contact ids of the people who were erased, hashed as in the ledger.
CREATE TABLE sent_webhook_erasures (
    key       bytea NOT NULL,
    -- Empty for every namespace, and otherwise an equals sign and the namespace.
    scope     bytea NOT NULL,
    -- The hash of the person's number.
    person    bytea NOT NULL,
    erased_at bigint NOT NULL,
    PRIMARY KEY (key, scope)
);
CREATE INDEX sent_webhook_erasures_by_person ON sent_webhook_erasures (person);

-- The opt-outs that stood when a person was erased, as rows of the ledger that hold no number.
CREATE TABLE sent_webhook_erased_opt_outs (
    key         bytea NOT NULL,
    event_key   bytea NOT NULL,
    received_at bigint NOT NULL,
    namespace   bytea NOT NULL,
    fact        bytea NOT NULL,
    PRIMARY KEY (key, event_key, received_at)
);

CREATE TABLE IF NOT EXISTS sent_webhook_extensions
    (name TEXT PRIMARY KEY, version BIGINT NOT NULL, backfill_before BIGINT NOT NULL);
INSERT INTO sent_webhook_extensions VALUES ('erasures', 1, 0);

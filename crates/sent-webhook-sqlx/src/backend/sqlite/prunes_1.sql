-- How far pruning has gone, so that a pruned event is not taken for a lost one.
CREATE TABLE sent_webhook_prunes (
    -- Empty for every namespace, and otherwise an equals sign and the namespace.
    scope BLOB PRIMARY KEY,
    -- When the newest of the pruned rows had finished.
    until INTEGER NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS sent_webhook_extensions
    (name TEXT PRIMARY KEY, version BIGINT NOT NULL, backfill_before BIGINT NOT NULL);
INSERT INTO sent_webhook_extensions VALUES ('prunes', 1, 0);

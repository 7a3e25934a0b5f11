-- It is one statement, so it takes effect whole or not at all.
DO $migration$
DECLARE
    own_path   text := current_setting('search_path');
    own_limit  text := current_setting('lock_timeout');
    own_level  text := current_setting('client_min_messages');
    home       regnamespace;
    is_upgrade boolean;
    stray      record;
    granted    record;
BEGIN
-- The number is "sent-web" in ASCII.
PERFORM pg_advisory_xact_lock(8315173732267550050);
-- Autovacuum gives way only after deadlock_timeout.
PERFORM set_config('lock_timeout', '3s', true), set_config('client_min_messages', 'warning', true);
-- New tables go beside the old ones, whichever schema comes first on the search path.
SELECT relnamespace INTO home FROM pg_class WHERE oid = to_regclass('sent_webhook_schema');
IF home IS NOT NULL THEN
    -- Format 1 could leave some of its tables in a schema that has no inbox.
    FOR stray IN
        SELECT relnamespace::regnamespace AS place, relname AS name FROM pg_class AS ours
        WHERE relkind = 'r' AND pg_table_is_visible(oid) AND relname ~ '^sent_webhook_(prunes|eras|ledger|order)'
          AND NOT EXISTS (SELECT FROM pg_class WHERE relname = 'sent_webhook_schema' AND relnamespace = ours.relnamespace)
    LOOP
        EXECUTE format('ALTER TABLE %s.%I SET SCHEMA %s', stray.place, stray.name, home);
        EXECUTE format('DROP FUNCTION IF EXISTS %s.%I CASCADE', stray.place, stray.name || '_note');
    END LOOP;
    PERFORM set_config('search_path', home::text, true);
END IF;
CREATE TABLE IF NOT EXISTS sent_webhook_schema (version bigint PRIMARY KEY);
is_upgrade := (SELECT max(version) FROM sent_webhook_schema) IS NOT DISTINCT FROM 1;

IF is_upgrade THEN
    -- From here on, a process of an earlier release can store nothing, and answers 503.
    ALTER TABLE sent_webhook_inbox RENAME TO sent_webhook_inbox_1;
    ALTER TABLE IF EXISTS sent_webhook_ledger RENAME TO sent_webhook_ledger_1;
    ALTER TABLE IF EXISTS sent_webhook_ledger_settings RENAME TO sent_webhook_ledger_settings_1;
    DROP FUNCTION IF EXISTS
        sent_webhook_ledger_note, sent_webhook_order_note, sent_webhook_reports_inbox, sent_webhook_reports_ledger CASCADE;
    -- A view can depend on these two, so they stay.
    ALTER TABLE IF EXISTS sent_webhook_messages ADD ledger_record bytea, ADD ledger_due_at bigint;
    ALTER TABLE IF EXISTS sent_webhook_consent ADD ledger_uses_accounts boolean NOT NULL DEFAULT false;
    DROP INDEX IF EXISTS sent_webhook_consent_by_key;
END IF;

IF NOT EXISTS (SELECT FROM sent_webhook_schema WHERE version >= 2) THEN

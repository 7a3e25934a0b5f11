-- Puts back the triggers of ledger_1.sql, and has the rows that they missed found.

-- A push that writes its own facts says so with this setting.
DROP TRIGGER IF EXISTS sent_webhook_ledger_note ON sent_webhook_inbox;
CREATE TRIGGER sent_webhook_ledger_note AFTER INSERT ON sent_webhook_inbox
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT
    WHEN (current_setting('sent_webhook.has_facts', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION sent_webhook_ledger_note();

UPDATE sent_webhook_extensions SET backfill_before = (SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox)
WHERE name = 'ledger';

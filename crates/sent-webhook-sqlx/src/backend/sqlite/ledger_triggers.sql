-- Puts back the triggers of ledger_1.sql, and has the rows that they missed found.

DROP TRIGGER IF EXISTS sent_webhook_ledger_note;
CREATE TRIGGER sent_webhook_ledger_note AFTER INSERT ON sent_webhook_inbox BEGIN
    INSERT INTO sent_webhook_ledger_backlog VALUES (NEW.id) ON CONFLICT DO NOTHING;
END;

UPDATE sent_webhook_extensions SET backfill_before = (SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox)
WHERE name = 'ledger';

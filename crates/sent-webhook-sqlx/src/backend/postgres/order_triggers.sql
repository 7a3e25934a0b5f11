-- Puts back the triggers of order_1.sql, and has the rows that they missed found.

DROP TRIGGER IF EXISTS sent_webhook_order_added ON sent_webhook_inbox;
CREATE TRIGGER sent_webhook_order_added AFTER INSERT ON sent_webhook_inbox
    REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION sent_webhook_order_note();

DROP TRIGGER IF EXISTS sent_webhook_order_requeued ON sent_webhook_inbox;
CREATE TRIGGER sent_webhook_order_requeued AFTER UPDATE ON sent_webhook_inbox FOR EACH ROW
    WHEN (NEW.state = 'pending' AND OLD.state <> 'running') EXECUTE FUNCTION sent_webhook_order_note();

DROP TRIGGER IF EXISTS sent_webhook_order_removed ON sent_webhook_inbox;
CREATE TRIGGER sent_webhook_order_removed AFTER DELETE ON sent_webhook_inbox
    REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION sent_webhook_order_note();

UPDATE sent_webhook_extensions SET backfill_before = (SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox)
WHERE name = 'order';

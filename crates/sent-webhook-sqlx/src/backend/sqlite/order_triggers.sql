-- Puts back the triggers of order_1.sql, and has the rows that they missed found. order_replays.sql has the third.

DROP TRIGGER IF EXISTS sent_webhook_order_added;
CREATE TRIGGER sent_webhook_order_added AFTER INSERT ON sent_webhook_inbox BEGIN
    INSERT INTO sent_webhook_order_backlog (id) VALUES (NEW.id) ON CONFLICT DO NOTHING;
END;

DROP TRIGGER IF EXISTS sent_webhook_order_removed;
CREATE TRIGGER sent_webhook_order_removed AFTER DELETE ON sent_webhook_inbox BEGIN
    DELETE FROM sent_webhook_order_backlog WHERE id = OLD.id;
    UPDATE sent_webhook_order_contacts SET due_at = NULL
    WHERE contact = (SELECT contact FROM sent_webhook_order WHERE id = OLD.id);
    DELETE FROM sent_webhook_order WHERE id = OLD.id;
END;

UPDATE sent_webhook_extensions SET backfill_before = (SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox)
WHERE name = 'order';

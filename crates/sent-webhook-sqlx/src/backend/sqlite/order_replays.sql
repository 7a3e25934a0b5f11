-- So that live jobs are placed before replays, those of dead jobs too.
CREATE INDEX IF NOT EXISTS sent_webhook_order_backlog_by_kind ON sent_webhook_order_backlog (is_replay);

DROP TRIGGER IF EXISTS sent_webhook_order_requeued;
CREATE TRIGGER sent_webhook_order_requeued AFTER UPDATE ON sent_webhook_inbox
WHEN NEW.state = 'pending' AND OLD.state <> 'running' BEGIN
    INSERT INTO sent_webhook_order_backlog VALUES (NEW.id, OLD.state = 'done' OR NEW.state_at < 0)
    ON CONFLICT (id) DO UPDATE SET is_replay = excluded.is_replay;
END;

DROP TRIGGER IF EXISTS sent_webhook_reports_stored;
CREATE TRIGGER sent_webhook_reports_stored AFTER INSERT ON sent_webhook_inbox BEGIN
    INSERT INTO sent_webhook_ledger_backlog_2 VALUES (NEW.id) ON CONFLICT DO NOTHING;
END;

-- Whoever prunes, a row stays until its facts are stored. Older builds keep no opt-out for a refused send.
DROP TRIGGER IF EXISTS sent_webhook_reports_kept;
CREATE TRIGGER sent_webhook_reports_kept BEFORE DELETE ON sent_webhook_inbox BEGIN
    SELECT RAISE(IGNORE)
    WHERE OLD.id < (SELECT max(backfill_before) FROM sent_webhook_extensions WHERE name IN ('ledger', 'keywords'))
       OR OLD.id IN (SELECT id FROM sent_webhook_ledger_backlog)
       OR (OLD.id IN (SELECT id FROM sent_webhook_ledger_backlog_2) AND instr(OLD.body, CAST('BUSINESS_004' AS BLOB)) > 0);
    DELETE FROM sent_webhook_ledger_backlog_2 WHERE id = OLD.id;
END;

DROP TRIGGER IF EXISTS sent_webhook_reports_added;
CREATE TRIGGER sent_webhook_reports_added AFTER INSERT ON sent_webhook_ledger BEGIN
    INSERT INTO sent_webhook_ledger_changes (key, kind, is_removal) VALUES (NEW.key, NEW.kind, false);
END;

DROP TRIGGER IF EXISTS sent_webhook_reports_consent_added;
CREATE TRIGGER sent_webhook_reports_consent_added AFTER INSERT ON sent_webhook_ledger WHEN NEW.kind = 'consent' BEGIN
    INSERT INTO sent_webhook_ledger_latest VALUES (NEW.key, NEW.event_key, NEW.received_at) ON CONFLICT DO NOTHING;
END;

DROP TRIGGER IF EXISTS sent_webhook_reports_corrected;
CREATE TRIGGER sent_webhook_reports_corrected AFTER UPDATE ON sent_webhook_ledger BEGIN
    INSERT INTO sent_webhook_ledger_changes (key, kind, is_removal) VALUES (NEW.key, NEW.kind, false);
    INSERT INTO sent_webhook_ledger_latest
    SELECT NEW.key, NEW.event_key, NEW.received_at WHERE NEW.kind = 'consent' ON CONFLICT DO NOTHING;
END;

-- An erased person's rows go with their facts, even if no process keeps these tables.
DROP TRIGGER IF EXISTS sent_webhook_reports_removed;
CREATE TRIGGER sent_webhook_reports_removed AFTER DELETE ON sent_webhook_ledger BEGIN
    INSERT INTO sent_webhook_ledger_changes (key, kind, is_removal) VALUES (OLD.key, OLD.kind, true);
    DELETE FROM sent_webhook_messages WHERE ledger_key = OLD.key AND ledger_namespace = OLD.namespace;
    DELETE FROM sent_webhook_consent WHERE ledger_key = OLD.key AND ledger_namespace = OLD.namespace;
    DELETE FROM sent_webhook_ledger_latest
    WHERE key = OLD.key AND event_key = OLD.event_key AND received_at = OLD.received_at;
END;

-- What is already stored has to be gone through, since no trigger saw it.
DELETE FROM sent_webhook_ledger_upgrade;
INSERT INTO sent_webhook_ledger_upgrade SELECT x'' WHERE EXISTS (SELECT 1 FROM sent_webhook_ledger);
INSERT INTO sent_webhook_extensions SELECT 'reports', 1, coalesce(max(id) + 1, 0) FROM sent_webhook_inbox WHERE true
ON CONFLICT (name) DO UPDATE SET backfill_before = excluded.backfill_before;

DO $$
DECLARE
    home  regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'sent_webhook_inbox'::regclass);
    stray record;
BEGIN
    FOR stray IN
        SELECT relnamespace::regnamespace AS place, relname AS name FROM pg_class AS ours
        WHERE relkind = 'r' AND pg_table_is_visible(oid) AND relname IN (
            'sent_webhook_extensions', 'sent_webhook_prunes', 'sent_webhook_erasures', 'sent_webhook_erased_opt_outs',
            'sent_webhook_ledger', 'sent_webhook_ledger_settings', 'sent_webhook_ledger_backlog',
            'sent_webhook_order', 'sent_webhook_order_contacts', 'sent_webhook_order_backlog'
        )
        AND NOT EXISTS (SELECT FROM pg_class WHERE relname = 'sent_webhook_inbox' AND relnamespace = ours.relnamespace)
    LOOP
        IF stray.name = 'sent_webhook_extensions' AND to_regclass(format('%s.%I', home, stray.name)) IS NOT NULL THEN
            EXECUTE format('INSERT INTO %s.%I SELECT * FROM %s.%2$I ON CONFLICT DO NOTHING', home, stray.name, stray.place);
            EXECUTE format('DROP TABLE %s.%I', stray.place, stray.name);
        ELSE
            EXECUTE format('ALTER TABLE %s.%I SET SCHEMA %s', stray.place, stray.name, home);
        END IF;
        -- Such a table's function looks for it where it was.
        IF stray.name IN ('sent_webhook_ledger', 'sent_webhook_order') THEN
            EXECUTE format('DROP FUNCTION IF EXISTS %s.%I CASCADE', stray.place, stray.name || '_note');
        END IF;
    END LOOP;
END $$;

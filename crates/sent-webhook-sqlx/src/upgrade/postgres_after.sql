
INSERT INTO sent_webhook_schema VALUES (2);
END IF;

IF is_upgrade THEN
    PERFORM setval(pg_get_serial_sequence('sent_webhook_events', 'id'), highest) FROM (
        SELECT greatest(max(id), pg_sequence_last_value(pg_get_serial_sequence('sent_webhook_inbox_1', 'id')::regclass)) AS highest
        FROM sent_webhook_inbox_1
    ) AS ids WHERE highest > 0;

    -- Pushes go by these from the first moment.
    INSERT INTO sent_webhook_settings VALUES ('upgrading', '{"upgrading":true}');
    INSERT INTO sent_webhook_settings
    SELECT 'erased', json_build_object('erased_at', max(erased_at)) FROM sent_webhook_erasures HAVING count(*) > 0;
    IF to_regclass('sent_webhook_ledger_1') IS NOT NULL THEN
        INSERT INTO sent_webhook_settings VALUES ('ledger', '{"ledger":true}');
        INSERT INTO sent_webhook_settings SELECT name, convert_from(value, 'UTF8') FROM sent_webhook_ledger_settings_1;
    END IF;

    -- Whoever may use the inbox or the ledger may go on doing so.
    FOR granted IN
        SELECT DISTINCT coalesce(gives, privilege_type) AS privileges, tables,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM (VALUES
            ('sent_webhook_inbox_1', '%', NULL, 'events jobs lanes settings'),
            ('sent_webhook_inbox_1', 'SELECT', 'SELECT', 'accounts'),
            ('sent_webhook_inbox_1', 'INSERT', 'SELECT, INSERT', 'accounts consent_events message_updates'),
            ('sent_webhook_inbox_1', 'INSERT', 'SELECT', 'erasures settings'),
            ('sent_webhook_inbox_1', 'INSERT', 'SELECT, UPDATE', 'lanes'),
            ('sent_webhook_inbox_1', 'UPDATE', 'INSERT, UPDATE, DELETE', 'lanes'),
            ('sent_webhook_inbox_1', 'DELETE', 'SELECT, INSERT, UPDATE, DELETE',
                'accounts consent consent_events erasures message_updates messages sends settings'),
            ('sent_webhook_ledger_1', '%', NULL, 'accounts consent consent_events message_updates messages sends settings'),
            ('sent_webhook_ledger_1', 'INSERT', 'SELECT', 'erasures')
        ) AS rules (old_table, had, gives, tables)
        JOIN pg_class ON oid = to_regclass(old_table), aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE privilege_type LIKE had AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    LOOP
        EXECUTE format(
            'GRANT %s ON sent_webhook_%s TO %s',
            granted.privileges, replace(granted.tables, ' ', ', sent_webhook_'), granted.role
        );
    END LOOP;
END IF;

PERFORM set_config('search_path', own_path, true), set_config('lock_timeout', own_limit, true),
    set_config('client_min_messages', own_level, true);
END $migration$;

//! Lists of opt-outs, going in and coming out, and the ledger's other lists.

use jiff::Timestamp;
use sent_webhook::{ledger::ConsentEvent, testing::Sample};
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::database::{Database, Engine};

use crate::run::{Shell, column};

const IMPORT: &str = "ledger record opted-out --file list --source import";
const BOTH: &str = "+15555550142 +447700900142";

/// A database with a ledger, and a shell that uses it.
async fn start() -> (Database, Inbox, Shell) {
    let database = Database::new(Engine::Sqlite).await;
    let inbox = Inbox::connect(&database.url).await.unwrap();
    inbox.ledger().await.unwrap();
    let shell = Shell::new().with("DATABASE_URL", &database.url);
    (database, inbox, shell)
}

async fn opt_outs(shell: &Shell, flags: &str) -> String {
    let listed = shell
        .run(&format!("ledger opt-outs --json {flags}"))
        .await
        .exits(0);
    column(&listed.json()["opt_outs"], "phone")
}

#[tokio::test]
async fn a_list_is_read_as_it_was_typed_or_exported() {
    let utf_16 = "\u{feff}phone\tname\r\n+15555550142\tZoë\r\n+447700900142\tAl\r\n".encode_utf16();
    let utf_16: Vec<u8> = utf_16.flat_map(u16::to_le_bytes).collect();
    let lists: [(&[u8], &str); 11] = [
        (
            b"0015555550142.0,2026-01-01\n447700900142.0,2026-01-01\n".as_slice(),
            "--country GB",
        ),
        (b"+15555550142\t1\r+44 07700 900142", ""),
        (
            b"Opt-outs 2026-01-01\n\nphone,note\n+15555550142,\"a,\nb\"\n,\n=\"+447700900142\",\n",
            "",
        ),
        (
            b"sep=;\nphone;name\n+1 555 555 0142;Zo\xeb, A.\n'+447700900142;Al\n",
            "",
        ),
        (&utf_16, ""),
        (
            b"Export,CRM\nid,Mobile\n1,001 555 555 0142\n2,07700 900142\n",
            "--column mobile --country GB",
        ),
        (
            b"name;phone\nAl;(555) 555-0142\nBo;+447700900142\n",
            "--column 2 --country us",
        ),
        (
            b"Account,Phone,Since,Namespace,Country\nAcme,5555550142,,,CA\nAcme,+447700900142,,,GB\n",
            "--column Phone --country US",
        ),
        (
            b"Al,15555550142\nBo,011447700900142\n",
            "--column 2 --country US",
        ),
        (
            b"phone,ours\n+15555550142,+15555550100\n+447700900142,+15555550100\n",
            "",
        ),
        (
            "+١ ٥٥٥ ٥٥٥ ٠١٤٢\n\u{202a}+44 (0)7700\u{a0}900142\u{202c}".as_bytes(),
            "",
        ),
    ];
    for (list, flags) in lists {
        let (_database, _inbox, shell) = start().await;
        shell.write("list", list);
        shell
            .run(&format!("{IMPORT} {flags}"))
            .await
            .exits(0)
            .says("Recorded 2 changes");
        assert_eq!(opt_outs(&shell, "--namespace north").await, BOTH);
    }
}

#[tokio::test]
async fn a_list_with_a_bad_line_changes_nothing_and_names_each() {
    let (database, _inbox, shell) = start().await;
    for (list, flags, error) in [
        (
            "+15555550142\r\n\r\n+1555\r\n+1\r\n+15555550143\r\n+1\r\n",
            "",
            "lines 3-4, 6 of list: a phone number has 7 to 15",
        ),
        (
            "+15555550142\n+1 555 555 1026 1\n",
            "",
            "line 2 of list: no number in its country has this many",
        ),
        (
            "+15555550142,a\n+15555550143,b\n+4930123456\t1,c\n",
            "",
            "line 3 of list: something follows",
        ),
        ("+1555CALLNOW\n+15555550142\n", "", "line 1 of list"),
        (
            "phone,name\nn/a,Al\n+15555550142,Bo\n,Cy\n",
            "",
            "line 4 of list: it has no number",
        ),
        ("phone\n07700 900142\n", "", "or give --country"),
        (
            "phone\n1.55556E+10\n",
            "--country US",
            "line 2 of list: a spreadsheet has rounded",
        ),
        (
            "+15555550142, +15555550143\n",
            "",
            "line 1 of list: it has a second number",
        ),
        (
            "+15555550142,\"Al\n+15555550143,Bo\n",
            "",
            "line 1 of list: a quotation mark",
        ),
        ("name,phone\nAl,+15555550142\n", "", "--column"),
        (
            "555 555 0142,555 555 0143\n",
            "--country US",
            "it has a second number",
        ),
        (
            "id,phone\n3012345,+4915112345678\n",
            "--country DE",
            "it has a second number",
        ),
        (
            "name,phone\nAl,+15555550142\n",
            "--column mobile",
            "no header row has the heading",
        ),
        (
            "+15555550142,01/02/2026\n",
            "--date-column 2",
            "line 1 of list: its date is ambiguous",
        ),
        (
            "+15555550142,2999-01-01\n+15555550143,\n",
            "--date-column 2",
            "line 2 of list: it has no date",
        ),
        (
            "+15555550142,3/4/26\n",
            "--date-column 2",
            "its year is ambiguous",
        ),
        (
            "447700900142\n",
            "--country DE",
            "line 1 of list: it may or may not start with a country code",
        ),
        (
            "Phone,Status\n+15555550142,subscribed\n+15555550143,unsubscribed\n",
            "",
            "line 2 of list: its column \"Status\" says otherwise",
        ),
        (
            "Phone,Opted out\n+15555550142,TRUE\n+15555550143,FALSE\n",
            "",
            "line 3 of list: its column \"Opted out\"",
        ),
        (&",".repeat(2 << 20), "", "line 1 is too long"),
        (
            &format!("+15555550142,\"{}", "a\n".repeat(1 << 20)),
            "",
            "line 1 is too long",
        ),
        ("\n", "", "the file has no numbers"),
        (&"a\n".repeat(1000), "", "first 100 rows have no numbers"),
        ("'+1555555014\n", "", "this many digits"),
        (
            "Phone,Mobile\n+15555550142,+15555550143\n",
            "",
            "it has a second number",
        ),
        (
            "Phone,Country\n07700 900142,GB\n07700 900143,FR\n",
            "--country GB",
            "line 3 of list: its column \"Country\"",
        ),
    ] {
        shell.write("list", list);
        shell
            .run(&format!("{IMPORT} {flags}"))
            .await
            .fails(3, error);
    }
    assert_eq!(database.count("sent_webhook_consent_events").await, 0);
}

#[tokio::test]
async fn the_csv_stays_text_and_is_read_back() {
    let (_database, inbox, shell) = start().await;
    let ledger = inbox.ledger().await.unwrap();
    for (number, source) in [("+15555550142", "=1+1"), ("+9995550142", "a;=2,\"b\"\n@c")] {
        let opt_out = ConsentEvent::opt_out(number.parse().unwrap(), source);
        let opt_out = opt_out.at(Timestamp::UNIX_EPOCH).for_account("007");
        ledger.record([opt_out]).await.unwrap();
    }
    let csv = shell.run("ledger opt-outs --csv").await.exits(0).stdout;
    let expected = r#""phone","since","source","event","namespace","account"
"'+15555550142","'1970-01-01T00:00:00Z","'=1+1","","","'007"
"'+9995550142","'1970-01-01T00:00:00Z","a;=2,""b""\n@c","","","'007"
"#;
    let without_history = csv
        .lines()
        .flat_map(|row| [row.rsplit_once(',').unwrap().0, "\n"]);
    assert_eq!(without_history.collect::<String>(), expected);
    shell.run("ledger opt-outs").await.says("2 opt-outs in all");
    inbox
        .push(
            &Sample::new("message.sent")
                .unwrap()
                .account_id("other")
                .delivery(),
        )
        .await
        .unwrap();
    assert_eq!(opt_outs(&shell, "--account other").await, "");

    let (_database, _inbox, elsewhere) = start().await;
    elsewhere.write("list", expected);
    let import = elsewhere
        .run(&format!("{IMPORT} --date-column since"))
        .await;
    import.exits(0);
    assert_eq!(opt_outs(&elsewhere, "").await, "+15555550142 +9995550142");
    elsewhere
        .run("ledger consent +15555550142")
        .await
        .says("1970-01-01");
}

#[tokio::test]
async fn a_record_says_what_it_lifted_and_who_stays_as_they_were() {
    let (_database, inbox, shell) = start().await;
    let stop = Sample::new("message.received")
        .unwrap()
        .contact("+15555550101")
        .text("STOP");
    let stop = stop.account_id("acct-1").at(Timestamp::UNIX_EPOCH);
    inbox.push(&stop.delivery()).await.unwrap();
    shell
        .run(&format!(
            "ledger record opted-out {BOTH} --source import --at 2h"
        ))
        .await
        .exits(0);

    let opt_in = format!("ledger record opted-in {BOTH} +15555550101 +15555550102 --source form");
    let recorded = shell
        .run(&opt_in)
        .await
        .exits(0)
        .says("That lifted 2 opt-outs");
    recorded
        .says("+15555550101 stays opted out, by message.received")
        .says("with --account acct-1");
    let again = shell
        .run(&format!("{opt_in} --account acct-1 --json"))
        .await
        .json();
    assert_eq!(
        (&again["recorded"], &again["lifted"]),
        (&4.into(), &1.into())
    );

    let stale = "ledger record opted-out +15555550142 --source import --at 1h";
    shell
        .run(stale)
        .await
        .says("+15555550142 stays opted in, by form");
    let stale = shell.run(&format!("{stale} --json")).await.json();
    assert_eq!(column(&stale["unchanged"], "phone"), "+15555550142");
}

#[tokio::test]
async fn messages_and_resends_are_listed() {
    let (_database, inbox, shell) = start().await;
    let failed = Sample::new("message.failed")
        .unwrap()
        .message_id("m-1")
        .at(Timestamp::UNIX_EPOCH);
    let resend = Sample::new("message.sent")
        .unwrap()
        .message_id("m-2")
        .with("parent_message_id", "m-1");
    for sample in [failed, resend] {
        inbox
            .push(&sample.contact("+447700900142").delivery())
            .await
            .unwrap();
    }
    for (command, expected) in [
        ("messages +44 07700 900142", "m-2 m-1"),
        ("messages +447700900142 --limit 1", "m-2"),
        ("resends m-1", "m-2"),
        ("resends m-2", ""),
    ] {
        let listed = shell
            .run(&format!("ledger {command} --json"))
            .await
            .exits(0);
        assert_eq!(column(&listed.json()["messages"], "id"), expected);
    }
    shell
        .run("ledger messages +447700900142")
        .await
        .says("DELIVERY_013");
}

async fn is_opted_out(inbox: &Inbox, namespace: &str, number: &str) -> bool {
    let ledger = inbox.ledger().await.unwrap().in_namespace(namespace);
    ledger.consent(number).await.unwrap().is_opted_out()
}

#[tokio::test]
async fn a_list_of_subscribers_lifts_only_what_it_dates_later() {
    let (_database, inbox, shell) = start().await;
    shell
        .run(&format!(
            "ledger record opted-out {BOTH} --source form --at 2026-03-01"
        ))
        .await
        .exits(0);
    shell.write("list", "Phone,Status,Since\n+15555550142,Subscribed,4 March 2026\n+447700900142,unsubscribed,2026/03/04 15:22\n");
    let import = "ledger record opted-in --file list --source crm";
    shell
        .run(import)
        .await
        .fails(3, r#"--where "Status=VALUE""#);

    let mistaken = format!("{import} --where status=unsubscribed --at 1h");
    shell.run(&mistaken).await.fails(3, "it has not opted in");

    let import = format!("{import} --where status=subscribed");
    shell
        .run(&import)
        .await
        .exits(0)
        .says("That lifted 0 opt-outs");
    assert!(is_opted_out(&inbox, "", "+15555550142").await);
    shell
        .run(&format!("{import} --date-column since"))
        .await
        .exits(0)
        .says("That lifted 1 opt-out");
    assert_eq!(opt_outs(&shell, "").await, "+447700900142");
}

#[tokio::test]
async fn a_number_that_cannot_exist_or_a_file_that_is_too_large_is_refused() {
    let (_database, _inbox, shell) = start().await;
    for command in [
        "ledger record opted-out --source form",
        "ledger consent",
        "inbox erase --yes",
        "inbox export",
    ] {
        shell
            .run(&format!("{command} +1555555014"))
            .await
            .exits(3)
            .says("this many digits");
    }
    std::fs::File::create(shell.path("list"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    shell.run(IMPORT).await.fails(3, "is over 256 MiB");
}

#[tokio::test]
async fn an_import_that_is_cut_short_says_how_far_it_came() {
    let (database, _inbox, shell) = start().await;
    database.execute(
        "CREATE TRIGGER full BEFORE INSERT ON sent_webhook_consent_events WHEN NEW.contact = '+15550001500'
         BEGIN SELECT RAISE(ABORT, 'disk is full'); END",
    ).await;
    shell.write(
        "list",
        (0..2000)
            .flat_map(|n| format!("+1555{n:07}\n").into_bytes())
            .collect::<Vec<_>>(),
    );
    shell.run(IMPORT).await.fails(
        3,
        "recorded only 1000 of 2000. It is safe to run this again",
    );
}

#[tokio::test]
async fn an_export_gives_the_same_answers_in_a_new_database() {
    let (_database, inbox, shell) = start().await;
    let numbers = [
        "+15555550101",
        "+15555550102",
        "+15555550103",
        "+15555550104",
    ];
    let [stopped, imported, erased, restarted] = numbers;
    let text = |namespace, number, text, age: u64| {
        let sample = Sample::new("message.received")
            .unwrap()
            .namespace(namespace)
            .contact(number)
            .text(text);
        sample
            .at(Timestamp::now() - std::time::Duration::from_mins(age))
            .delivery()
    };
    shell
        .run(&format!(
            "ledger record opted-out {imported} --source import --at 1h"
        ))
        .await
        .exits(0);
    for delivery in [
        text("south", stopped, "hello", 9),
        text("north", stopped, "STOP", 9),
        text("north", imported, "START", 9),
        text("north", erased, "STOP", 9),
        text("north", restarted, "STOP", 9),
    ] {
        inbox.push(&delivery).await.unwrap();
    }
    inbox.erase(&erased.parse().unwrap()).await.unwrap();
    let csv = shell.run("ledger opt-outs --csv").await.exits(0).stdout;
    shell
        .run("ledger opt-outs")
        .await
        .says("leaves out 1 more opt-out");
    assert!(csv.lines().count() == 5 && !csv.contains(erased));

    let (database, new, elsewhere) = start().await;
    for inbox in [&inbox, &new] {
        inbox
            .push(&text("north", restarted, "START", 5))
            .await
            .unwrap();
    }
    elsewhere.write("list", csv.replace(stopped, "+15555550199"));
    elsewhere.run(IMPORT).await.fails(3, "another number's");
    elsewhere.write("list", &csv);
    elsewhere
        .run(&format!("{IMPORT} --namespace south"))
        .await
        .fails(3, "another namespace");
    elsewhere
        .run(&IMPORT.replace("opted-out", "opted-in"))
        .await
        .fails(3, "this is a list of opt-outs");
    for (heading, flags) in [("phone", ""), ("Phone", "--column phone"), ("Phone", "")] {
        elsewhere.write("list", csv.replacen("phone", heading, 1));
        elsewhere.run(&format!("{IMPORT} {flags}")).await.exits(0);
        assert_eq!(database.count("sent_webhook_consent_events").await, 6);
    }
    for inbox in [&inbox, &new] {
        for (namespace, expected) in [
            ("north", [true, false, true, false]),
            ("south", [false, true, false, false]),
        ] {
            for (number, expected) in numbers.into_iter().zip(expected) {
                assert_eq!(
                    is_opted_out(inbox, namespace, number).await,
                    expected,
                    "{namespace} {number}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_mistyped_namespace_records_erases_and_exports_nothing() {
    let (_database, inbox, shell) = start().await;
    for namespace in ["north", "south"] {
        let text = Sample::new("message.received")
            .unwrap()
            .namespace(namespace)
            .contact("+15555550142");
        inbox.push(&text.delivery()).await.unwrap();
    }
    let record = "ledger record opted-out +15555550142 --source form";
    for command in [
        record,
        "ledger opt-outs --csv",
        "inbox erase +15555550142 --yes",
        "inbox export +15555550142",
        "inbox stats",
        "inbox retry --dead",
        "ledger unfinished",
    ] {
        let refused = shell
            .run(&format!("{command} --namespace North"))
            .await
            .exits(3);
        assert_eq!(
            refused
                .says(r#"but "north" is"#)
                .says("--new-namespace")
                .stdout,
            ""
        );
    }
    shell
        .run(&format!("{record} --namespace west --new-namespace"))
        .await
        .exits(0);
    assert_eq!(opt_outs(&shell, "--namespace west").await, "+15555550142");

    shell
        .run("inbox export +15555550142")
        .await
        .fails(3, "--all-namespaces");
    for (flag, jobs) in [("--namespace north", 1), ("--all-namespaces", 2)] {
        let export = shell
            .run(&format!("inbox export +15555550142 {flag}"))
            .await
            .json();
        assert_eq!(export["jobs"].as_array().unwrap().len(), jobs);
    }
}

#[tokio::test]
async fn a_list_whose_rows_differ_in_their_status_is_refused_in_any_language() {
    let (database, _inbox, shell) = start().await;
    let import = async |change, heading, first, second| {
        shell.write(
            "list",
            format!("Phone,{heading}\n+15555550142,{first}\n+447700900142{second}\n"),
        );
        shell
            .run(&format!(
                "ledger record {change} --file list --source crm --at 1h"
            ))
            .await
    };
    for (change, heading, first, second) in [
        ("opted-in", "Status", "angemeldet", ",abgemeldet"),
        ("opted-in", "SMS Consent", "t", ",f"),
        ("opted-in", "Subscribed", "yes", ""),
        ("opted-in", "Active", "true", ",false"),
        ("opted-in", "Accepts SMS", "TRUE", ",FALSE"),
        ("opted-in", "Newsletter", "ja", ",nein"),
        ("opted-in", "State", "subscribed", ",removed"),
        ("opted-in", "Stop date", "", ",2026-01-01"),
        ("opted-in", "List name", "News", ",Unsubscribed"),
        ("opted-in", "SMS channel consent", "yes", ","),
        ("opted-out", "Unsubscribed from SMS", "yes", ","),
        ("opted-out", "Customer status", "unsubscribed", ",active"),
        ("opted-out", "Keyword", "STOP", ",START"),
        ("opted-out", "Status", "unsubscribed", ",active"),
        ("opted-out", "Opt-out date", "2026-01-01", ","),
    ] {
        let refused = import(change, heading, first, second).await;
        refused.fails(3, &format!("line 3 of list: its column {heading:?}"));
    }
    assert_eq!(database.count("sent_webhook_consent_events").await, 0);
    for (heading, first, second) in [
        ("Unsubscribed", "Yes", ",TRUE"),
        ("Opt-out date", "2026-01-01", ",4 March 2026"),
        ("Unsubscribe reason", "too many", ","),
        ("Opt-in time", "2026-01-01", ","),
        ("Lead Status", "New", ",Won"),
        ("Plan", "Start", ",Pro"),
        ("Opt-out keyword", "STOP", ",QUIT"),
        ("Unsubscribed from", "Promo", ",Alerts"),
        ("Status", "unsubscribed", ",Opted out"),
    ] {
        import("opted-out", heading, first, second).await.exits(0);
    }
}

#[tokio::test]
async fn a_short_number_is_not_taken_for_a_title() {
    let (_database, _inbox, shell) = start().await;
    let import = format!("{IMPORT} --country DK");
    shell.write("list", "Anna 20123456\n20123457\n");
    shell.run(&import).await.fails(3, "line 1 of list");
    shell.write("list", "Export 2026-03-04\n20123457\n");
    shell.run(&import).await.exits(0).says("Recorded 1 change");
}

#[tokio::test]
async fn a_mistyped_account_or_an_export_under_a_mistyped_name_records_nothing() {
    let (database, inbox, shell) = start().await;
    let record = "ledger record opted-out +15555550142 --source form";
    shell.run(record).await.exits(0);
    shell.write("list", shell.run("ledger opt-outs --csv").await.stdout);
    let text = Sample::new("message.received").unwrap().namespace("north");
    inbox
        .push(&text.account_id("ours").delivery())
        .await
        .unwrap();

    for (command, cause) in [
        (format!("{record} --account uors"), "correct --account"),
        (
            "ledger opt-outs --csv --account uors".to_owned(),
            "correct --account",
        ),
        (format!("{IMPORT} --namespace nroth"), "--new-namespace"),
    ] {
        shell.run(&command).await.exits(3).says(cause);
    }
    assert_eq!(database.count("sent_webhook_consent_events").await, 1);
    shell
        .run(&format!("{record} --account ours"))
        .await
        .exits(0);
}

#[tokio::test]
async fn a_list_with_no_dates_does_not_bring_an_erased_person_back() {
    let (_database, inbox, shell) = start().await;
    shell.write("list", "+15555550142\n+447700900142\n");
    shell.run(IMPORT).await.exits(0);
    inbox.erase(&"+15555550142".parse().unwrap()).await.unwrap();
    shell.run(IMPORT).await.exits(0);
    assert_eq!(opt_outs(&shell, "").await, "+447700900142");
    assert!(is_opted_out(&inbox, "", "+15555550142").await);
}

#[tokio::test]
async fn a_wish_for_tls_in_the_environment_is_never_dropped() {
    for (name, value) in [
        ("PGSSLMODE", "verify_full"),
        ("PGREQUIRESSL", "1"),
        ("PGCHANNELBINDING", "require"),
    ] {
        let shell = Shell::new().with("DATABASE_URL", "postgres://me@127.0.0.1:1/app");
        shell
            .with(name, value)
            .run("inbox stats")
            .await
            .fails(3, name);
    }
}

#[tokio::test]
async fn an_opt_out_with_only_a_date_beats_an_opt_in_of_that_day() {
    let (_database, _inbox, shell) = start().await;
    let opt_in = format!("ledger record opted-in {BOTH} --source form --at 2026-03-04T09:00Z");
    shell.run(&opt_in).await.exits(0);
    shell.write(
        "list",
        "Phone,Left\n+15555550142,2026-03-04\n+447700900142,2026-03-03\n",
    );
    shell
        .run(&format!("{IMPORT} --date-column Left"))
        .await
        .exits(0);
    assert_eq!(opt_outs(&shell, "").await, "+15555550142");
}

#[tokio::test]
async fn a_chosen_column_overrules_others_only_for_opt_outs() {
    let (_database, _inbox, shell) = start().await;
    let empty = shell.run("ledger opt-outs --csv").await.exits(0).stdout;
    shell.write("list", empty);
    shell.run(IMPORT).await.exits(0).says("Recorded 0 changes");

    shell.write("list", "Phone,Email,Status\n+15555550142,subscribed,unsubscribed\n+447700900142,unsubscribed,subscribed\n");
    shell
        .run(&format!("{IMPORT} --where Status=unsubscribed"))
        .await
        .exits(0);
    assert_eq!(opt_outs(&shell, "").await, "+15555550142");

    let opt_in = "ledger record opted-in --file list --source crm --at 0s";
    shell.write("list", "Phone,Active,SMS Consent\n+15555550142,true,no\n");
    shell
        .run(&format!("{opt_in} --where Active=true"))
        .await
        .fails(3, "says otherwise");
    shell.write(
        "list",
        "Phone,Opt out,VIP\n+15555550143,none,true\n+15555550144,none,false\n",
    );
    shell
        .run(&format!("{opt_in} --where 2=none"))
        .await
        .exits(0);
    shell.write("list", "Unsubscribed\n+15555550142\n");
    shell
        .run(opt_in)
        .await
        .fails(3, "this is a list of opt-outs");
}

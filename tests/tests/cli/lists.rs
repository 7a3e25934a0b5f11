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
    let lists: [(&[u8], &str); 10] = [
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
            "line 1 of list: write its date year first",
        ),
        (
            "+15555550142,2999-01-01\n+15555550143,\n",
            "--date-column 2",
            "line 2 of list: it has no date",
        ),
        ("\n", "", "the file has no numbers"),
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
    assert_eq!(csv, expected);
    shell.run("ledger opt-outs").await.says("2 opt-outs in all");
    assert_eq!(opt_outs(&shell, "--account other").await, "");

    let (_database, _inbox, elsewhere) = start().await;
    elsewhere.write("list", csv);
    let import = elsewhere
        .run(&format!("{IMPORT} --date-column since"))
        .await;
    import.exits(0).says("1 number cannot exist");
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

use anyhow::{Result, ensure};
use sent_webhook::ledger::{Consent, ConsentStatus, Evidence, PhoneNumber};
use sent_webhook_sqlx::Ledger;
use serde_json::{Value, json};

use crate::{
    database,
    output::{self, Cell, Format, Tone, count, excerpt, or_dash, time},
};

/// The last column has what `ledger record` needs to give the same answers in another database.
const CSV_HEADER: [&str; 7] = [
    "phone",
    "since",
    "source",
    "event",
    "namespace",
    "account",
    "history",
];

pub(super) fn consent_json(number: &PhoneNumber, consent: &Consent) -> Value {
    json!({ "phone": number, "consent": consent.status, "evidence": consent.evidence })
}

pub(super) async fn show(ledger: &Ledger, number: &PhoneNumber, format: Format) -> Result<()> {
    let consent = ledger.consent(number).await?;
    format.print(consent_json(number, &consent), || {
        let tone = match consent.status {
            ConsentStatus::OptedOut => Tone::Bad,
            ConsentStatus::OptedIn => Tone::Good,
            ConsentStatus::Unknown => Tone::Plain,
        };
        let mut fields = vec![
            ("phone", number.into()),
            ("consent", Cell::toned(tone, consent.status.as_str())),
        ];
        if let Some(evidence) = &consent.evidence {
            fields.extend([
                ("since", time(evidence.at).into()),
                ("event", or_dash(evidence.event.as_ref()).into()),
                ("event id", or_dash(evidence.event_id.as_ref()).into()),
                ("source", or_dash(evidence.source.as_ref()).into()),
                ("account", or_dash(evidence.account_id.as_ref()).into()),
                (
                    "namespace",
                    or_dash(Some(&evidence.namespace).filter(|name| !name.is_empty())).into(),
                ),
            ]);
        }
        output::fields(fields);
        if consent.is_opted_out() && consent.evidence.is_none() {
            output::line("They have opted out elsewhere, which counts because this namespace or account is not known.");
        }
    })
}

pub(super) async fn opt_outs(ledger: &Ledger, format: Format) -> Result<()> {
    let mut opt_outs = Vec::new();
    ledger
        .for_each_opt_out(|number, evidence| opt_outs.push((number, evidence)))
        .await
        .map_err(database::in_flags)?;
    let listed = opt_outs
        .iter()
        .map(|(number, evidence)| json!({ "phone": number, "evidence": evidence }));
    let hashed = ledger.count_hashed_opt_outs().await?;
    format.print(json!({ "opt_outs": listed.collect::<Value>(), "hashed": hashed }), || {
        let text = |value: Option<&str>| {
            or_dash(value.filter(|value| !value.is_empty()).map(excerpt)).into()
        };
        let rows = opt_outs.iter().map(|(number, evidence)| {
            [
                number.into(),
                time(evidence.at).into(),
                text(evidence.source.as_deref()),
                text(Some(&evidence.namespace)),
                text(evidence.account_id.as_deref()),
            ]
        });
        output::table(["PHONE", "SINCE", "SOURCE", "NAMESPACE", "ACCOUNT"], rows);
        output::line(format_args!("{} in all.", count(opt_outs.len(), "opt-out")));
        if hashed > 0 {
            output::line(format_args!(
                "That leaves out {} whose number is kept only as a hash. `ledger consent` finds those, and --csv has them.",
                count(hashed, "more opt-out")
            ));
        }
    })
}

/// Writes each row as it comes, so its memory does not grow with the list.
pub(super) async fn opt_outs_as_csv(ledger: &Ledger, format: Format) -> Result<()> {
    ensure!(format == Format::Text, "give either --csv or --json");
    let mut written = output::csv_row(CSV_HEADER);
    let write = |number: Option<&PhoneNumber>, evidence: Option<&Evidence>, history: String| {
        if written.is_ok() {
            written = csv_row(number, evidence, &history);
        }
    };
    ledger.save_opt_outs(write).await?;
    written
}

fn csv_row(number: Option<&PhoneNumber>, evidence: Option<&Evidence>, history: &str) -> Result<()> {
    let Some(evidence) = evidence else {
        return output::csv_row(["", "", "", "", "", "", history]);
    };
    output::csv_row([
        number.map_or("", PhoneNumber::as_str),
        &time(evidence.at),
        evidence.source.as_deref().unwrap_or_default(),
        evidence.event.as_deref().unwrap_or_default(),
        &evidence.namespace,
        evidence.account_id.as_deref().unwrap_or_default(),
        history,
    ])
}

use anyhow::{Result, ensure};
use sent_webhook::ledger::{Consent, ConsentStatus, Evidence, PhoneNumber};
use sent_webhook_sqlx::Ledger;
use serde_json::{Value, json};

use crate::output::{self, Cell, Format, Tone, count, excerpt, or_dash, time};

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
    })
}

pub(super) async fn opt_outs(ledger: &Ledger, format: Format) -> Result<()> {
    let mut opt_outs = Vec::new();
    ledger
        .for_each_opt_out(|number, evidence| opt_outs.push((number, evidence)))
        .await?;
    let listed = opt_outs
        .iter()
        .map(|(number, evidence)| json!({ "phone": number, "evidence": evidence }));
    format.print(json!({ "opt_outs": listed.collect::<Value>() }), || {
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
    })
}

/// Writes each row as it comes, so its memory does not grow with the list.
pub(super) async fn opt_outs_as_csv(ledger: &Ledger, format: Format) -> Result<()> {
    ensure!(format == Format::Text, "give either --csv or --json");
    output::csv_row(["phone", "since", "source", "event", "namespace", "account"])?;
    let mut written = Ok(());
    let write = |number, evidence| {
        if written.is_ok() {
            written = csv_row(&number, &evidence);
        }
    };
    ledger.for_each_opt_out(write).await?;
    written
}

fn csv_row(number: &PhoneNumber, evidence: &Evidence) -> Result<()> {
    output::csv_row([
        number.as_str(),
        &time(evidence.at),
        evidence.source.as_deref().unwrap_or_default(),
        evidence.event.as_deref().unwrap_or_default(),
        &evidence.namespace,
        evidence.account_id.as_deref().unwrap_or_default(),
    ])
}

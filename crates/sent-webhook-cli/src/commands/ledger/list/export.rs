//! Reads our own export, also once a spreadsheet has moved or dropped some of its columns.

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use sent_webhook::ledger::PhoneNumber;
use sent_webhook_sqlx::Ledger;

use super::{Column, Entry, List, Origin, Parser, Saved, dates};

/// Where its columns are.
pub(super) struct Export {
    pub(super) phone: usize,
    since: usize,
    namespace: usize,
    account: usize,
    history: Option<usize>,
}

impl Export {
    pub(super) fn of(header: &StringRecord) -> Option<Self> {
        let find = |name: &str| Column::Heading(name.to_owned()).index_in(header);
        // Any other file could have the first four.
        find("history").or(find("source").and(find("event")))?;
        Some(Self {
            phone: find("phone")?,
            since: find("since")?,
            namespace: find("namespace")?,
            account: find("account")?,
            history: find("history"),
        })
    }

    pub(super) fn add(&self, cells: &StringRecord, parser: &Parser, list: &mut List) -> Result<()> {
        let cell = |index| {
            let cell = cells.get(index).unwrap_or_default().trim();
            cell.strip_prefix('\'').unwrap_or(cell)
        };
        // A spreadsheet may have dropped the plus sign.
        let number = PhoneNumber::from_payload(cell(self.phone));
        ensure!(
            number.is_some() || cell(self.phone).is_empty(),
            "its number cannot be read"
        );
        if let Some(history) = self.history.map(cell).filter(|text| !text.is_empty()) {
            Ledger::check_saved(history, number.as_ref(), parser.intent.namespace)
                .map_err(anyhow::Error::msg)?;
            list.saved.push(Saved {
                number,
                history: history.to_owned(),
            });
            return Ok(());
        }
        let format = parser.layout.date_format.as_deref();
        let at = match cell(self.since) {
            "" => parser.intent.at,
            since => Some(since.parse().or_else(|_| dates::read(since, format))?),
        };
        list.entries.push(Entry {
            number: number.context("it has no number in the numbers' column")?,
            at,
            origin: Some(Box::new(Origin {
                namespace: cell(self.namespace).to_owned(),
                account_id: cell(self.account).to_owned(),
            })),
        });
        Ok(())
    }
}

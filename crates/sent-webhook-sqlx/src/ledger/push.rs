//! Stores a batch of pushes with their facts, in one commit.

use super::{
    Settings,
    facts::{self, Source},
};
use crate::{
    Error,
    backend::{Access, Backend, KeyBytes, NewFact, NewRow, RowKeys, Tables},
};

pub(crate) struct Batch<'a> {
    rows: &'a [&'a NewRow],
    /// Those of the rows that are events, each with its signed key.
    events: Vec<(Source<'a>, KeyBytes)>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(rows: &'a [&'a NewRow]) -> Self {
        let mut events = Vec::with_capacity(rows.len());
        for row in rows {
            let Some(event) = row.event.clone() else {
                continue;
            };
            let source = Source {
                event,
                event_key: &row.keys.event,
                event_id: row.event_id.as_deref(),
                namespace: &row.namespace,
                // The database gives a fact the time that it gives its row.
                received_at: 0,
            };
            events.push((source, row.keys.signed));
        }
        Self { rows, events }
    }

    fn has_texts(&self) -> bool {
        self.events.iter().any(|(source, _)| source.is_text())
    }

    /// Reading the keywords in the push's own transaction makes a change of them wait for it.
    pub(crate) fn access(&self) -> Access {
        if self.has_texts() {
            Access::Transaction
        } else {
            Access::Atomic
        }
    }

    /// Returns the keys of each row that is new.
    pub(crate) async fn insert(
        &self,
        db: &mut (dyn Backend + '_),
        tables: Tables,
    ) -> Result<Vec<RowKeys>, Error> {
        let mut settings = Settings::default();
        if self.has_texts() {
            settings = Settings::read(db).await?;
        }
        let mut new_facts = Vec::with_capacity(self.events.len() + 1);
        for fact in facts::of_accounts(self.events.iter().map(|(source, _)| source)) {
            let signed_key = None;
            new_facts.push(NewFact { fact, signed_key });
        }
        for (source, signed_key) in &self.events {
            for fact in source.facts(&settings) {
                let signed_key = Some(*signed_key);
                new_facts.push(NewFact { fact, signed_key });
            }
        }
        db.insert_with_facts(tables, self.rows, &new_facts).await
    }
}

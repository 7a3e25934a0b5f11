//! Which change decides a contact's consent in one namespace.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{ConsentEvent, ConsentStatus};

/// An opt-out or an opt-in. The greater is the later, and the order of events only settles ties.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Change {
    second: Option<i64>,
    pub(super) event: ConsentEvent,
    pub(super) counts_from: Option<Timestamp>,
}

impl Change {
    pub(super) fn new(event: ConsentEvent, received_at: Timestamp) -> Self {
        let counts_from = event.counts_from(received_at);
        Self {
            second: counts_from.map(Timestamp::as_second),
            event,
            counts_from,
        }
    }

    pub(super) fn is_opt_out(&self) -> bool {
        self.event.status == ConsentStatus::OptedOut
    }

    pub(super) fn is_in(&self, namespace: &str) -> bool {
        self.event.namespace == namespace
    }

    /// Whether it was made in this namespace, or was recorded above it.
    pub(super) fn reaches(&self, namespace: &str) -> bool {
        let own = self.event.namespace();
        if self.event.is_recorded() {
            own.is_empty() || covers(own, namespace)
        } else {
            own == namespace
        }
    }

    fn has_number(&self) -> bool {
        self.event.number.is_some()
    }

    /// All the numbers in one [`View`] are one person's.
    fn has_same_subject(&self, other: &Self) -> bool {
        match (self.has_number(), other.has_number()) {
            (true, true) => true,
            (false, false) => self.event.contact_id == other.event.contact_id,
            _ => false,
        }
    }
}

/// Whether `inner` is `outer`, or is beneath it.
pub(super) fn covers(outer: &str, inner: &str) -> bool {
    let rest = inner.strip_prefix(outer);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// One person's changes, as one namespace sees them.
pub(super) struct View<'a, 'n> {
    pub(super) namespace: &'n str,
    pub(super) changes: Vec<&'a Change>,
    /// All the accounts that the namespace has had events from, if they are known.
    pub(super) accounts: Option<&'n BTreeSet<String>>,
}

impl<'a> View<'a, '_> {
    /// The latest opt-out that stands, or else the latest opt-in, for one account or for all.
    pub(super) fn decide(&self, account: Option<&str>) -> Option<&'a Change> {
        let standing = self
            .opt_outs()
            .filter(|opt_out| self.stands(opt_out, account));
        let counting = self.opt_ins().filter(|opt_in| self.counts(opt_in, account));
        standing.max().or_else(|| counting.max())
    }

    fn opt_outs(&self) -> impl Iterator<Item = &'a Change> {
        let changes = self.changes.iter().copied();
        changes.filter(|change| change.is_opt_out())
    }

    fn opt_ins(&self) -> impl Iterator<Item = &'a Change> {
        let changes = self.changes.iter().copied();
        changes.filter(|change| !change.is_opt_out())
    }

    fn stands(&self, opt_out: &Change, asked: Option<&str>) -> bool {
        match (opt_out.event.account_id(), asked) {
            (Some(own), Some(asked)) if own != asked => false,
            (Some(account), _) | (None, Some(account)) => !self.is_lifted(opt_out, Some(account)),
            (None, None) => !self.is_lifted_for_every_account(opt_out),
        }
    }

    fn is_lifted_for_every_account(&self, opt_out: &Change) -> bool {
        let is_lifted_for = |account: &str| self.is_lifted(opt_out, Some(account));
        let by_number = self.changes.iter().filter(|change| change.has_number());
        let mut named = by_number.filter_map(|change| change.event.account_id());
        if !named.all(is_lifted_for) {
            return false;
        }
        if self.is_lifted(opt_out, None) {
            return true;
        }
        self.accounts.is_some_and(|accounts| {
            !accounts.is_empty() && accounts.iter().all(|account| is_lifted_for(account))
        })
    }

    /// `None` stands for any account that no change names.
    fn is_lifted(&self, opt_out: &Change, account: Option<&str>) -> bool {
        self.opt_ins()
            .any(|opt_in| self.lifts(opt_in, opt_out, account))
    }

    fn lifts(&self, opt_in: &Change, opt_out: &Change, account: Option<&str>) -> bool {
        let is_later = opt_in.second > opt_out.second;
        let applies_here = opt_in.is_in(self.namespace) || opt_in.is_in(opt_out.event.namespace());
        let mirrors_it =
            opt_in.has_same_subject(opt_out) && opt_in.event.account_id == opt_out.event.account_id;
        let is_for_account = opt_in.has_number() && opt_in.event.account_id() == account;
        is_later && applies_here && (mirrors_it || is_for_account)
    }

    /// Whether an opt-in gives consent here. One from above does so only by lifting an opt-out.
    fn counts(&self, opt_in: &Change, asked: Option<&str>) -> bool {
        let account = opt_in.event.account_id();
        if !opt_in.has_number() || (asked.is_some() && account != asked) {
            return false;
        }
        opt_in.is_in(self.namespace)
            || self
                .opt_outs()
                .any(|opt_out| self.lifts(opt_in, opt_out, account))
    }
}

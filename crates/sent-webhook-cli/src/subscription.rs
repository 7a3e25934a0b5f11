//! Which events a webhook gets. People write `message.failed,contact`; Sent keeps families and
//! filters apart.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    str::FromStr,
};

use anyhow::{Error, Result, ensure};
use sent_webhook::testing::Sample;

/// Each family's bare names. An empty set is the whole family.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Subscription(BTreeMap<String, BTreeSet<String>>);

pub(crate) type Filters = HashMap<String, Vec<String>>;

impl Subscription {
    pub(crate) fn from_api(families: Option<&Vec<String>>, filters: Option<&Filters>) -> Self {
        let mut subscription = Self::default();
        for family in families.into_iter().flatten() {
            match filters
                .and_then(|filters| filters.get(family))
                .filter(|names| !names.is_empty())
            {
                None => subscription.add(family),
                Some(names) => {
                    for name in names {
                        let bare = name.rsplit('.').next().unwrap_or(name);
                        subscription.add(&format!("{family}.{bare}"));
                    }
                }
            }
        }
        subscription
    }

    pub(crate) fn families(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub(crate) fn filters(&self) -> Filters {
        let filtered = self.0.iter().filter(|(_, names)| !names.is_empty());
        filtered
            .map(|(family, names)| (family.clone(), names.iter().cloned().collect()))
            .collect()
    }

    pub(crate) fn add(&mut self, item: &str) {
        if self.includes(item) {
            return;
        }
        let item = item.to_lowercase();
        match item.split_once('.') {
            Some((family, name)) => {
                self.0
                    .entry(family.to_owned())
                    .or_default()
                    .insert(name.to_owned());
            }
            None => self.0.entry(item).or_default().clear(),
        }
    }

    /// Whether it has this event, or all of this family.
    pub(crate) fn includes(&self, item: &str) -> bool {
        let item = item.to_lowercase();
        let (family, name) = item.split_once('.').unwrap_or((&item, ""));
        self.0
            .get(family)
            .is_some_and(|names| names.is_empty() || names.contains(name))
    }

    /// The same, but it is enough to have each known event of a family.
    pub(crate) fn covers(&self, item: &str) -> bool {
        let mut members = Sample::names()
            .filter(|name| name.split('.').next() == Some(item))
            .peekable();
        self.includes(item) || (members.peek().is_some() && members.all(|name| self.includes(name)))
    }

    /// Whole families, and single events.
    pub(crate) fn items(&self) -> Vec<String> {
        let items = self.0.iter().flat_map(|(family, names)| {
            let whole = names.is_empty().then(|| family.clone());
            whole
                .into_iter()
                .chain(names.iter().map(move |name| format!("{family}.{name}")))
        });
        items.collect()
    }

    /// The items that this release has not heard of: typing errors, or new events.
    pub(crate) fn unknown(&self) -> Vec<String> {
        let known = |item: &String| {
            // Sent has published no names for the agent family, so any of them may be right.
            item.split('.').next() == Some("agent")
                || Sample::names().any(|name| name == item || name.split('.').next() == Some(item))
        };
        self.items()
            .into_iter()
            .filter(|item| !known(item))
            .collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Subscription {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut subscription = Self::default();
        for item in text
            .split([',', ' '])
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            let item = item.trim_end_matches(".*");
            let plain = |part: &str| {
                !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            ensure!(
                item.split('.').all(plain),
                "{item:?} is neither a family (contact) nor an event (message.failed)"
            );
            subscription.add(item);
        }
        ensure!(
            !subscription.is_empty(),
            "name at least one family or event"
        );
        Ok(subscription)
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.items().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_family_absorbs_its_events_and_survives_the_api() {
        let text = "Message.Failed, contact.help,contact.* contact.opt_in,,message.read";
        let subscription: Subscription = text.parse().unwrap();
        assert_eq!(
            subscription.to_string(),
            "contact,message.failed,message.read"
        );
        assert!(subscription.includes("contact.opt_out") && !subscription.includes("message"));
        let families = subscription.families();
        let filters = subscription.filters();
        assert_eq!(
            Subscription::from_api(Some(&families), Some(&filters)),
            subscription
        );
        for bad in ["", " , ", "message.", "*"] {
            assert!(bad.parse::<Subscription>().is_err(), "{bad}");
        }
    }
}

//! What becomes of a message, by its recipient.

use sent_webhook::ledger::PhoneNumber;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Delivered,
    Fails,
    Rerouted,
    StaysSent,
    Blocked,
    DeliveredEarly,
    DeliveredInSilence,
    Held,
    FailsOnWhatsApp,
}

struct Special {
    number: &'static str,
    fate: Fate,
    description: &'static str,
}

const SPECIAL: [Special; 8] = [
    Special {
        number: "+15555550101",
        fate: Fate::Fails,
        description: "fails for good",
    },
    Special {
        number: "+15555550102",
        fate: Fate::Rerouted,
        description: "fails on one route, and is delivered on the next",
    },
    Special {
        number: "+15555550103",
        fate: Fate::StaysSent,
        description: "stays at sent",
    },
    Special {
        number: "+15555550104",
        fate: Fate::Blocked,
        description: "is blocked, for the balance",
    },
    Special {
        number: "+15555550105",
        fate: Fate::DeliveredEarly,
        description: "is delivered before the 202 is answered",
    },
    Special {
        number: "+15555550106",
        fate: Fate::DeliveredInSilence,
        description: "is delivered, but no webhook is sent or logged",
    },
    Special {
        number: "+15555550107",
        fate: Fate::Held,
        description: "is held as scheduled for a while, and then delivered",
    },
    Special {
        number: "+15555550108",
        fate: Fate::FailsOnWhatsApp,
        description: "fails on WhatsApp, and is delivered on any other channel",
    },
];

impl Fate {
    pub(crate) fn of(recipient: &PhoneNumber) -> Self {
        let special = SPECIAL
            .iter()
            .find(|special| special.number == recipient.as_str());
        special.map_or(Self::Delivered, |special| special.fate)
    }
}

/// Each special number, and what becomes of a message to it.
pub fn special_numbers() -> impl Iterator<Item = (&'static str, &'static str)> {
    SPECIAL
        .iter()
        .map(|special| (special.number, special.description))
}

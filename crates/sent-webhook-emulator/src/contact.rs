//! What Sent remembers of a contact, and what may therefore be sent to them.

use std::time::{Duration, Instant};

use sent_webhook::event::Channel;

use crate::message::Reason;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

const NO_CONVERSATION: Reason = Reason {
    code: "CONVERSATION_TEMPLATE_REQUIRED",
    text: "A first message must be a template",
};
const WINDOW_CLOSED: Reason = Reason {
    code: "WHATSAPP_TEMPLATE_REQUIRED",
    text: "The contact has not written on WhatsApp in the last 24 hours",
};

#[derive(Clone, Copy, Default)]
pub(crate) struct Contact {
    pub(crate) has_opted_out: bool,
    pub(crate) has_written: bool,
    pub(crate) wrote_on_whatsapp_at: Option<Instant>,
    pub(crate) got_template_at: Option<Instant>,
}

impl Contact {
    /// Why free text cannot be sent on this channel, if it cannot. `None` is automatic routing.
    pub(crate) fn blocks_text_on(self, channel: Option<&Channel>) -> Option<Reason> {
        let is_within = |at: Option<Instant>, time| at.is_some_and(|at| at.elapsed() < time);
        if channel == Some(&Channel::WHATSAPP) {
            return (!is_within(self.wrote_on_whatsapp_at, DAY)).then_some(WINDOW_CLOSED);
        }
        let is_open = self.has_written || is_within(self.got_template_at, 7 * DAY);
        (!is_open).then_some(NO_CONVERSATION)
    }
}

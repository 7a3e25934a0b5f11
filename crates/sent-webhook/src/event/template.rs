use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Channel, TemplateStatus,
    family::{Body, Family, Personal},
    key::{folded, nanoseconds},
};

payload! {
    /// A step in a template's review, which happens per channel. See [`Payload`](super::Payload) for an example.
    pub struct Template(body) {
        /// The template's id.
        pub template_id: String = body.field("template_id").id()?,
        /// Its status.
        pub status: Option<TemplateStatus> = status(body),
        /// Its name.
        pub template_name: Option<String>,
        /// WhatsApp's id for it, which may be empty.
        pub whatsapp_template_id: Option<String>,
        /// Its language, such as `en_US`.
        pub language: Option<String>,
        /// Its category, such as `UTILITY`.
        pub category: Option<String>,
        /// The channel that was reviewed. `None` means the whole template.
        pub channel: Option<Channel>,
        /// The reviewer's reason.
        pub reason: Option<String>,
        /// The keyword action that it answers, if it is an automatic reply.
        pub auto_reply_action: Option<String>,
        /// The account that owns it.
        pub account_id: Option<String>,
    }
    safe to log: template_id, status, channel, language;
}

fn status(body: &Body) -> Option<TemplateStatus> {
    // The status is part of the stored key, so this list must never grow.
    const NAMED: [TemplateStatus; 6] = [
        TemplateStatus::PENDING,
        TemplateStatus::APPROVED,
        TemplateStatus::REJECTED,
        TemplateStatus::PAUSED,
        TemplateStatus::DISABLED,
        TemplateStatus::DELETED,
    ];
    let named = || {
        body.action
            .map(TemplateStatus::from)
            .filter(|status| NAMED.contains(status))
    };
    body.field("status").get().or_else(named)
}

impl Family for Template {
    const NAME: &str = "templates";

    fn personal(&self) -> Personal<'_> {
        Personal::default()
    }

    fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    fn implied_action(&self) -> Option<&str> {
        self.status.as_ref().map(TemplateStatus::as_str)
    }

    fn identity(&self, emitted_at: Option<Timestamp>) -> Option<Value> {
        Some(json!([
            self.template_id,
            folded(self.channel.as_ref()),
            self.language,
            folded(self.status.as_ref()),
            nanoseconds(emitted_at),
        ]))
    }
}

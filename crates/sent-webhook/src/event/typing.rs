//! Decides an event's name and family, and builds its payload.

use std::borrow::Cow;

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::{
    Call, ChannelChange, Contact, Inbound, Link, Media, Message, MessageStatus, Payload, Template,
    TemplateStatus,
    envelope::Envelope,
    fields::{Fields, Name::*},
    members::{Cursor, Json},
};

/// The payload is `None` if the family is known, and the fields that give it meaning are missing.
pub(super) fn name_and_payload(
    envelope: &Envelope,
    emitted_at: Option<Timestamp>,
) -> (String, Option<Payload>) {
    let fields = envelope.fields();
    let given = envelope
        .names()
        .into_iter()
        .find_map(|name| filled(name.text()));
    let stated = filled(envelope.family().text());

    let (prefix, action) = match given.as_deref().map(|name| (name, name.split_once('.'))) {
        Some((_, Some((prefix, action)))) => (Some(prefix), Some(action)),
        Some((bare, None)) => (None, Some(bare)),
        None => (None, None),
    };
    let family = stated.as_deref().or(prefix).map(canonical);

    let payload = match family {
        Some("message") if is_inbound(fields, action) => inbound(fields, emitted_at),
        Some("message") => message(fields, action, emitted_at),
        Some("templates") => template(fields, action),
        Some("contact") => contact(fields, action, emitted_at),
        Some("channel") => channel_change(fields),
        Some("link") => link(fields),
        Some("call") => call(fields),
        _ => Some(Payload::Unknown),
    };
    // A voice callback is no call event, though its type starts with `call.`.
    let is_callback = stated.is_none() && envelope.names()[2].is_present();
    let payload = payload.or(is_callback.then_some(Payload::Unknown));

    let name = match (family, prefix, action) {
        (Some(family), None, Some(action)) => format!("{family}.{action}"),
        (Some(family), _, None) => match payload.as_ref().and_then(implied_action) {
            Some(action) => format!("{family}.{}", action.to_ascii_lowercase()),
            None => family.to_owned(),
        },
        _ => given.map_or_else(|| "unknown".to_owned(), Cow::into_owned),
    };
    (name, payload)
}

/// Sent has spelled families in the singular and the plural, and statuses in either case.
fn canonical(family: &str) -> &str {
    let singular = family.trim_ascii().trim_end_matches(['s', 'S']);
    let known = ["message", "templates", "contact", "channel", "link", "call"];
    let same = |known: &&str| singular.eq_ignore_ascii_case(known.trim_end_matches('s'));
    known.into_iter().find(same).unwrap_or(family)
}

fn filled(word: Option<Cow<'_, str>>) -> Option<Cow<'_, str>> {
    word.filter(|word| !word.is_empty())
}

fn implied_action(payload: &Payload) -> Option<&str> {
    match payload {
        Payload::Message(message) => Some(message.status.as_str()),
        Payload::Inbound(_) => Some("received"),
        Payload::Template(template) => template.status.as_ref().map(TemplateStatus::as_str),
        Payload::Contact(contact) => Some(if contact.opt_out { "opt_out" } else { "opt_in" }),
        Payload::Channel(change) => change.status.as_ref().map(AsRef::as_ref),
        Payload::Link(_) | Payload::Call(_) | Payload::Unknown => None,
    }
}

fn is_inbound(f: &Fields, action: Option<&str>) -> bool {
    let received = |word: &str| word.eq_ignore_ascii_case("received");
    match action {
        Some(action) => received(action),
        None => match f.get(message_status).text() {
            Some(word) => received(&word),
            None => f.get(text).is_present() || f.get(received_at).is_present(),
        },
    }
}

fn message(f: &Fields, action: Option<&str>, emitted_at: Option<Timestamp>) -> Option<Payload> {
    // A name that we do not know need not be a status at all.
    let named = || {
        action
            .map(MessageStatus::from)
            .filter(MessageStatus::is_known)
    };
    Some(Payload::Message(Message {
        message_id: f.get(message_id).id()?,
        status: f.get(message_status).open_set().or_else(named)?,
        channel: f.get(channel).open_set(),
        updated_at: f.get(updated_at).time(),
        account_id: f.get(account_id).string(),
        outbound_number: f.get(outbound_number).string(),
        template_id: f.get(template_id).string(),
        template_name: f.get(template_name).string(),
        agent_id: f.get(agent_id).string(),
        body: f.get(body).string(),
        reason: f.get(reason).string(),
        reason_code: f.get(reason_code).string(),
        schedule_reason: f.get(schedule_reason).string(),
        scheduled_at: f.get(scheduled_at).time(),
        parent_message_id: f.get(parent_message_id).string(),
        emitted_at,
    }))
}

fn inbound(f: &Fields, emitted_at: Option<Timestamp>) -> Option<Payload> {
    Some(Payload::Inbound(Inbound {
        inbound_number: f.get(inbound_number).id().or_else(|| f.get(from).id())?,
        outbound_number: f
            .get(outbound_number)
            .string()
            .or_else(|| f.get(to).string()),
        message_id: f.get(message_id).string(),
        text: f.get(text).string(),
        channel: f.get(channel).open_set(),
        received_at: f.get(received_at).time(),
        updated_at: f.get(updated_at).time(),
        account_id: f.get(account_id).string(),
        media: f.get(media).read(attachments).unwrap_or_default(),
        referral: f.get(referral).parse(),
        provider: f.get(provider).string(),
        emitted_at,
    }))
}

fn attachments(json: Json) -> Option<Vec<Media>> {
    let items: Vec<&RawValue> = serde_json::from_str(json.source).ok()?;
    let attachment = |item: &RawValue| {
        let mut f = Fields::default();
        f.read(&mut Cursor::new(item.get())).map(|()| Media {
            url: f.get(url).string(),
            mime_type: f.get(mime_type).string(),
            size_bytes: f.get(size_bytes).parse(),
            hash_sha256: f.get(hash_sha256).string(),
        })
    };
    Some(items.into_iter().filter_map(attachment).collect())
}

fn template(f: &Fields, action: Option<&str>) -> Option<Payload> {
    let named = || {
        action
            .map(TemplateStatus::from)
            .filter(TemplateStatus::is_known)
    };
    Some(Payload::Template(Template {
        template_id: f.get(template_id).id()?,
        status: f.get(status).open_set().or_else(named),
        template_name: f.get(template_name).string(),
        whatsapp_template_id: f.get(whatsapp_template_id).string(),
        language: f.get(language).string(),
        category: f.get(category).string(),
        channel: f.get(channel).open_set(),
        reason: f.get(reason).string(),
        auto_reply_action: f.get(auto_reply_action).string(),
        account_id: f.get(account_id).string(),
    }))
}

fn contact(f: &Fields, action: Option<&str>, emitted_at: Option<Timestamp>) -> Option<Payload> {
    let named = match action {
        Some(action) if action.eq_ignore_ascii_case("opt_out") => Some(true),
        Some(action) if action.eq_ignore_ascii_case("opt_in") => Some(false),
        _ => None,
    };
    Some(Payload::Contact(Contact {
        opt_out: f.get(opt_out).parse().or(named)?,
        contact_id: f.get(contact_id).string(),
        source: f.get(source).string(),
        from: f.get(from).digits(),
        to: f.get(to).string(),
        text: f.get(text).string(),
        channel: f.get(channel).open_set(),
        message_id: f.get(message_id).string(),
        template_id: f.get(template_id).string(),
        agent_id: f.get(agent_id).string(),
        account_id: f.get(account_id).string(),
        emitted_at,
    }))
}

fn channel_change(f: &Fields) -> Option<Payload> {
    Some(Payload::Channel(ChannelChange {
        channel: f.get(channel).open_set()?,
        status: f.get(status).open_set(),
        country: f.get(country).string(),
        number_type: f.get(number_type).string(),
        sender_value: f.get(sender_value).string(),
        reason: f.get(reason).string(),
        reason_code: f.get(reason_code).string(),
        compliance: f.get(compliance).parse(),
        updated_at: f.get(updated_at).time(),
        account_id: f.get(account_id).string(),
    }))
}

fn link(f: &Fields) -> Option<Payload> {
    Some(Payload::Link(Link {
        record_id: f.get(record_id).id()?,
        link_kind: f.get(link_kind).string(),
        message_id: f.get(message_id).string(),
        channel: f.get(channel).open_set(),
        occurred_at: f.get(occurred_at).time(),
        traffic_class: f.get(traffic_class).string(),
        device: f.get(device).string(),
        browser: f.get(browser).string(),
        access_country: f.get(access_country).string(),
        access_outcome: f.get(access_outcome).string(),
        referrer_host: f.get(referrer_host).string(),
        request_method: f.get(request_method).string(),
        status_code: f.get(status_code).parse(),
        bytes_served: f.get(bytes_served).parse(),
        reference_key: f.get(reference_key).string(),
        customer_id: f.get(customer_id).string(),
        sender_profile_id: f.get(sender_profile_id).string(),
    }))
}

fn call(f: &Fields) -> Option<Payload> {
    Some(Payload::Call(Call {
        call_id: f.get(call_id).id()?,
        number: f.get(number).string(),
        channel: f.get(channel).open_set(),
        mode: f.get(mode).string(),
        agent_id: f.get(agent_id).string(),
        duration_seconds: f.get(duration_seconds).parse(),
        price: f.get(price).parse(),
        reason: f.get(reason).string(),
        recording_id: f.get(recording_id).string(),
        updated_at: f.get(updated_at).time(),
        account_id: f.get(account_id).string(),
    }))
}

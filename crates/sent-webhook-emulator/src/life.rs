//! Takes each message that is sent through its statuses.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use sent_webhook::{
    event::{Channel, MessageStatus},
    internal::REFUSAL_CODE,
    ledger::PhoneNumber,
    testing::Sample,
};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use uuid::Uuid;

use crate::{
    account::{Account, Sent, UnderWay},
    activity::Activity,
    contact::Contact,
    courier::{self, Receipt},
    error::Error,
    fate::Fate,
    message::{Content, Direction, Message, Reason, Step},
};

/// The time from one status to the next.
const STEP: Duration = Duration::from_millis(20);
/// For how long [`Fate::Held`] is held.
const HOLD: Duration = Duration::from_secs(1);
/// How long a 202 waits for [`Fate::DeliveredEarly`], whose receiver may be the one that is sending.
const EARLY_PATIENCE: Duration = Duration::from_secs(3);
/// With more messages than this on their way, a send is refused.
const MAX_LIVES: usize = 25_000;

const OPTED_OUT: Reason = Reason {
    code: REFUSAL_CODE,
    text: "The contact has opted out",
};
const NO_BALANCE: Reason = Reason {
    code: "BUSINESS_003",
    text: "The balance is too low",
};
const REFUSED: Reason = Reason {
    code: "DELIVERY_013",
    text: "The carrier refused the message",
};

/// One message that is to be sent.
pub(crate) struct Order {
    pub(crate) to: PhoneNumber,
    /// `None` for automatic routing.
    pub(crate) channel: Option<Channel>,
    pub(crate) scheduled_at: Option<Timestamp>,
    pub(crate) parent: Option<Uuid>,
}

pub(crate) struct Accepted {
    /// One for each order.
    pub(crate) ids: Vec<Uuid>,
    /// Each ends with the life of a message that is to be delivered before its 202.
    early: Vec<oneshot::Receiver<()>>,
}

impl Accepted {
    pub(crate) async fn early_deliveries(self) {
        let all = async {
            for ended in self.early {
                ended.await.ok();
            }
        };
        timeout(EARLY_PATIENCE, all).await.ok();
    }
}

/// Accepts the messages of one send. It fails if even the quickest receiver is far behind.
pub(crate) fn begin(
    sent: &Arc<Sent>,
    content: Arc<Content>,
    orders: Vec<Order>,
) -> Result<Accepted, Error> {
    sent.update(|account| {
        if account.is_far_behind() || sent.lives() > MAX_LIVES {
            return Err(Error::new("too many events have yet to be delivered"));
        }
        let mut accepted = Accepted {
            ids: Vec::with_capacity(orders.len()),
            early: Vec::new(),
        };

        for order in orders {
            let mut message = queued(order, Arc::clone(&content));
            sent.report(|| Activity::Send {
                message_id: message.id.to_string(),
                to: message.contact.clone(),
                text: content.text.clone(),
                template: content.template(),
                parameters: content.parameters.clone(),
            });
            let mut life = Life::new(sent, account, &message);
            if life.fate == Fate::DeliveredEarly && life.release_at.is_none() {
                let (until_ended, ended) = oneshot::channel();
                life.until_ended = Some(until_ended);
                accepted.early.push(ended);
            }
            message.life = Some(tokio::spawn(life.run()).abort_handle());
            accepted.ids.push(message.id);
            if !content.is_free_text {
                account.update_contact(&message.contact, |contact| {
                    contact.got_template_at = Some(Instant::now());
                });
            }
            if let Some(first) = message.parent.and_then(|id| account.messages.peek_mut(&id)) {
                first.latest_resend = Some(message.id);
            }
            account.messages.insert(message.id, message);
            account.messages_sent += 1;
        }
        Ok(accepted)
    })
}

fn queued(order: Order, content: Arc<Content>) -> Message {
    let channel = order.channel.clone().unwrap_or(Channel::SENT);
    Message {
        id: Uuid::new_v4(),
        direction: Direction::Outbound,
        contact: order.to,
        content,
        pinned_channel: order.channel,
        parent: order.parent,
        latest_resend: None,
        scheduled_at: order.scheduled_at,
        first: Step::now(MessageStatus::QUEUED, channel),
        later: Vec::new(),
        life: None,
    }
}

/// Cancels a message that is held.
pub(crate) fn cancel(sent: &Arc<Sent>, id: Uuid) {
    let event = sent.update(|account| {
        let message = account.messages.peek_mut(&id)?;
        message.end_life();
        let channel = message.current().channel.clone();
        let step = Step::now(MessageStatus::CANCELLED, channel);
        message.later.push(step);
        Some((message.contact.clone(), announce(sent, message)))
    });
    if let Some((contact, event)) = event {
        courier::publish(sent, &contact, &event);
    }
}

/// Reports a message's present status, and returns its event.
fn announce(sent: &Sent, message: &Message) -> Sample {
    let step = message.current();
    sent.report(|| Activity::Status {
        message_id: message.id.to_string(),
        to: message.contact.clone(),
        status: step.status.clone(),
        channel: step.channel.clone(),
        reason_code: step.reason.map(|reason| reason.code),
    });
    message.status_event()
}

struct Life {
    sent: Arc<Sent>,
    id: Uuid,
    to: PhoneNumber,
    fate: Fate,
    pinned_channel: Option<Channel>,
    /// The time that the user has asked for.
    release_at: Option<Timestamp>,
    is_free_text: bool,
    /// As they were when the message was accepted, released or rerouted.
    contact: Contact,
    /// With one, events wait in `withheld` until the message pauses or ends.
    shuffler: Option<fastrand::Rng>,
    withheld: Vec<Sample>,
    /// For the last event that was published.
    receipts: Vec<Receipt>,
    under_way: Option<UnderWay>,
    until_ended: Option<oneshot::Sender<()>>,
}

impl Life {
    fn new(sent: &Arc<Sent>, account: &Account, message: &Message) -> Self {
        let seed = sent.options.seed;
        let seed = seed.map(|seed| seed.rotate_left(32) ^ account.messages_sent);
        Self {
            sent: Arc::clone(sent),
            id: message.id,
            to: message.contact.clone(),
            fate: Fate::of(&message.contact),
            pinned_channel: message.pinned_channel.clone(),
            release_at: message.scheduled_at,
            is_free_text: message.content.is_free_text,
            contact: account.contact(&message.contact),
            shuffler: seed.map(fastrand::Rng::with_seed),
            withheld: Vec::new(),
            receipts: Vec::new(),
            under_way: Some(UnderWay::new(sent)),
            until_ended: None,
        }
    }

    async fn run(mut self) {
        let is_held = self.release_at.is_some() || self.fate == Fate::Held;
        // A message that is held can be cancelled as soon as its 202 is read. Any other lets that go first.
        if !is_held {
            sleep(STEP).await;
        }
        self.change(|_| {});
        if is_held {
            self.hold().await;
        }
        self.travel().await;
        self.publish_withheld();
        if self.until_ended.is_some() {
            for receipt in self.receipts.drain(..) {
                receipt.await.ok();
            }
        }
    }

    async fn hold(&mut self) {
        let release_at = self.release_at.unwrap_or_else(|| Timestamp::now() + HOLD);
        self.change(|message| {
            let channel = message.current().channel.clone();
            let step = Step::now(MessageStatus::SCHEDULED, channel);
            message.scheduled_at = Some(release_at);
            message.later.push(step);
        });
        self.publish_withheld();
        if self.release_at.is_some() {
            self.under_way = None;
        }
        let wait = release_at.duration_since(Timestamp::now());
        sleep(wait.try_into().unwrap_or_default()).await;
        self.under_way = Some(UnderWay::new(&self.sent));
        self.read_contact();
    }

    async fn travel(&mut self) {
        if self.fate == Fate::Rerouted && self.obstacle().is_none() {
            let first = self.route_or(Channel::WHATSAPP);
            self.reach(MessageStatus::ROUTED, &first).await;
            self.fail(MessageStatus::FAILED, first, REFUSED).await;
            self.reach(MessageStatus::QUEUED, &self.route_or(Channel::SENT))
                .await;
            self.read_contact();
        }
        if let Some((status, reason)) = self.obstacle() {
            return self
                .fail(status, self.route_or(Channel::AUTO), reason)
                .await;
        }

        let route = self.route_or(Channel::SMS);
        self.reach(MessageStatus::ROUTED, &route).await;
        self.reach(MessageStatus::SENT, &route).await;
        match self.fate {
            Fate::StaysSent => {}
            Fate::Fails => self.fail(MessageStatus::FAILED, route, REFUSED).await,
            Fate::FailsOnWhatsApp if route == Channel::WHATSAPP => {
                self.fail(MessageStatus::FAILED, route, REFUSED).await;
            }
            _ => {
                self.reach(MessageStatus::DELIVERED, &route).await;
                if matches!(route, Channel::WHATSAPP | Channel::RCS) {
                    self.reach(MessageStatus::READ, &route).await;
                }
            }
        }
    }

    /// What keeps the message from being routed at all.
    fn obstacle(&self) -> Option<(MessageStatus, Reason)> {
        if self.contact.has_opted_out {
            return Some((MessageStatus::FILTERED, OPTED_OUT));
        }
        if self.fate == Fate::Blocked {
            return Some((MessageStatus::BLOCKED, NO_BALANCE));
        }
        let reason = self.contact.blocks_text_on(self.pinned_channel.as_ref())?;
        self.is_free_text
            .then_some((MessageStatus::BLOCKED, reason))
    }

    fn route_or(&self, automatic: Channel) -> Channel {
        self.pinned_channel.clone().unwrap_or(automatic)
    }

    fn read_contact(&mut self) {
        self.contact = self.sent.read(|account| account.contact(&self.to));
    }

    async fn reach(&mut self, status: MessageStatus, channel: &Channel) {
        sleep(STEP).await;
        self.change(|message| message.later.push(Step::now(status, channel.clone())));
    }

    async fn fail(&mut self, status: MessageStatus, channel: Channel, reason: Reason) {
        sleep(STEP).await;
        let step = Step {
            reason: Some(reason),
            ..Step::now(status, channel)
        };
        self.change(|message| message.later.push(step));
    }

    /// Changes the message, and raises the event for its status afterwards.
    fn change(&mut self, change: impl FnOnce(&mut Message)) {
        let event = self.sent.update(|account| {
            let message = account.messages.peek_mut(&self.id)?;
            change(message);
            Some(announce(&self.sent, message))
        });
        if self.fate != Fate::DeliveredInSilence {
            self.withheld.extend(event);
        }
        if self.shuffler.is_none() {
            self.publish_withheld();
        }
    }

    fn publish_withheld(&mut self) {
        if let Some(shuffler) = &mut self.shuffler {
            shuffler.shuffle(&mut self.withheld);
        }
        for event in self.withheld.drain(..) {
            self.receipts = courier::publish(&self.sent, &self.to, &event);
        }
    }
}

use sent_webhook::{Receiver, receiver::PathFilter};
use tower_layer::Layer;

use crate::SentWebhook;

/// Lets only verified, first-time deliveries reach a service. The [crate](crate) has an example.
///
/// Put it outside anything that changes the body, and keep user authentication off its route.
#[derive(Clone, Debug)]
pub struct SentWebhookLayer {
    receiver: Receiver,
    paths: PathFilter,
}

impl SentWebhookLayer {
    /// A layer that verifies every request.
    pub fn new(receiver: Receiver) -> Self {
        Self {
            receiver,
            paths: PathFilter::default(),
        }
    }

    /// Verifies only this path, and passes other requests on unread. Call it again for more paths.
    ///
    /// `{name}` stands for any one segment; [`PathFilter`] has the rules.
    #[must_use]
    pub fn only_path(mut self, pattern: &str) -> Self {
        self.paths = self.paths.only(pattern);
        self
    }

    /// Lets each `only_path` match behind a prefix too, such as the name of a gateway's stage.
    #[must_use]
    pub fn allow_path_prefix(mut self) -> Self {
        self.paths = self.paths.allow_prefix();
        self
    }
}

impl<S> Layer<S> for SentWebhookLayer {
    type Service = SentWebhook<S>;

    fn layer(&self, inner: S) -> Self::Service {
        SentWebhook {
            inner,
            receiver: self.receiver.clone(),
            paths: self.paths.clone(),
        }
    }
}

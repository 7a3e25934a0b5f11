use std::{fmt, sync::Arc};

use bytes::Buf;
use futures_core::{Stream, future::BoxFuture};

use super::{Outcome, Receiver, Reply};
use crate::{Delivery, Headers};

type Store = dyn Fn(Delivery) -> BoxFuture<'static, Outcome> + Send + Sync;

/// The whole receiving side: it verifies a request, hands it to a durable store, and answers.
///
/// `Inbox::endpoint` in `sent-webhook-sqlx` makes one, and the adapters serve it. The store
/// recognises duplicates, so the receiver's own dedupe store is not used.
///
/// ```
/// use sent_webhook::{Outcome, Receiver, Secret, Signer, receiver::Endpoint};
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// let secret = Secret::generate()?;
/// let endpoint = Endpoint::new(Receiver::new(secret.clone()), async |delivery| {
///     println!("storing {} bytes", delivery.body().len());
///     Outcome::Handled
/// });
///
/// let headers = Signer::new(secret).sign("msg_1", b"{}")?;
/// let body = futures_util::stream::iter([std::io::Result::Ok(&b"{}"[..])]);
/// assert_eq!(endpoint.answer("/webhooks/sent", &headers, body).await.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Endpoint {
    receiver: Receiver,
    store: Arc<Store>,
}

impl Endpoint {
    /// `store` says whether it stored the delivery (`Handled`), already had it (`Duplicate`), or
    /// may not have stored it (`Failed`, which is answered with 503).
    pub fn new<F, Fut>(receiver: Receiver, store: F) -> Self
    where
        F: Fn(Delivery) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Outcome> + Send + 'static,
    {
        Self {
            receiver,
            store: Arc::new(move |delivery| Box::pin(store(delivery))),
        }
    }

    /// Answers one request.
    pub async fn answer<D: Buf, E>(
        &self,
        path: &str,
        headers: &(impl Headers + ?Sized),
        body: impl Stream<Item = Result<D, E>>,
    ) -> Reply {
        let mut trace = self.receiver.trace();
        match self.receiver.verify(path, headers, body, &mut trace).await {
            Ok(delivery) => {
                let outcome = (self.store)(delivery.clone()).await;
                trace.reply(Some(&delivery), Reply(outcome))
            }
            Err(rejection) => trace.reply(None, rejection.into()),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.receiver).finish()
    }
}

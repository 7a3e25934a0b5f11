use std::{
    collections::HashMap,
    fmt,
    panic::AssertUnwindSafe,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use futures_core::{Stream, future::BoxFuture};
use futures_util::FutureExt;
use http::{HeaderValue, Response, header::CONTENT_TYPE};

use super::{Answer, Question};
#[cfg(feature = "metrics")]
use crate::receiver::metrics::Meter;
use crate::{
    BoxError, Headers, Outcome, Rejection, RejectionKind, Verifier,
    headers::SignedHeaders,
    phone::{PhoneNumber, scan::mask_long_runs},
    receiver::{BodyLimits, BodyReader, Reply, invalid_json, within},
    verifier::signature_mismatch,
};

type Handler = dyn Fn(Question) -> BoxFuture<'static, Result<Answer, BoxError>> + Send + Sync;

/// Verifies each question, and answers it in time. The [module](super) has an example.
///
/// Nothing is deduplicated: Sent asks again if the first answer is late, and the repeat needs an
/// answer too. So a captured question can be replayed for 5 minutes, and a handler should have no
/// effect that must happen only once. Clones are cheap.
#[derive(Clone)]
pub struct Responder {
    shared: Arc<Shared>,
    deadline: Duration,
}

struct Shared {
    secrets: Secrets,
    bodies: BodyReader,
    fallback: Answer,
    handler: Box<Handler>,
    #[cfg(feature = "metrics")]
    meter: Meter,
}

enum Secrets {
    AnyNumber(Verifier),
    ByNumber(HashMap<PhoneNumber, Vec<Verifier>>),
}

impl Responder {
    /// A responder for one voice number, with that number's secret.
    pub fn new<F, Fut, E>(verifier: impl Into<Verifier>, fallback: Answer, handler: F) -> Self
    where
        F: Fn(Question) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Answer, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::with(
            Secrets::AnyNumber(verifier.into()),
            fallback,
            boxed(handler),
        )
    }

    /// A responder for several numbers at one URL. A question must be signed with the secret of the
    /// number that it names. A number that is listed twice has both secrets.
    pub fn for_numbers<F, Fut, E>(
        numbers: impl IntoIterator<Item = (PhoneNumber, impl Into<Verifier>)>,
        fallback: Answer,
        handler: F,
    ) -> Self
    where
        F: Fn(Question) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Answer, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let mut verifiers = HashMap::<_, Vec<_>>::new();
        for (number, verifier) in numbers {
            verifiers.entry(number).or_default().push(verifier.into());
        }
        Self::with(Secrets::ByNumber(verifiers), fallback, boxed(handler))
    }

    fn with(secrets: Secrets, fallback: Answer, handler: Box<Handler>) -> Self {
        let bodies = BodyReader::new(BodyLimits::default());
        Self {
            shared: Arc::new(Shared {
                #[cfg(feature = "metrics")]
                meter: Meter::for_voice(),
                secrets,
                bodies,
                fallback,
                handler,
            }),
            deadline: Duration::from_secs(2),
        }
    }

    /// How long after a request arrives its handler is cancelled, and the fallback is sent
    /// (default: 2 s). Sent waits 2.5 s, which includes the network.
    ///
    /// A handler can be cancelled only at an `.await`, so move blocking work to another thread.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Answers one request, for an adapter. The response's extensions have an [`Outcome`], which is
    /// `Failed` if the fallback was sent.
    pub async fn answer<D: Buf, E>(
        &self,
        headers: &(impl Headers + ?Sized),
        body: impl Stream<Item = Result<D, E>>,
    ) -> Response<Bytes> {
        let arrived = Instant::now();
        let question = match self.verify(headers, body).await {
            Ok(question) => question,
            Err(rejection) => {
                tracing::warn!(
                    outcome = rejection.kind().code(),
                    "refused a voice question: {rejection}"
                );
                #[cfg(feature = "metrics")]
                self.shared.meter.count_question(rejection.kind().code());
                return Reply::from(rejection).into_response();
            }
        };
        let name = question.name().to_owned();
        let call_id = question.call_id().to_owned();
        let handled =
            AssertUnwindSafe(async { (self.shared.handler)(question).await }).catch_unwind();
        let handled =
            handled.map(|handled| handled.unwrap_or_else(|_| Err("the handler panicked".into())));
        let (answer, outcome) = match within(
            self.deadline.saturating_sub(arrived.elapsed()),
            Box::pin(handled),
        )
        .await
        {
            Ok(answer) => {
                tracing::info!(question = name, call_id, "answered a voice question");
                (answer, Outcome::Handled)
            }
            Err(error) => {
                tracing::error!(
                    question = name,
                    call_id,
                    error = mask_long_runs(&error.to_string()),
                    "sent the fallback answer"
                );
                (self.shared.fallback.clone(), Outcome::Failed)
            }
        };
        #[cfg(feature = "metrics")]
        self.shared.meter.count_question(outcome.code());
        let mut response = Response::new(Bytes::from(answer.as_json().to_string()));
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.extensions_mut().insert(outcome);
        response
    }

    async fn verify<D: Buf, E>(
        &self,
        headers: &(impl Headers + ?Sized),
        body: impl Stream<Item = Result<D, E>>,
    ) -> Result<Question, Rejection> {
        let signed = SignedHeaders::read(headers)?;
        let bodies = &self.shared.bodies;
        bodies.check_declared_length(signed.declared_length())?;
        let (body, _reservation) = bodies.read(signed.declared_length(), body).await?;
        let question = || Question::from_bytes(body.clone());
        let verifiers = match &self.shared.secrets {
            Secrets::AnyNumber(verifier) => slice::from_ref(verifier),
            Secrets::ByNumber(verifiers) => {
                let number = question()
                    .ok()
                    .and_then(|question| PhoneNumber::from_payload(question.number()));
                number
                    .and_then(|number| verifiers.get(&number))
                    .map_or(&[][..], Vec::as_slice)
            }
        };
        // An unknown number is answered as a wrong secret is, so that strangers cannot list ours.
        let mut checks = verifiers
            .iter()
            .map(|verifier| verifier.check(&signed, &body));
        let is_mismatch =
            |rejection: &Rejection| rejection.kind() == RejectionKind::SignatureMismatch;
        let matched = checks.find(|check| !check.as_ref().is_err_and(is_mismatch));
        matched.ok_or_else(signature_mismatch)??;
        question().map_err(|error| invalid_json(&error))
    }
}

fn boxed<Fut, E>(handler: impl Fn(Question) -> Fut + Send + Sync + 'static) -> Box<Handler>
where
    Fut: Future<Output = Result<Answer, E>> + Send + 'static,
    E: Into<BoxError> + 'static,
{
    Box::new(move |question| Box::pin(handler(question).map(|answer| answer.map_err(Into::into))))
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder")
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_handlers_error_loses_its_phone_numbers_and_nothing_else() {
        assert_eq!(
            super::mask_long_runs("503 for /customers/%2B15555550142, or (555) 555-0142: 2 tries"),
            "503 for /customers/%2B###########, or (###) ###-####: 2 tries"
        );
    }
}

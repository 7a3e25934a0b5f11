//! One suite, run over real sockets against every adapter.

mod bodies;
mod budget;
mod claims;
mod gate;
mod headers;
mod routing;
mod server;
mod stacks;
mod tenants;

/// Runs each `async fn(Stack)` that it is given on every stack.
macro_rules! on_every_stack {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            use crate::server::Stack;

            #[tokio::test]
            async fn axum() {
                super::$test(Stack::Axum).await;
            }

            #[tokio::test]
            async fn actix() {
                super::$test(Stack::Actix).await;
            }

            #[tokio::test]
            async fn hyper() {
                super::$test(Stack::Hyper).await;
            }
        })*
    };
}
use on_every_stack;

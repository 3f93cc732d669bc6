//! Middleware, and tower services as handlers.

use leveret::handler::{self, Middleware, Next};
use leveret::{Json, Message, Outcome, State, async_trait};
use tower::ServiceBuilder;

use super::*;

in_memory!(
    layers_wrap_each_attempt_and_the_first_is_outermost,
    a_layer_sees_a_bad_body_and_a_panic_as_failures,
    a_layer_can_answer_in_the_handlers_place,
    a_tower_service_keeps_its_limit_and_its_timeout,
);

pub(super) type Steps = Notes<String>;

/// Notes when it is entered and left, and whether all went well.
pub(super) struct Noting(pub(super) &'static str, pub(super) Steps);

#[async_trait]
impl Middleware for Noting {
    async fn call(&self, call: handler::Call, next: Next<'_>) -> Outcome {
        self.1.push(format!("<{}", self.0));
        let outcome = next.run(call).await;
        self.1.push(format!("{}{}>", self.0, if outcome.is_success() { "" } else { "!" }));
        outcome
    }
}

async fn layers_wrap_each_attempt_and_the_first_is_outermost(lab: &Lab) {
    let (queue, steps) = (lab.filled(1).await, Steps::new());
    let noted = steps.clone();
    let builder = lab
        .container(&queue)
        .middleware(Noting("a", steps.clone()))
        .middleware(Noting("b", steps.clone()))
        .post_process(move |message| {
            noted.push("post".into());
            Ok(Some(message))
        });
    let handler = async |message: Message, State(steps): State<Steps>| {
        steps.push("handler".into());
        if message.attempt() == 1 { Err("again") } else { Ok(()) }
    };
    let _container = builder.state(steps.clone()).start(handler).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(steps.all().join(" "), "post <a <b handler b!> a!> <a <b handler b> a>");
}

async fn a_layer_sees_a_bad_body_and_a_panic_as_failures(lab: &Lab) {
    let (queue, steps) = (lab.filled(0).await, Steps::new());
    lab.fill(&queue, [1000, 0, 1]).await;
    let builder = lab.container(&queue).retry(Retry::attempts(1));
    let handler = async |Json(number): Json<u8>| assert_ne!(number, 0);
    let _container = builder.middleware(Noting("a", steps.clone())).start(handler).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(steps.all().join(" "), "<a a!> <a a!> <a a>");
}

struct SkipOdd;

#[async_trait]
impl Middleware for SkipOdd {
    async fn call(&self, call: handler::Call, next: Next<'_>) -> Outcome {
        if number(call.message().body()) % 2 == 1 { Outcome::Ack } else { next.run(call).await }
    }
}

async fn a_layer_can_answer_in_the_handlers_place(lab: &Lab) {
    let (queue, calls) = (lab.filled(4).await, Recorder::default());
    let builder = lab.container(&queue).middleware(SkipOdd);
    let _container = builder.start(calls.taking(ms(0))).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(calls.numbers(), [0, 2]);
}

async fn a_tower_service_keeps_its_limit_and_its_timeout(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let recorder = calls.clone();
    let layers = ServiceBuilder::new().concurrency_limit(2).timeout(secs(5));
    let service = layers.service_fn(move |message: Message| {
        let running = recorder.begin(&message);
        async move {
            sleep(secs(if running.call().number == 3 { 60 } else { 1 })).await;
            running.succeed();
            Ok::<_, std::io::Error>(())
        }
    });
    let builder = lab.container(&queue).concurrency(8);
    let _container = builder.start(handler::service(service)).await.unwrap();
    let copy = &lab.parked(&queue, 1).await[0];
    assert_eq!((number(&copy.body), reason(copy)), (3, "request timed out"));
    assert_eq!((calls.succeeded(), calls.take_peak()), (9, 2));
}

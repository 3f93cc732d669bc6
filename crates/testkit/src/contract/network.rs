//! Faults of the network, for a backend that speaks TCP. These need the real clock.

use std::time::Duration;

use futures_util::join;
use leveret_core::backend::{Connection, ErrorKind, Settlement};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::Fixture;
use super::fixture::{assert_refused, eventually, numbered, unique_name};
use super::lifecycle::half_done;
use super::relay::Relay;

/// Runs `scenario` on a connection through a relay, and then expects its socket to be closed and
/// its tasks to end.
async fn leaves_nothing(
    fixture: &Fixture<'_>,
    scenario: impl AsyncFnOnce(Box<dyn Connection>, &Relay, &str),
) {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let queue = fixture.queue(2).await;
    let before = tasks();
    let mut relay = Relay::start(fixture.endpoint);
    relay.endpoint.heartbeat = 3;
    let connection = fixture.backend.connect(&relay.endpoint).await.unwrap();
    scenario(connection, &relay, &queue).await;
    relay.expect_hang_up().await;
    eventually("tasks left over", 0, async || tasks().saturating_sub(before)).await;
}

/// Expects everything under way during `fault` to fail as a lost connection.
async fn check_loss(connection: &dyn Connection, relay: &Relay, queue: &str, fault: impl FnOnce()) {
    let (consuming, mut reader) = half_done(connection, queue).await;
    let (calling, publishing) = join!(connection.open_channel(), connection.open_channel());
    let (calling, publishing, batch) =
        (calling.unwrap(), publishing.unwrap(), numbered(queue, [3]));
    publishing.publish(&batch).await.unwrap();
    relay.silence();
    let lost = |outcome| {
        assert!(!connection.is_open(), "the connection must be the first to show the loss");
        assert_refused(outcome, ErrorKind::Connection, &[]);
    };
    join!(
        async { lost(Err(reader.closed().await)) },
        async { lost(calling.inspect_queue(queue).await.map(drop)) },
        async { lost(publishing.publish(&batch).await) },
        async { lost(connection.open_channel().await.map(drop)) },
        async { fault() },
    );
    lost(consuming.settle(Settlement::Ack(2)));
    lost(consuming.close().await);
    assert!(!consuming.is_open());
}

/// A cut socket fails all that is under way.
pub async fn a_cut_connection_fails_every_call(fixture: &Fixture<'_>) {
    leaves_nothing(fixture, async |connection, relay, queue| {
        check_loss(&*connection, relay, queue, || relay.cut()).await;
    })
    .await;
}

/// So does a broker whose heartbeats stop.
pub async fn a_silent_broker_fails_every_call(fixture: &Fixture<'_>) {
    leaves_nothing(fixture, async |connection, relay, queue| {
        check_loss(&*connection, relay, queue, || ()).await;
    })
    .await;
}

/// A connection that is dropped does not wait for a silent broker for ever.
pub async fn a_silent_broker_does_not_hold_a_dropped_connection(fixture: &Fixture<'_>) {
    leaves_nothing(fixture, async |connection, relay, queue| {
        let _held = half_done(&*connection, queue).await;
        relay.silence();
    })
    .await;
}

/// Nor does one whose close was given up.
pub async fn a_silent_broker_does_not_hold_an_abandoned_close(fixture: &Fixture<'_>) {
    leaves_nothing(fixture, async |connection, relay, _| {
        relay.silence();
        let closed = timeout(Duration::from_millis(100), connection.close()).await;
        assert!(!matches!(closed, Ok(Ok(()))), "the broker cannot have agreed");
    })
    .await;
}

/// Nor does a handshake that was given up.
pub async fn a_silent_broker_does_not_hold_an_abandoned_handshake(fixture: &Fixture<'_>) {
    let relay = Relay::start(fixture.endpoint);
    relay.silence();
    tokio::select! {
        _ = fixture.backend.connect(&relay.endpoint) => panic!("the broker cannot have answered"),
        () = relay.expect_client() => {}
    }
    relay.expect_hang_up().await;
}

/// A port where nothing listens is a failure of the connection, not of the login.
pub async fn a_closed_port_fails_the_connection(fixture: &Fixture<'_>) {
    // The relay stops listening after one client, whose socket keeps others off the port.
    let relay = Relay::start(fixture.endpoint);
    let _first = fixture.backend.connect(&relay.endpoint).await.unwrap();
    let refusal = fixture.backend.connect(&relay.endpoint).await;
    assert_refused(refusal, ErrorKind::Connection, &["refused"]);
}

/// A virtual host that does not exist is a refused login.
pub async fn an_unknown_vhost_fails_the_login(fixture: &Fixture<'_>) {
    let mut endpoint = fixture.endpoint.clone();
    endpoint.vhost = unique_name();
    let refusal = fixture.backend.connect(&endpoint).await;
    assert_refused(refusal, ErrorKind::Login, &["530", &endpoint.vhost]);
}

//! The contract suite: what leveret relies on in a [`Backend`](leveret_core::backend::Backend)
//! and in the broker behind it.
//!
//! [`backend_contract!`](crate::backend_contract) makes a test of every check, and
//! [`network_contract!`](crate::network_contract) adds those for a backend that speaks TCP. Both
//! take an expression that gives a backend and an endpoint. It is evaluated inside each test and
//! may await. Attributes before it go on each test, and options after it go to `#[tokio::test]`.
//!
//! ```no_run
//! # use leveret_core::backend::{Backend, Connection, Endpoint, Result, async_trait};
//! # struct MyBackend;
//! # #[async_trait]
//! # impl Backend for MyBackend {
//! #     fn name(&self) -> &'static str { "mine" }
//! #     async fn connect(&self, _: &Endpoint) -> Result<Box<dyn Connection>> { unreachable!() }
//! # }
//! use leveret_testkit::contract::endpoint_from_env;
//!
//! leveret_testkit::backend_contract!(
//!     #[ignore = "needs RabbitMQ"]
//!     (MyBackend, endpoint_from_env()),
//!     flavor = "multi_thread"
//! );
//! ```
//!
//! Checks can run side by side on a shared broker. They delete their queues, and leave a few
//! transient exchanges named `leveret.contract.*`. Apart from the network checks, they also run
//! on tokio's paused clock.

mod consumers;
mod dead_letters;
mod fixture;
mod lifecycle;
mod messages;
mod network;
mod publishing;
mod relay;
mod settling;
mod topology;

#[doc(hidden)]
pub use consumers::*;
#[doc(hidden)]
pub use dead_letters::*;
#[doc(hidden)]
pub use fixture::{Fixture, run};
use leveret_core::backend::Endpoint;
#[doc(hidden)]
pub use lifecycle::*;
#[doc(hidden)]
pub use messages::*;
#[doc(hidden)]
pub use network::*;
#[doc(hidden)]
pub use publishing::*;
#[doc(hidden)]
pub use settling::*;
#[doc(hidden)]
pub use topology::*;

/// The broker that the environment variable `LEVERET_TEST_URL` names.
///
/// # Panics
///
/// If it is unset, or is not an AMQP URL.
pub fn endpoint_from_env() -> Endpoint {
    let url = std::env::var("LEVERET_TEST_URL");
    let url = url.unwrap_or_else(|_| panic!("set LEVERET_TEST_URL to the URL of a RabbitMQ"));
    url.parse().expect("LEVERET_TEST_URL must be an AMQP URL")
}

/// Makes a `#[tokio::test]` of each check that every backend must pass. See [`contract`](self).
#[macro_export]
macro_rules! backend_contract {
    ($($input:tt)+) => {
        $crate::contract_tests! {
            [] [$($input)+]
            every_property_round_trips
            a_bare_message_stays_bare
            every_header_type_round_trips
            binary_text_keeps_its_bytes
            bodies_of_any_size_round_trip
            a_direct_exchange_routes_on_equal_keys
            a_topic_exchange_routes_on_patterns
            a_fanout_exchange_routes_to_all
            a_batch_is_confirmed_in_order
            an_unroutable_publish_leaves_the_channel_usable
            a_nacked_publish_leaves_the_channel_usable
            a_missing_exchange_ends_the_channel
            a_commit_applies_publishes_and_settlements
            confirms_exclude_transactions
            tags_count_from_one_per_channel
            prefetch_is_per_subscription_and_fixed
            a_cumulative_ack_covers_the_channel
            a_wrong_tag_ends_only_its_channel
            work_behind_a_wrong_tag_is_harmless
            a_requeued_message_keeps_its_place
            close_flushes_acks_and_requeues_the_rest
            close_flushes_a_cumulative_ack_to_a_quorum_queue
            cancel_flushes_single_acks_to_a_quorum_queue
            settle_works_from_any_thread_during_a_call
            a_late_settlement_never_reaches_a_newer_channel
            a_reject_dead_letters
            a_queue_ttl_dead_letters
            a_quorum_queue_enforces_its_delivery_limit
            a_quorum_queue_takes_the_largest_delivery_limit
            our_cancel_follows_every_delivery
            a_broker_cancel_leaves_the_channel_open
            close_ends_subscriptions
            a_second_subscription_takes_over_in_order
            a_refused_subscription_ends_the_others
            deliveries_behind_a_refusal_are_harmless
            an_exclusive_consumer_is_alone
            a_standby_consumer_waits_its_turn
            a_queue_reports_its_counts
            the_broker_names_a_nameless_queue
            a_missing_name_ends_the_channel
            a_different_declaration_is_refused
            an_exclusive_queue_belongs_to_its_connection
            an_auto_delete_queue_ends_with_its_last_consumer
            an_invalid_declaration_creates_nothing
            an_invalid_declaration_reveals_a_temporary_queue
            channels_open_concurrently
            a_dropped_call_harms_only_its_channel
            dropping_a_channel_closes_it
            dropping_a_connection_closes_it
            dropping_needs_no_runtime
            closing_a_connection_ends_its_channels
        }
    };
}

/// Makes a `#[tokio::test]` of each check for a backend that speaks TCP. They reach the broker
/// through a relay on loopback, and some wait for missed heartbeats. See [`contract`](self).
#[macro_export]
macro_rules! network_contract {
    ($($input:tt)+) => {
        $crate::contract_tests! {
            [] [$($input)+]
            a_cut_connection_fails_every_call
            a_silent_broker_fails_every_call
            a_silent_broker_does_not_hold_a_dropped_connection
            a_silent_broker_does_not_hold_an_abandoned_close
            a_silent_broker_does_not_hold_an_abandoned_handshake
            a_closed_port_fails_the_connection
            an_unknown_vhost_fails_the_login
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! contract_tests {
    // Attributes are taken one by one, since an expression may also begin with one.
    ([$($attributes:tt)*] [#[$attribute:meta] $($input:tt)+] $($check:ident)+) => {
        $crate::contract_tests! { [$($attributes)* #[$attribute]] [$($input)+] $($check)+ }
    };
    ($attributes:tt $input:tt $($check:ident)+) => {
        $($crate::contract_tests! { @test $attributes $input = $check })+
    };
    (@test [$($attributes:tt)*] [$setup:expr $(, $($option:tt)*)?] = $check:ident) => {
        #[::tokio::test($($($option)*)?)]
        $($attributes)*
        async fn $check() {
            let (backend, endpoint) = $setup;
            $crate::contract::run(&backend, &endpoint, $crate::contract::$check).await;
        }
    };
}

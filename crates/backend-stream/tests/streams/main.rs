//! Streams under a container. What every way of reading must do is written once, and runs on
//! RabbitMQ and on the in-memory broker alike.

mod batches;
mod continuity;
mod faults;
mod groups;
mod kill;
mod native;
mod reading;
mod secure;
mod site;
mod spring;

/// Makes a test of each scenario for each of the given ways to read.
macro_rules! on_each {
    ($ways:tt: $($scenario:ident),+ $(,)?) => { $($crate::on_each!(@ $scenario $ways);)+ };
    (@ $scenario:ident [$($way:ident),+]) => {
        mod $scenario {
            $($crate::on_each!(@ $scenario $way);)+
        }
    };
    (@ $scenario:ident memory) => {
        #[tokio::test(flavor = "multi_thread")]
        async fn memory() {
            super::$scenario($crate::site::Site::memory()).await;
        }
    };
    (@ $scenario:ident $way:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs RabbitMQ; run cargo xtask ci"]
        async fn $way() {
            super::$scenario($crate::site::Site::$way()).await;
        }
    };
}
use on_each;

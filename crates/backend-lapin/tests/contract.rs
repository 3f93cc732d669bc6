//! The contract suite, and what is particular to lapin, on a real broker.

use leveret_lapin::Lapin;
use leveret_testkit::contract::endpoint_from_env;

leveret_testkit::backend_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Lapin::new(), endpoint_from_env()),
    flavor = "multi_thread",
    worker_threads = 2
);

leveret_testkit::network_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Lapin::new(), endpoint_from_env())
);

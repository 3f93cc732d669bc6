//! The contract suite, and what is particular to amqprs, on a real broker.

use leveret_amqprs::Amqprs;
use leveret_testkit::contract::endpoint_from_env;

leveret_testkit::backend_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Amqprs::new(), endpoint_from_env()),
    flavor = "multi_thread",
    worker_threads = 2
);

leveret_testkit::network_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Amqprs::new(), endpoint_from_env())
);

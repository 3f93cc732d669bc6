use fastrand::Rng;
use leveret_core::backend::Settlement::{Ack, AckUpTo, HandBack, Reject, Requeue};
use leveret_core::backend::Tx;
use tokio::time::sleep;

use super::*;

fn any_broker(random: &mut Rng) -> MemoryBroker {
    let version = random.choice([Version::V3_10, Version::V4_2, Version::V4_3]).unwrap();
    let mut queue = if random.bool() { Queue::quorum("q") } else { Queue::durable("q") };
    let arguments = [
        ("x-single-active-consumer", true.into()),
        ("x-max-length", 6.into()),
        ("x-message-ttl", 40.into()),
    ];
    queue
        .arguments
        .extend(arguments.into_iter().filter(|_| random.bool()).map(|(k, v)| (k.into(), v)));
    let rabbit = broker_of(version, dying_into(queue, "dead"));
    rabbit.declare(dying_into(Queue::durable("dead"), "q").argument("x-max-length", 3));
    rabbit.set_ack_timeout(60 * MS);
    rabbit
}

/// One random step of a client, which may well be wrong.
async fn act(random: &mut Rng, client: &Client, reader: &mut Reader, held: &mut Vec<u64>) {
    let mut out = Vec::new();
    let _ = reader.0.poll_deliveries(&mut Context::from_waker(Waker::noop()), &mut out);
    held.extend(out.iter().map(|delivery| delivery.tag()));
    let _ = match random.u8(..20) {
        0 => client.cancel("tag").await,
        1 => client.transact(Tx::Select).await,
        2 => client.transact(Tx::Select).await.and(client.transact(Tx::Commit).await),
        _ if held.is_empty() => Ok(()),
        _ => {
            let settlement = random.choice([Ack, AckUpTo, HandBack, Requeue, Reject]).unwrap();
            client.settle(settlement(held.swap_remove(random.usize(..held.len()))))
        }
    };
}

#[tokio::test(start_paused = true)]
async fn every_message_is_accounted_for_whatever_happens() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let rabbit = any_broker(random);
        let (mut ids, mut clients) = (Vec::new(), Vec::new());
        for _ in 0..200 {
            match random.u8(..40) {
                0 => rabbit.restart(),
                1 => rabbit.close_channels(),
                2 => rabbit.cancel_consumers("q"),
                3 => rabbit.set_latency(random.u32(..4) * MS),
                4..8 => sleep(random.u32(..30) * MS).await,
                8..12 => clients.push((Client::consuming(&rabbit, random.u16(1..5)).await, vec![])),
                12..22 => ids.push(rabbit.publish(message("a"))),
                _ => {
                    clients.retain(|((client, _), _)| client.is_open());
                    if let Some(((client, reader), held)) = random.choice(&mut clients) {
                        act(random, client, reader, held).await;
                    }
                }
            }
        }
        rabbit.cut_connections();
        let queue = rabbit.queue("q");
        assert_eq!((queue.unacked, queue.consumers.len()), (0, 0), "seed {seed}");
        let undecided = ids.iter().filter(|id| rabbit.fate_now(**id).is_none()).count();
        let never_died = |message: &&Publication| message.headers.is_empty();
        assert_eq!(
            undecided,
            rabbit.messages("q").iter().filter(never_died).count(),
            "seed {seed}"
        );
    }
}

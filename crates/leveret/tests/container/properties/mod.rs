//! What holds in every run, over random outcomes, timings, layouts, resizes, pauses and faults.
//!
//! `LEVERET_TEST_SEEDS=5000..9000` runs other seeds.

mod scenario;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use leveret::amqp::Queue;
use leveret::testkit::{Fate, MemoryBroker, MessageId};
use leveret::{Ack, Container, ContainerBuilder, Failure, Layout, Message, Retry, State};
use scenario::{Ending, Scenario};

use crate::harness::*;

#[test]
fn without_faults_each_message_succeeds_once_or_is_parked() {
    for_each_seed(false, async |run| {
        run.disturb().await;
        run.drain().await;
        run.container.stop().await.unwrap();
        run.assert_no_work_was_repeated();
    });
}

#[test]
fn with_faults_nothing_is_lost() {
    for_each_seed(true, async |run| {
        run.disturb().await;
        run.drain().await;
    });
}

#[test]
fn a_stop_keeps_the_ack_of_all_finished_work() {
    for_each_seed(false, async |run| {
        run.container.run_until(run.disturb_partway()).await.unwrap();
        for call in run.calls.all().iter().filter(|call| call.succeeded) {
            assert_eq!(run.fate(call.number), Some(Fate::Acked), "{call:?}");
        }
        assert_eq!(run.lab.connections(), 0);
    });
}

#[test]
fn a_stop_ends_in_time_whatever_has_gone_wrong() {
    for_each_seed(true, async |run| {
        run.disturb_partway().await;
        let (began, calls) = (Instant::now(), run.calls.count());
        run.container.stop().await.ok();
        assert!(began.elapsed() <= secs(25), "{:?}", began.elapsed());
        sleep(secs(60)).await;
        assert_eq!((run.calls.count(), run.calls.running()), (calls, 0));
        for queue in run.queues.iter().map(|name| run.lab.memory().queue(name)) {
            assert_eq!((queue.consumers.len(), queue.unacked), (0, 0));
        }
    });
}

/// Does `play` in each scenario, and then checks what must always hold.
fn for_each_seed(with_faults: bool, play: impl AsyncFn(&Run) + Copy) {
    let seeds = std::env::var("LEVERET_TEST_SEEDS").unwrap_or("0..150".into());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let scenario = Arc::new(Scenario::new(seed, with_faults));
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let checked = async {
            let lab = Lab::with_memory(MemoryBroker::with_version(scenario.version));
            run(lab, async |lab: &Lab| {
                let run = Run::start(lab, scenario.clone()).await;
                play(&run).await;
                run.assert_nothing_is_lost();
                run.assert_order();
                assert!(run.calls.take_peak() <= scenario.most_handlers());
            })
            .await;
        };
        let passed = catch_unwind(AssertUnwindSafe(|| runtime.block_on(checked))).is_ok();
        assert!(passed, "in {scenario:?}");
    }
}

struct Run<'a> {
    lab: &'a Lab,
    scenario: Arc<Scenario>,
    queues: Vec<String>,
    /// By number. Message `n` is in queue `n` modulo the number of queues.
    ids: Vec<MessageId>,
    calls: Recorder,
    container: Container,
}

#[derive(Clone)]
struct Shared {
    scenario: Arc<Scenario>,
    calls: Recorder,
    memory: MemoryBroker,
    ids: Arc<[MessageId]>,
}

async fn handle(message: Message, State(shared): State<Shared>) -> Result<(), Failure> {
    let running = shared.calls.begin(&message);
    let Call { number, attempt, .. } = running.call();
    let (time, ending) = shared.scenario.attempt(number, attempt);
    if !time.is_zero() {
        sleep(time).await;
    }
    if shared.memory.fate_now(shared.ids[number]) == Some(Fate::Acked) {
        // Unless an earlier call succeeded, the ack came too soon and the final check fails.
        return Ok(());
    }
    match ending {
        Ending::Success => running.succeed(),
        Ending::Error => return Err("no luck".into()),
        Ending::Permanent => return Err(Failure::permanent("hopeless")),
        // Past the panic hook, which would print it.
        Ending::Panic => resume_unwind(Box::new("a bug")),
    }
    Ok(())
}

async fn handle_manually(message: Message, shared: State<Shared>, ack: Ack) -> Result<(), Failure> {
    handle(message, shared).await.map(|()| ack.ack())
}

impl<'a> Run<'a> {
    async fn start(lab: &'a Lab, scenario: Arc<Scenario>) -> Self {
        let (memory, calls) = (lab.memory().clone(), Recorder::default());
        let mut queues = Vec::new();
        for _ in 0..scenario.queues {
            queues.push(
                lab.queue(if scenario.quorum { Queue::quorum } else { Queue::durable }).await,
            );
        }
        let publish = |n: usize| memory.publish(numbered(&queues[n % scenario.queues], n));
        let ids = Vec::from_iter((0..scenario.messages).map(publish));
        lab.delay(scenario.round_trip);
        let mut builder =
            (queues.iter().fold(Container::builder(&lab.broker), ContainerBuilder::queue))
                .layout(scenario.layout)
                .concurrency(scenario.concurrency)
                .prefetch(scenario.prefetch)
                .retry(Retry::default().backoff(ms(20)))
                .state(Shared {
                    scenario: scenario.clone(),
                    calls: calls.clone(),
                    memory,
                    ids: ids[..].into(),
                });
        if let Some(keys) = scenario.keys {
            let lines = keys * scenario.queues;
            builder = builder.order_by(move |message| number(message.body()) % lines);
        }
        let started = match scenario.manual {
            true => builder.start(handle_manually).await,
            false => builder.start(handle).await,
        };
        Self { lab, scenario, queues, ids, calls, container: started.unwrap() }
    }

    async fn disturb(&self) {
        for (wait, step) in &self.scenario.steps {
            sleep(*wait).await;
            step.take(&self.container, self.lab.memory(), &self.queues[0]).await;
        }
    }

    /// Breaks off at some moment, perhaps in a pause or an outage.
    async fn disturb_partway(&self) {
        let waits: Duration = self.scenario.steps.iter().map(|(wait, _)| *wait).sum();
        let share = fastrand::Rng::with_seed(!self.scenario.seed).f64() * 1.5;
        let for_ever = async { (self.disturb().await, std::future::pending::<()>().await) };
        tokio::time::timeout(waits.mul_f64(share), for_ever).await.ok();
    }

    /// Not so patient that the broker's ack timeout could mend a stall.
    async fn drain(&self) {
        for queue in &self.queues {
            self.lab.memory().with_patience(secs(15 * 60)).drained(queue).await;
        }
    }

    fn fate(&self, number: usize) -> Option<Fate> {
        self.lab.memory().fate_now(self.ids[number])
    }

    fn assert_nothing_is_lost(&self) {
        let memory = self.lab.memory();
        let parked =
            self.queues.iter().flat_map(|queue| memory.messages(&format!("{queue}.parked")));
        let parked = numbers(&Vec::from_iter(parked));
        for number in 0..self.ids.len() {
            let (calls, fate) = (self.calls.of(number), self.fate(number));
            let is_deserved = match &fate {
                None => true,
                Some(Fate::Acked) => calls.iter().any(|call| call.succeeded),
                Some(Fate::Parked { .. }) => {
                    parked.contains(&number) && calls.iter().any(|call| !call.succeeded)
                }
                Some(_) => false,
            };
            assert!(is_deserved, "message {number} is {fate:?} after {calls:?}");
        }
    }

    fn assert_no_work_was_repeated(&self) {
        assert_eq!(
            self.calls.all().iter().filter(|call| call.succeeded).count(),
            self.calls.succeeded()
        );
        for queue in &self.queues {
            let mut parked = numbers(&self.lab.memory().messages(&format!("{queue}.parked")));
            parked.sort_unstable();
            assert!(parked.is_sorted_by(|a, b| a < b), "{parked:?}");
        }
    }

    /// In each line that promises order, calls do not overlap and none skips a message. Only a
    /// redelivery may go back.
    fn assert_order(&self) {
        let Scenario { queues, keys, layout, quorum, .. } = *self.scenario;
        let channels = if layout == Layout::Direct { queues } else { 1 };
        let is_serial = self.scenario.most_handlers() == channels;
        let Some(lines) = keys.or(is_serial.then_some(1)).map(|keys| keys * queues) else { return };
        // For each line: the last call, and the first message that has had none.
        let mut seen = Vec::from_iter((0..lines).map(|line| (None::<Call>, line)));
        let mut given_up = HashSet::new();
        for call in self.calls.all() {
            // A message on its way to the parking queue has left its line.
            if given_up.contains(&call.number) {
                continue;
            }
            let (_, ending) = self.scenario.attempt(call.number, call.attempt);
            if ending == Ending::Permanent || ending != Ending::Success && call.attempt == 3 {
                given_up.insert(call.number);
            }
            let (before, next) = &mut seen[call.number % lines];
            let follows = before.as_ref().is_none_or(|before| {
                before.ended.is_some_and(|ended| ended <= call.began)
                    && (before.number <= call.number || call.redelivered)
            });
            // A quorum queue puts a returned message behind those that were returned before.
            let skips = call.number > *next && !(quorum && call.redelivered);
            assert!(follows && !skips, "{before:?}, then {call:?}");
            *next = (call.number + lines).max(*next);
            *before = Some(call);
        }
    }
}

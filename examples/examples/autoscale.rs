//! Sends a burst and then a trickle through a container, and shows it scaling up and back down.
//!
//! It needs no broker. With `AMQP_URL` set it uses that one, through the client that the first
//! argument names: `lapin`, the default, or `amqprs`. Restart the broker meanwhile, if you like.

use std::collections::HashSet;
use std::io::{IsTerminal, Write, stdout};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leveret::amqp::{Publication, Queue};
use leveret::testkit::MemoryBroker;
use leveret::{Broker, Client, Container, Json, State};
use tokio::time::{interval, sleep};

const BURST: usize = 20_000;
const JOB: Duration = Duration::from_millis(20);
const MAX: usize = 64;
/// The trickle ends when the container is back at one handler, or at this time.
const LONGEST: Duration = Duration::from_secs(25);

/// The numbers of the jobs that are done. A set, since a fault may deliver one twice.
type Done = Arc<Mutex<HashSet<usize>>>;

async fn work(State(done): State<Done>, Json(job): Json<usize>) {
    sleep(JOB).await;
    done.lock().unwrap().insert(job);
}

fn broker() -> Result<Broker> {
    let Ok(url) = std::env::var("AMQP_URL") else {
        return Ok(Broker::with_backend(MemoryBroker::new()));
    };
    let client = std::env::args().nth(1).map_or(Ok(Client::Lapin), |name| name.parse())?;
    Ok(Broker::builder(url).backend(client).build()?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (broker, done) = (broker()?, Done::default());
    let queue = format!("example.autoscale.{}", std::process::id());
    let job = |number: usize| Publication::to_queue(&queue).json(&number);
    broker.declare(Queue::durable(&queue).argument("x-expires", 600_000)).await?;
    broker.publish_all(&(0..BURST).map(job).collect::<Result<Vec<_>, _>>()?).await?;
    println!("{BURST} jobs of {JOB:?}, then a trickle, on 1 to {MAX} handlers\n");

    let began = Instant::now();
    let container = Container::builder(&broker)
        .queue(&queue)
        .concurrency(1..=MAX)
        .state(done.clone())
        .start(work)
        .await?;

    let (mut sent, mut peak, mut burst_time) = (BURST, 0, None);
    let mut screen = Screen::new();
    let mut ticks = interval(Duration::from_millis(100));
    loop {
        ticks.tick().await;
        let (finished, concurrency) = (done.lock().unwrap().len(), container.status().concurrency);
        screen.show(began.elapsed(), sent - finished.min(sent), finished, &container)?;
        peak = peak.max(concurrency);
        if finished < sent {
            continue;
        }
        burst_time.get_or_insert(began.elapsed());
        if concurrency == 1 || began.elapsed() > LONGEST {
            break;
        }
        sent += usize::from(broker.publish(job(sent)?).await.is_ok());
    }
    container.stop().await?;

    let missing = (0..sent).filter(|job| !done.lock().unwrap().contains(job)).count();
    let (took, ideal) = (burst_time.unwrap_or_default(), JOB * BURST as u32 / MAX as u32);
    println!("\nThe burst took {took:.1?} on up to {peak} handlers; the ideal is {ideal:.1?}.");
    println!("{sent} jobs sent, {missing} lost.");
    for name in [&queue, &format!("{queue}.parked")] {
        broker.delete_queue(name).await?;
    }
    ensure!(missing == 0, "jobs were lost");
    Ok(())
}

/// Bars that are redrawn on a terminal, and a line a second elsewhere.
struct Screen {
    is_terminal: bool,
    frames: usize,
    /// When the rate was last measured, the count then, and the rate.
    rate: (Duration, usize, f64),
}

impl Screen {
    fn new() -> Self {
        Self { is_terminal: stdout().is_terminal(), frames: 0, rate: Default::default() }
    }

    fn show(
        &mut self,
        now: Duration,
        backlog: usize,
        done: usize,
        container: &Container,
    ) -> Result<()> {
        let (then, before, _) = self.rate;
        if now - then >= Duration::from_millis(450) {
            self.rate = (now, done, (done - before) as f64 / (now - then).as_secs_f64());
        }
        let rows = [
            ("backlog", backlog, BURST),
            ("concurrency", container.status().concurrency, MAX),
            ("jobs/s", self.rate.2 as usize, MAX * 1000 / JOB.as_millis() as usize),
        ];
        let (state, mut out) = (container.health().overall.state, stdout().lock());
        if self.is_terminal {
            let up = if self.frames > 0 { "\x1b[4A" } else { "" };
            writeln!(out, "{up}{now:.1?} {state:?}\x1b[K")?;
            for (name, value, full) in rows {
                let bar = "█".repeat((value * 50).div_ceil(full).min(50));
                writeln!(out, "{name:>12} {value:>6} {bar}\x1b[K")?;
            }
        } else if self.frames.is_multiple_of(10) {
            let figures = rows.map(|(name, value, _)| format!("{name} {value:<6}")).join(" ");
            writeln!(out, "{:>4.1} s  {figures} {state:?}", now.as_secs_f64())?;
        }
        self.frames += 1;
        Ok(())
    }
}

//! The verdict on a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use crate::fault::Fault;
use crate::ledger::Ledger;
use crate::worker::Temper;

const RESUME_WITHIN: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
enum Mark {
    Passed,
    Tolerated,
    Failed,
}

pub(crate) struct Audit {
    /// Whether the machine is taken to be quiet.
    is_strict: bool,
    checks: Vec<(Mark, String)>,
}

impl Audit {
    pub(crate) fn new(is_strict: bool) -> Self {
        Self { is_strict, checks: Vec::new() }
    }

    pub(crate) fn passed(&self) -> bool {
        self.checks.iter().all(|(mark, _)| *mark != Mark::Failed)
    }

    /// A check that must hold on any machine.
    pub(crate) fn require(&mut self, holds: bool, text: String) {
        self.checks.push((if holds { Mark::Passed } else { Mark::Failed }, text));
    }

    /// A check that a busy machine could fail.
    pub(crate) fn expect(&mut self, holds: bool, text: String) {
        if holds || self.is_strict {
            self.require(holds, text);
        } else {
            self.checks.push((Mark::Tolerated, text));
        }
    }

    /// Needs a ledger from before the first fault.
    pub(crate) fn examine_rolling_restart(&mut self, ledger: &Ledger) {
        let duplicates = ledger.duplicates();
        let (count, sent) = (some(&duplicates), ledger.confirmed);
        let text = format!("duplicates in a rolling restart over {sent} messages: {count}");
        // A busy machine can miss heartbeats, which is a fault like any other.
        if ledger.losses.is_empty() {
            self.require(duplicates.is_empty(), text);
        } else {
            self.expect(duplicates.is_empty(), text);
        }
    }

    pub(crate) fn examine(&mut self, ledger: &Ledger, faults: &[Fault], ack_window: Duration) {
        let (lost, sent, count) = (&ledger.outstanding, ledger.confirmed, faults.len());
        let text = format!("lost, of {sent} confirmed messages over {count} faults");
        self.require(lost.is_empty(), format!("{text}: {}", some(lost)));

        let innocent = ledger.parked.iter().filter(|number| Temper::of(**number) != Temper::Doomed);
        let (innocent, parked) = (innocent.copied().collect::<BTreeSet<_>>(), ledger.parked.len());
        let text = format!("parked although they could succeed, of {parked} parked");
        self.expect(innocent.is_empty(), format!("{text}: {}", some(&innocent)));

        let is_struck = |worker, at: Instant, early| {
            let strikes = |fault: &Fault| at + early >= fault.time.start && at <= fault.time.end;
            faults.iter().any(|fault| fault.victims.contains(&worker) && strikes(fault))
        };
        let stray = ledger.losses.iter().filter(|l| !is_struck(l.worker, l.at, Duration::ZERO));
        let stray: Vec<_> = stray.collect();
        let causes: Vec<_> =
            stray.iter().map(|l| format!("worker {}: {}", l.worker, l.cause)).collect();
        self.expect(stray.is_empty(), format!("channels lost with no fault: {}", some(&causes)));

        let mut unexplained = ledger.duplicates();
        let text = format!("duplicates that no fault explains, of {}", unexplained.len());
        for attempt in &ledger.attempts {
            let is_near = |at: Instant| at.max(attempt.at) - at.min(attempt.at) <= ack_window;
            if unexplained.contains(&attempt.number)
                && (is_struck(attempt.worker, attempt.at, ack_window)
                    || stray.iter().any(|loss| loss.worker == attempt.worker && is_near(loss.at)))
            {
                unexplained.remove(&attempt.number);
            }
        }
        self.require(unexplained.is_empty(), format!("{text}: {}", some(&unexplained)));

        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        faults.iter().for_each(|f| by_kind.entry(f.kind).or_default().push(f.resumed_in));
        for (kind, mut times) in by_kind {
            times.sort();
            let (count, median) = (times.len(), times[times.len() / 2]);
            let worst = times[count - 1];
            let text = format!("{count} x {kind:?}: resumed in {median:.2?}, at worst {worst:.2?}");
            self.expect(worst <= RESUME_WITHIN, text);
        }
    }
}

/// How many there are, and the first few.
fn some<T: fmt::Display>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
) -> String {
    let items = items.into_iter();
    match items.len() {
        0 => "0".into(),
        count => {
            let first: Vec<_> = items.take(5).map(|item| item.to_string()).collect();
            format!("{count}, such as {}", first.join(", "))
        }
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checks.iter().try_for_each(|(mark, text)| match mark {
            Mark::Passed => writeln!(f, "ok      {text}"),
            Mark::Tolerated => writeln!(f, "note    {text}"),
            Mark::Failed => writeln!(f, "FAILED  {text}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::Kind;

    /// Whether a run passes in which worker 0 and then worker 1 handled the one message.
    fn passes_with_a_cut(victim: usize, after: Duration) -> bool {
        let (mut ledger, mut audit) = (Ledger::default(), Audit::new(true));
        ledger.confirm(&[0]);
        ledger.hear(0, "handled 0");
        ledger.hear(1, "handled 0");
        let (at, resumed_in) = (Instant::now() + after, Duration::ZERO);
        let cut = Fault { kind: Kind::Cut, victims: victim..victim + 1, time: at..at, resumed_in };
        audit.examine(&ledger, &[cut], Duration::from_secs(600));
        audit.passed()
    }

    #[test]
    fn a_duplicate_needs_a_fault_at_its_worker_and_its_time() {
        assert!(passes_with_a_cut(0, Duration::ZERO));
        assert!(!passes_with_a_cut(2, Duration::ZERO));
        assert!(!passes_with_a_cut(0, Duration::from_secs(601)));
    }
}

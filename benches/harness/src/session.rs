//! Runs the selected scenarios and reports on each.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::contender::Program;
use crate::measure::{Metric, Outcome, Summary, Trace};
use crate::options::Options;
use crate::run::Track;
use crate::scenario::{Entry, Scenario};
use crate::target::{Judgement, Verdict};
use crate::{chart, launcher, report};

/// A close call gets more runs, up to so many in all and for about so long in each scenario.
const MOST_RUNS: u32 = 15;
const OVERTIME: Duration = Duration::from_secs(80);

struct Session<'a> {
    options: &'a Options,
    track: Track,
    start: Instant,
    runs_done: u32,
    runs_planned: u32,
    /// A failed run does not end the session, which may have taken many minutes by then.
    failures: u32,
    outcomes: Vec<Outcome>,
    judgements: Vec<Judgement>,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let mut plan = options.plan()?;
    if options.list {
        for scenario in &plan {
            println!("{}", report::heading(scenario));
            scenario.entries.iter().for_each(|entry| println!("  {}", label(entry)));
        }
        return Ok(());
    }
    build_peers(&mut plan, options)?;

    let mut session = Session {
        options,
        track: Track::open(options.smoke)?,
        start: Instant::now(),
        runs_done: 0,
        runs_planned: plan.iter().flat_map(|it| &it.entries).map(|entry| entry.runs).sum(),
        failures: 0,
        outcomes: Vec::new(),
        judgements: Vec::new(),
    };
    let (version, cores) = (session.track.version()?, crate::cores());
    session.say(&format!("RabbitMQ {version}, {cores} cores. {}", report::LEGEND));
    for scenario in plan {
        let outcome = session.measure(scenario).await?;
        session.report(outcome)?;
    }
    session.conclude()
}

/// A peer that cannot be built here is left out, unless it was asked for.
fn build_peers(plan: &mut [Scenario], options: &Options) -> Result<()> {
    for program in [Program::Spring, Program::Shove] {
        let plays = |entry: &Entry| entry.contender.program() == program;
        if !plan.iter().flat_map(|scenario| &scenario.entries).any(plays) {
            continue;
        }
        match launcher::obstacle(program) {
            None => launcher::build(program)?,
            Some(obstacle) if options.contenders.is_empty() => {
                eprintln!("{obstacle}: leaving it out");
                plan.iter_mut().for_each(|scenario| scenario.entries.retain(|it| !plays(it)));
            }
            Some(obstacle) => bail!(obstacle),
        }
    }
    Ok(())
}

impl Session<'_> {
    /// Entries take turns, so that a change in the machine's speed touches all of them alike.
    async fn measure(&mut self, scenario: Scenario) -> Result<Outcome> {
        let mut traces = vec![Vec::new(); scenario.entries.len()];
        let planned = scenario.entries.iter().map(|entry| entry.runs).max().unwrap_or(0);
        for round in 0..planned {
            self.play(&scenario, round, &mut traces, |entry| round < entry.runs).await;
        }
        let (overtime, mut round) = (Instant::now() + OVERTIME, planned);
        let outcome = loop {
            let measured = scenario.entries.iter().zip(&traces).filter(|(_, all)| !all.is_empty());
            let summaries =
                measured.map(|(entry, all)| Summary::new(&scenario, entry, all.clone()));
            let outcome = Outcome::new(scenario.clone(), summaries.collect());
            let close =
                Vec::from_iter(self.judge(&outcome).into_iter().flat_map(|it| it.close_call));
            let may_go_on = self.options.settles_close_calls() && scenario.is_brief();
            if close.is_empty() || !may_go_on || round >= MOST_RUNS || Instant::now() > overtime {
                break outcome;
            }
            // Of a peer's settings, only the best.
            let is_wanted = |entry: &Entry| {
                let best = outcome.of(entry.contender).map(|best| &best.tuning);
                close.contains(&entry.contender) && best == Some(&entry.tuning)
            };
            self.runs_planned += scenario.entries.iter().filter(|it| is_wanted(it)).count() as u32;
            self.play(&scenario, round, &mut traces, is_wanted).await;
            round += 1;
        };
        self.track.clear(&scenario).await?;
        Ok(outcome)
    }

    /// Runs each entry that `is_wanted` once.
    async fn play(
        &mut self,
        scenario: &Scenario,
        round: u32,
        traces: &mut [Vec<Trace>],
        is_wanted: impl Fn(&Entry) -> bool,
    ) {
        let turns = scenario.entries.iter().zip(traces);
        for (entry, traces) in turns.filter(|(entry, _)| is_wanted(entry)) {
            let result = match self.track.run(scenario, entry, round).await {
                Ok(trace) => {
                    traces.push(trace.clone());
                    brief(scenario, &Summary::new(scenario, entry, vec![trace]))
                }
                Err(error) => {
                    self.failures += 1;
                    format!("FAILED: {error:#}")
                }
            };
            self.runs_done += 1;
            let (done, planned) = (self.runs_done, self.runs_planned);
            let (name, entry) = (scenario.name, label(entry));
            eprintln!("[{done}/{planned} {}] {name}, {entry}: {result}", self.clock());
        }
    }

    fn judge(&self, outcome: &Outcome) -> Vec<Judgement> {
        let targets = outcome.scenario.targets.iter();
        targets.flat_map(|target| target.judge(outcome, &self.outcomes)).collect()
    }

    fn report(&mut self, outcome: Outcome) -> Result<()> {
        let (scenario, judgements) = (&outcome.scenario, self.judge(&outcome));
        self.say(&report::table(&outcome, &judgements));
        if self.options.json {
            outcome.summaries.iter().for_each(|it| println!("{}", report::json(scenario, it)));
        }
        if self.options.charts && scenario.chart {
            // A smoke run must not overwrite the real charts.
            let folder = if self.options.smoke { "target/charts" } else { "docs/charts" };
            let folder = crate::workspace().join(folder);
            fs::create_dir_all(&folder)?;
            let path = folder.join(scenario.name).with_extension("svg");
            chart::draw(&outcome, &path)?;
            eprintln!("drew {}", path.display());
        }
        self.judgements.extend(judgements);
        self.outcomes.push(outcome);
        Ok(())
    }

    fn conclude(&self) -> Result<()> {
        let [met, missed, unknown] = [Verdict::Met, Verdict::Missed, Verdict::Unknown]
            .map(|verdict| self.judgements.iter().filter(|it| it.verdict == verdict).count());
        let time = self.clock();
        self.say(&format!("Targets: {met} met, {missed} missed, {unknown} unknown. Took {time}."));
        ensure!(self.failures == 0, "{} of the runs failed; see above", self.failures);
        Ok(())
    }

    /// Prints for people, clear of any JSON.
    fn say(&self, text: &str) {
        if self.options.json { eprintln!("{text}") } else { println!("{text}") }
    }

    fn clock(&self) -> String {
        let seconds = self.start.elapsed().as_secs();
        format!("{}:{:02}", seconds / 60, seconds % 60)
    }
}

fn label(entry: &Entry) -> String {
    format!("{} {}", entry.contender.name(), report::describe(&entry.tuning)).trim_end().into()
}

fn brief(scenario: &Scenario, summary: &Summary) -> String {
    let figure = |metric: Metric| format!("{} {}", metric.name(), report::cell(summary, metric));
    [Metric::Seconds, scenario.decisive, Metric::CpuUs, Metric::RssMb].map(figure).join(", ")
}

//! An outcome as a table for people, and as JSON lines.

use std::collections::BTreeSet;
use std::time::Duration;

use leveret_workload::Tuning;
use serde_json::{Map, Value, json};

use crate::measure::{Metric, Outcome, Summary};
use crate::scenario::{Scenario, TIMER_ROUNDING};
use crate::target::{Judgement, Verdict};

pub(crate) const LEGEND: &str = "Figures are medians, then half the range of the runs. Where a \
    contender was cut off, > means more than, and ~ marks a figure so far.";

/// Three significant digits or so.
pub(crate) fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

pub(crate) fn heading(scenario: &Scenario) -> String {
    let mut heading = format!("{}: {}", scenario.name, scenario.about);
    let (min, max) = scenario.range.clone().into_inner();
    if min < max {
        heading += &format!("; concurrency {min}-{max}");
    }
    let [exact, rounded] = [Duration::ZERO, TIMER_ROUNDING].map(|it| scenario.ideal_seconds(it));
    if let Some(seconds) = exact {
        heading += &format!("; ideal {} s", number(seconds));
    }
    if let Some(seconds) = rounded.filter(|_| rounded != exact) {
        heading += &format!(", or {} s with tokio's timer", number(seconds));
    }
    heading
}

pub(crate) fn table(outcome: &Outcome, judgements: &[Judgement]) -> String {
    let metrics: BTreeSet<Metric> =
        outcome.summaries.iter().flat_map(|summary| summary.figures.keys().copied()).collect();
    let row = |name: &str, runs: &str, cells: Vec<String>, tuning: &str| {
        let cells: String = cells.iter().map(|cell| format!("{cell:>14}")).collect();
        format!("  {name:<15}{runs:>4}{cells}  {tuning}").trim_end().to_owned()
    };

    let mut lines = vec![String::new(), heading(&outcome.scenario)];
    lines.push(row("", "runs", metrics.iter().map(|metric| metric.name().into()).collect(), ""));
    for summary in &outcome.summaries {
        let cells = metrics.iter().map(|&metric| cell(summary, metric)).collect();
        let runs = summary.traces.len().to_string();
        lines.push(row(summary.contender.name(), &runs, cells, &describe(&summary.tuning)));
    }
    for Judgement { verdict, text, .. } in judgements {
        let verdict = match verdict {
            Verdict::Met => "met",
            Verdict::Missed => "MISSED",
            Verdict::Unknown => "unknown",
        };
        lines.push(format!("  {verdict:<8}{text}"));
    }
    lines.join("\n") + "\n"
}

pub(crate) fn cell(summary: &Summary, metric: Metric) -> String {
    let Some(figure) = summary.figures.get(&metric) else { return "-".into() };
    let mark = match summary.is_cut_off() {
        false => "",
        true if metric.is_time() => ">",
        true => "~",
    };
    let mut cell = format!("{mark}{}", number(figure.median));
    if summary.traces.len() > 1 && figure.median > 0.0 {
        cell += &format!(" ±{:.0}%", 50.0 * (figure.max - figure.min) / figure.median);
    }
    cell
}

/// The settings that were changed, as `name=value` words.
pub(crate) fn describe(tuning: &Tuning) -> String {
    let words = changes(tuning).into_iter().map(|(name, value)| match value {
        Value::Bool(_) => name,
        _ => format!("{name}={value}"),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn changes(tuning: &Tuning) -> Map<String, Value> {
    let mut settings = json!(tuning).as_object().cloned().unwrap_or_default();
    settings.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    settings
}

/// With `cut_off`, times are lower bounds and the other figures are those so far.
pub(crate) fn json(scenario: &Scenario, summary: &Summary) -> Value {
    let mut line = json!({
        "scenario": scenario.name,
        "contender": summary.contender.name(),
        "runs": summary.traces.len(),
        "cut_off": summary.is_cut_off(),
        "tuning": changes(&summary.tuning),
    });
    let round = |value: f64| (value * 1000.0).round() / 1000.0;
    for (metric, figure) in &summary.figures {
        line[metric.name()] = json!(round(figure.median));
        line["spread"][metric.name()] = json!([round(figure.min), round(figure.max)]);
    }
    line
}

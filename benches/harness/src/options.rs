//! The command line, and the scenarios that it selects.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::contender::Contender;
use crate::scenario::{LIMIT, Scenario};
use crate::table;

/// Runs leveret and its peers in turn against a private RabbitMQ.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
pub(crate) struct Options {
    /// What to run; by default all but `paths`. `drain` also selects `drain-quorum` and the like
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// Select only the scenarios with exactly these names
    #[arg(long)]
    exact: bool,
    /// Who takes part, by name or first word: `leveret,spring-default`
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) contenders: Vec<String>,
    /// Run each contender this often, whatever the scenario says, and no more for a close call
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU32>,
    /// Try every candidate setting of the peers, and give each run two minutes
    #[arg(long)]
    thorough: bool,
    /// Use tiny sizes, to see that everything works. The figures mean nothing
    #[arg(long)]
    pub(crate) smoke: bool,
    /// Print one JSON object per scenario and contender. The tables go to stderr
    #[arg(long)]
    pub(crate) json: bool,
    /// Draw concurrency and backlog over time into docs/charts
    #[arg(long)]
    pub(crate) charts: bool,
    /// List the selected scenarios and their contenders, and run nothing
    #[arg(long)]
    pub(crate) list: bool,
}

impl Options {
    pub(crate) fn settles_close_calls(&self) -> bool {
        self.runs.is_none() && !self.smoke
    }

    /// The scenarios to run, each with only the entries to run.
    pub(crate) fn plan(&self) -> Result<Vec<Scenario>> {
        let mut scenarios = table::scenarios();
        let names: Vec<_> = scenarios.iter().map(|scenario| scenario.name).collect();
        check("scenario", &self.scenarios, &names, self.exact)?;
        check("contender", &self.contenders, &Contender::ALL.map(Contender::name), false)?;

        scenarios.retain(|scenario| selects(&self.scenarios, scenario.name, self.exact));
        scenarios.retain(|scenario| !(scenario.optional && self.scenarios.is_empty()));
        for scenario in &mut scenarios {
            scenario.entries.retain(|entry| {
                let name = entry.contender.name();
                let wanted = self.thorough || self.contenders.iter().any(|given| given == name);
                selects(&self.contenders, name, false) && (wanted || !entry.optional)
            });
            if self.smoke {
                scenario.shrink();
            }
            for entry in &mut scenario.entries {
                entry.runs = self.runs.map_or(entry.runs, NonZeroU32::get);
                if self.thorough {
                    entry.cut_off = LIMIT;
                }
            }
        }
        scenarios.retain(|scenario| !scenario.entries.is_empty());
        ensure!(!scenarios.is_empty(), "those contenders are not in those scenarios; see --list");
        Ok(scenarios)
    }
}

fn matches(pattern: &str, name: &str, exact: bool) -> bool {
    name.strip_prefix(pattern)
        .is_some_and(|rest| rest.is_empty() || !exact && rest.starts_with('-'))
}

fn selects(patterns: &[String], name: &str, exact: bool) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, name, exact))
}

fn check(kind: &str, patterns: &[String], names: &[&str], exact: bool) -> Result<()> {
    for pattern in patterns {
        let known = names.iter().any(|name| matches(pattern, name, exact));
        ensure!(known, "there is no {kind} `{pattern}`; choose from {}", names.join(", "));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(args: &str) -> Result<Vec<&'static str>> {
        let options = Options::try_parse_from(["bench"].into_iter().chain(args.split(' ')))?;
        Ok(options.plan()?.iter().map(|scenario| scenario.name).collect())
    }

    #[test]
    fn a_name_selects_its_variants_unless_exact() {
        assert_eq!(plan("recover knee").unwrap(), ["knee", "recover-cut", "recover-restart"]);
        assert_eq!(plan("drain --exact").unwrap(), ["drain"]);
    }

    #[test]
    fn the_paths_run_only_when_named() {
        assert!(plan("paths").unwrap().contains(&"paths-1000-idle"));
        assert!(!plan("--thorough").unwrap().iter().any(|name| name.starts_with("paths")));
    }

    #[test]
    fn a_selection_of_nothing_is_refused() {
        assert!(plan("dra").unwrap_err().to_string().contains("choose from drain"));
        assert!(plan("--contenders sprung").unwrap_err().to_string().contains("spring-default"));
        assert!(plan("memory --contenders spring").is_err());
    }
}

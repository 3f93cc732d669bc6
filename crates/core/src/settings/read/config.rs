//! A whole configuration, and the order in which its parts override each other.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};

use super::{ConnectionSettings, Problem, Setting, Tree, entries, plain};
use crate::{Error, Result, Settings};

/// A connection and its listeners, as a config file describes them.
///
/// [`Config::load`] reads a file. It also implements `Deserialize`, so that it can be a section of
/// an application's own configuration.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The `[connection]` section.
    pub connection: ConnectionSettings,
    /// The `[defaults]` section, for a listener that the file does not name.
    pub defaults: Settings,
    /// Each `[listeners.NAME]` section, laid over the defaults.
    pub listeners: BTreeMap<String, Settings>,
}

impl Config {
    /// The settings of one listener, for [`Container::configured`](crate::Container::configured).
    pub fn listener(&self, name: &str) -> Result<Settings> {
        let missing = || {
            let known = self.listeners.keys();
            Error::Config(format!("no listener is called {name:?}; there are {known:?}"))
        };
        self.listeners.get(name).cloned().ok_or_else(missing)
    }

    /// The more specific section wins, and within a section the environment.
    pub(super) fn merge(file: &Tree, environment: &Tree) -> Result<Self, Problem> {
        let mut config = Self::default();
        let sources = [(file, false), (environment, true)];
        for (source, is_environment) in sources {
            for (key, value) in entries(source)? {
                let read = match key.as_str() {
                    "connection" => config.connection.read(value),
                    "defaults" | "listeners" => entries(value).map(drop),
                    _ => Err(Problem::unknown_key()),
                };
                read.map_err(|problem| problem.under(key).in_environment(is_environment))?;
            }
        }
        let defaults = sources.map(|(source, is_environment)| Layer {
            tree: &source["defaults"],
            listener: None,
            is_environment,
        });
        config.defaults = stack(&defaults, None)?;

        let sections = |source, is_environment| {
            let layer = move |(name, tree)| Layer { tree, listener: Some(name), is_environment };
            entries(source).map(|sections| sections.map(layer).collect::<Vec<_>>())
        };
        let mut listeners: BTreeMap<&String, Vec<Layer>> = BTreeMap::new();
        for layer in
            [sections(&file["listeners"], false)?, sections(&environment["listeners"], true)?]
                .concat()
        {
            let Some(name) = layer.listener else { continue };
            // The name of a variable has no capitals, dots or dashes to go by.
            let is_meant = |known: &&String| layer.is_environment && plain(known) == plain(name);
            let name = listeners.keys().copied().find(is_meant).unwrap_or(name);
            listeners.entry(name).or_insert_with(|| defaults.to_vec()).push(layer);
        }
        for (name, layers) in listeners {
            let settings = stack(&layers, Some(name))?;
            let place = |problem: Problem| layers[defaults.len()].place(problem);
            check(&settings).map_err(place)?;
            config.listeners.insert(name.clone(), settings);
        }
        Ok(config)
    }
}

/// One section of listener keys.
#[derive(Clone, Copy)]
struct Layer<'a> {
    tree: &'a Tree,
    /// `None` for the defaults.
    listener: Option<&'a String>,
    is_environment: bool,
}

impl Layer<'_> {
    fn place(&self, problem: Problem) -> Problem {
        let problem = problem.in_environment(self.is_environment);
        match self.listener {
            Some(name) => problem.under(name).under("listeners"),
            None => problem.under("defaults"),
        }
    }
}

fn stack(layers: &[Layer], name: Option<&String>) -> Result<Settings, Problem> {
    let mut settings = Settings { name: name.cloned(), ..Settings::default() };
    settings.use_preset(layers.iter().map(|layer| layer.tree));
    for layer in layers {
        settings.read(layer.tree).map_err(|problem| layer.place(problem))?;
    }
    Ok(settings)
}

fn check(settings: &Settings) -> Result<(), Problem> {
    if settings.queues.is_none() {
        return Err(Problem::new("it is missing; list the queues to consume").under("queues"));
    }
    settings.check().map_err(|error| match error {
        Error::Setting { name, problem } => {
            name.rsplit('.').fold(Problem::new(problem), Problem::under)
        }
        other => Problem::new(other.to_string()),
    })
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::merge(&Tree::deserialize(deserializer)?, &Tree::Null)
            .map_err(|problem| de::Error::custom(problem.in_config()))
    }
}

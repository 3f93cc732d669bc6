//! Reads settings as people write them, in files, in the environment and in flags.
//!
//! Each source is a tree of plain values that is laid over the settings so far, key by key. That
//! is how a listener inherits from `[defaults]`, and how an error knows where it was made.

mod config;
mod connection;
mod file;
mod listener;
mod problem;
#[cfg(test)]
mod tests;
mod values;

pub use config::Config;
pub use connection::ConnectionSettings;
use problem::Problem;
use serde_json::{Map, Value as Tree};

/// Is shown each key of a table, and the setting behind it.
pub(super) type Visit<'a> = &'a mut dyn FnMut(&'static str, &mut dyn Setting);

/// A table, which implements [`Setting::keys`], or a value, which implements [`Setting::read`].
pub(super) trait Setting {
    fn keys(&mut self, _visit: Visit) {}

    /// Changes what `tree` mentions, and keeps the rest.
    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        entries(tree)?.try_for_each(|(key, value)| self.read_key(key, value))
    }

    fn read_key(&mut self, key: &str, value: &Tree) -> Result<(), Problem> {
        let mut result = Err(Problem::unknown_key());
        self.keys(&mut |name, setting| {
            if name == key {
                result = setting.read(value);
            }
        });
        result.map_err(|problem| problem.under(key))
    }
}

/// YAML gives an empty section no value at all.
fn entries(tree: &Tree) -> Result<impl Iterator<Item = (&String, &Tree)>, Problem> {
    match tree {
        Tree::Object(_) | Tree::Null => Ok(tree.as_object().into_iter().flat_map(Map::iter)),
        _ => Err(Problem::new("it must be a section, with keys under it")),
    }
}

/// The dotted path of every key under `table`.
fn paths(table: &mut dyn Setting) -> Vec<String> {
    let mut all = Vec::new();
    table.keys(&mut |name, setting| {
        all.push(name.to_owned());
        all.extend(paths(setting).iter().map(|path| format!("{name}.{path}")));
    });
    all
}

/// Lower case, letters and digits only: what is left when the style of a name does not matter.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

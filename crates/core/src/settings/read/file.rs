//! Files and the environment.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use ::config::{Environment, FileFormat, Format, Value};

use super::problem::hide_password;
use super::{Config, Problem, Tree};
use crate::{Error, Result};

impl Config {
    /// Reads and checks a TOML or YAML file, with overrides from variables such as
    /// `LEVERET__LISTENERS__ORDERS__CONCURRENCY`.
    ///
    /// The extension gives the format. A relative path in the file starts at the file's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let in_file =
            |error| Error::Config(format!("{}: {error}", hide_password(&path.to_string_lossy())));
        let mut config =
            read(path).and_then(|tree| Self::with(&tree, variables())).map_err(in_file)?;
        let (connection, folder) = (&mut config.connection, path.parent().unwrap_or(path));
        let files = [&mut connection.ca_file, &mut connection.cert_file, &mut connection.key_file];
        files.into_iter().flatten().for_each(|file| *file = folder.join(&*file));
        Ok(config)
    }

    /// Reads and checks the variables alone.
    pub fn from_env() -> Result<Self> {
        Self::with(&Tree::Null, variables())
    }

    pub(super) fn with(file: &Tree, variables: Environment) -> Result<Self> {
        let environment = ::config::Config::builder().add_source(variables).build();
        let environment =
            environment.and_then(::config::Config::try_deserialize).map_err(syntax)?;
        Self::merge(file, &environment).map_err(Problem::in_config)
    }
}

/// Two underscores, since keys hold single ones.
pub(super) fn variables() -> Environment {
    Environment::with_prefix("LEVERET").separator("__").ignore_empty(true)
}

fn read(path: &Path) -> Result<Tree> {
    let format = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("toml") => FileFormat::Toml,
        Some("yaml" | "yml") => FileFormat::Yaml,
        _ => return Err(Error::Config("its name must end in .toml, .yaml or .yml".into())),
    };
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Error::Config("it is not UTF-8; save it in that encoding".into()),
        _ => Error::Config(format!("cannot read it: {error}")),
    })?;
    parse(&text, format)
}

pub(super) fn parse(text: &str, format: FileFormat) -> Result<Tree> {
    if text.contains('\0') {
        return Err(Error::Config("it holds NUL bytes, as UTF-16 does; save it as UTF-8".into()));
    }
    let keys = format.parse(None, text.trim_start_matches('\u{feff}')).map_err(syntax)?;
    Value::from(keys).try_deserialize().map_err(syntax)
}

/// The TOML parser quotes the line at fault, behind a bar, and that may be the URL.
fn syntax(error: impl Display) -> Error {
    let is_quote = |line: &str| {
        line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
    };
    let error = error.to_string();
    let lines: Vec<_> = error.lines().filter(|line| !is_quote(line)).map(hide_password).collect();
    // TOML takes `1-8` for the beginning of one.
    let hint = if error.contains("invalid date") { "; a range needs quotes: \"1-8\"" } else { "" };
    Error::Config(lines.join(": ") + hint)
}

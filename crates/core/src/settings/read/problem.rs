//! Says what is wrong with a setting, where, and what may have been meant.

use super::{ConnectionSettings, paths, plain};
use crate::{Error, Settings};

/// How alike two names must be, from 0 to 1, for one to be offered for the other.
const ALIKE: f64 = 0.85;

#[derive(Debug)]
pub(in crate::settings) struct Problem {
    /// The keys that lead to it, outermost first.
    path: Vec<String>,
    /// `None` if the last key is unknown.
    text: Option<String>,
    is_from_environment: bool,
}

impl Problem {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::unknown_key() }
    }

    pub(super) fn unknown_key() -> Self {
        Self { path: Vec::new(), text: None, is_from_environment: false }
    }

    pub(super) fn under(mut self, key: &str) -> Self {
        self.path.insert(0, hide_password(key).escape_debug().to_string());
        self
    }

    pub(super) fn in_environment(self, is_from_environment: bool) -> Self {
        Self { is_from_environment, ..self }
    }

    /// For a path that starts at one listener's settings.
    pub(super) fn in_listener(self) -> Error {
        self.explain(&paths(&mut Settings::default()))
    }

    /// For a path that starts at the top of a file.
    pub(super) fn in_config(self) -> Error {
        let listener = match &self.path[..] {
            [section, name, _, ..] if section == "listeners" => format!("listeners.{name}"),
            [section, ..] if section == "defaults" => section.clone(),
            _ => "listeners.NAME".into(),
        };
        let mut known = Vec::from(["connection", "defaults", "listeners"].map(String::from));
        for (section, keys) in [
            ("connection", paths(&mut ConnectionSettings::default())),
            (&listener, paths(&mut Settings::default())),
        ] {
            known.extend(keys.iter().map(|key| format!("{section}.{key}")));
        }
        self.explain(&known)
    }

    fn explain(self, known: &[String]) -> Error {
        let place = match self.is_from_environment {
            true => format!("LEVERET__{}", self.path.join("__").to_uppercase()),
            false => self.path.join("."),
        };
        Error::Config(match (self.text, self.path.split_last()) {
            (Some(text), None) => format!("invalid settings: {text}"),
            (Some(text), _) => format!("invalid setting `{place}`: {text}"),
            (None, last) => {
                let advice = last.map(|(key, table)| advice(&table.join("."), key, known));
                format!("unknown key `{place}`; {}", advice.unwrap_or_default())
            }
        })
    }
}

/// Names the likeliest key: a neighbour that is spelled much the same, or one in another table.
fn advice(table: &str, key: &str, known: &[String]) -> String {
    let split = |path: &'_ str| {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        (parent == table, name.to_owned())
    };
    let likeness = |name: &str| strsim::jaro_winkler(&plain(key), &plain(name));
    let score = |path: &String| {
        let (is_neighbour, name) = split(path);
        // As when `retry_attempts` is written for `retry.attempts`.
        let is_flattened = path.strip_prefix(table).is_some_and(|rest| plain(rest) == plain(key));
        let score = if is_flattened { 1.0 } else { likeness(&name) };
        (score >= ALIKE).then_some(score + if is_neighbour { 0.07 } else { 0.0 })
    };
    let scored = known.iter().rev().filter_map(|path| Some((score(path)?, path)));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, path)) => format!("did you mean `{path}`?"),
        None => {
            let neighbours = known.iter().map(|path| split(path)).filter(|(is, _)| *is);
            let names: Vec<_> = neighbours.map(|(_, name)| name).collect();
            format!("the keys here are {}", names.join(", "))
        }
    }
}

/// Cuts out what could be the login of a URL, since a URL may be put anywhere by mistake.
pub(super) fn hide_password(text: &str) -> String {
    let (start, end) = (text.find("://").map(|at| at + 3), text.rfind('@'));
    match (start, end) {
        (None, None) => text.into(),
        (Some(start), Some(end)) if start <= end => format!("{}…{}", &text[..start], &text[end..]),
        (None, Some(end)) => format!("…{}", &text[end..]),
        (Some(_), _) => "(a URL)".into(),
    }
}

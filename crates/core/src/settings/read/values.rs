//! Single values. Any of them may be quoted, since the environment has nothing but text.

use std::path::PathBuf;
use std::time::Duration;

use super::problem::hide_password;
use super::{Problem, Setting, Tree, Visit, entries, plain};
use crate::amqp::{Table, Value};
use crate::{AckMode, Concurrency, CrashGuard, Layout, OnFailure, OnPanic, Prefetch, Severity};

/// Far beyond any use, and far below what would overflow a clock.
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

fn parse<T>(tree: &Tree, hint: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, Problem> {
    let text = match tree {
        Tree::String(text) => text.clone(),
        Tree::Bool(_) | Tree::Number(_) => tree.to_string(),
        Tree::Null => return Err(Problem::new(format!("it has no value; give {hint}"))),
        Tree::Array(_) => return Err(Problem::new(format!("it is a list; give {hint}"))),
        Tree::Object(_) => return Err(Problem::new(format!("it is a section; give {hint}"))),
    };
    parse(&text)
        .ok_or_else(|| Problem::new(format!("it is {:?}; give {hint}", hide_password(&text))))
}

/// Implements [`Setting`] for each type, from what to give and how to parse it.
macro_rules! values {
    ($($Type:ty, $hint:literal, $parse:expr;)+) => {$(
        impl Setting for $Type {
            fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
                parse(tree, $hint, $parse).map(|value| *self = value)
            }
        }
    )+};
}

values! {
    String, "text", |text| Some(text.into());
    PathBuf, "the path of a file", |text| Some(text.into());
    bool, "true or false", boolean;
    u16, "a whole number up to 65535", number;
    u32, "a whole number", number;
    usize, "a whole number", number;
    f64, "a number such as 2.5", |text| number(text).filter(|n: &f64| n.is_finite());
    // The only settings this wide are sizes.
    u64, "a size such as 512KiB or 64MiB", |text| number(text).map(|size: bytesize::ByteSize| size.0);
    Duration, "a time with its unit, such as 250ms, 10s or 1h 30m", duration;
    Concurrency, "a number such as 8, or a range such as 1-64", number;
    Prefetch, "auto, or a whole number up to 65535", |text| {
        word(text, [("auto", Prefetch::Auto)]).or_else(|| number(text).map(Prefetch::Fixed))
    };
    Layout, "pooled, simple or direct", |text| {
        word(text, [("pooled", Layout::Pooled), ("simple", Layout::Simple), ("direct", Layout::Direct)])
    };
    AckMode, "auto, manual or none", |text| {
        word(text, [("auto", AckMode::Auto), ("manual", AckMode::Manual), ("none", AckMode::None)])
    };
    OnPanic, "retry, stop or exit", |text| {
        word(text, [("retry", OnPanic::Retry), ("stop", OnPanic::Stop), ("exit", OnPanic::Exit)])
    };
    CrashGuard, "counted, redelivered or off", |text| {
        use CrashGuard::*;
        word(text, [("counted", Counted), ("redelivered", Redelivered), ("off", Off), ("false", Off)])
    };
    Severity, "fail_start, fatal or tolerate", |text| {
        use Severity::*;
        word(text, [("failstart", FailStart), ("fatal", Fatal), ("tolerate", Tolerate)])
    };
}

fn word<T, const N: usize>(text: &str, words: [(&str, T); N]) -> Option<T> {
    let text = plain(text);
    words.into_iter().find(|(word, _)| *word == text).map(|(_, value)| value)
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().parse().ok()
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.trim().to_lowercase() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn duration(text: &str) -> Option<Duration> {
    // Otherwise `5M` would be five months.
    let time = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    time.filter(|time| *time <= MAX_DURATION)
}

/// `tree` if it is one of `choices`, in any style.
pub(super) fn choice(tree: &Tree, choices: &[&'static str]) -> Result<&'static str, Problem> {
    let find = |text: &str| choices.iter().copied().find(|choice| *choice == plain(text));
    parse(tree, &choices.join(" or "), find)
}

impl Setting for OnFailure {
    fn keys(&mut self, visit: Visit) {
        let mut queue = String::new();
        visit("park_in", &mut queue);
        *self = Self::ParkIn(queue);
    }

    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        if let Tree::Object(keys) = tree {
            return keys.iter().try_for_each(|(key, value)| self.read_key(key, value));
        }
        let words = || [("park", Self::Park), ("reject", Self::Reject), ("requeue", Self::Requeue)];
        let hint = r#"park, reject, requeue or { park_in = "QUEUE" }"#;
        parse(tree, hint, |text| word(text, words())).map(|action| *self = action)
    }
}

/// `off` takes back what `[defaults]` set.
impl<T: Setting + Default> Setting for Option<T> {
    fn keys(&mut self, visit: Visit) {
        self.get_or_insert_default().keys(visit);
    }

    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        let is_off = |text: &str| ["off", "false"].contains(&&*text.trim().to_lowercase());
        if *tree == false || tree.as_str().is_some_and(is_off) {
            *self = None;
            return Ok(());
        }
        self.get_or_insert_default().read(tree)
    }
}

/// A list replaces the one before. It may be one item, or text with commas.
impl<T: Setting + Default> Setting for Vec<T> {
    fn keys(&mut self, visit: Visit) {
        T::default().keys(visit);
    }

    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        let items = match tree {
            Tree::Array(items) => items.clone(),
            Tree::String(text) if text.trim().is_empty() => Vec::new(),
            Tree::String(text) => text.split(',').map(|item| item.trim().into()).collect(),
            one => vec![one.clone()],
        };
        self.clear();
        self.resize_with(items.len(), T::default);
        self.iter_mut().zip(&items).try_for_each(|(item, tree)| item.read(tree))
    }
}

/// Arguments keep the type that they were written in, since the broker tells 5 from "5".
impl Setting for Table {
    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        self.extend(entries(tree)?.map(|(name, value)| (name.clone(), argument(value))));
        Ok(())
    }
}

fn argument(tree: &Tree) -> Value {
    match tree {
        Tree::Null => Value::Null,
        Tree::Bool(on) => Value::Bool(*on),
        Tree::Number(n) => {
            n.as_i64().map(Value::I64).or(n.as_f64().map(Value::F64)).unwrap_or(Value::Null)
        }
        Tree::String(text) => text.as_str().into(),
        Tree::Array(items) => Value::Array(items.iter().map(argument).collect()),
        Tree::Object(keys) => {
            Value::Table(keys.iter().map(|(k, v)| (k.clone(), argument(v))).collect())
        }
    }
}

//! Parked messages, grouped by why they failed.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;

use super::ParkedMessage;

/// Keeps the memory bounded when every reason is different.
const MAX_GROUPS: usize = 1000;

/// How many messages failed for each reason. Reasons that differ only in numbers count as one.
#[derive(Clone, Debug, Default)]
pub struct Reasons {
    groups: HashMap<String, Reason>,
    others: u64,
}

/// One group of [`Reasons`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reason {
    /// The error, with `#` for each number in which the messages differ.
    pub text: String,
    /// How many messages.
    pub count: u64,
    /// When the earliest was parked.
    pub first: Option<SystemTime>,
    /// When the latest was parked.
    pub last: Option<SystemTime>,
}

impl Reasons {
    /// The groups, the largest first.
    pub fn groups(&self) -> Vec<&Reason> {
        let mut groups = Vec::from_iter(self.groups.values());
        groups.sort_by_key(|group| (Reverse(group.count), &group.text));
        groups
    }

    /// How many messages are in no group, since only the first 1,000 reasons get one.
    pub fn others(&self) -> u64 {
        self.others
    }

    /// How many messages there are in all.
    pub fn total(&self) -> u64 {
        self.groups.values().map(|group| group.count).sum::<u64>() + self.others
    }

    pub(super) fn add(&mut self, message: &ParkedMessage) {
        let (text, time) = (message.reason(), message.parked_at());
        let shape: String = parts(&text)
            .map(|part| if part.starts_with(is_numeral) { "#" } else { part })
            .collect();
        if let Some(group) = self.groups.get_mut(&shape) {
            if group.text != text {
                let common = |(old, new)| if old == new { old } else { "#" };
                group.text = parts(&group.text).zip(parts(&text)).map(common).collect();
            }
            group.count += 1;
            group.first = group.first.into_iter().chain(time).min();
            group.last = group.last.max(time);
        } else if self.groups.len() < MAX_GROUPS {
            self.groups.insert(shape, Reason { text, count: 1, first: time, last: time });
        } else {
            self.others += 1;
        }
    }
}

fn is_numeral(c: char) -> bool {
    c.is_ascii_digit() || c == '#'
}

/// Cuts `text` into numbers and what lies between them.
fn parts(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let in_number = is_numeral(text.chars().next()?);
        let end = text.find(|c| is_numeral(c) != in_number).unwrap_or(text.len());
        let part;
        (part, text) = text.split_at(end);
        Some(part)
    })
}

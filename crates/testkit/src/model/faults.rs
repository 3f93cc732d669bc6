//! The faults that a test has ordered.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::backend::{BackendError, ErrorKind, Result};

use super::Model;
use super::refusal::{ACCESS_REFUSED, Resource};
use crate::{CallKind, ConnectionId, Permission, Version};

#[derive(Default)]
pub(crate) struct Faults {
    pub(crate) stopped: bool,
    pub(crate) logins_refused: bool,
    /// By user. While there are none, anyone may log in.
    pub(crate) passwords: BTreeMap<String, String>,
    pub(crate) alarm: bool,
    pub(crate) denied: BTreeSet<(Permission, String)>,
    /// What awaits the next calls of each kind, and how many of them.
    planned: Vec<(CallKind, Failure, usize)>,
}

/// What happens in place of a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Failure {
    CloseChannel,
    CutConnection,
    Nack,
    Ignore,
}

impl Failure {
    pub(crate) fn error(self) -> BackendError {
        let (kind, text) = match self {
            Self::CloseChannel => (ErrorKind::Channel, "the test closed the channel"),
            Self::CutConnection => (ErrorKind::Connection, "the test cut the connection"),
            Self::Nack => (ErrorKind::Nacked, "the broker nacked the message"),
            Self::Ignore => (ErrorKind::TimedOut, "the broker did not answer"),
        };
        BackendError::new(kind, text)
    }
}

impl Faults {
    pub(crate) fn plan(&mut self, call: CallKind, failure: Failure, times: usize) {
        if times > 0 {
            self.planned.push((call, failure, times));
        }
    }

    /// Uses up the oldest plan for `call`.
    pub(crate) fn strike(&mut self, call: CallKind) -> Option<Failure> {
        let index = self.planned.iter().position(|(planned, ..)| *planned == call)?;
        let (_, failure, times) = &mut self.planned[index];
        *times -= 1;
        Some(if *times == 0 { self.planned.remove(index).1 } else { *failure })
    }
}

impl Model {
    pub(super) fn check_access(
        &self,
        by: ConnectionId,
        permission: Permission,
        resource: Resource<'_>,
    ) -> Result<()> {
        let mut denied = self.faults.denied.iter();
        if !denied.any(|(denied, name)| *denied == permission && name == resource.name()) {
            return Ok(());
        }
        // The test itself has no connection, and may do anything.
        let Some(connection) = self.connections.get(&by) else { return Ok(()) };
        let right = match permission {
            _ if self.version == Version::V3_10 => "",
            Permission::Declare => "configure ",
            Permission::Publish => "write ",
            Permission::Consume => "read ",
        };
        let user = &connection.user;
        Err(ACCESS_REFUSED
            .because(format!("{right}access to {resource} refused for user '{user}'")))
    }
}

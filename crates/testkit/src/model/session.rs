//! Connections and channels, from opening to end.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU16;
use std::sync::Arc;

use leveret_core::backend::{BackendError, End, Endpoint, ErrorKind, Result};
use tokio::sync::SetOnce;

use super::refusal::NOT_ALLOWED;
use super::settle::{Transaction, Unacked, Verdict};
use super::{ConsumerId, Frame, Model, Parcel, timers::Timer, window::Window};
use crate::{ChannelId, ConnectionId, Version};

/// Why a connection or a channel ended, once its client knows.
pub(crate) type Ending = Arc<SetOnce<BackendError>>;

pub(crate) struct ConnectionState {
    pub(crate) name: String,
    pub(super) user: String,
    pub(crate) channels: BTreeSet<ChannelId>,
    channel_max: u16,
    /// What the broker has not read, while an alarm blocks this connection.
    pub(crate) unread: Option<VecDeque<Frame>>,
    pub(super) ending: Ending,
}

pub(crate) struct ChannelState {
    pub(crate) connection: ConnectionId,
    /// Its number on its connection, for the broker's texts.
    pub(super) number: usize,
    /// For consumers that start from now on.
    pub(super) prefetch: Option<NonZeroU16>,
    pub(super) global_prefetch: Option<NonZeroU16>,
    pub(super) consumers: Vec<ConsumerId>,
    pub(super) last_tag: u64,
    pub(crate) unacked: Window<Unacked>,
    pub(super) ack_timer: Timer,
    pub(super) confirms: bool,
    pub(super) transaction: Option<Transaction>,
    ending: Ending,
}

impl Model {
    pub(crate) fn connect(&mut self, endpoint: &Endpoint) -> Result<(ConnectionId, Ending)> {
        if self.faults.stopped {
            let text = "connection refused: the broker is stopped";
            return Err(BackendError::new(ErrorKind::Connection, text));
        }
        if !self.accepts(&endpoint.username, endpoint.password()) {
            let text = "403 ACCESS_REFUSED - Login was refused using authentication mechanism \
                        PLAIN. For details see the broker logfile.";
            return Err(BackendError::new(ErrorKind::Login, text));
        }
        let (id, ending) = (ConnectionId(self.new_id()), Ending::default());
        let connection = ConnectionState {
            name: endpoint.connection_name.clone(),
            user: endpoint.username.clone(),
            channels: BTreeSet::new(),
            channel_max: self.channel_max,
            unread: None,
            ending: ending.clone(),
        };
        self.connections.insert(id, connection);
        Ok((id, ending))
    }

    fn accepts(&self, user: &str, password: &str) -> bool {
        let passwords = &self.faults.passwords;
        let known = passwords.get(user).is_some_and(|known| known == password);
        !self.faults.logins_refused && (known || passwords.is_empty())
    }

    /// Ends the connection unless its user could log in with `secret`.
    pub(crate) fn update_secret(&mut self, id: ConnectionId, secret: &str) -> Result<()> {
        if self.connections.get(&id).is_some_and(|state| self.accepts(&state.user, secret)) {
            return Ok(());
        }
        let refusal = NOT_ALLOWED.because("New secret was refused by one of the backends");
        self.end_connection(id, &refusal);
        Err(refusal)
    }

    /// Makes a channel before the broker hears of it, as a client does when it picks a number.
    pub(crate) fn reserve_channel(&mut self, on: ConnectionId) -> Option<(ChannelId, Ending)> {
        let (id, ending) = (ChannelId(self.new_id()), Ending::default());
        let channels = &mut self.connections.get_mut(&on)?.channels;
        channels.insert(id);
        let channel = ChannelState {
            connection: on,
            number: channels.len(),
            prefetch: None,
            global_prefetch: None,
            consumers: Vec::new(),
            last_tag: 0,
            unacked: Window::default(),
            ack_timer: Timer::default(),
            confirms: false,
            transaction: None,
            ending: ending.clone(),
        };
        self.channels.insert(id, channel);
        Some((id, ending))
    }

    pub(super) fn open_channel(&mut self, on: ConnectionId, id: ChannelId) -> Result<()> {
        let connection = &self.connections[&on];
        let (open, max) = (connection.channels.range(..id).count(), connection.channel_max);
        if open < usize::from(max) {
            return Ok(());
        }
        Err(self.violation(NOT_ALLOWED.because(format_args!(
            "number of channels opened ({open}) has reached the negotiated channel_max ({max})"
        ))))
    }

    pub(super) fn set_prefetch(&mut self, id: ChannelId, count: NonZeroU16, global: bool) {
        let global = global && self.version < Version::V4_3;
        let channel = self.channel(id);
        // Setting a prefetch for consumers also lifts the channel's.
        channel.global_prefetch = global.then_some(count);
        if !global {
            channel.prefetch = Some(count);
        }
        self.line_up_all(id);
    }

    /// Closes a channel. Its client hears of it behind all that was sent before.
    pub(crate) fn end_channel(&mut self, id: ChannelId, why: BackendError) {
        if let Some(tell) = self.remove_channel(id, why) {
            self.tell_client(tell);
        }
    }

    /// Ends a connection on both sides at once. What is in flight is lost.
    pub(crate) fn end_connection(&mut self, id: ConnectionId, why: &BackendError) {
        let Some(connection) = self.connections.remove(&id) else { return };
        let _ = connection.ending.set(why.clone());
        for channel in connection.channels {
            if let Some(tell) = self.remove_channel(channel, why.clone()) {
                tell();
            }
        }
        self.delete_queues(|queue| queue.owner == Some(id));
    }

    pub(crate) fn end_connections(&mut self, why: &BackendError) {
        while let Some((&id, _)) = self.connections.first_key_value() {
            self.end_connection(id, why);
        }
    }

    /// Returns the way to tell the client.
    fn remove_channel(
        &mut self,
        id: ChannelId,
        why: BackendError,
    ) -> Option<impl FnOnce() + Send + use<>> {
        let consumers = std::mem::take(&mut self.channels.get_mut(&id)?.consumers);
        let outlets: Vec<_> =
            consumers.into_iter().filter_map(|id| self.remove_consumer(id)).collect();
        let mut channel = self.channels.remove(&id)?;
        self.timers.clear(&mut channel.ack_timer);
        if let Some(connection) = self.connections.get_mut(&channel.connection) {
            connection.channels.remove(&id);
            if let Some(unread) = &mut connection.unread {
                unread.retain(|frame| frame.channel != Some(id));
            }
        }
        while let Some(unacked) = channel.unacked.pop_up_to(u64::MAX) {
            self.finish(unacked, Verdict::Abandon);
        }
        Some(move || {
            let _ = channel.ending.set(why.clone());
            for outlet in outlets {
                let _ = outlet.send(Parcel::End(End::Closed(why.clone())));
            }
        })
    }
}

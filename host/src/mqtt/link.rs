//! A connection that comes back by itself.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::connection::{Connection, Loss};
use super::packet;
use crate::config::{MqttBroker, Protocol};
use crate::delivery::{Backoff, Turn};

/// Short, since the broker's queue fills while we are away.
const LONGEST_REDIAL: Duration = Duration::from_secs(2);

/// A connection that ends sooner counts as a failure, and the waits between such connections grow to this too.
const STABLE_AFTER: Duration = Duration::from_secs(10);

const SESSION_TAKEN_OVER: u8 = 0x8e;

enum State {
    Resting(Option<Instant>),
    Dialing(Pin<Box<dyn Future<Output = Result<Connection, String>>>>),
    Up(Box<Connection>, Instant),
}

pub struct Link {
    broker: Arc<MqttBroker>,
    pub client_id: String,
    persistent: bool,
    state: State,
    /// It has been told to close, so it does not come back.
    is_closing: bool,
    dials: Backoff,
    short_lives: Backoff,
    /// Why it is down, once it has failed.
    pub trouble: Option<String>,
}

impl Link {
    pub fn new(broker: Arc<MqttBroker>, client_id: String, persistent: bool) -> Self {
        let (dials, short_lives) = Default::default();
        Self {
            broker,
            client_id,
            persistent,
            state: State::Resting(None),
            is_closing: false,
            dials,
            short_lives,
            trouble: None,
        }
    }

    /// Answers whether it has just connected.
    pub fn connect(&mut self, turn: &mut Turn) -> bool {
        if let State::Resting(until) = self.state
            && !self.is_closing
            && until.is_none_or(|until| turn.reached(until))
        {
            let (broker, client_id, persistent) = (self.broker.clone(), self.client_id.clone(), self.persistent);
            self.state =
                State::Dialing(Box::pin(async move { Connection::open(&broker, &client_id, persistent).await }));
        }
        let State::Dialing(dialing) = &mut self.state else { return false };
        let address = &self.broker.address;
        match dialing.as_mut().poll(&mut turn.context()) {
            Poll::Pending => false,
            Poll::Ready(Ok(connection)) => {
                let version = if connection.grant.protocol == Protocol::V5 { "5" } else { "3.1.1" };
                tracing::info!("connected to {address} with MQTT {version} as {}", self.client_id);
                (self.state, self.trouble, self.dials) =
                    (State::Up(Box::new(connection), turn.now), None, Backoff::default());
                true
            }
            Poll::Ready(Err(reason)) => {
                let (trouble, delay) =
                    (format!("cannot connect to the MQTT broker {address}: {reason}"), self.dials.next(LONGEST_REDIAL));
                self.rest(trouble, delay, turn);
                false
            }
        }
    }

    pub fn connection(&mut self) -> Option<&mut Connection> {
        if let State::Up(connection, _) = &mut self.state { Some(connection) } else { None }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up(..))
    }

    pub fn lose(&mut self, loss: &Loss, turn: &mut Turn) {
        if self.is_closing {
            self.state = State::Resting(None);
            return;
        }
        if matches!(self.state, State::Up(_, since) if turn.now - since > STABLE_AFTER) {
            self.short_lives = Backoff::default();
        }
        let clash = format!("another client uses the client id {:?}; give each instance its own", self.client_id);
        let reason = match loss {
            Loss::Told(SESSION_TAKEN_OVER) => format!("the session was taken over: {clash}"),
            Loss::Told(reason) => format!("the broker disconnected us: {}", packet::describe(*reason)),
            // Not every broker says that a session was taken over.
            Loss::Network(reason) if self.short_lives.failures() > 0 => {
                format!("{reason}, soon again; perhaps {clash}")
            }
            Loss::Network(reason) => reason.clone(),
        };
        let delay = self.short_lives.next(STABLE_AFTER);
        self.rest(format!("lost the MQTT broker {}: {reason}", self.broker.address), delay, turn);
    }

    /// The connection did its job, so its loss is no sign of a clash.
    pub fn forgive(&mut self) {
        self.short_lives = Backoff::default();
    }

    fn rest(&mut self, trouble: String, delay: Duration, turn: &mut Turn) {
        tracing::warn!("{trouble}");
        turn.wake_at(turn.now + delay);
        (self.state, self.trouble) = (State::Resting(Some(turn.now + delay)), Some(trouble));
    }

    /// Answers whether it is closed.
    pub fn close(&mut self, turn: &mut Turn) -> bool {
        self.is_closing = true;
        let is_closed = self.connection().is_none_or(|connection| connection.say_goodbye(turn).is_err());
        if is_closed {
            self.state = State::Resting(None);
        }
        is_closed
    }
}

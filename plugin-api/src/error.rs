use std::fmt;

/// What a transformer returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What becomes of the input when a transformer fails on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, abi_stable::StableAbi)]
#[repr(u8)]
pub enum ErrorKind {
    /// The route's `<on-failure>` decides: by default, retried from Kafka and dead-lettered from MQTT.
    Other,
    /// Retried with backoff. Later messages of its MQTT topic or Kafka partition wait behind it.
    Retry,
    /// Dead-lettered.
    Permanent,
}

/// Why a transformer failed. `?` turns any error or text into one of kind [`ErrorKind::Other`].
///
/// ```
/// # use mqferry_plugin_api::{Error, ErrorKind, Result};
/// fn celsius(payload: &str) -> Result<f32> {
///     payload.parse().map_err(Error::permanent)
/// }
/// assert_eq!(celsius("warm").unwrap_err().kind(), ErrorKind::Permanent);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
}

impl Error {
    /// "Try again later": something that the transformer needs is not there now.
    pub fn retry(reason: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Retry, message: reason.to_string() }
    }

    /// "This can never work": the message itself is at fault.
    pub fn permanent(reason: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Permanent, message: reason.to_string() }
    }

    /// What becomes of the input.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `Error` is no `std::error::Error` itself, which is what allows this blanket conversion.
impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let causes = std::iter::successors(Some(&*error), |error| error.source());
        Self { kind: ErrorKind::Other, message: causes.map(ToString::to_string).collect::<Vec<_>>().join(": ") }
    }
}

//! Keeps a librdkafka client supplied with OAUTHBEARER tokens.
//!
//! librdkafka's own callback runs only while the client is polled, and would block whoever polls. A thread of its own
//! renews the tokens of idle clients too, and holds up no route while an issuer is slow.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{io, ptr, thread};

use parking_lot::{Condvar, Mutex};
use rdkafka::bindings::{rd_kafka_oauthbearer_set_token, rd_kafka_oauthbearer_set_token_failure, rd_kafka_t};
use rdkafka::types::RDKafkaRespErr;

use crate::security::{Token, TokenSource};

/// The source answers from its cache until a new token is due.
const ASK_EVERY: Duration = Duration::from_secs(1);

/// Supplies tokens until it is dropped.
pub struct Supply(Arc<Shared>);

struct Shared {
    /// `None` once the client may be gone.
    client: Mutex<Option<Handle>>,
    dropped: Condvar,
}

struct Handle(*mut rd_kafka_t);

// SAFETY: librdkafka's handles are thread-safe.
unsafe impl Send for Handle {}

impl Supply {
    /// # Safety
    /// `client` stays live until the result is dropped.
    pub unsafe fn start(client: *mut rd_kafka_t, source: TokenSource) -> io::Result<Self> {
        let shared = Arc::new(Shared { client: Mutex::new(Some(Handle(client))), dropped: Condvar::new() });
        let supply = Self(shared.clone());
        thread::Builder::new().name("tokens".into()).spawn(move || {
            let mut given = None;
            loop {
                // Fetched without the lock, so that dropping never waits for an issuer.
                let token = source.token();
                let mut client = shared.client.lock();
                let Some(handle) = &*client else { return };
                if given.as_ref() != Some(&token) {
                    token
                        .as_ref()
                        .map_err(String::clone)
                        .and_then(|token| handle.give(token))
                        .unwrap_or_else(|reason| handle.fail(&reason));
                    given = Some(token);
                }
                if !shared.dropped.wait_for(&mut client, ASK_EVERY).timed_out() {
                    return;
                }
            }
        })?;
        Ok(supply)
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        *self.0.client.lock() = None;
        self.0.dropped.notify_one();
    }
}

impl Handle {
    fn give(&self, token: &Token) -> Result<(), String> {
        // librdkafka's own explanation may quote the token.
        let refused = || "the issuer's token has expired, or holds characters that SASL cannot carry".to_owned();
        let value = CString::new(token.value.0.as_str()).map_err(|_| refused())?;
        let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let (principal, mut error) = (c"mqferry".as_ptr(), [0; 512]);
        // SAFETY: a `Handle` exists only while its client is live, and librdkafka copies the texts.
        let result = unsafe {
            rd_kafka_oauthbearer_set_token(
                self.0,
                value.as_ptr(),
                expires,
                principal,
                ptr::null_mut(),
                0,
                error.as_mut_ptr(),
                error.len(),
            )
        };
        if result == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(refused()) }
    }

    /// Makes the client report `reason` as an error. It keeps the token that it has.
    fn fail(&self, reason: &str) {
        let reason = CString::new(reason).unwrap_or_else(|_| c"no token".into());
        // SAFETY: as in `give`.
        unsafe { rd_kafka_oauthbearer_set_token_failure(self.0, reason.as_ptr()) };
    }
}

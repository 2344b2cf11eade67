//! A librdkafka client that wakes a task instead of being waited on.
//!
//! rdkafka's producer and consumer allocate for each message, panic on a header whose name is not UTF-8, and block on
//! drop while the broker is down. So these wrappers use its configs, lists and bindings, and call librdkafka directly.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use rdkafka::bindings::*;
use rdkafka::config::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr, RDKafkaType};

use super::tokens::Supply;
use crate::config::Cluster;
use crate::security::Login;

/// What the callbacks of one client write to. All but the log's run inside the calls that poll it.
pub struct Context<E> {
    pub waker: AtomicWaker,
    pub events: Mutex<Vec<E>>,
    link: Mutex<Link>,
    cluster: String,
    span: tracing::Span,
}

#[derive(Default)]
struct Link {
    is_up: bool,
    last_error: Option<String>,
}

impl<E> Context<E> {
    /// # Safety
    /// `opaque` is that of a live [`Client<E>`].
    pub unsafe fn of<'a>(opaque: *mut c_void) -> &'a Self {
        // SAFETY: the opaque is the context, which outlives the native client.
        unsafe { &*opaque.cast() }
    }
}

pub struct Client<E: Send = ()> {
    handle: *mut rd_kafka_t,
    pub queue: *mut rd_kafka_queue_t,
    context: Arc<Context<E>>,
    tokens: Option<Supply>,
}

/// What the cluster says of a topic.
pub struct TopicInfo {
    pub name: String,
    /// How many it has, or why that is not known.
    pub partitions: Result<u32, RDKafkaErrorCode>,
}

// SAFETY: librdkafka's handles and queues are thread-safe.
unsafe impl<E: Send> Send for Client<E> {}
// SAFETY: as above.
unsafe impl<E: Send> Sync for Client<E> {}

impl<E: Send> Client<E> {
    /// `callbacks` may register more of them.
    pub fn new(
        cluster: &Cluster,
        config: &ClientConfig,
        kind: RDKafkaType,
        callbacks: impl FnOnce(*mut rd_kafka_conf_t),
    ) -> Result<Self, String> {
        let (login, cluster) = (&cluster.login, cluster.id.as_str());
        let refused = |error| match error {
            // The error's own text would show the value, which may be a secret.
            KafkaError::ClientConfig(_, _, key, _) => {
                format!("librdkafka refuses the setting {key:?} of cluster {cluster:?}")
            }
            error => format!("cannot make a client for cluster {cluster:?}: {error}"),
        };
        let native = config.create_native_config().map_err(refused)?;
        let (waker, events, link) = Default::default();
        let context =
            Arc::new(Context { waker, events, link, cluster: cluster.into(), span: tracing::Span::current() });
        let (opaque, mut error) = (Arc::as_ptr(&context).cast_mut().cast(), [0; 512]);
        // SAFETY: the config is live until librdkafka takes it over, on success. The callbacks expect this context,
        // which `drop` frees after the handle. It ends the supply of tokens before the handle.
        unsafe {
            rd_kafka_conf_set_opaque(native.ptr(), opaque);
            rd_kafka_conf_set_log_cb(native.ptr(), Some(on_log::<E>));
            rd_kafka_conf_set_error_cb(native.ptr(), Some(on_error::<E>));
            rd_kafka_conf_set_stats_cb(native.ptr(), Some(on_statistics::<E>));
            callbacks(native.ptr());
            let handle = rd_kafka_new(kind, native.ptr(), error.as_mut_ptr(), error.len());
            if handle.is_null() {
                return Err(refused(KafkaError::ClientCreation(c_text(error.as_ptr()).into())));
            }
            std::mem::forget(native);
            let queue = if kind == RDKafkaType::RD_KAFKA_CONSUMER {
                rd_kafka_poll_set_consumer(handle);
                rd_kafka_queue_get_consumer(handle)
            } else {
                rd_kafka_queue_get_main(handle)
            };
            rd_kafka_queue_cb_event_enable(queue, Some(on_nonempty::<E>), opaque);
            let mut client = Self { handle, queue, context, tokens: None };
            if let Login::Token(source) = login {
                client.tokens = Some(Supply::start(handle, source.clone()).map_err(|error| error.to_string())?);
            }
            Ok(client)
        }
    }

    pub fn handle(&self) -> *mut rd_kafka_t {
        self.handle
    }

    pub fn context(&self) -> &Context<E> {
        &self.context
    }

    /// Asks for one topic, or for all. It blocks.
    pub fn topics(&self, only: Option<&str>, timeout: Duration) -> Result<Vec<TopicInfo>, String> {
        let only = only.map(CString::new).transpose().map_err(|error| error.to_string())?;
        // SAFETY: the handle is live. The topic and the answer are ours, and are freed after their last use.
        unsafe {
            let topic = only
                .as_ref()
                .map_or(ptr::null_mut(), |name| rd_kafka_topic_new(self.handle, name.as_ptr(), ptr::null_mut()));
            if only.is_some() && topic.is_null() {
                return Err(describe(rd_kafka_last_error()));
            }
            let mut answer = ptr::null();
            let error =
                rd_kafka_metadata(self.handle, only.is_none().into(), topic, &mut answer, timeout.as_millis() as c_int);
            if !topic.is_null() {
                rd_kafka_topic_destroy(topic);
            }
            let Some(metadata) = answer.as_ref() else {
                return Err(self.trouble().unwrap_or_else(|| {
                    format!("Kafka cluster {:?} does not answer: {}", self.context.cluster, describe(error))
                }));
            };
            let topics =
                (0..metadata.topic_cnt as usize).map(|index| &*metadata.topics.add(index)).map(|topic| TopicInfo {
                    name: c_text(topic.topic).into(),
                    partitions: match topic.err.into() {
                        RDKafkaErrorCode::NoError => Ok(topic.partition_cnt as u32),
                        error => Err(error),
                    },
                });
            let topics = topics.collect();
            rd_kafka_metadata_destroy(answer);
            Ok(topics)
        }
    }

    /// The id that the cluster gives itself, once any metadata has come.
    pub fn cluster_id(&self) -> Option<String> {
        // SAFETY: the handle is live, and the text is ours to free.
        unsafe {
            let text = Some(rd_kafka_clusterid(self.handle, 0)).filter(|text| !text.is_null())?;
            let id = c_text(text).into_owned();
            rd_kafka_mem_free(self.handle, text.cast());
            Some(id)
        }
    }

    /// Runs a producer's callbacks, waiting up to `millis` for one.
    pub fn poll(&self, millis: c_int) {
        // SAFETY: the handle is live.
        unsafe { rd_kafka_poll(self.handle(), millis) };
    }

    /// It had a fatal error, and must be made anew.
    pub fn has_failed(&self) -> bool {
        // SAFETY: the handle is live, and no text is asked for.
        unsafe { rd_kafka_fatal_error(self.handle, ptr::null_mut(), 0) != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR }
    }

    pub fn is_up(&self) -> bool {
        self.context().link.lock().is_up
    }

    /// Why no broker can be reached, if that is so.
    pub fn trouble(&self) -> Option<String> {
        let link = self.context().link.lock();
        let error = link.last_error.as_ref().filter(|_| !link.is_up)?;
        Some(format!("cannot reach Kafka cluster {:?}: {error}", self.context().cluster))
    }
}

impl<E: Send> Drop for Client<E> {
    fn drop(&mut self) {
        self.tokens = None;
        // SAFETY: the queue and the handle are ours, and are not used again.
        unsafe {
            rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            rd_kafka_queue_destroy(self.queue);
            rd_kafka_destroy_flags(self.handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
        }
    }
}

pub fn describe(error: RDKafkaRespErr) -> String {
    RDKafkaErrorCode::from(error).to_string()
}

/// # Safety
/// `text` is null or a C string that outlives the result.
pub unsafe fn c_text<'a>(text: *const c_char) -> std::borrow::Cow<'a, str> {
    // SAFETY: as the caller promises.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

unsafe extern "C" fn on_nonempty<E>(_: *mut rd_kafka_t, opaque: *mut c_void) {
    // SAFETY: registered with the context in `Client::new`.
    unsafe { Context::<E>::of(opaque) }.waker.wake();
}

unsafe extern "C" fn on_log<E>(handle: *const rd_kafka_t, level: c_int, facility: *const c_char, line: *const c_char) {
    if handle.is_null() {
        return;
    }
    // SAFETY: librdkafka passes its live handle and two C strings.
    let (context, facility, line) =
        unsafe { (Context::<E>::of(rd_kafka_opaque(handle)), c_text(facility), c_text(line)) };
    // `on_error` and the verdicts report the first kinds in the user's terms. One set of properties serves producers
    // and consumers, so each is bound to warn of the other's.
    let is_noise = ["FAIL", "FATAL", "ERROR", "CONFWARN"].contains(&&*facility);
    let line = line.split_once("]: ").filter(|_| line.starts_with("[thrd:")).map_or(&*line, |(_, line)| line);
    match level {
        ..=4 if facility == "OFFSET" && line.contains("offset reset") => {
            tracing::error!(parent: &context.span, "unread records are gone from Kafka, by retention or deletion: {line}");
        }
        ..=4 if !is_noise => tracing::warn!(parent: &context.span, "librdkafka: {line}"),
        _ => tracing::debug!(parent: &context.span, "librdkafka: {facility} {line}"),
    }
}

unsafe extern "C" fn on_error<E>(_: *mut rd_kafka_t, code: c_int, reason: *const c_char, opaque: *mut c_void) {
    // SAFETY: librdkafka passes the client's opaque and a C string.
    let (context, reason) = unsafe { (Context::<E>::of(opaque), c_text(reason)) };
    let mut link = context.link.lock();
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN as c_int {
        link.is_up = false;
    } else if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__FATAL as c_int {
        tracing::info!(parent: &context.span, "the Kafka client is made anew: {reason}");
    } else {
        // Without the timings at the end, repeats are equal and fold into one line.
        let reason = reason.split(" (after ").next().unwrap_or_default();
        tracing::warn!(parent: &context.span, "Kafka cluster {:?}: {reason}", context.cluster);
        link.last_error = Some(reason.into());
    }
}

unsafe extern "C" fn on_statistics<E>(_: *mut rd_kafka_t, json: *mut c_char, len: usize, opaque: *mut c_void) -> c_int {
    #[derive(serde::Deserialize)]
    struct Statistics {
        brokers: HashMap<String, Broker>,
    }
    #[derive(serde::Deserialize)]
    struct Broker {
        state: String,
    }
    // SAFETY: librdkafka passes the client's opaque and `len` bytes.
    let (context, json) = unsafe { (Context::<E>::of(opaque), slice::from_raw_parts(json.cast(), len)) };
    if let Ok(Statistics { brokers }) = serde_json::from_slice(json) {
        let mut link = context.link.lock();
        link.is_up = brokers.values().any(|broker| broker.state == "UP");
        if link.is_up && link.last_error.take().is_some() {
            tracing::info!(parent: &context.span, "Kafka cluster {:?} is reachable", context.cluster);
        }
    }
    // librdkafka frees the text.
    0
}

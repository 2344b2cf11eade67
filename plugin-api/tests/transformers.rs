//! The builders, the error paths and the context, as a transformer meets them.

use std::sync::atomic::{AtomicUsize, Ordering};

use mqferry_plugin_api::abi::{Instance, adapt, kinds};
use mqferry_plugin_api::batch::{Batch, Message, epoch_millis};
use mqferry_plugin_api::prelude::*;
use mqferry_plugin_api::testing::*;
use mqferry_plugin_api::{ErrorKind, Level};

/// The outputs of an MQTT-to-Kafka transformer with this body.
macro_rules! to_kafka {
    ($input:expr, |$msg:pat_param, $out:pat_param| $body:expr) => {{
        #[derive(Default)]
        struct Subject;
        impl MqttToKafka for Subject {
            fn transform(&self, $msg: Publish<'_>, $out: &mut KafkaOutput<'_>) -> Result<()> {
                $body
            }
        }
        TestKit::mqtt_to_kafka::<Subject>().unwrap().send($input)
    }};
}

/// The outputs of a Kafka-to-MQTT transformer with this body.
macro_rules! to_mqtt {
    ($input:expr, |$record:pat_param, $out:pat_param| $body:expr) => {{
        #[derive(Default)]
        struct Subject;
        impl KafkaToMqtt for Subject {
            fn transform(&self, $record: Record<'_>, $out: &mut MqttOutput<'_>) -> Result<()> {
                $body
            }
        }
        TestKit::kafka_to_mqtt::<Subject>().unwrap().send($input)
    }};
}

#[track_caller]
fn assert_permanent<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.expect_err("a refusal");
    assert_eq!(error.kind(), ErrorKind::Permanent, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn a_transformer_sees_every_field_of_a_publish() {
    let input = publish("a/ü").payload([0, 255]).qos(QoS::ExactlyOnce).retain(true).dup(true).packet_id(7);
    let input = input.payload_format(PayloadFormat::Unspecified).response_topic("r").correlation_data("c");
    let input = input.content_type("t").user_property("n", "1").user_property("n", "2").arrived_at(1500);
    let outputs = to_kafka!(input, |msg, _| {
        assert_eq!((msg.topic(), msg.payload(), msg.qos()), ("a/ü", &[0, 255][..], QoS::ExactlyOnce));
        assert_eq!((msg.retain(), msg.dup(), msg.packet_id()), (true, true, Some(7)));
        assert_eq!((msg.payload_format(), msg.message_expiry()), (Some(PayloadFormat::Unspecified), None));
        assert_eq!((msg.response_topic(), msg.content_type()), (Some("r"), Some("t")));
        assert_eq!((msg.correlation_data(), msg.user_property("n")), (Some(&b"c"[..]), Some("1")));
        assert_eq!(msg.user_properties().collect::<Vec<_>>(), [("n", "1"), ("n", "2")]);
        assert_eq!(msg.arrived_at().duration_since(std::time::UNIX_EPOCH)?.as_millis(), 1500);
        Ok(())
    });
    assert_eq!(outputs, Ok(vec![]));
}

#[test]
fn waiting_counts_against_the_expiry_interval() {
    let input = publish("t").message_expiry(60).arrived_at(epoch_millis() - 100_000);
    let outputs = to_kafka!(input, |msg, out| out.record("t").value(&format!("{:?}", msg.message_expiry())).emit());
    assert_eq!(outputs.unwrap()[0].value.as_deref(), Some(&b"Some(0)"[..]));
}

#[test]
fn a_transformer_sees_every_field_of_a_record() {
    let input = record("t").key("").partition(3).offset(9).timestamp(5).header("h", "1").header("h", "2");
    let outputs = to_mqtt!(input.nullable_header([255], None), |record, _| {
        assert_eq!((record.topic(), record.key(), record.value()), ("t", Some(&b""[..]), None));
        assert_eq!((record.partition(), record.offset(), record.timestamp()), (3, 9, Some(5)));
        assert_eq!(record.header("h"), Some(&b"2"[..]));
        assert_eq!(record.headers().last().map(|header| (header.name, header.value)), Some((&[255][..], None)));
        Ok(())
    });
    assert_eq!(outputs, Ok(vec![]));
}

#[test]
fn records_keep_their_order_and_default_to_the_time_of_arrival() {
    let outputs = to_kafka!(publish("t").arrived_at(42), |_, out| {
        out.record("a").key("k").value("").header("h", "1").nullable_header("h", None).partition(2).emit()?;
        out.record("b").timestamp(0).emit()
    });
    let first = record("a").key("k").value("").header("h", "1").nullable_header("h", None).partition(2).timestamp(42);
    assert_eq!(outputs.unwrap(), [first, record("b").timestamp(0)]);
}

#[test]
fn a_publish_carries_every_field_that_was_set() {
    let outputs = to_mqtt!(record("t"), |_, out| {
        let full = out.publish("a").payload("é").qos(QoS::AtMostOnce).retain(true).message_expiry(9);
        let full = full.payload_format(PayloadFormat::Utf8).response_topic("r").correlation_data(&[0]);
        full.content_type("c").user_property("n", "v").user_property("n", [0, 255]).emit()?;
        out.publish("b").emit()
    });
    let full = publish("a").payload("é").qos(QoS::AtMostOnce).retain(true).message_expiry(9).content_type("c");
    let full = full.payload_format(PayloadFormat::Utf8).response_topic("r").correlation_data([0]);
    assert_eq!(outputs.unwrap(), [full.user_property("n", "v").user_property("n", "base64:AP8="), publish("b")]);
}

#[test]
fn a_builder_that_is_dropped_leaves_nothing_behind() {
    let outputs = to_kafka!(publish("t"), |_, out| {
        let _ = out.record("a").header("stale", "x");
        out.record("b").emit()
    });
    assert_eq!(outputs.unwrap(), [record("b")]);
}

#[test]
fn the_record_builder_refuses_what_kafka_never_accepts() {
    let to = |topic: &str| to_kafka!(publish(topic), |msg, out| out.record(msg.topic()).emit());
    for topic in ["", ".", "..", "a/b", "a b", "ü", &"x".repeat(250)] {
        assert_permanent(to(topic), "is not a legal Kafka topic");
    }
    assert_eq!(to(&"x".repeat(249)).unwrap().len(), 1);
    assert_permanent(to_kafka!(publish("t"), |_, out| out.record("t").partition(-1).emit()), "partition -1");
    assert_permanent(to_kafka!(publish("t"), |_, out| out.record("t").timestamp(-5).emit()), "timestamp -5");
}

#[test]
fn the_publish_builder_refuses_what_no_broker_accepts() {
    let to = |topic: &str| to_mqtt!(record(topic), |record, out| out.publish(record.topic()).emit());
    for topic in ["", "a/#", "+/b", "a\0", "a\n", "\u{85}", "\u{ffff}", "\u{fdd0}", &"ü".repeat(32_768)] {
        assert_permanent(to(topic), "is not a legal MQTT topic");
    }
    assert_eq!(to(&"x".repeat(65_535)).unwrap().len(), 1);
    macro_rules! refused {
        ($words:literal: $($call:tt)+) => {
            assert_permanent(to_mqtt!(record("t"), |_, out| out.publish("t").$($call)+.emit()), $words)
        };
    }
    refused!("response topic": response_topic("a/+"));
    refused!("content type": content_type("a\0"));
    refused!("correlation data": correlation_data(&vec![0; 65_536]));
    refused!("user property's value": user_property("n", vec![0; 60_000]));
    refused!("above 0": message_expiry(0));
    refused!("marked as UTF-8": payload_format(PayloadFormat::Utf8).payload(&[255]));
}

#[test]
fn an_error_keeps_its_kind_and_its_text() {
    assert_eq!(to_kafka!(publish("t"), |_, _| Err(Error::retry("later"))), Err(Error::retry("later")));
    let error = to_kafka!(publish("t"), |_, _| Ok("x".parse::<u8>().map(drop)?)).unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Other, "invalid digit found in string"));
}

/// Emits a record, and then panics if the payload says so.
#[derive(Default)]
struct Brittle;

impl MqttToKafka for Brittle {
    fn transform(&self, msg: Publish<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
        out.record("t").value(msg.payload()).emit()?;
        assert!(msg.payload() != b"bad", "cannot take {}", msg.topic());
        Ok(())
    }
}

#[test]
fn a_panic_becomes_an_error_with_its_place_and_the_instance_lives_on() {
    let kit = TestKit::mqtt_to_kafka::<Brittle>().unwrap();
    let error = kit.publish("a/b", "bad").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Other);
    assert!(error.to_string().starts_with(&format!("panicked at {}:", file!())), "{error}");
    assert!(error.to_string().ends_with("cannot take a/b"), "{error}");
    assert_eq!(kit.publish("a/b", "good").unwrap(), [record("t").value("good")]);
}

#[test]
fn a_failure_keeps_earlier_outputs_of_the_batch_and_discards_its_own() {
    let inputs: Batch = [b"one", b"two", b"bad", b"end"]
        .map(|body| Message { topic: b"t", body: Some(body), ..Message::default() })
        .into_iter()
        .collect();
    let instance = adapt::<kinds::MqttToKafka, _>(Brittle, TestHost::default().handle());
    let Ok(Instance::Transformer(transformer)) = instance else { panic!("no transformer") };
    let mut outputs = Batch::default();
    let progress = transformer.transform(&inputs, [1, 2, 3][..].into(), &mut outputs);
    assert_eq!((progress.done, progress.failure.is_some(), outputs.len()), (1, true, 1));
    let output = outputs.get_output(&inputs, 0);
    assert_eq!((output.input, output.body), (1, Some(&b"two"[..])));
}

#[test]
fn panics_in_default_init_and_drop_stop_at_the_boundary() {
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    struct PanicsIn<const STEP: u8>;
    impl<const STEP: u8> Default for PanicsIn<STEP> {
        fn default() -> Self {
            assert!(STEP != 0, "in default");
            Self
        }
    }
    impl<const STEP: u8> Drop for PanicsIn<STEP> {
        fn drop(&mut self) {
            DROPS.fetch_add(1, Ordering::Relaxed);
            assert!(STEP != 2, "in drop");
        }
    }
    impl<const STEP: u8> Partitioner for PanicsIn<STEP> {
        fn init(&mut self, _: &Context) -> Result<()> {
            assert!(STEP != 1, "in init");
            Ok(())
        }
        fn partition(&self, _: Option<&[u8]>, _: Option<&[u8]>, _: u32) -> Result<u32> {
            std::panic::panic_any(7)
        }
    }
    assert!(TestPartitioner::new::<PanicsIn<0>>().err().unwrap().to_string().ends_with("in default"));
    assert!(TestPartitioner::new::<PanicsIn<1>>().err().unwrap().to_string().ends_with("in init"));
    let partitioner = TestPartitioner::new::<PanicsIn<2>>().unwrap();
    assert!(partitioner.partition(&record("t"), 1).unwrap_err().to_string().ends_with("no message"));
    drop(partitioner);
    assert_eq!(DROPS.load(Ordering::Relaxed), 2);
}

#[test]
fn the_context_offers_settings_the_log_metrics_and_topics() {
    #[derive(Default)]
    struct Curious;
    impl KafkaToKafka for Curious {
        fn init(&mut self, context: &Context) -> Result<()> {
            context.warn(format_args!("{} on {}", context.route_id(), context.cluster().id));
            assert_eq!(context.settings().collect::<Vec<_>>(), [("a", "1"), ("a", "2")]);
            assert_eq!((context.setting("a"), context.setting("b")), (Some("1"), None));
            context.counter("seen")?.add(2);
            context.counter("seen")?.increment();
            assert!(context.gauge("seen").is_err());
            context.gauge("level")?.set(5.0);
            context.gauge("level")?.add(-1.5);
            context.histogram("size")?.observe(8.0);
            Ok(())
        }
        fn transform(&self, _: Record<'_>, out: &mut KafkaOutput<'_>) -> Result<()> {
            let (topics, names) = (out.context().topics(), ["old", "new", "a/b"]);
            assert_eq!(topics.states(&names), [TopicState::Exists, TopicState::Missing, TopicState::Failure]);
            assert_eq!(
                topics.create_all(&names),
                [TopicCreation::Exists, TopicCreation::Created, TopicCreation::Failure]
            );
            Ok(())
        }
    }
    let host = TestHost::default().setting("a", "1").setting("a", "2").topic("old");
    assert_eq!(host.kafka_to_kafka::<Curious>().unwrap().send(record("t")), Ok(vec![]));
    assert_eq!(host.take_logs(), [(Level::Warn, "test-route on test-cluster".into())]);
    assert_eq!((host.metric("seen"), host.metric("level")), (Some(3.0), Some(3.5)));
    assert_eq!(host.observations("size"), [8.0]);
    assert_eq!(host.topics(), ["new", "old"]);
}

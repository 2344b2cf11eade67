use mqferry_plugin_api::testing::{TestHost, TestKit, publish, record};
use mqferry_plugin_api::{ErrorKind, Level};

use super::*;

#[test]
fn init_logs_the_cluster() -> Result<()> {
    let logs = TestKit::mqtt_to_kafka::<ToKafka>()?.host().take_logs();
    assert_eq!(logs, [(Level::Info, "hello, Kafka cluster test-cluster at localhost:9092".into())]);
    Ok(())
}

#[test]
fn slashes_become_dots_and_nothing_else_changes() -> Result<()> {
    let kit = TestKit::mqtt_to_kafka::<ToKafka>()?;
    assert_eq!(kit.publish("my-topic", "")?, [record("my-topic").value("")]);
    assert_eq!(kit.publish("my-topic/with/levels", "x")?, [record("my-topic.with.levels").value("x")]);
    Ok(())
}

#[test]
fn user_properties_become_headers_in_order() -> Result<()> {
    let input =
        publish("test/topic").payload("p").user_property("b", "1").user_property("a", "2").user_property("b", "3");
    let expected = record("test.topic").value("p").header("b", "1").header("a", "2").header("b", "3");
    assert_eq!(TestKit::mqtt_to_kafka::<ToKafka>()?.send(input)?, [expected]);
    Ok(())
}

#[test]
fn only_a_missing_topic_is_created() -> Result<()> {
    let kit = TestHost::default().topic("old").mqtt_to_kafka::<ToKafka>()?;
    for topic in ["old", "new", "new"] {
        assert_eq!(kit.publish(topic, "x")?.len(), 1);
    }
    assert_eq!(kit.host().topic_queries(), ["old", "new", "new"]);
    assert_eq!(kit.host().topic_creations(), ["new"]);
    Ok(())
}

#[test]
fn a_failed_query_asks_for_a_retry_and_creates_nothing() -> Result<()> {
    let kit = TestKit::mqtt_to_kafka::<ToKafka>()?;
    kit.host().fail_topic_queries(true);
    assert_eq!(kit.publish("a", "x").unwrap_err().kind(), ErrorKind::Retry);
    assert!(kit.host().topic_creations().is_empty());
    Ok(())
}

#[test]
fn a_failed_creation_asks_for_a_retry_that_can_succeed() -> Result<()> {
    let kit = TestKit::mqtt_to_kafka::<ToKafka>()?;
    kit.host().fail_topic_creation(true);
    assert_eq!(kit.publish("a", "x").unwrap_err().kind(), ErrorKind::Retry);
    kit.host().fail_topic_creation(false);
    assert_eq!(kit.publish("a", "x")?, [record("a").value("x")]);
    Ok(())
}

#[test]
fn an_illegal_topic_name_can_never_work() -> Result<()> {
    let kit = TestKit::mqtt_to_kafka::<ToKafka>()?;
    for topic in ["hall 7/temp", "küche", "/", &"a/".repeat(125)] {
        assert_eq!(kit.publish(topic, "x").unwrap_err().kind(), ErrorKind::Permanent, "{topic}");
    }
    assert!(kit.host().topic_queries().is_empty());
    Ok(())
}

#[test]
fn a_record_is_published_under_its_topic_with_its_headers() -> Result<()> {
    let kit = TestKit::kafka_to_mqtt::<ToMqtt>()?;
    let outputs =
        kit.send(record("a.b").key("ignored").value("test").header("n", "v").nullable_header("null", None))?;
    assert_eq!(outputs, [publish("a.b").payload("test").user_property("n", "v").user_property("null", "")]);
    assert_eq!(kit.host().metric(MISSING_VALUES), Some(0.0));
    Ok(())
}

#[test]
fn a_record_with_no_value_is_counted_and_published_empty() -> Result<()> {
    let kit = TestKit::kafka_to_mqtt::<ToMqtt>()?;
    assert_eq!(kit.send(record("a"))?, [publish("a")]);
    assert_eq!(kit.host().metric(MISSING_VALUES), Some(1.0));
    Ok(())
}

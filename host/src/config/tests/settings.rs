//! What each element becomes in the model.

use std::time::Duration;

use mqferry_plugin_api::QoS;

use super::*;

#[test]
fn every_element_reaches_the_model() {
    let Loaded { config, warnings, .. } = Folder::new().config(FULL).valid();
    assert_eq!(warnings, [""; 0]);
    let mqtt = MqttBroker {
        address: "mqtt://127.0.0.1:1884".parse().unwrap(),
        username: Some("brücke".into()),
        password: Some(Secret("p&ss".into())),
        protocol: Some(Protocol::V5),
        max_qos: QoS::AtLeastOnce,
        session_expiry_seconds: 3600,
        shared_group: Some("bridges".into()),
        ..MqttBroker::default()
    };
    assert_eq!((config.mqtt, config.spool_max_bytes, config.dead_letters_max_bytes), (mqtt, 0, 5_000_000));
    let [plant, cloud] = config.clusters.try_into().unwrap();
    assert_eq!(plant.properties, [("compression.type".into(), Secret("zstd".into()))]);

    let [readings, enrich, commands, alerts, mirror, clean] = config.routes.try_into().unwrap();
    let filters = vec!["köln/+/temp".into(), "oslo/#".into()];
    assert_eq!(readings.source, Source::Mqtt(MqttSource { filters, accept_own_messages: true }));
    let sink = KafkaSink { cluster: plant.clone(), acks: Acks::One, max_request_bytes: 2_000_000, uniform: true };
    assert_eq!((readings.sink, readings.on_failure), (Sink::Kafka(sink), OnFailure::Retry));
    assert_eq!((readings.mqtt_client_id.as_deref(), readings.logic.propagate_trace), (Some("plant-readings"), true));

    let logic = Logic {
        transform: Transform::Plugin("plant.Enrich".into()),
        partitioner: Some("plant.ByLine".into()),
        settings: vec![("file".into(), Secret("lines.json".into()))],
        propagate_trace: false,
    };
    assert_eq!((enrich.logic, enrich.concurrency), (logic, 16));

    let source = KafkaSource {
        cluster: plant,
        topics: vec!["commands".into()],
        patterns: vec![TopicPattern::new("cmd-(.)*").unwrap()],
        group: "devices".into(),
        start: Start::Earliest,
        max_age: Some(Duration::from_secs(60)),
    };
    assert_eq!(commands.source, Source::Kafka(source));
    assert_eq!(commands.sink, Sink::Mqtt(MqttSink { connections: Some(2), max_rate: Some(100) }));
    assert_eq!((alerts.kind(), clean.kind()), (Kind::KafkaToMqtt, Kind::KafkaToKafka));
    assert_eq!(mirror.cluster(), Some(&cloud));
}

#[test]
fn the_defaults_lose_nothing() {
    let config = with(up("out", "") + &down("") + &across("out", "")).valid().config;
    assert_eq!((config.spool_max_bytes, config.dead_letters_max_bytes), (1 << 30, 1 << 30));
    let [up, down, across] = config.routes.try_into().unwrap();
    assert!(matches!(
        up.sink,
        Sink::Kafka(KafkaSink { acks: Acks::All, max_request_bytes: 1_048_576, uniform: false, .. })
    ));
    assert!(
        matches!(&down.source, Source::Kafka(KafkaSource { start: Start::Latest, group, .. }) if group == "mqferry-down")
    );
    assert!(matches!(across.source, Source::Kafka(KafkaSource { start: Start::Earliest, .. })));
    assert_eq!(
        [up.on_failure, down.on_failure, across.on_failure],
        [OnFailure::DeadLetter, OnFailure::Retry, OnFailure::Retry]
    );
}

#[test]
fn a_config_with_no_routes_is_valid() {
    assert_eq!(Folder::new().config("<kafka-configuration/>").valid().config.routes, []);
    assert_eq!(with("<mqtt-to-kafka-mappings><!-- later --></mqtt-to-kafka-mappings>").valid().config.routes, []);
}

#[test]
fn hivemqs_oddities_mean_what_they_did_there() {
    let plain = with_cluster("").valid().config;
    for odd in ["<tls><enabled>no</enabled></tls>", "<authentication>\n  </authentication>"] {
        assert_eq!(with_cluster(odd).valid().config, plain);
    }
    let legacy = up("out", "").replace("mqtt-to-kafka-mapping", "topic-mapping");
    assert_eq!(with(legacy).route(), with(up("out", "")).route());
}

#[test]
fn the_newest_place_of_the_config_wins() {
    let mut folder = Folder::new();
    for (index, place) in CONFIG_FILES.iter().rev().enumerate() {
        folder = folder.file(place, document("", &tag("spool", tag("max-size-bytes", index))));
        assert_eq!(folder.valid().config.spool_max_bytes, index as u64);
    }
}

#[test]
fn one_notice_names_all_that_has_no_effect() {
    let sampling = down("<tracing><sampling><enabled>true</enabled></sampling></tracing>");
    let folder = with(sampling + "\n" + &tag("internal", pair("option", "threads", "4")));
    folder.warns("notice: <sampling> (line 1), <internal> (line 2) have no effect here");
    assert!(folder.route().logic.propagate_trace);
    with_cluster("<tls><enabled>false</enabled><truststore><path>x</path></truststore></tls>").warns("<truststore>");
    with("<spool size='1'/>").warns("the attributes of <spool> have no effect");
}

#[test]
fn a_pattern_matches_whole_names_as_in_java() {
    let matches = |pattern, name| TopicPattern::new(pattern).unwrap().0.is_match(name);
    assert!(matches("test-(.)*", "test-1") && !matches("test-(.)*", "my-test-1"));
    assert!(matches("a|b", "b") && !matches("a|b", "ab"));
    assert!(matches(r"\Qa.b\E\d", "a.b1") && !matches(r"\Qa.b\E\d", "axb1"));
    assert!(TopicPattern::new("a)|(b").is_err());
    with_pattern(down(""), "(?!_).*").refuses("look-around");
}

#[test]
fn a_pattern_that_looks_like_a_glob_gets_a_warning() {
    for glob in ["first-pattern-*", "cmd*", r"cmd\.*"] {
        with_pattern(down(""), glob).warns("looks like a glob");
    }
    for regex in ["cmd-.*", "cmd-(.)*", r"cmd\d*", "[a-z]*"] {
        assert_eq!(with_pattern(down(""), regex).valid().warnings, [""; 0]);
    }
    with_pattern(down(""), "*-events").refuses("write .* for");
}

#[test]
fn server_lists_may_be_spaced_wrapped_and_without_ports() {
    let list = "a:1, PLAINTEXT://b:2,\n    c,[::1]:3,::1,[::1],";
    assert_eq!(parse_servers(list).unwrap(), "a:1,b:2,c:9092,[::1]:3,[::1]:9092,[::1]:9092");
    for bad in ["", "a:0", "a:70000", "a:1;b:2", "a:", "user@a:1"] {
        assert!(parse_servers(bad).is_err(), "{bad}");
    }
}

#[test]
fn filters_follow_the_mqtt_specification() {
    for good in ["#", "+", "a/+/b/#", "/", "a//b", "$SYS/#", "ü b"] {
        assert_eq!(check_filter(good), Ok(()));
    }
    for bad in ["", "a#", "a/#/b", "a+/b", "#/", "a\tb", "$share/g/a"] {
        assert!(check_filter(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_variables_value_stays_text() {
    let value = "</password>&amp; ${OTHER} ${mqtt:topic} <!-- ";
    for form in ["${SECRET}", "${ENV:SECRET}", "${FILE:secrets/mqtt}"] {
        let folder = with(tag("mqtt-broker", tag("password", format!("a{form}$${{b}}"))));
        let folder = folder.variable("SECRET", value).file("secrets/mqtt", format!("\u{feff}{value}\r\n"));
        assert_eq!(folder.valid().config.mqtt.password, Some(Secret(format!("a{value}${{b}}"))));
    }
    let size = up("out", &tag("kafka-max-request-size-bytes", "${SIZE}"));
    assert!(
        matches!(with(size).variable("SIZE", "5000\n").route().sink, Sink::Kafka(sink) if sink.max_request_bytes == 5000)
    );
}

#[test]
fn files_to_watch_are_listed_even_when_they_are_missing() {
    let folder = with(tag("mqtt-broker", tag("password", "${FILE:secret}")));
    let expected = ["config/config.xml", "secret"].map(|file| folder.dir.path().join(file));
    assert_eq!(folder.load().unwrap_err().files, expected);
    assert_eq!(folder.file("secret", "x").valid().files, expected);
}

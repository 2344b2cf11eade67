//! What users are told about a config that is wrong.

use super::*;

#[test]
fn an_error_shows_its_place_its_cause_and_its_fix() {
    let wrong = FULL.replacen("<cluster-id>plant", "<cluster-id>plant1", 1);
    let folder = Folder::new().config(wrong);
    let report = folder.load().unwrap_err();
    let local = |text: String| text.replace(&format!("{}/", folder.dir.path().display()), "");
    let expected = r#"config/config.xml has 1 error

error: no Kafka cluster has the id "plant1"
  --> config/config.xml:40:25
   |
40 |             <cluster-id>plant1</cluster-id>
   |                         ^^^^^^ in route "readings"
   = fix: write "plant", or add a <kafka-cluster> with the id "plant1""#;
    assert_eq!(local(report.to_string()), expected);
    assert!(
        local(report.brief()).starts_with("config/config.xml:40:25: no Kafka cluster has the id \"plant1\"; write")
    );
}

#[test]
fn all_errors_come_at_once_in_the_order_of_the_file() {
    let edits = [("<max-qos>1", "<max-qos>3"), ("oslo/#", "oslo#"), ("concurrency>", "concurency>"), ("//qos", "QOS")];
    let wrong = edits.iter().fold(FULL.to_owned(), |text, (right, wrong)| text.replace(right, wrong));
    let brief = Folder::new().config(wrong).load().unwrap_err().brief();
    let expected = ["from 0 to 2", "not a legal MQTT topic filter", "write <concurrency>", "\"QOS\" is not set"];
    assert_eq!(brief.lines().count(), expected.len(), "{brief}");
    assert!(brief.lines().zip(expected).all(|(line, text)| line.contains(text)), "{brief}");
}

#[test]
fn each_slip_gives_one_error_that_names_it() {
    let edited = |from: &str, to: &str| up("out", "").replace(from, to);
    for (routes, text) in [
        (edited("kafka-topic>", "kafka-topik>"), "write <kafka-topic>"),
        (edited("mqtt-topic-filters>", "MQTT-Topic-Filters>"), "write <mqtt-topic-filters>"),
        (edited("<kafka-topic>out</kafka-topic>", ""), "has no <kafka-topic>"),
        (edited("<mqtt-topic-filter>#</mqtt-topic-filter>", ""), "<mqtt-topic-filters> is empty"),
        (edited(">#<", ">$share/g/a<"), "<shared-group>"),
        (edited(">#<", ">a\n   b<"), "broken across lines"),
        (edited(">up<", ">../up<"), "a-z, 0-9"),
        (up("out", "<max-rate>5</max-rate>"), "<kafka-to-mqtt-mapping>"),
        (up("out", "<kafka-topic>again</kafka-topic>"), "already has <kafka-topic>"),
        (up("out", "<kafka-acks>2</kafka-acks>"), "one of ZERO, ONE, ALL"),
        (up("out", "<concurrency>257</concurrency>"), "from 1 to 256"),
        (up("out", "<concurrency>${//n}</concurrency>"), "cannot hold a placeholder"),
        (up("out", "<copy-properties/>"), "is empty"),
        (up("out", "<kafka-partition-strategy>uniform-based</kafka-partition-strategy>"), "holds elements"),
        (up("out", &tag("kafka-record-headers", tag("kafka-record-header", "<key>k</key>"))), "takes one value"),
        (up("a/b", ""), "not a legal Kafka topic"),
        (up("${kafka:key}", ""), "from MQTT there are"),
        (up("${//a[x]}", ""), "write a path"),
        (up("${mqtt:topic", ""), "no closing }"),
        (up("${TOPIC:-out}", ""), "there are no defaults"),
        (down(&to_topic("cmd/#")), "not a legal MQTT topic"),
        (down(&to_topic("${mqtt:topic}")), "from Kafka there are"),
        (down("<use-schema-registry>local</use-schema-registry>"), "there is no <local-schema-registry>"),
        (up("out", "") + &down("").replace(">down<", ">up<"), "has this id too"),
        (edited(">up<", ">a-b<") + &down("").replace(">down<", ">a_b<"), "the same metric names"),
        (
            up("out", "<mqtt-client-id>c</mqtt-client-id>") + &down("<mqtt-client-id>c</mqtt-client-id>"),
            "client id too",
        ),
        (tag("mqtt-broker", tag("password", "x".repeat(65_536))), "65,535 bytes"),
        (tag("mqtt-broker", tag("url", "tcp://broker")), "write mqtt://"),
        (tag("mqtt-broker", tag("url", "mqtt://broker") + "<tls/>"), "write mqtts://"),
    ] {
        with(routes).refuses(text);
    }
    let login = |xml: &str| tag("authentication", xml.replace("USER", "<username>u</username><password>p</password>"));
    for (cluster, text) in [
        (tag("properties", pair("property", "max.request.size", "1")), "librdkafka has no setting"),
        (login("<none/><plain>USER</plain>"), "already has <none>"),
        (login("<scram-sha256>USER<token-auth>true</token-auth></scram-sha256>"), "delegation tokens"),
        (login("<aws-credential/>"), "set AWS_REGION"),
        (tag("tls", "<enabled>true</enabled><protocols><protocol>SSL</protocol></protocols>"), "no TLS version"),
        (tag("tls", "<enabled>true</enabled><truststore><path>x.jks</path></truststore>"), "cannot read the file"),
    ] {
        with_cluster(cluster).refuses(text);
    }
}

#[test]
fn kerberos_works_or_says_how_to_get_it() {
    let folder = with_cluster(tag("authentication", "<gssapi><principal>bridge</principal></gssapi>"));
    if cfg!(feature = "kerberos") {
        assert!(matches!(folder.valid().config.clusters[0].login, crate::security::Login::Kerberos(_)));
    } else {
        folder.refuses("--features kerberos");
    }
}

#[test]
fn a_route_that_would_read_its_own_output_is_refused() {
    let endless = "would read its own output";
    with(across("in", "")).refuses(endless);
    with(across("${kafka:topic}", "")).refuses(endless);
    with_pattern(across("out", ""), ".*").refuses(endless);
    with_pattern(across("${kafka:topic}.copy", ""), r"plant\..+").refuses(endless);
    with_pattern(across("copy.${kafka:topic}", ""), r"plant\..+").valid();

    let back = route("kafka-to-kafka-mapping", "back", &(READS_IN.replace("in", "out") + &tag("kafka-topic", "in")));
    let both = across("out", "").replace("</kafka-to-kafka-mappings>", &(back + "</kafka-to-kafka-mappings>"));
    assert!(with(both).load().unwrap_err().brief().contains("its own output through route \"back\""));

    // Two ids for the same brokers are one cluster.
    Folder::new().config(FULL.replace("127.0.0.1:9192", "127.0.0.1:9093")).refuses(endless);
}

#[test]
fn no_error_warning_or_debug_print_shows_a_secret() {
    let broker = |xml: &str| tag("mqtt-broker", xml);
    let leaks = [
        broker("<password>hunter2</password><max-qos>9</max-qos><!-- was hunter2 -->"),
        broker("<pasword>hunter2</pasword>"),
        broker("<pw value='hunter2'>hunter2</pw>"),
        broker("<password>a</password><password>hunter2</password>"),
        broker("<password>a<hunter2>b</password>"),
        broker("<password>a<hunter2/>b</password>"),
        broker("<password>a</hunter2></password>"),
        broker("<password>a&hunter2;</password>"),
        broker("<password>a&hunter2</password>"),
        broker("<password>a${hunter2}</password>"),
        broker("<password>a${hunter2</password>"),
        broker("<password>a${//hunter2}</password>"),
        broker("<password>hunter2"),
        broker("hunter2"),
        broker("<url>mqtt://user:hunter2@broker</url>"),
        broker("<max-qos>${SECRET}</max-qos>"),
        up("out", "<password>hunter2</password>"),
    ];
    let clusters = [
        tag("properties", pair("property", "linger.ms", "hunter2")),
        tag("properties", pair("property", "sasl.jaas.config", "hunter2")),
        tag("authentication", tag("plain", "<username>u</username><password>hunter2</password>")),
        tag("authentication", tag("microsoft-entra-id", "hunter2")),
    ];
    for folder in leaks.iter().map(with).chain(clusters.iter().map(with_cluster)) {
        let shown = match folder.variable("SECRET", "hunter2").load() {
            Ok(loaded) => format!("{loaded:?}"),
            Err(report) => format!("{report} {} {report:?}", report.brief()),
        };
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

//! The other tests are worth only as much as these parts.

use crate::support::*;

#[test]
fn the_tally_counts_what_is_lost_doubled_and_out_of_order() {
    assert_eq!(Tally::of(0..6, [1, 0, 3, 2, 5, 4]), Tally::PERFECT);
    assert_eq!(Tally::of(0..9, [4, 0, 1, 1, 2, 8]), Tally { lost: 4, doubled: 1, reordered: 1 });
}

#[test]
fn the_mqtt_broker_queues_for_a_slow_subscriber_and_comes_back_on_its_port() {
    let mut broker = Broker::start();
    broker.down();
    broker.up();
    let proxy = Proxy::to(broker.port());
    let subscriber = Client::connect(proxy.port());
    subscriber.subscribe("$share/group/t/#");
    proxy.hold();
    Client::connect(broker.port()).publish_numbers("t", 0..5000);
    proxy.forward();
    assert_eq!(subscriber.tally(5000), Tally::PERFECT);
}

#[test]
fn the_kafka_stand_in_keeps_its_records_through_an_outage() {
    let kafka = Kafka::mock(&["t"]);
    kafka.produce_numbers("t", 0..1000);
    kafka.down();
    kafka.up();
    assert_eq!(kafka.reader("t").tally(1000), Tally::PERFECT);
    assert_eq!((kafka.count("t"), kafka.partitions("other")), (1000, None));
}

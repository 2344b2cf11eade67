//! rumqttc's codec is the independent side of each comparison.

use bytes::BytesMut;
use proptest::prelude::*;
use rumqttc::v5::mqttbytes::{qos, v5};

use super::*;

fn decode_whole<'a>(bytes: &'a [u8], protocol: Protocol, scratch: &'a mut Scratch) -> Result<Packet<'a>, Malformed> {
    let (header, size) = frame(bytes)?.ok_or("no header")?;
    decode(bytes[0], bytes.get(header..size).ok_or("not whole")?, protocol, scratch)
}

fn written(publish: &v5::Publish) -> BytesMut {
    let mut bytes = BytesMut::new();
    publish.write(&mut bytes).unwrap();
    bytes
}

prop_compose! {
    fn a_publish()(
        (topic, level, pkid, dup, retain) in ("[aü/]{1,20}", 0..3u8, 1..=u16::MAX, any::<bool>(), any::<bool>()),
        payload in prop::collection::vec(any::<u8>(), 0..300),
        (payload_format_indicator, message_expiry_interval) in (prop::option::of(0..2u8), any::<Option<u32>>()),
        (response_topic, content_type) in (prop::option::of("[a/]{1,9}"), prop::option::of(".{0,9}")),
        correlation_data in any::<Option<Vec<u8>>>(),
        user_properties in prop::collection::vec(("[ab]", ".{0,70}"), 0..4),
        subscription_identifiers in prop::collection::vec(1..=LARGEST_PACKET, 0..5),
    ) -> v5::Publish {
        let properties = v5::PublishProperties {
            payload_format_indicator, message_expiry_interval, response_topic, content_type, user_properties,
            subscription_identifiers, correlation_data: correlation_data.map(Into::into), topic_alias: None,
        };
        let publish = v5::Publish::new(topic, qos(level).unwrap(), payload, Some(properties));
        v5::Publish { pkid: if level > 0 { pkid } else { 0 }, dup, retain, ..publish }
    }
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn a_publish_survives_decoding_and_encoding(mut publish in a_publish()) {
        let (bytes, mut scratch) = (written(&publish), Scratch::default());
        let Ok(Packet::Publish { message, subscription_ids }) = decode_whole(&bytes, Protocol::V5, &mut scratch) else {
            panic!("not decoded");
        };
        let ids = std::mem::take(&mut publish.properties.as_mut().unwrap().subscription_identifiers);
        prop_assert!(subscription_ids.iter().map(|id| *id as usize).eq(ids));
        let (mut properties, mut again) = (Vec::new(), Vec::new());
        encode_properties(&mut properties, &message, None);
        encode_publish(&mut again, &message, Some(&properties), LARGEST_PACKET).unwrap();
        prop_assert_eq!(encode_publish(&mut Vec::new(), &message, Some(&properties), again.len() - 1), Err(again.len()));
        publish.properties.take_if(|properties| *properties == v5::PublishProperties::default());
        prop_assert_eq!(v5::Packet::read(&mut again[..].into(), None).unwrap(), v5::Packet::Publish(publish));
    }

    #[test]
    fn a_damaged_publish_is_refused_or_has_text_for_a_topic(publish in a_publish(), at: prop::sample::Index, byte: u8) {
        let mut bytes = written(&publish);
        *at.get_mut(&mut bytes) = byte;
        for protocol in [Protocol::V311, Protocol::V5] {
            if let Ok(Packet::Publish { message, .. }) = decode_whole(&bytes, protocol, &mut Scratch::default()) {
                prop_assert!(str::from_utf8(message.topic).is_ok_and(|topic| !topic.is_empty()));
            }
        }
    }

    #[test]
    fn noise_is_refused_unless_a_broker_may_send_its_type(first: u8, body in prop::collection::vec(any::<u8>(), 0..40)) {
        let is_decoded = decode(first, &body, Protocol::V5, &mut Scratch::default()).is_ok();
        prop_assert!(!is_decoded || [3, 4, 5, 6, 7, 9, 11, 13, 14].contains(&(first >> 4)));
    }
}

/// When this fails, the reason for decoding PUBLISH here has halved.
#[test]
fn rumqttc_corrupts_a_publish_with_three_subscription_ids() {
    let properties = v5::PublishProperties {
        subscription_identifiers: vec![1, 2, 3],
        payload_format_indicator: Some(0),
        content_type: Some(String::new()),
        ..Default::default()
    };
    let publish = v5::Publish::new("t", qos(0).unwrap(), "payload", Some(properties));
    assert_ne!(v5::Packet::read(&mut written(&publish), None).ok(), Some(v5::Packet::Publish(publish)));
}

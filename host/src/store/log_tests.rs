use mqferry_plugin_api::batch::Pairs;
use mqferry_plugin_api::{PayloadFormat, QoS};
use proptest::prelude::*;

use super::*;

fn append(log: &mut Log, bodies: &[Vec<u8>]) {
    for body in bodies {
        log.stage(&Message { topic: b"t", body: Some(body), ..Message::default() }, None);
    }
    log.commit().unwrap();
}

fn bodies(folder: &Path) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    let keep = |message: &Message<'_>, _: Option<Failure<'_>>| {
        all.push(message.body.unwrap().to_vec());
        Ok(())
    };
    Log::open(folder).unwrap().scan(keep).unwrap();
    all
}

fn segments(folder: &Path) -> Vec<PathBuf> {
    Log::open(folder).unwrap().segments.into_iter().map(|segment| segment.path).collect()
}

/// A segment as format version 1 writes it. Every later version must read these bytes.
const VERSION_1: &str = "6d716665727279000100000056000000d254771eb849032403612f6201036b65790104626f64791301000000\
    6e0100000076010000006effffffff0180a0abfef9620106d804020100bc050101013c01027265010200ff010a746578742f706c6169\
    6e010377687982a0abfef962";

#[test]
fn format_version_1_keeps_every_field() {
    let mut pairs = Vec::new();
    Pairs::append(&mut pairs, b"n", Some(b"v"));
    Pairs::append(&mut pairs, b"n", None);
    let message = Message {
        topic: b"a/b",
        key: Some(b"key"),
        body: Some(b"body"),
        pairs: Pairs(&pairs),
        timestamp: Some(1_700_000_000_000),
        partition: Some(3),
        offset: 300,
        qos: QoS::ExactlyOnce,
        retain: true,
        dup: false,
        packet_id: 700,
        payload_format: Some(PayloadFormat::Utf8),
        expiry_seconds: Some(60),
        response_topic: Some(b"re"),
        correlation_data: Some(&[0, 255]),
        content_type: Some(b"text/plain"),
        input: 0,
    };
    let failure = Some(Failure { reason: "why", epoch_millis: 1_700_000_000_001 });
    let folder = tempfile::tempdir().unwrap();
    let mut log = Log::open(folder.path()).unwrap();
    log.stage(&message, failure);
    log.commit().unwrap();
    let written = fs::read(&segments(folder.path())[0]).unwrap();
    assert_eq!(written.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), VERSION_1);

    let mut log = Log::open(folder.path()).unwrap();
    assert_eq!(log.census().unwrap().count, 1);
    log.scan(|read, why| {
        assert_eq!((*read, why), (message, failure));
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    append(&mut Log::open(folder.path()).unwrap(), &[vec![1]]);
    let file = &segments(folder.path())[0];
    let mut bytes = fs::read(file).unwrap();
    bytes[8] = 2;
    fs::write(file, &bytes).unwrap();
    assert!(Log::open(folder.path()).err().unwrap().to_string().contains("format version 2"));
    assert_eq!(fs::read(file).unwrap(), bytes);
}

#[test]
fn a_damaged_version_is_not_taken_for_a_newer_one() {
    let folder = tempfile::tempdir().unwrap();
    append(&mut Log::open(folder.path()).unwrap(), &[vec![1]]);
    File::options().write(true).open(&segments(folder.path())[0]).unwrap().write_all_at(&[0xff], 9).unwrap();
    assert_eq!(bodies(folder.path()), [[1]]);
}

#[test]
fn what_is_released_is_freed_and_stays_gone() {
    let folder = tempfile::tempdir().unwrap();
    let mut log = Log::open(folder.path()).unwrap();
    let ends = [0, 1, 2].map(|fill| {
        append(&mut log, &[vec![fill; 9 << 20]]);
        log.end()
    });
    assert_eq!(segments(folder.path()).len(), 2);
    log.release(ends[0]);
    assert_eq!(bodies(folder.path()).iter().map(|body| body[0]).collect::<Vec<_>>(), [1, 2]);
    log.release(ends[1]);
    assert_eq!(segments(folder.path()).len(), 1);
    log.release(ends[2]);
    assert!(segments(folder.path()).is_empty());
    append(&mut Log::open(folder.path()).unwrap(), &[vec![3]]);
    assert_eq!(bodies(folder.path()), [[3]]);
}

#[test]
fn a_record_inside_a_payload_is_not_taken_for_one() {
    let mut inner = Vec::new();
    record::encode(&mut inner, 0, &Message { topic: b"t", body: Some(b"forged"), ..Message::default() }, None);
    let folder = tempfile::tempdir().unwrap();
    append(&mut Log::open(folder.path()).unwrap(), &[inner, vec![1]]);
    File::options().write(true).open(&segments(folder.path())[0]).unwrap().write_all_at(&[0xff], 12).unwrap();
    assert_eq!(bodies(folder.path()), [[1]]);
}

fn some_bodies() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let body = (prop_oneof![9 => 0..300usize, 1 => 200_000..300_000usize], any::<u8>());
    prop::collection::vec(body.prop_map(|(len, fill)| vec![fill; len]), 1..12)
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn a_flipped_byte_costs_at_most_its_own_record(mut written in some_bodies(), at: prop::sample::Index, bits in 1..=255u8) {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::open(folder.path()).unwrap();
        let ends: Vec<_> = written.chunks(1).map(|body| { append(&mut log, body); log.end() }).collect();
        let file = &segments(folder.path())[0];
        let (mut bytes, position) = (fs::read(file).unwrap(), at.index(log.end() as usize));
        bytes[12 + position] ^= bits;
        fs::write(file, bytes).unwrap();
        written.remove(ends.partition_point(|end| *end <= position as u64));
        prop_assert!(bodies(folder.path()) == written);
    }

    #[test]
    fn a_cut_log_keeps_its_whole_records_and_takes_more(mut written in some_bodies(), at: prop::sample::Index) {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::open(folder.path()).unwrap();
        let ends: Vec<_> = written.chunks(1).map(|body| { append(&mut log, body); 12 + log.end() }).collect();
        let len = at.index(12 + log.end() as usize) as u64;
        File::options().write(true).open(&segments(folder.path())[0]).unwrap().set_len(len).unwrap();
        append(&mut Log::open(folder.path()).unwrap(), &[b"later".to_vec()]);
        written.truncate(ends.partition_point(|end| *end <= len));
        written.push(b"later".to_vec());
        prop_assert!(bodies(folder.path()) == written);
    }

    #[test]
    fn noise_is_no_record(noise in prop::collection::vec(any::<u8>(), 0..2000)) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("0.log"), noise).unwrap();
        prop_assert!(bodies(folder.path()).is_empty());
    }
}

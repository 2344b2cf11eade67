//! Files as people save them.

use proptest::prelude::*;
use regex::Regex;

use super::*;

#[test]
fn a_file_gives_the_same_config_however_it_is_saved() {
    let declared = |encoding| FULL.replacen("UTF-8", encoding, 1);
    let utf16 = |text: String, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let values = |form| Regex::new(r">([^<>\n&])([^<>\n&]*)</").unwrap().replace_all(FULL, form).into_owned();
    let variants: [Vec<u8>; 13] = [
        format!("\u{feff}{FULL}").into(),
        utf16(format!("\u{feff}{}", declared("UTF-16")), u16::to_le_bytes),
        utf16(format!("\u{feff}{FULL}"), u16::to_be_bytes),
        utf16(declared("UTF-16LE"), u16::to_le_bytes),
        declared("utf-16").into(),
        declared("ISO-8859-1").chars().map(|c| c as u8).collect(),
        FULL.replace('\n', "\r\n").replace("    ", "\t").trim_end().into(),
        FULL.replace('\n', "\r").into(),
        FULL.split_once('\n').unwrap().1.replace('ö', "&#246;").into(),
        values(">\n  <![CDATA[$1$2]]>\n</").into(),
        values(">$1<!-- note -->$2<!-- <old>x</old> --></").into(),
        values(">\n\t  $1$2\u{a0}\n    </").into(),
        FULL.replace("9092,", "9092,\n            ").into(),
    ];
    let clean = Folder::new().config(FULL).valid().config;
    for (index, variant) in variants.into_iter().enumerate() {
        assert_eq!(Folder::new().config(variant).valid().config, clean, "variant {index}");
    }
}

#[test]
fn cdata_keeps_the_spaces_around_a_password() {
    let config = with(tag("mqtt-broker", tag("password", " <![CDATA[ a<b ]]> "))).valid().config;
    assert_eq!(config.mqtt.password, Some(Secret(" a<b ".into())));
}

#[test]
fn a_file_that_is_not_a_config_says_why() {
    let root = |inside: &str| tag("kafka-configuration", inside).into_bytes();
    for (bytes, text) in [
        (Vec::new(), "has no elements"),
        (b"kafka: {}".to_vec(), "outside the root element"),
        (b"<hivemq/>".to_vec(), "the root must be <kafka-configuration>"),
        (FULL.chars().map(|c| c as u8).collect(), "not UTF-8 text\n --> "),
        (FULL.replacen("UTF-8", "EBCDIC", 1).into(), "declared encoding is unknown"),
        (FULL.split("</spool>").next().unwrap().into(), "<spool> is never closed"),
        (root("<spool>\n</spol>"), "does not close <spool>, which opens on line 1"),
        (root("<!-- open"), "not XML"),
        ([&br#"<!DOCTYPE k [<!ENTITY x SYSTEM "other.xml">]>"#[..], &root("&x;")].concat(), "entities"),
        (root(&"<a>".repeat(100_000)), "more than 32 deep"),
        (root(&"<a/>".repeat(1_000_000)), "more than 1000000 elements"),
        (root(&" ".repeat(17 << 20)), "limit of 16 MiB"),
    ] {
        Folder::new().config(bytes).refuses(text);
    }
    Folder::new().refuses("pass --home");
}

#[test]
fn thousands_of_errors_are_counted_but_not_all_shown() {
    let brief = with("<x/>".repeat(5000)).load().unwrap_err().brief();
    assert_eq!((brief.lines().count(), brief.lines().last()), (201, Some("and 4800 more errors")));
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn a_damaged_file_loads_or_gives_a_report(at in 0..FULL.len(), cut in 0..30usize, junk in "[<>/&;${}\\[\\]ü\"a0 ]{0,4}") {
        let mut bytes = FULL.as_bytes().to_vec();
        bytes.splice(at..(at + cut).min(FULL.len()), junk.into_bytes());
        if let Err(report) = Folder::new().config(bytes).load() {
            prop_assert_eq!(report.brief().lines().count(), report.count());
            prop_assert_eq!(report.to_string().matches("= fix: ").count(), report.count());
        }
    }
}

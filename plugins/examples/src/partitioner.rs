use mqferry_plugin_api::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::json_object;

/// Reads the first character of the JSON field `tracking_id` as a digit in base 36. Without one, any partition will do.
#[derive(Default)]
pub struct TrackingId;

#[derive(Deserialize)]
struct Tracked {
    tracking_id: Option<Value>,
}

impl Partitioner for TrackingId {
    fn partition(&self, _key: Option<&[u8]>, value: Option<&[u8]>, partitions: u32) -> Result<u32> {
        let tracked: Option<Tracked> = value.map(json_object).transpose()?.flatten();
        let Some(id) = tracked.and_then(|tracked| tracked.tracking_id) else { return Ok(fastrand::u32(..partitions)) };
        let first = match &id {
            Value::String(text) => text.chars().next(),
            Value::Number(number) => number.to_string().chars().next(),
            _ => None,
        };
        match first.and_then(|first| first.to_digit(36)) {
            Some(partition) if partition < partitions => Ok(partition),
            Some(partition) => Err(Error::permanent(format_args!(
                "tracking_id asks for partition {partition}, and the topic has {partitions} partitions"
            ))),
            None => Err(Error::permanent("tracking_id does not start with 0-9, a-z or A-Z")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use mqferry_plugin_api::ErrorKind;
    use mqferry_plugin_api::testing::{TestPartitioner, record};

    use super::*;

    fn partition(value: &str, partitions: u32) -> Result<u32> {
        TestPartitioner::new::<TrackingId>()?.partition(&record("t").value(value), partitions)
    }

    #[test]
    fn the_first_character_is_a_digit_in_base_36() {
        for (id, expected) in
            [(r#""0x""#, 0), (r#""9""#, 9), (r#""a1""#, 10), (r#""A1""#, 10), (r#""Z""#, 35), ("42", 4)]
        {
            assert_eq!(partition(&format!(r#"{{"tracking_id":{id}}}"#), 36), Ok(expected), "{id}");
        }
    }

    #[test]
    fn records_without_an_id_spread_over_all_partitions() -> Result<()> {
        fastrand::seed(1);
        let partitioner = TestPartitioner::new::<TrackingId>()?;
        let values = ["{}", r#"{"tracking_id":null}"#, r#"["a"]"#, "null"].map(|value| record("t").value(value));
        for record in values.into_iter().chain([record("t")]) {
            let chosen: Result<BTreeSet<_>> = (0..100).map(|_| partitioner.partition(&record, 3)).collect();
            assert_eq!(chosen?, BTreeSet::from([0, 1, 2]));
        }
        Ok(())
    }

    #[test]
    fn a_number_out_of_range_an_odd_id_or_no_json_can_never_work() {
        for value in [r#"{"tracking_id":"4"}"#, r#"{"tracking_id":""}"#, r#"{"tracking_id":"-1"}"#, "warm", ""] {
            assert_eq!(partition(value, 4).unwrap_err().kind(), ErrorKind::Permanent, "{value}");
        }
    }
}

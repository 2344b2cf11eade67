use mqferry_plugin_api::prelude::*;

// The name is what <partitioner> says in config.xml.
export!("PLUGIN-NAME" => Partitioner(ByNumber));

#[derive(Default)]
struct ByNumber;

impl Partitioner for ByNumber {
    fn partition(&self, key: Option<&[u8]>, _value: Option<&[u8]>, partitions: u32) -> Result<u32> {
        let number = key.and_then(|key| str::from_utf8(key).ok()?.parse::<u32>().ok());
        Ok(number.ok_or_else(|| Error::permanent("the key is not a number"))? % partitions)
    }
}

#[cfg(test)]
mod tests {
    use mqferry_plugin_api::testing::{TestPartitioner, record};

    use super::*;

    #[test]
    fn the_key_counts_round_the_partitions() -> Result<()> {
        let partitioner = TestPartitioner::new::<ByNumber>()?;
        assert_eq!(partitioner.partition(&record("readings").key("7"), 4)?, 3);
        Ok(())
    }
}

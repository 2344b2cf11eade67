//! Works on the raw layouts, so that it also pins what no layout check sees: spans, flags and the encoding of pairs.

pub mod frozen;

use abi_stable::library::{CheckTypeLayout, LibHeader, RootModuleError};
use abi_stable::prefix_type::{PrefixRef, PrefixRefTrait, PrefixTypeTrait};
use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{RNone, ROk, ROption, RResult, RSlice, RSome, RStr, RVec};
use frozen::*;

#[unsafe(no_mangle)]
static MQFERRY_ABI_VERSION: u32 = 1;
#[unsafe(no_mangle)]
// SAFETY: `module` returns a `ModuleRef`.
static MQFERRY_PLUGIN_V1: LibHeader = unsafe { LibHeader::from_constructor::<ModuleRef>(module, CheckTypeLayout::Yes) };

extern "C" fn module<Erased>() -> RResult<PrefixRef<Erased>, RootModuleError> {
    // SAFETY: the host restores the type after it has compared the layouts.
    ROk(unsafe { Module { version: "1.2.3".into(), exports }.leak_into_prefix().to_prefix_ref().cast() })
}

extern "C" fn exports() -> RVec<Export> {
    extern "C" fn transformer(host: HostHandle) -> RResult<Instance, Failure> {
        host.log(Level::Warn, format!("{} has {}", host.route_id(), host.settings()[0].1).as_str().into());
        host.metric(MetricKind::Gauge, "frozen".into()).unwrap().set(1.5);
        host.create_topics([RStr::from("made")][..].into(), [TopicCreation::Failure].as_mut_slice().into());
        ROk(Instance::Transformer(TransformerBox::from_value(Frozen, TD_Opaque)))
    }
    extern "C" fn partitioner(_: HostHandle) -> RResult<Instance, Failure> {
        ROk(Instance::Partitioner(PartitionerBox::from_value(Frozen, TD_Opaque)))
    }
    RVec::from(vec![
        Export { name: "frozen".into(), kind: Kind::KafkaToMqtt, create: transformer },
        Export { name: "frozen-partitioner".into(), kind: Kind::Partitioner, create: partitioner },
    ])
}

struct Frozen;

impl BatchTransformer for Frozen {
    /// Publishes the value on the key, with every flag set, and with the headers and one more as user properties.
    fn transform(&self, inputs: &Batch, picks: RSlice<'_, u32>, outputs: &mut Batch) -> Progress {
        for (done, &input) in picks.iter().enumerate() {
            let head = inputs.heads[input as usize];
            if head.key.start == u32::MAX {
                return Progress {
                    done,
                    failure: RSome(Failure { kind: ErrorKind::Permanent, message: "no key".into() }),
                };
            }
            let start = outputs.bytes.len();
            outputs.bytes.extend_from_slice(&inputs.bytes[head.pairs.start as usize..][..head.pairs.len as usize]);
            outputs.bytes.extend_from_slice(b"\x03\0\0\0abi\x01\0\0\x001");
            let pairs = Span { start: (inputs.bytes.len() + start) as u32, len: (outputs.bytes.len() - start) as u32 };
            let (retain, has_format, utf8, has_expiry) = (1, 4, 8, 16);
            let (qos, flags) = (QoS::ExactlyOnce, retain | has_format | utf8 | has_expiry);
            outputs.heads.push(Head { topic: head.key, pairs, input, qos, flags, expiry_seconds: 60, ..head });
        }
        Progress { done: picks.len(), failure: RNone }
    }
}

impl RecordPartitioner for Frozen {
    fn partition(
        &self,
        _: ROption<RSlice<'_, u8>>,
        _: ROption<RSlice<'_, u8>>,
        partitions: u32,
    ) -> RResult<u32, Failure> {
        ROk(partitions - 1)
    }
}

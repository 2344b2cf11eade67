//! The types of ABI version 1. Nothing here ever changes.

#![allow(non_local_definitions, non_camel_case_types)]

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RSliceMut, RStr, RString, RVec, Tuple2};
use abi_stable::{StableAbi, declare_root_module_statics, sabi_trait};

#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
#[repr(u8)]
pub enum QoS {
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
#[repr(u8)]
pub enum ErrorKind {
    Other,
    Retry,
    Permanent,
}

#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
#[repr(u8)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
#[repr(u8)]
pub enum TopicState {
    Exists,
    Missing,
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, StableAbi)]
#[repr(u8)]
pub enum TopicCreation {
    Created,
    Exists,
    Failure,
}

#[derive(Clone, Copy, StableAbi)]
#[repr(C)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

#[derive(Clone, Copy, StableAbi)]
#[repr(C)]
pub struct Head {
    pub topic: Span,
    pub key: Span,
    pub body: Span,
    pub pairs: Span,
    pub response_topic: Span,
    pub correlation_data: Span,
    pub content_type: Span,
    pub timestamp: i64,
    #[cfg(not(feature = "drifted"))]
    pub offset: i64,
    #[cfg(feature = "drifted")]
    pub offset: u64,
    pub partition: i32,
    pub expiry_seconds: u32,
    pub input: u32,
    pub packet_id: u16,
    pub qos: QoS,
    pub flags: u8,
}

#[derive(StableAbi)]
#[repr(C)]
pub struct Batch {
    pub heads: RVec<Head>,
    pub bytes: RVec<u8>,
}

#[derive(StableAbi)]
#[repr(C)]
#[sabi(kind(Prefix(prefix_ref = ModuleRef)))]
pub struct Module {
    pub version: RStr<'static>,
    #[sabi(last_prefix_field)]
    pub exports: extern "C" fn() -> RVec<Export>,
}

impl RootModule for ModuleRef {
    declare_root_module_statics! {ModuleRef}
    const BASE_NAME: &'static str = "mqferry_plugin";
    const NAME: &'static str = "mqferry plugin";
    const VERSION_STRINGS: VersionStrings = VersionStrings::new("1.0.0");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, StableAbi)]
#[repr(u8)]
pub enum Kind {
    MqttToKafka,
    KafkaToMqtt,
    KafkaToKafka,
    Partitioner,
}

#[derive(Clone, Copy, StableAbi)]
#[repr(C)]
pub struct Export {
    pub name: RStr<'static>,
    pub kind: Kind,
    pub create: extern "C" fn(HostHandle) -> RResult<Instance, Failure>,
}

#[derive(StableAbi)]
#[repr(u8)]
pub enum Instance {
    Transformer(TransformerBox),
    Partitioner(PartitionerBox),
}

#[derive(StableAbi)]
#[repr(C)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: RString,
}

#[derive(StableAbi)]
#[repr(C)]
pub struct Progress {
    pub done: usize,
    pub failure: ROption<Failure>,
}

pub type TransformerBox = BatchTransformer_TO<'static, RBox<()>>;

#[sabi_trait]
pub trait BatchTransformer: Send + Sync {
    #[sabi(last_prefix_field)]
    fn transform(&self, inputs: &Batch, picks: RSlice<'_, u32>, outputs: &mut Batch) -> Progress;
}

pub type PartitionerBox = RecordPartitioner_TO<'static, RBox<()>>;

#[sabi_trait]
pub trait RecordPartitioner: Send + Sync {
    #[sabi(last_prefix_field)]
    fn partition(
        &self,
        key: ROption<RSlice<'_, u8>>,
        value: ROption<RSlice<'_, u8>>,
        partitions: u32,
    ) -> RResult<u32, Failure>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
#[repr(u8)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

pub type MetricHandle = Metric_TO<'static, RBox<()>>;

#[sabi_trait]
pub trait Metric: Send + Sync {
    fn add(&self, amount: f64);
    #[sabi(last_prefix_field)]
    fn set(&self, value: f64);
}

pub type HostHandle = Host_TO<'static, RBox<()>>;

#[sabi_trait]
pub trait Host: Send + Sync {
    fn route_id(&self) -> RStr<'_>;
    fn cluster_id(&self) -> RStr<'_>;
    fn bootstrap_servers(&self) -> RStr<'_>;
    fn settings(&self) -> RSlice<'_, Tuple2<RString, RString>>;
    fn log(&self, level: Level, message: RStr<'_>);
    fn metric(&self, kind: MetricKind, name: RStr<'_>) -> RResult<MetricHandle, RString>;
    fn topic_states(&self, topics: RSlice<'_, RStr<'_>>, states: RSliceMut<'_, TopicState>);
    #[sabi(last_prefix_field)]
    fn create_topics(&self, topics: RSlice<'_, RStr<'_>>, results: RSliceMut<'_, TopicCreation>);
}

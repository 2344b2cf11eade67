//! The types of ABI version 1, with those in `batch`. Changing a name, a field or an order breaks every plugin.

// What abi_stable's macros expand to.
#![allow(non_local_definitions, non_camel_case_types, clippy::undocumented_unsafe_blocks)]

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RBox, ROption, RResult, RSlice, RSliceMut, RStr, RString, RVec, Tuple2};
use abi_stable::{StableAbi, declare_root_module_statics, sabi_trait};

use crate::batch::Batch;
use crate::{Error, ErrorKind, Level, TopicCreation, TopicState};

#[derive(StableAbi)]
#[repr(C)]
#[sabi(kind(Prefix(prefix_ref = ModuleRef)))]
pub struct Module {
    /// The plugin crate's version.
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
    /// Makes an instance and runs its `init`.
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

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { kind: error.kind, message: error.message.into() }
    }
}

impl Failure {
    pub fn into_error(self) -> Error {
        Error { kind: self.kind, message: self.message.into() }
    }
}

/// How far a call got.
#[derive(StableAbi)]
#[repr(C)]
pub struct Progress {
    /// How many of the picks succeeded.
    pub done: usize,
    /// Why the next one did not. It has no outputs, and those after it were not tried.
    pub failure: ROption<Failure>,
}

pub type TransformerBox = BatchTransformer_TO<'static, RBox<()>>;

#[sabi_trait]
pub trait BatchTransformer: Send + Sync {
    /// Transforms the inputs at the indexes `picks`, in order, and appends to `outputs`, whose parent is `inputs`.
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
    /// Adds to a counter or gauge, or observes in a histogram.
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

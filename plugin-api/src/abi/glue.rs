//! Wraps an author's one-message code in the batch loop, and stops panics before they reach the boundary.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use abi_stable::sabi_trait::TD_Opaque;
use abi_stable::std_types::{ROption, RResult, RSlice};

use super::*;
use crate::batch::{Batch, Message};
use crate::output::Writer;
use crate::{Context, KafkaOutput, MqttOutput, Publish, Record, Result};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
    static PANIC_SITE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `work`, turning a panic into an error. The host reports it, rate-limited, so nothing is printed here.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(site) if GUARDED.get() => PANIC_SITE.set(format!(" at {site}")),
            _ => print(info),
        }));
    });
    let outer = GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    GUARDED.set(outer);
    result.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panicked{}: {}", PANIC_SITE.take(), text.unwrap_or("no message")).into())
    })
}

/// An author's value, whose `Drop` may panic too.
struct Guarded<T>(ManuallyDrop<T>);

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        let _ = guarded(|| {
            // SAFETY: the value is not used after its owner's `drop`.
            unsafe { ManuallyDrop::drop(&mut self.0) };
            Ok(())
        });
    }
}

/// Ties one of the traits that authors implement to the ABI. The implementors are in [`kinds`].
pub trait Adapter<T> {
    const KIND: Kind;
    fn start(value: T, context: Context) -> Result<Instance>;
}

/// One marker for each trait, under the trait's name.
pub mod kinds {
    pub struct MqttToKafka;
    pub struct KafkaToMqtt;
    pub struct KafkaToKafka;
    pub struct Partitioner;
}

/// Runs `init` on `value` and makes it an instance. The host's own mappings come this way too.
pub fn adapt<K: Adapter<T>, T>(value: T, host: HostHandle) -> Result<Instance> {
    guarded(|| K::start(value, Context(host.into())))
}

impl Export {
    pub fn of<K: Adapter<T>, T: Default>(name: &'static str) -> Self {
        extern "C" fn create<K: Adapter<T>, T: Default>(host: HostHandle) -> RResult<Instance, Failure> {
            guarded(|| adapt::<K, T>(T::default(), host)).map_err(Failure::from).into()
        }
        Self { name: name.into(), kind: K::KIND, create: create::<K, T> }
    }
}

struct Looped<T, K> {
    transformer: Guarded<T>,
    context: Context,
    kind: PhantomData<K>,
}

trait Step {
    fn step(&self, message: &Message<'_>, writer: Writer<'_>) -> Result<()>;
}

impl<T: Send + Sync, K: Send + Sync> BatchTransformer for Looped<T, K>
where
    Self: Step,
{
    fn transform(&self, inputs: &Batch, picks: RSlice<'_, u32>, outputs: &mut Batch) -> Progress {
        let (mut done, mut mark, mut pairs) = (0, outputs.mark(), Vec::new());
        let result = guarded(|| {
            for &input in picks.as_slice() {
                let message = inputs.get(input as usize);
                let (context, timestamp) = (&self.context, message.timestamp);
                self.step(&message, Writer { context, inputs, outputs, pairs: &mut pairs, input, timestamp })?;
                (done, mark) = (done + 1, outputs.mark());
            }
            Ok(())
        });
        outputs.rewind(mark);
        Progress { done, failure: result.err().map(Failure::from).into() }
    }
}

macro_rules! transformer_kind {
    ($kind:ident, $input:ident, $output:ident) => {
        impl<T: crate::$kind> Step for Looped<T, kinds::$kind> {
            #[inline]
            fn step(&self, message: &Message<'_>, writer: Writer<'_>) -> Result<()> {
                self.transformer.0.transform($input(message), &mut $output(writer))
            }
        }

        impl<T: crate::$kind> Adapter<T> for kinds::$kind {
            const KIND: Kind = Kind::$kind;

            fn start(value: T, context: Context) -> Result<Instance> {
                let mut transformer = Guarded(ManuallyDrop::new(value));
                transformer.0.init(&context)?;
                let looped = Looped { transformer, context, kind: PhantomData::<Self> };
                Ok(Instance::Transformer(TransformerBox::from_value(looped, TD_Opaque)))
            }
        }
    };
}

transformer_kind!(MqttToKafka, Publish, KafkaOutput);
transformer_kind!(KafkaToMqtt, Record, MqttOutput);
transformer_kind!(KafkaToKafka, Record, KafkaOutput);

impl<T: crate::Partitioner> RecordPartitioner for Guarded<T> {
    fn partition(
        &self,
        key: ROption<RSlice<'_, u8>>,
        value: ROption<RSlice<'_, u8>>,
        partitions: u32,
    ) -> RResult<u32, Failure> {
        let [key, value] = [key, value].map(|part| part.into_option().map(|part| part.as_slice()));
        guarded(|| self.0.partition(key, value, partitions)).map_err(Failure::from).into()
    }
}

impl<T: crate::Partitioner> Adapter<T> for kinds::Partitioner {
    const KIND: Kind = Kind::Partitioner;

    fn start(value: T, context: Context) -> Result<Instance> {
        let mut partitioner = Guarded(ManuallyDrop::new(value));
        partitioner.0.init(&context)?;
        Ok(Instance::Partitioner(PartitionerBox::from_value(partitioner, TD_Opaque)))
    }
}

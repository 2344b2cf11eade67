use abi_stable::library::{CheckTypeLayout, LibHeader, RootModuleError};
use abi_stable::prefix_type::{PrefixRef, PrefixRefTrait, PrefixTypeTrait};
use abi_stable::std_types::{RResult, RVec};

use super::{Export, Module, ModuleRef};

/// What [`export!`](crate::export) declares.
pub trait Exports {
    const VERSION: &'static str;
    fn list() -> Vec<Export>;
}

pub const fn header<E: Exports>() -> LibHeader {
    extern "C" fn exports<E: Exports>() -> RVec<Export> {
        E::list().into()
    }

    extern "C" fn module<E: Exports, Erased>() -> RResult<PrefixRef<Erased>, RootModuleError> {
        let module = Module { version: E::VERSION.into(), exports: exports::<E> }.leak_into_prefix();
        // SAFETY: the header erases the type, and the host restores it only after comparing layouts.
        RResult::ROk(unsafe { module.to_prefix_ref().cast() })
    }

    // SAFETY: the constructor returns a `ModuleRef`, the type whose layout the header records.
    unsafe { LibHeader::from_constructor::<ModuleRef>(module::<E, _>, CheckTypeLayout::Yes) }
}

/// Exports a library's transformers and partitioners, each under the name that `config.xml` uses. Call it once.
///
/// Each entry is `"name" => Trait(Type)`, where the trait is [`MqttToKafka`](crate::MqttToKafka),
/// [`KafkaToMqtt`](crate::KafkaToMqtt), [`KafkaToKafka`](crate::KafkaToKafka) or
/// [`Partitioner`](crate::Partitioner), and the type has a [`Default`]. See the [crate's page](crate).
#[macro_export]
macro_rules! export {
    ($($name:expr => $kind:ident($type:ty)),+ $(,)?) => {
        #[cfg(panic = "abort")]
        compile_error!("a plugin must unwind, or one panic ends the whole bridge: remove `panic = \"abort\"`");

        const _: () = {
            struct ThisLibrary;

            impl $crate::abi::Exports for ThisLibrary {
                const VERSION: &'static str = env!("CARGO_PKG_VERSION");

                fn list() -> ::std::vec::Vec<$crate::abi::Export> {
                    ::std::vec![$($crate::abi::Export::of::<$crate::abi::kinds::$kind, $type>($name)),+]
                }
            }

            #[unsafe(no_mangle)]
            static MQFERRY_ABI_VERSION: u32 = $crate::abi::VERSION;
            #[unsafe(no_mangle)]
            static MQFERRY_PLUGIN_V1: $crate::abi::LibHeader = $crate::abi::header::<ThisLibrary>();
        };
    };
}

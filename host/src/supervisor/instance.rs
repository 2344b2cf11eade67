//! A route's logic, ready to run: its transformer, and what is done to each output afterwards.

use std::sync::Arc;

use mqferry_plugin_api::abi::{self, PartitionerBox, TransformerBox};
use mqferry_plugin_api::batch::{Batch, Message, Pairs};
use mqferry_plugin_api::{Error, Result, TopicState};

use super::services::Services;
use crate::config::{self, KafkaSource, Route, Sink, Source};
use crate::kafka::TopicService;
use crate::loader::Plugin;
use crate::pipeline::Transform;

const TRACE_CONTEXT: [&[u8]; 2] = [b"traceparent", b"tracestate"];

/// The libraries' part of a route's logic.
#[derive(Clone, Default)]
pub struct Plugins {
    pub transformer: Option<Plugin>,
    pub partitioner: Option<Plugin>,
}

impl Plugins {
    pub fn iter(&self) -> impl Iterator<Item = &Plugin> {
        self.transformer.iter().chain(&self.partitioner)
    }
}

struct Code {
    transformer: TransformerBox,
    partitioner: Option<PartitionerBox>,
}

pub struct Instance {
    /// `None` only while it is dropped.
    code: Option<Code>,
    thread_name: Option<String>,
    computes_topics: bool,
    propagates_trace: bool,
    /// The route's source, if an output could come back through it.
    own_source: Option<KafkaSource>,
    topics: Arc<TopicService>,
}

impl Instance {
    /// Runs each `init`, which may block.
    pub fn start(route: &Route, plugins: &Plugins, services: &Services, thread_name: String) -> Result<Self, String> {
        let create = |plugin: &Plugin| {
            let failed = |failure: abi::Failure| {
                format!("init of {} in {} failed: {}", plugin.name(), plugin.file.display(), failure.message)
            };
            (plugin.export.create)(services.handle()).into_result().map_err(failed)
        };
        let mapping =
            if let config::Transform::Mapping(mapping) = &route.logic.transform { Some(mapping) } else { None };
        let built_in =
            mapping.map(|mapping| crate::builtin::instantiate(mapping, services.handle()).map_err(|it| it.to_string()));
        let transformer = built_in.or_else(|| plugins.transformer.as_ref().map(create)).transpose()?;
        let code = match (transformer, plugins.partitioner.as_ref().map(create).transpose()?) {
            (Some(abi::Instance::Transformer(transformer)), None) => Code { transformer, partitioner: None },
            (Some(abi::Instance::Transformer(transformer)), Some(abi::Instance::Partitioner(partitioner))) => {
                Code { transformer, partitioner: Some(partitioner) }
            }
            _ => return Err("the library made another kind of instance than it exports".into()),
        };
        let may_block = plugins.iter().next().is_some() || mapping.is_some_and(|mapping| mapping.may_block());
        let computes_topics = mapping.is_none_or(|mapping| mapping.fixed_topics().is_none());
        let own_source = match (&route.source, &route.sink) {
            (Source::Kafka(source), Sink::Kafka(sink)) if computes_topics && source.cluster.is(&sink.cluster) => {
                Some(source.clone())
            }
            _ => None,
        };
        Ok(Self {
            code: Some(code),
            thread_name: may_block.then_some(thread_name),
            computes_topics,
            propagates_trace: route.logic.propagate_trace,
            own_source,
            topics: services.topics.clone(),
        })
    }

    fn finish<'a>(
        &self,
        code: &Code,
        input: &Message<'_>,
        mut output: Message<'a>,
        pairs: &'a mut Vec<u8>,
    ) -> Result<Message<'a>> {
        let topic = str::from_utf8(output.topic)?;
        if self.own_source.as_ref().is_some_and(|source| source.reads(&source.cluster, topic)) {
            return Err(Error::permanent(format_args!(
                "the route would read its own output from topic {topic:?}, in a loop"
            )));
        }
        if let (Some(partitioner), None) = (&code.partitioner, output.partition) {
            output.partition = Some(self.partition(partitioner, topic, &output)?);
        }
        if self.propagates_trace && !output.pairs.clone().any(|(name, _)| name == TRACE_CONTEXT[0]) {
            pairs.clear();
            pairs.extend_from_slice(output.pairs.0);
            let is_text = |value: &[u8]| value.len() <= 512 && value.iter().all(|byte| (0x20..0x7f).contains(byte));
            let context =
                input.pairs.filter(|(name, value)| TRACE_CONTEXT.contains(name) && value.is_some_and(is_text));
            context.for_each(|(name, value)| Pairs::append(pairs, name, value));
            output.pairs = Pairs(pairs);
        }
        Ok(output)
    }

    fn partition(&self, partitioner: &PartitionerBox, topic: &str, output: &Message<'_>) -> Result<i32> {
        let count = self.topics.partitions(topic).map_err(|state| match state {
            TopicState::Missing => Error::retry(format_args!("the Kafka topic {topic:?} is missing")),
            _ => Error::retry(format_args!("Kafka does not say how many partitions topic {topic:?} has")),
        })?;
        let [key, value] = [output.key, output.body].map(|part| part.map(Into::into).into());
        match partitioner.partition(key, value, count).into_result().map_err(abi::Failure::into_error)? {
            partition if partition < count => Ok(partition as i32),
            partition => {
                Err(format!("the partitioner chose {partition}, out of range for the {count} partitions of {topic:?}")
                    .into())
            }
        }
    }
}

impl Transform for Instance {
    fn apply(&self, inputs: &Batch, picks: &[u32], outputs: &mut Batch) -> (usize, Option<Error>) {
        let code = self.code.as_ref().expect("it is not being dropped");
        let transform = |outputs: &mut Batch| {
            let progress = code.transformer.transform(inputs, picks.into(), outputs);
            (progress.done, progress.failure.into_option().map(abi::Failure::into_error))
        };
        if code.partitioner.is_none() && !self.propagates_trace && self.own_source.is_none() {
            return transform(outputs);
        }
        let (mut drafts, mut pairs) = (Batch::with_capacity(picks.len(), 0), Vec::new());
        let (done, error) = transform(&mut drafts);
        let mut drafts = (0..drafts.len()).map(|index| drafts.get_output(inputs, index)).peekable();
        for (position, &pick) in picks[..done].iter().enumerate() {
            let (input, mark) = (inputs.get(pick as usize), outputs.mark());
            while let Some(draft) = drafts.next_if(|draft| draft.input == pick) {
                match self.finish(code, &input, draft, &mut pairs) {
                    Ok(output) => outputs.push_output(inputs, &output),
                    Err(error) => {
                        outputs.rewind(mark);
                        return (position, Some(error));
                    }
                }
            }
        }
        (done, error)
    }

    fn thread_name(&self) -> Option<&str> {
        self.thread_name.as_deref()
    }

    fn computes_topics(&self) -> bool {
        self.computes_topics
    }
}

impl Drop for Instance {
    /// A plugin's `Drop` may block or crash like the rest of it, so it gets a thread under the same name.
    fn drop(&mut self) {
        if let (Some(name), code) = (self.thread_name.take(), self.code.take()) {
            let _ = std::thread::Builder::new().name(name).spawn(|| drop(code));
        }
    }
}

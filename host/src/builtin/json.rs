//! Finds one value in JSON text without building a tree.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    Index(usize),
}

/// Reads a path such as `sensors[0]/value`. The empty path is the whole document.
pub fn parse_path(path: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    for level in path.split('/').filter(|_| !path.is_empty()) {
        let mut parts = level.split('[');
        match parts.next()? {
            "" if level.starts_with('[') => {}
            name if name.is_empty() || name.contains(']') => return None,
            name => steps.push(Step::Field(name.into())),
        }
        for index in parts {
            steps.push(Step::Index(index.strip_suffix(']')?.parse().ok()?));
        }
    }
    Some(steps)
}

/// Windows programs put a byte order mark before their JSON.
pub fn without_bom(document: &[u8]) -> &[u8] {
    document.strip_prefix("\u{feff}".as_bytes()).unwrap_or(document)
}

/// The JSON text of the value at `path`, unless that is absent or null.
pub fn find<'a>(document: &'a [u8], path: &[Step]) -> serde_json::Result<Option<&'a str>> {
    let document = without_bom(document);
    let Some((first, rest)) = path.split_first() else {
        return serde_json::from_slice(document).map(|value: Option<&RawValue>| value.map(RawValue::get));
    };
    let mut found = child(document, first)?;
    for step in rest {
        found = found.map_or(Ok(None), |value| child(value.as_bytes(), step))?;
    }
    Ok(found)
}

fn child<'a>(value: &'a [u8], step: &Step) -> serde_json::Result<Option<&'a str>> {
    if !matches!(value.trim_ascii_start().first(), Some(b'{' | b'[')) {
        return serde_json::from_slice(value).map(|IgnoredAny| None);
    }
    let mut parser = serde_json::Deserializer::from_slice(value);
    let found = parser.deserialize_any(step)?;
    parser.end().map(|()| found.map(RawValue::get))
}

impl<'de> Visitor<'de> for &Step {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(wanted) =
            map.next_key_seed(WithStr(|key: &str| matches!(self, Step::Field(name) if name == key)))?
        {
            if wanted {
                found = map.next_value()?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut index) = (None, 0);
        while let Some(item) = items.next_element()? {
            if *self == Step::Index(index) {
                found = item;
            }
            index += 1;
        }
        Ok(found)
    }
}

/// Hands a JSON string to a function, unescaped and not copied.
struct WithStr<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for WithStr<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<T, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for WithStr<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}

/// Hands a value to `take` as text: a string without its quotes and escapes, anything else as it is written.
pub fn with_text<T>(value: &str, take: impl FnOnce(&str) -> T) -> serde_json::Result<T> {
    if value.starts_with('"') {
        WithStr(take).deserialize(&mut serde_json::Deserializer::from_str(value))
    } else {
        Ok(take(value))
    }
}

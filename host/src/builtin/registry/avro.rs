//! Avro, in its binary or its JSON encoding, rewritten as plain JSON.
//!
//! A union is its value, bytes are Base64, a decimal is a number, and dates and times stay the numbers that they are.

use std::io::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{ResolvedSchema, SchemaKind, UnionSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Decimal, Schema, util};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use crate::builtin::json::without_bom;

const MAX_DECODED_BYTES: usize = 128 << 20;
/// Each level takes tens of KiB of stack in a debug build.
const MAX_DEPTH: usize = 32;
/// Over 1,000 digits. Printing a number takes time that grows with the square of its length.
const MAX_DECIMAL_BITS: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Binary,
    Json,
}

pub struct Avro {
    /// The schemas that it refers to, each after those that it needs, and then its own.
    pub texts: Vec<String>,
    compiled: Compiled,
}

self_cell::self_cell! {
    struct Compiled {
        owner: Vec<Schema>,
        #[covariant]
        dependent: Reader,
    }
}

struct Reader<'s> {
    root: &'s Schema,
    named: ResolvedSchema<'s>,
    binary: GenericDatumReader<'s>,
}

impl Avro {
    pub fn new(text: String, mut references: Vec<String>) -> Result<Self> {
        util::max_allocation_bytes(MAX_DECODED_BYTES);
        util::max_decode_recursion_depth(MAX_DEPTH);
        let (root, mut schemas) = Schema::parse_str_with_list(&text, &references)?;
        schemas.push(root);
        references.push(text);
        let compiled = Compiled::try_new(schemas, |schemas| {
            let (root, all) = (&schemas[schemas.len() - 1], Vec::from_iter(schemas));
            let binary = GenericDatumReader::builder(root).writer_schemata(all.clone())?.build()?;
            anyhow::Ok(Reader { root, binary, named: ResolvedSchema::new_with_schemata(all)? })
        })?;
        Ok(Self { texts: references, compiled })
    }

    pub fn to_json(&self, mut bytes: &[u8], encoding: Encoding, out: &mut Vec<u8>) -> Result<()> {
        let reader = self.compiled.borrow_dependent();
        let value = match encoding {
            Encoding::Json => reader.read_json(serde_json::from_slice(without_bom(bytes))?, reader.root, 0)?,
            Encoding::Binary => {
                let value = reader.binary.read_value(&mut bytes)?;
                ensure!(bytes.is_empty(), "{} bytes are left over", bytes.len());
                value
            }
        };
        reader.write(value, reader.root, out)
    }
}

impl<'s> Reader<'s> {
    fn resolve(&self, schema: &'s Schema) -> &'s Schema {
        let Schema::Ref { name } = schema else { return schema };
        self.named.get_names().get(name).copied().unwrap_or(schema)
    }

    /// Reads Avro's JSON encoding, for which the Avro crate has no reader. Errors quote nothing of the value.
    fn read_json(&self, json: Json, schema: &'s Schema, depth: usize) -> Result<Value> {
        ensure!(depth < MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        let read = |json, schema| self.read_json(json, schema, depth + 1);
        let schema = self.resolve(schema);
        let misfit = || anyhow!("expected {}", kind_name(schema));
        Ok(match (schema, json) {
            (Schema::Union(union), json) => {
                let (index, json) = self.branch(union, json).context("no branch of the union fits")?;
                Value::Union(index as u32, read(json, &union.variants()[index])?.into())
            }
            (Schema::Record(record), Json::Object(mut object)) => {
                let fields = record.fields.iter().map(|field| {
                    let json = object.swap_remove(&field.name).or_else(|| field.default.clone());
                    let value = json.context("it is missing").and_then(|json| read(json, &field.schema));
                    Ok((field.name.clone(), value.with_context(|| format!("field {}", field.name))?))
                });
                Value::Record(fields.collect::<Result<_>>()?)
            }
            (Schema::Array(array), Json::Array(items)) => {
                Value::Array(items.into_iter().map(|item| read(item, &array.items)).collect::<Result<_>>()?)
            }
            (Schema::Map(map), Json::Object(object)) => {
                let entries = object.into_iter().map(|(key, json)| Ok((key, read(json, &map.types)?)));
                Value::Map(entries.collect::<Result<_>>()?)
            }
            (Schema::Bytes | Schema::Fixed(_) | Schema::Decimal(_), Json::String(text)) => {
                let bytes: Vec<u8> = text.chars().map(u8::try_from).collect::<Result<_, _>>().map_err(|_| misfit())?;
                match schema {
                    Schema::Decimal(_) => Value::Decimal(Decimal::new(bytes)?),
                    _ => Value::Bytes(bytes).resolve(schema).map_err(|_| misfit())?,
                }
            }
            (Schema::Record(_) | Schema::Array(_) | Schema::Map(_), _) | (_, Json::Object(_) | Json::Array(_)) => {
                return Err(misfit());
            }
            (_, json) => Value::try_from(json).and_then(|value| value.resolve(schema)).map_err(|_| misfit())?,
        })
    }

    /// The encoding wraps a union's value as `{"type": value}`. A bare one is taken for the first type that is not null.
    fn branch(&self, union: &'s UnionSchema, json: Json) -> Option<(usize, Json)> {
        let mut variants = union.variants().iter();
        if let Json::Object(object) = &json
            && let (1, Some(tag)) = (object.len(), object.keys().next())
            && let Some(index) = variants.clone().position(|variant| kind_name(self.resolve(variant)) == *tag)
        {
            let Json::Object(object) = json else { return None };
            return Some((index, object.into_values().next()?));
        }
        Some((variants.position(|variant| matches!(variant, Schema::Null) == json.is_null())?, json))
    }

    fn write(&self, value: Value, schema: &'s Schema, out: &mut Vec<u8>) -> Result<()> {
        match (value, self.resolve(schema)) {
            (Value::Union(index, value), Schema::Union(union)) => {
                self.write(*value, union.get_variant(index as usize)?, out)?;
            }
            (Value::Record(values), Schema::Record(record)) => {
                let members = values.into_iter().zip(&record.fields);
                self.write_all(b"{}", members.map(|((name, value), field)| (Some(name), value, &field.schema)), out)?;
            }
            (Value::Map(entries), Schema::Map(map)) => {
                let mut entries = Vec::from_iter(entries);
                entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
                self.write_all(b"{}", entries.into_iter().map(|(key, value)| (Some(key), value, &*map.types)), out)?;
            }
            (Value::Array(items), Schema::Array(array)) => {
                self.write_all(b"[]", items.into_iter().map(|item| (None, item, &*array.items)), out)?;
            }
            (Value::Decimal(digits), Schema::Decimal(decimal)) => {
                self.write(Value::BigDecimal(BigDecimal::new(digits.into(), decimal.scale.try_into()?)), schema, out)?;
            }
            (Value::BigDecimal(number), _) => {
                ensure!(number.as_bigint_and_scale().0.bits() <= MAX_DECIMAL_BITS, "a decimal has too many digits");
                write!(out, "{number}")?;
            }
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => write!(out, "\"{}\"", BASE64_STANDARD.encode(bytes))?,
            (Value::Float(number), _) => serde_json::to_writer(out, &number)?,
            (Value::Double(number), _) => serde_json::to_writer(out, &number)?,
            (Value::Null, schema) if !matches!(schema, Schema::Null) => bail!("it ends too early"),
            (value, _) => serde_json::to_writer(out, &Json::try_from(value)?)?,
        }
        Ok(())
    }

    fn write_all(
        &self,
        [open, close]: &[u8; 2],
        members: impl Iterator<Item = (Option<String>, Value, &'s Schema)>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        out.push(*open);
        for (index, (name, value, schema)) in members.enumerate() {
            out.extend((index > 0).then_some(b','));
            if let Some(name) = name {
                serde_json::to_writer(&mut *out, &name)?;
                out.push(b':');
            }
            self.write(value, schema, out)?;
        }
        out.push(*close);
        Ok(())
    }
}

/// How the JSON encoding names a type: by its full name, else by the primitive type beneath it.
fn kind_name(schema: &Schema) -> String {
    if let Some(name) = schema.name() {
        return name.fullname(None);
    }
    match SchemaKind::from(schema) {
        SchemaKind::Date | SchemaKind::TimeMillis => "int".into(),
        SchemaKind::Decimal | SchemaKind::BigDecimal => "bytes".into(),
        SchemaKind::Uuid => "string".into(),
        kind => Some(format!("{kind:?}").to_lowercase()).filter(|name| !name.contains("time")).unwrap_or("long".into()),
    }
}

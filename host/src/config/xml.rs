//! From bytes to a tree of elements that know their positions.
//!
//! An error here quotes nothing from the file but names that the grammar knows: a password with a stray `<` or `&`
//! looks like markup.

use std::cell::Cell;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use quick_xml::Reader;
use quick_xml::encoding::{DetectedEncoding, detect_encoding};
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};

use super::grammar;
use super::report::{Diagnostic, Position};

const MAX_DEPTH: usize = 32;
const MAX_ELEMENTS: usize = 1_000_000;
const ESCAPE: &str = "inside a value, write & as &amp; and < as &lt;";

#[derive(Debug, Default)]
pub struct Element {
    pub name: String,
    pub position: Position,
    /// Without the padding around it, except for what CDATA or a character reference holds.
    pub text: String,
    pub text_position: Option<Position>,
    /// The names of those that are not XML's own.
    pub attributes: Vec<String>,
    pub children: Vec<Element>,
    /// How much of `text` is not trailing padding.
    kept: usize,
}

impl Element {
    fn push_padded(&mut self, text: &str, position: impl FnOnce(usize) -> Position) {
        let start = if self.text.is_empty() { text.len() - text.trim_start().len() } else { 0 };
        let end = text.trim_end().len().max(start);
        if start < end {
            self.push_exact(&text[start..end], || position(start));
        }
        self.text.push_str(&text[end..]);
    }

    fn push_exact(&mut self, text: &str, position: impl FnOnce() -> Position) {
        self.text_position.get_or_insert_with(position);
        self.text.push_str(text);
        self.kept = self.text.len();
    }
}

/// Turns offsets into positions, in one pass as long as they rise.
struct Positions<'a> {
    text: &'a str,
    last: Cell<(usize, Position)>,
}

impl<'a> Positions<'a> {
    const START: (usize, Position) = (0, Position { line: 1, column: 1 });

    fn new(text: &'a str) -> Self {
        Self { text, last: Cell::new(Self::START) }
    }

    fn at(&self, offset: usize) -> Position {
        let offset = self.text.floor_char_boundary(offset);
        let (from, start) = Some(self.last.get()).filter(|last| last.0 <= offset).unwrap_or(Self::START);
        let position = self.text[from..offset].chars().fold(start, |Position { line, column }, c| match c {
            '\n' => Position { line: line + 1, column: 1 },
            _ => Position { line, column: column + 1 },
        });
        self.last.set((offset, position));
        position
    }
}

/// Decodes as XML prescribes: by the first bytes, else by the declaration, else as UTF-8.
fn decode(bytes: &[u8]) -> Result<String, Diagnostic> {
    let resave = "save the file as UTF-8, and declare no other encoding";
    let encoding = match (detect_encoding(bytes), Reader::from_reader(bytes).read_event()) {
        (Some(DetectedEncoding::Utf16LeLike), _) => UTF_16LE,
        (Some(DetectedEncoding::Utf16BeLike), _) => UTF_16BE,
        (_, Ok(Event::Decl(declaration))) => match declaration.encoding() {
            Some(Ok(label)) => Encoding::for_label(label.as_bytes())
                .ok_or_else(|| Diagnostic::error(Positions::START.1, "the declared encoding is unknown", resave))?
                .output_encoding(),
            _ => UTF_8,
        },
        _ => UTF_8,
    };
    let (text, encoding, malformed) = encoding.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) {
        Some(offset) => {
            let message = format!("the file is not {} text", encoding.name());
            Err(Diagnostic::error(Positions::new(&text).at(offset), message, resave))
        }
        None => Ok(text),
    }
}

/// The root element.
pub fn parse(bytes: &[u8]) -> Result<Element, Diagnostic> {
    let text = decode(bytes)?;
    let positions = Positions::new(&text);
    let mut reader = Reader::from_str(&text);
    reader.config_mut().expand_empty_elements = true;
    // `current` starts as the document itself.
    let (mut current, mut parents, mut elements) = (Element::default(), Vec::new(), 0);
    loop {
        let offset = reader.buffer_position() as usize;
        let here = || positions.at(offset);
        let event = reader.read_event();
        match event.map_err(|error| syntax(&error, positions.at(reader.error_position() as usize), &current))? {
            Event::Start(_) if parents.len() == MAX_DEPTH => {
                let message = format!("elements are nested more than {MAX_DEPTH} deep");
                return Err(Diagnostic::error(here(), message, "close each element before the next one opens"));
            }
            Event::Start(_) if elements == MAX_ELEMENTS => {
                let message = format!("there are more than {MAX_ELEMENTS} elements");
                return Err(Diagnostic::error(here(), message, "split the routes among several bridges"));
            }
            Event::Start(start) => {
                elements += 1;
                parents.push(std::mem::replace(&mut current, open(&start, here())?));
            }
            Event::End(_) => {
                let mut closed = std::mem::replace(&mut current, parents.pop().unwrap_or_default());
                closed.text.truncate(closed.kept);
                current.children.push(closed);
            }
            Event::Text(text) => current.push_padded(&text, |skipped| positions.at(offset + skipped)),
            Event::CData(text) => current.push_exact(&text, here),
            Event::GeneralRef(reference) => {
                let unknown = || Diagnostic::error(here(), "this & starts no entity that XML defines", ESCAPE);
                current.push_exact(&resolve(&reference).ok_or_else(unknown)?, here);
            }
            Event::DocType(doctype) if ["ENTITY", "SYSTEM", "PUBLIC"].iter().any(|word| doctype.contains(word)) => {
                let fix = "remove the <!DOCTYPE>; ${ENV:NAME} and ${FILE:path} bring in values from elsewhere";
                return Err(Diagnostic::error(here(), "entities and external DTDs are not allowed", fix));
            }
            Event::Eof if parents.is_empty() => return root(current),
            Event::Eof => {
                let message = format!("{} is never closed", described(&current));
                return Err(Diagnostic::error(current.position, message, "add its end tag; is the file cut short?"));
            }
            _ => {}
        }
    }
}

fn open(start: &BytesStart<'_>, position: Position) -> Result<Element, Diagnostic> {
    let mut element = Element { name: start.local_name().into_inner().into(), position, ..Element::default() };
    for attribute in start.attributes() {
        let malformed = |_| Diagnostic::error(position, "this tag is malformed", format!("check its quotes; {ESCAPE}"));
        let name = attribute.map_err(malformed)?.key.into_inner();
        if name != "xmlns" && !name.contains(':') {
            element.attributes.push(name.into());
        }
    }
    Ok(element)
}

fn resolve(reference: &BytesRef<'_>) -> Option<String> {
    match reference.resolve_char_ref().ok()? {
        Some(character) => Some(character.into()),
        None => resolve_xml_entity(reference).map(String::from),
    }
}

fn root(mut document: Element) -> Result<Element, Diagnostic> {
    let fix = "put everything inside one <kafka-configuration> element";
    if let Some(position) = document.text_position.or(document.children.get(1).map(|second| second.position)) {
        return Err(Diagnostic::error(position, "this is outside the root element", fix));
    }
    document.children.pop().ok_or_else(|| Diagnostic::error(Position::default(), "the file has no elements", fix))
}

fn described(element: &Element) -> String {
    if grammar::knows(&element.name) { format!("<{}>", element.name) } else { "an element".into() }
}

fn syntax(error: &Error, position: Position, open: &Element) -> Diagnostic {
    let message = match error {
        Error::IllFormed(IllFormedError::MismatchedEndTag { .. }) => {
            let (open, line) = (described(open), open.position.line);
            let message = format!("this end tag does not close {open}, which opens on line {line}");
            return Diagnostic::error(position, message, format!("make the two tags match; {ESCAPE}"));
        }
        Error::IllFormed(IllFormedError::UnmatchedEndTag(_)) => {
            return Diagnostic::error(position, "this end tag closes nothing", "remove it, or add its start tag");
        }
        Error::IllFormed(IllFormedError::UnclosedReference) => "this & starts no entity".into(),
        Error::Syntax(cause) => format!("this is not XML: {cause}"),
        _ => "this is not XML".into(),
    };
    Diagnostic::error(position, message, format!("finish each tag and comment; {ESCAPE}"))
}

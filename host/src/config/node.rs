//! Elements that were checked against the grammar, with their variables filled.
//!
//! A child that is at fault has been reported, and the accessors pass over it. Readers go on with a default, so that
//! one run finds every error.

use std::cell::Cell;
use std::rc::Rc;

use super::Secret;
use super::context::Context;
use super::grammar::{Content, Occurs, ROOT, Rule};
use super::report::{Excerpt, Position, nearest};
use super::variables::{Fault, Piece, expand};
use super::xml::Element;
use crate::builtin::parse_bool;

pub struct Node {
    pub rule: &'static Rule,
    pub position: Position,
    /// Such as `in route "sensors"`.
    pub owner: Rc<str>,
    pub pieces: Vec<Piece>,
    tag: String,
    written: String,
    written_position: Option<Position>,
    text: String,
    children: Vec<Node>,
    sound: bool,
    read: Cell<bool>,
}

impl Node {
    pub fn root(cx: &Context<'_>, element: Element) -> Self {
        let mut root = Self::bare(&element, &ROOT, "".into());
        if element.name == ROOT.name {
            root.fill(cx, element);
        } else {
            cx.error(&root, format!("the root element is <{}>", root.tag), "the root must be <kafka-configuration>");
        }
        root
    }

    pub fn name(&self) -> &'static str {
        self.rule.name
    }

    /// The sound children, which count as read from now on.
    pub fn children(&self) -> impl Iterator<Item = &Node> {
        self.children.iter().filter(|child| child.sound).inspect(|child| child.read.set(true))
    }

    pub fn child(&self, name: &str) -> Option<&Node> {
        self.children.iter().find(|child| child.sound && child.name() == name).inspect(|child| child.read.set(true))
    }

    /// The children of the child `name`.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &Node> + use<'_> {
        self.child(name).into_iter().flat_map(Node::children)
    }

    /// Whether the user wrote this child, rightly or not.
    pub fn has(&self, name: &str) -> bool {
        self.children.iter().any(|child| child.name() == name)
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    /// Its value. One of a list of words is spelled as in the grammar.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn string(&self, child: &str) -> Option<String> {
        self.word(child).map(String::from)
    }

    pub fn word(&self, child: &str) -> Option<&str> {
        self.child(child).map(Node::text)
    }

    pub fn secret(&self, child: &str) -> Option<Secret> {
        self.string(child).map(Secret)
    }

    pub fn flag(&self, child: &str) -> Option<bool> {
        parse_bool(self.word(child)?)
    }

    pub fn number<T: std::str::FromStr>(&self, child: &str) -> Option<T> {
        self.word(child)?.parse().ok()
    }

    /// The outermost elements that no reader asked for.
    pub fn unread(&self) -> Vec<&Node> {
        self.children.iter().flat_map(|child| if child.read.get() { child.unread() } else { vec![child] }).collect()
    }

    /// Its value for a message: as written, so that no variable's value is shown, and in quotes.
    pub fn shown(&self) -> String {
        format!("\"{}\"", self.masked())
    }

    fn masked(&self) -> String {
        // A URL can carry a login or a token.
        let credentials = self.written.contains('@') || self.written.contains("://") && self.written.contains('?');
        if matches!(self.rule.content, Content::Secret | Content::Marker) || credentials {
            return "***".into();
        }
        let printable = self.written.chars().map(|c| if c.is_control() { ' ' } else { c });
        let ellipsis = if self.written.chars().count() > 120 { "..." } else { "" };
        printable.take(120).chain(ellipsis.chars()).collect()
    }

    pub fn excerpt(&self) -> (Position, Excerpt) {
        let (indent, tag) = (" ".repeat(self.position.column.saturating_sub(1).min(32)), &self.tag);
        let (position, before, marked, after) = match self.written_position {
            Some(position) => (position, format!("{indent}<{tag}>"), self.masked(), format!("</{tag}>")),
            None => (self.position, indent, format!("<{tag}>"), String::new()),
        };
        (position, Excerpt { before, marked, after })
    }

    fn bare(element: &Element, rule: &'static Rule, owner: Rc<str>) -> Self {
        Self {
            rule,
            position: element.position,
            owner,
            pieces: Vec::new(),
            tag: element.name.chars().take(80).collect(),
            written: String::new(),
            written_position: None,
            text: String::new(),
            children: Vec::new(),
            sound: false,
            read: Cell::new(false),
        }
    }

    fn fill(&mut self, cx: &Context<'_>, element: Element) {
        let name = self.name();
        if let Some(id) = element.children.iter().find(|child| child.name == "id" && is_id(&child.text)) {
            self.owner =
                format!("in {} \"{}\"", if name == "kafka-cluster" { "cluster" } else { "route" }, id.text).into();
        }
        if !element.attributes.is_empty() {
            cx.warn(self, format!("the attributes of <{name}> have no effect"), "write each setting as an element");
        }
        if self.rule.holds_elements() {
            if !element.text.trim().is_empty() {
                let line = element.text_position.unwrap_or_default().line;
                cx.error(self, format!("<{name}> holds elements, but has text on line {line}"), self.choices());
            }
            element.children.into_iter().for_each(|child| self.adopt(cx, child));
            let missing = self.rule.children().filter(|rule| rule.occurs == Occurs::Required && !self.has(rule.name));
            for Rule { name: child, .. } in missing {
                cx.error(self, format!("<{name}> has no <{child}>"), format!("add <{child}>...</{child}> to it"));
            }
            self.sound = true;
        } else if !element.children.is_empty() {
            cx.error(self, format!("<{name}> holds a value, not elements"), "inside a value, write < as &lt;");
        } else {
            (self.written, self.written_position) = (element.text, element.text_position);
            self.sound = self.read_value(cx).map_err(|(cause, fix)| cx.error(self, cause, fix)).is_ok();
        }
    }

    fn adopt(&mut self, cx: &Context<'_>, element: Element) {
        let find = |name: &str| self.rule.children().find(|rule| rule.name == name);
        let Some(rule) = find(&element.name) else {
            if cx.is_swamped() {
                return cx.error(&Self::bare(&element, self.rule, self.owner.clone()), "this element is unknown", "");
            }
            let meant = nearest(&element.name, self.rule.children().map(|rule| rule.name)).and_then(find);
            return self.adopt_unknown(cx, element, meant);
        };
        let mut child = Self::bare(&element, rule, self.owner.clone());
        let rival = match self.rule.content {
            Content::OneOf(_) => self.children.first(),
            _ if rule.occurs == Occurs::Repeated => None,
            _ => self.children.iter().find(|sibling| sibling.tag == rule.name),
        };
        if let Some(rival) = rival {
            let (name, first, line) = (self.name(), &rival.tag, rival.position.line);
            return cx.error(&child, format!("<{name}> already has <{first}>, on line {line}"), "keep one of the two");
        }
        child.fill(cx, element);
        self.children.push(child);
    }

    /// Goes on as if the slip were mended, so that it causes no second error. Its value stays unshown.
    fn adopt_unknown(&mut self, cx: &Context<'_>, element: Element, meant: Option<&'static Rule>) {
        let mut child = Self::bare(&element, meant.unwrap_or(self.rule), self.owner.clone());
        let homes = ROOT.all().into_iter().filter(|rule| rule.children().any(|rule| rule.name == element.name));
        let mut homes: Vec<_> = homes.map(|rule| format!("<{}>", rule.name)).collect();
        homes.sort();
        homes.dedup();
        let fix = match (meant, homes.join(", ")) {
            (Some(meant), homes) if homes.is_empty() => format!("write <{}>", meant.name),
            (Some(meant), homes) => format!("write <{}>, or move it into {homes}", meant.name),
            (None, homes) if homes.is_empty() => self.choices(),
            (None, homes) => format!("it belongs in {homes}"),
        };
        cx.error(&child, format!("<{}> is not an element of <{}>", child.tag, self.name()), fix);
        if let Some(meant) = meant.filter(|meant| !self.has(meant.name)) {
            if meant.holds_elements() && !element.children.is_empty() && homes.is_empty() {
                child.fill(cx, element);
            }
            self.children.push(child);
        }
    }

    fn choices(&self) -> String {
        let names: Vec<_> = self.rule.children().map(|rule| format!("<{}>", rule.name)).collect();
        format!("<{}> takes {}", self.name(), names.join(", "))
    }

    fn read_value(&mut self, cx: &Context<'_>) -> Result<(), Fault> {
        let Rule { name, content, per_message, .. } = *self.rule;
        let free = matches!(content, Content::Text | Content::Secret);
        self.pieces = expand(cx, if free { &self.written } else { self.written.trim() }, content == Content::Secret)?;
        let refusal = |fix: String| Err((format!("<{name}> cannot be {}", self.shown()), fix));
        if content == Content::Line && self.written.trim().contains('\n') {
            return Err((format!("the value of <{name}> is broken across lines"), "write it on one line".into()));
        }
        let text = match self.pieces.as_slice() {
            [] => "",
            [Piece::Text(text)] if free => text,
            [Piece::Text(text)] => text.trim(),
            _ if per_message => return Ok(()),
            _ => {
                let fix = "only a mapping's topics, key, headers, payload and publish fields are filled per message";
                return Err((format!("<{name}> cannot hold a placeholder"), fix.into()));
            }
        };
        self.text = match content {
            Content::Marker if !text.is_empty() => {
                cx.warn(self, format!("the text in <{name}> has no effect"), format!("write <{name}/>"));
                String::new()
            }
            Content::Marker | Content::Text | Content::Secret => text.into(),
            _ if text.is_empty() => return Err((format!("<{name}> is empty"), "give it a value".into())),
            Content::Id if !is_id(text) => return refusal("use 1 to 100 of a-z, 0-9, _ and -".into()),
            Content::Bool if parse_bool(text).is_none() => return refusal("write true or false".into()),
            Content::Number(min, max) if !text.parse().is_ok_and(|number| (min..=max).contains(&number)) => {
                return refusal(format!("write a whole number from {min} to {max}, in digits alone"));
            }
            Content::Word(words) => match words.iter().find(|word| word.eq_ignore_ascii_case(text)) {
                Some(word) => (*word).into(),
                None => return refusal(format!("write one of {}", words.join(", "))),
            },
            _ => text.into(),
        };
        if !self.text.is_empty() {
            self.pieces = vec![Piece::Text(self.text.clone())];
        }
        Ok(())
    }
}

/// Ids become folder names and metric names.
fn is_id(text: &str) -> bool {
    (1..=100).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

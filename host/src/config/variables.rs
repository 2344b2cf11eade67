//! `${...}` in a value. Variables are filled after the XML is parsed and are not scanned again, so a variable's value
//! stays text whatever it holds.

use super::context::{Context, decode_text};

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// What stood between `${` and `}`; it is filled from each message.
    Placeholder(String),
}

/// A cause and its fix.
pub type Fault = (String, String);

const LITERAL: &str = "for the characters ${ themselves, write $${";

/// Fills the variables of `written`. If it is `secret`, a fault quotes it only where it is one whole variable.
pub fn expand(cx: &Context<'_>, written: &str, secret: bool) -> Result<Vec<Piece>, Fault> {
    let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), written);
    while let Some((before, after)) = rest.split_once("${") {
        text.push_str(before);
        if before.ends_with('$') {
            text.push('{');
            rest = after;
            continue;
        }
        let unclosed = || ("a ${ has no closing }".into(), format!("add the }}; {LITERAL}"));
        let (name, after) = after.split_once('}').ok_or_else(unclosed)?;
        if ["//", "mqtt:", "kafka:"].iter().any(|prefix| name.starts_with(prefix)) {
            pieces.extend([Piece::Text(std::mem::take(&mut text)), Piece::Placeholder(name.into())]);
        } else {
            let quotable = !secret || written.len() == name.len() + "${}".len();
            text.push_str(&variable(cx, name, quotable)?);
        }
        rest = after;
    }
    pieces.push(Piece::Text(text + rest));
    pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
    Ok(pieces)
}

fn variable(cx: &Context<'_>, name: &str, quotable: bool) -> Result<String, Fault> {
    let shown = |name: &str| if quotable { format!("{name:?}") } else { "that this value names".into() };
    if let Some(path) = name.strip_prefix("FILE:") {
        let fix = || format!("give the path of a text file, absolute or relative to {}", cx.home.display());
        let unreadable = |cause: String| (format!("cannot read the file {}: {cause}", shown(path)), fix());
        let bytes = cx.read(&cx.home.join(path)).map_err(|error| unreadable(error.to_string()))?;
        let text = decode_text(&bytes).ok_or_else(|| unreadable("it is not UTF-8".into()))?;
        return Ok(text.trim_end_matches(['\r', '\n']).into());
    }
    let name = name.strip_prefix("ENV:").unwrap_or(name);
    (cx.environment)(name).ok_or_else(|| {
        if name.contains([':', '/', ' ']) {
            let forms = "write ${ENV:NAME}, ${FILE:path}, ${//field}, ${mqtt:...} or ${kafka:...}";
            (format!("the variable {} has no known form", shown(name)), format!("{forms}; there are no defaults"))
        } else {
            (format!("the environment variable {} is not set", shown(name)), format!("set it; {LITERAL}"))
        }
    })
}

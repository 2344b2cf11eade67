//! Keeps `config.xsd` and the config reference true to the grammar.

use std::path::Path;

use crate::config::grammar::{Content, Occurs, ROOT, Rule};

const HEAD: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!-- For editors; `mqferry check` has the last word. Written from the grammar by `UPDATE_XSD=1 cargo test xsd`. -->
<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">
  <xs:simpleType name="with-placeholder">
    <xs:restriction base="xs:token"><xs:pattern value=".*[$][{].+[}].*"/></xs:restriction>
  </xs:simpleType>
"#;

/// Each distinct content becomes one type, named after the first element that has it.
#[derive(Default)]
struct Types(Vec<(Content, String, String)>);

impl Types {
    fn element(&mut self, rule: &Rule, occurs: &str) -> String {
        format!(r#"<xs:element name="{}" type="{}"{occurs}/>"#, rule.name, self.name(rule))
    }

    fn name(&mut self, rule: &Rule) -> String {
        if let Some((_, name, _)) = self.0.iter().find(|(content, ..)| *content == rule.content) {
            return name.clone();
        }
        let facet = |name, value: &dyn std::fmt::Display| format!(r#"<xs:{name} value="{value}"/>"#);
        let words = |words: &[&str]| words.iter().map(|word| facet("enumeration", word)).collect();
        let (kind, definition) = match rule.content {
            Content::Marker | Content::Line | Content::Text | Content::Secret => return "xs:string".into(),
            Content::Id => simple("token", vec![facet("pattern", &r"[a-z0-9_\-]{1,100}")]),
            Content::Bool => simple("token", words(&["true", "false", "1", "0", "yes", "no"])),
            Content::Word(list) => simple("token", words(list)),
            Content::Number(min, max) => simple("long", vec![facet("minInclusive", &min), facet("maxInclusive", &max)]),
            Content::OneOf(_) | Content::Elements(_) => ("complexType", self.group(rule)),
        };
        let stem = if rule.content == Content::Bool { "flag" } else { rule.name };
        let mut names = (1..).map(|n| if n == 1 { stem.into() } else { format!("{stem}-{n}") });
        let name = names.find(|name| self.0.iter().all(|(_, taken, _)| taken != name)).unwrap();
        self.0.push((
            rule.content,
            name.clone(),
            format!("  <xs:{kind} name=\"{name}\">\n{definition}  </xs:{kind}>\n"),
        ));
        name
    }

    fn group(&mut self, rule: &Rule) -> String {
        let (group, attributes) = match rule.content {
            Content::OneOf(_) => ("choice", r#" minOccurs="0""#),
            _ if rule.children().all(|child| child.occurs != Occurs::Repeated) => ("all", ""),
            _ => ("choice", r#" minOccurs="0" maxOccurs="unbounded""#),
        };
        let occurs =
            |child: &Rule| if group == "all" && child.occurs == Occurs::Optional { r#" minOccurs="0""# } else { "" };
        let children: String =
            rule.children().map(|child| format!("      {}\n", self.element(child, occurs(child)))).collect();
        format!("    <xs:{group}{attributes}>\n{children}    </xs:{group}>\n")
    }
}

/// Any value may come from a variable.
fn simple(base: &str, facets: Vec<String>) -> (&'static str, String) {
    let facets: String = facets.iter().map(|facet| format!("        {facet}\n")).collect();
    let inner = format!(
        "      <xs:simpleType><xs:restriction base=\"xs:{base}\">\n{facets}      </xs:restriction></xs:simpleType>\n"
    );
    ("simpleType", format!("    <xs:union memberTypes=\"with-placeholder\">\n{inner}    </xs:union>\n"))
}

fn project_file(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn the_xsd_is_what_the_grammar_says() {
    let mut types = Types::default();
    let root = types.element(&ROOT, "");
    let definitions: String = types.0.into_iter().rev().map(|(.., definition)| definition).collect();
    let (expected, file) = (format!("{HEAD}  {root}\n{definitions}</xs:schema>\n"), project_file("config/config.xsd"));
    if std::env::var_os("UPDATE_XSD").is_some() {
        std::fs::write(&file, &expected).unwrap();
    }
    assert!(std::fs::read_to_string(file).unwrap() == expected, "run `UPDATE_XSD=1 cargo test xsd`");
}

#[test]
fn the_manual_names_every_element() {
    let pages = ["config", "security", "hivemq"]
        .map(|page| std::fs::read_to_string(project_file(&format!("docs/{page}.md"))).unwrap());
    let named = |name: &&str| {
        pages.iter().any(|page| page.contains(&format!("`{name}`")) || page.contains(&format!("<{name}>")))
    };
    let missing: Vec<_> = ROOT.all().iter().map(|rule| rule.name).filter(|name| !named(name)).collect();
    assert_eq!(missing, [""; 0]);
}

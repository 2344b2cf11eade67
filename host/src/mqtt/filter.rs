//! Matches a topic against many filters in time that grows with its levels, not with their number.

use foldhash::HashMap;

#[derive(Clone, Debug, Default, PartialEq)]
struct Node {
    levels: HashMap<Box<[u8]>, usize>,
    any_level: Option<usize>,
    /// The filters that end here, and here with `#`.
    exact: Option<usize>,
    rest: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FilterSet {
    nodes: Vec<Node>,
}

impl<'a> FromIterator<&'a str> for FilterSet {
    fn from_iter<I: IntoIterator<Item = &'a str>>(filters: I) -> Self {
        let mut nodes = vec![Node::default()];
        for (index, filter) in filters.into_iter().enumerate() {
            let mut at = 0;
            for level in filter.split('/').filter(|level| *level != "#") {
                let fresh = nodes.len();
                at = match level {
                    "+" => *nodes[at].any_level.get_or_insert(fresh),
                    _ => *nodes[at].levels.entry(level.as_bytes().into()).or_insert(fresh),
                };
                nodes.resize_with(fresh.max(at + 1), Node::default);
            }
            let end = if filter.ends_with('#') { &mut nodes[at].rest } else { &mut nodes[at].exact };
            end.get_or_insert(index);
        }
        Self { nodes }
    }
}

impl FilterSet {
    /// Whether any filter matches for whose index `accept` holds.
    pub fn any(&self, topic: &[u8], mut accept: impl FnMut(usize) -> bool) -> bool {
        // A wildcard in the first level does not match a topic that starts with `$`.
        self.walk(0, Some(topic), !topic.starts_with(b"$"), &mut accept)
    }

    pub fn matches(&self, topic: &[u8]) -> bool {
        (self.nodes.len() > 1 || self.nodes[0].rest.is_some()) && self.any(topic, |_| true)
    }

    /// Recurses only where a filter has `+`.
    fn walk(
        &self,
        mut at: usize,
        mut rest: Option<&[u8]>,
        mut wild: bool,
        accept: &mut impl FnMut(usize) -> bool,
    ) -> bool {
        loop {
            let node = &self.nodes[at];
            if wild && node.rest.is_some_and(&mut *accept) {
                return true;
            }
            let Some(topic) = rest else { return node.exact.is_some_and(accept) };
            let slash = topic.iter().position(|byte| *byte == b'/');
            rest = slash.map(|slash| &topic[slash + 1..]);
            if wild && node.any_level.is_some_and(|next| self.walk(next, rest, true, accept)) {
                return true;
            }
            let Some(next) = node.levels.get(&topic[..slash.unwrap_or(topic.len())]) else { return false };
            (at, wild) = (*next, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_the_book(filter: &[&str], topic: &[&str]) -> bool {
        match (filter, topic) {
            (["#"], _) | ([], []) => true,
            ([level, filter @ ..], [name, topic @ ..]) => {
                (*level == "+" || level == name) && by_the_book(filter, topic)
            }
            _ => false,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]
        #[test]
        fn the_set_finds_exactly_the_filters_that_match(
            filters in prop::collection::hash_set(r"((a|ü|\$s|\+|)/){0,3}(a|ü|\$s|\+|#)", 0..12),
            topic in r"((a|ü|\$s|)/){0,3}(a|ü|\$s)",
        ) {
            let filters: Vec<&str> = filters.iter().map(String::as_str).collect();
            let mut found = Vec::new();
            FilterSet::from_iter(filters.clone()).any(topic.as_bytes(), |index| { found.push(index); false });
            found.sort();
            let levels: Vec<_> = topic.split('/').collect();
            let expected: Vec<_> = (0..filters.len())
                .filter(|index| !(topic.starts_with('$') && filters[*index].starts_with(['+', '#'])))
                .filter(|index| by_the_book(&filters[*index].split('/').collect::<Vec<_>>(), &levels))
                .collect();
            prop_assert_eq!(found, expected);
        }
    }
}

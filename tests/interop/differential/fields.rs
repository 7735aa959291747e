//! A response as a flat list of fields, read from its `{:#?}` form.

use std::collections::BTreeMap;

/// The fields that tell an array's elements apart. Kafka gives most arrays in no fixed order.
const KEYS: [&str; 9] = [
    "name",
    "topic",
    "resource_name",
    "group_id",
    "key",
    "api_key",
    "partition_index",
    "partition",
    "index",
];

#[derive(Default)]
struct Node {
    name: String,
    value: Option<String>,
    is_array: bool,
    children: Vec<Node>,
}

impl Node {
    fn parse<'a>(line: &str, rest: &mut impl Iterator<Item = &'a str>) -> Self {
        let named = line
            .split_once(": ")
            .filter(|(name, _)| name.chars().all(|it| it == '_' || it.is_alphanumeric()));
        let (name, value) = named.unwrap_or(("", line));
        let mut node = Self { name: name.into(), is_array: value == "[", ..Self::default() };
        if !value.ends_with(['{', '[', '(']) {
            node.value = Some(value.trim_end_matches(',').into());
            return node;
        }
        while let Some(line) = rest.next().filter(|line| !line.starts_with(['}', ']', ')'])) {
            node.children.push(Self::parse(line, rest));
        }
        // `Some(..)` and names such as `TopicName(..)` say nothing.
        match value.ends_with('(') {
            true => Self { name: node.name, ..node.children.remove(0) },
            false => node,
        }
    }

    fn key(&self) -> Option<&str> {
        let values = self.children.iter().filter(|child| KEYS.contains(&&*child.name));
        values
            .filter_map(|child| child.value.as_deref())
            .map(|it| it.trim_matches('"'))
            .find(|it| !it.is_empty())
    }

    fn flatten(&self, path: String, fields: &mut BTreeMap<String, String>) {
        fields.extend(self.value.clone().map(|value| (path.clone(), value)));
        let mut seen = BTreeMap::<_, usize>::new();
        for child in &self.children {
            let key = child.key().unwrap_or_default();
            let step = match *seen.entry(key).and_modify(|count| *count += 1).or_default() {
                _ if !self.is_array => format!(".{}", child.name),
                0 => format!("[{key}]"),
                repeat => format!("[{key}#{repeat}]"),
            };
            child.flatten(format!("{path}{step}"), fields);
        }
    }
}

pub fn of(debug_text: &str) -> BTreeMap<String, String> {
    let (mut lines, mut fields) = (debug_text.lines().map(str::trim), BTreeMap::new());
    Node::parse(lines.next().unwrap(), &mut lines).flatten(String::new(), &mut fields);
    fields
}

#[test]
fn elements_are_named_by_their_keys_whatever_their_order() {
    use kafka_protocol::messages::DeleteGroupsResponse;
    use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;

    let result = |(name, code): (&'static str, i16)| {
        DeletableGroupResult::default()
            .with_group_id(kafka_protocol::messages::GroupId(name.into()))
            .with_error_code(code)
    };
    let response = DeleteGroupsResponse::default()
        .with_results([("b", 7), ("a", 8), ("b", 9)].map(result).into());
    let fields = of(&format!("{response:#?}"));
    assert_eq!(
        ["a", "b", "b#1"].map(|key| &*fields[&format!(".results[{key}].error_code")]),
        ["8", "7", "9"]
    );
}

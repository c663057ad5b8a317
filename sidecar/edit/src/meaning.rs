//! What a file means, as JSON whatever its format, and paths into that.

use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Key(String),
    Index(usize),
}

impl Segment {
    pub(crate) fn of<'a>(&self, collection: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Key(key) => collection.get(key),
            Self::Index(index) => collection.get(index),
        }
    }

    pub(crate) fn key(&self) -> Option<&str> {
        match self {
            Self::Key(key) => Some(key),
            Self::Index(_) => None,
        }
    }
}

const VERBATIM: &str = "\0verbatim";

/// Stands for a value that JSON lacks, such as a date, so that an undo can write it again.
pub(crate) fn verbatim(spelling: &str) -> Value {
    json!({ VERBATIM: spelling })
}

pub(crate) fn as_verbatim(value: &Value) -> Option<&str> {
    value.get(VERBATIM)?.as_str()
}

pub(crate) fn is_table(value: &Value) -> bool {
    value.is_object() && as_verbatim(value).is_none()
}

pub(crate) fn is_collection(value: &Value) -> bool {
    is_table(value) || value.is_array()
}

/// The entries of a table or list. A plain value has none.
pub(crate) fn members(value: &Value) -> Vec<(Segment, &Value)> {
    match value {
        Value::Object(table) if is_table(value) => {
            table.iter().map(|(key, value)| (Segment::Key(key.clone()), value)).collect()
        }
        Value::Array(list) => (0..).map(Segment::Index).zip(list).collect(),
        _ => Vec::new(),
    }
}

pub(crate) fn get<'a>(root: &'a Value, path: &[Segment]) -> Option<&'a Value> {
    path.iter().try_fold(root, |value, segment| segment.of(value))
}

/// Sets the value at `path`, making what leads there, or removes it.
pub(crate) fn put(root: &mut Value, path: &[Segment], value: Option<&Value>) {
    let Some((segment, rest)) = path.split_first() else {
        *root = value.cloned().unwrap_or_default();
        return;
    };
    let is_removal = rest.is_empty() && value.is_none();
    match (segment, root) {
        (Segment::Key(key), Value::Object(table)) if is_removal => drop(table.remove(key)),
        (Segment::Key(key), Value::Object(table)) => {
            put(table.entry(key).or_insert(Value::Null), rest, value);
        }
        (Segment::Index(index), Value::Array(list)) => match list.get_mut(*index) {
            Some(_) if is_removal => drop(list.remove(*index)),
            Some(entry) => put(entry, rest, value),
            None => list.extend(value.map(|value| nested(rest, value))),
        },
        (_, other) => *other = value.map(|value| nested(path, value)).unwrap_or_default(),
    }
}

/// The smallest value that has `value` at `path`.
pub(crate) fn nested(path: &[Segment], value: &Value) -> Value {
    path.iter().rev().fold(value.clone(), |inner, segment| match segment {
        Segment::Key(key) => json!({ key: inner }),
        Segment::Index(_) => json!([inner]),
    })
}

/// `value`, with each whole number an integer or a float as it is in `model`. The API server makes
/// `1` of `1.0`, and a program that expects one type may refuse the other.
pub(crate) fn typed_like(value: &Value, model: &Value) -> Value {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let like = |value, model: Option<&Value>| typed_like(value, model.unwrap_or(&Value::Null));
    match (value, value.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < EXACT)) {
        (_, Some(whole)) if model.is_f64() => json!(whole),
        (_, Some(whole)) if model.is_number() => json!(whole as i64),
        (Value::Array(list), _) => {
            (0..).zip(list).map(|(at, it)| like(it, model.get(at).or(model.get(0)))).collect()
        }
        (Value::Object(table), _) => {
            table.iter().map(|(key, it)| (key.clone(), like(it, model.get(key)))).collect()
        }
        _ => value.clone(),
    }
}

pub(crate) fn kind(value: &Value) -> &'static str {
    match value {
        Value::Array(_) => "a list",
        table if is_table(table) => "a table",
        _ => "a plain value",
    }
}

//! Refuses values that YAML and the API server accept, but that would not reach a host unchanged.

use serde_json::{Number, Value};

use super::InvalidSpec;

/// Only the value of an edit can nest freely. With all that wraps it on its way to a host, this
/// stays well within what a JSON parser takes.
const MAX_DEPTH: usize = 40;

pub(super) fn check(spec: &Value) -> Result<(), InvalidSpec> {
    let Some((field, cause)) = first_problem(spec, 0) else { return Ok(()) };
    Err(InvalidSpec::new(field.trim_start_matches('.'), cause))
}

/// The path from `value` to its first problem, and the cause.
fn first_problem(value: &Value, depth: usize) -> Option<(String, String)> {
    let cause = match value {
        _ if depth > MAX_DEPTH => format!("is nested more than {MAX_DEPTH} deep"),
        Value::Array(items) => {
            return items.iter().enumerate().find_map(|(i, item)| {
                first_problem(item, depth + 1).map(|(rest, cause)| (format!("[{i}]{rest}"), cause))
            });
        }
        Value::Object(fields) => {
            return fields.iter().find_map(|(name, field)| {
                let (rest, cause) = match field {
                    _ if name.contains('\0') => (String::new(), "has a NUL in its name".into()),
                    // `rollout` never reaches a host, and a file's `content` may hold any
                    // character.
                    _ if depth == 0 && name == "rollout" => return None,
                    Value::String(_) if name == "content" => return None,
                    _ => first_problem(field, depth + 1)?,
                };
                Some((format!(".{}{rest}", name.escape_debug()), cause))
            });
        }
        // A NUL would end a path, an argument or a variable early.
        Value::String(text) if text.contains('\0') => "must not contain a NUL character".into(),
        // The parser can miss the last bit of such a number, and a node would find another hash.
        Value::Number(number) if number.to_string().parse::<Number>().ok()? != *number => {
            format!("{number} cannot be carried exactly; round it, or put it in quotes")
        }
        _ => return None,
    };
    Some((String::new(), cause))
}

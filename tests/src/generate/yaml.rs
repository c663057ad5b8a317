//! Reads YAML, and writes it so that Kubernetes reads the same values back.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

pub(super) fn read(text: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(text)?)
}

pub(super) fn write(value: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(&serde_json::to_value(value)?, options)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn strings_that_kubernetes_would_read_as_something_else_are_quoted() {
        let value = json!({"on": ["y", "No", "OFF", "True", "0644", "only"]});
        let text = write(&value).unwrap();
        assert_eq!(text, "\"on\":\n- \"y\"\n- \"No\"\n- \"OFF\"\n- \"True\"\n- \"0644\"\n- only\n");
        assert_eq!(read(&text).unwrap(), value);
    }
}

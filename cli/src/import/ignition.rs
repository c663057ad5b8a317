//! Pure: the files and units of an Ignition config, as parts of a release.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use percent_encoding::percent_decode_str;
use refit_api::Digest;
use serde_json::{Value, json};

/// The most that `files[].content` takes.
const MAX_CONTENT: u64 = 512 << 10;
const UNITS: &str = "/etc/systemd/system";

#[derive(Default)]
pub(super) struct Parts {
    pub(super) artifacts: Vec<Value>,
    pub(super) files: Vec<Value>,
    pub(super) units: Vec<Value>,
    /// What could not be carried over.
    pub(super) losses: Vec<String>,
}

pub(super) fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Ignition's tools print unset fields too, as empty values. To drop those loses nothing.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => value.is_null() || value == "" || value == false,
    }
}

impl Parts {
    pub(super) fn of(config: &Value) -> Self {
        let mut parts = Self::default();
        parts.lose_all_but(config, "config", &["ignition", "storage", "systemd"]);
        parts.lose_all_but(&config["ignition"], "config.ignition", &["version"]);
        parts.lose_all_but(&config["storage"], "config.storage", &["files", "links"]);
        parts.lose_all_but(&config["systemd"], "config.systemd", &["units"]);
        for file in each(&config["storage"]["files"]) {
            match parts.file(file) {
                Ok(file) => parts.files.push(file),
                Err(cause) => parts.losses.push(format!("the file {}: {cause}", file["path"])),
            }
        }
        for link in each(&config["storage"]["links"]) {
            match link["hard"] == true {
                true => parts.losses.push(format!("the hard link {}", link["path"])),
                false => parts.files.push(json!({"path": link["path"], "link": link["target"]})),
            }
        }
        each(&config["systemd"]["units"]).for_each(|unit| parts.add_unit(unit));
        parts
    }

    pub(super) fn lose_all_but(&mut self, object: &Value, name: &str, carried: &[&str]) {
        let fields = object.as_object().into_iter().flatten();
        let lost = fields.filter(|(key, value)| !carried.contains(&&***key) && !is_empty(value));
        self.losses.extend(lost.map(|(key, _)| format!("{name}.{key}")));
    }

    fn file(&mut self, file: &Value) -> Result<Value> {
        ensure!(is_empty(&file["append"]), "it is appended to; use edits");
        let (contents, mut ours) = (&file["contents"], json!({"path": file["path"]}));
        let is_packed = contents["compression"] == "gzip";
        if let Some(mode) = file["mode"].as_u64() {
            ours["mode"] = json!(format!("{mode:04o}"));
        }
        let account = |it: &Value| {
            it["name"].as_str().map(Into::into).or(it["id"].as_u64().map(|id| id.to_string()))
        };
        match (account(&file["user"]), account(&file["group"])) {
            (None, None) => {}
            (Some(user), None) => ours["owner"] = json!(user),
            (user, Some(group)) => {
                ours["owner"] = json!(format!("{}:{group}", user.unwrap_or("root".into())))
            }
        }
        match contents["source"].as_str().unwrap_or("data:,").trim() {
            url if url.starts_with("data:") => ours["content"] = json!(text_of(url, is_packed)?),
            url if url.starts_with("http") && !is_packed && is_empty(&contents["httpHeaders"]) => {
                let hash = contents["verification"]["hash"].as_str().unwrap_or_default();
                let digest = hash.replacen('-', ":", 1).parse::<Digest>().ok();
                let digest =
                    digest.context("its download has no hash; add it to artifacts, and run pin")?;
                let name = format!("file-{}", self.artifacts.len() + 1);
                let sources = json!([{"urls": [url.replace('$', "$$")], "digest": digest}]);
                self.artifacts.push(json!({"name": name, "format": "raw", "sources": sources}));
                ours["from"] = json!({"artifact": name});
            }
            _ => bail!("its source is neither data nor a plain download"),
        }
        Ok(ours)
    }

    fn add_unit(&mut self, unit: &Value) {
        let name = unit["name"].as_str().unwrap_or_default();
        let drop_ins = each(&unit["dropins"])
            .map(|it| (format!("{name}.d/{}", it["name"].as_str().unwrap_or_default()), it));
        let own =
            (unit["mask"] != true && !is_empty(&unit["contents"])).then(|| (name.to_owned(), unit));
        for (path, it) in own.into_iter().chain(drop_ins).filter(|it| it.1["contents"].is_string())
        {
            self.files.push(json!({"path": format!("{UNITS}/{path}"), "content": it["contents"]}));
        }
        let state = match unit["enabled"].as_bool().or(unit["enable"].as_bool()) {
            _ if unit["mask"] == true => "Masked",
            Some(true) => "Enabled",
            Some(false) => "Disabled",
            None => return,
        };
        self.units.push(json!({"name": name, "state": state}));
    }
}

fn text_of(url: &str, is_packed: bool) -> Result<String> {
    let (kind, data) = url.split_once(',').context("its data URL has no comma")?;
    let mut bytes = Vec::from_iter(percent_decode_str(data));
    if kind.ends_with(";base64") {
        bytes.retain(|byte| !byte.is_ascii_whitespace());
        bytes = BASE64_STANDARD.decode(bytes).context("its base64 is damaged")?;
    }
    if is_packed {
        let packed = std::mem::take(&mut bytes);
        GzDecoder::new(&*packed).take(MAX_CONTENT + 1).read_to_end(&mut bytes)?;
    }
    ensure!(bytes.len() as u64 <= MAX_CONTENT, "it is over 512 KiB; publish it as an artifact");
    String::from_utf8(bytes).ok().context("it is binary; put it into a ConfigMap")
}

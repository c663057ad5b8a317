//! Reads manifests as kubectl does: YAML 1.1 or JSON, in several documents or in a List.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use kube::Resource;
use refit_api::{NodeCapability, PluginRelease, SyncTask};
use regex::bytes::Regex;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, budget::BudgetBreach};

use crate::output;

/// Ten times what etcd takes in one object.
const MAX_BYTES: usize = 16 << 20;
const MAX_VALUES: usize = 250_000;
const MAX_DEPTH: usize = 64;
const TOO_LARGE: &str = "it is past the limit of 16 MiB or 250,000 keys and values, \
    with each alias counted as a copy; split it up";
const ENDINGS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(clap::Args)]
pub(crate) struct Files {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
}

pub(crate) struct Document {
    pub(crate) file: String,
    pub(crate) object: Value,
}

impl Document {
    pub(crate) fn is<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.object["kind"] == *K::kind(&())
    }

    /// Also true for an unknown kind in Refit's API group, which is probably a typing mistake.
    pub(crate) fn is_release(&self) -> bool {
        let group = self.object["apiVersion"].as_str().and_then(|it| it.split('/').next());
        let is_ours = group == Some(&PluginRelease::group(&()));
        self.is::<PluginRelease>()
            || is_ours && !self.is::<SyncTask>() && !self.is::<NodeCapability>()
    }

    pub(crate) fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }
}

impl Files {
    pub(crate) fn read(&self) -> Result<Vec<Document>> {
        let mut documents = Vec::new();
        for path in self.paths()? {
            let file = path.display().to_string();
            let objects = read(&path).and_then(|bytes| parse(&bytes, &file));
            let objects = objects.with_context(|| file.clone())?.into_iter();
            documents.extend(objects.map(|object| Document { file: file.clone(), object }));
        }
        Ok(documents)
    }

    pub(crate) fn paths(&self) -> Result<Vec<PathBuf>> {
        let each =
            self.filename.iter().map(|it| expand(it).with_context(|| it.display().to_string()));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// The text of a file, with no byte-order marks. It fails unless the file parses as a manifest.
pub(crate) fn text(path: &Path) -> Result<String> {
    let bytes = read(path)?;
    parse(&bytes, &path.display().to_string())?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\n\u{feff}", "\n"))
}

fn expand(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files: Vec<_> =
        fs::read_dir(path)?.map(|it| Ok(it?.path())).collect::<io::Result<_>>()?;
    files.retain(|file| ENDINGS.iter().any(|ending| file.extension() == Some(ending.as_ref())));
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, TOO_LARGE);
    Ok(bytes)
}

pub(crate) fn parse(bytes: &[u8], file: &str) -> Result<Vec<Value>> {
    // Files that were joined each keep their byte-order mark.
    let bytes = &Regex::new(r"(?m)^(---.*\n)\u{feff}")?.replace_all(bytes, b"$1");
    let documents = documents(bytes, DuplicateKeyPolicy::Error).or_else(|error| {
        let Some(Error::DuplicateMappingKey { location, .. }) = error.downcast_ref() else {
            return Err(error);
        };
        let line = location.line();
        output::note(&format!("{file}:{line}: a key is given twice, and kubectl takes the last"));
        documents(bytes, DuplicateKeyPolicy::LastWins)
    })?;
    let mut objects: Vec<_> = documents.into_iter().flat_map(items).collect();
    for (number, object) in (1..).zip(&mut objects) {
        whole_numbers(object);
        let is_object = object["apiVersion"].is_string() && object["kind"].is_string();
        ensure!(is_object, "object {number} needs an apiVersion and a kind");
    }
    Ok(objects)
}

fn documents(mut bytes: &[u8], duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Value>> {
    let budget = serde_saphyr::budget! {
        max_nodes: MAX_VALUES,
        max_total_scalar_bytes: MAX_BYTES,
        max_depth: MAX_DEPTH,
        // This limit would refuse an alias, such as an owner or a mode, that a hundred files share.
        enforce_alias_anchor_ratio: false,
    };
    // A snippet of the file could show a Secret.
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true, with_snippet: false, duplicate_keys: duplicate_keys, budget: budget,
    };
    // The parser's budget starts anew with each document.
    let (mut documents, mut used) = (Vec::new(), Size::default());
    for document in serde_saphyr::read_with_options(&mut bytes, options) {
        let document = document.map_err(reword)?;
        used.add(&document);
        ensure!(used.values <= MAX_VALUES && used.text <= MAX_BYTES, TOO_LARGE);
        documents.push(document);
    }
    Ok(documents)
}

fn reword(error: Error) -> anyhow::Error {
    match error {
        Error::AliasError { error, .. } => reword(*error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, location } => {
            anyhow!("line {}: it is nested more than {MAX_DEPTH} deep", location.line())
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => anyhow!(TOO_LARGE),
        other => other.into(),
    }
}

#[derive(Default)]
struct Size {
    values: usize,
    text: usize,
}

impl Size {
    fn add(&mut self, value: &Value) {
        self.values += 1;
        match value {
            Value::String(text) => self.text += text.len(),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                self.values += fields.len();
                self.text += fields.keys().map(String::len).sum::<usize>();
                fields.values().for_each(|field| self.add(field));
            }
            _ => {}
        }
    }
}

fn items(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items").filter(|_| is_list) {
        Some(Value::Array(listed)) => std::mem::take(listed).into_iter().flat_map(items).collect(),
        _ => Some(document).filter(|it| !it.is_null()).into_iter().collect(),
    }
}

/// kubectl sends 1.0 as 1.
fn whole_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15);
            *number = whole.map_or(number.clone(), |whole| (whole as i64).into());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TYPED: &str = "apiVersion: v1\nkind: A\nspec: {mode: 0644, flag: on, size: 2.0}\n";

    fn object() -> Value {
        json!({"apiVersion": "v1", "kind": "A", "spec": {"mode": 420, "flag": true, "size": 2}})
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let utf16 = format!("\u{feff}{TYPED}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            TYPED.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}---\n# none\n---\n{TYPED}---\n").into_bytes(),
            format!("\u{feff}# none\r\n---\r\n\u{feff}{TYPED}").into_bytes(),
            utf16,
            json!({"kind": "List", "items": [object()]}).to_string().into_bytes(),
            "apiVersion: v1\nkind: A\nspec: {<<: &a {mode: 420, flag: yes}, size: 1, size: 2}"
                .into(),
        ] {
            assert_eq!(parse(&saved, "-").unwrap(), [object()], "{}", saved.escape_ascii());
        }
    }

    #[test]
    fn a_syntax_error_names_its_line_and_shows_no_content() {
        let error = parse(b"kind: Secret\ndata: hunter2\n  b: c\n", "-").unwrap_err().to_string();
        assert!(error.contains("line 3") && !error.contains("hunter2"), "{error}");
    }
}

//! Prints each figure, and keeps it in `.dev/bench.json` beside those of earlier runs.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::figure::Figure;
use crate::paths::dev;

pub(super) struct Report {
    pub(super) path: PathBuf,
    /// What each section says of the build and the machine.
    setting: Value,
    sections: Map<String, Value>,
    name: String,
    figures: Vec<Figure>,
}

impl Report {
    pub(super) fn open(setting: Value) -> Result<Self> {
        fs::create_dir_all(dev())?;
        let path = dev().join("bench.json");
        let earlier = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let sections = earlier.unwrap_or_default();
        Ok(Self { path, setting, sections, name: String::new(), figures: Vec::new() })
    }

    /// The figures that follow replace those of this name.
    pub(super) fn begin(&mut self, name: &str, about: &str) {
        println!("\n{name}: {about}");
        (self.name, self.figures) = (name.to_owned(), Vec::new());
    }

    /// Writes the file each time, so that a later failure loses nothing.
    pub(super) fn add(&mut self, figure: Figure) -> Result<()> {
        println!("  {figure}");
        self.figures.push(figure);
        let mut section = self.setting.clone();
        section["figures"] = json!(self.figures);
        self.sections.insert(self.name.clone(), section);
        Ok(fs::write(&self.path, format!("{:#}\n", json!(self.sections)))?)
    }
}

//! What a task asks a host to install.

use refit_api::{Content, Disruption, Labels, Mirrors, PluginName, RevisionRef, Secrets};

use crate::Holders;

/// A revision to install, as a task names it.
#[derive(Debug)]
pub struct Request {
    pub plugin: PluginName,
    pub revision: RevisionRef,
    /// Whole, with its variants: it must have the revision's hash.
    pub content: Content,
    pub variant: Option<u32>,
    /// The Node's labels that the revision uses as variables.
    pub labels: Labels,
    /// What the task allows. A rollback may need more than this revision itself asks for.
    pub disruption: Disruption,
    pub mirrors: Vec<Mirrors>,
    /// Asked before the mirrors.
    pub holders: Holders,
    /// Not needed if the host has kept this revision and variant.
    pub secrets: Secrets,
}

impl Request {
    /// The content of the variant that this node gets.
    pub(crate) fn chosen(&self) -> &Content {
        self.content.variant(self.variant).unwrap_or(&self.content)
    }
}

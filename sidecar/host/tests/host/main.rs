//! The host through its public API, with real files, processes and loopback servers.
#![cfg(test)]

mod access;
mod archives;
mod cache;
mod damage;
mod downloads;
mod drift;
mod edits;
mod files;
mod holders;
mod hooks;
mod inventory;
mod node;
mod originals;
mod registry;
mod resume;
mod server;
mod services;
mod settings;

//! The kinds of host change, each behind [`Kind`]. Nothing outside this folder knows one of them
//! from another, except to ask whether a file is a plugin's own.

mod claims;
mod draft;
mod edit;
mod file;
mod kernel_args;
mod kind;
mod module;
mod moves;
mod package;
mod service;
mod spares;
mod sysctl;
mod sysfs;
mod tunable;
mod unit;

use std::{hash::DefaultHasher, io, ops::Deref};

pub(crate) use claims::{Claim, Claims};
pub(crate) use draft::{Draft, Impact, Trigger};
pub(crate) use edit::keys::Rehearsed;
pub(crate) use file::original::salvage_files;
pub(crate) use kind::{Action, BootStage, Footprint, Kind, Phase, Turn, Workspace};
pub(crate) use moves::Moves;
use refit_api::PluginName;
use serde::{Deserialize, Serialize};
pub(crate) use spares::Spares;

use crate::{Failure, root::Root, site::Site};

/// Makes `Holdings`, which is all the kinds as one, and its `Step`.
macro_rules! register {
    ($($(#[$tag:meta])* $step:ident($field:ident: $kind:ty),)*) => {
        /// All that one plugin holds on the host.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub(crate) struct Holdings {
            $(#[serde(flatten)] pub(crate) $field: $kind,)*
        }

        #[derive(Debug, Serialize, Deserialize)]
        pub(crate) enum Step {
            $($(#[$tag])* $step(<$kind as Kind>::Step),)*
        }

        impl Deref for Step {
            type Target = dyn Action;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$step(step) => step,)*
                }
            }
        }

        impl Kind for Holdings {
            type Step = Step;

            fn claims(&self, claim: &mut impl FnMut(&str, Claim)) {
                $(self.$field.claims(claim);)*
            }

            fn plan(&self, draft: &mut Draft) -> Result<(Self, Vec<Step>), Failure> {
                let mut all = Vec::new();
                $(
                    let ($field, steps) = self.$field.plan(draft)?;
                    all.splice(..0, steps.into_iter().map(Step::$step));
                )*
                all.sort_by_key(|step| step.turn());
                Ok((Self { $($field,)* }, all))
            }

            fn fingerprint(&self, root: &Root, hasher: &mut DefaultHasher) {
                $(self.$field.fingerprint(root, hasher);)*
            }

            fn follow(&mut self, moves: &mut Moves) {
                $(self.$field.follow(moves);)*
            }

            fn back_up(&mut self, site: &Site, plugin: &PluginName, id: u32) -> io::Result<()> {
                $(self.$field.back_up(site, plugin, id)?;)*
                Ok(())
            }

            fn state_files(&self) -> Vec<String> {
                [$(self.$field.state_files(),)*].concat()
            }
        }

        /// Each kind's examples, for the test that every kind must pass.
        #[cfg(test)]
        pub(crate) fn examples() -> Vec<(&'static str, kind::Example)> {
            vec![$((stringify!($field), <$kind as kind::HasExample>::example()),)*]
        }
    };
}

// Kinds are planned from the top down, so that each can ask for derived files. Their steps run from
// the bottom up.
register! {
    Service(services: service::Services),
    KernelArgs(kernel_args: kernel_args::KernelArgs),
    Unit(units: unit::Units),
    Sysfs(sysfs: sysfs::Sysfs),
    Sysctl(sysctls: sysctl::Sysctls),
    Module(modules: module::Modules),
    Package(packages: package::Packages),
    Edit(edits: edit::Edits),
    #[serde(untagged)] File(files: file::held::Files),
}

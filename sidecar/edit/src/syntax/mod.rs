//! How each format is read and written.

mod env;
pub(crate) mod flow;
mod interface;
mod json;
mod lines;
pub(crate) mod toml;
mod yaml;
mod yaml_meaning;
mod yaml_outline;

use refit_api::EditFormat;

pub(crate) use self::interface::Syntax;
use self::interface::invalid;

pub(crate) fn of(format: EditFormat) -> &'static dyn Syntax {
    match format {
        EditFormat::Toml | EditFormat::Template => &toml::Toml,
        EditFormat::Yaml => &yaml::Yaml,
        EditFormat::Json => &json::Json,
        EditFormat::Env => &env::Env,
        EditFormat::Lines => &lines::Lines::Words,
        EditFormat::Ini => &lines::Lines::Ini,
    }
}

//! The flags of `init`.

#[derive(Default, clap::Args)]
pub(crate) struct Options {
    /// The http(s) URL of an archive or a bare program, or the name of a container image
    #[arg(value_name = "URL|IMAGE")]
    pub(super) source: String,
    /// The release's name, in place of the one in the URL or the image's name
    #[arg(long)]
    pub(super) name: Option<String>,
    /// The version, in place of the one in the URL or the image's tag
    #[arg(long)]
    pub(super) version: Option<String>,
    /// A program in the archive or image, in place of those that are found; can be repeated
    #[arg(long, value_name = "PATH")]
    pub(super) member: Vec<String>,
    /// The folder on the hosts for its programs
    #[arg(long, default_value = "/usr/local/bin", value_name = "PATH")]
    pub(super) into: String,
}

//! Fits a revision to this node: expands its variables, and turns `containerd` into files, edits and
//! a restart. Every plan does so anew, so a repair follows a new address or a new containerd.

use refit_api::{Body, Content, Labels, PluginName, Variables};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Failure,
    containerd::{self, Installation},
    record::Record,
    resource::Trigger,
    site::Site,
    state::Manifest,
};

pub(super) struct Tailored {
    pub(super) content: Content,
    pub(super) labels: Labels,
    pub(super) containerd: Option<Installation>,
}

pub(super) fn tailor(
    site: &Site,
    plugin: &PluginName,
    manifest: &Manifest,
    before: Option<&Record>,
    trigger: Trigger,
) -> Result<Tailored, Failure> {
    let (mut content, mut labels) = (manifest.chosen().clone(), manifest.labels.clone());
    // A repair or a revert brings no labels, so use those of the installed revision, which are the
    // latest known.
    labels.extend(
        before.filter(|_| trigger != Trigger::Task).into_iter().flat_map(|it| it.labels.clone()),
    );
    labels.retain(|key, _| content.used_labels.contains(key));
    if let Some(key) = content.used_labels.iter().find(|key| !labels.contains_key(*key)) {
        return Err(Failure::unsupported(format!("the node lacks the label {key}")));
    }
    let variables = site.variables_with(&content.version, &labels);
    for file in content.files.iter_mut().filter(|it| it.expand) {
        if let Body::Text(text) = &mut file.body {
            *text = variables.expand(text);
        }
    }
    for set in content.edits.iter_mut().filter(|it| it.expand).flat_map(|it| &mut it.set) {
        set.value.iter_mut().chain(&mut set.add).for_each(|it| variables.expand_all(it));
        expand(&mut set.flags, &variables)?;
        expand(&mut set.entry, &variables)?;
    }
    let mut installation = None;
    if !content.containerd.is_empty() {
        expand(&mut content.containerd, &variables)?;
        // Fall back on the record, since the plugin's last change may have stopped containerd.
        let found = Installation::find(&site.root).or_else(|| before?.containerd.clone());
        let found = found.ok_or_else(|| {
            Failure::unsupported("no containerd runs under systemd here; exclude this node")
        })?;
        let own = before.map_or(&[][..], |it| &it.content.edits);
        containerd::resolve(&site.root, &found, (plugin, own), &mut content)?;
        installation = Some(found);
    }
    Ok(Tailored { content, labels, containerd: installation })
}

fn expand<T: Serialize + DeserializeOwned>(
    part: &mut T,
    variables: &Variables,
) -> std::io::Result<()> {
    let mut value = serde_json::to_value(&*part)?;
    variables.expand_all(&mut value);
    *part = serde_json::from_value(value)?;
    Ok(())
}

//! The result of a Verify task, from what the host found for each of its plugins.

use refit_api::{Health, PluginName, Reason, bound_changes};

use crate::{Applied, Failure, OnHost};

/// What had drifted, or the first plugin that could not be repaired or is not healthy.
pub(crate) fn judge(repairs: Vec<(PluginName, Applied)>, host: &OnHost) -> Applied {
    let mut drifted = Vec::new();
    for (plugin, repair) in repairs {
        let fail = |reason, cause: &str| Failure::new(reason, format!("{plugin}: {cause}"));
        drifted.extend(repair.map_err(|failure| fail(failure.reason, &failure.message))?);
        if let Some(installed) = host.get(&plugin).filter(|it| it.health != Health::Healthy) {
            let cause = installed.lapse.as_ref().map(|(_, cause)| &**cause);
            return Err(fail(Reason::Unhealthy, cause.unwrap_or("its checks have not passed")));
        }
    }
    Ok(bound_changes(drifted.into_iter()))
}

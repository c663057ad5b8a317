//! Pure: what a release's URLs stand for on this node, and whose credentials are whose.

use refit_api::{Access, Forbidden, Guardrails, Login, Variables};
use refit_web::is_same_origin;
use reqwest::Url;

/// `$(NODE_IP)` gets its brackets where it is a URL's host and an IPv6 address.
pub(super) fn expand(typed: &str, variables: &Variables) -> Result<Url, String> {
    Url::parse(&variables.expand(typed)).or_else(|error| {
        let node_ip = format!("[{}]", variables.node_ip);
        let bracketed = Variables { node_ip, ..variables.clone() };
        Url::parse(&bracketed.expand(typed)).map_err(|_| error.to_string())
    })
}

/// Compares the URL as it will be requested with the origins, spelled in the same way.
pub(super) fn check_origin(
    url: &Url,
    guardrails: &Guardrails,
    variables: &Variables,
) -> Result<(), Forbidden> {
    let spell = |typed: &String| expand(typed, variables).map_or(typed.clone(), String::from);
    let allowed_origins = guardrails.allowed_origins.iter().map(spell).collect();
    Guardrails { allowed_origins, ..Guardrails::default() }.check_url(url.as_str())
}

/// Each login, with the one scheme, host and port that it may be sent to.
pub(super) struct Logins(Vec<(Url, Login)>);

impl Logins {
    /// A Secret names no scheme, so the first of the artifact's URLs on a login's host decides it.
    pub(super) fn bind(access: &Access, urls: &[Url], variables: &Variables) -> Self {
        let bound = access.logins.iter().filter_map(|(host, login)| {
            // The host was put in lower case, and any variable's name with it.
            let host = host.to_ascii_uppercase();
            let is_on_host = |url: &&Url| {
                let home = expand(&format!("{}://{host}", url.scheme()), variables);
                home.is_ok_and(|home| is_same_origin(&home, url))
            };
            Some((urls.iter().find(is_on_host)?.clone(), login.clone()))
        });
        Self(bound.collect())
    }

    pub(super) fn of(&self, url: &Url) -> Option<&Login> {
        self.0.iter().find(|(home, _)| is_same_origin(home, url)).map(|(_, login)| login)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables() -> Variables {
        Variables {
            version: "..".into(),
            arch: refit_api::Arch::AMD64,
            node_name: "node-1".into(),
            node_ip: "fd00::1".into(),
            root: String::new(),
            labels: Default::default(),
        }
    }

    fn url(typed: &str) -> Url {
        expand(typed, &variables()).unwrap()
    }

    #[test]
    fn a_login_belongs_to_one_scheme_host_and_port() {
        let mut access = Access::default();
        for host in ["example.com:443", "$(node_ip):5000", "registry.example"] {
            access.logins.insert(host.into(), Login::Bearer { token: host.into() });
        }
        let urls =
            ["https://Example.com:443/a", "http://$(NODE_IP):5000", "oci://Registry.example/a"];
        let logins = Logins::bind(&access, &urls.map(url), &variables());
        for (typed, has_login) in [
            ("https://example.com/other", true),
            ("http://[fd00::1]:5000/a", true),
            ("oci://registry.example/other", true),
            ("http://example.com/a", false),
            ("http://example.com:443/a", false),
            ("https://example.com:8443/a", false),
            ("https://cdn.example.com/a", false),
            ("https://example.com@example.org/a", false),
        ] {
            assert_eq!(logins.of(&url(typed)).is_some(), has_login, "{typed}");
        }
    }

    #[test]
    fn origins_are_checked_on_what_the_variables_make_of_a_url() {
        let allowed_origins = ["https://example.com:443/tools", "oci://$(NODE_IP):5000"];
        let allowed_origins = allowed_origins.map(String::from).into();
        let guardrails = Guardrails { allowed_origins, ..Guardrails::default() };
        for (typed, is_allowed) in [
            ("https://example.com:443/tools/$(ARCH)", true),
            ("oci://$(NODE_IP):5000/tool", true),
            ("https://example.com:443/tools/$(VERSION)/other", false),
        ] {
            let verdict = check_origin(&url(typed), &guardrails, &variables());
            assert_eq!(verdict.is_ok(), is_allowed, "{typed}");
        }
    }
}

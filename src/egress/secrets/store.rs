//! All that a run keeps out of its box.

use std::sync::Arc;

use super::held::Held;
use super::logins::LiveLogins;
use super::scrub::{Hidden, Needles, SHORTEST_HIDDEN};
use super::source::{Fetch, Value};
use crate::policy::network::{Endpoint, HostPattern};

#[derive(Default)]
pub struct Secrets {
    pub(in crate::egress) held: Vec<Held>,
    pub(in crate::egress) logins: Option<Arc<LiveLogins>>,
    pub(in crate::egress) hidden: Arc<Hidden>,
    pub(super) exposed: Vec<Value>,
    pub(super) to_fetch: Vec<(String, Fetch)>,
    pub(super) inspects: bool,
}

impl Secrets {
    /// Whether any placeholder will need swapping.
    pub(in crate::egress) fn any_held(&self) -> bool {
        self.inspects
    }

    /// The patterns that make this the host of a secret or of a login.
    pub(in crate::egress) fn patterns_for(&self, endpoint: &Endpoint) -> impl Iterator<Item = &HostPattern> {
        let providers = self.logins.iter().flat_map(|logins| logins.providers.values()).map(|it| &it.value);
        let of_logins = providers.flat_map(|login| login.hosts()).filter(|host| host.covers(endpoint));
        self.held.iter().flat_map(|held| held.patterns_for(endpoint)).chain(of_logins)
    }

    pub(in crate::egress) fn needles(&self) -> Arc<Needles> {
        self.hidden.needles()
    }

    /// Text for the log or for a message, without any real value.
    pub(in crate::egress) fn redact(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.needles().replace(&mut bytes);
        let long_enough = self.exposed.iter().filter(|value| value.len() >= SHORTEST_HIDDEN);
        long_enough
            .fold(String::from_utf8_lossy(&bytes).into(), |text, value| text.replace(&***value, "[secret]"))
    }
}

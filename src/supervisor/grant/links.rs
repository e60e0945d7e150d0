//! Opens a harness's login page in the user's browser.
//!
//! The harness asks through a helper, which runs as a tool, so who asks proves nothing. What is checked is
//! that the page is one of `gate.links`, and that it leads back to a port on which the harness listens.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};

use super::give::Grants;
use crate::audit::{self, Event};
use crate::host_program::HostProgram;
use crate::lock;
use crate::policy::network::{Url, is_loopback_host, percent_decode};

/// Enough for some failed attempts, and too few to be a nuisance.
const MAX_OPENED: usize = 8;

pub struct Links {
    grants: Arc<Grants>,
    opened: Mutex<usize>,
}

impl Links {
    pub fn new(grants: &Arc<Grants>) -> Self {
        Self { grants: grants.clone(), opened: Mutex::new(0) }
    }

    pub fn open(&self, text: &str) -> Result<()> {
        let run = &self.grants.approvals.run;
        let (policy, plan) = run.current();
        // A browser reads a backslash, a space or a fragment otherwise than we do.
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\#\"'`<>".contains(&byte));
        let (page, query) = text.split_once('?').unwrap_or((text, ""));
        ensure!(
            is_plain && policy.gate.links.iter().any(|link| link.value == page),
            "only the login pages of gate.links open in the user's browser: show the user this address instead"
        );
        let port = callback_port(query)?;
        let mut opened = lock(&self.opened);
        ensure!(*opened < MAX_OPENED, "this run has opened {MAX_OPENED} pages already");

        let name =
            policy.host_variable("BROWSER").and_then(|list| list.split(':').next()).unwrap_or("xdg-open");
        let words = shlex::split(name).unwrap_or_default().into_iter().filter(|word| word != "%s");
        let browser = HostProgram::resolve(policy, plan, "the browser", &words.collect::<Vec<_>>())?;
        let bound = self.grants.opener.bind_callback(port)?;
        let value = format!("{page}, and port {port} for its answer");
        let event = audit::Grant { what: "link".into(), value, by: "gate.links".into(), scope: "run".into() };
        ensure!(run.record(Event::Grant(event)), "the audit log cannot be written");
        *opened += 1;
        self.grants.opener.serve(bound);
        browser.launch(text)
    }
}

fn callback_port(query: &str) -> Result<u16> {
    let decode = |text: &str| percent_decode(text).and_then(|bytes| String::from_utf8(bytes).ok());
    let fields = query.split('&').map(|field| field.split_once('=').unwrap_or((field, "")));
    let callbacks: Vec<_> =
        fields.filter(|(name, _)| decode(name).is_none_or(|name| name == "redirect_uri")).collect();
    let [(_, callback)] = callbacks[..] else { bail!("a login page needs one redirect_uri") };
    let url = decode(callback).and_then(|text| Url::parse(&text, ""));
    let url =
        url.filter(|url| url.scheme == "http" && url.user.is_none() && is_loopback_host(&url.endpoint.host));
    Ok(url
        .context("the login doesn't lead back to the harness: show the user this address instead")?
        .endpoint
        .port)
}

//! A run's view of its harness's logins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;

use super::scrub::Hidden;
use crate::egress::refusal::Refusal;
use crate::lock;
use crate::logins::{Credential, Logins, secret_part};
use crate::policy::tables::logins::Login;
use crate::policy::{Policy, Sourced};

/// What an echoed token turns into.
const STAND_IN: &str = "agentbox";

pub struct LiveLogins {
    pub kept: Logins,
    pub providers: BTreeMap<String, Sourced<Login>>,
    /// Read-locked while a provider's answer may be on its way to the vault.
    pub saving: Arc<tokio::sync::RwLock<()>>,
    /// The ids of the credentials that this run has obtained.
    pub obtained: Mutex<BTreeSet<String>>,
    /// By id: the access token that the provider last refused.
    pub rejected: Mutex<HashMap<String, String>>,
    /// By id: when a refresh last failed.
    pub failed: Mutex<HashMap<String, Instant>>,
    is_ephemeral: bool,
    hidden: Arc<Hidden>,
}

impl LiveLogins {
    pub(super) fn of(policy: &Policy, hidden: &Arc<Hidden>) -> Option<Self> {
        Some(Self {
            kept: Logins::of(policy)?,
            providers: policy.logins.clone(),
            saving: Arc::default(),
            obtained: Mutex::default(),
            rejected: Mutex::default(),
            failed: Mutex::default(),
            is_ephemeral: policy.mode.ephemeral,
            hidden: hidden.clone(),
        })
    }

    /// Read for each request, so that another run's refresh or logout counts at once.
    pub fn current(&self) -> Result<Vec<Credential>, Refusal> {
        let credentials = self.kept.vault.read().map_err(|error| Refusal::failed(format!("{error:#}")))?;
        credentials.iter().for_each(|credential| self.hide(credential));
        Ok(credentials)
    }

    /// Has its tokens hidden in answers and messages.
    pub fn hide(&self, credential: &Credential) {
        self.hidden.add(&credential.id, credential.tokens.values().map(|token| secret_part(token)), STAND_IN);
    }

    /// Called when the box is dead. A refresh token may work only once, so an answer that is on its
    /// way is waited for.
    pub fn finish(&self) -> Result<()> {
        let _no_more = self.saving.blocking_write();
        let obtained = lock(&self.obtained);
        if self.is_ephemeral && !obtained.is_empty() {
            let mut locked = self.kept.vault.lock()?;
            locked.credentials.retain(|credential| !obtained.contains(&credential.id));
            locked.save()?;
        }
        self.kept.follow_files()
    }
}

//! What the log can say.

use serde::{Deserialize, Serialize};

use crate::tier::Tier;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Deny,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Event {
    Start(Start),
    Exec(Exec),
    Promote(Promote),
    Net(Net),
    File(File),
    Host(Host),
    Approval(Approval),
    Exit(Exit),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Start {
    /// Of the log's format.
    pub version: u32,
    pub argv: Vec<String>,
    pub workspace: String,
    pub profiles: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exec {
    pub decision: Decision,
    /// The tier that the program runs in, or would have.
    pub tier: Tier,
    /// As the host numbers it.
    pub pid: u32,
    pub path: String,
    pub argv: Vec<String>,
    /// Of the sealed copy that ran, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Promote {
    pub decision: Decision,
    pub tier: Tier,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Net {
    pub decision: Decision,
    pub tier: Tier,
    pub host: String,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Bytes from the box. With `received`, it marks the end of a connection or request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether the host is the harness's known telemetry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub telemetry: bool,
    /// Whether an `allow` entry or a rule would have let a denied request through.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlisted: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    /// Such as `added`, `modified`, `deleted` or `quarantined`.
    pub change: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Host {
    pub decision: Decision,
    pub tier: Tier,
    pub name: String,
    pub argv: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Approval {
    pub decision: Decision,
    pub id: String,
    pub question: String,
    /// Who or what answered.
    pub by: String,
    /// `once`, `run` or `always`.
    pub scope: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exit {
    pub status: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

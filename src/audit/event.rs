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
    Grant(Grant),
    Turn(Turn),
    Checkpoint(Checkpoint),
    Exit(Exit),
    /// A kind that a later agentbox wrote.
    #[serde(other)]
    Unknown,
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
    /// The parent process, as the host numbers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<u32>,
    /// Whether the harness itself started it. Only a run that has steps says so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub command: bool,
    /// The command's number, from 1, until a turn calls a tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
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
    /// Shared by the start and the end of one connection or request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<u64>,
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

/// The user widened a live run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {
    /// The name of the flag, such as `allow` or `read`.
    pub what: String,
    /// The host, port or path.
    pub value: String,
    /// Who or what granted it.
    pub by: String,
    /// `run` or `always`.
    pub scope: String,
}

/// One answer of the model's, without its text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// From 1. Only a turn that calls a tool is a step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub tools: Vec<ToolCall>,
    pub tokens: Tokens,
}

/// How many steps have begun. Commands count only in a run where no turn called a tool.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct StepCount {
    pub turns: u32,
    pub commands: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    pub input: serde_json::Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// Including those read from a cache.
    pub input: u64,
    pub output: u64,
    pub cached: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub at: Occasion,
    /// How many paths and refs differ from the checkpoint before.
    pub changed: u64,
    /// The first of them.
    pub changes: Vec<File>,
    /// The bytes that it copied.
    pub stored: u64,
    pub milliseconds: u64,
}

/// What a checkpoint was taken for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Start,
    /// The harness asked the model for a turn.
    Request,
    /// The harness started a command.
    Command,
    Exit,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exit {
    pub status: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

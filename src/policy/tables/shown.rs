//! Values as `check` reports them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::policy::network::HostPattern;
use crate::policy::origin::{Origin, Permission, Sourced};
use crate::text::printable_path;

/// By key. A scalar is a list of one, and a key with no value is left out.
pub type Settings = BTreeMap<String, Vec<Setting>>;

#[derive(Debug, Serialize)]
pub struct Setting {
    pub value: Value,
    #[serde(serialize_with = "as_text")]
    pub origin: Option<Origin>,
}

fn as_text<S: Serializer>(origin: &Option<Origin>, serializer: S) -> Result<S::Ok, S::Error> {
    origin.as_ref().map(ToString::to_string).serialize(serializer)
}

impl Setting {
    pub fn of(entry: &Sourced<impl Shown>) -> Self {
        Self { value: entry.value.shown(), origin: Some(entry.origin.clone()) }
    }
}

/// Every type that a key's value can have.
pub trait Shown {
    fn shown(&self) -> Value;
}

macro_rules! shown {
    ($($($kind:ty),* => $show:expr;)*) => {$($(
        impl Shown for $kind {
            fn shown(&self) -> Value {
                let show: fn(&Self) -> Value = $show;
                show(self)
            }
        }
    )*)*};
}

shown! {
    bool, u16, u64, String, Vec<String>, Permission => |value| json!(value);
    HostPattern, IpAddr, IpNet => |value| json!(value.to_string());
    PathBuf => |path| json!(printable_path(path));
    Duration => |time| json!(humantime::format_duration(*time).to_string());
}

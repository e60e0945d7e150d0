//! Which connections and requests the policy allows.

mod complete;
mod host;
mod path;
mod reach;
mod repository;
mod rule;
mod scope;
mod url;

pub use self::complete::{base_url, complete, repository_users, warnings};
pub use self::host::{Endpoint, HostPattern, is_loopback_host, normalize_host, split_authority};
pub use self::path::{Ambiguity, RequestPath, percent_decode, sequence_matches, wildcard_matches};
pub use self::reach::{
    Reach, address_refusal, explain_url, forwarded_ports, is_background, is_private, is_telemetry,
    judge_request, listed, reach, unlisted,
};
pub use self::repository::{REPOSITORY, of_remote, repository_name};
pub use self::rule::Rule;
pub use self::scope::Scope;
pub use self::url::Url;

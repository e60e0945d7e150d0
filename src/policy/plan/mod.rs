//! The policy as data for the kernel: mounts, rules and environment.

mod built;
mod compile;
mod content;
mod denied;
mod describe;
mod devices;
mod environment;
mod git;
mod grants;
mod guards;
mod guest;
mod holds;
mod homes;
mod installs;
mod layout;
mod model;
mod promotable;
mod system;
mod toolchains;
pub(crate) mod trace;
mod verdict;
mod widen;

pub use self::content::FileContent;
pub use self::guest::GuestRules;
pub use self::homes::stored_part_name;
pub use self::layout::{
    Access, Basis, GitMount, Guard, GuardKind, Holds, HomeFile, LocalFile, Mount, MountKind, mount_over,
    names_a_file,
};
pub use self::model::{Action, DeniedProgram, Environment, Plan, Variables};
pub use self::promotable::Promotable;
pub use self::system::fixed_mounts;
pub use self::widen::Addition;

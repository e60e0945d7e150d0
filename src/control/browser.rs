//! What a harness starts as its browser. It is the agentbox binary under another name, and asks the
//! supervisor to open a login page.

use std::path::Path;

use crate::box_paths::BIN_DIR;
use crate::policy::plan::{Basis, Mount, MountKind, Plan};
use crate::policy::{Origin, Policy};

/// Some harnesses ignore `$BROWSER`, and look for this on `PATH`.
const NAME: &str = "xdg-open";

/// Without a browser on the host, a harness should see none, and offer its login by a pasted code.
pub fn provide(policy: &Policy, plan: &mut Plan) {
    let has_browser =
        ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| policy.host_variable(name).is_some());
    if policy.gate.links.is_empty() || !has_browser {
        return;
    }
    let directory = Path::new(BIN_DIR).with_file_name("browser");
    let (target, kind) = (directory.join(NAME), MountKind::Symlink(Path::new(BIN_DIR).join("agentbox")));
    plan.harness_env.entry("BROWSER".into()).or_insert(target.clone().into());
    let mut path = directory.into_os_string();
    if let Some(rest) = plan.env.get(std::ffi::OsStr::new("PATH")) {
        path.extend([":".as_ref(), rest.as_os_str()]);
        plan.env.insert("PATH".into(), path);
    }
    plan.add_mount(Mount {
        target,
        kind,
        basis: Basis::key("gate.links"),
        origin: Origin::BuiltIn("every box"),
    });
}

/// The address to open, if this process was started as the browser.
pub fn requested_address() -> Option<String> {
    let mut words = std::env::args_os();
    words.next().filter(|name| Path::new(name).ends_with(NAME))?;
    Some(words.last().unwrap_or_default().to_string_lossy().into_owned())
}

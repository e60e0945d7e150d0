//! What the agent is told about its box.

use std::fmt::Display;
use std::path::PathBuf;

use crate::box_paths::BRIEFING;
use crate::policy::plan::Plan;
use crate::policy::{List, Permission, Policy};
use crate::run::Run;
use crate::text::{printable, printable_path, size};

const MAX_ITEMS: usize = 12;

/// Adds the text to the box, with a variable that names it.
pub fn provide(policy: &Policy, plan: &mut Plan) {
    plan.env.insert("AGENTBOX_BRIEFING".into(), BRIEFING.into());
    plan.provide(BRIEFING, text(policy).into_bytes());
}

/// Brings the text up to date after a grant. A reader sees the old one or the new one, whole.
pub fn rewrite(run: &Run) -> std::io::Result<()> {
    let file = run.jail.own_file(BRIEFING);
    if run.policy.mode.vm {
        // A guest has this very file mounted.
        return std::fs::write(file, text(run.current().0));
    }
    let draft = file.with_extension("draft");
    std::fs::write(&draft, text(run.current().0))?;
    std::fs::rename(draft, file)
}

pub fn text(policy: &Policy) -> String {
    let mut text = String::from(
        "# You are running in agentbox\n\n\
         The kernel enforces this sandbox and what you run is logged, so a refusal won't change if you retry or \
         work around it.\n\n",
    );
    for point in
        [files(policy), programs(policy), network(policy), extras(policy)].into_iter().flatten().flatten()
    {
        text.extend(["- ", &point, "\n"]);
    }
    let menu =
        policy.gate.key.value.map(|key| format!(" or from the menu that {key} opens")).unwrap_or_default();
    text + &format!(
        "\n`agentbox why read|write|exec PATH` and `agentbox why net URL` say whether something is allowed, and by \
         which rule. If you need more, tell the user what and why. Only they can allow it, and it needs no restart: \
         by `agentbox grant` with `--allow HOST`, `--host-port N`, `--publish N`, `--read PATH` or `--write PATH`{menu}.\n"
    )
}

type Points = Vec<Option<String>>;

fn files(policy: &Policy) -> Points {
    let workspace = printable_path(&policy.workspace);
    let paths = |label, paths: &List<PathBuf>| {
        let near = paths.iter().filter(|path| !matches!(path.origin, crate::policy::Origin::Profile { .. }));
        list(
            label,
            near.map(|path| path.value.strip_prefix(&policy.workspace).unwrap_or(&path.value).display()),
        )
    };
    let access = if policy.mode.plan {
        format!("The workspace {workspace} is read-only in this run: plan, don't edit.")
    } else if policy.mode.review {
        format!("You can write in {workspace}. The user reviews your changes before they take effect.")
    } else {
        format!("You can write in {workspace}.")
    };
    vec![
        Some(access),
        Some("/tmp and your home are writable and private: the user's own files are not here.".into()),
        paths("Also readable", &policy.filesystem.read),
        paths(
            if policy.mode.plan { "Read-only in this run" } else { "Also writable" },
            &policy.filesystem.write,
        ),
        paths("Neither readable nor writable", &policy.filesystem.deny),
        Some("Git's hooks and config, and other files that the host would run, are read-only.".into()),
        paths("Also read-only", &policy.filesystem.protect),
    ]
}

fn programs(policy: &Policy) -> Points {
    let request = match policy.exec.request.value {
        Permission::Allow => "Run any other program that you build as `\"$(agentbox promote FILE)\"`.",
        Permission::Ask => {
            "Run any other program that you build as `\"$(agentbox promote FILE)\"`, which waits for approval."
        }
        Permission::Deny => "No other program that you build can run.",
    };
    let gated = policy.gate.commands.value == Permission::Ask;
    vec![
        Some("Installed programs run as usual.".into()),
        policy
            .exec
            .built
            .value
            .then(|| "So does what you build with an installed compiler, wherever it lies.".into()),
        list("So do programs built in", policy.exec.promote.iter().map(|glob| &glob.value)),
        Some(request.into()),
        list("Programs that can't be run", policy.exec.deny.iter().map(|program| program.value.display())),
        gated.then(|| "Each command waits for approval, so prefer a few larger ones.".into()),
        policy.git.identity.is_none().then(|| "You can stage changes in git, but not commit them.".into()),
    ]
}

fn network(policy: &Policy) -> Points {
    let network = &policy.network;
    let unlisted = match network.unlisted.value {
        Permission::Ask => "A connection to a host that isn't listed here waits for approval.",
        _ => {
            "Hosts that aren't listed here can't be reached: a 403 or a TLS error from one is this sandbox's \
              refusal, not the site's. localhost is the box's own, and servers that you start there work."
        }
    };
    vec![
        list("Hosts that you can reach", network.allow.iter().map(|host| &host.value)),
        list("Hosts open to some requests only", network.rules.iter().map(|rule| &rule.value.host)),
        Some(unlisted.into()),
        Some("localhost is the box's own: a service on the user's machine refuses you until its port is granted.".into()),
        list("Ports of the user's machine, at localhost", network.host_ports.iter().map(|port| port.value)),
        list("Ports of yours that the user can open", network.publish.iter().map(|port| port.value)),
    ]
}

fn extras(policy: &Policy) -> Points {
    let for_tools = |tools: bool| tools || !policy.has_harness_tier();
    let placeholders =
        policy.secrets.iter().filter(|(_, secret)| for_tools(secret.value.tools) && !secret.value.expose);
    let host_commands = policy.host_commands.iter().map(|(name, command)| {
        let args: String = command.value.args.iter().map(|pattern| format!(" <{pattern}>")).collect();
        format!("agentbox host {name}{args}")
    });
    let limits = [
        policy.limits.time.map(|time| humantime::format_duration(time).to_string()),
        policy.limits.memory.map(|bytes| format!("{} of memory", size(bytes))),
        policy.limits.processes.map(|count| format!("{count} processes")),
    ];
    vec![
        list(
            "Variables that hold a placeholder, which works in requests to its own hosts",
            placeholders.map(|(name, _)| name),
        ),
        list("Commands that run on the user's machine", host_commands),
        list("The run ends at", limits.into_iter().flatten()),
    ]
}

/// `None` if there are no items.
fn list(label: &str, mut items: impl Iterator<Item = impl Display>) -> Option<String> {
    let shown: Vec<_> =
        items.by_ref().take(MAX_ITEMS).map(|item| format!("`{}`", printable(item.to_string()))).collect();
    let more = match items.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!shown.is_empty()).then(|| format!("{label}: {}{more}.", shown.join(", ")))
}

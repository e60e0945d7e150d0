//! Toolchains that a version manager keeps in the user's home.

use crate::support::{SYSTEM_PATH, Sandbox};

/// A native `node` that needs the library beside it, and an `npm` that is a link into `lib`.
fn install(sandbox: &Sandbox, prefix: &str) {
    sandbox.write(&format!("{prefix}/lib/version.c"), r#"const char *version = "managed";"#);
    let program = "#include <stdio.h>\nextern const char *version; int main(void) { puts(version); }";
    sandbox.write(&format!("{prefix}/bin/node.c"), program);
    sandbox.write_executable(&format!("{prefix}/lib/node_modules/npm/cli.js"), "#!/usr/bin/env node\n");
    let build = format!(
        "cd {prefix} && cc -shared -fPIC -o lib/libversion.so lib/version.c &&
         cc -o bin/node bin/node.c -Llib -lversion -Wl,-rpath,'$ORIGIN/../lib' &&
         ln -s ../lib/node_modules/npm/cli.js bin/npm"
    );
    sandbox.unboxed(&build).ok();
}

fn assert_runs_read_only_and_alone(sandbox: &mut Sandbox, path_entry: &str) {
    let (managed, own) = (sandbox.path(path_entry), sandbox.path("~/.local/bin"));
    sandbox.env("PATH", format!("{}:{}:{SYSTEM_PATH}", managed.display(), own.display()));
    assert_eq!(sandbox.sh("node && npm").ok(), "managed\nmanaged");
    sandbox.sh(&format!("touch {path_entry}/new")).fails_with("Read-only file system");
    for private in ["~/.npmrc", "~/.local/share/keyrings/login"] {
        sandbox.write(private, "token");
        assert_eq!(sandbox.unboxed(&format!("cat {private}")).ok(), "token");
        sandbox.sh(&format!("cat {private}")).fails_with("No such file");
    }
}

#[test]
fn node_from_nvm_runs_without_the_rest_of_the_home() {
    let mut sandbox = Sandbox::new();
    install(&sandbox, "~/.nvm/versions/node/v22.0.0");
    assert_runs_read_only_and_alone(&mut sandbox, "~/.nvm/versions/node/v22.0.0/bin");
}

#[test]
fn node_from_mise_runs_through_its_version_link() {
    let mut sandbox = Sandbox::new();
    install(&sandbox, "~/.local/share/mise/installs/node/22.0.0");
    sandbox.unboxed("ln -s ./22.0.0 ~/.local/share/mise/installs/node/22").ok();
    assert_runs_read_only_and_alone(&mut sandbox, "~/.local/share/mise/installs/node/22/bin");
}

#[test]
fn node_from_mise_runs_through_its_shims() {
    let mut sandbox = Sandbox::new();
    install(&sandbox, "~/.local/share/mise/installs/node/22.0.0");
    let mise = "#!/bin/sh\nexec ~/.local/share/mise/installs/node/22.0.0/bin/${0##*/} \"$@\"\n";
    sandbox.write_executable("~/.local/bin/mise", mise);
    let shims = "mkdir ~/.local/share/mise/shims && cd ~/.local/share/mise/shims &&
                 ln -s ~/.local/bin/mise node && ln -s ~/.local/bin/mise npm";
    sandbox.unboxed(shims).ok();
    assert_runs_read_only_and_alone(&mut sandbox, "~/.local/share/mise/shims");
}

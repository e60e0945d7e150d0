//! `npm ci` from a mirror on loopback, which the user's settings name and which wants a token.

use serde_json::json;

use crate::mirror::{Mirror, TOKEN, host};
use crate::sides::{Samplers, Side, samplers};
use crate::work::{milliseconds, script};

const PACKAGES: usize = 200;
const FILES: usize = 20;

pub fn clean_install() -> Samplers {
    let sandbox = host(&[]);
    let mirror = Mirror::start(&sandbox);
    let mut locked = json!({});
    let mut wanted = json!({});
    for name in (0..PACKAGES).map(|number| format!("lib{number}")) {
        let manifest = json!({ "name": name, "version": "1.0.0" });
        sandbox.write(&format!("../sources/{name}/package/package.json"), manifest.to_string());
        for file in 0..FILES {
            let text = format!("exports.{name}_{file} = () => {file};\n").repeat(100);
            sandbox.write(&format!("../sources/{name}/package/{file}.js"), text);
        }
        locked[format!("node_modules/{name}")] =
            json!({ "version": "1.0.0", "resolved": format!("{}/npm/{name}.tgz", mirror.url) });
        wanted[name] = json!("1.0.0");
    }
    locked[""] = json!({ "dependencies": wanted });
    sandbox.write("package.json", locked[""].to_string());
    sandbox.write("package-lock.json", json!({ "lockfileVersion": 3, "packages": locked }).to_string());
    sandbox.write(
        "~/.npmrc",
        format!("registry={}/npm/\n//{}/npm/:_authToken={TOKEN}\n", mirror.url, mirror.authority),
    );
    let pack = "git init -q; mkdir ../mirror/npm; cd ../sources; for name in *; do tar czf ../mirror/npm/$name.tgz -C $name package; done";
    sandbox.unboxed(pack).ok();

    let install = "npm ci --cache .cache --no-audit --no-fund --no-update-notifier";
    sandbox.write("work.sh", script("rm -rf node_modules .cache", install, 1));
    samplers(sandbox, &[Side::Baseline, Side::Agentbox], move |sandbox, side| {
        let _serving = &mirror;
        let time = milliseconds(&side.output(sandbox, &["bash", "work.sh"]));
        assert_eq!(sandbox.path("node_modules").read_dir().unwrap().count(), PACKAGES + 1);
        time
    })
}

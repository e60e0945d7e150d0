//! Python and Node, with native code in their packages.

use crate::support::tool;
use crate::{assert_has, assert_promoted, host_with, write_all};

#[test]
fn a_venv_runs_pytest_with_downloaded_and_freshly_built_extensions() {
    let mut sandbox = host_with(&[]);
    let wheels = tool("wheels").display().to_string();
    sandbox.env("PATH", format!("{}:{}", crate::SYSTEM_PATH, tool("conda/bin").display()));
    sandbox.flags(&["--read", &wheels]);
    let extension = r#"#include <Python.h>
        static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};
        PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }"#;
    let setup = "from setuptools import Extension, setup\n\
                 setup(name='native', py_modules=[], ext_modules=[Extension('native', ['native.c'])])";
    let test = "import native, markupsafe._speedups\ndef test_it(): assert native.__name__ == 'native'";
    write_all(&sandbox, &[("native.c", extension), ("setup.py", setup), ("test_native.py", test)]);
    let install = format!("pip install -q --no-compile --no-index --find-links {wheels}");
    let script = format!(
        "python3.13 -m venv .venv && . .venv/bin/activate && {install} pytest markupsafe setuptools &&
         {install} --no-build-isolation . && pytest"
    );
    assert_has(&sandbox.sh(&script).ok(), "1 passed");
    assert_promoted(&sandbox, &["markupsafe/_speedups", "site-packages/native."]);

    // An editable install builds the extension beside its source.
    let script = format!(". .venv/bin/activate && {install} --no-build-isolation -e . && pytest");
    assert_has(&sandbox.sh(&script).ok(), "1 passed");
    assert_promoted(&sandbox, &["project/native."]);
}

#[test]
fn npm_installs_esbuild_and_tests_with_it() {
    let sandbox = host_with(&["conda/bin"]);
    let packages = tool("npm/node_modules");
    let pack = format!(
        "mkdir vendor && tar -C {0} -cf vendor/esbuild.tar esbuild && cd {0}/@esbuild && \
         tar -cf \"$OLDPWD/vendor/native.tar\" linux-* && ls",
        packages.display()
    );
    let platform = sandbox.unboxed(&pack).ok();
    let manifest = serde_json::json!({
        "dependencies": {"esbuild": "file:vendor/esbuild.tar", format!("@esbuild/{platform}"): "file:vendor/native.tar"},
        "scripts": {"test": "esbuild answer.ts --outfile=dist/answer.js && node --test"},
    });
    let test =
        "require('node:test')('api', () => require('esbuild').transform('let x: number', {loader: 'ts'}));
                require('./dist/answer.js');";
    write_all(
        &sandbox,
        &[
            ("package.json", &manifest.to_string()),
            ("answer.ts", "const answer: number = 42; console.log('answer', answer)"),
            ("answer.test.js", test),
        ],
    );
    let output = sandbox.sh("npm install --offline --no-audit && npm test && test -d ~/.npm/_cacache").ok();
    assert_has(&output, "answer 42");
    assert_has(&output, "pass 1");
    assert_promoted(&sandbox, &["bin/esbuild"]);
    assert!(!sandbox.path("~/.npm").exists());
}

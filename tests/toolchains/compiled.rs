//! Rust, Go, C and Java.

use crate::support::Sandbox;
use crate::{assert_has, assert_promoted, host_with, write_all};

#[test]
fn cargo_tests_and_runs_with_a_build_script_a_proc_macro_and_doctests() {
    let sandbox = host_with(&["rust/bin"]);
    let package = |name: &str| format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2024'\n");
    let derive = "use proc_macro::TokenStream;
        #[proc_macro] pub fn six(_: TokenStream) -> TokenStream { \"6\".parse().unwrap() }";
    let library = "/// ```\n/// assert_eq!(app::answer(), 42);\n/// ```
        pub fn answer() -> u32 { macros::six!() * env!(\"SEVEN\").parse::<u32>().unwrap() }
        #[test] fn unit() { assert_eq!(answer(), 42) }";
    write_all(
        &sandbox,
        &[
            ("Cargo.toml", &(package("app") + "[dependencies]\nmacros = { path = 'macros' }\n")),
            ("build.rs", r#"fn main() { println!("cargo::rustc-env=SEVEN=7") }"#),
            ("macros/Cargo.toml", &(package("macros") + "[lib]\nproc-macro = true\n")),
            ("macros/src/lib.rs", derive),
            ("src/lib.rs", library),
            ("src/main.rs", r#"fn main() { println!("answer {}", app::answer()) }"#),
        ],
    );
    let output =
        sandbox.sh("cargo test && cargo run && sed -i s/answer\\ /again\\ / src/main.rs && cargo run").ok();
    for part in ["test unit ... ok", "answer (line 1) ... ok", "answer 42", "again 42"] {
        assert_has(&output, part);
    }
    assert_promoted(&sandbox, &["build-script-build", "libmacros", "rustdoctest", "target/debug/app"]);
}

#[test]
fn go_builds_tests_and_runs_with_its_default_caches() {
    let sandbox = host_with(&["conda/bin"]);
    let test =
        "package main\nimport \"testing\"\nfunc TestAnswer(t *testing.T) { if answer() != 42 { t.Fail() } }";
    write_all(
        &sandbox,
        &[
            ("go.mod", "module example.com/app\ngo 1.21\n"),
            (
                "main.go",
                "package main\nfunc answer() int { return 42 }\nfunc main() { println(\"answer\", answer()) }",
            ),
            ("main_test.go", test),
        ],
    );
    // The second `go run` starts the program from the build cache.
    let script = "exec 2>&1; go test -vet=off && go run . && go run . && go build -o bin/app && bin/app && \
                  go install && ~/go/bin/app";
    let output = sandbox.sh(script).ok();
    assert_has(&output, "ok  \texample.com/app");
    assert_eq!(output.matches("answer 42").count(), 4, "{output}");
    assert_promoted(&sandbox, &["app.test", "project/bin/app", "go/bin/app"]);
    assert!(!sandbox.path("~/.cache").exists());
}

#[test]
fn cmake_builds_a_program_that_finds_its_library_by_origin() {
    let sandbox = Sandbox::new();
    let project = "cmake_minimum_required(VERSION 3.20)
        project(app C)
        include(CheckCSourceRuns)
        check_c_source_runs(\"int main() { return 0; }\" PROBE_RUNS)
        add_library(answer SHARED answer.c)
        set_target_properties(answer PROPERTIES LIBRARY_OUTPUT_DIRECTORY lib)
        add_executable(app main.c)
        target_link_libraries(app answer)
        set_target_properties(app PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
        enable_testing()
        add_test(NAME app COMMAND app)";
    write_all(
        &sandbox,
        &[
            ("CMakeLists.txt", project),
            ("answer.c", "int answer(void) { return 42; }"),
            ("main.c", "int answer(void); int main(void) { return answer() != 42; }"),
        ],
    );
    let output = sandbox
        .sh("cmake -B build && cmake --build build -j4 && ctest --test-dir build && readelf -d build/app")
        .ok();
    for part in ["PROBE_RUNS - Success", "100% tests passed", "$ORIGIN/lib"] {
        assert_has(&output, part);
    }
    assert_promoted(&sandbox, &["build/app", "build/lib/libanswer.so"]);
}

#[test]
fn configure_probes_run_and_a_copied_program_beside_them_does_not() {
    let sandbox = Sandbox::new();
    let configure = "#!/bin/sh
        for status in 3 4 5; do
            echo \"int main(void) { return $status; }\" > conftest.c
            cc -o conftest conftest.c && ./conftest
            printf %s $?
        done";
    sandbox.write_executable("configure", configure);
    assert_eq!(sandbox.run(&["./configure"]).ok(), "345");
    sandbox.sh("cp /bin/true other && ./other").fails_with("exec.promote").exits(126);
}

#[test]
fn java_compiles_runs_and_starts_programs_and_maven_reads_its_project() {
    let sandbox = Sandbox::new();
    let program = r#"public class App {
        public static void main(String[] arguments) throws Exception {
            new ProcessBuilder("echo", "child").inheritIO().start().waitFor();
            java.nio.file.Files.writeString(java.nio.file.Path.of(System.getProperty("user.home"), "made"), "home");
        }
    }"#;
    let project = "<project><modelVersion>4.0.0</modelVersion>
        <groupId>com.example</groupId><artifactId>app</artifactId><version>1</version></project>";
    write_all(&sandbox, &[("App.java", program), ("pom.xml", project)]);
    let script = "javac -d out App.java && jar cfe app.jar App -C out . && java -jar app.jar && cat ~/made && \
                  mvn --offline validate && test -d ~/.m2/repository";
    let output = sandbox.sh(script).ok();
    assert_has(&output, "child\nhome");
    assert_has(&output, "BUILD SUCCESS");
    assert_promoted(&sandbox, &[]);
}

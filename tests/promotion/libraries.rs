use crate::support::Sandbox;
use crate::{promotions, sha256};

fn with_library() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("answer.c", "int answer(void) { return 42; }");
    sandbox.write("main.c", "int answer(void); int main(void) { return answer(); }");
    let build = "mkdir -p build/lib && cc -shared -fPIC -o build/lib/libanswer.so answer.c &&
        cc -o build/main main.c -Lbuild/lib -lanswer -Wl,-rpath,'$ORIGIN/lib'";
    sandbox.unboxed(build).ok();
    sandbox
}

#[test]
fn a_program_finds_its_library_by_origin() {
    let sandbox = with_library();
    sandbox.run(&["build/main"]).exits(42);
    assert_eq!(
        promotions(&sandbox),
        ["build/main", "build/lib/libanswer.so"].map(|file| sha256(sandbox.path(file)))
    );
}

#[test]
fn a_library_loads_only_from_under_promote() {
    let sandbox = with_library();
    let load = |path: &str| {
        format!("perl -MDynaLoader -e 'DynaLoader::dl_load_file(q({path})) or die DynaLoader::dl_error()'")
    };
    sandbox.sh(&load("build/lib/libanswer.so")).ok();
    let elsewhere = format!("cp build/lib/libanswer.so . && {}", load("./libanswer.so"));
    sandbox.sh(&elsewhere).fails_with("outside exec.promote").fails_with("failed to map segment");
    assert_eq!(sandbox.events("promote")[0]["decision"], "deny");
    sandbox.unboxed(&elsewhere).ok();
}

#[test]
fn a_library_loads_from_a_read_only_workspace_and_a_refusal_there_is_told() {
    for flags in [&["--plan"][..], &["--read", "build", "--read", "libanswer.so"]] {
        let mut sandbox = with_library();
        sandbox.unboxed("cp build/lib/libanswer.so .").ok();
        sandbox.flags(flags).run(&["build/main"]).exits(42);
        sandbox.sh("LD_LIBRARY_PATH=. build/main").fails_with("agentbox: cannot load").exits(127);
        assert_eq!(sandbox.events("promote").pop().unwrap()["decision"], "deny");
    }
}

#[test]
fn mapped_code_is_the_sealed_copy_and_no_shared_mapping_is_executable() {
    let sandbox = Sandbox::new();
    sandbox.unboxed("mkdir out && cp /bin/true out/code").ok();
    let script = "
import mmap, os
writer = open('out/code', 'r+b', buffering=0)
try:
    mmap.mmap(writer.fileno(), 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC, flags=mmap.MAP_SHARED)
    print('shared')
except PermissionError:
    print('refused')
code = mmap.mmap(os.open('out/code', os.O_RDONLY), 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC, flags=mmap.MAP_PRIVATE)
writer.write(b'NEW!')
print(code[1:4].decode())";
    sandbox.write("map.py", script);
    assert_eq!(sandbox.sh("/usr/bin/python3 map.py").ok(), "refused\nELF");
    assert_eq!(sandbox.unboxed("cp /bin/true out/code; /usr/bin/python3 map.py").ok(), "shared\nEW!");
}

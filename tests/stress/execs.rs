use std::fs;

use crate::support::Sandbox;

/// Runs a fifth of the soak for each line on stdin, then prints the store's use in KiB.
const ROUNDS: &str = r#"
    $| = 1; mkdir "bin";
    open(my $in, "<", "/bin/true"); my $code = do { local $/; <$in> };
    while (<STDIN>) {
        for my $build (1 .. 400) {
            open(my $out, ">", "bin/new"); print $out $code, $., $build; close $out;
            chmod 0755, "bin/new"; rename "bin/new", "bin/tool";
            system($_ % 10 ? "/bin/true" : "bin/tool") == 0 or die "exec: $? $!" for 1 .. 100;
        }
        print `df --output=used /run/agentbox/sealed | tail -1`;
    }"#;

#[test]
#[ignore = "takes minutes"]
fn two_hundred_thousand_execs_and_two_thousand_rebuilds_leave_everything_flat() {
    let sandbox = Sandbox::new();
    sandbox.write("soak.pl", ROUNDS);
    let mut running = sandbox.start("exec perl soak.pl");
    let supervisor = format!("/proc/{}", running.0.id());
    let samples = [(); 5].map(|()| {
        running.send("go");
        let store: u64 = running.line().trim().parse().unwrap();
        let status = fs::read_to_string(format!("{supervisor}/status")).unwrap();
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let memory: u64 = memory.trim_end_matches("kB").trim().parse().unwrap();
        (fs::read_dir(format!("{supervisor}/fd")).unwrap().count(), memory, store)
    });
    println!("descriptors, KiB of heap, KiB of store after each 40,000 execs: {samples:?}");
    assert_eq!(running.wait(), 0);
    let (first, last) = (samples[0], samples[4]);
    assert!(last.0 <= first.0 + 2 && last.1 <= first.1 + 512 && last.2 <= first.2 + 64, "{samples:?}");
    sandbox.agentbox(&["log", "--verify"]).ok();
}

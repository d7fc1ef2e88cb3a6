//! Telemetry over a real `sshd`.

use std::process::Command;

use indoc::indoc;

use crate::harness::Daemon;
use crate::support::*;

#[test]
#[ignore = "needs openssh-server"]
fn a_host_is_sampled_over_one_connection() {
    let sim = Sim::start("");
    let port = free_port();
    let project = Project::new(&plan(
        &sim.url,
        "",
        "",
        indoc! {r#"
            reps = 3
            [telemetry.box]
            ssh = "box"
            interval = "100ms"
            nics = "lo""#},
    ));
    for name in ["host", "user"] {
        assert!(
            project
                .program("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", name])
                .status()
                .unwrap()
                .success()
        );
    }
    let at = |name: &str| project.path(name).display().to_string();
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {}\nAuthorizedKeysFile {}\nStrictModes no\nUsePAM no\nPidFile none",
        at("host"),
        at("user.pub")
    );
    let client = format!(
        "Host box\nHostName 127.0.0.1\nPort {port}\nIdentityFile {}\nUserKnownHostsFile {}",
        at("user"),
        at("known")
    );
    project
        .write("sshd_config", server)
        .write("ssh_config", client)
        .write(
            "known",
            format!("[127.0.0.1]:{port} {}", project.read("host.pub")),
        );
    // The system's ssh, with this test's configuration in place of the user's.
    make_executable(
        &project
            .write(
                "bin/ssh",
                format!(
                    "#!/bin/sh\nexec /usr/bin/ssh -F {} \"$@\"",
                    at("ssh_config")
                ),
            )
            .path("bin/ssh"),
    );
    let _ = std::fs::create_dir_all("/run/sshd");
    let sshd = Daemon::start(
        &project,
        Command::new("/usr/sbin/sshd").args(["-D", "-e", "-f", &at("sshd_config")]),
        port,
    );
    let path = format!("{}:/usr/bin:/bin", at("bin"));
    let samples = project
        .call_with("run plan.toml --out out.jsonl", &[("PATH", &path)])
        .exits(0)
        .records("telemetry");
    assert!(samples.len() >= 6, "{samples:?}");
    assert!(
        samples
            .iter()
            .all(|sample| number(&sample["values"]["memory.available_mb"]) > 0.0),
        "{samples:?}"
    );
    assert_eq!(
        project
            .read(&format!("{port}.log"))
            .matches("Accepted publickey")
            .count(),
        1
    );
    drop(sshd);
    project
        .call_with("doctor plan.toml", &[("PATH", &path)])
        .exits(3)
        .says("Connection refused");
}

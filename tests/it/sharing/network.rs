//! Stores on a network file system. A preloaded `statfs` makes one folder look like such a mount.

use std::process::Command;

use serde_json::Value;

use crate::support::{Ended, Sandbox, project_file};

const GEMM: &str = "gemm-NN-8x8x8-FP32";
const STATFS: &str = r#"
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>
int statfs(const char* path, struct statfs* about) {
    int status = syscall(SYS_statfs, path, about);
    if (status == 0 && strstr(path, "/mounted")) about->f_type = TYPE;
    return status;
}
"#;

struct Cluster(Sandbox);

impl Cluster {
    fn new(file_system: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("statfs.c", STATFS);
        std::fs::create_dir(sandbox.path("mounted")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", &format!("-DTYPE={file_system}"), "statfs.c", "-ostatfs.so"]);
        assert!(cc.current_dir(sandbox.path("")).status().unwrap().success());
        Self(sandbox)
    }

    /// Runs a command on a node whose own disk is wiped afterwards.
    fn run(&self, arguments: &[&str]) -> Ended {
        let (mut command, disk) = (self.0.command(arguments), tempfile::tempdir().unwrap());
        command.env("LD_PRELOAD", self.0.path("statfs.so")).env("TMPDIR", disk.path());
        command.env("FINDDB_DB", "mounted/user.db").arg("--json").output().unwrap().into()
    }

    #[track_caller]
    fn line(&self, arguments: &[&str]) -> Value {
        self.run(arguments).expect(0).lines().remove(0)
    }

    fn mounted(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path("mounted")).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

#[test]
fn results_outlive_their_node_and_no_sqlite_file_is_put_on_nfs() {
    let cluster = Cluster::new("0x6969");
    assert!(cluster.run(&["db-admin", "stats"]).expect(2).stderr.contains("no such file"));
    assert_eq!(cluster.mounted(), [""; 0]);

    let first = cluster.line(&["tune", GEMM, "--evals=1"]);
    assert_eq!(first["source"], "measured");
    for arguments in [&["tune", GEMM, "--evals=1"][..], &["find", GEMM, "--strict"]] {
        let again = cluster.line(arguments);
        assert_eq!((&again["source"], &again["solver"]), (&"user".into(), &first["solver"]));
    }
    let layered = ["find", GEMM, "--strict", "--db=other.db", "--system-db=mounted/user.db"];
    assert_eq!(cluster.line(&layered)["source"], "system");

    cluster.line(&["db-admin", "ban", first["solver"].as_str().unwrap()]);
    assert_ne!(cluster.line(&["find", GEMM, "--evals=1"])["solver"], first["solver"]);
    assert_eq!(cluster.line(&["db-admin", "compact"])["segments"], 1);
    assert_eq!(cluster.mounted(), ["user.db.shared"]);

    cluster.line(&["--db=merged.db", "db-admin", "merge", "mounted/user.db.shared"]);
    let digest = cluster.line(&["db-admin", "digest"]);
    assert_eq!(cluster.line(&["--db=merged.db", "db-admin", "digest"]), digest);
}

#[test]
fn a_store_that_was_copied_to_lustre_is_read_and_left_as_it_is() {
    let cluster = Cluster::new("0x0BD00BD0");
    let sample = project_file("tests/samples/gfx90a68.HIP.fdb.txt");
    cluster.0.json(&["db-admin", "import", &sample]);
    let copy = cluster.0.path("mounted/user.db");
    std::fs::copy(cluster.0.path("user.db"), &copy).unwrap();
    let before = std::fs::read(&copy).unwrap();

    assert_eq!(cluster.line(&["db-admin", "stats"])["problems"], 2);
    cluster.line(&["tune", GEMM, "--evals=1"]);
    assert_eq!(cluster.line(&["db-admin", "stats"])["problems"], 3);
    assert_eq!(cluster.mounted(), ["user.db", "user.db.shared"]);
    assert!(std::fs::read(&copy).unwrap() == before);
}

#[test]
fn a_folder_that_a_guest_shares_with_its_host_gets_no_write_ahead_log() {
    for file_system in ["0x01021997", "0x786F4256", "0x65735546"] {
        let cluster = Cluster::new(file_system);
        cluster.line(&["db-admin", "import", &project_file("tests/samples/gfx90a68.HIP.fdb.txt")]);
        assert_eq!(cluster.mounted(), ["user.db.shared"], "{file_system}");
    }
}

#[test]
fn a_host_says_so_if_it_cannot_use_its_temporary_directory() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("user.db.shared")).unwrap();
    let taken = sandbox.write(&format!("finddb-{}", rustix::process::geteuid().as_raw()), "");
    let mut check = sandbox.command(&["db-admin", "check", "--json"]);
    let ended = Ended::from(check.env("TMPDIR", sandbox.path("")).output().unwrap()).expect(0);
    let warning = format!("{} is not a directory of yours", taken.display());
    assert_eq!(ended.stderr.matches(&warning).count(), 1, "{}", ended.stderr);
    let copy = std::path::PathBuf::from(ended.lines()[0]["store"].as_str().unwrap());
    std::fs::remove_file(&copy).unwrap();
    let advice = format!("is in {}: set FINDDB_LOCAL_DIR", copy.parent().unwrap().display());
    assert!(ended.stderr.contains(&advice), "{}", ended.stderr);
}

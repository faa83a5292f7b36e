//! `finddb campaign`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use serde_json::json;

use super::cluster::Cluster;
use super::{lines_of, run, wait_for, write_script};
use crate::manual::run_examples;
use crate::support::{Ended, Sandbox};

/// Every character of it must stay text, to the shell and to Slurm.
const DIRECTORY: &str = "it's \"a\" $(touch x) %j\ncampaign";
/// The times are too far apart for any to be taken again in a Search's finals.
const BENCH: &str = r#"
echo "$1 $2 $SLURM_JOB_ID" >> runs
if [ "$1" = 4 ] && [ "$(grep '^4 ' runs | sort -u | wc -l)" = 3 ] && [ ! -e stalled ]; then
    echo "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" > stalled
    exec sleep 100
fi
echo "$2""#;

fn sandbox_with_bench(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    write_script(&sandbox, "bench", script);
    sandbox.write(
        "bench.toml",
        "name = 'bench'
         command = ['./bench', '{n}', '{TILE}']
         problems = [{ n = 1 }, { n = 2 }, { n = 3 }, { n = 4 }, { n = 5 }, { n = 6 }]
         parameters = { TILE = [8, 1, 16, 2, 4] }",
    );
    sandbox
}

fn finddb(sandbox: &Sandbox, cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut command = sandbox.command(arguments);
    cluster.admit(&mut command).env("FINDDB_LOCAL_DIR", sandbox.path("local"));
    command
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_cancelled_task_is_resumed_elsewhere_and_nothing_is_measured_twice() {
    let (sandbox, cluster) = (sandbox_with_bench(BENCH), Cluster::start());
    let campaign = |more: &[&str]| {
        let arguments = ["campaign", "--dir", DIRECTORY, "--poll=300ms", "--json"];
        finddb(&sandbox, &cluster, &[&arguments, more].concat())
    };
    // What the user store has already is not measured again either.
    sandbox.json(&["tune", "bench.toml", "--shard=0/6"]);
    let mut command = campaign(&["bench.toml", "--tasks=2", "--sbatch=--time=5"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let stalled = wait_for(|| {
        assert_eq!(child.try_wait().unwrap(), None);
        lines_of(&sandbox, "stalled").pop()
    });
    let task = run(&mut campaign(&["--status"])).expect(0).lines().remove(1);
    assert_eq!(
        task,
        json!({ "task": 1, "state": "running", "problems": 3, "tuned": 1, "failed": 0 })
    );
    cluster.ask(&["scancel", &stalled]);

    let ended = Ended::from(child.wait_with_output().unwrap()).expect(0);
    assert_eq!(ended.lines(), [json!({ "problems": 6, "tuned": 6, "failed": 0, "merged": 25 })]);
    let submitted = ended.stderr.lines().filter_map(|it| Some(it.split_once(" as job")?.0));
    assert!(submitted.eq(["submitted all 2 tasks", "submitted task 1"]), "{}", ended.stderr);
    for line in sandbox.json(&["tune", "bench.toml"]) {
        assert_eq!((&line["config"], &line["measured"]), (&"TILE=1".into(), &0.into()));
    }
    assert_eq!(sandbox.json(&["db-admin", "stats"])[0]["measurements"], 30);

    let (runs, mut jobs) = (lines_of(&sandbox, "runs"), BTreeMap::<_, BTreeSet<_>>::new());
    for (candidate, job) in runs.iter().filter_map(|run| run.rsplit_once(' ')) {
        jobs.entry(candidate).or_default().insert(job);
    }
    assert!(jobs.len() == 30 && jobs.values().all(|it| it.len() == 1), "{jobs:?}");
    let of_stalled = jobs.iter().filter(|(it, _)| it.starts_with("4 ")).map(|(_, jobs)| jobs);
    assert_eq!(of_stalled.collect::<BTreeSet<_>>().len(), 2, "it was not cut midway");
    let log = lines_of(&sandbox, &format!("{DIRECTORY}/logs/1.log")).join("\n");
    assert!(log.contains("CANCELLED") && log.contains("2 of 2 problems answered"), "{log}");

    assert_eq!(run(&mut campaign(&[])).expect(0).stderr, "");
    let other = run(&mut campaign(&["bench.toml", "--tasks=3"])).expect(2);
    assert!(other.stderr.contains("holds another campaign"), "{}", other.stderr);
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_task_that_keeps_dying_is_given_up_and_a_problem_that_fails_is_reported() {
    let script = "[ -e deadly ] && kill -KILL $PPID; [ $1 != 2 ] && echo $2";
    let (sandbox, cluster) = (sandbox_with_bench(script), Cluster::start());
    let campaign = |more: &[&str]| {
        let arguments = ["campaign", r"--dir=back\slash%j", "--poll=300ms", "--retries=1"];
        run(&mut finddb(&sandbox, &cluster, &[&arguments, more].concat()))
    };
    let start = ["bench.toml", "--tasks=1", "--sbatch=--partition=typo", "--", "--evals=1"];
    assert!(campaign(&start).expect(2).stderr.contains("sbatch failed: "));

    let deadly = sandbox.write("deadly", "");
    let stderr = campaign(&["--sbatch=--partition=p"]).expect(2).stderr;
    assert_eq!(stderr.matches("submitted task 0").count(), 2, "{stderr}");
    assert!(stderr.contains("task 0 keeps ending with nothing done: see "), "{stderr}");

    std::fs::remove_file(deadly).unwrap();
    assert!(campaign(&["--detach"]).expect(0).stderr.contains("submitted task 0"));
    let ended = campaign(&[]).expect(1);
    assert!(ended.stdout.starts_with("5 of 6 problems tuned, 1 failed"), "{}", ended.stdout);
    assert!(ended.stderr.contains("no answer for bench:n=2"), "{}", ended.stderr);
    assert!(!ended.stderr.contains("submitted"), "{}", ended.stderr);
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn the_manuals_examples_run_in_order() {
    let (sandbox, cluster) = (Sandbox::new(), Cluster::start());
    run_examples(include_str!("../../../docs/clusters.md"), &finddb(&sandbox, &cluster, &[]));
    assert_eq!(sandbox.json(&["db-admin", "stats"])[0]["problems"], 2);
}

#[test]
fn a_campaign_that_could_not_work_is_refused_and_leaves_no_plan() {
    let sandbox = Sandbox::new();
    let key = "gemm-NN-8x8x8-FP32";
    for (arguments, cause) in [
        (&[][..], "there is no campaign in c"),
        (&[key, "--", "--evalz=3"], "after `--`: unexpected argument '--evalz'"),
        (&[key, "--", "--db=x"], "the user store is named before `--`"),
        (&[key, "--", "--miopen-driver=./gone"], "`./gone` is no executable file"),
        (&[key, "--sbatch=script.sh"], "no option of sbatch"),
        (&[key], "cannot run Slurm's squeue"),
    ] {
        let mut command = sandbox.command(&[&["campaign", "--dir=c"], arguments].concat());
        let ended = run(command.env("PATH", sandbox.path("empty"))).expect(2);
        assert!(ended.stderr.contains(cause), "{}", ended.stderr);
    }
    assert_eq!(std::fs::read_dir(sandbox.path("c")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_refused_plan_can_be_replaced_and_a_task_that_cannot_start_says_why() {
    let (sandbox, cluster) = (Sandbox::new(), Cluster::start());
    let keys = (1..=12).map(|m| format!("gemm-NN-{m}x8x8-FP32\n"));
    sandbox.write("list", String::from_iter(keys));
    let campaign = |more: &[&str]| {
        run(&mut finddb(&sandbox, &cluster, &[&["campaign", "--dir=c", "--json"], more].concat()))
    };
    let start =
        |tasks| campaign(&["list", tasks, "--detach", "--sbatch=-H", "--sbatch=--array=%2"]);
    assert!(start("--tasks=12").expect(2).stderr.contains("Invalid job array specification"));
    start("--tasks=3").expect(0);
    assert!(cluster.ask(&["squeue", "-h", "-o%i"]).ends_with("_[0-2%2]"));
    assert!(start("--tasks=2").expect(2).stderr.contains("holds another campaign"));

    assert_eq!(campaign(&["--status"]).expect(0).lines()[0]["reason"], "JobHeldUser");
    let stderr = campaign(&["--detach"]).expect(0).stderr;
    assert_eq!(stderr.matches("may never start: Slurm's reason is JobHeldUser").count(), 1);
}

#[test]
fn two_commands_submit_once_and_both_ask_the_cluster_that_has_the_jobs() {
    let sandbox = Sandbox::new();
    let sbatch = "sleep 1; echo \"$*\" >> submitted; echo '7;far'";
    write_script(&sandbox, "sbatch", sbatch);
    let squeue = "case \"$*\" in *--clusters=far*) echo 'CLUSTER: far'; \
                  [ ! -e submitted ] || echo '0 PENDING Priority';; esac";
    write_script(&sandbox, "squeue", squeue);
    let start = || {
        let arguments =
            ["gemm-NN-8x8x8-FP32", "--dir=c", "--detach", "--sbatch=-M", "--sbatch=far"];
        let mut command = sandbox.command(&[&["campaign"], &arguments[..]].concat());
        command.env("PATH", format!("{}:/usr/bin:/bin", sandbox.path("").display()));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for child in [start(), start()] {
        let stderr = Ended::from(child.wait_with_output().unwrap()).expect(0).stderr;
        assert!(stderr.contains(" --clusters=far` ends them"), "{stderr}");
        assert!(!stderr.contains("may never start"), "{stderr}");
    }
    assert_eq!(lines_of(&sandbox, "submitted").len(), 1);
}

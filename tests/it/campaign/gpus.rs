//! `tune` on a node with several emulated GPUs.

use std::collections::BTreeSet;

use super::{lines_of, run, write_script};
use crate::mock_hip::MockHip;
use crate::support::{Ended, Sandbox};

fn tune(sandbox: &Sandbox, mock: &MockHip, arguments: &[&str]) -> Ended {
    mock.set("devices", 3).set("expected_device", "any").forget_calls();
    let mut command = sandbox.command(&[&["tune", "--json"], arguments].concat());
    command.envs(mock.env()).env_remove("FINDDB_DEVICE").env("HIP_VISIBLE_DEVICES", "4,6,7");
    run(&mut command).expect(0)
}

fn devices_used(mock: &MockHip) -> BTreeSet<String> {
    let calls = mock.calls();
    calls.iter().filter_map(|it| Some(it.strip_prefix("launched on ")?.to_owned())).collect()
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn kernels_are_tuned_on_every_gpu_unless_one_is_named() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    let keys = [24, 32, 40, 48].map(|m| format!("gemm-NN-{m}x16x32-FP32"));
    sandbox.write("list", keys.join("\n"));
    for (flag, store, used) in
        [("--seed=0", "--db=1", 3), ("--budget=10m", "--db=2", 3), ("--device=hip:0", "--db=3", 1)]
    {
        let arguments = ["list", "--only-solver=GemmTiled", "--evals=1", flag, store];
        let lines = tune(&sandbox, &mock, &arguments).lines();
        assert!(lines.iter().map(|line| &line["problem"]).eq(&keys), "{lines:?}");
        assert!(lines.iter().all(|line| line["measured"] == 1 && line["checked"] == true));
        assert_eq!(devices_used(&mock).len(), used, "{flag}");
    }
    assert_eq!(mock.complaints(), [""; 0]);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn programs_run_at_once_and_each_sees_a_gpu_of_its_own() {
    let (sandbox, mock) = (Sandbox::new(), MockHip::default());
    // It ends only once three GPUs have been taken.
    let script = r#"echo "$1 $HIP_VISIBLE_DEVICES" >> runs
        until [ "$(cut -d' ' -f2 runs | sort -u | wc -l)" = 3 ]; do sleep 0.05; done; echo 1"#;
    write_script(&sandbox, "bench", script);
    let problems = "problems = [{ n = 1 }, { n = 2 }, { n = 3 }]";
    sandbox.write("bench.toml", format!("name = 'b'\ncommand = ['./bench', '{{n}}']\n{problems}"));
    tune(&sandbox, &mock, &["bench.toml"]);
    let runs: BTreeSet<_> = lines_of(&sandbox, "runs").into_iter().collect();
    let gpus: BTreeSet<_> = runs.iter().map(|run| &run[2..]).collect();
    assert_eq!((runs.len(), gpus), (3, ["4", "6", "7"].into()));
}

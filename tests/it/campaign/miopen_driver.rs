//! `tune --miopen-driver`, with a script that leaves what MIOpen would.

use std::process::{Command, Stdio};

use super::{lines_of, wait_for, write_script};
use crate::support::{Ended, Sandbox};

const TUNE: [&str; 3] = ["tune", "list", "--miopen-driver=./MIOpenDriver"];
/// The batch size, which is its third argument, decides how it goes.
const DRIVER: &str = r#"
echo "$MIOPEN_FIND_ENFORCE $(ls "$MIOPEN_USER_DB_PATH" | grep -c .) MIOpenDriver $*" >> calls
[ "$3" = 7 ] && [ -e hang ] && exec sleep 60
[ "$3" = 9 ] && exit 0
[ "$3" = 8 ] && { echo 'MIOpen Error: no solver' >&2; exit 7; }
cd "$MIOPEN_USER_DB_PATH"
echo "64-56-56-3x3-64-56-56-$3-1x1-1x1-1x1-0-NCHW-FP32-F=GemmFwdRest:9.5,64,miopenConvolutionFwdAlgoGEMM;ConvAsm3x3U:0.$3,0,miopenConvolutionFwdAlgoDirect" > gfx90a68.HIP.3_5_2.ufdb.txt
echo "2x64x56x56x1x3x3x1x64x$3x1x1x0x1x1x0x1x1x0x0x1xNCHWxFP32xF=ConvAsm3x3U:2,4,$3" > gfx90a68.HIP.3_5_2.udb.txt
echo 1 > gfx90a68.HIP.3_5_2.udb.txt.time
"#;

fn key(batch: u32) -> String {
    format!("64-56-56-3x3-64-56-56-{batch}-1x1-1x1-1x1-0-NCHW-FP32-F")
}

fn sandbox_with(keys: &[String]) -> Sandbox {
    let sandbox = Sandbox::new();
    write_script(&sandbox, "MIOpenDriver", DRIVER);
    sandbox.write("list", keys.join("\n"));
    sandbox
}

#[test]
fn each_problem_is_run_once_in_an_empty_directory_and_its_files_are_imported() {
    let keys = [key(2), key(5)];
    let sandbox = sandbox_with(&keys);
    for measured in [3, 0] {
        for (line, time_ms) in sandbox.json(&TUNE).iter().zip([0.2, 0.5]) {
            assert_eq!(
                (&line["solver"], &line["time_ms"]),
                (&"ConvAsm3x3U".into(), &time_ms.into())
            );
            assert_eq!(line["measured"], measured);
        }
    }
    assert!(lines_of(&sandbox, "calls").iter().all(|call| call.starts_with("SEARCH_DB_UPDATE 0 ")));
    assert_eq!(sandbox.run(&["problems", "calls"]).expect(0).stdout, keys.join("\n") + "\n");

    let export = ["db-admin", "export", "--format=miopen-perf", "--device=gfx90a68", "-o", "perf"];
    sandbox.run(&export).expect(0);
    let configs: Vec<_> = lines_of(&sandbox, "perf");
    assert!(configs[0].ends_with("=ConvAsm3x3U:2,4,2") && configs.len() == 2, "{configs:?}");

    write_script(&sandbox, "MIOpenDriver", &format!("{DRIVER}\n# the next release"));
    sandbox.json(&TUNE);
    assert_eq!(lines_of(&sandbox, "calls").len(), 4);
}

#[test]
fn a_problem_that_the_driver_fails_costs_no_other() {
    let sandbox = sandbox_with(&[key(7), key(8), key(9), "gemm-NN-8x8x8-FP32".into(), key(2)]);
    sandbox.write("hang", "");
    let lines = sandbox.run(&[&TUNE[..], &["--timeout=2s", "--json"]].concat()).expect(1).lines();
    let causes = ["ran past 2s", "MIOpen Error: no solver", "no result", "no MIOpenDriver command"];
    for (line, cause) in lines.iter().zip(causes) {
        assert!(line["error"].as_str().unwrap().contains(cause), "{line}");
    }
    assert_eq!(lines[4]["solver"], "ConvAsm3x3U");
}

#[test]
fn a_signal_ends_the_driver_and_a_rerun_does_the_rest() {
    let sandbox = sandbox_with(&[key(2), key(7), key(5)]);
    let hang = sandbox.write("hang", "");
    let mut command = sandbox.command(&TUNE);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_for(|| (lines_of(&sandbox, "calls").len() == 2).then_some(()));
    let kill = format!("kill -TERM {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    Ended::from(child.wait_with_output().unwrap()).expect(130);

    std::fs::remove_file(hang).unwrap();
    let measured: Vec<_> = sandbox.json(&TUNE).iter().map(|it| it["measured"].clone()).collect();
    assert_eq!(measured, [0, 3, 3]);
}

#[test]
fn only_a_user_who_asks_for_it_keeps_the_configs_that_miopen_ships() {
    for (given, passed) in [("search", "SEARCH "), ("NONE", "SEARCH_DB_UPDATE ")] {
        let sandbox = sandbox_with(&[key(2)]);
        super::run(sandbox.command(&TUNE).env("MIOPEN_FIND_ENFORCE", given)).expect(0);
        assert!(lines_of(&sandbox, "calls")[0].starts_with(passed));
    }
}

#[test]
fn a_problem_that_miopen_files_under_another_layout_is_tuned_once() {
    let [asked, filed] = ["NCHW", "NHWC"]
        .map(|it| format!("64-56-56-1x1-32-56-56-2-0x0-1x1-1x1-0-NHWC-{it}-NHWC-FP32-F"));
    let sandbox = sandbox_with(&[asked]);
    let record = format!("{filed}=GemmFwdRest:9.5,64,miopenConvolutionFwdAlgoGEMM");
    let script = format!(
        "echo >> calls; echo '{record}' > $MIOPEN_USER_DB_PATH/gfx90a68.HIP.3_5_2.ufdb.txt"
    );
    write_script(&sandbox, "MIOpenDriver", &script);
    for _ in 0..2 {
        assert_eq!(sandbox.json(&TUNE)[0]["solver"], "GemmFwdRest");
    }
    assert_eq!(lines_of(&sandbox, "calls").len(), 1);
}

//! Objectives other than time, and kernels whose config sets how much they compute.

use super::*;

const TUNE: &[&str] = &["tune", "kernel.toml", "--json"];

/// A step takes 1 ms and a launch 3 ms, less what `WAY` saves. The last way loses one of four steps.
const STEPS: &str = "
    __global__ void advance(float* y, const float* x, int steps, int way) {
        y[0] = x[0] + steps - (steps == 4 && way == 3);
        emulated_delay(3 + steps - 0.5 * way);
    }";

fn write_spec(sandbox: &Sandbox, keys: &str) {
    sandbox.write("advance.hip", STEPS);
    let spec = format!(
        "source = 'advance.hip'\nkernel = 'advance'\ngrid = 1\nblock = 1
        parameters = {{ STEPS = [1, 2, 4], WAY = [0, 1, 2, 3] }}
        arguments = [
            {{ name = 'y', type = 'float', size = 1, access = 'out' }},
            {{ name = 'x', type = 'float', size = 1, range = [1, 2] }},
            {{ name = 'steps', type = 'int', value = 'STEPS' }},
            {{ name = 'way', type = 'int', value = 'WAY' }},
        ]\n{keys}"
    );
    sandbox.write("kernel.toml", spec);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_objective_ranks_and_each_amount_of_work_has_its_own_witnesses() {
    emulated(|sandbox, run| {
        for (objective, config, time_ms, value, gain) in [
            ("objective = '12 * STEPS / time'", "STEPS=4,WAY=2", 6.0, Some(8.0), 8.0 / 3.0),
            ("objective = 'time / STEPS'", "STEPS=4,WAY=2", 6.0, Some(1.5), 8.0 / 3.0),
            ("", "STEPS=1,WAY=3", 2.5, None, 1.6),
        ] {
            write_spec(sandbox, &format!("outputs_depend_on = ['STEPS']\n{objective}"));
            let (answer, wrong) = outcome(run(TUNE));
            assert_eq!(wrong, ["STEPS=4,WAY=3"]);
            let (again, _) = outcome(run(TUNE));
            for it in [&answer, &again] {
                assert_eq!((&it["config"], &it["time_ms"]), (&config.into(), &time_ms.into()));
                assert_eq!((it["objective"].as_f64(), &it["checked"]), (value, &true.into()));
            }
            assert!((answer["gain"].as_f64().unwrap() - gain).abs() < 1e-9, "{answer}");
            assert_eq!(again["measured"], 0);
        }
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_t1_file_has_an_objective_that_survives_an_export() {
    emulated(|sandbox, run| {
        sandbox.write("advance.hip", STEPS);
        let file = r#"{
            "ConfigurationSpace": {"TuningParameters": [
                {"Name": "STEPS", "Values": "[1, 2, 4]"}, {"Name": "WAY", "Values": "[0, 1]"}]},
            "KernelSpecification": {
                "KernelName": "advance", "KernelFile": "advance.hip", "ProblemSize": [1],
                "LocalSize": {"X": "1"},
                "Objective": "13 * STEPS * ProblemSize[0] / time", "OutputsDependOn": ["STEPS"],
                "Arguments": [
                    {"Type": "float", "MemoryType": "Vector", "Size": 1, "Output": 1},
                    {"Type": "float", "MemoryType": "Vector", "Size": 1, "AccessType": "ReadOnly"},
                    {"Type": "int", "MemoryType": "Scalar", "FillValue": "STEPS"},
                    {"Type": "int", "MemoryType": "Scalar", "FillValue": "WAY"}]}}"#;
        sandbox.write("advance.json", file);
        outcome(run(&["tune", "advance.json", "--json"]));
        run(&["db-admin", "export", "--format", "jsonl", "-o", "rows.jsonl"]).expect(0);
        run(&["--db", "copy.db", "db-admin", "import", "rows.jsonl"]).expect(0);
        let (answer, _) = outcome(run(&["--db", "copy.db", "find", "advance.json", "--json"]));
        assert_eq!(
            (&answer["config"], &answer["objective"]),
            (&"STEPS=4,WAY=1".into(), &8.0.into())
        );
    });
}

#[test]
fn a_mistake_in_an_objective_is_named() {
    let sandbox = Sandbox::new();
    for (keys, cause) in [
        ("objective = 'STEPS'", "it must depend on `time`"),
        ("objective = 'steps / time'", "`steps`"),
        ("objective = '(4 - STEPS) / time'", "must be above zero, and is 0 for STEPS=4"),
        ("outputs_depend_on = ['steps']", "there is no parameter `steps`"),
        ("outputs_depend_on = ['STEPS']\nreference = { kernel = 'advance' }", "one output for all"),
    ] {
        write_spec(&sandbox, keys);
        let error = finddb::KernelSpec::open(sandbox.path("kernel.toml")).unwrap_err().to_string();
        assert!(error.contains("kernel.toml:") && error.contains(cause), "{error}");
    }
}

//! What MIOpen's file names and newer keys say, and the files of several nodes.

use super::{CONV, admin, read, words};
use crate::support::Sandbox;

const STEM: &str = "gfx942130.HIP.3_6_0_0a1b";
const X_KEY: &str = "2x64x56x56x1x3x3x1x64x32x1x1x0x1x1x0x1x1x0x0x1xNCHWxFP32xF";

fn times(key: &str, ms: f64) -> String {
    format!("{key}=ConvAsm3x3U:{ms},0,miopenConvolutionFwdAlgoDirect\n")
}

fn exported(sandbox: &Sandbox, format: &str) -> String {
    sandbox.run(&["db-admin", "export", "--format", format, "-o", "-"]).stdout
}

/// Returns the time and the config that a look-up gives.
fn answer(sandbox: &Sandbox) -> (f64, String) {
    let it = sandbox.json(&words(&format!("find {CONV} --device MI300X --mode fast"))).remove(0);
    (it["time_ms"].as_f64().unwrap(), it["config"].as_str().unwrap().to_owned())
}

/// Writes each node's time and config, and imports the files one at a time.
fn with_nodes(nodes: &[(f64, Option<&str>)]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (at, (ms, config)) in nodes.iter().enumerate() {
        std::fs::create_dir(sandbox.path(&at.to_string())).unwrap();
        sandbox.write(&format!("{at}/{STEM}.ufdb.txt"), times(CONV, *ms));
        if let Some(config) = config {
            sandbox
                .write(&format!("{at}/{STEM}.udb.txt"), format!("{X_KEY}=ConvAsm3x3U:{config}\n"));
            admin(&sandbox, &format!("import {at}/{STEM}.udb.txt"));
        }
        admin(&sandbox, &format!("import {at}/{STEM}.ufdb.txt"));
    }
    sandbox
}

#[test]
fn merged_nodes_export_a_time_with_the_config_that_it_was_measured_for() {
    for (nodes, config) in [
        (&[(0.1, Some("9,9")), (0.5, Some("1,1"))][..], Some("9,9")),
        (&[(0.5, Some("9,9")), (0.1, Some("1,1"))], Some("1,1")),
        (&[(0.4, Some("9,9")), (0.3, Some("1,1")), (0.1, Some("9,9"))], Some("9,9")),
        (&[(0.5, Some("1,1")), (0.1, None)], None),
    ] {
        let sandbox = with_nodes(nodes);
        assert_eq!(exported(&sandbox, "miopen-find"), times(CONV, 0.1));
        let expected = config.map(|it| format!("{X_KEY}=ConvAsm3x3U:{it}\n"));
        assert_eq!(exported(&sandbox, "miopen-perf"), expected.unwrap_or_default(), "{nodes:?}");
        assert_eq!(answer(&sandbox), (0.1, config.unwrap_or_default().to_owned()), "{nodes:?}");
        admin(&sandbox, "check");
    }
}

#[test]
fn a_time_takes_the_config_of_its_own_release_or_else_the_system_s() {
    for (own, system, expected) in
        [(Some("9,9"), Some("2,2"), "9,9"), (None, Some("2,2"), "2,2"), (None, None, "")]
    {
        let sandbox = with_nodes(&[(0.1, own)]);
        let others =
            [("gfx942130.HIP.3_5_0_0c0d.udb.txt", Some("1,1")), ("gfx942130.db.txt", system)];
        for (name, config) in others.into_iter().filter_map(|(name, it)| Some((name, it?))) {
            sandbox.write(name, format!("{X_KEY}=ConvAsm3x3U:{config}\n"));
            admin(&sandbox, &format!("import {name}"));
        }
        assert_eq!(answer(&sandbox), (0.1, expected.to_owned()));
    }
}

#[test]
fn a_banned_config_takes_its_time_with_it() {
    let sandbox = with_nodes(&[(0.1, Some("9,9")), (0.5, Some("1,1"))]);
    admin(&sandbox, "ban ConvAsm3x3U --config 9,9 --device gfx942130");
    assert_eq!(exported(&sandbox, "miopen-find"), times(CONV, 0.5));
    assert_eq!(exported(&sandbox, "miopen-perf"), format!("{X_KEY}=ConvAsm3x3U:1,1\n"));
}

#[test]
fn tf32_keys_are_finddb_s_and_go_back_as_miopen_spells_them() {
    let sandbox = Sandbox::new();
    let find_db = times(CONV, 0.4) + &times(&format!("{CONV}_cxTF32"), 0.2);
    let perf_db = format!("{X_KEY}=ConvAsm3x3U:1\n{X_KEY}xTF32=ConvAsm3x3U:2\n");
    sandbox.write(&format!("{STEM}.ufdb.txt"), &find_db);
    sandbox.write(&format!("{STEM}.udb.txt"), &perf_db);
    admin(&sandbox, &format!("import {STEM}.ufdb.txt {STEM}.udb.txt"));
    let answer =
        &sandbox.json(&words(&format!("find {CONV}_tf32 --device gfx942130 --mode fast")))[0];
    assert_eq!((&answer["time_ms"], &answer["config"]), (&0.2.into(), &"2".into()));
    assert_eq!(exported(&sandbox, "miopen-find"), find_db);
    assert_eq!(exported(&sandbox, "miopen-perf"), perf_db);
    assert_eq!(admin(&sandbox, "export --format miopen-perf-sqlite -o x.db")["entries"], 1);
}

#[test]
fn an_export_keeps_the_features_and_the_operation_in_a_name() {
    let batch_norm = "24x20x20x1x6xNCHWxFP32x1xTrn=BnFwdTrainingSpatial:Variant1-1-256\n";
    let (perf_db, fused) = (format!("{X_KEY}=ConvAsm3x3U:1\n"), times("8x8x8x1x1xBiasxActiv", 0.5));
    let files = [
        ("batchnorm_gfx90a_xnack68.HIP.3_6_0_0a1b.udb.txt", batch_norm),
        ("gfx90a_xnack68.HIP.3_6_0_0a1b.udb.txt", &perf_db),
        ("gfx90a_xnack68.HIP.3_6_0_0a1b.fusion.ufdb.txt", &fused),
    ];
    let sandbox = Sandbox::new();
    for (name, text) in files {
        sandbox.write(name, text);
        admin(&sandbox, &format!("import {name}"));
    }
    admin(&sandbox, "export --format miopen-perf -o out/");
    admin(&sandbox, "export --format miopen-find -o out/");
    for (name, text) in files {
        assert_eq!(read(&sandbox, &format!("out/{name}")), text);
    }
    for (name, text) in [("x.txt", &*perf_db), ("batchnorm_x.txt", batch_norm)] {
        admin(&sandbox, &format!("export --format miopen-perf -o {name}"));
        assert_eq!(read(&sandbox, name), text);
    }
}

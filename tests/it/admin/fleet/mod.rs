//! The questions of a fleet, on results that MIOpen and TunableOp have written.

mod terminal;

use serde_json::json;

use super::*;

const OLD: &str = "gfx942130.HIP.3_4_0_aaaa.ufdb.txt";
const NEW: &str = "gfx942130.HIP.3_5_0_bbbb.ufdb.txt";
const WINOGRAD: &str = "ConvBinWinogradRxSf2x3";
const IMPLICIT: &str = "ConvAsmImplicitGemmGTCDynamicFwdXdlopsNHWC";

fn conv(batch: u32) -> String {
    format!("1024-112-112-3x3-1024-112-112-{batch}-1x1-1x1-1x1-0-NHWC-NHWC-NHWC-FP16-F")
}

/// The times in ms of Winograd and of the implicit GEMM, for each batch size:
///
/// | File | 1 | 2 | 3 | 4 |
/// |---|---|---|---|---|
/// | [`OLD`] | 1, 2 | 1, 8 | 4, none | 1, 3 |
/// | [`NEW`] | 2, 3 | 9, 8 | 1, none | |
/// | gfx90a68 | 4, 5 | 4, 5 | | |
fn imported() -> Sandbox {
    let sandbox = Sandbox::new();
    let files: [(_, &[&[u32]]); 3] = [
        (OLD, &[&[1, 2], &[1, 8], &[4], &[1, 3]]),
        (NEW, &[&[2, 3], &[9, 8], &[1]]),
        ("gfx90a68.HIP.fdb.txt", &[&[4, 5], &[4, 5]]),
    ];
    std::fs::create_dir(sandbox.path("nodes")).unwrap();
    for (name, times) in files {
        let lines = times.iter().zip(1..).map(|(times, batch)| {
            let entries = [WINOGRAD, IMPLICIT].into_iter().zip(*times);
            let entries = entries
                .map(|(solver, ms)| format!("{solver}:{ms},0,miopenConvolutionFwdAlgoDirect"));
            format!("{}={}\n", conv(batch), Vec::from_iter(entries).join(";"))
        });
        sandbox.write(&format!("nodes/{name}"), String::from_iter(lines));
    }
    sandbox.admin("import nodes").expect(0);
    sandbox
}

fn keys(batches: &[u32]) -> String {
    Vec::from_iter(batches.iter().map(|&it| conv(it))).join(" ")
}

/// The first word of each row of a table.
fn first_cells(table: &str) -> String {
    Vec::from_iter(table.lines().skip(1).flat_map(|it| it.split(' ').next())).join(" ")
}

#[test]
fn a_toolchain_is_named_in_the_same_way_in_every_command() {
    let sandbox = imported();
    let (new, key) = ("--device MI300X --toolchain hip.3_5", conv(2));
    assert_eq!(column(&sandbox.admin_json(&format!("list {new}")), "time_ms"), "2.0 8.0 1.0");
    assert_eq!(sandbox.admin_json(&format!("stats {new}"))[0]["measurements"], 5);
    assert_eq!(column(&sandbox.admin_json(&format!("show {key} {new}")), "time_ms"), "8.0 9.0");
    assert_eq!(sandbox.admin_json(&format!("pack new.db {new}"))[0]["measurements"], 5);
    assert_eq!(sandbox.admin_json(&format!("export --format csv -o x {new}"))[0]["entries"], 5);
    assert_eq!(sandbox.admin_json(&format!("report x.html {new}"))[0]["problems"], 3);
    let explained = &sandbox.admin_json(&format!("explain {key} {new}"))[0];
    assert_eq!(
        [&explained["solver"], &explained["passed_over"][0]["cause"]],
        [IMPLICIT, "toolchain"]
    );
    let coverage = sandbox.admin(&format!("coverage {} {new} --json", keys(&[3, 4, 5])));
    assert_eq!(column(&coverage.expect(1).lines(), "status"), "covered stale missing");
    assert!(column(&sandbox.admin_json(&format!("stale {new}")), "problem").contains(&conv(4)));
    assert_eq!(sandbox.admin_json(&format!("prune --stale -n {new}"))[0]["measurements"], 7);

    let find = |flags: &str| {
        let line = format!("find {key} --mode fast {flags}");
        sandbox.json(&Vec::from_iter(line.split(' '))).remove(0)
    };
    assert_eq!(find("--device MI300X")["build"], "MIOpen HIP.3_4_0_aaaa");
    assert_eq!([&find(new)["solver"], &find(new)["build"]], [IMPLICIT, "MIOpen HIP.3_5_0_bbbb"]);
    sandbox.admin_refuses("list --toolchain 3_6", "\n  MIOpen HIP.3_5_0_bbbb");
    sandbox.admin_refuses(&format!("explain {key} --toolchain 3_5"), "has its own toolchain");
}

#[test]
fn rows_say_which_file_they_came_from_and_when() {
    let sandbox = imported();
    sandbox.admin("merge user.db --db merged.db").expect(0);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for command in ["list".to_owned(), format!("show {}", conv(1))] {
        let line = format!("{command} --device gfx942:304 --db merged.db");
        let row = sandbox.admin_json(&line).remove(0);
        assert_eq!(row["file"], format!("nodes/{OLD}"));
        let date = row["import_date"].as_u64().unwrap();
        assert!(date.abs_diff(now) < 3600);
        let day = finddb::units::day(Some(date as i64));
        assert!(sandbox.admin(&line).expect(0).stdout.contains(&format!("nodes/{OLD}  {day}")));
    }
    assert_eq!(finddb::units::day(Some(951_782_400)), "2000-02-29");
    let stats = sandbox.admin_json("stats --toolchain 3_5").remove(0);
    assert_eq!(column(stats["imports"].as_array().unwrap(), "file"), format!("nodes/{NEW}"));
    assert_eq!(stats["device_names"]["gfx942130"], json!(["gfx942:304", "MI300X", "MI325X"]));
}

#[test]
fn a_device_with_no_results_lists_those_that_have_some() {
    let sandbox = imported();
    let stored = "gfx90a68 (gfx90a:104, MI210, MI250), gfx942130 (gfx942:304, MI300X, MI325X)";
    for (device, code) in [("gfx942304", 2), ("MI3000", 2), ("MI100", 1), ("gfx942:228", 1)] {
        let stderr =
            sandbox.admin(&format!("coverage {} --device {device}", conv(1))).expect(code).stderr;
        assert_eq!(stderr.matches(stored).count(), 1, "{stderr}");
    }
    let here = sandbox.admin("stale --toolchain 3_5").expect(0).stderr;
    assert!(here.contains(&format!("name one of {stored} with --device")), "{here}");
    let import = format!("import nodes/{OLD} --device");
    assert_eq!(sandbox.admin_json(&format!("{import} mi250x"))[0]["devices"], json!(["gfx90a6e"]));
    sandbox.admin_refuses(&format!("{import} gfx950256"), "write gfx950:256");
}

#[test]
fn coverage_gives_the_most_called_gaps_first_and_as_other_tools_input() {
    let sandbox = imported();
    let (gemm, fused) = ("gemm-TN-64x32x16-BF16", "gemm-NN-8x8x8-FP16_biasFP16");
    let calls = [(&*conv(1), 4), (&conv(7), 1), (gemm, 2), (&conv(8), 3), (fused, 1)];
    sandbox.write("calls.txt", calls.map(|(key, count)| format!("{key}\n").repeat(count)).concat());
    let coverage = |flags: &str| {
        sandbox.admin(&format!("coverage calls.txt --device MI300X {flags}")).expect(1)
    };
    let table = coverage("");
    assert_eq!(
        first_cells(&table.stdout),
        format!("{} {gemm} {} {fused} {}", conv(8), conv(7), conv(1))
    );
    assert!(table.stderr.contains("1 of 5 problems covered on gfx942130, which get 4 of 11 calls"));
    assert_eq!(column(&coverage("--json").lines(), "calls"), "4 1 2 3 1");

    for (tool, start, gaps, left_out) in [
        ("miopen-driver", "MIOpenDriver convfp16 -n 8 ", keys(&[8, 7]), "2 gaps"),
        (
            "hipblaslt-bench",
            "hipblaslt-bench -m 64 -n 32 -k 16 ",
            format!("{gemm} {fused}"),
            "2 gaps",
        ),
        (
            "tunableop-untuned",
            "GemmTunableOp_BFloat16_TN,tn_64_32_16_ld_16_16_64\n",
            gemm.into(),
            "3 gaps",
        ),
    ] {
        let Ended { stdout, stderr, .. } = coverage(&format!("--as {tool}"));
        assert!(
            stdout.starts_with(start) && stderr.contains(&format!("left out {left_out}")),
            "{stdout}{stderr}"
        );
        sandbox.write("gaps.txt", stdout);
        assert_eq!(column(&sandbox.json(&["problems", "gaps.txt"]), "problem"), gaps);
    }
}

#[test]
fn a_table_of_shapes_gets_its_type_in_every_command_that_looks_it_up() {
    let sandbox = imported();
    sandbox.write("shapes.csv", "M,N,K\n1,2,3\n");
    for command in ["coverage", "explain", "show"] {
        let Ended { stdout, stderr, .. } =
            sandbox.admin(&format!("{command} shapes.csv --type bf16 --device MI300X")).expect(1);
        assert!((stdout + &stderr).contains("gemm-TN-2x1x3-BF16"), "{command}: {stderr}");
    }
}

#[test]
fn coverage_says_why_this_device_sees_no_imported_rows() {
    let sandbox = imported();
    let coverage = || sandbox.admin(&format!("coverage {}", keys(&[1, 3]))).expect(1).stderr;
    assert!(
        coverage().contains("2 gaps have results for gfx942130, and not for cpu"),
        "{}",
        coverage()
    );
    assert!(coverage().contains("1 gap has results for gfx90a68"));
    assert!(!coverage().contains("cannot run"));
    sandbox.admin(&format!("import nodes/{OLD} --device cpu")).expect(0);
    let note = "2 gaps have another tool's results for this device. finddb cannot run";
    let name = coverage()
        .split_once(note)
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap()
        .to_owned();
    sandbox.admin(&format!("coverage {} --device {name}", keys(&[1, 3]))).expect(0);
}

#[test]
fn diff_compares_two_toolchains_or_devices_with_the_worst_first() {
    let sandbox = imported();
    let releases = sandbox.admin("diff --toolchains 3_4 3_5 --fail-on-regression").expect(1);
    assert_eq!(first_cells(&releases.stdout), keys(&[2, 1, 4, 3]));
    // The ratios are 2, 8 and a quarter.
    let summary = "2 slower, 1 removed, 1 faster\nnew over old: 1.587x, the geometric mean of 3 \
        problems; in all, 6.000 ms become 11.00 ms\n";
    assert_eq!(releases.stderr, summary);
    assert_eq!(column(&sandbox.admin_json("diff --toolchains 3_4 3_5 --top 1"), "ratio"), "8.0");

    let devices = sandbox.admin_json("diff --devices MI250 MI300X");
    assert_eq!(column(&devices, "change"), "faster faster added added");
    assert_eq!(column(&devices[..2], "ratio"), "0.25 0.25");
    sandbox.admin_refuses("diff --devices MI300X MI300X", "say what to compare");
}

#[test]
fn a_ban_says_which_winners_it_changes_and_at_what_cost() {
    let sandbox = imported();
    sandbox.admin("backup before.db").expect(0);
    for (rule, changes) in [
        (format!("ban {WINOGRAD} --device MI300X"), "slower slower removed slower"),
        (format!("pin {IMPLICIT} {}", conv(2)), "slower slower"),
    ] {
        let preview = sandbox.admin_json(&format!("{rule} --dry-run"));
        assert_eq!(column(&preview, "change"), changes);
        assert_eq!(sandbox.digest("user.db"), sandbox.digest("before.db"));
        let stderr = sandbox.admin(&rule).expect(0).stderr;
        assert!(stderr.contains(&format!("changed {} winners", preview.len())), "{stderr}");
        assert_eq!(sandbox.admin_json("diff before.db"), preview);
        sandbox.admin(&format!("un{rule}")).expect(0);
    }
    let table = sandbox.admin(&format!("ban {WINOGRAD} --device MI300X -n")).expect(0);
    assert_eq!(first_cells(&table.stdout), keys(&[2, 4, 1, 3]));
    assert!(table.stderr.contains("3.634x") && table.stderr.contains("3.000 ms become 13.00 ms"));
}

#[test]
fn the_report_has_devices_releases_and_solvers() {
    let page = imported().admin("report").expect(0).stdout;
    let cells = |row: &str| {
        let texts = row.split('<').flat_map(|it| it.split_once('>')).map(|it| it.1.trim());
        Vec::from_iter(texts.filter(|it| !it.is_empty())).join("|")
    };
    let rows = Vec::from_iter(page.lines().map(cells)).join("\n");
    for row in [
        format!("gfx942130|gfx942:304, MI300X, MI325X|MIOpen HIP.3_4_0_aaaa|4|7|{OLD}|20"),
        "gfx942130|MIOpen HIP.3_4_0_aaaa|gfx942130|MIOpen HIP.3_5_0_bbbb|3|1.59×|2|1\n".into(),
        format!("{WINOGRAD}|4|4|100.0%|3.63×|1\n"),
        format!("{}|gfx942130|{WINOGRAD}|1.000|{IMPLICIT}|8.00×\n", conv(2)),
    ] {
        assert!(rows.contains(&row), "{row}\n{rows}");
    }
    assert!(!page.contains("Gain per problem"));

    let sandbox = Sandbox::new();
    let rows = "p:n=1,gfx90a,lib 1,a,2\np:n=1,gfx942,lib 1,a,1\n";
    sandbox.write("x.csv", format!("problem,device,toolchain,solver,time_ms\n{rows}"));
    sandbox.admin("import x.csv").expect(0);
    let page = sandbox.admin("report").expect(0).stdout;
    assert!(page.lines().any(|it| cells(it) == "gfx90a|lib 1|gfx942|lib 1|1|0.50×|0|1"), "{page}");

    let sandbox = Sandbox::new();
    sandbox
        .write("x.csv", "problem,device,solver,config\np:n=1,gfx942,a,T=1\np:n=1,gfx942,b,T=2\n");
    sandbox.admin("import x.csv").expect(0);
    let rows =
        Vec::from_iter(sandbox.admin("report").expect(0).stdout.lines().map(cells)).join("\n");
    assert!(
        rows.contains("a|1|0|0.0%") && rows.contains("and 1 with configs but no times"),
        "{rows}"
    );
}

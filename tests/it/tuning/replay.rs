//! `finddb replay` runs a Search that sees a table only by measuring it.

use std::collections::HashSet;
use std::fmt::Write;

use serde_json::Value;

use crate::support::{Sandbox, shared};

/// 20 by 20 configs, numbered `20 * x + y`. Those with a `y` of 0 fail.
fn table(time_ms: impl Fn(i32, i32) -> f64) -> String {
    let mut text = "x,y,time_ms,status\n".to_owned();
    for (x, y) in (0..20).flat_map(|x| (0..20).map(move |y| (x, y))) {
        match y {
            0 => writeln!(text, "{x},{y},,compile_error").unwrap(),
            _ => writeln!(text, "{x},{y},{},ok", time_ms(x, y)).unwrap(),
        }
    }
    text
}

fn bowl(x: i32, y: i32) -> f64 {
    1.0 + f64::from((x - 13).pow(2) + (y - 6).pow(2)) / 20.0
}
const BOTTOM: usize = 20 * 13 + 6;

fn rows(line: &Value) -> Vec<usize> {
    serde_json::from_value(line["rows"].clone()).unwrap()
}

#[test]
fn each_seed_measures_distinct_rows_and_repeats() {
    let sandbox = Sandbox::new();
    sandbox.write("bowl.csv", table(bowl));
    let command = ["replay", "bowl.csv", "--evals", "50", "--seeds", "3"];
    let lines = sandbox.json(&command);
    assert_eq!(lines, sandbox.json(&command));
    assert_eq!(lines.iter().map(rows).collect::<HashSet<_>>().len(), 3);
    for line in &lines {
        assert_eq!((rows(line).len(), HashSet::<_>::from_iter(rows(line)).len()), (50, 50));
        assert!(rows(line).contains(&BOTTOM) && line["score"] == 1.0, "{line}");
    }
    assert!(!sandbox.path("user.db").exists());
}

#[test]
fn rows_that_were_not_measured_have_no_say() {
    let sandbox = Sandbox::new();
    let replay = |table| {
        sandbox.write("table.csv", table);
        rows(&sandbox.json(&["replay", "table.csv", "--evals", "30"])[0])
    };
    let measured = replay(table(bowl));
    let is_measured = |x, y| measured.contains(&((20 * x + y) as usize));
    assert_eq!(replay(table(|x, y| if is_measured(x, y) { bowl(x, y) } else { 0.1 })), measured);
}

#[test]
fn a_count_beyond_the_table_measures_every_row_once() {
    let sandbox = Sandbox::new();
    sandbox.write("few.csv", "a,time_ms\n1,3.0\n2,\n4,1.5\n8,2.0\n");
    for strategy in ["model", "random", "exhaustive"] {
        let mut rows = rows(&sandbox.json(&["replay", "few.csv", "--strategy", strategy])[0]);
        rows.sort();
        assert_eq!(rows, [0, 1, 2, 3], "{strategy}");
    }
}

#[test]
fn a_warm_start_opens_with_the_other_winner() {
    let sandbox = Sandbox::new();
    sandbox.write("here.csv", table(bowl));
    sandbox.write("there.csv", table(|x, y| 3.0 * bowl(x + 1, y)));
    let command = ["replay", "here.csv", "--evals", "12", "--warm-start", "there.csv"];
    let rows = rows(&sandbox.json(&command)[0]);
    assert_eq!(rows[0], BOTTOM - 20);
    assert!(rows.contains(&BOTTOM), "{rows:?}");
}

#[test]
fn a_bad_table_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    for (text, message) in [
        ("a,time_ms\n1,3.0\n2,fast\n", "bad.csv:3: time `fast` is not a number"),
        ("a,time_ms\n1,3.0\n1,2.0\n", "bad.csv:3: the config of line 2 is repeated"),
        ("a,time_ms,b\n1,3.0,1\n1,2.0,2\n", "the columns before `time_ms` (a)"),
        ("a,time_ms\n1,\"1,200\"\n", "bad.csv:2: time `1,200` is ambiguous"),
        ("a,time_ms\n\"1,3.0\n", "bad.csv:2: a quote is left open"),
        ("a,b\n1,3.0\n", "bad.csv: no header with parameters before a `time_ms` column"),
        ("a,time_ms\n", "bad.csv: the table has no rows"),
    ] {
        sandbox.write("bad.csv", text);
        let ended = sandbox.run(&["replay", "bad.csv"]).expect(2);
        assert!(ended.stderr.contains(message), "{}", ended.stderr);
    }
}

#[test]
fn a_quoted_cell_may_hold_the_separator() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "tile,time_ms,status\n\"4,4\",2.5,ok\n\"4,8\",,\"no, too big\"\n");
    let line = &sandbox.json(&["replay", "t.csv"])[0];
    assert_eq!((rows(line).len(), &line["best_ms"]), (2, &2.5.into()));
}

#[test]
fn a_table_in_which_nothing_is_ok_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "a,time_ms,status\n1,2.5,success\n2,1.5,success\n");
    let stderr = sandbox.run(&["replay", "t.csv"]).expect(1).stderr;
    assert!(stderr.contains("every row is a failure") && stderr.contains("`success`"), "{stderr}");
}

#[test]
#[ignore = "needs ../shared"]
fn the_model_beats_random_search_on_a_real_space() {
    let table = shared("data/spaces/convolution_mi250x.csv.xz");
    let mean_score = |strategy| {
        let options = ["--evals", "50", "--seeds", "4", "--strategy", strategy];
        let command = [&["replay", table.to_str().unwrap()], &options[..]].concat();
        Sandbox::new().json(&command).iter().map(|it| it["score"].as_f64().unwrap() / 4.0).sum()
    };
    let (model, random): (f64, f64) = (mean_score("model"), mean_score("random"));
    assert!(model > 0.8 && model > random + 0.1, "{model} against {random}");
}

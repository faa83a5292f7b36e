//! Lists and logs as people type them and as running programs leave them.

use super::tests::{keys, load};

const KEY: &str = "3-32-32-3x3-32-30-30-1-0x0-1x1-1x1-0-NCHW-FP32-F";
const COMMAND: &str = "./bin/MIOpenDriver conv -n 1 -F 1";
const LOGGED: &str = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1 -c 3 \
    -H 32 -W 32 -k 32 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 1 -t 1 -M 1";
const BENCH: &str = "hipblaslt-bench --api_method c -m 80 -n 48 -k 16 --transA T --transB N \
    --batch_count 1 --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r";
const GEMM: &str = "TN-80x48x16-BF16";

fn remarks(text: &str) -> String {
    itertools::join(load("file", text).unwrap().remarks, "\n")
}

fn error(text: &str) -> String {
    load("list", text).unwrap_err().to_string()
}

#[test]
fn a_list_keeps_order_and_repeats() {
    let text = format!("# title\n\n {KEY} # one\r\ngemm-NT-4x5x6-FP16\n{COMMAND} # two\nblur:r=2");
    assert_eq!(keys(&text), [KEY, "NT-4x5x6-FP16", KEY, "blur:r=2"]);
}

#[test]
fn a_log_s_other_lines_are_counted() {
    let text = format!(
        "2026-01-02-03-04-05 start\nEpoch:\ntrain:loss=0.5\ntrain.py --model conv -n 4\n\
         Running MIOpenDriver now\n{LOGGED}\nMIOpen(HIP): Info [Find] {KEY}\n\
         MIOpen(HIP): Command [Log] ./bin/MIOpenDriver bnormfp16 -n 8\n{COMMAND}\n1x1 done"
    );
    assert_eq!(keys(&text), [KEY, KEY]);
    assert_eq!(
        remarks(&text),
        "lines with no call in them: 7, such as line 1: `2026-01-02-03-04-05 start`\n\
         passed over line 8: `bnormfp16` is no convolution"
    );
}

#[test]
fn a_mistake_ends_a_list_but_costs_a_log_only_its_line() {
    for (line, cause) in [
        (&*KEY.replace("-F", ""), "fields"),
        (&KEY.replace("3-32-32", "e-32-32"), "not a problem key"),
        (&KEY.replace("-NCHW", " NCHW"), "fields"),
        ("gemm-NN-4x4-FP32", "MxNxK"),
        ("gem-NN-4x4x4-FP32", "not a problem key"),
        ("blur:r=1,r=2", "repeated"),
        ("MIOpenDrivr conv -n 1", "expected MIOpenDriver"),
        ("MIOpenDriver cnov -n 1", "unknown operation `cnov`"),
        ("MIOpenDriver convfp17 -n 1", "unknown operation `convfp17`"),
        ("conv --bogus 1", "unknown flag `--bogus`"),
        ("MIOpenDriver conv -n 0", "--batchsize is zero"),
    ] {
        for first in [KEY, COMMAND] {
            let message = error(&format!("{first}\n\n{line}\n{first}"));
            assert!(message.starts_with("list:3: ") && message.contains(cause), "{message}");
        }
        let log = format!("{LOGGED}\n\n{line}\n{line}\n{LOGGED}");
        assert_eq!(keys(&log), [KEY, KEY]);
        let said = remarks(&log);
        assert!(said.contains("2 lines, the first being line 3") && said.contains(cause), "{said}");
    }
}

#[test]
fn stray_text_among_keys_is_an_error() {
    let message = error(&format!("{COMMAND}\nhello\n{KEY}"));
    assert_eq!(message, "list:2: `hello` is not a problem key or a MIOpenDriver command");
}

#[test]
fn input_without_a_problem_is_an_error() {
    for text in ["", "# nothing\n", "MIOpen(HIP): Info"] {
        assert!(error(text).starts_with("list: no problem key"), "{text}");
    }
    assert_eq!(error("MIOpenDriver pool -n 1"), "list:1: `pool` is no convolution");
}

#[test]
fn the_driver_s_own_output_and_continued_commands_are_read() {
    for text in [
        "MIOpenDriver conv -n 1 -F 1\nPRNG seed: 1\nAborted\n",
        "MIOpenDriver: conv -n 1 -F 1\nGPU Kernel Time Forward Conv. Elapsed: 0.1 ms\n",
        "#!/bin/sh\nset -e\nMIOpenDriver \\\n  conv -n 1 \\\n  -F 1 --tuning_policy 4\n",
    ] {
        assert_eq!(keys(text), [KEY], "{text}");
    }
}

#[test]
fn commands_that_share_a_line_are_all_read() {
    let other = BENCH.replace("80", "160");
    for glue in ["", " ", "./", " /opt/rocm/bin/", "; ", " && ", " [rank1] "] {
        assert_eq!(keys(&format!("{BENCH}{glue}{other}\n")), [GEMM, "TN-160x48x16-BF16"], "{glue}");
    }
    assert_eq!(keys(&format!("{LOGGED}{LOGGED}{BENCH}\n")), [KEY, KEY, GEMM]);
    assert_eq!(keys(&format!("{}{other}\n", &BENCH[..41])), ["TN-160x48x16-BF16"]);
}

#[test]
fn a_last_line_that_is_cut_anywhere_invents_no_problem() {
    let tf32 = LOGGED.replace("-M 1", "-M 0");
    for line in [
        &*tf32,
        &tf32[tf32.find("./").unwrap()..],
        BENCH,
        "- { function: matmul, M: 80, N: 48, K: 16, transA: T, call_count: 30 }",
        "GemmTunableOp_Half_TN,tn_200_100_20_ld_20_20_200",
    ] {
        let whole = keys(line);
        for end in 1..line.len() {
            let text = format!("{line}\n{}", &line[..end]);
            let found = keys(&text);
            assert!(found.iter().all(|key| *key == whole[0]), "{text}: {found:?}");
            assert!(found.len() == 2 || !remarks(&text).is_empty() || end < 2, "{text}");
        }
        assert_eq!(keys(&format!("{line}\n {line}")).len(), 2);
    }
}

#[test]
fn a_blas_log_keeps_its_counts_and_says_what_it_passes_over() {
    let text = "starting\n- { rocblas_function: rocblas_sgemm, M: 1, N: 2, K: 3, call_count: 40 }\n\
        gemm-NN-4x4x4-FP32\n- { rocblas_function: rocblas_sgemv, M: 1, N: 2 }\n\
        rocblas-bench -f gemm -m 0\nrocblas-bench -f gemm --novel 1\n\
        rocblas-bench -f gemm --atomics_not_allowed --flush_batch_count 4\nrocblas-bench -m 4 \\";
    let calls = load("log", text).unwrap().calls;
    let summary = calls.iter().map(|it| (it.count, it.problem.wants_determinism()));
    assert_eq!(summary.collect::<Vec<_>>(), [(40, false), (1, false), (1, true)]);
    let said = remarks(text);
    for cause in ["4: `rocblas_sgemv`", "5: a size is zero", "6: `--novel`", "8: the last command"]
    {
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn what_a_benchmark_prints_gives_each_problem_once() {
    let result = |number: u32| {
        format!(
            "[{number}]:transA,transB,m,n,k,a_type,hipblaslt-Gflops,us,median\n    \
             T,N,80,48,16,bf16_r,410.5,7.2,7\n    --Solution index: 5{number}\n"
        )
    };
    let preamble = "hipBLASLt version: 1200\nQuery device success\n-----\nDevice ID 0 : GPU\n\
        with 68.7 GB memory, max. SCLK 1700 MHz\nIs supported 2 / Total solutions: 2\n";
    let run = format!("{preamble}{}{}Winner: \n{}", result(0), result(1), result(0));
    assert_eq!(keys(&run), [GEMM]);
    assert_eq!(keys(&run.repeat(2)), [GEMM, GEMM]);
    assert_eq!(keys(&format!("{BENCH}\n{run}")), [GEMM]);
    assert!(!remarks(&run).contains("passed over"));
}

#[test]
fn a_bad_row_costs_a_table_only_that_row() {
    for (text, cause) in [
        ("M,N,K,transA\n1,2,3,N\n1,2\n", "line 3: 2 values, but the header has 4"),
        ("1,2,3\n1,2,3,4\n", "line 2: 4 values, but the first row has 3"),
    ] {
        assert_eq!(keys(text), ["NN-1x2x3-FP32"]);
        assert!(remarks(text).contains(cause), "{text}");
    }
}

#[test]
fn a_table_s_header_decides_its_separator() {
    let text = "name,M,N,K,layout,Remarks\nq;k\tv,4,8,16,NT,slow\n";
    assert_eq!(keys(text), ["NT-4x8x16-FP32"]);
    assert_eq!(keys("name;M;N;K;layout\nq,k;4,0;8;16;NT\n"), ["NT-4x8x16-FP32"]);
}

#[test]
fn a_table_that_cannot_be_read_names_the_cause() {
    assert!(error("M,N\n1,2\n").ends_with("or a header with M, N and K"));
    assert!(remarks("name,M,N,K\nq,1,2,3\nTotal,1,2,3\n").contains("line 3: it sums up"));
    for size in ["4,096", "4.096", "2,000", "4\u{a0}096", "1,048,576"] {
        let message = error(&format!("M,N,K\n8,8,\"{size}\"\n"));
        assert!(message.contains("has a separator between its digits"), "{message}");
    }
}

#[test]
fn mangled_input_gives_problems_or_a_located_error() {
    let mut random = fastrand::Rng::with_seed(2);
    let text = format!("{KEY} # é\n{LOGGED}{BENCH} é/{COMMAND}\ngemm-NT-4x5x6-FP16\nblur:r=2\n");
    for _ in 0..2000 {
        let mangled = crate::problem::samples::mangle(&mut random, &text);
        assert!(load("list", &mangled).err().is_none_or(|it| it.to_string().starts_with("list:")));
    }
}

#[test]
fn the_example_holds_resnet50_s_distinct_layers() {
    let keys = keys(include_str!("../../../examples/resnet50.txt"));
    assert_eq!(keys[0], "3-224-224-7x7-64-112-112-1-3x3-2x2-1x1-0-NCHW-FP32-F");
    assert_eq!((keys.len(), std::collections::BTreeSet::from_iter(&keys).len()), (23, 23));
}

#[test]
fn a_table_invents_no_size_from_a_rounded_number_or_a_cut_row() {
    let table = |rows: &str| format!("dtype,M,N,K\n{rows}");
    let refusal = error(&table("bf16,1.31E+05,32,64\n"));
    assert!(refusal.contains("`1.31E+05` may have been rounded"), "{refusal}");
    assert_eq!(keys(&table("bf16,1.31072E+05,32,64\n")), ["TN-32x131072x64-BF16"]);

    let cut = table("bf16,16,32,64\nbf16,16,32,6");
    assert_eq!(keys(&cut), ["TN-32x16x64-BF16"]);
    assert!(remarks(&cut).contains("line 3: it is cut short"), "{}", remarks(&cut));
    assert_eq!(keys(&format!("{cut}\n")).len(), 2);
    let unsure = table("bf16,16,32,64\nbf16,8,32,6");
    assert!(keys(&unsure).len() == 2 && remarks(&unsure).contains("may be cut short"));
}

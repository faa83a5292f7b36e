use std::path::PathBuf;

use fastrand::Rng;

use super::*;

fn keys(command: &str) -> Vec<String> {
    Problem::from_command(command).unwrap().iter().map(Problem::to_string).collect()
}

fn key(flags: &str) -> String {
    keys(&format!("MIOpenDriver conv -n 2 -F 1 {flags}")).concat()
}

fn assert_fails(result: Result<impl fmt::Debug>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "`{message}` does not say `{cause}`");
}

#[test]
fn a_bare_command_gives_the_defaults_in_three_directions() {
    assert_eq!(
        keys("MIOpenDriver conv"),
        [
            "3-32-32-3x3-32-30-30-100-0x0-1x1-1x1-0-NCHW-FP32-F",
            "32-30-30-3x3-3-32-32-100-0x0-1x1-1x1-0-NCHW-FP32-B",
            "32-30-30-3x3-3-32-32-100-0x0-1x1-1x1-0-NCHW-FP32-W",
        ]
    );
    assert_eq!(keys("MIOpenDriver conv -F 6"), keys("MIOpenDriver conv")[1..]);
}

#[test]
fn flags_shape_the_key() {
    for (flags, expected) in [
        ("-n 7 -g -1 -# 0 -t 1 -S -1 -b 1", "3-32-32-3x3-32-30-30-7-0x0-1x1-1x1-0-NCHW-FP32-F"),
        ("-c 8 -g 4 -y 1 -q 2 -u 2 -j 3", "8-32-32-1x3-32-16-30-2-0x2-2x1-1x3-0-NCHW-FP32-F_g4"),
        (
            "-_ 3 -! 9 -@ 2 -$ 1 -# 2 -^ 3 -I NDHWC",
            "3-9-32-32-2x3x3-32-4-30-30-2-1x0x0-2x1x1-3x1x1-0-NDHWC-NCDHW-NCDHW-FP32-F",
        ),
        ("-O NHWC -F 2", "32-30-30-3x3-3-32-32-2-0x0-1x1-1x1-0-NHWC-NCHW-NCHW-FP32-B"),
        ("-H 1 -W 2", "3-1-2-3x3-32-1-1-2-0x0-1x1-1x1-0-NCHW-FP32-F"),
        ("-z valid -p 4", "3-32-32-3x3-32-30-30-2-0x0-1x1-1x1-0-NCHW-FP32-F"),
        ("-z same -W 33 -u 2 -v 2", "3-32-33-3x3-32-15-17-2-0x1-2x2-1x1-0-NCHW-FP32-F"),
        ("-z same -l 2 -p 5", "3-32-32-3x3-32-38-30-2-5x0-1x1-2x1-0-NCHW-FP32-F"),
        ("-M 0", "3-32-32-3x3-32-30-30-2-0x0-1x1-1x1-0-NCHW-FP32-F_tf32"),
        ("-M 1 -N 1 -& 4 --use_hip_graph 1", "3-32-32-3x3-32-30-30-2-0x0-1x1-1x1-0-NCHW-FP32-F"),
        ("-I NHWC -O NHWC -y 1 -x 1", "3-32-32-1x1-32-32-32-2-0x0-1x1-1x1-0-NHWC-NHWC-NHWC-FP32-F"),
        ("-I NHWC -O NHWC", "3-32-32-3x3-32-30-30-2-0x0-1x1-1x1-0-NHWC-NCHW-NHWC-FP32-F"),
        ("-I NHWC -c 1", "1-32-32-3x3-32-30-30-2-0x0-1x1-1x1-0-NCHW-FP32-F"),
        ("-U fp8 -T bf8", "3-32-32-3x3-32-30-30-2-0x0-1x1-1x1-0-NCHW-FP32-F_ciFP8_coBF8"),
        ("-Z 1 -L 4 -f CHWN", "3-32-32-3x3-32-30-30-2-0x0-1x1-1x1-0-NCHWc-CHWNc-NCHWc-FP32-F"),
    ] {
        assert_eq!(key(flags), expected, "{flags}");
    }
    assert!(keys("MIOpenDriver convint8")[0].ends_with("-INT8INT8INT32-F"));
    assert!(keys("MIOpenDriver convbfp16")[0].ends_with("-BF16-F"));
}

#[test]
fn a_transposed_convolution_has_the_keys_of_the_ordinary_one() {
    let expected = [
        "4-5-5-3x3-6-10-11-2-1x0-2x2-1x1-0-NHWC-NCHW-NCHW-FP32-B_g2",
        "6-10-11-3x3-4-5-5-2-1x0-2x2-1x1-0-NCHW-NCHW-NHWC-FP32-F_g2",
        "4-5-5-3x3-6-10-11-2-1x0-2x2-1x1-0-NHWC-NCHW-NCHW-FP32-W_g2",
    ];
    let flags = "-m trans -n 2 -c 4 -k 6 -g 2 -H 5 -W 5 -u 2 -v 2 -p 1 -Y 1 -I NHWC -z valid";
    assert_eq!(keys(&format!("MIOpenDriver conv {flags}")), expected);

    let descriptor = ConvDescriptor::new(&[1, 0], &[2, 2], &[1, 1]).groups(2);
    let transposed = |x: &[u32]| Conv::transposed(x, &[4, 3, 3, 3], descriptor.clone(), &[1, 0]);
    let conv =
        transposed(&[2, 4, 5, 5]).unwrap().with_layouts(Layout::Nhwc, Layout::Nchw, Layout::Nchw);
    assert_eq!(Problem::try_from(conv).unwrap().key(), expected[0]);
    assert_fails(transposed(&[2, 3, 5, 5]), "2 groups do not divide the 3 input channels");
    assert_fails(transposed(&[2, 6, 5, 5]), "first size must be 6, not 4");
}

#[test]
fn a_command_is_found_inside_other_text() {
    for line in [
        "conv -n 2 -F 1",
        "[3] MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 2 -F 1\r",
        r#"{"message": "MIOpenDriver conv -n 2 -F 1\n", "level": 1}"#,
        "\x1b[32mMIOpenDriver conv -n 2 -F 1\x1b[0m",
        r#""C:\Program Files\MIOpenDriver.exe" conv -n 2 '-F' 1 > out.txt 2>&1"#,
    ] {
        assert_eq!(keys(line), [key("")], "{line}");
    }
}

#[test]
fn a_bad_command_names_its_cause() {
    for (flags, cause) in [
        ("--batch 4", "unknown flag `--batch`"),
        ("-n", "flag `-n` has no value"),
        ("-n -c 4", "flag `-n` has no value"),
        ("-n four", "--batchsize `four` is not a whole number"),
        ("-H 0", "--in_h is zero"),
        ("-u 0 -z same", "--conv_stride_h is zero"),
        ("-p -1", "--pad_h -1 is negative"),
        ("-c 99999999999", "--in_channels 99999999999 overflows"),
        ("-n 2000000000 -c 2000000000", "overflows"),
        ("-p 2000000000", "overflows"),
        ("-c 6 -g 4", "4 groups do not divide the 6 input channels"),
        ("-c 6 -g 3 -m trans", "3 groups do not divide the 32 output channels"),
        ("-m fft", "unknown mode `fft`"),
        ("-z full", "unknown pad mode `full`"),
        ("-M 2", "--math_type is 2"),
        ("-F 8", "--forw is 8"),
        ("-_ 1", "--spatial_dim is 1"),
        ("-I NDHWC", "unknown 2D layout `NDHWC`"),
        ("-U int8", "unknown cast type `int8`"),
        ("-Z 1 -L 3", "--vector_length"),
        ("> a; MIOpenDriver conv", "unknown flag `>`"),
    ] {
        assert_fails(Problem::from_command(&format!("MIOpenDriver conv {flags}")), cause);
    }
    assert_fails(Problem::from_command("MIOpenDriver pool -n 1"), "unknown operation `pool`");
    assert_fails(Problem::from_command("ls -l"), "not a MIOpenDriver command");
}

#[test]
fn random_problems_read_back_from_their_keys() {
    let mut random = Rng::with_seed(1);
    for _ in 0..2000 {
        let problem = samples::problem(&mut random);
        let read: Problem = problem.key().to_lowercase().parse().unwrap();
        assert_eq!(read, problem);
        let conv = |conv: &Conv| (conv.tensors, conv.descriptor.clone(), conv.direction);
        assert_eq!(read.as_conv().map(conv), problem.as_conv().map(conv));
        assert_eq!(read.as_gemm().map(Gemm::matrices), problem.as_gemm().map(Gemm::matrices));
    }
}

#[test]
fn mangled_text_is_refused_or_gives_a_sound_problem() {
    let mut random = Rng::with_seed(2);
    for _ in 0..10_000 {
        let key = samples::problem(&mut random).to_string();
        let command = "MIOpenDriver conv -m trans -n 1 -c 4 -g 2 -u 2 -l 2 -p 1 -Y 1 -H 9 -y 3";
        let text = samples::pick(&mut random, &[&key, &key, "blur:a=1,b=x%20y,c=1.5", command]);
        let text = samples::mangle(&mut random, text);
        for problem in Problem::from_command(&text).into_iter().flatten().chain(text.parse()) {
            assert_eq!(problem.key().parse().as_ref(), Ok(&problem), "{text}");
            assert!(problem.flops().is_none_or(|flops| flops > 0.0), "{text}");
        }
    }
}

#[test]
fn a_bad_key_names_its_cause() {
    let conv = "4-8-8-3x3-4-6-6-1-0x0-1x1-1x1-0-NCHW-FP32-F";
    for (key, cause) in [
        (conv.replace("3x3", "3"), "filter size `3` must have 2 parts"),
        (conv.replace("-8-8", "--8-8"), "negative"),
        (conv.replace("-8-8", "-0-8"), "height is zero"),
        (conv.replace("FP32", "FP33"), "unknown data type"),
        (format!("{conv}_g3"), "3 groups do not divide"),
        (format!("{conv}_g2_g4"), "`_g4` repeats"),
        ("gemm-NN-4x0x4-FP32".into(), "n is zero"),
        ("gemm-NN-4x4x4-FP32_lda3".into(), "leading dimension 3 of A"),
        ("gemm-NN-4x4x4-FP32_lda5_lda6".into(), "`_lda6` repeats"),
        ("gemm-NN-4x4x4-FP32_batch2_stridec15".into(), "overlap"),
        ("blur:r".into(), "name=value"),
    ] {
        assert_fails(key.parse::<Problem>(), cause);
    }
}

#[test]
fn tf32_is_keyed_for_fp32_and_determinism_never() {
    let descriptor = ConvDescriptor::new(&[1, 0], &[2, 1], &[1, 3]).groups(2);
    assert_eq!(descriptor.to_string(), "{1,0}, {2,1}, {1,3}, 2");
    let conv =
        Conv::new(&[1, 2, 8, 8], &[2, 1, 3, 3], descriptor.tf32(true).deterministic(true)).unwrap();
    let problem = Problem::try_from(conv.clone()).unwrap();
    assert_eq!(problem.key(), "2-8-8-3x3-2-4-2-1-1x0-2x1-1x3-0-NCHW-FP32-F_g2_tf32");
    assert!(problem.wants_determinism());
    assert_eq!(problem.key().replace("_tf32", "_cxTF32").parse().as_ref(), Ok(&problem));
    assert_eq!(problem.key().parse(), Ok(problem));
    assert!(Problem::try_from(conv.with_data_type(DataType::F16)).unwrap().key().ends_with("F_g2"));
}

#[test]
fn a_gemm_key_leaves_out_defaults() {
    let key = |gemm| Problem::try_from(gemm).unwrap().to_string();
    let gemm = Gemm::new(4, 5, 6);
    assert_eq!(
        key(gemm.clone().with_leading([4, 6, 4]).with_strides([9; 3])),
        "gemm-NN-4x5x6-FP32"
    );
    let gemm = gemm.with_transposes(true, false).with_batch(2).with_leading([7, 6, 4]);
    let gemm = gemm.with_strides([28, 0, 20]).with_scalars(3.0, 1.0).with_tf32(true);
    assert_eq!(key(gemm), "gemm-TN-4x5x6-FP32_batch2_lda7_strideb0_alphaX_beta1_tf32");
}

#[test]
fn a_host_key_is_sorted_and_escaped() {
    let problem =
        Problem::new("blur", [("width", Value::from(8)), ("edge", "a, b".into())]).unwrap();
    assert_eq!(problem.key(), "blur:edge=a%2C%20b,width=8");
    assert_eq!(problem.key().parse::<Problem>().unwrap().fields(), problem.fields());
    assert_fails(Problem::new("my op", [("a", 1)]), "not an identifier");
}

fn miopen_data() -> PathBuf {
    let beside = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared");
    std::env::var_os("FINDDB_TEST_SHARED").map_or_else(beside, PathBuf::from).join("data/miopen")
}

#[cfg(feature = "formats")]
#[test]
#[ignore = "needs ../shared"]
fn real_commands_give_the_keys_that_miopen_recorded() {
    let table = std::fs::read_to_string(miopen_data().join("command_keys.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), 884);
    for row in rows {
        assert_eq!(keys(row[0]), [row[1]], "{}", row[0]);
    }
    let lists = std::fs::read_dir(miopen_data().join("commands")).unwrap();
    let lists = lists.map(|entry| std::fs::File::open(entry.unwrap().path()).unwrap());
    let read = |list| crate::formats::workload::read("list", list, &Default::default());
    let counts = lists.map(|list| read(list).unwrap().calls.len());
    assert_eq!(counts.sum::<usize>(), 1021);
}

#[cfg(feature = "formats")]
#[test]
#[ignore = "needs ../shared"]
fn real_keys_print_back_as_written() {
    let (mut read, mut refused) = (0, Vec::new());
    for entry in std::fs::read_dir(miopen_data()).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if !name.contains("fdb.txt") && !name.contains("pdb.txt") {
            continue;
        }
        let mut lines =
            crate::formats::text::Lines::open(name, std::fs::File::open(&path).unwrap()).unwrap();
        while let Some(line) = lines.next_line().unwrap() {
            let (key, _) = line.text.split_once('=').unwrap();
            match key.parse::<Problem>() {
                Ok(problem) => assert_eq!(problem.key(), key),
                Err(error) => refused.push(format!("{name}: {key}: {error}")),
            }
            read += 1;
        }
    }
    assert!(read > 193_590);
    // These are 3D keys from before MIOpen put depth first.
    assert_eq!(refused.len(), 48, "{:#?}", &refused[..refused.len().min(60)]);
    assert!(refused.iter().all(|refusal| refusal.starts_with("gfx906_64")));
}

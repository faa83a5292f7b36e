use super::*;

pub(super) fn load(name: &str, text: &str) -> Result<Workload> {
    read(name, text.as_bytes(), &ProblemFactory::new())
}

/// Keys come without their `gemm-`.
#[track_caller]
pub(super) fn keys(text: &str) -> Vec<String> {
    let calls = load("file", text).unwrap().calls;
    calls.iter().map(|call| call.problem.key().trim_start_matches("gemm-").to_owned()).collect()
}

fn tensile(problem_type: &str, parameters: &str) -> String {
    format!(
        "GlobalParameters: {{DataInitTypeAlpha: 1, DataInitTypeBeta: 0}}\nBenchmarkProblems:\n\
         - - {{OperationType: GEMM, {problem_type}}}\n  - BenchmarkFinalParameters: [{parameters}]\n"
    )
}

fn sized(items: &str) -> String {
    tensile("TransposeB: 0, Batched: True", &format!("ProblemSizes: [{items}]"))
}

#[test]
fn one_gemm_has_one_key_in_every_format() {
    for text in [
        "hipblaslt-bench -m 200 -n 100 -k 20 --transA T -r bf16_r --stride_a 0 --bias_type f32_r",
        "- { function: matmul, M: 200, N: 100, K: 20, lda: 20, transA: T, a_type: bf16_r, \
         b_type: bf16_r, c_type: bf16_r, d_type: bf16_r, compute_type: c_f32_r, call_count: 3 }",
        "- function: matmul\n  M: 200\n  N: 100\n  K: 20\n  transA: T\n  precision: bf16_r",
        "[rank0] ./rocblas-bench -f gemm_ex -r bf16_r --transposeA T -m 200 -n 100 -k 20 \\\n \
         --lda 20 --ldb 20 --compute_type s | tee out",
        "- {rocblas_function: 'rocblas_gemm_ex', transA: 'T', M: 200, N: 100, K: 20, a_type: \"bf16_r\"}",
        "transA,transB,M,N,batch_count,K,alpha,beta,lda,ldb,ldc,input_type,output_type,compute_type,\
         solution_index\nT,N,200,100,1,20,1,0,20,20,200,bf16_r,bf16_r,f32_r,7",
        "Validator,PT_VERSION,2.9\nGemmTunableOp_BFloat16_TN,tn_200_100_20_ld_20_20_200,Default,0.1",
        "GemmTunableOp_BFloat16_TN,tn_200_100_20,BLAS_PARAMS: - { function: matmul, M: 200 }",
        "M,N,K,bias,dtype\n100, 200, 20,False,torch.bfloat16",
        "sep=;\n# exported\nLayers;;;;\n;m;n;k;DTYPE\n;100.0;2E+02;\" 20\";bf16",
        "M,N,K,Trans A,Type A\n200,100,20,T,bfloat16",
        "type=BFloat16\nhigh-precision-accumulate=True\ninit-alpha=One\ninit-beta=Zero\n\
         problem-identifier=Contraction_l_Alik_Bljk_Cijk_Dijk\nproblem-size=200,100,1,20",
        &tensile(
            "DataType: b, HighPrecisionAccumulate: True, TransposeA: 1, TransposeB: 0",
            "ProblemSizes: [Exact: [200, 100, 20]]",
        ),
    ] {
        assert_eq!(keys(text), ["TN-200x100x20-BF16"], "{text}");
    }
    for text in [
        "hipblaslt-bench -m 200 -n 100 -k 20 --transA T --bias_vector",
        "GemmAndBiasTunableOp_Half_TN,tn_200_100_20_ld_20_20_200",
        "M;N;K;bias;dtype;;\n100;200;20;TRUE;float16;;\n;;;;;;",
    ] {
        assert_eq!(keys(text), ["TN-200x100x20-FP16_biasFP16"], "{text}");
    }
}

#[test]
fn each_benchmark_has_its_own_defaults() {
    for (command, key) in [
        ("hipblaslt-bench -i 5", "NN-128x128x128-FP16"),
        ("hipblaslt-bench --batch_count 2 --stride_b 0 --lda 1", "NN-128x128x128-FP16_batch2"),
        (
            "hipblaslt-bench --batch_count 2 --stride_b 0 --any_stride",
            "NN-128x128x128-FP16_batch2_strideb0",
        ),
        (
            "hipblaslt-bench -r f32_r --compute_type xf32_r --alpha -1",
            "NN-128x128x128-FP32_alphaX_tf32",
        ),
        ("hipblaslt-bench --beta 1 --ldd 130", "NN-128x128x128-FP16_d_ldd130_beta1"),
        (
            "hipblaslt-bench --a_type f8_r --b_type bf8_r --scaleA 2 --scaleB s --amaxD --use_e \
             --activation_type gelu --scaleAlpha_vector",
            "NN-128x128x128-FP8_e_typebBF8_typecFP16_gelu_scaleavector_scaleb_scalealphaM_amaxFP32",
        ),
        (
            "hipblaslt-bench --grouped_gemm -m 4 -m 8 -n 2 -k 3 -k 5",
            "grouped+NN-4x2x3-FP16+NN-8x2x5-FP16",
        ),
        ("rocblas-bench -f gemm -m 64 --batch_count 9", "NN-64x128x128-FP32_lda128_ldc128"),
        ("rocblas-bench -f gemm -r h --ldd 999", "NN-128x128x128-FP16_accFP16"),
        (
            "rocblas-bench -f gemm_batched -r z --transposeA C --batch 2",
            "TN-128x128x128-CFP64_batch2_conja_pointers",
        ),
        (
            "rocblas-bench -f gemm_strided_batched -n 256 --batch 2",
            "NN-128x256x128-FP32_batch2_strideb16384",
        ),
        (
            "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_BFloat16_TN,tn_4_5_6_ld_6_6_4_rw_1_bias_None",
            "TN-4x5x6-FP8_typebBF8_typecBF16_scaleavector_scalebvector",
        ),
    ] {
        assert_eq!(keys(command), [key], "{command}");
    }
}

#[test]
fn block_scale_modes_have_keys_of_their_own() {
    for (mode, suffixes) in [
        (3, "mxa32E8"),
        (4, "mxa16E8"),
        (5, "mxa32FP8"),
        (6, "mxa16FP8"),
        (1001, "swizzlemxa_mxa32E8"),
    ] {
        let key = format!("NN-128x128x128-FP16_{suffixes}");
        assert_eq!(keys(&format!("hipblaslt-bench --scaleA {mode}")), [&*key]);
        assert_eq!(keys(&format!("gemm-{key}")), [key]);
    }
}

#[test]
fn bare_sizes_take_their_type_and_transposes_from_options_or_the_name() {
    let options = ProblemFactory::new().with("type", "Half").unwrap();
    for text in ["4, 5, 2, 6", "  - Exact: [4, 5, 2, 6] # one"] {
        let named = load("tn/bf16_nt.csv", text).unwrap();
        assert_eq!(
            (named.calls[0].problem.key(), named.remarks.len()),
            ("gemm-NT-4x5x6-BF16_batch2", 2)
        );
        let told = read("bf16.csv", text.as_bytes(), &options).unwrap();
        assert_eq!(
            (told.calls[0].problem.key(), told.remarks.len()),
            ("gemm-NN-4x5x6-FP16_batch2", 1)
        );
    }
}

#[test]
fn a_column_is_understood_or_refused_by_name() {
    assert_eq!(keys("M,N,K,transA\n1,2,3,T\n1,2,3,"), ["TN-1x2x3-FP32", "NN-1x2x3-FP32"]);
    for (columns, cells, key) in [
        ("transB,beta", "T,1", "NT-1x2x3-FP32_beta1"),
        ("Batch Size", "8", "TN-2x1x3-FP32_batch8"),
        ("layout,B", "nt,8", "NT-1x2x3-FP32_batch8"),
        ("a_t,b_t", "false,TRUE", "NT-1x2x3-FP32"),
        ("a_t,b_t,dtype,bias", "1.0,0.0,half,1.0", "TN-1x2x3-FP16_biasFP16"),
        ("dtype,activation,beta,us", "bf16,relu,0,9", "TN-2x1x3-BF16_relu"),
        ("input_type,output_type", "f16_r,f32_r", "TN-2x1x3-FP16_typecFP32"),
        ("a_type,b_type,Layer Name,Time (ms)", "bf16,bf16,qkv,0.5", "TN-2x1x3-BF16"),
    ] {
        assert_eq!(keys(&format!("M,N,K,{columns}\n1,2,3,{cells}")), [key], "{columns}");
    }
    for (columns, cells, cause) in [
        ("groups", "4", "`groups` is unknown"),
        ("transA,weight type name", "T,int4", "`weight type name` is unknown"),
        ("transA,scale_mode", "T,2", "`scale_mode` is unknown"),
        ("layout", "RCR", "layout is `RCR`"),
        ("lda", "9", "`lda` needs the columns transA"),
        ("B,Batch Size", "2,4", "`B` and `Batch Size` disagree"),
    ] {
        let message = load("file", &format!("M,N,K,{columns}\n1,2,3,{cells}")).unwrap_err();
        assert!(message.to_string().contains(cause), "{message}");
    }
}

#[test]
fn aiter_s_quantised_lists_take_their_types_from_the_name() {
    for (name, key) in [
        ("a8w8_untuned_gemm.csv", "INT8_typecBF16_scaleavector_scalebvector_alphatypeFP32"),
        ("a8w8_blockscale_untuned_gemm.csv", "FP8_typecBF16_mxa128FP32_mxb128FP32"),
        ("a8w8_blockscale_bpreshuffle.csv", "FP8_typecBF16_swizzlea_mxa128FP32_mxb128FP32"),
        ("a4w4_blockscale_untuned_gemm.csv", "FP4_typecBF16_mxa32E8_mxb32E8"),
        ("llama_float16.csv", "FP16"),
    ] {
        let calls = load(name, "M,N,K\n1,2,256").unwrap().calls;
        assert_eq!(calls[0].problem.key(), format!("gemm-TN-2x1x256-{key}"));
    }
    let message = load("w4a16.csv", "M,N,K\n1,2,256").unwrap_err().to_string();
    assert!(message.contains("says `w4a16`") && message.contains("--type"), "{message}");
}

#[test]
fn an_entry_of_a_tensile_file_that_gives_no_problem_costs_only_itself() {
    let odd = "Exact: {sizes: [8, 16, 4, 8], stridesC: [-1, 8, 64], stridesD: [-1, 8, 64]}";
    let text = sized(&format!("Exact: [4, 5, 1, 6], {odd}, Exact: [1], Exact: [7, 8, 1, 9]"))
        + "- - {OperationType: GEMM, DataType: q}\n";
    assert_eq!(keys(&text), ["NN-4x5x6-FP32", "NN-7x8x9-FP32"]);
    let remarks = itertools::join(load("file", &text).unwrap().remarks, "\n");
    for cause in ["line 4: expected [M", "overlap", "line 5: unknown data type `q`"] {
        assert!(remarks.contains(cause), "{remarks}");
    }
}

#[test]
fn yaml_is_read_as_tensile_reads_it() {
    let text = "Types: [&half {DataType: h}, &plain {DataType: s, TransposeB: 0}]#[one]\n\
        Note: 'a]#b'#two\nBenchmarkProblems:\n- - {<<: [*half, *plain], UseBeta: 0}#three\n  \
        - BenchmarkFinalParameters: [ProblemSizes: [Exact: [4, 5, 6],#four\n      ]]";
    assert_eq!(keys(text), ["NN-4x5x6-FP16_alphaX_accFP16"]);
}

#[test]
fn yaml_that_expands_past_the_limit_is_refused() {
    let keys = itertools::join((0..2000).map(|at| format!("k{at}: 1")), ",");
    let merges = format!("a: &a {{{keys}}}\nb:\n{}", "- <<: *a\n".repeat(600));
    let doubling = (1..40).map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}]\n", at - 1));
    let aliases = format!("a0: &a0 1\n{}", String::from_iter(doubling));
    let list = format!("a: [[\n{}", format!("{}\n", ",".repeat(100_000)).repeat(21));
    for text in [merges, aliases, list] {
        let message = load("file", &format!("GlobalParameters:\n{text}")).unwrap_err().to_string();
        assert!(message.contains("limit of 2000000 values"), "{message}");
    }
}

#[test]
fn a_replay_table_has_a_limit_on_its_parameters() {
    let read = |count: usize| {
        let names = String::from_iter((0..count).map(|at| format!("p{at},")));
        let text = format!("{names}time_ms\n{}1.5", "1,".repeat(count));
        replay_table::ReplayTable::read("table", text.as_bytes())
    };
    assert_eq!(read(256).unwrap().results().count(), 1);
    assert!(read(257).unwrap_err().to_string().contains("limit of 256 parameters"));
}

#[test]
fn ranges_come_first_and_their_first_index_varies_fastest() {
    let sizes = |items| keys(&sized(items)).join(" ").replace("NN-", "").replace("-FP32", "");
    assert_eq!(
        sizes("Exact: [9, 9, 1, 9], Range: [[2, 4], [1, 2, 4], [1], 0]"),
        "2x1x2 4x1x4 2x3x2 4x3x4 9x9x9"
    );
    assert_eq!(
        sizes("Range: [[128, 128, 128, 1408], [1], [1], 1]"),
        "128x1x1 256x1x1 512x1x1 896x1x1 1408x1x1"
    );
    assert_eq!(sizes("Range: [[3]]"), "3x3x3_batch3");
    assert_eq!(sizes("Exact: [4, 5, 1, 6, 7, 8, 9, 1]"), "4x5x6_lda9_ldc7");

    let mapped = sized("Exact: {sizes: [4, 5, 1, 6], stridesA: [1, 8], count: 7}");
    let [call] = &load("file", &mapped).unwrap().calls[..] else { panic!() };
    assert_eq!(call.problem.key(), "gemm-NN-4x5x6-FP32_lda8");
    assert_eq!((call.count, call.workspace_limit), (7, Some(128 << 20)));
}

#[test]
fn a_file_with_nothing_but_a_mistake_is_an_error_with_its_line() {
    let nested = format!("BenchmarkProblems: {}{}", "[".repeat(100), "]".repeat(100));
    for (text, cause) in [
        (&*sized("Range: [[1, 0, 9], [1], [1], [1]]"), "file:4: the step is zero"),
        (&sized("Range: [[0, 9], [1], [1], [1]]"), "file:4: the step is zero"),
        (&sized("Range: [[1, 2000000000], [1], [1], [1]]"), "limit of 250000 problems"),
        (&sized("Range: [[1, 9999], [1, 9999], [1], [1, 9999]]"), "limit of 250000 problems"),
        (&sized("Range: [[9, 1, 8], [1], [1], [1]]"), "starts above its end"),
        (&sized("Range: [[8], 128, [1], [1]]"), "a bare number copies that index"),
        (&sized("Exact: [4, 5, 6]"), "expected [M, N, batch, K]"),
        (&sized("Exact: {sizes: [4, 5, 1, 6], pad: 1}"), "Exact takes only"),
        (&tensile("DataType: q", ""), "file:3: unknown data type `q`"),
        (&tensile("SetConstStrideA: [[2, 0]]", ""), "file:3: SetConstStrideA changes"),
        ("BenchmarkProblems:\n- [", "file:"),
        (&nested, "nests more than 64 deep"),
        ("M,N,K\n1,2", "file:2: 2 values, but the header has 3"),
        ("M,N,K\n1,2,x", "file:2: k `x` is not a number"),
        ("M,N,K", "or GEMM found"),
        ("M,N,K\n#REF!,2,3", "file:2: m `#REF!` is not a number"),
        ("M;N;K\n;2;3", "file:2: m is missing"),
        ("M,N,K\n1,2,\"3,000\"", "file:2: k `3,000` has a separator"),
        ("1,0,3", "file:1: n is zero"),
        ("# a\nhipblaslt-bench -m -n 4", "file:2: m `true` is not a number"),
        ("./hipblaslt-bench --yaml sizes.yaml", "its problems are in `sizes.yaml`"),
        ("hipblaslt-bench --scaleA 7", "scalea is `7`"),
        ("- { function: matmul, M: 4, N: 4 }", "the size k is missing"),
        ("- {MinimumRequiredVersion: 4.33.0}\n- aldebaran", "a Tensile logic file"),
        ("---\nTests:\n- name: a\n  function: matmul", "a benchmark suite"),
        ("problem-size=1,2,3\nuse-bias=7", "file:2: use-bias: 7 is more than 3"),
    ] {
        let message = load("file", text).unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn mangled_input_gives_problems_or_a_located_error() {
    let mut random = fastrand::Rng::with_seed(3);
    for text in [
        &*sized("Range: [[2, 4], 0, [1], [3]], Exact: {sizes: [4, 5, 1, 6], stridesC: [0]}"),
        "hipblaslt-bench -m 4 --grouped_gemm --ldd 9\n- { function: matmul, M: 4, transA: T }",
        "M,N,K,dtype\n1,2,3,bf16",
        "problem-size=4,5,2,6\na-strides=1,9,0\nuse-bias=3\nstreamk-hybrid-mode=2",
    ] {
        for _ in 0..500 {
            let mangled = crate::problem::samples::mangle(&mut random, text);
            let error = load("file", &mangled).err();
            assert!(error.is_none_or(|it| it.to_string().starts_with("file:")), "{mangled}");
        }
    }
}

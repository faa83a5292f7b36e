//! AITER's tuned tables.

use serde_json::json;

use super::{admin, read, refusal, with_samples, words};
use crate::support::{Sandbox, shared};

const TABLE: &str = "bf16_tuned_gemm.csv";

#[test]
fn a_winner_answers_for_the_gemm_of_the_untuned_list() {
    let sandbox = with_samples();
    let header = "gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName";
    sandbox.write(
        "a8w8_blockscale_tuned_gemm.csv",
        format!("{header}\ngfx942,304,1,2,256,ck,8,2,4,k\n"),
    );
    admin(&sandbox, &format!("import {TABLE} a8w8_blockscale_tuned_gemm.csv"));
    for (name, list, solver, time_ms) in [
        ("untuned.csv", "M,N,K,bias,dtype\n48,768,256,True,torch.bfloat16", "AITER_asm", 0.00925),
        ("a8w8_blockscale_untuned_gemm.csv", "M,N,K\n1,2,256", "AITER_ck", 0.004),
    ] {
        sandbox.write(name, list);
        let answer =
            &sandbox.json(&words(&format!("find {name} --device gfx942130 --mode fast")))[0];
        assert_eq!((&answer["solver"], &answer["time_ms"]), (&solver.into(), &time_ms.into()));
    }
    let exported = admin(&sandbox, "export --format aiter -o out/");
    assert_eq!(exported["more_files"][0], format!("out/{TABLE}"));
    assert_eq!(read(&sandbox, &format!("out/{TABLE}")), read(&sandbox, TABLE));
    assert!(refusal(&sandbox, "export --format aiter -o x.csv").contains("give -o a folder"));

    std::fs::rename(sandbox.path("a8w8_blockscale_tuned_gemm.csv"), sandbox.path("x.csv")).unwrap();
    assert!(refusal(&sandbox, "import x.csv").contains("no column gives the type"));
}

#[test]
fn a_table_that_pandas_or_a_spreadsheet_has_rearranged_gives_the_same_row() {
    let gemm = ["cu_num,M,N,K,dtype,solidx,splitK,us", "304,1,2,3,torch.bfloat16,411,2,6.5"];
    let moe = ["cu_num,token,model_dim,expert,block_m,ksplit,us", "304,16,512,8,32,2,6.5"];
    for ([header, row], config) in [(gemm, "solidx=411,splitK=2"), (moe, "block_m=32,ksplit=2")] {
        let listed = |header: &str, row: &str| {
            let sandbox = Sandbox::new();
            sandbox.write("x.csv", format!("{header}\n{row}\n"));
            admin(&sandbox, "import x.csv");
            let it = admin(&sandbox, "list");
            ["problem", "device", "config", "time_ms"].map(|field| it[field].clone())
        };
        let reversed = |line: &str| Vec::from_iter(line.rsplit(',')).join(",");
        let expected = listed(header, row);
        assert_eq!(expected[1..3], ["gfx942130", config]);
        assert_eq!(listed(&reversed(header), &reversed(row)), expected);
        assert_eq!(listed(&header.replace('_', " ").replace("tK", "t K"), row), expected);
        assert_eq!(listed(header, &row.replace("4,", "4.0,").replace("2,", "2.0,")), expected);
    }
}

#[test]
fn merged_tables_keep_the_fastest_row_and_all_columns() {
    let sandbox = Sandbox::new();
    let key = "1,2,3,torch.bfloat16";
    sandbox
        .write("old.csv", format!("cu_num,M,N,K,dtype,solidx,us\n304,{key},5,7\n80,{key},6,9\n"));
    let header = "gfx,cu_num,M,N,K,dtype,solidx,splitK,us";
    sandbox.write("new.csv", format!("{header}\ngfx942,304,{key},8,2,6\n"));
    admin(&sandbox, "import old.csv new.csv");
    assert_eq!(admin(&sandbox, "export --format aiter -o x.csv")["left_out"], 1);
    let written = read(&sandbox, "x.csv");
    let mut lines: Vec<_> = written.lines().collect();
    lines[1..].sort_unstable();
    assert_eq!(
        lines,
        [header, &format!("gfx942,304,{key},8,2,6"), &format!("gfx942,80,{key},6,0,9")]
    );
}

#[test]
fn a_fused_moe_table_comes_back() {
    let sandbox = Sandbox::new();
    let table = "cu_num,token,model_dim,expert,act_type,block_m,kernelName1,us,_tag\n\
        256,16,512,8,ActivationType.Silu,32,one,40.5,\n\
        256,16,512,8,ActivationType.Silu,64,two,50.5,fallback\n";
    sandbox.write("in.csv", table.replace("40.5,", "40.5"));
    assert_eq!(admin(&sandbox, "import in.csv")["devices"][0], "gfx950100");
    let key = "aiter_moe:act_type=ActivationType.Silu,expert=8,model_dim=512,token=16";
    assert_eq!(admin(&sandbox, "list")["problem"], key);
    admin(&sandbox, "export --format aiter -o out/");
    assert_eq!(read(&sandbox, "out/tuned_fmoe.csv"), table);

    let keys = sandbox.run(&words("problems out/tuned_fmoe.csv")).expect(0).stdout;
    assert_eq!(keys, format!("{key}\n{key}\n"));
    let rows = ["q,16,512,8,,3", "v,16,512,8,2,1", "x,about 16,512,8,,1"];
    let rows = rows.map(|row| format!("{row},ActivationType.Silu\n")).concat();
    sandbox.write("list.csv", format!("Name,Token,Model Dim,expert,shards,count,act_type\n{rows}"));
    let ended = sandbox.run(&words("db-admin coverage list.csv --device MI355X --json")).expect(1);
    let [first, second] = &ended.lines()[..] else { panic!("{}", ended.stdout) };
    assert_eq!(
        [&first["problem"], &first["covered"], &first["calls"]],
        [&json!(key), &json!(true), &json!(3)]
    );
    assert_eq!(second["problem"], key.replace("token", "shards=2,token"));
    assert!(ended.stderr.contains("line 4: Token `about 16`"), "{}", ended.stderr);
}

#[test]
#[ignore = "needs ../shared"]
fn a_real_table_comes_back_as_it_was() {
    let (sandbox, path) = (Sandbox::new(), shared("data/gemm/shapes/llama70B_bf16_tuned_gemm.csv"));
    sandbox.json(&["db-admin".as_ref(), "import".as_ref(), path.as_os_str()]);
    admin(&sandbox, "export --format aiter -o x.csv");
    assert_eq!(read(&sandbox, "x.csv"), std::fs::read_to_string(path).unwrap());
}

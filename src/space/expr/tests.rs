use std::io::{Seek, Write};
use std::process::Command;

use fastrand::Rng;

use super::*;

fn lookup(name: &str) -> Option<Object> {
    match name {
        "a" => Some(7.into()),
        "b" => Some((-2).into()),
        "word" => Some("half".into()),
        "sizes" => Some(Object::list([64, 32])),
        _ => None,
    }
}

fn value(text: &str) -> Result<Value> {
    Expr::parse(text)?.value(&lookup)
}

#[test]
fn operators_mean_what_they_do_in_python() {
    let cases: [(&str, Value); 20] = [
        ("a / b", (-3.5).into()),
        ("a // b", (-4).into()),
        ("a % b", (-1).into()),
        ("8 % (a / 2)", 1.0.into()),
        ("1 // 0.1", 9.0.into()),
        ("-2 ** 2 ** 3", (-256).into()),
        ("2 ** b", 0.25.into()),
        ("1 + 2 * 3 << 1 | 1", 15.into()),
        ("a - 2 - 1", 4.into()),
        ("3 > 2 > 1", true.into()),
        ("1 < a < 5", false.into()),
        ("0 and 1 / 0 or a", 7.into()),
        ("not a == 3", true.into()),
        ("a not in (1, 7.0)", false.into()),
        ("word in ['half', \"float\"] and 'al' in word", true.into()),
        ("1 / 0 if b > 0 else abs(b)", 2.into()),
        ("min(a, 9) + max(sizes) + sizes[-1]", 103.into()),
        ("math.ceil(a / 2) + True", 5.into()),
        ("2 ** 53 + 1 > 2.0 ** 53", true.into()),
        ("0x10 + 1_000 + 1e-1", 1016.1.into()),
    ];
    for (text, expected) in cases {
        assert_eq!(value(text), Ok(expected), "{text}");
    }
}

#[test]
fn lists_are_built() {
    let cases: [(&str, &[i64]); 4] = [
        ("[1, 2] + list(range(32, 96+1, 32))", &[1, 2, 32, 64, 96]),
        ("[2**i for i in range(0, 4)]", &[1, 2, 4, 8]),
        ("[a * b for a in range(a) if a % 3 == 0]", &[0, -6, -12]),
        ("range(5, 0, -2)", &[5, 3, 1]),
    ];
    for (text, expected) in cases {
        let expected = expected.iter().copied().map(Value::from).collect();
        assert_eq!(Expr::parse(text).unwrap().list(&lookup), Ok(expected), "{text}");
    }
}

#[test]
fn a_size_must_be_whole() {
    let int = |text| Expr::parse(text).unwrap().int(&lookup);
    assert_eq!(int("8 / 2"), Ok(4));
    assert!(int("a / 2").unwrap_err().to_string().starts_with("3.5 is not a whole number"));
}

#[test]
fn errors_point_at_the_cause() {
    for (text, start) in [
        ("a + c", "unknown name `c` at column 5 of `a + c`"),
        ("1 + a // (b + 2)", "division by zero at column 7"),
        ("2 ** 63", "overflow of 64 bits at column 3"),
        ("1 << 63", "overflow of 64 bits at column 3"),
        ("word * 2", "text where a number is needed at column 6"),
        ("word < 2", "'half' and 2 cannot be ordered at column 6"),
        ("(a + 1", "expected `)` but found the end at column 7"),
        ("a b", "expected an operator but found `b` at column 3"),
        ("", "expected a value but found the end"),
        ("a && b", "write `and` for `&&` at column 3"),
        ("a = 1", "write `==` to compare"),
        ("'é' + é", "unexpected `é` at column 7"),
        ("'open", "the string is not closed"),
        ("12x", "`12x` is not a number"),
        ("sqrt(a)", "unknown function `sqrt`"),
        ("abs()", "`abs` cannot take 0 values"),
        ("sizes[2]", "index 2 is outside a list of 2"),
        ("len(range(10 ** 12))", "lists go past the limit"),
        ("len([range(2000) for i in range(2000)])", "lists go past the limit"),
    ] {
        let message = value(text).unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn limits_hold_on_both_sides() {
    for (open, close) in [("(", ")"), ("abs(", ")"), ("+", ""), ("1 ** ", ""), ("0 if 0 else ", "")]
    {
        let nest = |depth| value(&format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        assert_eq!(nest(MAX_NESTING), Ok(1.into()), "{open}");
        assert!(nest(MAX_NESTING + 1).unwrap_err().to_string().contains("limit of 32 levels"));
    }
    let longest = format!("10{}", "+1".repeat(MAX_LENGTH / 2 - 1));
    assert_eq!(value(&longest), Ok(8201.into()));
    assert!(value(&format!("{longest} ")).unwrap_err().to_string().contains("limit of 16384"));
}

fn pick<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(words.split(',').collect::<Vec<_>>()).unwrap()
}

#[test]
fn no_text_panics() {
    let pieces =
        "(,),[,],a,sizes,word,1,0,.,e,-,**,//,%,<<, for , in , if , else ,not ,max,range,',\\,é";
    let mut rng = Rng::with_seed(1);
    let mut text = || (0..rng.u32(..9)).map(|_| pick(&mut rng, pieces)).collect::<String>();
    let valid = (0..50_000).filter(|_| value(&text()).is_ok()).count();
    assert!(valid > 500, "{valid}");
}

/// Returns an expression with few brackets, so that it tests precedence.
fn random_expression(rng: &mut Rng, depth: u32) -> String {
    let atom = pick(rng, "a,b,0,1,2,3,5,12,0.5,2.5,0.1,True,False,sizes[1],4611686018427387904");
    if depth == 0 {
        return atom.into();
    }
    let [x, y, z] = [(); 3].map(|()| {
        let depth = rng.u32(..depth);
        random_expression(rng, depth)
    });
    match rng.u32(..16) {
        0..=5 => format!("{x} {} {y}", pick(rng, "+,-,*,/,//,%,//,%")),
        6 => format!("({x} {} {})", pick(rng, "**,<<,>>,&,|,^"), pick(rng, "b,0,1,2,a,True")),
        7 => format!("{x} {} {y}", pick(rng, "&,|,^,>>")),
        8 | 9 => format!("{x} {} {y}", pick(rng, "<,<=,>,>=,==,!=")),
        10 => format!("{x} {} {y}", pick(rng, "and,or,and not")),
        11 => format!("{}({x})", pick(rng, ",-,~,+,abs,int,ceil,floor")),
        12 => format!("{}({x}, {y})", pick(rng, "min,max")),
        13 => format!("({x} {} [{y}, {z}])", pick(rng, "in,not in")),
        14 => format!("({x} if ({y}) else {z})"),
        _ => format!("(word {} '{}')", pick(rng, "==,<,!=,in"), pick(rng, "half,halfway,a,")),
    }
}

/// Prints each line's value, or `error`.
const ORACLE: &str = "
import sys
from math import ceil, floor
a, b, word, sizes = 7, -2, 'half', [64, 32]
for line in sys.stdin:
    try:
        print(str(eval(line)).lower())
    except Exception:
        print('error')
";

#[test]
#[ignore = "needs python3"]
fn random_expressions_agree_with_cpython() {
    let mut rng = Rng::with_seed(2);
    let texts: Vec<String> = (0..20_000).map(|_| random_expression(&mut rng, 4)).collect();
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(texts.join("\n").as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = Command::new("python3").args(["-c", ORACLE]).stdin(input).output().unwrap();
    let answers = String::from_utf8(output.stdout).unwrap();
    assert_eq!(answers.lines().count(), texts.len());
    let mut agreed = 0;
    for (text, answer) in texts.iter().zip(answers.lines()) {
        match value(text) {
            Ok(ours) => {
                assert_eq!(Some(ours), Value::decode(answer), "{text}");
                agreed += 1;
            }
            // Python's whole numbers have no limit.
            Err(error) if error.to_string().starts_with("overflow") => {
                assert!(text.contains("4611686018427387904") || text.contains("**"), "{text}");
            }
            Err(error) => assert_eq!(answer, "error", "{error}"),
        }
    }
    assert!(agreed > texts.len() / 2, "{agreed}");
}

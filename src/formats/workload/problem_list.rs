//! Lists of problems: keys and driver commands, one a line, or a log that holds commands.

use std::collections::BTreeSet;

use itertools::join;

use crate::error::{Result, require};
use crate::formats::text::Lines;
use crate::problem::command::Command;
use crate::problem::excerpt;
use crate::space::is_identifier;
use crate::{Error, Problem};

/// The line by which a list says that it is empty on purpose.
pub(crate) const EMPTY_LIST: &str = "# no problems";

#[cfg(test)]
pub(crate) fn read(name: &str, input: impl std::io::Read) -> Result<Vec<Problem>> {
    read_mixed(name, Lines::open(name, input)?, |_, _| Ok(None))
}

/// The problems in order, repeats included. Errors read `name:line: cause`.
///
/// `foreign` sees each line first. If it takes one, it says whether that shows a log.
pub(crate) fn read_mixed(
    name: &str,
    mut lines: Lines<'_>,
    mut foreign: impl FnMut(&str, &mut Vec<Problem>) -> Result<Option<bool>>,
) -> Result<Vec<Problem>> {
    let (mut is_foreign_log, mut strays) = (false, 0_u64);
    let mut problems = Vec::new();
    let mut other_operations = BTreeSet::new();
    // Other text is a mistake in a list but not in a log, and any line may show this to be a log.
    let (mut first_stray, mut is_log): (Option<Error>, _) = (None, false);
    let mut may_be_empty = false;
    while let Some(line) = lines.next_line()? {
        let text = line.text.trim();
        may_be_empty |= text == EMPTY_LIST;
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        if let Some(shows_log) = foreign(text, &mut problems).map_err(|cause| line.error(cause))? {
            is_foreign_log |= shows_log;
        } else if let Some(command) = Command::find(text) {
            is_log |= command.is_embedded;
            if command.is_other_operation() {
                other_operations.insert(excerpt(command.operation));
            } else {
                problems.extend(command.problems().map_err(|cause| line.error(cause))?);
            }
        } else if let Some(key) = intended_key(text) {
            problems.push(key.parse().map_err(|cause| line.error(cause))?);
        } else {
            is_log |= ["MIOpen(", "MIOpen:", "MIOpen "].iter().any(|mark| text.contains(mark));
            strays += 1;
            first_stray.get_or_insert_with(|| {
                line.error(format!(
                    "`{}` is not a problem key or a MIOpenDriver command",
                    excerpt(text)
                ))
            });
        }
    }
    if let Some(error) = first_stray.filter(|_| !is_log) {
        require!(is_foreign_log, "{error}");
        log::warn!("{name}: lines with no call in them: {strays}, of which the first is {error}");
    }
    if !other_operations.is_empty() {
        log::warn!(
            "{name}: passed over commands that are not convolutions: {}",
            join(other_operations, ", ")
        );
    }
    require!(
        may_be_empty || !problems.is_empty(),
        "{name}: no problem key, MIOpenDriver convolution or GEMM found"
    );
    Ok(problems)
}

/// Returns the line without its comment if it looks like a key of any kind, even a mistyped one.
fn intended_key(line: &str) -> Option<&str> {
    let comment =
        line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
    let key = comment.map_or(line, |(at, _)| line[..at].trim_end());
    let word = key.split_whitespace().next()?;

    let is_sizes = |field: &str| {
        field.contains(['x', 'X'])
            && field.split(['x', 'X']).all(|size| size.parse::<u64>().is_ok())
    };
    let is_name = |field: &str| field.chars().all(|c| c.is_ascii_alphanumeric());
    let starts_plainly = word.split_once('-').is_some_and(|(first, _)| is_name(first));
    let has_sizes = key.split('-').any(is_sizes);
    let is_conv = starts_plainly && has_sizes && key.matches('-').count() >= 3;
    let is_gemm = word.to_ascii_lowercase().starts_with("gemm-");
    let first_field = key
        .split_once(':')
        .and_then(|(primitive, fields)| Some([primitive, fields.split_once('=')?.0]));
    let is_host =
        word == key && first_field.is_some_and(|names| names.into_iter().all(is_identifier));
    (is_conv || is_gemm || is_host).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "3-32-32-3x3-32-30-30-1-0x0-1x1-1x1-0-NCHW-FP32-F";
    const COMMAND: &str = "./bin/MIOpenDriver conv -n 1 -F 1";
    const LOGGED: &str =
        "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1 -F 1";

    fn keys(text: &str) -> Result<Vec<String>, String> {
        let problems = read("list", text.as_bytes()).map_err(|error| error.to_string())?;
        Ok(problems.iter().map(Problem::to_string).collect())
    }

    #[test]
    fn a_list_keeps_order_and_repeats() {
        let text =
            format!("# title\n\n {KEY} # one\r\ngemm-NT-4x5x6-FP16\n{COMMAND} # two\nblur:r=2");
        assert_eq!(keys(&text).unwrap(), [KEY, "gemm-NT-4x5x6-FP16", KEY, "blur:r=2"]);
    }

    #[test]
    fn a_log_s_other_lines_are_passed_over() {
        let text = format!(
            "2026-01-02-03-04-05 start\nEpoch:\nINFO:root:loss=0.5\ntrain.py --model conv -n 4\n\
             Running MIOpenDriver now\n{LOGGED}\nMIOpen(HIP): Info [Find] {KEY}\n\
             MIOpen(HIP): Command [Log] ./bin/MIOpenDriver bnormfp16 -n 8\n{COMMAND}\n1x1 done"
        );
        assert_eq!(keys(&text).unwrap(), [KEY, KEY]);
    }

    #[test]
    fn a_mistyped_line_is_named_in_lists_and_logs() {
        for first in [KEY, COMMAND, LOGGED] {
            for (line, cause) in [
                (&*KEY.replace("-F", ""), "fields"),
                (&KEY.replace("3-32-32", "e-32-32"), "not a problem key"),
                (&KEY.replace("-NCHW", " NCHW"), "fields"),
                ("gemm-NN-4x4-FP32", "MxNxK"),
                ("gem-NN-4x4x4-FP32", "not a problem key"),
                ("blur:r=1,r=2", "repeated"),
                ("MIOpenDrivr conv -n 1", "expected MIOpenDriver"),
                ("MIOpenDriver cnov -n 1", "unknown operation `cnov`"),
                ("log: MIOpenDriver convfp17 -n 1", "unknown operation `convfp17`"),
                ("conv --bogus 1", "unknown flag `--bogus`"),
                ("log: MIOpenDriver conv -n 0", "--batchsize is zero"),
            ] {
                let message = keys(&format!("{first}\n\n{line}\n{first}")).unwrap_err();
                assert!(message.starts_with("list:3: ") && message.contains(cause), "{message}");
            }
        }
    }

    #[test]
    fn stray_text_in_a_list_is_an_error() {
        let message = keys(&format!("{COMMAND}\nhello\n{KEY}")).unwrap_err();
        assert_eq!(message, "list:2: `hello` is not a problem key or a MIOpenDriver command");
    }

    #[test]
    fn input_without_a_problem_is_an_error() {
        for text in ["", "# nothing\n", "MIOpen(HIP): Info", "MIOpenDriver pool -n 1"] {
            assert!(keys(text).unwrap_err().starts_with("list: no problem key"), "{text}");
        }
    }

    #[test]
    fn mangled_input_gives_problems_or_a_located_error() {
        let mut random = fastrand::Rng::with_seed(2);
        let text = format!("{KEY} # é\n{LOGGED}\ngemm-NT-4x5x6-FP16_batch2\nblur:r=2\n");
        for _ in 0..3000 {
            let mangled = crate::problem::samples::mangle(&mut random, &text);
            assert!(keys(&mangled).err().is_none_or(|message| message.starts_with("list:")));
        }
    }

    #[test]
    fn the_example_holds_resnet50_s_distinct_layers() {
        let keys = keys(include_str!("../../../examples/resnet50.txt")).unwrap();
        assert_eq!(keys[0], "3-224-224-7x7-64-112-112-1-3x3-2x2-1x1-0-NCHW-FP32-F");
        assert_eq!((keys.len(), BTreeSet::from_iter(&keys).len()), (23, 23));
    }
}

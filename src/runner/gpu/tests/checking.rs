//! Wrong kernels are caught, and right ones pass.

use super::*;
use crate::FailureKind;

fn each_flaw_is_named_and_spoils_nothing(runner: &GpuRunner) {
    let cases = [
        (Flaw::WritesHalf, "element 500 of buffer 1 is NaN, the reference has "),
        (Flaw::SlightlyOff, "element 7 of buffer 1 is "),
        (Flaw::WritesAfter, "it wrote element 1000 of buffer 1, which has 1000"),
        (Flaw::WritesBefore, "it wrote element -2 of buffer 1, which has 1000"),
        (Flaw::WritesInput, "it changed element 7 of buffer 0, which is an input"),
        (Flaw::ReadsAfter, "element 7 of buffer 1 is NaN"),
        (Flaw::WritesAfterWorkspace, "it wrote byte 100 of the workspace, which has 100"),
        (Flaw::ReadsFreshWorkspace, "element 7 of buffer 1 is NaN"),
        (Flaw::CopiesGuard, "it wrote element 1001 of buffer 1"),
    ];
    let solvers: Vec<_> = cases.iter().flat_map(|case| [case.0, Flaw::None].map(solver)).collect();
    for ((flaw, message), results) in
        cases.iter().zip(check_with(runner, harness(), &solvers).chunks(2))
    {
        let failure = results[0].as_ref().expect_err(message);
        assert_eq!(failure.kind, FailureKind::Wrong, "{flaw:?}: {failure}");
        assert!(failure.message.starts_with(message), "{flaw:?}: {failure}");
        assert_eq!(results[1], Ok(()), "after {flaw:?}");
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn flaws_are_caught() {
    on_both_vendors(|runner, _| each_flaw_is_named_and_spoils_nothing(runner));
}

#[test]
#[ignore = "needs a GPU"]
fn flaws_are_caught_needs_gpu() {
    each_flaw_is_named_and_spoils_nothing(&real_runner());
}

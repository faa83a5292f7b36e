//! Runs a winner on the caller's buffers.

use std::ffi::c_void;

use finddb::{CpuBuffers, Plan, Result, Role};

use crate::answer::finddb_answer;
use crate::boundary::{array, create, destroy, given, invalid};
use crate::db::finddb_db;
use crate::problem::finddb_problem;
use crate::status::{finddb_status, guard};

/// A compiled winner. It must outlive its launches, and any graph that has captured them.
pub struct finddb_plan {
    plan: Plan<'static>,
    is_gpu: bool,
}

/// Memory on the handle's device. On a GPU it must be aligned to 16 bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct finddb_buffer {
    pub data: *mut c_void,
    pub bytes: usize,
}

/// Compiles an answer whose solver is the handle's, and is built in or came as source or a spec.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_plan_create(
    db: Option<&finddb_db>,
    problem: Option<&finddb_problem>,
    answer: Option<&finddb_answer>,
    out: *mut *mut finddb_plan,
) -> finddb_status {
    let make = || {
        let db = &given(db, "db")?.0;
        let plan =
            db.plan(&given(problem, "problem")?.problem, &given(answer, "answer")?.answer)?;
        Ok(finddb_plan { plan, is_gpu: db.device().is_gpu() })
    };
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, make) }
}

/// Returns the size of the buffer at `index`, from 0. The size is 0 after the last, and for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_plan_buffer_bytes(plan: Option<&finddb_plan>, index: usize) -> u64 {
    plan.and_then(|it| it.plan.buffers().get(index)).map_or(0, |buffer| buffer.bytes())
}

/// Runs the plan. On a GPU, it enqueues the kernels on `stream` (a hipStream_t, a CUstream or NULL)
/// and does not wait. On the CPU, it returns when the work is done. The workspace needs
/// finddb_answer_workspace bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_plan_run(
    plan: Option<&finddb_plan>,
    buffers: *const finddb_buffer,
    count: usize,
    workspace: finddb_buffer,
    stream: *mut c_void,
) -> finddb_status {
    guard(|| {
        let finddb_plan { plan, is_gpu } = given(plan, "plan")?;
        // SAFETY: the caller's pointers are as the header asks.
        let spans = checked_spans(plan, unsafe { array(buffers, count, "buffers") }?, workspace)?;
        if *is_gpu {
            let pointers: Vec<_> = spans[..count].iter().map(|(span, _)| span.data).collect();
            // SAFETY: the sizes were checked, and the caller vouches for the pointers and stream.
            return unsafe { plan.launch(&pointers, workspace.data, stream) };
        }
        let mut lent = CpuBuffers::new();
        for (at, &(finddb_buffer { data, bytes }, is_written)) in spans.iter().enumerate() {
            // SAFETY: each buffer has its stated size, and none that is written overlaps another.
            unsafe {
                match (bytes, is_written) {
                    (0, _) => {}
                    (_, false) => lent.inputs.push(std::slice::from_raw_parts(data.cast(), bytes)),
                    _ => {
                        let output = std::slice::from_raw_parts_mut(data.cast(), bytes);
                        if at == count {
                            lent.workspace = output
                        } else {
                            lent.outputs.push(output)
                        }
                    }
                }
            }
        }
        plan.run(lent)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_plan_destroy(plan: Option<Box<finddb_plan>>) {
    destroy(plan);
}

/// Checks the buffers' sizes and overlaps. Returns the part of each buffer that the plan uses, and
/// whether the plan writes to it. The workspace comes last.
fn checked_spans(
    plan: &Plan<'_>,
    buffers: &[finddb_buffer],
    workspace: finddb_buffer,
) -> Result<Vec<(finddb_buffer, bool)>> {
    let count = plan.buffers().len();
    if buffers.len() != count {
        return Err(invalid(format!("the plan takes {count} buffers, not {}", buffers.len())));
    }
    let name = |at| if at == count { "the workspace".to_owned() } else { format!("buffer {at}") };
    let needs = plan.buffers().iter().map(|it| (it.bytes(), it.role != Role::Input));
    let needs = needs.chain([(plan.workspace(), true)]);
    let mut spans: Vec<(finddb_buffer, bool)> = Vec::with_capacity(count + 1);
    for (at, (given, (need, is_written))) in
        buffers.iter().chain([&workspace]).zip(needs).enumerate()
    {
        let has = if given.data.is_null() { 0 } else { given.bytes };
        if (has as u64) < need {
            return Err(invalid(format!("{} has {has} bytes, and needs {need}", name(at))));
        }
        let span = finddb_buffer { data: given.data, bytes: need as usize };
        let clashes = |(other, written): &_| (is_written || *written) && span.overlaps(other);
        if let Some(other) = spans.iter().position(clashes) {
            return Err(invalid(format!("{} overlaps {}", name(at), name(other))));
        }
        spans.push((span, is_written));
    }
    Ok(spans)
}

impl finddb_buffer {
    fn overlaps(&self, other: &Self) -> bool {
        let end = |it: &Self| it.data.addr().saturating_add(it.bytes);
        self.data.addr().max(other.data.addr()) < end(self).min(end(other))
    }
}

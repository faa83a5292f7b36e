//! Runs a winner on the caller's buffers.

use std::ffi::c_void;

use finddb::Plan;

use crate::answer::finddb_answer;
use crate::boundary::{array, create, destroy, given};
use crate::db::finddb_db;
use crate::problem::finddb_problem;
use crate::status::{finddb_status, guard};

/// A compiled winner. It must outlive its launches, and any graph that has captured them.
pub struct finddb_plan {
    plan: Plan<'static>,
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
        Ok(finddb_plan { plan })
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
        let plan = &given(plan, "plan")?.plan;
        let span =
            |it: &finddb_buffer| std::ptr::slice_from_raw_parts_mut(it.data.cast(), it.bytes);
        // SAFETY: the caller's pointers are as the header asks.
        unsafe {
            let spans = Vec::from_iter(array(buffers, count, "buffers")?.iter().map(span));
            plan.run_raw(&spans, span(&workspace), stream)
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_plan_destroy(plan: Option<Box<finddb_plan>>) {
    destroy(plan);
}

//! A handle and a thread for each GPU of the node.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::Workload;
use super::workload::program_runner;
use crate::runner::program::ProgramRunner;
use crate::{Backend, Builder, DeviceChoice, FindDb, Result};

/// One device that takes part in a run.
pub(super) struct Participant {
    pub number: usize,
    pub db: FindDb,
    pub programs: ProgramRunner,
}

/// Opens the builder's device. If that names no single GPU, it opens as many GPUs of one kind as
/// the workload has calls for.
pub(super) fn open_all(builder: &Builder, workload: &Workload) -> Result<Vec<Participant>> {
    let open = |number, builder: Builder| -> Result<Participant> {
        let builder = workload.configure(builder)?;
        Ok(Participant { number, programs: program_runner(&builder), db: builder.open()? })
    };
    let first = open(0, builder.clone())?;
    let (gpus, device) = (first.db.gpu_count(), first.db.device().clone());
    let count = workload.calls.len().min(gpus as usize);
    if count < 2 || !matches!(first.programs.device, DeviceChoice::Auto | DeviceChoice::Gpu) {
        return Ok(vec![first]);
    }
    // That handle would take all the cores for its own compilers.
    drop(first);
    let choice =
        if device.backend == Backend::Hip { DeviceChoice::Hip } else { DeviceChoice::Cuda };
    let mut all = Vec::new();
    for ordinal in 0..gpus {
        let mut builder = builder.clone().device(choice(ordinal));
        builder.gpu.handles = count;
        match open(all.len(), builder) {
            Ok(next) if next.db.device().target == device.target => all.push(next),
            // The times of another kind of GPU would answer no look-up on the rest.
            Ok(next) => log::warn!("GPU {ordinal} is left out: it is a {}", next.db.device().name),
            Err(error) if ordinal == 0 => return Err(error),
            Err(error) => log::warn!("GPU {ordinal} is left out: {error}"),
        }
        if all.len() == count {
            break;
        }
    }
    Ok(all)
}

/// Runs `work` for all participants at once. An error in one cancels the others.
pub(super) fn run_on_all(
    all: &[Participant],
    cancel: &AtomicBool,
    work: impl Fn(&Participant) -> Result<()> + Sync,
) -> Result<()> {
    let run = |it: &Participant| work(it).inspect_err(|_| cancel.store(true, Ordering::Relaxed));
    thread::scope(|scope| {
        let others: Vec<_> = all.iter().skip(1).map(|it| scope.spawn(|| run(it))).collect();
        let first = all.first().map_or(Ok(()), run);
        let ending = |it: thread::ScopedJoinHandle<'_, _>| {
            it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        others.into_iter().map(ending).fold(first, Result::and)
    })
}

//! A handle and a thread for each GPU of the node.

use std::thread;

use anyhow::Result;

use crate::cli::results::TuneSession;
use crate::runner::program::ProgramRunner;
use crate::{Backend, Builder, DeviceChoice, FindDb};

pub(super) struct Lane {
    pub number: usize,
    pub db: FindDb,
    pub stage: ProgramRunner,
}

/// Opens the device of `stage`, or if that names no one GPU, up to `most` GPUs of one kind.
/// `builder` gives the solvers of a stage, and `open` finishes a handle.
pub(super) fn open_all(
    stage: ProgramRunner,
    most: usize,
    builder: impl Fn(&ProgramRunner) -> Builder,
    open: impl Fn(Builder) -> crate::Result<FindDb>,
) -> Result<Vec<Lane>> {
    let db = open(builder(&stage))?;
    let (gpus, device) = (db.gpu_count(), db.device().clone());
    let count = most.min(gpus as usize);
    if count < 2 || !matches!(stage.device, DeviceChoice::Auto | DeviceChoice::Gpu) {
        return Ok(vec![Lane { number: 0, db, stage }]);
    }
    // It would take all the cores for its own compilers.
    drop(db);

    let choice =
        if device.backend == Backend::Hip { DeviceChoice::Hip } else { DeviceChoice::Cuda };
    let mut lanes = Vec::new();
    for ordinal in 0..gpus {
        let stage = ProgramRunner { device: choice(ordinal), ..stage.clone() };
        match open(builder(&stage).device(choice(ordinal)).sharing_cores_among(count)) {
            Ok(db) if db.device().target == device.target => {
                lanes.push(Lane { number: lanes.len(), db, stage });
            }
            // Its times would answer no look-up on the others.
            Ok(db) => log::warn!("GPU {ordinal} is left out: it is a {}", db.device().name),
            Err(error) if ordinal == 0 => return Err(error.into()),
            Err(error) => log::warn!("GPU {ordinal} is left out: {error}"),
        }
        if lanes.len() == count {
            break;
        }
    }
    Ok(lanes)
}

/// Runs `work` on all lanes at once. An error in one interrupts the others.
pub(super) fn fan_out(
    lanes: &[Lane],
    session: &TuneSession<'_>,
    work: impl Fn(&Lane, &TuneSession<'_>) -> Result<()> + Sync,
) -> Result<()> {
    let run = |lane: &Lane| work(lane, &session.on(&lane.db)).inspect_err(|_| session.interrupt());
    thread::scope(|scope| {
        let others: Vec<_> = lanes.iter().skip(1).map(|lane| scope.spawn(|| run(lane))).collect();
        let first = lanes.first().map_or(Ok(()), run);
        let ending = |it: thread::ScopedJoinHandle<'_, _>| {
            it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        others.into_iter().map(ending).fold(first, Result::and)
    })
}

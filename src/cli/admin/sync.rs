//! `db-admin sync` and `compact`.

use anyhow::{Context, Result};
use serde_json::json;

use super::lines::{counted, outcome};
use crate::cli::{Globals, Status};
use crate::store::{Intent, Replicator};

pub(super) fn sync(globals: &Globals) -> Result<Status> {
    let traffic = replicator(globals, Intent::Write)?.sync_all()?;
    let (published, received) = (traffic.published, traffic.received);
    outcome(
        globals,
        json!({ "published": published, "received": received }),
        format!("published {}, received {received}", counted(published, "row")),
    )?;
    Ok(Status::Done)
}

pub(super) fn compact(globals: &Globals) -> Result<Status> {
    let [before, after] = replicator(globals, Intent::Read)?.compact()?;
    outcome(
        globals,
        json!({ "segments_before": before, "segments": after }),
        format!("{}, now {after}", counted(before, "segment")),
    )?;
    Ok(Status::Done)
}

fn replicator(globals: &Globals, intent: Intent) -> Result<Replicator> {
    globals.forbid_strict()?;
    let place = globals.place(intent)?;
    Ok(Replicator::new(
        &place.context("the store is not shared: name a directory with --shared-dir")?,
    ))
}

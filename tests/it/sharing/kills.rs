//! Eight writers and two compactors, all killed at random.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{host, problem};
use crate::support::Sandbox;

const WRITERS: u64 = 8;
const LIVES: u64 = 4;
const ROLE: &str = "FINDDB_TEST_WRITER";
const PUBLISHED: &str = "published ";
const TEST: &str = "sharing::kills::nothing_published_is_lost_and_all_end_with_one_digest";

/// Ends when its output is closed, if nobody kills it.
fn write_until_killed(writer: u64, life: u64) {
    let db = host(Path::new("."), &format!("{writer}/user.db"), 1.0).open().unwrap();
    for number in (writer * LIVES + life) * 1_000_000.. {
        db.find(&problem(number)).unwrap();
        db.sync().unwrap();
        let line = format!("\n{PUBLISHED}{}\n", problem(number));
        std::io::stdout().write_all(line.as_bytes()).unwrap();
    }
}

/// Gives the problems that the process said it had published.
fn live_once(sandbox: &Sandbox, writer: u64, life: u64, random: &mut Rng) -> Vec<String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([TEST, "--exact", "--nocapture"]).env(ROLE, format!("{writer} {life}"));
    let mut child = command.current_dir(sandbox.path("")).stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut said) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    // The first life may end while the stores and the directory are being made.
    while life > 0 && !said.contains(PUBLISHED) {
        assert!(output.read_line(&mut said).unwrap() > 0, "the writer has failed");
    }
    thread::sleep(Duration::from_millis(random.u64(..250)));
    assert!(child.try_wait().unwrap().is_none(), "the writer has failed");
    child.kill().unwrap();
    child.wait().unwrap();
    output.read_to_string(&mut said).unwrap();
    said.lines().filter_map(|line| Some(line.strip_prefix(PUBLISHED)?.to_owned())).collect()
}

/// Counts the compactions that had something to join and ran to their end.
fn compact_until(done: &AtomicBool, sandbox: &Sandbox, mut random: Rng) -> usize {
    let (mut whole, mut usual) = (0, Duration::ZERO);
    while !done.load(Ordering::Relaxed) {
        let mut command =
            sandbox.command(&["--shared-dir=shared", "db-admin", "compact", "--json"]);
        let (start, mut child) = (Instant::now(), command.stdout(Stdio::piped()).spawn().unwrap());
        if random.bool() {
            thread::sleep(usual.mul_f64(random.f64()));
            child.kill().unwrap();
        }
        let output = child.wait_with_output().unwrap();
        assert!(matches!(output.status.code(), Some(0) | None));
        if output.status.success() {
            let line: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            whole += usize::from(line["segments_before"].as_u64() > Some(1));
            usual = start.elapsed();
        }
    }
    whole
}

#[test]
fn nothing_published_is_lost_and_all_end_with_one_digest() {
    if let Ok(role) = std::env::var(ROLE) {
        let (writer, life) = role.split_once(' ').unwrap();
        return write_until_killed(writer.parse().unwrap(), life.parse().unwrap());
    }
    let (sandbox, done) = (&Sandbox::new(), &AtomicBool::new(false));
    std::fs::create_dir(sandbox.path("shared")).unwrap();
    let lives = |writer| {
        let (mut random, mut published) = (Rng::with_seed(writer), Vec::new());
        for life in 0..LIVES {
            published.extend(live_once(sandbox, writer, life, &mut random));
            // This simulates a node whose local disk is wiped when the job ends.
            if random.bool() {
                _ = std::fs::remove_dir_all(sandbox.path(&writer.to_string()));
            }
        }
        published
    };
    let published: Vec<String> = thread::scope(|scope| {
        let compactors =
            [1, 2].map(|it| scope.spawn(move || compact_until(done, sandbox, Rng::with_seed(it))));
        let writers: Vec<_> = (0..WRITERS).map(|it| scope.spawn(move || lives(it))).collect();
        let endings: Vec<_> = writers.into_iter().map(|it| it.join()).collect();
        done.store(true, Ordering::Relaxed);
        assert!(compactors.into_iter().map(|it| it.join().unwrap()).sum::<usize>() > 0);
        endings.into_iter().flat_map(Result::unwrap).collect()
    });
    assert!(published.len() as u64 >= WRITERS * (LIVES - 1));

    // A new host reads only the directory, before any writer can publish its rows again.
    let admin = |store: &str, command| {
        sandbox.json(&["--db", store, "--shared-dir=shared", "db-admin", command])
    };
    let listed = admin("new.db", "list");
    let listed: HashSet<_> = listed.iter().map(|it| it["problem"].as_str().unwrap()).collect();
    let lost: Vec<_> = published.iter().filter(|key| !listed.contains(key.as_str())).collect();
    assert!(lost.is_empty(), "{lost:?}");

    let stores: Vec<_> = (0..WRITERS).map(|writer| format!("{writer}/user.db")).collect();
    stores.iter().for_each(|store| _ = admin(store, "sync"));
    for store in &stores {
        assert_eq!(admin(store, "digest"), admin("new.db", "digest"));
        admin(store, "check");
    }
}

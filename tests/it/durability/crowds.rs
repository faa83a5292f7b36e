//! Many processes on one file, and processes that are killed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use finddb::Progress;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::{host, listen, problem, problems_in_sound_store, search, warnings};
use crate::own_process::this_test;
use crate::support::Sandbox;

const NUMBER: &str = "FINDDB_TEST_WRITER";

/// Returns this process's number if [`writer`] started it.
fn own_number() -> Option<usize> {
    std::env::var(NUMBER).ok()?.parse().ok()
}

fn writer(sandbox: &Sandbox, number: usize) -> Command {
    let mut command = this_test();
    command.env(NUMBER, number.to_string()).current_dir(sandbox.path(""));
    command
}

#[test]
fn thirty_two_processes_that_start_together_on_a_missing_file_all_write() {
    if let Some(number) = own_number() {
        listen();
        std::io::stdout().write_all(b"ready\n").unwrap();
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        let db = host("user.db".as_ref());
        (0..3).for_each(|at| search(&db, 3 * number + at));
        db.flush().unwrap();
        return assert_eq!(warnings(), [""; 0]);
    }
    for _ in 0..3 {
        let sandbox = Sandbox::new();
        // All writers read one pipe, and start together when it is closed.
        let (wait, go) = std::io::pipe().unwrap();
        let start = |number| {
            let mut writer = writer(&sandbox, number);
            writer.stdin(wait.try_clone().unwrap()).stdout(Stdio::piped()).spawn().unwrap()
        };
        let mut writers: Vec<Child> = (0..32).map(start).collect();
        for writer in &mut writers {
            let mut lines = BufReader::new(writer.stdout.as_mut().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap().ends_with("ready")));
        }
        drop(go);
        assert!(writers.iter_mut().all(|writer| writer.wait().unwrap().success()));
        assert_eq!(problems_in_sound_store(&sandbox), 32 * 3);
    }
}

#[test]
fn two_hundred_kills_in_mid_write_lose_no_acknowledged_measurement() {
    if let Some(number) = own_number() {
        write_and_acknowledge(number);
        return;
    }
    let sandbox = Sandbox::new();
    let receipts = |number: usize| sandbox.path(&format!("{number}.txt"));
    // The writers run in pairs, so that one must survive the other's death and the next pair must
    // recover from both.
    for pair in (0..200).step_by(2).map(|first| [first, first + 1]) {
        let start = |number| writer(&sandbox, number).stdout(Stdio::null()).spawn().unwrap();
        let mut alive = Vec::from(pair.map(|number| (number, start(number))));
        while !alive.is_empty() {
            std::thread::sleep(Duration::from_micros(fastrand::u64(100..1000)));
            alive.retain_mut(|(number, writer)| {
                assert_eq!(writer.try_wait().unwrap(), None, "the writer ended by itself");
                let has_written = receipts(*number).metadata().is_ok_and(|it| it.len() > 0);
                !(has_written && kill_if_writing(writer))
            });
        }
    }

    sandbox.run(&["db-admin", "check"]).expect(0);
    let store = rusqlite::Connection::open(sandbox.path("user.db")).unwrap();
    let sql = "SELECT key || ' ' || text FROM measurement
               JOIN problem ON problem.id = problem JOIN phrase ON phrase.id = config";
    let mut query = store.prepare(sql).unwrap();
    let stored: HashSet<String> =
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    for number in 0..200 {
        let receipts = fs::read_to_string(receipts(number)).unwrap();
        // A kill may cut the last line.
        for receipt in receipts.rsplit_once('\n').unwrap().0.lines() {
            assert!(stored.contains(receipt), "{receipt} was lost");
        }
    }
}

/// Notes each measurement in a file once the handle has reported it. It ends only if nobody
/// kills it.
fn write_and_acknowledge(number: usize) {
    listen();
    let (db, start) = (host("user.db".as_ref()), Instant::now());
    let receipts = File::create(format!("{number}.txt")).unwrap();
    for size in (1_000_000 * number..).take_while(|_| start.elapsed().as_secs() < 60) {
        let problem = problem(size);
        let acknowledge = |progress: Progress<'_>| {
            assert_eq!(warnings(), [""; 0]);
            (&receipts).write_all(format!("{problem} {}\n", progress.config).as_bytes()).unwrap();
        };
        db.request(&problem).on_progress(&acknowledge).search().unwrap();
    }
}

/// Stops the writer, and kills it if it is caught with the write lock.
fn kill_if_writing(writer: &mut Child) -> bool {
    let id = Pid::from_child(writer);
    kill_process(id, Signal::STOP).unwrap();
    waitpid(Some(id), WaitOptions::UNTRACED).unwrap();
    if !holds_write_lock(writer.id()) {
        kill_process(id, Signal::CONT).unwrap();
        return false;
    }
    writer.kill().unwrap();
    assert_eq!(writer.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
    true
}

/// SQLite's writer locks byte 120 of the log's index.
fn holds_write_lock(process: u32) -> bool {
    let files = fs::read_dir(format!("/proc/{process}/fdinfo")).unwrap();
    let mut states = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok());
    states.any(|it| it.lines().any(|lock| lock.contains(" WRITE ") && lock.ends_with(" 120 120")))
}

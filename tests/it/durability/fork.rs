//! A host that forks with its store open.

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use finddb::{FindMode, Settings};

use super::{alone, host, knows, listen, problem, problems_in_sound_store, search, warnings};
use crate::support::Sandbox;

/// Runs `body` in a child that ends without any destructor, as a data loader's worker does.
fn fork(body: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the child never returns to the test harness, and an alarm ends it if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let is_fine = catch_unwind(AssertUnwindSafe(body)).is_ok() && warnings().is_empty();
            libc::_exit((!is_fine).into());
        }
        assert!(child > 0);
        child
    }
}

fn has_succeeded(child: libc::pid_t) -> bool {
    let mut status = -1;
    // SAFETY: the pointer is to a live integer.
    unsafe { libc::waitpid(child, &mut status, 0) };
    status == 0
}

#[test]
fn a_child_loses_nothing_when_its_parent_closes_the_store() {
    alone(|| {
        listen();
        let sandbox = Sandbox::new();
        let db = host(&sandbox.path("user.db"));
        search(&db, 0);
        let (mut ours, mut theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let child = fork(|| {
            (1..=50).for_each(|size| search(&db, size));
            theirs.write_all(b"h").and_then(|()| theirs.read_exact(&mut [0])).unwrap();
            (51..=100).for_each(|size| search(&db, size));
        });
        drop(theirs);
        ours.read_exact(&mut [0]).unwrap();
        search(&db, 101);
        drop(db);
        ours.write_all(b"c").unwrap();
        assert!(has_succeeded(child));

        assert_eq!(problems_in_sound_store(&sandbox), 102);
        let db = host(&sandbox.path("user.db"));
        assert!((0..102).all(|size| knows(&db, size)));
    });
}

#[test]
fn a_fork_while_another_thread_writes_neither_hangs_nor_loses_rows() {
    alone(|| {
        listen();
        let (sandbox, stop) = (Sandbox::new(), AtomicBool::new(false));
        let db = host(&sandbox.path("user.db"));
        let written = std::thread::scope(|scope| {
            let sizes = (1000..).take_while(|_| !stop.load(Ordering::Relaxed));
            let writer = scope.spawn(|| sizes.inspect(|&size| search(&db, size)).count());
            let children: Vec<_> = (0..12).map(|size| fork(|| search(&db, size))).collect();
            stop.store(true, Ordering::Relaxed);
            assert!(children.into_iter().all(has_succeeded));
            writer.join().unwrap()
        });
        assert_eq!(problems_in_sound_store(&sandbox), 12 + written as u64);
        assert_eq!(warnings(), [""; 0]);
    });
}

#[test]
fn a_child_does_not_count_its_parents_misses_again() {
    alone(|| {
        let sandbox = Sandbox::new();
        let db = host(&sandbox.path("user.db")).scoped(&Settings::new().mode(FindMode::Fast));
        let miss = |times| (0..times).for_each(|_| drop(db.find(&problem(1)).unwrap()));
        miss(10);
        assert!(has_succeeded(fork(|| {
            miss(3);
            db.flush().unwrap();
        })));
        db.flush().unwrap();
        assert_eq!(sandbox.json(&["db-admin", "misses"])[0]["count"], 13);
    });
}

#[test]
fn a_fork_does_not_wait_for_a_thread_that_waits_for_the_store() {
    alone(|| {
        listen();
        let sandbox = super::searched(1);
        let db = host(&sandbox.path("user.db"));
        let rival = super::lock_store(&sandbox);
        std::thread::scope(|scope| {
            scope.spawn(|| search(&db, 1));
            std::thread::sleep(std::time::Duration::from_millis(300));
            assert!(has_succeeded(fork(|| {})) && knows(&db, 0));
            rival.execute_batch("ROLLBACK").unwrap();
        });
        // Had the fork outlasted the wait, the writer would have warned of the lock.
        assert_eq!(warnings(), [""; 0]);
        assert_eq!(problems_in_sound_store(&sandbox), 2);
    });
}

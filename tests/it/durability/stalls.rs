//! Others' locks, and signals. The limits on time are several times what a test needs.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use finddb::{Failure, FailureKind, Settings, Solver, Solvers, Source};
use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::kernels::Emulated;
use crate::support::{project_file, wait_for};

#[test]
fn a_waiter_on_the_device_lock_keeps_to_its_limits_and_blames_no_config() {
    let locks = Sandbox::new();
    in_own_process([("FINDDB_LOCK_DIR", locks.path(""))], || {
        listen();
        let path = Path::new(&std::env::var("FINDDB_LOCK_DIR").unwrap()).join("finddb-gpu.lock");
        let holder = File::create(path).unwrap();
        holder.lock().unwrap();
        let solver = Solver::timed("locking", |_, _| {
            let time = finddb::with_device_lock("gpu", || 1.0);
            time.map_err(|error| Failure::new(FailureKind::Launch, error.to_string()))
        });
        let db = builder().in_memory().solvers(Solvers::new().with(solver)).open().unwrap();
        let (problem, cancel) = (problem(1), AtomicBool::new(false));
        let hurried = Settings::new().time_limit(Duration::from_millis(500));
        let timed_out = db.request(&problem).with(&hurried).find();
        let cancelled = std::thread::scope(|scope| {
            let search = scope.spawn(|| db.request(&problem).cancel_on(&cancel).search());
            std::thread::sleep(Duration::from_millis(500));
            cancel.store(true, Ordering::Relaxed);
            search.join().unwrap()
        });
        for guess in [timed_out, cancelled].map(Result::unwrap) {
            assert_eq!((guess.source(), guess.is_provisional()), (Source::Default, true));
        }
        let (warnings, holder_name) = (warnings(), format!("process {} (", std::process::id()));
        assert!(warnings[0].contains(&holder_name), "{warnings:?}");
        assert!(finddb::with_device_lock_unless("gpu", || true, || ()).is_err());

        drop(holder);
        assert_eq!(db.find(&problem).unwrap().time_ms(), Some(1.0));
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn find_answers_with_a_guess_behind_a_stopped_tune() {
    let gpu = Emulated::new();
    let spec = std::fs::read_to_string(project_file("tests/fixtures/faults/kernel.toml")).unwrap();
    let start = spec.split_once("VARIANT = ").unwrap().0;
    let start = start.replace("faults.hip", &project_file("tests/fixtures/faults/faults.hip"));
    for name in ["hangs", "quick"] {
        gpu.sandbox.write(
            &format!("{name}.toml"),
            format!("reference = 'none'\n{start}VARIANT = ['{name}']"),
        );
    }
    // This compiles the kernel, so that the budget below goes to waiting.
    gpu.run(&["tune", "quick.toml", "--db", "other.db"]).expect(0);
    let launches = || gpu.device.calls().iter().filter(|it| it.contains("line grid=")).count();
    let before = launches();
    let mut tune = gpu.command(&["tune", "hangs.toml", "--timeout", "100s"]).spawn().unwrap();
    wait_for(|| (launches() > before).then_some(()));
    kill_process(Pid::from_child(&tune), Signal::STOP).unwrap();
    let found = gpu.run(&["find", "quick.toml", "--budget", "3s", "--json"]);
    tune.kill().and_then(|()| tune.wait()).unwrap();

    let holder = format!("process {} (finddb, which is stopped) holds", tune.id());
    assert!(found.stderr.contains(&holder), "{}", found.stderr);
    let guess = found.expect(0).lines().remove(0);
    assert_eq!((&guess["source"], &guess["provisional"]), (&"default".into(), &true.into()));
}

#[test]
fn a_locked_store_with_a_shared_directory_is_waited_for_once() {
    let sandbox = searched(1);
    let rival = lock_store(&sandbox);
    let node = |name| builder().store(sandbox.path(name)).shared_dir(sandbox.path("shared")).open();
    let db = node("user.db").unwrap();
    // The opening has waited. Waiting again would take at least 5 s for each problem.
    let start = Instant::now();
    (1..10).for_each(|size| search(&db, size));
    assert!(start.elapsed() < Duration::from_secs(30));

    rival.execute_batch("ROLLBACK").unwrap();
    db.flush().unwrap();
    let other = node("other.db").unwrap();
    assert!((0..10).all(|size| knows(&other, size)));
}

#[test]
fn a_command_that_only_reads_answers_from_a_locked_store_with_a_shared_directory() {
    let sandbox = searched(1);
    sandbox.run(&["db-admin", "sync", "--shared-dir", "shared", "--db", "other.db"]).expect(0);
    let _rival = lock_store(&sandbox);
    let listed = sandbox.run(&["db-admin", "list", "--shared-dir", "shared", "--json"]).expect(0);
    assert_eq!(listed.lines().len(), 1);
    assert_eq!(listed.stderr.matches("without other nodes' newest rows").count(), 1);
}

#[test]
fn an_interrupted_command_leaves_no_temporary_file() {
    // A fork would close the stores of other tests.
    alone(|| {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
            let sandbox = Sandbox::new();
            std::fs::create_dir(sandbox.path("tmp")).unwrap();
            let leftovers = || sandbox.path("tmp").read_dir().unwrap().count();
            let mut import =
                sandbox.command(&["db-admin", "import", "/dev/stdin", "--device=gfx90a68"]);
            // SAFETY: `signal` is async-signal-safe. The test's own parent may ignore the signal.
            unsafe {
                std::os::unix::process::CommandExt::pre_exec(&mut import, move || {
                    libc::signal(signal.as_raw(), libc::SIG_DFL);
                    Ok(())
                })
            };
            let mut import =
                import.env("TMPDIR", sandbox.path("tmp")).stdin(Stdio::piped()).spawn().unwrap();
            // A perf-db is copied before it is read, and this one never ends.
            let mut input = import.stdin.take().unwrap();
            input.write_all(&[&b"SQLite format 3\0"[..], &[0; 4 << 20]].concat()).unwrap();
            wait_for(|| (leftovers() == 1).then_some(()));
            kill_process(Pid::from_child(&import), signal).unwrap();
            assert_eq!((import.wait().unwrap().signal(), leftovers()), (Some(signal.as_raw()), 0));
        }
    });
}

#[test]
fn a_host_that_exits_without_dropping_its_handle_keeps_its_misses() {
    let sandbox = Sandbox::new();
    let ended = in_own_process([("STORE", sandbox.path("user.db"))], || {
        let db = host(std::env::var("STORE").unwrap().as_ref());
        let db = db.scoped(&Settings::new().mode(FindMode::Fast));
        (0..5).for_each(|_| drop(db.find(&problem(1)).unwrap()));
        std::mem::forget(db);
    });
    if ended.is_some() {
        assert_eq!(sandbox.json(&["db-admin", "misses"])[0]["count"], 5);
    }
}

#[test]
fn a_host_lists_its_own_misses_without_a_flush() {
    // The listing flushes every handle of the process.
    alone(|| {
        let sandbox = Sandbox::new();
        let db = host(&sandbox.path("user.db")).scoped(&Settings::new().mode(FindMode::Fast));
        [1, 2, 2, 2].into_iter().for_each(|size| drop(db.find(&problem(size)).unwrap()));
        let store = finddb::admin::Store::open(builder().store(sandbox.path("user.db"))).unwrap();
        let misses = store.misses(&finddb::admin::Filter::default()).unwrap();
        assert_eq!(Vec::from_iter(misses.iter().map(|it| it.count)), [3, 1]);
    });
}

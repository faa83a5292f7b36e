//! A look-up never fails the host: it warns once, and goes on from memory.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use finddb::StoreErrorKind;
use rusqlite::Connection;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{
    alone, host, kind_of, knows, listen, problems_in_sound_store, search, searched, warnings,
};
use crate::own_process::in_own_process;
use crate::support::{Ended, Sandbox};

const GEMM: &str = "gemm-NN-24x16x32-FP32";

#[track_caller]
fn expect_one_warning(words: &str) {
    let warnings = warnings();
    assert!(matches!(&warnings[..], [only] if only.contains(words)), "{warnings:?}");
}

fn files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        sandbox.path("").read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    files
}

/// Makes writes past this size fail, in every file of this process.
fn limit_files_to(bytes: Option<u64>) {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let maximum = getrlimit(Resource::Fsize).maximum;
    setrlimit(Resource::Fsize, Rlimit { current: bytes.or(maximum), maximum }).unwrap();
}

#[test]
fn a_full_disk_costs_nothing_once_there_is_room_again() {
    alone(|| {
        listen();
        // These limits leave no room for the file, for its WAL index, or for more than a few
        // writes.
        for (before, room) in [(0, 0), (0, 10_000), (2, 0), (2, 200_000)] {
            let sandbox = searched(before);
            limit_files_to(Some(room));
            let db = host(&sandbox.path("user.db"));
            assert!((0..before).all(|size| knows(&db, size)), "{room}");
            (before..20).for_each(|size| search(&db, size));
            assert!(db.flush().unwrap_err().to_string().contains("user.db"));
            assert_eq!(kind_of(db.flush()), StoreErrorKind::Full, "{before} {room}");
            expect_one_warning("full");

            limit_files_to(None);
            db.flush().unwrap();
            assert_eq!(problems_in_sound_store(&sandbox), 20);
            assert_eq!(warnings(), [""; 0]);
        }
    });
}

#[test]
fn a_truncated_file_is_set_aside_as_it_is() {
    alone(|| {
        listen();
        let whole = fs::read(searched(100).path("user.db")).unwrap();
        for length in [1, 50, 4096, whole.len() / 2 + 1, whole.len() - 4096, whole.len() - 1] {
            let sandbox = Sandbox::new();
            let db = host(&sandbox.write("user.db", &whole[..length]));
            (100..103).for_each(|size| search(&db, size));
            drop(db);
            expect_one_warning("a new store takes its place");
            let aside = files(&sandbox).into_iter().find(|it| *it != sandbox.path("user.db"));
            assert!(fs::read(aside.unwrap()).unwrap() == whole[..length], "{length}");
            let least = if length >= whole.len() - 4096 { 50 } else { 3 };
            assert!(problems_in_sound_store(&sandbox) >= least, "{length}");
        }
    });
}

#[test]
fn a_damaged_page_costs_its_own_rows_and_no_ban() {
    alone(|| {
        listen();
        let sandbox = searched(100);
        sandbox.run(&["db-admin", "ban", "tunable", "--config", "X=2"]).expect(0);
        let mut bytes = fs::read(sandbox.path("user.db")).unwrap();
        let end = bytes.len();
        bytes[end - 3 * 4096..].fill(0xff);
        let db = host(&sandbox.write("user.db", &bytes));
        assert_eq!(warnings(), [""; 0]);
        assert!((0..100).filter(|&size| knows(&db, size)).count() < 100);
        assert_eq!(db.request(&super::problem(100)).search().unwrap().measured(), 3);
        drop(db);
        expect_one_warning("a new store takes its place");
        assert!(problems_in_sound_store(&sandbox) > 50);
        assert_eq!(sandbox.json(&["db-admin", "rules"])[0]["config"], "X=2");
        assert_eq!(sandbox.json(&["db-admin", "recover"])[0]["added"], 0);
    });
}

#[test]
fn a_ban_outlives_any_change_to_the_tables() {
    alone(|| {
        listen();
        let changes = [
            "UPDATE measurement SET samples = x'07' WHERE seq = 0",
            "UPDATE decision SET body = x'07'",
            "DELETE FROM decision",
            "UPDATE problem SET key = 'other' WHERE key = ''",
            "DELETE FROM run",
            "DROP TABLE decision",
            "DROP TABLE rule_copy",
            "PRAGMA application_id = 7",
        ];
        for change in changes {
            let sandbox = searched(2);
            sandbox.run(&["db-admin", "ban", "tunable", "--config", "X=3"]).expect(0);
            Connection::open(sandbox.path("user.db")).unwrap().execute_batch(change).unwrap();
            for size in 0..3 {
                let db = host(&sandbox.path("user.db"));
                let answer = db.request(&super::problem(size)).search().unwrap();
                assert_eq!(answer.time_ms(), Some(2.0), "{change}");
            }
        }
    });
}

/// The runner-up has one sample, since it clearly lost, and the default has many.
#[test]
fn a_search_that_lost_its_verdict_and_its_winner_ends_with_the_runner_up() {
    let sandbox = searched(1);
    let unfinish = "DELETE FROM decision; UPDATE row_count SET rows = rows - 1";
    Connection::open(sandbox.path("user.db")).unwrap().execute_batch(unfinish).unwrap();
    sandbox.run(&["db-admin", "ban", "tunable", "--config", "X=3"]).expect(0);
    let answer = host(&sandbox.path("user.db")).request(&super::problem(0)).search().unwrap();
    assert_eq!(answer.time_ms(), Some(2.0));
}

#[test]
fn a_read_only_directory_still_answers_from_its_store() {
    alone(|| {
        listen();
        // Root may write anywhere.
        // SAFETY: these take no pointer, and no other test runs in this process.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65534) == 0 });
        for (before, file_mode) in [(0, None), (2, Some(0o444)), (2, Some(0o644))] {
            let sandbox = searched(before);
            let allow = |name, mode| {
                fs::set_permissions(sandbox.path(name), Permissions::from_mode(mode)).unwrap();
            };
            file_mode.into_iter().for_each(|mode| allow("user.db", mode));
            allow("", 0o555);
            let content = || (files(&sandbox), fs::read(sandbox.path("user.db")).ok());
            let untouched = content();

            let db = host(&sandbox.path("user.db"));
            assert!((0..before).all(|size| knows(&db, size)));
            assert_eq!(warnings(), [""; 0]);
            (before..5).for_each(|size| search(&db, size));
            assert_eq!(kind_of(db.flush()), StoreErrorKind::ReadOnly, "{file_mode:?}");
            expect_one_warning("going on from memory");
            assert!(content() == untouched);

            allow("", 0o755);
            file_mode.into_iter().for_each(|_| allow("user.db", 0o644));
            drop(db);
            let db = host(&sandbox.path("user.db"));
            assert!((0..5).all(|size| knows(&db, size)));
        }
    });
}

/// A WAL that a reader left would belong to the reader, and the store's owner could no longer
/// write.
#[test]
fn one_who_may_only_read_a_store_leaves_no_logs_beside_it() {
    alone(|| {
        // SAFETY: these take no pointer, and no other test runs in this process.
        assert!(unsafe { libc::geteuid() != 0 || libc::setuid(65534) == 0 });
        let sandbox = searched(1);
        let path = sandbox.path("user.db");
        fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
        let as_system = super::builder().in_memory().system_store(&path).open().unwrap();
        assert_eq!(as_system.find(&super::problem(0)).unwrap().source(), finddb::Source::System);
        let as_user = host(&path);
        assert!(knows(&as_user, 0));
        search(&as_user, 1);
        drop((as_system, as_user));
        assert_eq!(files(&sandbox), [path]);
    });
}

#[test]
fn looking_at_a_store_leaves_no_logs_that_would_keep_a_backup_from_replacing_it() {
    let sandbox = searched(1);
    let admin = |line: &str| sandbox.run(&Vec::from_iter(line.split(' '))).expect(0);
    for command in ["backup old.db", "stats", "check", "explain op:size=0", "digest"] {
        admin(&format!("db-admin {command}"));
        assert!(!sandbox.path("user.db-wal").exists(), "{command}");
    }
    admin("db-admin backup user.db --force --db old.db");
}

#[test]
fn a_locked_store_is_waited_for_once_and_catches_up_by_itself() {
    alone(|| {
        listen();
        let sandbox = searched(1);
        let rival = Connection::open(sandbox.path("user.db")).unwrap();
        rival.execute_batch("BEGIN EXCLUSIVE").unwrap();
        let db = host(&sandbox.path("user.db"));
        assert!(knows(&db, 0));
        (1..10).for_each(|size| search(&db, size));
        expect_one_warning("locked");
        assert_eq!(kind_of(db.flush()), StoreErrorKind::Busy);

        rival.execute_batch("ROLLBACK").unwrap();
        let (other, start) = (host(&sandbox.path("user.db")), Instant::now());
        while !knows(&other, 9) {
            assert!(knows(&db, 9) && start.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(problems_in_sound_store(&sandbox), 10);
        assert_eq!(warnings(), [""; 0]);
    });
}

#[test]
fn a_host_with_no_home_goes_on_from_memory() {
    in_own_process(["HOME", "XDG_DATA_HOME", "FINDDB_DB"].map(|name| (name, "")), || {
        listen();
        let db = super::builder().open().unwrap();
        (0..3).for_each(|size| search(&db, size));
        expect_one_warning("no home directory");
        assert_eq!(kind_of(db.flush()), StoreErrorKind::NotFound);
    });
}

#[test]
fn tune_fails_if_its_results_are_not_kept_and_says_where_they_are() {
    let sandbox = Sandbox::new();
    let run = |arguments: &[&str]| {
        let mut command = sandbox.command(arguments);
        command.env_remove("HOME").env_remove("FINDDB_DB").env("TMPDIR", sandbox.path(""));
        Ended::from(command.output().unwrap())
    };
    assert_eq!(run(&["find", GEMM]).expect(0).stderr.matches("warning").count(), 1);
    let message = run(&["tune", GEMM, "--evals", "3"]).expect(2).stderr;
    let advice = message.lines().last().unwrap().trim().strip_prefix("finddb ").unwrap();
    sandbox.run(&Vec::from_iter(advice.splitn(3, ' '))).expect(0);
    assert_eq!(sandbox.json(&["tune", GEMM, "--evals", "3"])[0]["measured"], 0);
}

#[test]
fn a_missing_system_store_or_shared_directory_is_not_found() {
    let missing = Sandbox::new().path("missing");
    let system = super::builder().in_memory().system_store(&missing);
    assert_eq!(kind_of(system.open()), StoreErrorKind::NotFound);
    let shared = super::builder().store(missing.join("user.db")).shared_dir(&missing);
    assert_eq!(kind_of(shared.strict(true).open()), StoreErrorKind::NotFound);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let sandbox = searched(1);
    let path = sandbox.path("user.db");
    Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 999").unwrap();
    let bytes = fs::read(&path).unwrap();

    assert_eq!(kind_of(super::builder().store(&path).open()), StoreErrorKind::NewerFormat);
    let error = super::builder().store(&path).open().unwrap_err().to_string();
    assert!(error.contains("format 999") && error.contains("upgrade finddb"), "{error}");
    let commands: [&[&str]; 7] = [
        &["find", GEMM],
        &["tune", GEMM],
        &["db-admin", "stats"],
        &["db-admin", "vacuum"],
        &["db-admin", "recover"],
        &["--db", "other.db", "db-admin", "recover", "user.db"],
        &["--db", "other.db", "db-admin", "merge", "user.db"],
    ];
    for command in commands {
        let ended = sandbox.run(command).expect(2);
        assert!(ended.stderr.contains("format 999"), "{command:?}: {}", ended.stderr);
        assert!(fs::read(&path).unwrap() == bytes, "{command:?}");
    }
    assert!(files(&sandbox).iter().all(|it| !it.to_string_lossy().contains("damaged")));
}

#[test]
fn a_newer_format_in_the_default_place_does_not_fail_the_host() {
    let home = Sandbox::new();
    let variables = [("XDG_DATA_HOME", home.path("")), ("FINDDB_DB", PathBuf::new())];
    in_own_process(variables, || {
        listen();
        let path = PathBuf::from(std::env::var_os("XDG_DATA_HOME").unwrap()).join("finddb/user.db");
        search(&host(&path), 0);
        Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 999").unwrap();
        let bytes = fs::read(&path).unwrap();
        search(&super::builder().open().unwrap(), 0);
        expect_one_warning("format 999");
        assert!(fs::read(&path).unwrap() == bytes);
    });
}

#[test]
fn a_file_beyond_recognition_in_the_default_place_is_set_aside() {
    let (sandbox, noise) = (Sandbox::new(), [0xa5; 8192]);
    let run = |arguments: &[&str]| {
        let mut command = sandbox.command(arguments);
        command.env_remove("FINDDB_DB").env("XDG_DATA_HOME", sandbox.path(""));
        Ended::from(command.output().unwrap()).expect(0)
    };
    fs::create_dir(sandbox.path("finddb")).unwrap();
    sandbox.write("finddb/user.db", noise);
    let warning = run(&["find", GEMM]).stderr;
    let aside = warning.split_whitespace().find(|word| word.contains(".damaged-")).unwrap();
    assert!(fs::read(aside).unwrap() == noise);
    assert_eq!(run(&["find", GEMM, "--json"]).lines()[0]["source"], "user");
    assert_eq!(run(&["db-admin", "recover", "--json"]).lines()[0]["measurements"], 0);
}

#[test]
fn somebody_elses_file_is_neither_written_nor_moved() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "not a store\n".repeat(512));
    Connection::open(sandbox.path("other.db"))
        .unwrap()
        .execute_batch("CREATE TABLE t (a)")
        .unwrap();
    let content = || Vec::from_iter(files(&sandbox).iter().map(|it| fs::read(it).unwrap()));
    let untouched = content();
    for name in ["notes.txt", "other.db"] {
        search(&host(&sandbox.path(name)), 0);
        let message = sandbox.run(&["--db", name, "db-admin", "recover"]).expect(2).stderr;
        assert!(message.contains("not a finddb store"), "{message}");
    }
    assert!(content() == untouched);
}

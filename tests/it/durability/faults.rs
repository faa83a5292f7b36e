//! Fails each I/O call of an operation in turn. A preloaded library counts the calls of libc.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering};

use finddb::admin::{Filter, ImportOptions, PackOptions, PruneOptions, RuleScope, Store};

use super::{Sandbox, builder, host, problem, searched};
use crate::own_process::in_own_process;
use crate::support::project_file;

/// `faults` holds the number of the call that fails, whether all later ones fail too, and the
/// number of calls so far. A write fails for a full disk, and any other call with an I/O error.
/// The test's own output is spared, and so are `/proc` and `/sys`, which say what the device is.
const LIBRARY: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/vfs.h>
int faults[3];
static int is_spared(const char* call, long file) {
    struct statfs about;
    if (!strncmp(call, "open", 4)) return !statfs((char*)file, &about) && !about.f_blocks;
    if (file <= 2) return 1;
    return !strcmp(call, "read") && !fstatfs(file, &about) && !about.f_blocks;
}
static int fails(const char* call, long file) {
    if (!faults[0] || is_spared(call, file)) return 0;
    int number = __atomic_add_fetch(&faults[2], 1, __ATOMIC_RELAXED);
    return number == faults[0] || (number > faults[0] && faults[1]);
}
#define WRAP(type, name, code)                                                   \
    type name(long a, long b, long c, long d) {                                  \
        static type (*real)(long, long, long, long);                             \
        if (!real) real = (type (*)(long, long, long, long))dlsym(RTLD_NEXT, #name); \
        if (!fails(#name, a)) return real(a, b, c, d);                           \
        errno = code;                                                            \
        return -1;                                                               \
    }
WRAP(long, write, ENOSPC) WRAP(long, pwrite, ENOSPC) WRAP(long, pwrite64, ENOSPC)
WRAP(long, read, EIO) WRAP(long, pread, EIO) WRAP(long, pread64, EIO)
WRAP(int, open, EIO) WRAP(int, open64, EIO) WRAP(int, fsync, EIO) WRAP(int, fdatasync, EIO)
WRAP(int, ftruncate, EIO) WRAP(int, ftruncate64, EIO) WRAP(int, rename, EIO)
WRAP(int, unlink, EIO) WRAP(int, mkdir, EIO)
"#;

const NONE: [&str; 0] = [];

/// Runs `body` in a process whose I/O calls can be made to fail.
fn with_faults(body: impl FnOnce()) {
    let sandbox = Sandbox::new();
    sandbox.write("faults.c", LIBRARY);
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "faults.c", "-ofaults.so", "-ldl"]).current_dir(sandbox.path(""));
    assert!(cc.status().unwrap().success());
    let paths = [("LD_PRELOAD", "faults.so"), ("FINDDB_LOCAL_DIR", "mirrors")];
    in_own_process(paths.map(|(name, file)| (name, sandbox.path(file))), body);
}

fn admin(sandbox: &Sandbox, name: &str) -> Store {
    Store::open(builder().store(sandbox.path(name))).unwrap()
}

/// Checks a store, and returns its digest. A store without a file has none.
#[track_caller]
fn state_of(sandbox: &Sandbox, name: &str) -> Option<u128> {
    let store = sandbox.path(name).exists().then(|| admin(sandbox, name))?;
    assert_eq!(store.check(&NONE).unwrap()[0].findings, NONE);
    Some(store.digest(&NONE, &Filter::default()).unwrap()[0])
}

fn copy_of(original: &Sandbox) -> Sandbox {
    let copy = Sandbox::new();
    for folder in ["", "team"].into_iter().filter(|it| original.path(it).exists()) {
        fs::create_dir_all(copy.path(folder)).unwrap();
        for file in original.path(folder).read_dir().unwrap().map(Result::unwrap) {
            if file.path().is_file() {
                fs::copy(file.path(), copy.path(folder).join(file.file_name())).unwrap();
            }
        }
    }
    copy
}

/// Runs `operation` on a copy of `start` for each of its I/O calls, which fails alone and then with
/// all later ones. The `state` must then be as before or as after, and as after if the operation has
/// claimed success or is run again.
fn fail_each_call<S: PartialEq + std::fmt::Debug>(
    start: &Sandbox,
    operation: impl Fn(&Sandbox) -> finddb::Result<()>,
    state: impl Fn(&Sandbox) -> S,
) -> [S; 2] {
    // SAFETY: the preloaded library defines three integers under this name, and is never unloaded.
    let faults = unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"faults".as_ptr()).cast::<[AtomicI32; 3]>().as_ref()
    };
    let [failing, lasts, calls] = faults.unwrap();
    let whole = copy_of(start);
    let before = state(&whole);
    operation(&whole).unwrap();
    let after = state(&whole);

    let mut refusals = 0;
    for (number, is_lasting) in (1..).flat_map(|number| [(number, 0), (number, 1)]) {
        let sandbox = copy_of(start);
        for (variable, value) in [(calls, 0), (lasts, is_lasting), (failing, number)] {
            variable.store(value, Ordering::Relaxed);
        }
        let result = operation(&sandbox);
        failing.store(0, Ordering::Relaxed);
        if calls.load(Ordering::Relaxed) < number {
            assert!(refusals > 10, "only {refusals} of {number} calls made it fail");
            break;
        }
        let now = state(&sandbox);
        let is_right = now == after || (now == before && result.is_err());
        assert!(is_right, "call {number}, {is_lasting}: {result:?} left {now:?} of {after:?}");
        refusals += usize::from(result.is_err());
        if now != after && is_lasting == 1 {
            operation(&sandbox).unwrap();
            assert_eq!(state(&sandbox), after, "call {number}");
        }
    }
    [before, after]
}

fn user_store(sandbox: &Sandbox) -> Option<u128> {
    state_of(sandbox, "user.db")
}

fn ban(sandbox: &Sandbox) -> finddb::Result<()> {
    let problems = Some((0..3).map(problem).collect());
    let scope = RuleScope { solver: "tunable".into(), problems, force: true, ..Default::default() };
    admin(sandbox, "user.db").ban(&scope, "").map(drop)
}

#[test]
fn in_an_append() {
    with_faults(|| {
        let [before, after] = fail_each_call(&searched(2), ban, user_store);
        assert_ne!(before, after);
    });
}

/// A host goes on from memory, so its `flush` tells whether the rows are in the file.
#[test]
fn in_a_search() {
    with_faults(|| {
        let search = |sandbox: &Sandbox| {
            let db = host(&sandbox.path("user.db"));
            assert_eq!(db.request(&problem(9)).search().unwrap().time_ms(), Some(1.0));
            db.flush()
        };
        let is_finished = |sandbox: &Sandbox| {
            user_store(sandbox).unwrap();
            let copy = copy_of(sandbox);
            let db = host(&copy.path("user.db"));
            [0, 9].map(|size| db.request(&problem(size)).search().unwrap().measured() == 0)
        };
        assert_eq!(fail_each_call(&searched(1), search, is_finished), [[true, false], [true; 2]]);
    });
}

#[test]
fn in_an_import() {
    with_faults(|| {
        let file = [project_file("tests/samples/gfx90a68.HIP.fdb.txt")];
        let options = ImportOptions::default();
        let import = |it: &Sandbox| admin(it, "user.db").import(&file, &options).map(drop);
        let [before, after] = fail_each_call(&searched(2), import, user_store);
        assert_ne!(before, after);
    });
}

#[test]
fn in_a_migration() {
    with_faults(|| {
        let start = Sandbox::new();
        fs::copy(project_file("tests/stores/format-1.db"), start.path("user.db")).unwrap();
        let [before, after] = fail_each_call(&start, ban, user_store);
        assert_ne!(before, after);
    });
}

#[test]
fn in_a_pack() {
    with_faults(|| {
        let options = PackOptions::default();
        let pack = |it: &Sandbox| admin(it, "user.db").pack(it.path("pack.db"), &options).map(drop);
        let both = |it: &Sandbox| [user_store(it), state_of(it, "pack.db")];
        let [[user, before], after] = fail_each_call(&searched(2), pack, both);
        assert_eq!((before, after), (None, [user; 2]));
    });
}

#[test]
fn in_a_restore() {
    with_faults(|| {
        let start = searched(3);
        let store = admin(&start, "user.db");
        store.backup(start.path("backup.db"), false).unwrap();
        store.prune(&PruneOptions { all: true, ..Default::default() }).unwrap();
        super::search(&host(&start.path("user.db")), 7);
        let restore = |it: &Sandbox| admin(it, "user.db").restore(it.path("backup.db"), false);
        let [_, after] = fail_each_call(&start, |it| restore(it).map(drop), user_store);
        assert_eq!(after, state_of(&start, "backup.db"));
    });
}

#[test]
fn in_a_compaction() {
    with_faults(|| {
        let start = Sandbox::new();
        let shared = |it: &Sandbox| builder().store(it.path("user.db")).shared_dir(it.path("team"));
        let db = shared(&start).open().unwrap();
        (0..3).for_each(|size| super::search(&db, size));
        drop(db);
        let compact = |it: &Sandbox| Store::open(shared(it))?.compact().map(drop);
        // This is what a new host gets.
        let [before, after] = fail_each_call(&start, compact, |it| state_of(it, "team"));
        assert_eq!([before, after], [user_store(&start); 2]);
    });
}

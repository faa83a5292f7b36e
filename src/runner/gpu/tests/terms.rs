//! What stored rows mean to another GPU, another time limit and an edited kernel.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use super::*;
use crate::{Answer, Source, Space};

fn on_file(path: &Path) -> Builder {
    FindDb::builder().ignore_environment().store(path)
}

fn product(mock: &MockHip, name: &str) -> GpuRunner {
    let mut runner = mock.runner();
    assert_eq!(runner.device.target.product, "Emulated GPU");
    runner.device.target.product = name.to_owned();
    runner
}

fn find(builder: Builder, runner: GpuRunner, solvers: &Solvers<'_>) -> crate::Result<Answer> {
    builder.open_on_gpu(runner).unwrap().find_among(&problem(), solvers)
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn another_products_times_are_stale_and_yield_to_this_ones() {
    let (mock, folder) = (MockHip::default(), tempfile::tempdir().unwrap());
    let ask = |file: &str, name, times: [f64; 2], searches| {
        let time = move |_: &Problem, config: &Config| Ok(times[config.int::<usize>("X")?]);
        let solvers =
            Solvers::new().with(Solver::timed("s", time).space(Space::new().param("X", [0, 1])));
        let db = on_file(&folder.path().join(file)).solvers(solvers);
        let (db, problem) = (db.open_on_gpu(product(&mock, name)).unwrap(), problem());
        let answer = if searches { db.request(&problem).search() } else { db.find(&problem) };
        answer.map(|it| (it.time_ms().unwrap(), it.source())).unwrap()
    };
    let (fast, slow) = ([1.0, 2.0], [4.0, 3.0]);
    assert_eq!(ask("both.db", "H200", fast, true), (1.0, Source::Measured));
    assert_eq!(ask("both.db", "H100", slow, false), (1.0, Source::Stale));
    assert_eq!(ask("both.db", "H100", slow, true), (3.0, Source::Measured));
    assert_eq!(ask("both.db", "H100", slow, true), (3.0, Source::User));
    assert_eq!(ask("both.db", "H200", fast, true), (1.0, Source::User));

    ask("nameless.db", "", slow, true);
    assert_eq!(ask("nameless.db", "H100", slow, true), (3.0, Source::User));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn closures_are_filed_under_the_cpu_unless_the_host_names_the_gpu() {
    let (mock, folder) = (MockHip::default(), tempfile::tempdir().unwrap());
    let solvers = Solvers::new().with_fn("one", || 1).with_fn("other", || 1);
    for (choice, arch) in [(DeviceChoice::Auto, "cpu-"), (DeviceChoice::Gpu, "gfx90a")] {
        let db =
            on_file(&folder.path().join(arch)).device(choice).open_on_gpu(mock.runner()).unwrap();
        assert_eq!(db.find_among(&problem(), &solvers).unwrap().measured(), 2);
        db.each_row(|row| assert!(row.target.arch.starts_with(arch), "{row:?}")).unwrap();
    }
    // Format 1 filed them under the GPU with no product, and those rows still answer.
    let path = folder.path().join("old.db");
    find(on_file(&path).device(DeviceChoice::Gpu), product(&mock, ""), &solvers).unwrap();
    assert_eq!(find(on_file(&path), mock.runner(), &solvers).unwrap().source(), Source::User);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn an_edited_kernel_is_checked_again() {
    let (mock, folder) = (MockHip::default(), tempfile::tempdir().unwrap());
    let ask = |source: &str| {
        let solvers =
            with_harness([solver_of(launch_of(Kernel::new(source, "twice"), Flaw::None))]);
        let answer = find(on_file(&folder.path().join("user.db")), mock.runner(), &solvers);
        answer.map(|it| (it.checked(), it.measured())).map_err(|error| error.to_string())
    };
    assert_eq!(ask(DOUBLE), Ok((true, 1)));
    assert_eq!(ask(DOUBLE), Ok((true, 0)));
    let error = ask(&DOUBLE.replace("2 * in[i]", "3 * in[i]")).unwrap_err();
    assert!(error.contains("twice failed (wrong"), "{error}");
    assert_eq!(ask(DOUBLE), Ok((true, 0)));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_timeout_is_tried_again_only_under_a_longer_limit() {
    let (mock, folder) = (MockHip::default(), tempfile::tempdir().unwrap());
    let ask = |seconds: u64| {
        // This solver stands in for a program that takes five seconds.
        let solver = Solver::timed("slow", move |_, config| match config.int("X")? {
            0 => Ok(9.0),
            _ if seconds < 5 => Err(Failure::new(crate::FailureKind::Timeout, "too long")),
            _ => Ok(1.0),
        });
        let timeout = Duration::from_secs(seconds);
        let solver = solver.space(Space::new().param("X", [0, 1])).in_own_process(timeout);
        let db = on_file(&folder.path().join("user.db")).solvers(Solvers::new().with(solver));
        let answer = db.open_on_gpu(mock.runner()).unwrap().request(&problem()).search().unwrap();
        (answer.config().to_string(), answer.measured())
    };
    let expected = [(2, "X=0", 2), (2, "X=0", 0), (1, "X=0", 0), (3, "X=0", 1), (6, "X=1", 1)];
    for (seconds, config, measured) in expected {
        assert_eq!(ask(seconds), (config.to_owned(), measured), "{seconds} s");
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_kernel_that_aborts_its_host_is_not_tried_again() {
    if let Some(store) = std::env::var_os("STORE") {
        let program = |_: &Problem, config: &Config, _: &_| {
            let flaw = [Flaw::None, Flaw::WritesFarAway][config.int::<usize>("X")?];
            Ok(GpuProgram::new([launch(flaw)]))
        };
        let solver = Solver::gpu("twice", program).space(Space::new().param("X", [0, 1]));
        let db = on_file(store.as_ref()).solvers(with_harness([solver]));
        let db = db.open_on_gpu(GpuRunner::open(&DeviceChoice::Hip(0), options()).unwrap());
        let answer = db.unwrap().request(&problem()).search().unwrap();
        return assert_eq!(answer.config().to_string(), "X=0");
    }
    let (mock, folder) = (MockHip::default(), tempfile::tempdir().unwrap());
    mock.set("abort_on_fault", 1);
    let run = || {
        let mut test = own_process::this_test();
        test.current_dir(&folder).envs(mock.env()).env("STORE", "user.db").output().unwrap().status
    };
    assert_eq!([run().signal(), run().code()], [Some(libc::SIGABRT), Some(0)]);
}

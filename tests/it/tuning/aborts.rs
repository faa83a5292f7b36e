//! A config that aborts the process is not tried again, and a kill blames none.

use std::os::unix::process::ExitStatusExt;

use finddb::check::attempt;
use finddb::{Config, Fault, Measurer, Problem, Solver, Solvers, Space};

use crate::embedding::{builder, problem};
use crate::own_process::this_test;
use crate::support::Sandbox;

/// Ends the process when config 2 runs, in the way that is named.
struct Faulty(String);

impl Faulty {
    fn run(&self, config: &Config) {
        let signal = match (config.int("X"), &*self.0) {
            (Ok(2), "abort" | "witness") => {
                std::thread::spawn(|| std::process::abort()).join().unwrap()
            }
            (Ok(2), "kill") => "-KILL",
            (Ok(2), "watchdog") => "-ABRT",
            _ => return,
        };
        let command = format!("kill {signal} {}", std::process::id());
        std::process::Command::new("sh").args(["-c", &command]).status().unwrap();
        std::thread::park();
    }
}

impl Measurer for Faulty {
    fn check(&self, _: &Problem, config: &Config) -> Result<bool, Fault> {
        if self.0 == "witness" {
            let witness = Config::new([("X", 2)]);
            attempt(Some(&witness), || self.run(&witness));
        }
        self.run(config);
        Ok(true)
    }

    fn sample(&self, _: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault> {
        Ok(vec![9.0 - config.int::<u8>("X")? as f32; count])
    }
}

#[test]
fn only_a_config_that_aborts_the_process_is_ruled_out() {
    if let (Some(store), Ok(fault)) = (std::env::var_os("STORE"), std::env::var("FAULT")) {
        let solver = Solver::measured_by("s", Faulty(fault)).space(Space::new().param("X", 0..3));
        let db = builder().store(store).solvers(Solvers::new().with(solver)).open().unwrap();
        let winner = db.request(&problem()).search().unwrap().config().int::<i32>("X").unwrap();
        std::process::exit(winner);
    }
    let sandbox = Sandbox::new();
    for (faults, signal, winner) in [
        (["abort"; 3], libc::SIGABRT, 1),
        (["witness"; 3], libc::SIGABRT, 1),
        (["kill", "kill", "none"], libc::SIGKILL, 2),
        (["watchdog", "watchdog", "none"], libc::SIGABRT, 2),
    ] {
        let store = sandbox.path(&format!("{}/user.db", faults[0]));
        let run = |fault| {
            let mut test = this_test();
            test.current_dir(sandbox.path(""))
                .env("STORE", &store)
                .env("FAULT", fault)
                .output()
                .unwrap()
                .status
        };
        let [first, second, last] = faults.map(run);
        assert_eq!((first.signal(), last.code()), (Some(signal), Some(winner)), "{faults:?}");
        assert_eq!(second.signal().is_some(), winner == 2, "{faults:?}");
        let mut failed = Vec::new();
        let db = builder().store(&store).open().unwrap();
        db.each_row(|row| failed.extend(row.failure.and(row.config.map(String::from)))).unwrap();
        assert_eq!(failed, ["X=2"][..usize::from(winner == 1)], "{faults:?}");
    }
}

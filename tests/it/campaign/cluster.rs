//! A Slurm of one node on loopback, which ends with the value.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use super::{run, wait_for, write_script};
use crate::support::Sandbox;

pub struct Cluster {
    daemons: Vec<Child>,
    home: Sandbox,
}

impl Cluster {
    pub fn start() -> Self {
        let home = Sandbox::new();
        let root = home.path(".").canonicalize().unwrap().display().to_string();
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let host = host.trim().split('.').next().unwrap();
        let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller_port, node_port] = free.map(|it| it.local_addr().unwrap().port());
        ["state", "spool"].iter().for_each(|name| fs::create_dir(home.path(name)).unwrap());
        let key = home.write("key", Vec::from_iter((0..1024).map(|_| fastrand::u8(..))));
        fs::set_permissions(key, Permissions::from_mode(0o600)).unwrap();
        // Every job finds an empty local disk, as it would on another node.
        write_script(
            &home,
            "prolog",
            &format!("echo export FINDDB_LOCAL_DIR={root}/$SLURM_JOB_ID"),
        );
        let settings = format!(
            "ClusterName=test SlurmUser=root MaxArraySize=10 SlurmctldHost={host}(127.0.0.1)
             SlurmctldPort={controller_port} SlurmdPort={node_port}
             CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
             AuthType=auth/munge CredType=cred/munge AuthInfo=socket={root}/munge
             ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none
             SelectType=select/cons_tres SelectTypeParameters=CR_CPU
             SchedulerParameters=batch_sched_delay=0,sched_interval=1
             SlurmdParameters=config_overrides TaskProlog={root}/prolog
             StateSaveLocation={root}/state SlurmdSpoolDir={root}/spool
             SlurmctldPidFile={root}/controller.pid SlurmdPidFile={root}/node.pid"
        );
        let settings = settings.split_whitespace().collect::<Vec<_>>().join("\n");
        let node = format!("NodeName={host} NodeAddr=127.0.0.1 CPUs=4");
        home.write(
            "slurm.conf",
            format!("{settings}\n{node}\nPartitionName=p Nodes=ALL Default=YES\n"),
        );

        let mut cluster = Self { daemons: Vec::new(), home };
        let files = ["key-file=key", "socket=munge", "pid-file=munge.pid", "seed-file=seed"];
        let files = files.map(|it| format!("--{}", it.replace('=', &format!("={root}/"))));
        cluster.launch("munged", &[&["-F".to_owned(), "-f".to_owned()], &files[..]].concat());
        wait_for(|| cluster.home.path("munge").exists().then_some(()));
        cluster.launch("slurmctld", &["-D".to_owned()]);
        cluster.launch("slurmd", &["-D".to_owned()]);
        wait_for(|| (cluster.ask(&["sinfo", "-h", "-o%T"]) == "idle").then_some(()));
        cluster
    }

    fn launch(&mut self, name: &str, arguments: &[String]) {
        let log = File::options().create(true).append(true).open(self.home.path("log")).unwrap();
        let mut command = Command::new(format!("/usr/sbin/{name}"));
        self.admit(&mut command).args(arguments).current_dir(self.home.path(""));
        let daemon = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        self.daemons.push(daemon.unwrap_or_else(|error| panic!("{name}: {error}")));
    }

    /// Points a command at this cluster, and at no other.
    pub fn admit<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("SLURM_CONF", self.home.path("slurm.conf"))
    }

    /// What one of Slurm's commands prints.
    pub fn ask(&self, words: &[&str]) -> String {
        run(self.admit(Command::new(words[0]).args(&words[1..]))).stdout.trim().to_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.daemons.len() == 3 {
            self.ask(&["scancel", "--partition=p"]);
            let deadline = Instant::now() + Duration::from_secs(20);
            while !self.ask(&["squeue", "-h"]).is_empty() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        for daemon in self.daemons.iter_mut().rev() {
            _ = daemon.kill();
            _ = daemon.wait();
        }
        if std::thread::panicking() {
            let log = fs::read_to_string(self.home.path("log")).unwrap_or_default();
            _ = std::io::Write::write_all(&mut std::io::stderr(), log.as_bytes());
        }
    }
}

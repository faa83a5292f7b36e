//! The lock that keeps finddb's other work off a device during a measurement.

use std::collections::HashMap;
use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{
    Arc, Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak,
};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};

use super::driver::{Called, Entered, Event, Handle, Locations};
use super::{GpuError, GpuResult};
use crate::os::fork::unpoisoned;
use crate::os::{lock, stop};

/// This ignores `TMPDIR`, which differs between users.
const DEFAULT_DIR: &str = "/tmp";
const WARN_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);
/// Once this many streams are tracked, the idle streams are forgotten.
const MAX_STREAMS: usize = 64;

static DEVICE_LOCKS: Mutex<Vec<Weak<DeviceLock>>> = Mutex::new(Vec::new());

/// Runs `work` while no other measurement of finddb's, in any process, uses the GPU with this PCI
/// address, such as `0000:c1:00.0`. A host that times GPU work by its own means calls it around
/// each timing. `work` must not measure or launch through finddb on that GPU, which would deadlock.
///
/// Within a [`Measurer`](crate::Measurer), the wait keeps to the time limit and the cancel flag of
/// the request. The measurer should then return the error, which is held against no candidate.
pub fn with_device_lock<T>(pci_address: &str, work: impl FnOnce() -> T) -> crate::Result<T> {
    with_device_lock_unless(pci_address, || false, work)
}

/// Like [`with_device_lock`], but fails if `is_interrupted` returns true during the wait.
pub fn with_device_lock_unless<T>(
    pci_address: &str,
    is_interrupted: impl Fn() -> bool,
    work: impl FnOnce() -> T,
) -> crate::Result<T> {
    let device_lock = DeviceLock::of(pci_address, Locations::from_env().lock_dir.as_deref());
    let _exclusive = device_lock.exclusive_unless(&is_interrupted)?;
    Ok(work())
}

/// A process has one lock for each device, which all its handles share. A measurer takes
/// `measurers`, the lock file and `launchers`, in that order.
pub(super) struct DeviceLock {
    lock_file: PathBuf,
    /// This mutex queues the measurers of this process, so that only one waits for the lock file.
    measurers: Mutex<()>,
    launchers: RwLock<()>,
    /// An event after the last launch on each stream. The key includes the thread, since one handle
    /// may name a per-thread stream.
    in_flight: Mutex<HashMap<(ThreadId, Handle), Event>>,
    warning: Once,
    /// A long wait has failed, and nobody in this process has had a turn since.
    is_stuck: AtomicBool,
}

/// Exclusive use of the device, until it is dropped.
pub(super) struct ExclusiveGuard<'a> {
    _launchers: RwLockWriteGuard<'a, ()>,
    _processes: Option<FileLock>,
    _measurers: MutexGuard<'a, ()>,
}

impl DeviceLock {
    pub fn of(pci_id: &str, dir: Option<&Path>) -> Arc<Self> {
        let id = pci_id.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let lock_file = dir.unwrap_or(Path::new(DEFAULT_DIR)).join(format!("finddb-{id}.lock"));
        let mut device_locks = lock(&DEVICE_LOCKS);
        device_locks.retain(|device_lock| device_lock.strong_count() > 0);
        let known =
            device_locks.iter().filter_map(Weak::upgrade).find(|it| it.lock_file == lock_file);
        known.unwrap_or_else(|| {
            let (measurers, launchers, in_flight, is_stuck) = Default::default();
            let warning = Once::new();
            let device_lock =
                Arc::new(Self { lock_file, measurers, launchers, in_flight, warning, is_stuck });
            device_locks.push(Arc::downgrade(&device_lock));
            device_lock
        })
    }

    /// Waits until other measurers are done, and winners that this process launched have ended.
    pub fn exclusive(&self) -> GpuResult<ExclusiveGuard<'_>> {
        self.exclusive_unless(&|| false)
    }

    fn exclusive_unless(&self, is_interrupted: &dyn Fn() -> bool) -> GpuResult<ExclusiveGuard<'_>> {
        let mut wait =
            Wait { device_lock: self, start: Instant::now(), is_interrupted, has_warned: false };
        let _measurers = wait.until(|| unpoisoned(self.measurers.try_lock()))?;
        let _processes = self.lock_out_processes(&mut wait)?;
        self.is_stuck.store(false, Ordering::Relaxed);
        let _launchers = self.launchers.write().unwrap_or_else(PoisonError::into_inner);
        let mut in_flight = lock(&self.in_flight);
        for event in in_flight.values() {
            if !event.wait(GIVE_UP_AFTER).map_err(|error| GpuError::Device(error.to_string()))? {
                return Err(GpuError::Device("a program that was launched has not ended".into()));
            }
        }
        in_flight.clear();
        Ok(ExclusiveGuard { _launchers, _processes, _measurers })
    }

    /// Blocks this process's measurers. Work that outlasts the guard needs [`Self::track`].
    pub fn shared(&self) -> RwLockReadGuard<'_, ()> {
        self.launchers.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the next measurer wait for what is now on a stream.
    ///
    /// # Safety
    /// The stream must be alive, and not capturing.
    pub unsafe fn track(&self, entered: &Entered<'_>, stream: Handle) -> Called {
        let (mut in_flight, key) = (lock(&self.in_flight), (thread::current().id(), stream));
        if in_flight.len() >= MAX_STREAMS && !in_flight.contains_key(&key) {
            in_flight.retain(|_, event| matches!(event.wait(Duration::ZERO), Ok(false)));
        }
        let event = in_flight.remove(&key).map_or_else(|| Event::new(entered, false), Ok)?;
        // SAFETY: the caller vouches for the stream.
        unsafe { in_flight.entry(key).or_insert(event).record(stream) }
    }

    fn lock_out_processes(&self, wait: &mut Wait<'_>) -> GpuResult<Option<FileLock>> {
        let try_lock = |file: &File| match file.try_lock() {
            Err(TryLockError::WouldBlock) => None,
            tried => Some(tried.map_err(io::Error::from)),
        };
        let locked = match open_shared(&self.lock_file) {
            Ok(file) => wait.until(|| try_lock(&file))?.map(|()| FileLock(file)),
            Err(error) => Err(error),
        };
        let warn = |error: &io::Error| {
            let path = self.lock_file.display();
            log::warn!("cannot lock {path} ({error}): other processes may disturb timings");
        };
        Ok(locked.inspect_err(|error| self.warning.call_once(|| warn(error))).ok())
    }

    /// Says who holds the lock. The kernel does not list the processes of other containers.
    fn holder(&self) -> String {
        let process = || {
            let inode = format!(":{}", self.lock_file.metadata().ok()?.ino());
            let locks = std::fs::read_to_string("/proc/locks").ok()?;
            let mut lines = locks.lines().map(|line| Vec::from_iter(line.split_whitespace()));
            let id = lines.find_map(|words| match words[..] {
                [_, "FLOCK", _, _, id, file, ..] if file.ends_with(&inode) => Some(id),
                _ => None,
            })?;
            let read = |file| std::fs::read_to_string(format!("/proc/{id}/{file}")).ok();
            let is_stopped = read("status")?.contains("\nState:\tT");
            let state = if is_stopped { ", which is stopped" } else { "" };
            Some(format!("process {id} ({}{state})", read("comm")?.trim_end().escape_debug()))
        };
        let process = process().unwrap_or_else(|| "another process".to_owned());
        format!("{process} holds {}", self.lock_file.display())
    }
}

/// One measurer's wait for its turn.
struct Wait<'w> {
    device_lock: &'w DeviceLock,
    start: Instant,
    is_interrupted: &'w dyn Fn() -> bool,
    has_warned: bool,
}

impl Wait<'_> {
    fn until<T>(&mut self, mut attempt: impl FnMut() -> Option<T>) -> GpuResult<T> {
        let DeviceLock { is_stuck, .. } = self.device_lock;
        loop {
            if let Some(value) = attempt() {
                return Ok(value);
            }
            let waited = self.start.elapsed();
            if stop::gives_up(waited, is_stuck.load(Ordering::Relaxed))
                || waited >= GIVE_UP_AFTER
                || (self.is_interrupted)()
            {
                is_stuck.fetch_or(waited >= WARN_AFTER, Ordering::Relaxed);
                let holder = self.device_lock.holder();
                return Err(GpuError::Device(format!("the GPU is in use: {holder}")));
            }
            if waited >= WARN_AFTER && !std::mem::replace(&mut self.has_warned, true) {
                log::warn!("waiting for the GPU: {}", self.device_lock.holder());
            }
            // A busy holder leaves only short gaps between its turns.
            thread::sleep(Duration::from_micros(200));
        }
    }
}

struct FileLock(File);

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing would not unlock the file while a child that is being spawned shares it.
        _ = self.0.unlock();
    }
}

/// Opens a file that every user can lock, in a directory that every user can write to.
fn open_shared(path: &Path) -> io::Result<File> {
    // The file is opened read-only and created in a separate step, because Linux refuses to open
    // another user's file in /tmp with O_CREAT.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let open = || io::Result::Ok(File::from(rustix::fs::open(path, flags, Mode::empty())?));
    let file = match open() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // `create_new` follows no symbolic link either. Another process may create the file
            // first.
            match File::create_new(path) {
                Ok(file) => file.set_permissions(Permissions::from_mode(0o644))?,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
            open()
        }
        opened => opened,
    }?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a plain file")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_holds_a_file_lock_that_every_user_can_see() {
        let dir = tempfile::tempdir().unwrap();
        let device_lock = DeviceLock::of("0000:C1:00.0", Some(dir.path()));
        assert!(Arc::ptr_eq(&device_lock, &DeviceLock::of("0000:c1:00.0", Some(dir.path()))));
        let path = dir.path().join("finddb-0000-c1-00-0.lock");
        let is_free =
            || File::open(&path).ok().filter(|it| it.try_lock().is_ok()).map(FileLock).is_some();

        let exclusive = device_lock.exclusive().unwrap();
        assert!(!is_free());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o644);
        drop(exclusive);
        assert!(is_free());
    }

    #[test]
    fn a_link_in_the_lock_files_place_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        let (device_lock, target) =
            (DeviceLock::of("1", Some(dir.path())), dir.path().join("target"));
        std::os::unix::fs::symlink(&target, &device_lock.lock_file).unwrap();
        assert!(device_lock.exclusive().unwrap()._processes.is_none());
        assert!(!target.exists());
        std::fs::write(&target, "").unwrap();
        assert!(device_lock.exclusive().unwrap()._processes.is_none());
    }
}

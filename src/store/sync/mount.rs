//! Tells a network file system from a local one.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The `statfs` types of file systems that several nodes mount.
const NETWORK_TYPES: [u32; 15] = [
    0x0000_6969, // NFS
    0x0BD0_0BD0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x00C3_6400, // Ceph
    0xAAD7_AAEA, // PanFS
    0x1803_1977, // WekaFS
    0x2003_0528, // OrangeFS
    0x0116_1970, // GFS2
    0x7461_636F, // OCFS2
    0x5346_414F, // AFS
    0x6B41_4653, // kAFS
    0x0000_517B, // SMB
    0xFE53_4D42, // SMB2
    0xFF53_4D42, // CIFS
];
/// The types by which a virtual machine or a sandbox sees its host's folders. The two sides share
/// neither locks nor mapped memory, which a write-ahead log needs.
const GUEST_TYPES: [u32; 3] = [
    0x0102_1997, // 9p, as in WSL2 and gVisor
    0x786F_4256, // VirtualBox
    0x7C7C_6673, // Parallels
];
/// virtiofs has this type too.
const FUSE: u32 = 0x6573_5546;
/// Most FUSE mounts are remote, so only those with these names count as local.
const LOCAL_FUSE: [&str; 9] = [
    "fuseblk",
    "fuse.fuse-overlayfs",
    "fuse.squashfuse",
    "fuse.squashfuse_ll",
    "fuse.ext4",
    "fuse.bindfs",
    "fuse.encfs",
    "fuse.gocryptfs",
    "fuse.mergerfs",
];

/// Whether a file is on a file system that another kernel may use too, or would be if it were made.
pub(super) fn is_networked(path: &Path) -> bool {
    match nearest_type(path) {
        Some((FUSE, existing)) => {
            let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
            !existing.metadata().is_ok_and(|it| is_local_fuse(&mounts, it.dev()))
        }
        Some((kind, _)) => NETWORK_TYPES.contains(&kind) || GUEST_TYPES.contains(&kind),
        None => false,
    }
}

/// Whether a file is surely on a file server. A user who says that any other folder is this node's
/// own is believed, since a sandbox may have no other kind.
pub(super) fn is_on_a_server(path: &Path) -> bool {
    nearest_type(path).is_some_and(|(kind, _)| NETWORK_TYPES.contains(&kind))
}

/// The type of the file system of the path's nearest ancestor that exists, and that ancestor.
fn nearest_type(path: &Path) -> Option<(u32, PathBuf)> {
    let path = std::path::absolute(path).ok()?;
    path.ancestors().find_map(|it| Some((file_system_type(it)?, it.to_owned())))
}

/// This calls libc, because rustix makes the system call itself. It would bypass a preloaded
/// library that stands in for a network file system, as the one in the tests does.
fn file_system_type(path: &Path) -> Option<u32> {
    let path = CString::new(path.as_os_str().as_encoded_bytes()).ok()?;
    let mut about = MaybeUninit::<libc::statfs>::zeroed();
    // SAFETY: both pointers are valid for the call, and zeros are a valid `statfs`.
    let (status, about) =
        unsafe { (libc::statfs(path.as_ptr(), about.as_mut_ptr()), about.assume_init()) };
    (status == 0).then_some(about.f_type as u32)
}

pub(super) fn is_local_fuse(mountinfo: &str, device: u64) -> bool {
    let number = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mut mounts = mountinfo.lines().filter(|line| line.split(' ').nth(2) == Some(&number));
    let name = mounts.find_map(|line| line.split_once(" - ")?.1.split(' ').next());
    name.is_some_and(|name| LOCAL_FUSE.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuse_mount_goes_by_its_name() {
        let mounts = "61 1 0:51 / /far rw shared:9 - fuse.sshfs me@far:/ rw\n\
                      62 1 0:52 / /near rw - fuse.fuse-overlayfs overlay rw\n\
                      63 1 0:53 / /disk rw - fuseblk /dev/sdb1 rw\n\
                      64 1 0:54 / /host rw - virtiofs share rw\n\
                      65 1 0:55 / /bucket rw - fuse.gcsfuse bucket rw\n\
                      66 1 0:56 / /nameless rw - fuse /dev/fuse rw\n";
        let local = (51..=57).filter(|&minor| is_local_fuse(mounts, rustix::fs::makedev(0, minor)));
        assert_eq!(local.collect::<Vec<_>>(), [52, 53]);
    }
}

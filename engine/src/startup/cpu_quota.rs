//! The fraction of a core in this process's CPU quota. std and num_cpus both round it away.

use std::fs::read_to_string;
use std::num::NonZeroUsize;
use std::path::Path;

/// What the quota allows beyond `whole_cores`, if there is another core to use it on. Otherwise 0.
pub fn beyond(whole_cores: NonZeroUsize) -> f64 {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let Some(quota) = least_quota(Path::new("/sys/fs/cgroup"), &groups) else { return 0.0 };
    let rest = quota - whole_cores.get() as f64;
    if (0.0..1.0).contains(&rest) && num_cpus::get() > whole_cores.get() { rest } else { 0.0 }
}

/// In cores, over the process's groups and their parents. Each line of `groups` is `ID:CONTROLLERS:PATH`.
fn least_quota(mount: &Path, groups: &str) -> Option<f64> {
    let mut quotas = Vec::new();
    for line in groups.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        // Version 2 names no controllers. In version 1 those without a quota have no such files.
        let root = mount.join(controllers);
        let own = root.join(path.trim_start_matches('/'));
        quotas.extend(own.ancestors().take_while(|group| group.starts_with(&root)).filter_map(quota_of));
    }
    quotas.into_iter().reduce(f64::min)
}

/// No limit is written as `max` in version 2, and as -1 in version 1.
fn quota_of(group: &Path) -> Option<f64> {
    let read = |name| read_to_string(group.join(name)).ok();
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    let mut microseconds = text.split_whitespace().map(|word| word.parse::<u32>().ok());
    Some(f64::from(microseconds.next()??) / f64::from(microseconds.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_quota_above_the_process_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/cpu.max", "150000 100000\n"),
            ("pod/engine/cpu.max", "max 100000\n"),
            ("cpu,cpuacct/cpu.cfs_quota_us", "125000\n"),
            ("cpu,cpuacct/cpu.cfs_period_us", "50000\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(least_quota(mount.path(), "0::/pod/engine\n"), Some(1.5));
        // A container of version 1 has its own group mounted at the root, and is told the host's path.
        assert_eq!(least_quota(mount.path(), "4:memory:/host/id\n3:cpu,cpuacct:/host/id\n"), Some(2.5));
        assert_eq!(least_quota(mount.path(), "0::/other\n"), None);
    }
}

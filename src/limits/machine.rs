//! How much memory the system lets this process have.

/// The machine's memory in bytes.
#[cfg(not(target_os = "linux"))]
pub(super) fn memory() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    Some(system.total_memory()).filter(|&total| total > 0)
}

/// The machine's memory in bytes, or the limit of the process's control group if that is less.
#[cfg(target_os = "linux")]
pub(super) fn memory() -> Option<u64> {
    linux::memory(&|path| Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned()))
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::{Path, PathBuf};

    /// Gives the text of a file, if there is one.
    type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

    pub(super) fn memory(read: Read) -> Option<u64> {
        let groups = read("/proc/self/cgroup".as_ref()).unwrap_or_default();
        let mounts = read("/proc/self/mountinfo".as_ref()).unwrap_or_default();
        let mut limits = Vec::from_iter(installed(read));
        for hierarchy in mounts.lines().filter_map(Hierarchy::of_mount) {
            limits.extend(hierarchy.limits(&groups, read));
        }
        limits.into_iter().min()
    }

    fn installed(read: Read) -> Option<u64> {
        let text = read("/proc/meminfo".as_ref())?;
        let line = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
        Some(kibibytes * 1024)
    }

    /// A mounted tree of control groups that can limit memory.
    struct Hierarchy {
        is_version_2: bool,
        /// The group that the mount shows at its top. In a container that is the container's own.
        top_group: PathBuf,
        mount_point: PathBuf,
    }

    impl Hierarchy {
        /// Reads a line of `mountinfo`: `ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS`.
        fn of_mount(line: &str) -> Option<Self> {
            let (mount, file_system) = line.split_once(" - ")?;
            let is_version_2 = match file_system.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => true,
                ["cgroup", _, options] if lists_memory(options) => false,
                _ => return None,
            };
            let path = |field| Some(mount.split(' ').nth(field)?.replace("\\040", " ").replace("\\134", "\\").into());
            Some(Self { is_version_2, top_group: path(3)?, mount_point: path(4)? })
        }

        /// The process's group in this tree. The lines of `groups` are `ID:CONTROLLERS:PATH`.
        fn own_group<'a>(&self, groups: &'a str) -> Option<&'a Path> {
            for line in groups.lines() {
                let (_, rest) = line.split_once(':')?;
                let (controllers, path) = rest.split_once(':')?;
                let is_this_tree = if self.is_version_2 { controllers.is_empty() } else { lists_memory(controllers) };
                if is_this_tree {
                    return Some(Path::new(path));
                }
            }
            None
        }

        /// The limits of the process's group and of all groups above it.
        fn limits(&self, groups: &str, read: Read) -> Vec<u64> {
            let below_top = self.own_group(groups).and_then(|group| group.strip_prefix(&self.top_group).ok());
            let mut limits = Vec::new();
            for group in below_top.unwrap_or(Path::new("")).ancestors() {
                let folder = self.mount_point.join(group);
                let name = if self.is_version_2 { "memory.max" } else { "memory.limit_in_bytes" };
                // A group of version 2 without a limit has the word `max`.
                limits.extend(read(&folder.join(name)).and_then(|text| text.trim().parse::<u64>().ok()));
            }
            if !self.is_version_2 {
                // This also counts the groups above a container's own, which the mount hides.
                let statistics = read(&self.mount_point.join("memory.stat")).unwrap_or_default();
                let inherited = statistics.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit "));
                limits.extend(inherited.and_then(|text| text.parse::<u64>().ok()));
            }
            limits
        }
    }

    fn lists_memory(controllers: &str) -> bool {
        controllers.split(',').any(|controller| controller == "memory")
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        const VERSION_1: &str =
            "8 7 0:1 / /cg/cpu rw - cgroup cgroup rw,cpu\n9 7 0:2 / /cg rw - cgroup cgroup rw,memory";
        const VERSION_2: &str = "9 7 0:2 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";

        fn memory_with(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
            let system = [
                ("/proc/meminfo", "MemTotal:  8 kB\n"),
                ("/proc/self/cgroup", groups),
                ("/proc/self/mountinfo", mounts),
            ];
            memory(&|path| system.iter().chain(files).find(|file| path == Path::new(file.0)).map(|file| file.1.into()))
        }

        #[test]
        fn the_least_limit_of_the_group_and_its_ancestors_holds() {
            let own = ("/cg/a/b/memory.max", "3000\n");
            let sibling = ("/cg/a/c/memory.max", "1\n");
            assert_eq!(memory_with("0::/a/b", VERSION_2, &[own, sibling, ("/cg/a/memory.max", "max\n")]), Some(3000));
            assert_eq!(memory_with("0::/a/b", VERSION_2, &[own, ("/cg/a/memory.max", "2000\n")]), Some(2000));
            assert_eq!(memory_with("0::/", VERSION_2, &[("/cg/memory.max", "1000\n")]), Some(1000));

            let groups = "5:cpu:/c\n4:memory:/a/b\n0::/";
            let unlimited = ("/cg/a/b/memory.limit_in_bytes", "9223372036854771712\n");
            assert_eq!(memory_with(groups, VERSION_1, &[unlimited]), Some(8192));
            assert_eq!(memory_with(groups, VERSION_1, &[unlimited, ("/cg/a/memory.limit_in_bytes", "500")]), Some(500));
        }

        #[test]
        fn a_container_sees_its_group_at_the_top_of_the_mount() {
            let mount = "9 7 0:2 /docker/x /cg ro - cgroup cgroup rw,memory";
            let files = [("/cg/memory.limit_in_bytes", "900"), ("/cg/job/memory.limit_in_bytes", "700")];
            assert_eq!(memory_with("4:memory:/docker/x", mount, &files), Some(900));
            assert_eq!(memory_with("4:memory:/docker/x/job", mount, &files), Some(700));
            let pod = ("/cg/memory.stat", "cache 0\nhierarchical_memory_limit 600\n");
            assert_eq!(memory_with("4:memory:/docker/x", mount, &[files[0], pod]), Some(600));
        }

        #[test]
        fn without_control_groups_the_machine_s_memory_holds() {
            assert_eq!(memory_with("", "", &[]), Some(8192));
            assert_eq!(memory(&|_| None), None);
        }
    }
}

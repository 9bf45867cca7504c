//! How much ordinary memory is left: under `--after`, in the program's cgroups, and on the machine.

use std::path::{Path, PathBuf};

use crate::proc;

/// The percentages at which memory is full, and beneath which the pressure has passed.
const FULL: usize = 95;
const CALM: usize = 90;

/// The files of a memory controller.
struct Controller {
    /// What `/proc/PID/cgroup` calls it, and its folder.
    name: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The keys of the file cache, which gives way and so does not count.
    cache: [&'static str; 2],
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        name: "",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Controller {
        name: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

pub struct Gauge {
    status: PathBuf,
    meminfo: PathBuf,
    groups: Vec<(PathBuf, &'static Controller)>,
    after: Option<usize>,
}

/// The bytes in use, those at which that is full, and those beneath which it is calm.
struct Level([usize; 3]);

impl Level {
    fn of(used: usize, total: usize) -> Self {
        Self([used, total / 100 * FULL, total / 100 * CALM])
    }
}

pub struct Reading {
    /// The program's anonymous memory.
    pub ordinary: usize,
    levels: Vec<Level>,
}

impl Reading {
    pub fn room(&self) -> usize {
        self.levels
            .iter()
            .map(|Level([used, full, _])| full.saturating_sub(*used))
            .min()
            .unwrap_or(usize::MAX)
    }

    /// Whether there would be no pressure with this much more.
    pub fn could_take(&self, bytes: usize) -> bool {
        self.levels
            .iter()
            .all(|Level([used, _, calm])| used.saturating_add(bytes) <= *calm)
    }
}

impl Gauge {
    /// `root` holds `proc` and `sys`.
    pub fn new(root: &Path, pid: i32, after: Option<usize>) -> Self {
        let process = root.join(format!("proc/{pid}"));
        let mut groups = Vec::new();
        for line in proc::read(process.join("cgroup"))
            .unwrap_or_default()
            .lines()
        {
            let [_, name, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            for controller in CONTROLLERS.iter().filter(|it| it.name == name) {
                let mount = root.join("sys/fs/cgroup").join(name);
                let folders = Path::new(path.trim_start_matches('/'))
                    .ancestors()
                    .map(|it| mount.join(it));
                groups.extend(
                    folders
                        .filter(|it| it.join(controller.limit).exists())
                        .map(|it| (it, controller)),
                );
            }
        }
        Self {
            status: process.join("status"),
            meminfo: root.join("proc/meminfo"),
            groups,
            after,
        }
    }

    pub fn read(&self) -> Reading {
        let text = |path: &Path| proc::read(path).unwrap_or_default();
        let ordinary = proc::number(&text(&self.status), "RssAnon:").unwrap_or(0) << 10;
        let meminfo = text(&self.meminfo);
        let [total, available] = ["MemTotal:", "MemAvailable:"]
            .map(|key| proc::number(&meminfo, key).map(|it| it << 10));
        let machine = total
            .zip(available)
            .map(|(total, available)| Level::of(total.saturating_sub(available), total));
        let groups = self.groups.iter().filter_map(|(folder, controller)| {
            let number = |name| text(&folder.join(name)).trim().parse::<usize>().ok();
            let limit =
                number(controller.limit).filter(|&it| total.is_none_or(|total| it < total))?;
            let stat = text(&folder.join("memory.stat"));
            let cache = controller
                .cache
                .iter()
                .filter_map(|key| proc::number(&stat, key))
                .sum();
            Some(Level::of(
                number(controller.usage)?.saturating_sub(cache),
                limit,
            ))
        });
        let own = self
            .after
            .map(|after| Level([ordinary, after, after / 100 * CALM]));
        Reading {
            ordinary,
            levels: groups.chain(machine).chain(own).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn reading(after: Option<usize>, files: &[(&str, &str)]) -> Reading {
        let root = tempfile::tempdir().unwrap();
        let machine = [
            ("proc/7/status", "RssAnon:\t  100 kB\n"),
            (
                "proc/meminfo",
                "MemTotal: 10000 kB\nMemAvailable: 9000 kB\n",
            ),
        ];
        for (path, text) in machine.iter().chain(files) {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        Gauge::new(root.path(), 7, after).read()
    }

    #[test]
    fn the_fullest_level_counts() {
        assert_eq!(reading(None, &[]).room(), 8500 << 10);
        assert_eq!(reading(Some(150 << 10), &[]).room(), 50 << 10);
        let full = reading(
            Some(1 << 30),
            &[("proc/meminfo", "MemTotal: 10000 kB\nMemAvailable: 500 kB\n")],
        );
        assert!(full.room() == 0 && !full.could_take(0));
    }

    #[test]
    fn a_parent_cgroup_counts_and_its_cache_does_not() {
        let second = reading(
            None,
            &[
                ("proc/7/cgroup", "0::/pod/app\n"),
                ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
                ("sys/fs/cgroup/pod/memory.max", "1000000\n"),
                ("sys/fs/cgroup/pod/memory.current", "990000\n"),
                (
                    "sys/fs/cgroup/pod/memory.stat",
                    "anon 5\ninactive_file 90000\nactive_file 100000\n",
                ),
            ],
        );
        assert_eq!(second.room(), 150_000);
        assert!(second.could_take(100_000) && !second.could_take(100_001));
        // A container sees its own group at the top.
        let first = reading(
            None,
            &[
                ("proc/7/cgroup", "4:memory:/docker/abc\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000000\n"),
                ("sys/fs/cgroup/memory/memory.usage_in_bytes", "950000\n"),
            ],
        );
        assert_eq!(first.room(), 0);
    }
}

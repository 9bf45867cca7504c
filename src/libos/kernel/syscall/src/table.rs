//! Every system call that is served, and its handler.

use bellows_abi::call::Ending;
use bellows_abi::file_call::Removal;
use bellows_base::errno::Result;
use bellows_base::time::{Timespec, Timeval};
use bellows_base::user::UserAddr;
use bellows_rt::stall;
use bellows_rt::user::Context;
use bellows_task::process::groups;
use bellows_task::process::ids::Kind::{Group, User};
use bellows_task::process::ids::{EFFECTIVE, REAL};
use bellows_task::signal::delivery;
use bellows_task::{Task, signal};
use linux_raw_sys::general::*;

use crate::args::Args;
use crate::buffers::Buffers;
use crate::fs::attributes::TimeFormat;
use crate::fs::path::{At, Subject};
use crate::fs::transfer::{EntryFormat, Request};
use crate::process::spawn::Library;
use crate::{fs, futex, ipc, mm, net, process, signals, system, time, timer};

/// Occlum's calls.
const SPAWN_GLIBC: u32 = 359;
const SPAWN_MUSL: u32 = 360;
/// Our own. x86-64 Linux leaves 387 to 423 unused.
const HOST_MEMORY: u32 = 400;

/// What a handler may give, for the program to find in RAX.
trait Word {
    fn word(self) -> u64;
}

impl Word for () {
    fn word(self) -> u64 {
        0
    }
}

impl Word for u64 {
    fn word(self) -> u64 {
        self
    }
}

impl Word for i32 {
    fn word(self) -> u64 {
        i64::from(self).cast_unsigned()
    }
}

impl Word for usize {
    fn word(self) -> u64 {
        self as u64
    }
}

macro_rules! table {
    ($number:expr; $($call:pat => $handler:expr,)*) => {
        match $number {
            $($call => Result::map($handler, Word::word),)*
            _ => Err(bellows_base::unsupported!(ENOSYS, "call")),
        }
    };
}

#[allow(non_upper_case_globals, reason = "the names are Linux's")]
pub fn dispatch(task: &Task, context: &mut Context, number: u32, args: &Args) -> Result<u64> {
    let (cwd, at) = (|| At::working(args, 0), || At::pair(args, 0));
    let followed = || Subject::Path(cwd(), 0);
    let unfollowed = || Subject::Path(cwd(), AT_SYMLINK_NOFOLLOW);
    let one = || Buffers::One(args.addr(1), args.size(2));
    let many = || Buffers::Many(args.addr(1), args.size(2));
    let positioned = || Request::at(args.long(3));
    let flagged = || Request::with_flags(args.long(3), args.uint(5));
    let entries = |format| {
        fs::transfer::getdents(
            task,
            args.int(0),
            args.addr(1),
            args.uint(2) as usize,
            format,
        )
    };
    let exited = || Ending::Exited(args.uint(0).to_le_bytes()[0]);
    table! { number;
        // Memory
        __NR_brk => stall::measure(|| Ok(mm::brk(task, args.size(0)))),
        __NR_mremap => stall::measure(|| mm::mremap(task, args)),
        __NR_mlock => stall::measure(|| mm::lock::mlock(task, args, 0)),
        __NR_mlock2 => stall::measure(|| mm::lock::mlock(task, args, args.uint(2))),
        __NR_munlock => stall::measure(|| mm::lock::munlock(task, args)),
        __NR_mlockall => stall::measure(|| mm::lock::mlockall(task, args.uint(0))),
        __NR_munlockall => stall::measure(|| mm::lock::munlockall(task)),
        __NR_mmap => stall::measure(|| mm::mmap::mmap(task, args)),
        __NR_munmap => stall::measure(|| mm::munmap(task.memory(), args)),
        __NR_mprotect => stall::measure(|| mm::mprotect(task.memory(), args)),
        __NR_madvise => stall::measure(|| mm::advise::madvise(task.memory(), args)),
        __NR_msync => stall::measure(|| mm::advise::msync(task.memory(), args)),
        __NR_mincore => stall::measure(|| mm::advise::mincore(task.memory(), args)),
        HOST_MEMORY => stall::measure(|| mm::host_areas::serve(task, args)),

        // Files
        __NR_read => fs::transfer::read(task, args.int(0), one(), Ok(Request::default())),
        __NR_pread64 => fs::transfer::read(task, args.int(0), one(), positioned()),
        __NR_readv => fs::transfer::read(task, args.int(0), many(), Ok(Request::default())),
        __NR_preadv => fs::transfer::read(task, args.int(0), many(), positioned()),
        __NR_preadv2 => fs::transfer::read(task, args.int(0), many(), flagged()),
        __NR_write => fs::transfer::write(task, args.int(0), one(), Ok(Request::default())),
        __NR_pwrite64 => fs::transfer::write(task, args.int(0), one(), positioned()),
        __NR_writev => fs::transfer::write(task, args.int(0), many(), Ok(Request::default())),
        __NR_pwritev => fs::transfer::write(task, args.int(0), many(), positioned()),
        __NR_pwritev2 => fs::transfer::write(task, args.int(0), many(), flagged()),
        __NR_sendfile => fs::transfer::sendfile(task, args.int(0), args.int(1), args.addr(2), args.size(3)),
        __NR_lseek => fs::transfer::lseek(task, args.int(0), args.long(1), args.uint(2)),
        __NR_open => fs::open::open(task, cwd(), args.uint(1), args.uint(2)),
        __NR_openat => fs::open::open(task, at(), args.uint(2), args.uint(3)),
        __NR_creat => fs::open::open(task, cwd(), O_CREAT | O_WRONLY | O_TRUNC, args.uint(1)),
        __NR_umask => Ok(fs::open::umask(task, args.uint(0))),
        __NR_dup => fs::control::dup(task, args.int(0)),
        __NR_dup2 => fs::control::dup2(task, args.int(0), args.int(1)),
        __NR_dup3 => fs::control::dup3(task, args.int(0), args.int(1), args.uint(2)),
        __NR_fcntl => fs::control::fcntl(task, args),
        __NR_readlink => fs::status::readlink(task, cwd(), args.addr(1), args.int(2)),
        __NR_readlinkat => fs::status::readlink(task, at(), args.addr(2), args.int(3)),
        __NR_getcwd => fs::names::getcwd(task, args.addr(0), args.size(1)),
        __NR_poll => fs::poll::poll(task, args),
        __NR_ppoll => fs::poll::ppoll(task, args),
        __NR_select => fs::poll::select(task, args),
        __NR_pselect6 => fs::poll::pselect(task, args),
        __NR_epoll_create => fs::epoll::create(task, args.int(0)),
        __NR_epoll_create1 => fs::epoll::create1(task, args.uint(0)),
        __NR_epoll_wait => fs::epoll::wait(task, args),
        __NR_epoll_pwait => fs::epoll::pwait(task, args),
        __NR_epoll_pwait2 => fs::epoll::pwait2(task, args),
        __NR_eventfd => fs::events::eventfd(task, args.uint(0), 0),
        __NR_eventfd2 => fs::events::eventfd(task, args.uint(0), args.uint(1)),
        __NR_signalfd => fs::events::signalfd(task, args, 0),
        __NR_signalfd4 => fs::events::signalfd(task, args, args.uint(3)),
        __NR_timerfd_create => fs::events::timerfd_create(task, args.uint(0), args.uint(1)),
        __NR_pidfd_open => fs::events::pidfd_open(task, args.int(0), args.uint(1)),
        __NR_memfd_create => fs::events::memfd_create(task, args.addr(0), args.uint(1)),
        __NR_close => task.files().close_as(task.pid(), args.int(0)),
        __NR_close_range => fs::control::close_range(task, args.uint(0), args.uint(1), args.uint(2)),
        __NR_flock => fs::locking::flock(task, args.int(0), args.uint(1)),
        __NR_pipe => fs::events::pipe(task, args.addr(0), 0),
        __NR_pipe2 => fs::events::pipe(task, args.addr(0), args.uint(1)),
        __NR_epoll_ctl => fs::epoll::control(task, args),
        __NR_timerfd_settime => fs::events::timerfd_settime(task, args),
        __NR_timerfd_gettime => fs::events::timerfd_gettime(task, args.int(0), args.addr(1)),
        __NR_stat => fs::status::stat(task, followed(), args.addr(1)),
        __NR_lstat => fs::status::stat(task, unfollowed(), args.addr(1)),
        __NR_fstat => fs::status::stat(task, Subject::Any(args.int(0)), args.addr(1)),
        __NR_newfstatat => fs::status::stat(task, Subject::Path(at(), args.uint(3)), args.addr(2)),
        __NR_statx => fs::status::statx(task, at(), args.uint(2), args.uint(3), args.addr(4)),
        __NR_statfs => fs::status::statfs(task, followed(), args.addr(1)),
        __NR_fstatfs => fs::status::statfs(task, Subject::Any(args.int(0)), args.addr(1)),
        __NR_access => fs::status::access(task, cwd(), args.uint(1), 0),
        __NR_faccessat => fs::status::access(task, at(), args.uint(2), 0),
        __NR_faccessat2 => fs::status::access(task, at(), args.uint(2), args.uint(3)),
        __NR_chdir => fs::names::chdir(task, followed()),
        __NR_fchdir => fs::names::chdir(task, Subject::Any(args.int(0))),
        __NR_mkdir => fs::names::mkdir(task, cwd(), args.uint(1)),
        __NR_mkdirat => fs::names::mkdir(task, at(), args.uint(2)),
        __NR_mknod => fs::names::mknod(task, cwd(), args.uint(1)),
        __NR_mknodat => fs::names::mknod(task, at(), args.uint(2)),
        __NR_rmdir => fs::names::remove(task, cwd(), Removal::Directory),
        __NR_unlink => fs::names::remove(task, cwd(), Removal::File),
        __NR_unlinkat => fs::names::unlinkat(task, at(), args.uint(2)),
        __NR_rename => fs::names::rename(task, cwd(), At::working(args, 1), 0),
        __NR_renameat => fs::names::rename(task, at(), At::pair(args, 2), 0),
        __NR_renameat2 => fs::names::rename(task, at(), At::pair(args, 2), args.uint(4)),
        __NR_link => fs::names::link(task, cwd(), At::working(args, 1), 0),
        __NR_linkat => fs::names::link(task, at(), At::pair(args, 2), args.uint(4)),
        __NR_symlink => fs::names::symlink(task, args.addr(0), At::working(args, 1)),
        __NR_symlinkat => fs::names::symlink(task, args.addr(0), At::pair(args, 1)),
        __NR_chmod => fs::attributes::chmod(task, followed(), args.uint(1)),
        __NR_fchmod => fs::attributes::chmod(task, Subject::Usable(args.int(0)), args.uint(1)),
        __NR_fchmodat => fs::attributes::chmod(task, Subject::Path(at(), 0), args.uint(2)),
        __NR_fchmodat2 => fs::attributes::chmod(task, Subject::Path(at(), args.uint(3)), args.uint(2)),
        __NR_chown => fs::attributes::chown(task, followed(), args.uint(1), args.uint(2)),
        __NR_lchown => fs::attributes::chown(task, unfollowed(), args.uint(1), args.uint(2)),
        __NR_fchown => fs::attributes::chown(task, Subject::Usable(args.int(0)), args.uint(1), args.uint(2)),
        __NR_fchownat => fs::attributes::chown(task, Subject::Path(at(), args.uint(4)), args.uint(2), args.uint(3)),
        __NR_utime => fs::attributes::set_times(task, cwd(), args.addr(1), TimeFormat::Seconds, 0),
        __NR_utimes => fs::attributes::set_times(task, cwd(), args.addr(1), TimeFormat::Micros, 0),
        __NR_futimesat => fs::attributes::set_times(task, at(), args.addr(2), TimeFormat::Micros, 0),
        __NR_utimensat => fs::attributes::set_times(task, at(), args.addr(2), TimeFormat::Nanos, args.uint(3)),
        __NR_truncate => fs::attributes::truncate(task, followed(), args.long(1)),
        __NR_ftruncate => fs::attributes::ftruncate(task, args.int(0), args.long(1)),
        __NR_fallocate => fs::attributes::fallocate(task, args.int(0), args.uint(1), args.long(2), args.long(3)),
        __NR_fsync => fs::control::fsync(task, args.int(0)),
        __NR_fdatasync => fs::control::fsync(task, args.int(0)),
        __NR_syncfs => fs::control::syncfs(task, args.int(0)),
        __NR_sync => { fs::control::sync(task); Ok(()) },
        __NR_fadvise64 => fs::control::fadvise(task, args.int(0), args.long(2), args.uint(3)),
        __NR_getxattr => fs::xattr::get(task, followed(), args),
        __NR_lgetxattr => fs::xattr::get(task, unfollowed(), args),
        __NR_fgetxattr => fs::xattr::get(task, Subject::Usable(args.int(0)), args),
        __NR_setxattr => fs::xattr::set(task, followed(), args),
        __NR_lsetxattr => fs::xattr::set(task, unfollowed(), args),
        __NR_fsetxattr => fs::xattr::set(task, Subject::Usable(args.int(0)), args),
        __NR_listxattr => fs::xattr::list(task, followed(), args),
        __NR_llistxattr => fs::xattr::list(task, unfollowed(), args),
        __NR_flistxattr => fs::xattr::list(task, Subject::Usable(args.int(0)), args),
        __NR_removexattr => fs::xattr::remove(task, followed(), args),
        __NR_lremovexattr => fs::xattr::remove(task, unfollowed(), args),
        __NR_fremovexattr => fs::xattr::remove(task, Subject::Usable(args.int(0)), args),
        __NR_ioctl => fs::ioctl::ioctl(task, args.int(0), args.uint(1), args.addr(2)),
        __NR_getdents64 => entries(EntryFormat::TypeBeforeName),
        __NR_getdents => entries(EntryFormat::TypeLast),
        __NR_openat2 => fs::open::openat2(task, at(), args.addr(2), args.size(3)),
        __NR_chroot => fs::names::chroot(task, followed()),
        __NR_mount => fs::mount::mount(task, args),
        __NR_umount2 => fs::mount::umount(task, cwd(), args.uint(1)),
        __NR_sync_file_range => fs::control::sync_file_range(task, args),
        __NR_readahead => fs::control::readahead(task, args.int(0)),
        __NR_splice => fs::splice::splice(task, args),
        __NR_tee => fs::splice::tee(task, args),
        __NR_vmsplice => fs::splice::vmsplice(task, args),
        __NR_copy_file_range => fs::splice::copy_file_range(task, args),
        __NR_inotify_init => fs::inotify::init(task, 0),
        __NR_inotify_init1 => fs::inotify::init(task, args.uint(0)),
        __NR_inotify_add_watch => fs::inotify::add_watch(task, args.int(0), At::working(args, 1), args.uint(2)),
        __NR_inotify_rm_watch => fs::inotify::remove_watch(task, args.int(0), args.int(1)),
        __NR_io_setup => fs::aio::setup(task, args.uint(0), args.addr(1)),
        __NR_io_destroy => fs::aio::destroy(task, args.size(0)),
        __NR_io_submit => fs::aio::submit(task, args.size(0), args.long(1), args.addr(2)),
        __NR_io_cancel => fs::aio::cancel(task, args.size(0), args.addr(1)),
        __NR_io_getevents => fs::aio::get_events(task, args),
        __NR_io_pgetevents => fs::aio::get_events_masked(task, args),
        __NR_pidfd_getfd => fs::events::pidfd_getfd(task, args),
        // Sockets
        __NR_socket => net::connection::socket(task, args),
        __NR_socketpair => net::connection::socketpair(task, args),
        __NR_bind => net::connection::bind(task, args),
        __NR_listen => net::connection::listen(task, args),
        __NR_accept => net::connection::accept(task, args, 0),
        __NR_accept4 => net::connection::accept(task, args, args.uint(3)),
        __NR_connect => net::connection::connect(task, args),
        __NR_shutdown => net::connection::shutdown(task, args),
        __NR_getsockname => net::connection::name(task, args, |socket| socket.local_address()),
        __NR_getpeername => net::connection::name(task, args, |socket| socket.peer_address()),
        __NR_getsockopt => net::options::get(task, args),
        __NR_setsockopt => net::options::set(task, args),
        __NR_sendto => net::message::sendto(task, args),
        __NR_sendmsg => net::message::sendmsg(task, args),
        __NR_sendmmsg => net::message::sendmmsg(task, args),
        __NR_recvfrom => net::message::recvfrom(task, args),
        __NR_recvmsg => net::message::recvmsg(task, args),
        __NR_recvmmsg => net::message::recvmmsg(task, args),

        // Threads and processes
        __NR_clone3 => process::clone::clone3(task, context, args.addr(0), args.size(1)),
        __NR_personality => process::attributes::personality(task, args.uint(0)),
        __NR_membarrier => system::membarrier(task, args.uint(0), args.uint(1)),
        __NR_sched_setscheduler => process::scheduling::setscheduler(task, args.uint(0), Some(args.uint(1)), args.addr(2)),
        __NR_sched_setparam => process::scheduling::setscheduler(task, args.uint(0), None, args.addr(1)),
        __NR_sched_getattr => process::scheduling::getattr(task, args),
        __NR_sched_setattr => process::scheduling::setattr(task, args.uint(0), args.addr(1), args.uint(2)),
        __NR_sched_rr_get_interval => process::scheduling::rr_get_interval(task, args.uint(0), args.addr(1)),
        __NR_ioprio_get => process::scheduling::get_io_priority(task, args.uint(0), args.uint(1)),
        __NR_ioprio_set => process::scheduling::set_io_priority(task, args.uint(0), args.uint(1), args.uint(2)),
        __NR_clone => process::clone::clone(task, context, args),
        __NR_fork => process::clone::clone(task, context, &process::clone::FORK),
        __NR_vfork => process::clone::clone(task, context, &process::clone::VFORK),
        __NR_wait4 => process::wait::wait4(task, args),
        __NR_set_tid_address => { task.clear_tid.set(args.addr(0)); Ok(u64::from(task.tid)) },
        __NR_getppid => groups::related_id(task, 0, |entry| entry.parent),
        __NR_getpgrp => groups::related_id(task, 0, |entry| entry.group),
        __NR_getpgid => groups::related_id(task, args.uint(0), |entry| entry.group),
        __NR_getsid => groups::related_id(task, args.uint(0), |entry| entry.session),
        __NR_setsid => groups::setsid(task),
        __NR_getuid => process::ids::get(task, User, REAL),
        __NR_geteuid => process::ids::get(task, User, EFFECTIVE),
        __NR_getgid => process::ids::get(task, Group, REAL),
        __NR_getegid => process::ids::get(task, Group, EFFECTIVE),
        __NR_setfsuid => process::ids::set_for_files(task, User, args.uint(0)),
        __NR_setfsgid => process::ids::set_for_files(task, Group, args.uint(0)),
        __NR_getgroups => process::ids::getgroups(task, args.int(0), args.addr(1)),
        __NR_prctl => process::attributes::prctl(task, args),
        __NR_getpriority => process::scheduling::getpriority(task, args.uint(0), args.uint(1)),
        __NR_sched_getscheduler => process::scheduling::getscheduler(task, args.uint(0)),
        __NR_sched_get_priority_min => process::scheduling::priorities(args.uint(0)).map(|range| range.0),
        __NR_sched_get_priority_max => process::scheduling::priorities(args.uint(0)).map(|range| range.1),
        __NR_sched_getaffinity => process::scheduling::getaffinity(task, args.uint(0), args.uint(1), args.addr(2)),
        __NR_exit => { signal::end_thread(task, exited()); Ok(()) },
        __NR_exit_group => { signal::end_process(task, exited()); Ok(()) },
        __NR_execve => process::execve::execve(task, args),
        __NR_execveat => process::execve::execveat(task, args),
        __NR_waitid => process::wait::waitid(task, args),
        __NR_setpgid => groups::setpgid(task, args.uint(0), args.uint(1)),
        __NR_setuid => process::ids::set_one(task, User, args.uint(0)),
        __NR_setgid => process::ids::set_one(task, Group, args.uint(0)),
        __NR_setreuid => process::ids::set_two(task, User, args.uint(0), args.uint(1)),
        __NR_setregid => process::ids::set_two(task, Group, args.uint(0), args.uint(1)),
        __NR_setresuid => process::ids::set_three(task, User, args),
        __NR_setresgid => process::ids::set_three(task, Group, args),
        __NR_getresuid => process::ids::get_three(task, User, args),
        __NR_getresgid => process::ids::get_three(task, Group, args),
        __NR_setgroups => process::ids::setgroups(task, args.uint(0), args.addr(1)),
        __NR_capget => process::capabilities::capget(task, args.addr(0), args.addr(1)),
        __NR_capset => process::capabilities::capset(task, args.addr(0), args.addr(1)),
        __NR_getrlimit => process::limits::getrlimit(task, args.uint(0), args.addr(1)),
        __NR_setrlimit => process::limits::setrlimit(task, args.uint(0), args.addr(1)),
        __NR_prlimit64 => process::limits::prlimit(task, args.uint(0), args.uint(1), args.addr(2), args.addr(3)),
        __NR_arch_prctl => process::attributes::arch_prctl(task, args.uint(0), args.addr(1)),
        __NR_set_robust_list => process::attributes::set_robust_list(task, args.addr(0), args.size(1)),
        __NR_get_robust_list => process::attributes::get_robust_list(task, args),
        __NR_getcpu => process::scheduling::getcpu(task, args.addr(0), args.addr(1)),
        __NR_setpriority => process::scheduling::setpriority(task, args.uint(0), args.uint(1), args.int(2)),
        __NR_sched_setaffinity => process::scheduling::setaffinity(task, args.uint(0), args.uint(1), args.addr(2)),
        __NR_sched_getparam => process::scheduling::getparam(task, args.uint(0), args.addr(1)),
        SPAWN_GLIBC => process::spawn::spawn(task, context, Library::Glibc, args),
        SPAWN_MUSL => process::spawn::spawn(task, context, Library::Musl, args),
        __NR_futex => futex::futex(task, args),
        __NR_futex_waitv => futex::wait_for_any(task, args),
        __NR_getrandom => system::getrandom(task, args.addr(0), args.size(1), args.uint(2)),
        __NR_time => time::time(task, args.addr(0)),
        __NR_times => time::times(task, args.addr(0)),

        // Time and the machine
        __NR_sethostname => system::read_name(task, args.addr(0), args.uint(1)).map(|name| task.kernel.vfs.set_host_name(name)),
        __NR_setdomainname => system::read_name(task, args.addr(0), args.uint(1)).map(|name| *task.kernel.domain_name.lock() = name),
        __NR_clock_gettime => time::clock_gettime(task, args.int(0), args.addr(1)),
        __NR_clock_settime => time::set_clock(task, args.addr(1), Timespec::duration),
        __NR_settimeofday => time::set_clock(task, args.addr(0), Timeval::duration),
        __NR_clock_getres => time::clock_getres(task, args.int(0), args.addr(1)),
        __NR_gettimeofday => time::gettimeofday(task, args.addr(0), args.addr(1)),
        __NR_nanosleep => time::nanosleep(task, args.addr(0), args.addr(1)),
        __NR_clock_nanosleep => time::clock_nanosleep(task, args),
        __NR_getrusage => time::getrusage(task, args.int(0), args.addr(1)),
        __NR_uname => system::uname(task, args.addr(0)),
        __NR_sysinfo => system::sysinfo(task, args.addr(0)),
        __NR_sched_yield => system::sched_yield(task),
        __NR_alarm => timer::alarm(task, args.uint(0)),
        __NR_timer_getoverrun => timer::overrun(task, args.uint(0)),
        __NR_getitimer => timer::getitimer(task, args.uint(0), args.addr(1)),
        __NR_setitimer => timer::setitimer(task, args),
        __NR_timer_create => timer::create(task, args),
        __NR_timer_settime => timer::settime(task, args),
        __NR_timer_gettime => timer::gettime(task, args.uint(0), args.addr(1)),
        __NR_timer_delete => timer::delete(task, args.uint(0)),

        // Signals
        __NR_rt_sigreturn => Ok(delivery::leave_handler(task, context)),
        __NR_rt_sigtimedwait => signals::sigtimedwait(task, args),
        __NR_rt_sigaction => signals::sigaction(task, args),
        __NR_rt_sigprocmask => signals::sigprocmask(task, args),
        __NR_rt_sigpending => signals::sigpending(task, args.addr(0), args.size(1)),
        __NR_rt_sigsuspend => signals::sigsuspend(task, args.addr(0), args.size(1)),
        __NR_sigaltstack => signals::sigaltstack(task, args, context.registers.rsp),
        __NR_pause => signals::pause(task),
        __NR_kill => signals::kill(task, args.int(0), args.uint(1)),
        __NR_tkill => signals::tgkill(task, None, args.int(0), args.uint(1)),
        __NR_tgkill => signals::tgkill(task, Some(args.int(0)), args.int(1), args.uint(2)),
        __NR_rt_sigqueueinfo => signals::sigqueueinfo(task, args),
        __NR_rt_tgsigqueueinfo => signals::tgsigqueueinfo(task, args),
        __NR_pidfd_send_signal => signals::pidfd_send_signal(task, args),

        // System V objects and message queues
        __NR_shmget => ipc::shm::get(task, args.int(0), args.size(1), args.uint(2)),
        __NR_shmat => ipc::shm::attach(task, args.int(0), args.size(1), args.uint(2)),
        __NR_shmdt => ipc::shm::detach(task, args.size(0)),
        __NR_shmctl => ipc::shm::control(task, args.int(0), args.uint(1), args.addr(2)),
        __NR_semget => ipc::sem::get(task, args.int(0), args.uint(1), args.uint(2)),
        __NR_semop => ipc::sem::operate(task, args, UserAddr(0)),
        __NR_semtimedop => ipc::sem::operate(task, args, args.addr(3)),
        __NR_semctl => ipc::sem::control(task, args),
        __NR_msgget => ipc::msg::get(task, args.int(0), args.uint(1)),
        __NR_msgsnd => ipc::msg::send(task, args),
        __NR_msgrcv => ipc::msg::receive(task, args),
        __NR_msgctl => ipc::msg::control(task, args.int(0), args.uint(1), args.addr(2)),
        __NR_mq_open => ipc::mqueue::open(task, args),
        __NR_mq_unlink => ipc::mqueue::unlink(task, args.addr(0)),
        __NR_mq_timedsend => ipc::mqueue::send(task, args),
        __NR_mq_timedreceive => ipc::mqueue::receive(task, args),
        __NR_mq_notify => ipc::mqueue::notify(task, args.int(0), args.addr(1)),
        __NR_mq_getsetattr => ipc::mqueue::attributes(task, args.int(0), args.addr(1), args.addr(2)),
    }
}

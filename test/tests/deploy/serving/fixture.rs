//! A [`Server`] in a process of its own, since a process holds one enclave.

use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use assert_cmd::Command;
use bellows_abi::call::{self, Ending, Launch};
use bellows_pal::{EmulatorOptions, Error, Machine, Refusal, Server, SignedEnclave};
use bellows_test::{HostRead, Instance, Linking, Outcome, Program};

const INSTANCE_VARIABLE: &str = "BELLOWS_TEST_SERVED_INSTANCE";
/// The one is position-independent, and copies of the other take turns at their addresses.
pub const PIE: &str = "/bin/served-Pie";
pub const FIXED: &str = "/bin/served-MuslStatic";

/// An instance with both programs, to be built.
pub fn instance() -> Instance {
    let programs = [Linking::Pie, Linking::MuslStatic].map(|how| Program::link("served", how));
    Instance::new(&programs).on(bellows_test::Machine::Emulator(HostRead::Returns))
}

/// The instance to serve, if this process was started by [`rerun`].
pub fn given_instance() -> Option<PathBuf> {
    env::var_os(INSTANCE_VARIABLE).map(PathBuf::from)
}

/// Runs the calling test again, in a new process.
pub fn rerun(instance: &Instance, variables: &[(&str, &str)]) -> Outcome {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command.env(INSTANCE_VARIABLE, instance.path(""));
    Outcome::of(command.envs(variables.iter().copied()))
}

/// Runs `test` on a server of an instance that `prepare` has changed, and returns the instance.
/// In the process that runs `test`, it returns nothing.
pub fn with_server(prepare: fn(&Instance), test: fn(&Server)) -> Option<Instance> {
    if given_instance().is_some() {
        test(&start().unwrap());
        return None;
    }
    let instance = instance();
    prepare(&instance);
    let outcome = rerun(instance.build(), &[]).success();
    assert!(outcome.stdout.contains("1 passed"), "{outcome:?}");
    Some(instance)
}

pub fn start() -> Result<Server, Error> {
    let folder = given_instance().unwrap();
    let built = folder.join("build/current");
    let enclave = SignedEnclave::from_bytes(&std::fs::read(built.join("enclave.signed")).unwrap())?;
    let machine = Machine::Emulator(EmulatorOptions::default());
    let image = built.join("image");
    bellows_hostile::install();
    Server::start(&enclave, machine, &folder, &image, Launch::default())
}

pub fn program(path: &str, case: &str) -> call::Program {
    call::Program {
        signature: None,
        path: path.into(),
        args: vec![case.into()],
        env: vec!["EXAMPLE=given".into(), "OTHER=x".into()],
    }
}

/// Creates a process, and gives what it writes to both streams.
pub fn create(
    server: &Server,
    program: call::Program,
    input: Option<OwnedFd>,
) -> Result<(u32, PipeReader), Refusal> {
    let (reader, writer) = io::pipe().unwrap();
    let streams = [
        input,
        Some(writer.try_clone().unwrap().into()),
        Some(writer.into()),
    ];
    Ok((server.create(program, streams)?, reader))
}

pub fn spawn(server: &Server, path: &str, case: &str) -> (u32, PipeReader) {
    let (pid, output) = create(server, program(path, case), None).unwrap();
    server.resume(pid).unwrap();
    (pid, output)
}

pub fn run(server: &Server, path: &str, case: &str) -> (Ending, String) {
    let (pid, output) = spawn(server, path, case);
    let text = io::read_to_string(output).unwrap();
    (server.wait(pid).unwrap(), text)
}

#[track_caller]
pub fn passes(server: &Server, path: &str, case: &str) {
    let expected = (Ending::Exited(0), format!("ok {case}\n"));
    assert_eq!(run(server, path, case), expected);
}

#[track_caller]
pub fn expect(output: &mut impl Read, text: &str) {
    let mut bytes = vec![0; text.len()];
    output.read_exact(&mut bytes).unwrap();
    assert_eq!(String::from_utf8_lossy(&bytes), text);
}

/// Waits for something that no call reports. The run's own time limit ends a vain wait.
pub fn until(is_so: impl Fn() -> bool) {
    while !is_so() {
        thread::sleep(Duration::from_millis(5));
    }
}

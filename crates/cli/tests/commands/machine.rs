//! A simulated machine, and the programs that run on it.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use winmad_cross::host::artifact;
use winmad_sim_fabric::Topology;

pub const WINMADCTL: &str = env!("CARGO_BIN_EXE_winmadctl");
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

static SIMULATOR: LazyLock<PathBuf> =
    LazyLock::new(|| artifact("winmad-sim", "winmad-sim").unwrap());
static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| winmad_cross::image().unwrap());

/// Dropping it unloads the driver, and fails the test if the verifier has a finding.
pub struct Machine {
    simulator: Option<Program>,
    /// What the simulator gives its command, by which a program is on the machine.
    environment: Vec<(String, String)>,
    folder: TempDir,
}

impl Machine {
    /// Two adapters, with LIDs 2 and 3, on a switch with LID 1, unless `options` say otherwise.
    pub fn boot(options: &str) -> Self {
        Self::boot_in(TempDir::new().unwrap(), options)
    }

    /// A subnet in ibsim. `opensm` and the diagnostics run on it through the driver too.
    pub fn on_subnet(topology: &Topology, options: &str) -> Self {
        artifact("winmad-umad", "libibumad.so").unwrap();
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("subnet"), topology.to_string()).unwrap();
        Self::boot_in(folder, &format!("--topology subnet {options}"))
    }

    fn boot_in(folder: TempDir, options: &str) -> Self {
        let mut command = Command::new(&*SIMULATOR);
        command.current_dir(&folder).arg("--driver").arg(&*IMAGE);
        command.args(options.split_whitespace());
        let script = "env | grep -e ^WINMAD_ -e ^LD_LIBRARY_PATH=; echo; cat";
        command.args(["--", "sh", "-c", script]);
        let simulator = Program::start(command.stdin(Stdio::piped()));
        let variable = || {
            simulator
                .line()
                .split_once('=')
                .map(|(name, value)| (name.into(), value.into()))
        };
        let environment = std::iter::from_fn(variable).collect();
        Self {
            simulator: Some(simulator),
            environment,
            folder,
        }
    }

    /// A file in the folder where the programs run.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<Path>, arguments: &str) -> Command {
        let program = program.as_ref();
        let found = program.to_str().and_then(winmad_cross::process::find);
        let mut command = Command::new(found.as_deref().unwrap_or(program));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.folder);
        command.envs(self.environment.iter().cloned());
        command.stdin(Stdio::null());
        command
    }

    /// Runs another program than winmadctl, which must succeed.
    pub fn tool(&self, program: &str, arguments: &str) -> String {
        Program::start(&mut self.command(program, arguments))
            .finish()
            .success()
    }

    pub fn event(&self, event: &str) {
        Program::start(self.command(&*SIMULATOR, "event").args(event.split(' ')))
            .finish()
            .success();
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Program::start(&mut self.command(WINMADCTL, arguments)).finish()
    }

    pub fn run_unprivileged(&self, arguments: &str) -> Outcome {
        Program::start(
            self.command(WINMADCTL, arguments)
                .env("WINMAD_SIM_USER", "standard"),
        )
        .finish()
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json")).success()).unwrap()
    }

    /// Starts a command that runs until it is stopped, and waits for it to say that it is ready.
    pub fn start(&self, arguments: &str) -> Program {
        let program = Program::start(&mut self.command(WINMADCTL, arguments));
        program.wait_for_note("Ctrl-C stops");
        program
    }

    /// The node GUID of an adapter.
    pub fn guid(&self, adapter: usize) -> String {
        self.json("list")[adapter]["node_guid"]
            .as_str()
            .unwrap()
            .into()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let mut simulator = self.simulator.take().unwrap();
        drop(simulator.child.stdin.take());
        let outcome = simulator.finish();
        if thread::panicking() {
            eprint!("{}", outcome.stderr);
        } else {
            outcome.success();
        }
    }
}

/// A running program. It is killed if the test ends first.
pub struct Program {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        Self::start_writing_to(command, Stdio::piped())
    }

    pub fn start_writing_to(command: &mut Command, stdout: impl Into<Stdio>) -> Self {
        let child = command.stdout(stdout).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let (stdout, stderr) = (lines(child.stdout.take()), lines(child.stderr.take()));
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line of standard output.
    #[track_caller]
    pub fn line(&self) -> String {
        let line = self.stdout.recv_timeout(PATIENCE);
        let notes = || {
            self.stderr
                .iter()
                .take(1)
                .chain(self.stderr.try_iter())
                .collect::<Vec<_>>()
        };
        match line {
            Ok(line) => line,
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("no line came"),
            Err(mpsc::RecvTimeoutError::Disconnected) => panic!("it ended: {:?}", notes()),
        }
    }

    #[track_caller]
    pub fn json_line(&self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// Waits for a line of standard error that contains `text`.
    #[track_caller]
    pub fn wait_for_note(&self, text: &str) -> String {
        let mut others = Vec::new();
        while let Ok(line) = self.stderr.recv_timeout(PATIENCE) {
            if line.contains(text) {
                return line;
            }
            others.push(line);
        }
        panic!("it never said {text:?}, only {others:?}");
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn ctrl_c(self) -> Outcome {
        self.signal(Signal::INT);
        self.finish()
    }

    /// Waits for the end, and gives the output that has not been taken.
    pub fn finish(mut self) -> Outcome {
        let status = eventually("the end of a program", || self.child.try_wait().unwrap());
        let rest = |lines: &Receiver<String>| lines.iter().map(|line| line + "\n").collect();
        Outcome {
            status: status.code(),
            stdout: rest(&self.stdout),
            stderr: rest(&self.stderr),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

fn lines(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    if let Some(pipe) = pipe {
        let mut lines = BufReader::new(pipe).lines();
        thread::spawn(move || lines.try_for_each(|line| sender.send(line.unwrap())));
    }
    receiver
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Checks that the program failed, with all of `phrases` in its message.
    #[track_caller]
    pub fn fails_saying(&self, phrases: &[&str]) {
        assert!(matches!(self.status, Some(1 | 2)), "{self:?}");
        assert_says(&self.stderr, phrases);
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

/// Waits for something that no message announces.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// The items of a JSON array.
#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    array.as_array().expect("an array")
}

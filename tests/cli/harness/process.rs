//! Starting, signalling and ending the processes of a bed.

use std::{
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use super::{Bed, PATIENCE, until, within};

/// The program, started in a process group of its own, as a shell starts a job.
pub struct Process {
    child: Child,
    name: String,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    pub fn start(bed: &Bed, mut command: Command) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let (name, number) = (words.join(" "), STARTED.fetch_add(1, Ordering::Relaxed));
        let [stdout, stderr] = ["out", "err"].map(|end| bed.path(format!("output/{number:08}.{end}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Self { child: command.process_group(0).spawn().unwrap(), name, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The processor time that it and its ended children have used, in hundredths of a second.
    pub fn processor_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        stat.rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(4)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    }

    /// Its exit code, if it has exited.
    pub fn code(&mut self) -> Option<i32> {
        self.child.try_wait().unwrap()?.code()
    }

    /// What it has printed so far.
    pub fn said(&self) -> Said {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        Said { stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    #[track_caller]
    pub fn await_words(&self, words: &str) {
        until(&format!("`{}` to say `{words}`", self.name), || self.said().has(words));
    }

    /// Signals its whole group, as a terminal does.
    pub fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends `kill -9`, and asserts that this is what ended it.
    #[track_caller]
    pub fn kill(mut self) {
        self.signal(Signal::KILL);
        let status = self.child.wait().unwrap();
        assert_eq!(status.signal(), Some(9), "`{}` had ended, with {status}\n{}", self.name, self.said());
    }

    /// Sends `kill -9`, and returns its exit code if it had ended before that.
    pub fn kill_or_code(mut self) -> Option<i32> {
        self.child.kill().unwrap();
        self.child.wait().unwrap().code()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Said {
        self.exits_within(PATIENCE, code)
    }

    #[track_caller]
    pub fn exits_within(mut self, patience: Duration, code: i32) -> Said {
        let (status, said) = self.end(patience);
        assert_eq!(status.code(), Some(code), "`{}` ended with {status}\n{said}", self.name);
        said
    }

    #[track_caller]
    pub(super) fn end(&mut self, patience: Duration) -> (ExitStatus, Said) {
        within(patience, &format!("`{}` to end", self.name), || self.child.try_wait().unwrap().is_some());
        (self.child.wait().unwrap(), self.said())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a process printed.
pub struct Said {
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    pub fn has(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.has(words), "`{words}` is missing from\n{self}");
        self
    }

    #[track_caller]
    pub fn omits(&self, words: &str) -> &Self {
        assert!(!self.has(words), "`{words}` should not be in\n{self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in\n{self}"))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl std::fmt::Display for Said {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "--- stdout\n{}\n--- stderr\n{}", tail(&self.stdout), tail(&self.stderr))
    }
}

fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}

pub(super) fn show_recent_output(bed: &Bed) {
    let mut files: Vec<_> =
        fs::read_dir(bed.path("output")).unwrap().map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|end| end == "err"));
    files.sort();
    let texts = files.iter().filter_map(|file| fs::read_to_string(file).ok());
    for text in texts.rev().filter(|text| !text.is_empty()).take(2) {
        eprintln!("--- a recent stderr\n{}", tail(&text));
    }
}

impl Bed {
    /// The living descendants of what this bed started, with their names. Each has inherited its `BED`.
    fn processes(&self) -> Vec<(Pid, String)> {
        let mark = format!("BED={}", self.root.path().display());
        let ours = |folder: PathBuf| {
            let pid = Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?)?;
            let environment = fs::read(folder.join("environ")).ok()?;
            environment.split(|byte| *byte == 0).find(|variable| *variable == mark.as_bytes())?;
            Some((pid, fs::read_to_string(folder.join("comm")).ok()?.trim().to_owned()))
        };
        fs::read_dir("/proc").unwrap().filter_map(|entry| ours(entry.ok()?.path())).collect()
    }

    /// How many of the bed's processes run this program.
    pub fn running(&self, program: &str) -> usize {
        self.processes().iter().filter(|(_, name)| name == program).count()
    }

    #[track_caller]
    pub fn await_no_process(&self) {
        until("every process of the test to end", || self.processes().is_empty());
    }

    #[track_caller]
    pub fn signal_keeper(&self, signal: Signal) {
        let keepers: Vec<_> = self.processes().into_iter().filter(|(_, name)| name == "keeper").collect();
        assert_eq!(keepers.len(), 1, "keepers");
        kill_process(keepers[0].0, signal).unwrap();
    }

    /// Kills the keepers that there are, if any.
    pub fn kill_keepers(&self) {
        let keepers = self.processes().into_iter().filter(|(_, name)| name == "keeper");
        keepers.for_each(|(pid, _)| _ = kill_process(pid, Signal::KILL));
    }

    /// Kills engines, keepers and commands. All are frozen first, so that none sees another die.
    pub fn kill_everything(&self) {
        while let processes @ [_, ..] = &self.processes()[..] {
            for signal in [Signal::STOP, Signal::KILL] {
                processes.iter().for_each(|(pid, _)| _ = kill_process(*pid, signal));
            }
        }
    }
}

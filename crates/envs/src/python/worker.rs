//! The user's interpreter, as a child. `python/clotho/_bridge.py` is the other end.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use clotho_core::Interrupt;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const START: &str = "import sys
if sys.version_info < (3, 10): sys.exit('An environment needs Python 3.10 or later; name one with --python.')
sys.path[0] = sys.argv[1]
from clotho._worker import main
main()";
const POLL: Duration = Duration::from_millis(50);
/// For a worker to say where a call is stuck.
const GRACE: Duration = Duration::from_secs(3);

/// By the number of the call. `None` once the worker has gone.
type Inboxes = Mutex<Option<HashMap<u64, mpsc::Sender<Value>>>>;

pub(super) struct Worker {
    child: Child,
    line: Mutex<UnixStream>,
    inboxes: Arc<Inboxes>,
    calls: AtomicU64,
    /// Where it writes its stacks when it crashes, or is signalled to.
    stacks: NamedTempFile,
    interrupt: Interrupt,
}

/// One method that is being run.
pub(super) struct Call<'a> {
    worker: &'a Worker,
    number: u64,
    inbox: mpsc::Receiver<Value>,
    begun: Instant,
    limit: Duration,
}

pub(super) enum Step {
    Done(Value),
    /// It asks something of us, to be answered under this ticket.
    Ask(Value, Value),
}

impl Worker {
    pub fn start(python: &Path, package: &Path, interrupt: Interrupt) -> io::Result<Self> {
        let ((line, far), stacks) = (UnixStream::pair()?, NamedTempFile::new()?);
        let mut command = Command::new(python);
        command.args(["-u", "-c", START]).arg(package).arg(stacks.path());
        // What it prints must not mix with our JSON, and Ctrl-C is for us to pass on.
        let child = command.stdin(OwnedFd::from(far)).stdout(io::stderr()).process_group(0).spawn()?;
        let inboxes = Arc::new(Mutex::new(Some(HashMap::<u64, mpsc::Sender<Value>>::new())));
        let (lines, shared) = (BufReader::new(line.try_clone()?).lines(), Arc::clone(&inboxes));
        std::thread::Builder::new().spawn(move || {
            for message in lines.map_while(|line| line.ok()?.parse::<Value>().ok()) {
                let inbox =
                    message["call"].as_u64().and_then(|number| lock(&shared).as_ref()?.get(&number).cloned());
                inbox.map(|inbox| inbox.send(message));
            }
            lock(&shared).take();
        })?;
        Ok(Self { child, line: Mutex::new(line), inboxes, calls: AtomicU64::new(0), stacks, interrupt })
    }

    pub fn begin(&self, method: &str, arguments: Value, limit: Duration) -> Call<'_> {
        let (number, (sender, inbox)) = (self.calls.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        lock(&self.inboxes).as_mut().map(|inboxes| inboxes.insert(number, sender));
        self.send(json!({ "call": number, "method": method, "arguments": arguments }));
        Call { worker: self, number, inbox, begun: Instant::now(), limit }
    }

    /// A failure shows as the worker's having gone.
    fn send(&self, message: Value) {
        _ = lock(&self.line).write_all(format!("{message}\n").as_bytes());
    }

    fn stacks(&self) -> String {
        std::fs::read_to_string(self.stacks.path()).unwrap_or_default()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        _ = self.child.wait();
    }
}

impl Call<'_> {
    /// The error has the user's traceback.
    pub fn next(&self) -> Result<Step, String> {
        loop {
            if self.worker.interrupt.is_raised() {
                return Err("it was interrupted".into());
            } else if self.begun.elapsed() > self.limit {
                let seconds = self.limit.as_secs_f64();
                return Err(format!(
                    "it was still running after the `worker_timeout` of {seconds} s, at\n{}",
                    self.abandon()
                ));
            }
            return match self.inbox.recv_timeout(POLL) {
                Ok(mut message) if message.get("ask").is_some() => {
                    Ok(Step::Ask(message["ticket"].take(), message["ask"].take()))
                }
                Ok(mut message) => match message["error"].as_str() {
                    Some(error) => Err(error.into()),
                    None => Ok(Step::Done(message["value"].take())),
                },
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    Err(format!("Python has exited. {}", self.worker.stacks()))
                }
                Err(mpsc::RecvTimeoutError::Timeout) => continue,
            };
        }
    }

    /// What answers a ticket, from any thread.
    pub fn answerer(&self) -> impl Fn(Value, Result<Value, String>) + Copy + Send {
        let (worker, call) = (self.worker, self.number);
        move |ticket, answer| match answer {
            Ok(value) => worker.send(json!({ "call": call, "ticket": ticket, "value": value })),
            Err(error) => worker.send(json!({ "call": call, "ticket": ticket, "error": error })),
        }
    }

    /// Returns where it was. Code that holds the interpreter's lock can only be killed.
    fn abandon(&self) -> String {
        let asking = self.worker.begin("abandon", json!({ "number": self.number }), GRACE);
        if let Ok(told) = asking.inbox.recv_timeout(GRACE) {
            return told["value"].as_str().unwrap_or_default().into();
        }
        let pid = Pid::from_child(&self.worker.child);
        _ = kill_process(pid, Signal::USR1);
        std::thread::sleep(4 * POLL);
        _ = kill_process_group(pid, Signal::KILL);
        self.worker.stacks()
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        lock(&self.worker.inboxes).as_mut().map(|inboxes| inboxes.remove(&self.number));
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Threads that stay warm between kernels.
//!
//! A decoded token is some 400 kernels of a few microseconds each, so workers spin before they
//! sleep. The caller works too, and waits only for workers that joined: on a busy machine a
//! descheduled worker delays nothing unless it holds a task.

use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(500);

// `Board::state` holds the job's number, whether workers may still join it, and how many are in it.
const NEXT_JOB: u64 = 1 << 32;
const OPEN: u64 = 1 << 31;
const JOINED: u64 = OPEN - 1;

type Job<'a> = &'a (dyn Fn() + Sync);

pub(crate) struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Board {
    state: AtomicU64,
    /// Points to a [`Job`] while `state` is open or has anyone joined.
    job: AtomicPtr<()>,
    in_use: AtomicBool,
    asleep: AtomicUsize,
    panicked: AtomicBool,
    quit: AtomicBool,
}

impl Pool {
    pub fn new(threads: NonZero<usize>) -> Self {
        let board = Arc::new(Board::default());
        // If the system refuses a thread, fewer threads give the same results.
        let workers = (1..threads.get())
            .map_while(|_| {
                let board = Arc::clone(&board);
                thread::Builder::new().name("kernels".into()).spawn(move || board.serve()).ok()
            })
            .collect();
        Self { board, workers }
    }

    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    pub fn for_each<I: Iterator + Send>(&self, tasks: I, work: impl Fn(I::Item) + Sync) {
        let tasks = Mutex::new(tasks);
        let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
        self.share(&|| std::iter::from_fn(next).for_each(&work));
    }

    /// Runs `job` here, and on every worker that turns up before it ends.
    fn share(&self, job: Job<'_>) {
        let board = &self.board;
        if self.workers.is_empty() || board.in_use.swap(true, SeqCst) {
            return job();
        }
        board.job.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        board.state.fetch_add(NEXT_JOB | OPEN, SeqCst);
        if board.asleep.load(SeqCst) > 0 {
            self.wake();
        }
        let outcome = panic::catch_unwind(AssertUnwindSafe(job));
        board.state.fetch_and(!OPEN, SeqCst);
        let done = || board.state.load(SeqCst) & JOINED == 0;
        while !spin_until(done) {
            thread::yield_now();
        }
        let worker_panicked = board.panicked.swap(false, SeqCst);
        board.in_use.store(false, SeqCst);
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
        assert!(!worker_panicked, "a kernel panicked on a worker thread");
    }

    fn wake(&self) {
        self.workers.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.quit.store(true, SeqCst);
        self.wake();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Board {
    fn serve(&self) {
        let mut last_job = 0;
        while !self.quit.load(SeqCst) {
            let is_new = |state: u64| state & OPEN != 0 && state / NEXT_JOB != last_job;
            let posted = || is_new(self.state.load(SeqCst));
            if !spin_until(posted) {
                self.asleep.fetch_add(1, SeqCst);
                if !posted() {
                    thread::park();
                }
                self.asleep.fetch_sub(1, SeqCst);
            }
            let Ok(state) =
                self.state.fetch_update(SeqCst, SeqCst, |state| is_new(state).then_some(state + 1))
            else {
                continue;
            };
            last_job = state / NEXT_JOB;
            // SAFETY: we joined while the job was open, and `share` keeps the job alive until
            // everyone who joined has left.
            let job = unsafe { *self.job.load(SeqCst).cast::<Job<'_>>() };
            if panic::catch_unwind(AssertUnwindSafe(job)).is_err() {
                self.panicked.store(true, SeqCst);
            }
            self.state.fetch_sub(1, SeqCst);
        }
    }
}

/// Whether `ready` came true within [`SPIN`].
fn spin_until(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    while start.is_none_or(|start: Instant| start.elapsed() < SPIN) {
        for _ in 0..64 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        start.get_or_insert_with(Instant::now);
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool() -> Pool {
        Pool::new(NonZero::new(3).unwrap())
    }

    #[test]
    fn every_task_runs_once_in_every_job() {
        let (pool, mut counts) = (pool(), [0; 7]);
        for _ in 0..5000 {
            pool.for_each(counts.iter_mut(), |count| *count += 1);
        }
        assert_eq!(counts, [5000; 7]);
    }

    #[test]
    fn a_job_may_start_another() {
        let (pool, mut grid) = (pool(), [[0; 4]; 4]);
        pool.for_each(grid.iter_mut(), |row| pool.for_each(row.iter_mut(), |cell| *cell += 1));
        assert_eq!(grid, [[1; 4]; 4]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = pool();
        let failing = || pool.for_each(0..100, |task| assert_ne!(task, 50));
        assert!(panic::catch_unwind(AssertUnwindSafe(failing)).is_err());
        let sum = AtomicUsize::new(0);
        pool.for_each(0..100, |task| _ = sum.fetch_add(task, SeqCst));
        assert_eq!(sum.into_inner(), 4950);
    }
}

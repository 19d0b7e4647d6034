use super::*;
use crate::rows::{Row, Tag, Tags, Waker};
use crate::units::Weight;
use crate::vocabulary::recorded;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Idle,
    Queued,
    Kept,
}
use Verdict::{Idle, Kept, Queued};

/// Each wait has its threads, the seconds that they wait there together in one second, and its folded stack.
fn purposes(waits: &[(&[u32], f64, &str)]) -> Vec<Verdict> {
    purposes_beside(waits, None)
}

fn purposes_beside(waits: &[(&[u32], f64, &str)], cpu_time: Option<Duration>) -> Vec<Verdict> {
    let mut stacks = Tree::default();
    let mut add = |(tids, seconds, folded): &(&[u32], f64, &str)| {
        let (folded, tag) =
            folded.strip_suffix(";[runnable]").map_or((*folded, None), |rest| (rest, Some(Tag::Runnable)));
        let (sleeper, waker) =
            folded.split_once(";--;").map_or((folded, None), |(sleeper, waker)| (sleeper, Some(waker)));
        let waker = waker.map(|waker| Vec::from_iter(recorded(waker).into_iter().rev()));
        let waker =
            waker.map(|frames| Waker { tags: Tags::default(), stack: stacks.add(&frames, Weight::ZERO) });
        let stack = stacks.add(&recorded(sleeper), Weight::ZERO);
        let row = Row { tags: Tags::from_iter(tag), stack, waker, is_waiting: true, outcome: None };
        (tids.to_vec(), row, Weight((seconds * 1e6) as u64))
    };
    let all = Vec::from_iter(waits.iter().map(&mut add));
    let (mut rows, mut ids) = (Rows::over(stacks.into()), Vec::new());
    for (tids, row, weight) in all {
        let id = rows.add(row, weight);
        rows.waits.extend(tids.iter().map(|&tid| (Task::new(1, tid), id)));
        ids.push(id);
    }
    let found = super::purposes(&rows, &[], Duration::from_secs(1), cpu_time);
    let purpose = |id| match found.get(id) {
        Some(Purpose::Idle(_)) => Idle,
        Some(Purpose::Queued) => Queued,
        Some(Purpose::InDoubt) | None => Kept,
    };
    ids.iter().map(purpose).collect()
}

const FOUR: &[u32] = &[1, 2, 3, 4];
const PYTHON_QUEUE: &str = "Queue.get (queue.py:1)_[j];Condition.wait (threading.py:9)_[j];sem_wait";

#[test]
fn a_poll_inside_a_handler_is_blocking() {
    let epoll = ["main;run;io;backend;epoll_wait", "main;poll", "main;run;handler;read"];
    assert_eq!(purposes(&epoll.map(|stack| (&[1][..], 0.3, stack))), [Idle, Kept, Kept]);
    let polls = ["main;poll", "main;query_loop;poll"];
    assert_eq!(purposes(&polls.map(|stack| (&[1][..], 0.5, stack))), [Idle, Kept]);
}

#[test]
fn a_pool_thread_that_is_stuck_is_told_from_its_siblings() {
    let pool = [
        (&[1][..], 1.0, "main;pthread_join"),
        (&[2], 1.0, "start_thread;worker;pthread_cond_wait"),
        (&[3], 1.0, "start_thread;worker;queue_pop;pthread_cond_wait"),
        (&[4], 1.0, "start_thread;other;queue_pop;pthread_cond_wait"),
    ];
    assert_eq!(purposes(&pool), [Idle, Idle, Kept, Idle]);
}

#[test]
fn the_names_of_a_programs_functions_decide_nothing() {
    for [outer, inner] in [["worker_loop", "next_job"], ["take_lock", "get_connection"], ["a", "b"]] {
        let (wait, work) = (format!("{outer};{inner};pthread_cond_wait"), format!("{outer};serve;read"));
        assert_eq!(purposes(&[(FOUR, 4.0, &wait)]), [Idle]);
        assert_eq!(purposes(&[(FOUR, 2.6, &wait), (FOUR, 1.4, &work)]), [Idle, Kept]);
        assert_eq!(purposes(&[(FOUR, 3.0, &wait), (FOUR, 1.0, &work)]), [Kept, Kept]);
        let [wait, work] = [wait, work].map(|stack| format!("run;{stack}"));
        assert_eq!(purposes(&[(FOUR, 4.0, &wait)]), [Kept]);
        assert_eq!(purposes(&[(FOUR, 3.0, &wait), (FOUR, 1.0, &work)]), [Queued, Kept]);
    }
}

#[test]
fn a_pool_whose_holders_compute_or_also_rest_is_kept() {
    let wait = "worker;get;pthread_cond_wait";
    assert_eq!(purposes(&[(FOUR, 3.0, wait)]), [Kept]);
    let resting = [(FOUR, 1.6, wait), (FOUR, 2.0, "worker;query;read"), (FOUR, 0.4, "worker;usleep")];
    assert_eq!(purposes(&resting), [Kept; 3]);
    assert_eq!(purposes(&[(FOUR, 1.8, wait), (FOUR, 2.2, "worker;usleep")]), [Kept; 2]);
}

#[test]
fn time_that_is_missing_from_all_threads_alike_changes_nothing() {
    let wait = "worker;pthread_cond_wait";
    assert_eq!(purposes(&[(&Vec::from_iter(1..=100), 99.0, wait)]), [Idle]);
    assert_eq!(purposes(&[(FOUR, 1.5, wait), (FOUR, 0.5, "worker;read")]), [Kept; 2]);
}

#[test]
fn threads_that_end_before_the_recording_does_are_not_taken_for_busy_ones() {
    let (wait, threads) = ("worker;pthread_cond_wait", Vec::from_iter(1..=100));
    let beside = |millis| purposes_beside(&[(&threads, 96.0, wait)], Some(Duration::from_millis(millis)));
    assert_eq!([beside(50), beside(4000)], [[Idle], [Kept]]);
    let crowded_out = [(&threads[..], 96.0, wait), (&threads, 3.9, "worker;compute;[runnable]")];
    assert_eq!(purposes_beside(&crowded_out, Some(Duration::from_millis(100))), [Kept; 2]);
}

#[test]
fn threads_of_a_stripped_program_are_siblings_only_if_they_take_turns() {
    let (wait, sleep) = ("start_thread;[app];pthread_cond_wait", "start_thread;[app];usleep");
    assert_eq!(purposes(&[(&[1, 2], 2.0, wait), (&[3], 1.0, sleep)]), [Idle, Kept]);
    assert_eq!(purposes(&[(FOUR, 3.0, wait), (FOUR, 1.0, sleep)]), [Kept, Kept]);
}

#[test]
fn idle_workers_are_hidden_beside_those_that_contend_for_a_lock() {
    let pool = [
        (&[1][..], 1.0, "worker;pthread_cond_wait"),
        (&[2, 3], 1.0, "worker;job;pthread_mutex_lock"),
        (&[2, 3], 1.0, "worker;job;fsync"),
    ];
    assert_eq!(purposes(&pool), [Idle, Kept, Kept]);
}

#[test]
fn a_task_never_waits_for_work() {
    let task = "_worker (thread.py:69)_[j];_WorkItem.run (thread.py:53)_[j];consume (a.py:1)_[j]";
    let (wait, work) = (format!("{task};{PYTHON_QUEUE}"), format!("{task};clock_nanosleep"));
    assert_eq!(purposes(&[(FOUR, 4.0, &wait)]), [Kept]);
    assert_eq!(purposes(&[(&[1, 2], 2.0, &wait), (&[3], 1.0, &work)]), [Queued, Kept]);
    let known = format!("{task};QueuePool._do_get (impl.py:1)_[j];Queue.get (queue.py:7)_[j];{PYTHON_QUEUE}");
    assert_eq!(purposes(&[(FOUR, 4.0, &known)]), [Queued]);
    let join = format!("{task};Thread.join (threading.py:1)_[j];sem_wait");
    assert_eq!(purposes(&[(FOUR, 4.0, &join)]), [Kept]);
}

#[test]
fn a_request_queues_though_nobody_holds_the_resource() {
    let request = "_worker (thread.py:69)_[j];ThreadWorker.handle_request (gthread.py:1)_[j]";
    let under = |rest: &str| purposes(&[(FOUR, 4.0, &format!("{request};view (a.py:1)_[j];{rest}"))]);
    assert_eq!(under(PYTHON_QUEUE), [Queued]);
    assert_eq!(under(&format!("_iter_encoded (response.py:1)_[j];news (a.py:5)_[j];{PYTHON_QUEUE}")), [Kept]);
    assert_eq!(under("Event.wait (threading.py:1)_[j];Condition.wait (threading.py:9)_[j];sem_wait"), [Kept]);
    assert_eq!(under("epoll_wait"), [Kept]);
}

#[test]
fn a_resource_comes_back_from_a_sibling_and_a_job_from_another_thread() {
    let woken_by = |waker: &str| {
        let wait =
            format!("start_thread;worker;pthread_cond_wait;--;pthread_cond_signal;{waker};start_thread");
        purposes(&[(FOUR, 3.0, &wait), (FOUR, 1.0, "start_thread;worker;read")])[0]
    };
    assert_eq!([woken_by("give_back;worker"), woken_by("give_back;listener")], [Queued, Kept]);
}

#[test]
fn what_is_known_to_wait_for_work_is_idle() {
    for stack in [
        "[truncated];epoll_wait",
        "[libc.so.6];[libc.so.6];[redis-server];pthread_cond_wait;[libc.so.6]",
        "start_thread;run;next_job;uv_cond_wait;pthread_cond_wait",
        "start_thread;_worker (thread.py:69)_[j];[python3.11];PyThread_acquire_lock_timed;[libc.so.6];futex_wait_[k]",
        &format!("Thread.run (threading.py:1)_[j];eat (a.py:3)_[j];{PYTHON_QUEUE}"),
        "<module> (a.py:1)_[j];rest (a.py:3)_[j];[python3.11];[_queue.cpython-311-x86_64-linux-gnu.so];sem_clockwait",
        "block in <main> (a.rb:1)_[j];loop [C]_[j];block (2 levels) in <main> (a.rb:1)_[j];pop [C]_[j];rb_nogvl;pthread_cond_wait",
        "main;PostmasterMain;[postgres];PostgresMain;pq_getbyte;[postgres];secure_read;WaitEventSetWait;epoll_wait",
        "runtime.mcall;runtime.schedule;runtime.stopm;runtime.notesleep;runtime.futex",
        "main;std::rt::lang_start_internal;app::main;tokio::runtime::park::CachedParkThread::block_on;\
         tokio::runtime::park::Inner::park;std::sys::sync::condvar::futex::Condvar::wait;syscall",
    ] {
        assert_eq!(purposes(&[(&[1], 1.0, stack)]), [Idle], "{stack}");
    }
}

#[test]
fn locks_and_waits_in_doubt_are_never_idle() {
    for stack in [
        "start_thread;poll;read",
        "start_thread;worker;pthread_mutex_lock;--;epoll_wait",
        "start_thread;worker;epoll_wait;[runnable]",
        "start_thread;worker;sem_wait",
        "start_thread;worker;query_loop;poll",
        "start_thread;worker;handle;queue_pop;pthread_cond_wait",
        "[truncated];queue_pop;pthread_cond_wait",
        "[truncated];[app];poll",
        "start_thread;worker (a.py:3)_[j];[python3.11];sem_wait",
        "start_thread;worker (a.py:3)_[j];PQgetResult;poll",
        "start_thread;_worker (thread.py:69)_[j];[python3.11];pthread_cond_timedwait",
        &format!("worker (a.py:3)_[j];next_job (b.py:1)_[j];{PYTHON_QUEUE}"),
        "worker (a.py:3)_[j];Semaphore.acquire (threading.py:1)_[j];Condition.wait (threading.py:9)_[j];sem_wait",
        "<module> (a.py:3)_[j];Future.result (_base.py:1)_[j];Condition.wait (threading.py:9)_[j];sem_wait",
        "block in <main> (a.rb:1)_[j];serve (a.rb:2)_[j];handle (a.rb:3)_[j];pop [C]_[j];rb_nogvl;pthread_cond_wait",
        "main;PostmasterMain;PostgresMain;XactLockTableWait;ProcSleep;WaitLatch;WaitEventSetWait;epoll_wait",
        "main;PostmasterMain;PostgresMain;pg_sleep;WaitLatch;WaitEventSetWait;epoll_wait",
        "start_thread;tokio::runtime::task::harness::poll;app::job;tokio::sync::mutex::Mutex<T>::blocking_lock;\
         tokio::runtime::park::Inner::park;std::sys::sync::condvar::futex::Condvar::wait;syscall",
    ] {
        assert_eq!(purposes(&[(&[1], 1.0, stack)]), [Kept], "{stack}");
    }
}

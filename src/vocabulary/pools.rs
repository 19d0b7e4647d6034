//! Where well-known servers and libraries wait for work, and where they make their callers queue for a resource.

use super::Vocabulary;
use super::Word::{Does, Is, Means, Serves};
use crate::profile::role::{Call, Meaning, RuntimeWork, Serving, Trait};

/// Until Python 3.10, a method goes without its class.
pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Means(Meaning::Idle),
            &[
                // gunicorn, uvicorn, AnyIO, cheroot, waitress, psycopg_pool and gevent.
                "*wait_for_signals (arbiter.py:*",
                "*sleep (arbiter.py:*",
                "SyncWorker.wait (sync.py:*",
                "wait (sync.py:*",
                "*run (multiprocess.py:*",
                "*pong (multiprocess.py:*",
                "WorkerThread.run (_asyncio.py:*",
                "*_process_connections_until_interrupted (threadpool.py:*",
                "*handler_thread (task.py:*",
                "poll* (wasyncore.py:*",
                "ConnectionPool.worker (pool.py:*",
                "Scheduler.run (sched.py:*",
                "*wait (_threading.py:*",
                // Puma.
                "block *in spawn_thread (thread_pool.rb:*",
                "handle_servers (server.rb:*",
                // Tomcat and Jetty.
                "org.apache.tomcat.util.threads.ThreadPoolExecutor.getTask*",
                "org.eclipse.jetty.util.thread.QueuedThreadPool*.idleJobPoll*",
                "org.eclipse.jetty.util.thread.ReservedThreadExecutor$ReservedThread.*Wait*",
                // MariaDB, Apache's httpd and GLib.
                "tpool::thread_pool_generic::wait_for_tasks*",
                "handle_connections_sockets*",
                "ap_wait_or_timeout",
                "ap_queue_pop_something",
                "g_main_context_*",
                "g_thread_pool_*",
            ],
        ),
        (
            Means(Meaning::RunsTask),
            &[
                "org.apache.tomcat.util.threads.ThreadPoolExecutor.runWorker*",
                "org.eclipse.jetty.util.thread.QueuedThreadPool.runJob*",
            ],
        ),
        (
            Means(Meaning::Pool),
            &[
                // SQLAlchemy, psycopg_pool, urllib3 and redis-py.
                "*_do_get (impl.py:*",
                "*getconn (pool.py:*",
                "*_get_conn (connectionpool.py:*",
                "BlockingConnectionPool.get_connection (*",
                // asyncpg, aiohttp and httpx.
                "*_acquire_impl (pool.py:*",
                "*_wait_for_available_connection (connector.py:*",
                "*wait_for_connection (connection_pool.py:*",
                // connection_pool and Active Record.
                "checkout (connection_pool.rb:*",
                "com.zaxxer.hikari.util.ConcurrentBag.borrow*",
                "org.apache.commons.pool2.impl.Generic*ObjectPool.borrowObject*",
                "org.apache.tomcat.jdbc.pool.ConnectionPool.borrowConnection*",
            ],
        ),
        (
            Means(Meaning::Wraps(Call::Queue)),
            &[
                "Queue.get (_acompat.py:*",
                "org.apache.tomcat.util.threads.TaskQueue.*",
                "org.eclipse.jetty.util.BlockingArrayQueue.take*",
                "org.eclipse.jetty.util.BlockingArrayQueue.poll*",
                "g_async_queue_*pop*",
            ],
        ),
        (
            Means(Meaning::Wraps(Call::Semaphore)),
            &["CapacityLimiter.acquire* (_asyncio.py:*", "Semaphore.acquire (_asyncio.py:*"],
        ),
        (
            Means(Meaning::Plumbing),
            &[
                "uv_cond_*wait",
                "uv_*sem_wait",
                "g_cond_wait*",
                "g_poll",
                "apr_sleep",
                "apr_thread_cond_*wait",
                "ngx_thread_cond_wait",
                "boost::condition_variable*",
                "absl::*CondVar::Wait*",
            ],
        ),
        (
            Is(Trait::Library),
            &[
                "com.zaxxer.hikari.*",
                "org.apache.commons.pool2.*",
                "org.apache.commons.dbcp2.*",
                "org.apache.tomcat.jdbc.*",
            ],
        ),
        // A worker of gunicorn's waits for the first bytes of one client.
        (Does(RuntimeWork::PollingAlone), &["*wait_for_data (gthread.py:*"]),
        (
            Serves(Serving::Request),
            &[
                // gunicorn, gevent, eventlet, waitress, cheroot and the standard library.
                "*handle_request (gthread.py:*",
                "*handle_request (sync.py:*",
                "*handle_request (base_async.py:*",
                "*handle_one_response (*wsgi.py:*",
                "*execute (task.py:*",
                "*respond (wsgi.py:*",
                "*handle_one_request (server.py:*",
                // Flask and Django under any server.
                "*wsgi_app (app.py:*",
                "*_get_response* (base.py:*",
                // uvicorn, Starlette with the threads of its synchronous endpoints, aiohttp and Tornado.
                "*run_asgi (h*_impl.py:*",
                "run_endpoint_function (routing.py:*",
                "WorkerThread.run (_asyncio.py:*",
                "*_handle_request (web_protocol.py:*",
                "*_execute (web.py:*",
                // Puma and WEBrick.
                "handle_request (re*.rb:*",
                "service (httpserver.rb:*",
                // Servlets, Jetty and the JDK's own server.
                "ja*.servlet.http.HttpServlet.service*",
                "org.eclipse.jetty.server.Server.handle*",
                "com.sun.net.httpserver.Filter$Chain.doFilter*",
            ],
        ),
        (
            Serves(Serving::Stream),
            &["_iter_encoded (response.py:*", "_next (concurrency.py:*", "*stream_response (responses.py:*"],
        ),
    ],
    ..Vocabulary::EMPTY
};

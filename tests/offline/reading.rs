//! `profile render` on other tools' files, as people save them.

use crate::tool::{folded, gzipped, profile, sample};

pub const SAMPLES: [(&str, &str); 11] = [
    (
        "clean.folded",
        "app;main 10\napp;main;parse;read_[k] 30\n\
         app;main;std::function<void (int)>::operator();(anonymous namespace)::work 60\n",
    ),
    ("systemtap.bt", "main;Big::operator+;read;vfs_read_[k] 70\nmain;app::work;[libz.so.1] 30\n"),
    (
        "lua.bt",
        "content_by_lua:1;@/app/handler.lua:12;C:ngx_http_lua_ngx_say;lj_str_new 25\n\
         content_by_lua:1;T:@/app/my lib.lua:3 5\n",
    ),
    (
        "dtrace.txt",
        "[no stack] 3\napp`main;app`Ptr::operator->;libc.so.1`read 12\napp`main;app`operator+ 40\n",
    ),
    (
        "bcc.txt",
        "Web Content;main;nanosleep;do_nanosleep_[k];finish_task_switch_[k] 1500\napp;[Missed User Stack] 20\n",
    ),
    (
        "bpftrace.txt",
        "app;0x7f0000001234;main;entry_SYSCALL_64_after_hwframe_[k];vfs_read_[k] 9\napp;main;operator+ 4\nidle 2\n",
    ),
    (
        "perf.txt",
        "1234;Task::operator() 1\nworker 7;[no stack] 1\n\
         worker 7;main;[libz.so.1];(anonymous namespace)::work;Ptr<int>::operator->_[i];vfs_read_[k] 1\n",
    ),
    (
        "memleak.txt",
        "do_open_[k];kmalloc_trace_[k] 512\nmain;Cache::operator[](int) 4096\nmain;[libz.so.1] 24\n",
    ),
    ("stackcount.txt", "app;main;fsync;vfs_fsync_[k];submit_bio_[k] 12\n"),
    // One block of 1 KiB in 512.5 is sampled.
    ("go-heap.txt", "main.main;main.(*Cache).keep 33554432\nmain.main;main.label 524800\n"),
    ("goroutines.txt", "main.main 1\nmain.update;sync.(*Mutex).Lock 1\n"),
];

pub const JSON_SAMPLES: [(&str, &str); 4] = [
    ("v8.cpuprofile", "(garbage collector) 1\nserve 1\nserve;(anonymous) (a.js:9) 2\n"),
    ("speedscope.json", "one 2000\none;main 1000\none;main;parse 300\ntwo;main 2000\ntwo;main;parse 4100\n"),
    ("gecko.json", "[no stack] 1\nrun 1\nrun;paint 2\n"),
    ("firefox.json", "app;main;[libz.so.1] 2\napp;main;hash_[i] 5\napp;pool;main 1\n"),
];

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

#[test]
fn every_format_gives_the_same_stacks_however_it_was_saved() {
    for (name, expected) in SAMPLES.into_iter().chain(JSON_SAMPLES) {
        let text = String::from_utf8(sample(name)).unwrap();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let variants = [
            ("as it is", text.clone().into_bytes()),
            ("from Notepad", windows.clone().into_bytes()),
            ("from PowerShell", utf16(&windows, u16::to_le_bytes)),
            ("big-endian", utf16(&windows, u16::to_be_bytes)),
            ("UTF-16 without a mark", utf16(&text, u16::to_le_bytes)),
            ("old Macintosh", text.replace('\n', "\r").into_bytes()),
            ("double-spaced", format!("\n \n{}", text.replace('\n', " \n\n")).into_bytes()),
            ("from a web page", text.replace(' ', "\u{a0}").into_bytes()),
            ("no last newline", text.trim_end().into()),
            ("under a banner", format!("Tracing PID 1234\nThe profile of 3 May 2026\n{text}").into_bytes()),
            ("gzipped", gzipped(windows.as_bytes())),
            (
                "gzipped in two parts",
                [gzipped(&text.as_bytes()[..9]), gzipped(&text.as_bytes()[9..])].concat(),
            ),
        ];
        let is_json = text.starts_with('{');
        for (how, bytes) in variants.into_iter().filter(|&(how, _)| !is_json || how != "under a banner") {
            assert_eq!(folded("", bytes), expected, "{name}, {how}");
        }
    }
}

#[test]
fn a_line_of_unusual_blanks_is_no_frame() {
    let text = String::from_utf8(sample("dtrace.txt")).unwrap().replace("\n\n", "\n\n\u{b}\n");
    assert_eq!(
        profile("render -f", &[text.as_bytes()]).bytes,
        profile("render -f", &[&sample("dtrace.txt")]).bytes
    );
}

#[test]
fn counts_may_follow_a_tab_and_have_fractions() {
    assert_eq!(folded("", "a;b\t3\na;c   2.0\na;b 1e1\n"), "a;b 13\na;c 2\n");
    assert_eq!(folded("", "a;b 0.5\na;b 0.5\na;c 9000.4\n"), "a;b 1\na;c 9000\n");
    let small = profile("render -f", &[b"a;b 0.25\na;c 0.5\n"]).says("multiplied by 100");
    assert_eq!(small.stdout, "a;b 25\na;c 50\n");
    assert_eq!(folded("", "\n  a`f+0x1\n  0.5\n"), "a`f 5\n");
    assert_eq!(folded("--factor 1000", "a;b 0.25\n"), "a;b 250\n");
}

#[test]
fn a_name_may_hold_stray_bytes_or_end_in_a_number() {
    assert_eq!(
        folded("", b"caf\xe9;a\0b\x1b[2J 1\np;worker 7 57\n"),
        "caf\u{fffd};a?b?[2J 1\np;worker_7 57\n"
    );
    assert_eq!(
        folded("", "é 1 1.0: 1 cpu-clock:\n\t1 日本語の長い関数名 (/a)\n"),
        "é;日本語の長い関数名 1\n"
    );
    assert_eq!(
        folded("", "Isolated Web Co 4\nTracing daemon;main 1\n"),
        "Isolated Web Co 4\nTracing daemon;main 1\n"
    );
}

#[test]
fn unreadable_lines_are_counted_and_the_first_is_shown_as_text() {
    let said = profile("render -f", &[b"a;b 1\n\na;\x1b[2Jc\na;d -4\na;e 1,234\na;f 2\n"]).success();
    assert_eq!(
        said.says("skipped 3 lines that cannot be read; the first is line 3: a;?[2Jc\n").stdout,
        "a;b 1\na;f 2\n"
    );
    profile("render -f", &[b"@[\n f+1\n]: -6\n@[\n g+1\n]: 4\n"]).says("skipped 1 line");
    let with_others = "a 1 0.5: PERF_RECORD_COMM: a:1/1\na 1 U 1.0: 7 cpu-clock:\n\t1 (/lib/a.so)\n";
    assert_eq!(folded("", with_others), "a;[a.so] 1\n");
    profile("render -f", &[&sample("systemtap.bt")[..400]]).says("may be cut short");
}

#[test]
fn one_of_several_weights_is_read_and_the_others_are_named() {
    profile("render -f", &[&sample("perf.txt")]).says("--weight chooses another event: page-faults");
    assert_eq!(folded("--weight page-faults", sample("perf.txt")), "worker 7;main 5\n");
    assert_eq!(folded("--weight other", sample("bpftrace.txt")), "app 77\n");
    profile("render --weight cycles", &[&sample("perf.txt")]).fails(1, "among: cpu-clock, page-faults");
    let hybrid =
        "a 1 1.0: 30 cpu_core/cycles/P: \n\t1 f (/a)\n\na 1 2.0: 12 cpu_atom/cycles/P: \n\t1 f (/a)\n";
    assert_eq!(folded("", hybrid), "a;f 42\n");
}

#[test]
fn files_merge_unless_their_units_differ() {
    let (samples, microseconds) = (sample("perf.txt"), sample("bcc.txt"));
    assert_eq!(profile("render -f 1 2 -", &[b"a;b 1", b"a;b 2\nc 4"]).stdout, "a;b 4\nc 4\n");
    profile("render 1 2", &[&samples, &microseconds]).fails(1, "1 is in samples, and 2 is in microseconds");
    profile("diff 1 2", &[&samples, &microseconds]).fails(1, "1 is in samples, and 2 is in microseconds");
    assert!(
        profile("render --format text 1 2", &[b"a 1", &microseconds]).stdout.contains("1,521 microseconds")
    );
    assert_eq!(profile("render -f 1 2", &[b"", b"a 1"]).says("1 is empty").stdout, "a 1\n");
    let event = |name| format!("a 1 1.0: 5 {name}:\n\t1 f (/a)\n");
    profile("render 1 2", &[event("cycles").as_bytes(), event("cs").as_bytes()])
        .fails(1, "1 measures cycles, and 2 measures cs");
    profile("render --countname bytes 1 2", &[b"a 1", &microseconds]).fails(1, "1 is in bytes");
}

#[test]
fn what_is_not_stacks_is_refused_with_its_cause() {
    let noise: Vec<u8> = std::iter::repeat_with({
        let mut random = fastrand::Rng::with_seed(1);
        move || random.u8(..)
    })
    .take(5000)
    .collect();
    let pprof = profile("render --format pprof", &[b"a;b 1"]).bytes;
    let cases: [(&[u8], &str); 12] = [
        (b"", "it is empty"),
        (b"\xef\xbb\xbf \r\n", "it is empty"),
        (b"# nothing\n", "it has no stacks"),
        (&noise, "it is binary"),
        (b"PERFILE2\x68\0\0\0", "perf script -i FILE"),
        (b"Dear reader,\nthis is no profile.\nYours since 1999\n", "see line 1: Dear reader,"),
        (&profile("render", &[b"a 1"]).bytes, "cannot be read back"),
        (&pprof[..pprof.len() - 12], "cut short"),
        (b"a;b 0\n", "all the weights are zero"),
        (b"a;b 18446744073709551615\na;c 18446744073709551615\n", "more than 2^63"),
        (&[b"a;".repeat(1_000_001), b"b 1".into()].concat(), "deeper than the limit"),
        (&vec![b'a'; 33 << 20], "longer than the limit"),
    ];
    for (bytes, cause) in cases {
        profile("render", &[bytes]).fails(1, cause);
    }
    let bomb = gzipped(&[vec![b' '; 1 << 20], vec![b'\n']].concat()).repeat(4000);
    profile("render", &[&bomb]).fails(1, "unpacks beyond the limit");
    profile("render missing", &[]).fails(1, "cannot open missing");
}

#[test]
fn what_we_write_reads_back_the_same() {
    let awkward =
        "p;[truncated];<a&\"b\">_[j];g_[i];h_[i];k_[k] 3\np;main;[runnable] 5\np;é (a.py:3)_[j] 7\n";
    for expected in SAMPLES.map(|(_, expected)| expected).into_iter().chain([awkward]) {
        assert_eq!(folded("", expected), expected);
        for format in ["pprof", "speedscope"] {
            let written = profile(&format!("render --format {format}"), &[expected.as_bytes()]).bytes;
            assert_eq!(folded("", written), expected, "{format}");
        }
    }
    let in_bytes = profile("render --format pprof --countname bytes", &[b"a 1"]).bytes;
    assert!(profile("render --format text", &[&in_bytes]).stdout.starts_with("1 bytes"));
    assert_eq!(folded("--counts 1", "a;b 1 2\na;c 3 4\n"), "a;b_1 2\na;c_3 4\n");
    assert_eq!(folded("--counts 2", "a;b 1 2\n"), "a;b 1 2\n");
    assert_eq!(folded("", "a;b 1 2\na;c 3 0\n"), "a;b 1 2\na;c 3 0\n");
}

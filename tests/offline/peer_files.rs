//! Other tools' files that are easy to misread.

use crate::reading::SAMPLES;
use crate::tool::{folded, profile, sample};

/// Each stack is leaf first, with its frames parted by spaces.
fn bpftrace_entry(stacks: [&str; 2], weight: u64) -> String {
    let [first, second] =
        stacks.map(|stack| String::from_iter(stack.split(' ').map(|name| format!("    {name}+1\n"))));
    format!("@[\n{first}, \n{second}]: {weight}\n")
}

#[test]
fn the_kernels_stack_goes_on_top_whichever_key_it_is() {
    for (user, kernel, expected) in [
        ("read main", "copy vfs_read", "main;read;vfs_read_[k];copy_[k] 1\n"),
        ("fill", "clear handle_mm_fault page_fault", "fill;page_fault_[k];handle_mm_fault_[k];clear_[k] 1\n"),
        ("step main", "nvme_poll", "main;step;nvme_poll_[k] 1\n"),
        ("work", "el0_svc", "work;el0_svc_[k] 1\n"),
        ("do_work tcp_connect main", "mystery", "main;tcp_connect;do_work;mystery_[k] 1\n"),
    ] {
        assert_eq!(folded("", bpftrace_entry([user, kernel], 1)), expected);
        assert_eq!(folded("", bpftrace_entry([kernel, user], 1)), expected);
    }
    let told_by_a_later_entry = bpftrace_entry(["a", "b"], 1) + &bpftrace_entry(["c", "do_syscall_64"], 2);
    assert_eq!(folded("", told_by_a_later_entry), "a;b_[k] 1\nc;do_syscall_64_[k] 2\n");
    let by_address = "@[\n    0x7f0000001000\n, \n    0xffffffff81000000\n]: 3\n";
    assert_eq!(folded("", by_address), "0x7f0000001000;0xffffffff81000000_[k] 3\n");
    profile("render -f", &[bpftrace_entry(["a", "b"], 1).as_bytes()]).says("nothing shows which stack");
}

#[test]
fn a_map_of_start_times_is_not_taken_for_the_stacks() {
    let said = profile("render -f", &[b"@start[77]: 123456789\n\n@us[\n    main+1\n]: 5\n"]);
    assert_eq!(said.says("another map: @start").stdout, "main 5\n");
}

#[test]
fn text_that_has_lost_its_indentation_reads_the_same() {
    for (name, expected) in SAMPLES.into_iter().filter(|(name, _)| *name != "stackcount.txt") {
        let text = String::from_utf8(sample(name)).unwrap();
        let flush = String::from_iter(text.lines().map(|line| format!("{}\n", line.trim_start())));
        if name == "lua.bt" {
            // Nothing else marks its bare names as frames.
            profile("render -f", &[flush.as_bytes()]).fails(1, "no stacks that can be read");
            continue;
        }
        assert_eq!(folded("", flush), expected, "{name}");
        assert_eq!(folded("", text.replace('\t', "        ")), expected, "{name} with spaces for tabs");
    }
}

#[test]
fn arrows_part_inlined_java_methods_and_nothing_else() {
    let script = |frame| format!("java 1 1.0: 1 cpu-clock:\n\t1 {frame}+0x20 (/tmp/perf-1.map)\n");
    assert_eq!(
        folded("", script("La/B;::f->La/C;::<init>->La/D;::h")),
        "java;La/B:::f_[j];La/C:::<init>_[i];La/D:::h_[i] 1\n"
    );
    assert_eq!(folded("", "@[\n    a.B.f->a.C.g+4\n]: 2\n"), "a.B.f;a.C.g_[i] 2\n");
    assert_eq!(
        folded("", "@[\n    P::operator->+4\n    f<a::b->c::d>+1\n]: 2\n"),
        "f<a::b->c::d>;P::operator-> 2\n"
    );
}

#[test]
fn gos_other_profiles_have_their_units() {
    let frames = "#\t0x1\tmain.wait+0x1\t/a.go:1\n#\t0x2\tmain.main+0x1\t/a.go:2\n";
    let blocked = format!("--- contention:\ncycles/second=2000000000\n3000 7 @ 0x1 0x2\n{frames}");
    assert_eq!(folded("", &blocked), "main.main;main.wait 1500\n");
    assert_eq!(folded("--weight contentions", &blocked), "main.main;main.wait 7\n");
    assert!(profile("render --format text", &[blocked.as_bytes()]).stdout.starts_with("1,500 nanoseconds"));
    let goroutines = format!("goroutine profile: total 4\n4 @ 0x1 0x2\n# labels: {{}}\n{frames}");
    assert_eq!(folded("", goroutines), "main.main;main.wait 4\n");
}

#[test]
fn a_weight_that_is_all_zeros_points_to_those_that_are_not() {
    let text = "heap profile: 0: 0 [64: 67108864] @ heap/2\n0: 0 [64: 67108864] @ 0x1\n#\t0x1\tmain.f+0x1\t/a.go:1\n";
    // The same as pprof: two types, a sample, a location, a function, and the strings.
    let mut pprof =
        b"\n\x04\x08\x01\x10\x02\n\x04\x08\x03\x10\x02\x12\x0a\n\x01\x01\x12\x05\x80\x80\x80\x20\0\
                      \x22\x06\x08\x01\x22\x02\x08\x01\x2a\x04\x08\x01\x10\x04"
            .to_vec();
    for string in ["", "alloc_space", "bytes", "inuse_space", "main.f"] {
        pprof.extend([0x32, string.len() as u8].into_iter().chain(string.bytes()));
    }
    for file in [text.as_bytes(), &pprof] {
        profile("render", &[file]).says("nothing is in use").fails(1, "--weight alloc_space has 64 MiB");
        profile("diff 1 2", &[file, file]).fails(1, "--weight alloc_space has 64 MiB");
        assert_eq!(folded("--weight alloc_space", file), "main.f 67108864\n");
    }
}

#[test]
fn json_gives_its_lines_its_order_and_its_other_units() {
    assert!(folded("--lines", sample("v8.cpuprofile")).contains("\nserve (a.js:1) 1\n"));
    profile("render -f", &[&sample("speedscope.json")]).says("--weight chooses another unit: bytes");
    assert_eq!(folded("--weight bytes", sample("speedscope.json")), "main 64\n");
    assert_eq!(folded("--weight two", sample("speedscope.json")), "main 2000\nmain;parse 4100\n");
    profile("render -f", &[&sample("firefox.json")]).says("some frames have no names");
    let chart = profile("render --flamechart", &[&sample("v8.cpuprofile")]).success().stdout;
    assert_eq!(chart.matches("<title>(anonymous)").count(), 2);
}

#[test]
fn damaged_json_is_refused() {
    for (name, sound, damaged) in [
        ("v8.cpuprofile", "\"children\": [2, 3]", "\"children\": [2, 3, 1]"),
        ("v8.cpuprofile", "[4, 2, 4, 3]", "[4, 9]"),
        ("speedscope.json", "[[0, 1]", "[[0, 7]"),
        ("speedscope.json", "[0.3, 1, 2]", "[0.3]"),
        ("speedscope.json", "\"at\": 6.1", "\"at\": 0"),
        ("gecko.json", "[1, 2]]", "[2, 2]]"),
        ("firefox.json", "\"prefixOffset\": [0, 1, 2]", "\"prefixOffset\": [0, 2, 2]"),
        ("firefox.json", "]}}]}", ""),
    ] {
        let text = String::from_utf8(sample(name)).unwrap();
        assert!(text.contains(sound), "{sound}");
        profile("render", &[text.replace(sound, damaged).as_bytes()]).fails(1, "cannot read");
    }
    let swollen =
        format!("{{\"meta\": 1, \"threads\": [{}{{\"stackTable\": {{}}}}]}}", "{},".repeat(8 << 20));
    profile("render", &[swollen.as_bytes()]).fails(1, "--max-memory");
}

#[test]
fn our_own_files_keep_their_title_and_their_kinds_of_frame() {
    let stacks = b"app;main;f (a.py:1)_[j];g (a.py:5)_[j];write;k_[k] 3\napp;main 2\n";
    for format in ["pprof", "speedscope"] {
        let flags = format!("render --format {format} --title Waits --subtitle Today --countname events");
        let file = profile(&flags, &[stacks]).success().bytes;
        let picture = profile("render", &[&file]).success().stdout;
        assert!([">Waits<", ">Today<", "(5 events"].iter().all(|part| picture.contains(part)), "{format}");
        assert_eq!(
            folded("--frames script", &file),
            "app;[native code] 2\napp;f (a.py:1)_[j];g (a.py:5)_[j] 3\n"
        );
        assert_eq!(folded("--frames native", &file), "app;main 2\napp;main;[script];write;k_[k] 3\n");
    }
    profile("render --frames script", &[b"a;b 1"]).fails(1, "no frame is marked");
}

#[test]
fn a_format_that_we_do_not_read_is_refused_by_name_with_a_remedy() {
    let cases: [(&[u8], &str, &str); 12] = [
        (b"FLR\0\0\x02\0\x01", "JFR", "jfrconv"),
        (b"PERFILE2\x68\0\0\0", "perf.data", "perf script -i"),
        (b"Nettrace\x14\0\0\0", ".NET", "dotnet-trace convert"),
        (b"\x28\xb5\x2f\xfd\0", "zstd", "zstdcat"),
        (b"heap_v2/524288\n  t*: 1: 2 [0: 0]\n", "jemalloc", "jeprof --collapsed"),
        (b"heap profile: 1: 8 [1: 8] @ heapprofile\n1: 8 [1: 8] @ 0x1\n", "gperftools", "pprof -proto"),
        (b"version: 1\nevents: Ir\nfl=a.c\nfn=main\n16 20\n17 30\n", "Callgrind", "callgrind_annotate"),
        (b"# Overhead  Command\n#\n  50.00%  app\n3 main;f\n", "perf report", "perf script"),
        (b"#0  0x1 in f () at a.c:3\n#1  0x2 in main () at a.c:9\n", "backtrace", "stackcollapse-gdb"),
        (b"2026-01-01\r\nFull thread dump OpenJDK:\r\n", "Java thread dump", "stackcollapse-jstack"),
        (br#"{"traceEvents": []}"#, "Chrome", "speedscope"),
        (&profile("render --format text", &[b"a;b 1"]).bytes, "our own text", "out.folded"),
    ];
    for (bytes, name, remedy) in cases {
        profile("render", &[bytes]).says(name).fails(1, remedy);
    }
}

#[test]
fn json_is_named_by_what_is_in_it_and_not_by_one_common_key() {
    const UNKNOWN: &str = "it is JSON, and not a profile that we know";
    for (json, words) in [
        (r#"{"version":1,"recording":{"displayName":"a","sampleStackTraces":[]}}"#, "recording of Safari"),
        (r#"{"recording":{"events":[{"type":"jdk.ExecutionSample","values":{}}]}}"#, "jfr print"),
        (r#"{"snapshot":{"meta":{"node_fields":[]}},"nodes":[1]}"#, "heap snapshot of V8"),
        (r#"{"head":{"callFrame":{"functionName":"f"},"selfSize":8}}"#, "heap profile of V8"),
        (r#"{"mode":"cpu","frames":{"1":{"name":"f","total_samples":2}}}"#, "stackprof"),
        (r#"[{"name":"f","ph":"X","ts":1}]"#, "Chrome"),
        (r#"{"recording":true}"#, UNKNOWN),
        (r#"{"profiles":{"dev":{}}}"#, UNKNOWN),
        (r#"{"nodes":[{"id":1}],"links":[]}"#, UNKNOWN),
        (r#"{"head":{"ref":"main"}}"#, UNKNOWN),
        (r#"{"snapshot":"nightly"}"#, UNKNOWN),
        (r#"{"meta":{},"threads":[{"name":"a"}]}"#, UNKNOWN),
        (r#"[{"ph":7.1}]"#, UNKNOWN),
        ("{\"level\": 1}\n{\"level\": 2}\n", UNKNOWN),
        ("[\n  [\n    \"main\",\n    7\n  ]\n]\n", UNKNOWN),
        ("{}", UNKNOWN),
    ] {
        profile("render -f", &[json.as_bytes()]).fails(1, words);
    }
    assert_eq!(folded("", "[12];f 3\n"), "[12];f 3\n");
    let never_closed = r#"{"shared":{"frames":[{"name":"f"}]},"profiles":[{"unit":"none","endValue":9,
        "events":[{"type":"O","at":2,"frame":0}]}]}"#;
    assert_eq!(folded("", never_closed), "f 7\n");
}

#[test]
fn mangled_names_are_demangled_whichever_tool_left_them() {
    for (mangled, name) in [
        ("_RNvCs1234abcd_4shop5price", "shop::price"),
        ("_ZN4shop5price17h0123456789abcdefE", "shop::price"),
        ("shop::price::h0123456789abcdef", "shop::price"),
        ("shop::Cart$LT$T$GT$::sum::h0123456789abcdef", "shop::Cart<T>::sum"),
        ("_ZN4shop5priceEi.cold", "shop::price"),
        ("__ZN4shop5priceEi", "shop::price"),
        ("_D6ledger4Book5addUpMFlZv", "ledger.Book.addUp"),
        ("_Zero", "_Zero"),
        ("_Run", "_Run"),
        ("__libc_start_main", "__libc_start_main"),
    ] {
        let speedscope = r#"{"shared":{"frames":[{"name":"app"},{"name":"NAME"}]},
            "profiles":[{"unit":"none","samples":[[0,1]],"weights":[1]}]}"#;
        for file in [
            "app 1 1.0: 1 cpu-clock:\n\t1150 NAME+0x10 (/opt/app)\n",
            "app;NAME 1\n",
            "@[\n    NAME+4\n    app+1\n]: 1\n",
            "    NAME\n    -                app (7)\n        1\n",
            speedscope,
        ] {
            assert_eq!(folded("", file.replace("NAME", mangled)), format!("app;{name} 1\n"), "{file}");
        }
    }
    assert_eq!(
        folded("", "app`_Z4workv;_Z4stepv (a.cc:7);_Z1fv_[i] 1\n"),
        "app`work;step (a.cc:7);f_[i] 1\n"
    );
}

#[test]
fn frames_that_are_only_addresses_stay_apart() {
    for file in [
        "threadcreate profile: total 3\n2 @ 0x401010 0x402020\n1 @ 0x403030 0x402020\n",
        "goroutine profile: total 3\n2 @ 0x1 0x2\n#\t0x401010\n#\t0x402020\n\n1 @ 0x403030 0x402020\n",
        "@[\n    0x401010\n    0x402020\n]: 2\n@[\n    0x403030\n    0x402020\n]: 1\n",
        " 0x401010\n 0x402020\n\t2\n 0x403030\n 0x402020\n\t1\n",
        "    0x401010\n    0x402020\n        2\n\n    0x403030\n    0x402020\n        1\n",
    ] {
        assert_eq!(folded("", file), "0x402020;0x401010 2\n0x402020;0x403030 1\n", "{file}");
    }
}

#[test]
fn text_whose_lines_end_in_numbers_is_not_folded_by_accident() {
    for text in [
        "MemTotal: 100\nMemFree: 20\n",
        "cpu  86705 0 10343\ncpu0 4 5 6\n",
        "  PID TTY      TIME\n    1 ?        20\n   77 pts/0    3\n",
        "GET /index.html from 10.0.0.1 took about 12\nGET /about.html from 10.0.0.2 took about 30\n",
        "request failed; will try it again in 5\nrequest failed; will try it again in 10\n",
        "width = 80\nheight = 24\n",
        "5\n7\n9\n",
        r#"{"name": "a b", "size": 3}"#,
        &format!("{}for(;i<n;i++) x += 1\n", "int unused(void);\n".repeat(30)),
    ] {
        profile("render -f", &[text.as_bytes()]).fails(1, "Give folded stacks");
    }
    assert_eq!(
        folded("", "main 3\noperator new(unsigned long) 4\n"),
        "main 3\noperator new(unsigned long) 4\n"
    );
    assert_eq!(folded("--counts 1", "width = 80\n"), "width = 80\n");
}

//! Cores from the kernel and from gdb: whole, packed, cut off and damaged.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::dump::Dump;
use crate::support::{
    Lab, all_versions, debug_package, has, installed, openresty, require, require_installed, run,
};

fn crash(lab: &Lab, mode: &str) {
    leave_core(lab, &format!("./hung {mode} 3"));
}

fn leave_core(lab: &Lab, command: &str) {
    let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    require(has(pattern.starts_with("core"), "kernel.core_pattern=core"));
    require(has(run(&mut lab.shell("ulimit -c unlimited")).status.success(), "no hard limit on cores"));
    lab.sh(&format!("rm -f core*; ulimit -c unlimited; ! {command} &> /dev/null; mv core* dumped"));
}

fn the_signal_and_its_thread_come_first() {
    debug_package::require_hidden();
    let lab = Lab::in_new_directory();
    lab.build("hung");
    for (mode, signal, frames) in [
        ("fault", "SIGSEGV: nothing is mapped at 0x18", ";[libc.so.6];[libc.so.6];crash;read_through;"),
        ("overflow", "SIGSEGV", ";[libc.so.6];[libc.so.6];crash;descend;descend;"),
        (
            "handled",
            "SIGABRT, which it sent to itself",
            ";[libc.so.6];[libc.so.6];crash;read_through;[libc.so.6];on_fault;abort;",
        ),
    ] {
        crash(&lab, mode);
        let (dump, text) = (lab.dump("--core dumped"), lab.sh("$PROFILE dump --core dumped").stdout);
        let first = &dump.list("threads")[0];
        assert!(
            Dump::stack(first).starts_with(frames) && dump.json["signal"]["tid"] == first["tid"],
            "{dump:?}"
        );
        assert!(
            text.lines().nth(2).unwrap().starts_with(&format!("Thread {} got {signal}", first["tid"])),
            "{text}"
        );
        assert!(text.lines().count() < 100, "{text}");
        dump.assert_transfer_and_audit_are_deadlocked();
    }
}

fn a_core_reads_the_same_when_it_is_packed_or_piped_and_says_what_a_cut_has_cost() {
    let lab = Lab::in_new_directory();
    lab.build("hung");
    crash(&lab, "fault");
    let (whole, bytes) = (lab.dump("--core dumped"), fs::read(lab.path("dumped")).unwrap());
    let packed = zstd::encode_all(&bytes[..], 3).unwrap();
    fs::write(lab.path("packed.zst"), &packed).unwrap();
    for source in ["--core packed.zst", "--core <(cat dumped)"] {
        assert_eq!(lab.dump(source).json, whole.json);
    }
    // The main thread's stack is at the end.
    fs::write(lab.path("cut"), &bytes[..bytes.len() - (64 << 10)]).unwrap();
    let cut = lab.dump("--core cut");
    assert!(cut.stderr.contains("the core is cut off by 64 KiB, and lacks the memory from 0x"), "{cut:?}");
    assert!(
        cut.list("threads").len() == whole.list("threads").len()
            && cut.with("threads", "[truncated]").len() == 1,
        "{cut:?}"
    );
    cut.assert_transfer_and_audit_are_deadlocked();
    fs::write(lab.path("cut.zst"), &packed[..packed.len() - 20]).unwrap();
    assert!(lab.dump("--core cut.zst").stderr.contains("the core is cut off"));
}

fn a_go_panic_leads_through_the_signal_handler_to_its_cause() {
    require_installed("go");
    let lab = Lab::in_new_directory();
    for go in ["go".into()].into_iter().chain(all_versions().then(|| installed("go1.26/bin/go")).flatten()) {
        lab.build_once(&format!("{go} build $FIXTURES/programs/parked.go"));
        leave_core(&lab, "GOTRACEBACK=crash ./parked crash");
        let dump = lab.dump("--core dumped --tasks");
        dump.thread_in("runtime.goexit;runtime.main;main.main;main.readThrough;runtime.sigpanic");
        assert_eq!(dump.with("tasks", "main.awaitReply").len(), 30, "{dump:?}");
    }
}

/// Answers every request for a program with `file`, and returns its address.
fn serve_program(file: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request = Vec::from_iter(
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let (status, body) =
                if request[0].contains("/executable ") { (200, &file[..]) } else { (404, &[][..]) };
            let _ = write!(
                client,
                "HTTP/1.1 {status} .\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let _ = client.write_all(body);
        }
    });
    url
}

fn files_are_found_by_build_id_and_another_build_is_never_used() {
    let lab = Lab::in_new_directory();
    lab.build("hung");
    crash(&lab, "fault");
    lab.sh("mkdir kept root; cp hung kept; cp -L --parents $PWD/hung $(ldd hung | grep -o '/lib\\S*' | xargs realpath) root");
    lab.build_with("hung", "-O2 -g -DANOTHER -Dread_through=wrong_name");
    let served = |file| {
        format!(
            "DEBUGINFOD_URLS={} NO_PROXY=127.0.0.1 DEBUGINFOD_CACHE_PATH=$(mktemp -d)",
            serve_program(fs::read(lab.path(file)).unwrap())
        )
    };
    for (before, after, is_found) in [
        (String::new(), "", false),
        (served("hung"), "", false),
        (String::new(), "--sysroot root", true),
        (String::new(), "--debug-dir kept", true),
        (served("kept/hung"), "", true),
    ] {
        let said = lab.sh(&format!("{before} $PROFILE dump --core dumped {after}"));
        assert_eq!(
            [
                said.stdout.contains("read_through"),
                !said.stderr.contains("other builds than the process ran")
            ],
            [is_found; 2],
            "{}",
            said.stderr
        );
        assert!(!said.stdout.contains("wrong_name"));
    }
    lab.build_with("hung", "-O2 -Wl,--build-id=none");
    crash(&lab, "fault");
    lab.dump("--core dumped").thread_in("read_through");
    lab.build_with("hung", "-O2 -Wl,--build-id=none -Dread_through=wrong_name__");
    assert!(lab.dump("--core dumped").with("threads", "wrong_name__").is_empty());
}

/// Turns pointers into other pointers, which makes cycles, and lengths into absurd ones.
fn damage(core: &mut [u8], random: &mut fastrand::Rng) {
    let words = core.as_chunks_mut::<8>().0;
    let pointers = Vec::from_iter(
        (0..words.len()).filter(|&index| (1 << 46..1 << 48).contains(&u64::from_le_bytes(words[index]))),
    );
    for _ in 0..=pointers.len() / [30, 300, 3000][random.usize(..3)] {
        let near = random.usize(..pointers.len());
        let (index, other) = (pointers[near], pointers[near.saturating_sub(random.usize(..40))]);
        match random.u8(..3) {
            0 => words[index] = words[other],
            _ => {
                words[(index + random.usize(..4)).min(words.len() - 1)] =
                    [u64::MAX, 1 << 31, u32::MAX.into(), 1 << 62, 0][random.usize(..5)].to_le_bytes()
            }
        }
    }
}

/// `DAMAGE_ROUNDS` asks for a longer search.
fn cyclic_lists_and_absurd_lengths_end_in_a_result_or_an_error() {
    require_installed("gdb luajit nginx /usr/lib/nginx/modules/ngx_http_lua_module.so");
    let (lab, mut random) = (Lab::with_bpf(), fastrand::Rng::with_seed(1));
    let rounds = std::env::var("DAMAGE_ROUNDS")
        .map_or(if all_versions() { 6 } else { 2 }, |rounds| rounds.parse().unwrap());
    let fill = "for key = 1, 300 do ngx.shared.cache:set(key, key); ngx.shared.cache:lpush('list', key) end";
    for (target, commands) in [
        (lab.start_and_settle("luajit $FIXTURES/programs/swollen.lua 500"), ["heap -f", "dump --tasks"]),
        (lab.start_and_settle("/usr/bin/python3 $FIXTURES/programs/swollen.py"), ["heap -f", "dump --tasks"]),
        (openresty::start(&lab, 1, fill).0, ["shdict", "shdict --key list"]),
    ] {
        lab.live_and_dumped(&target);
        let sound = fs::read(lab.path(format!("core.{}", target.pid()))).unwrap();
        for round in 0..rounds {
            let mut core = sound.clone();
            (round > 0).then(|| damage(&mut core, &mut random));
            fs::write(lab.path("damaged"), core).unwrap();
            for command in commands {
                let said =
                    run(&mut lab.shell(&format!("ulimit -t 20; exec $PROFILE {command} --core damaged")));
                let is_refused =
                    round > 0 && said.status.code() == Some(1) && said.stderr.contains("error: ");
                assert!(
                    (said.status.success() || is_refused) && !said.stderr.contains("panicked"),
                    "{command} {round}: {}\n{}",
                    said.status,
                    said.stderr
                );
            }
        }
    }
}

crate::tests! {
    the_signal_and_its_thread_come_first,
    a_core_reads_the_same_when_it_is_packed_or_piped_and_says_what_a_cut_has_cost,
    a_go_panic_leads_through_the_signal_handler_to_its_cause,
    files_are_found_by_build_id_and_another_build_is_never_used,
    #[long] cyclic_lists_and_absurd_lengths_end_in_a_result_or_an_error,
}

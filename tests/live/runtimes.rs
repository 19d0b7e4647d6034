//! The frames of Perl, PHP, Ruby, Node, the older and the free-threaded Pythons, and stripped Go.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use regex::Regex;

use crate::support::precedence::take_precedence;
use crate::support::programs::{build_go, newest_go, system_go};
use crate::support::runtimes::{
    Interpreter, Language, assert_handlers_stay_apart, assert_templates_stay_apart, assert_three_to_one,
    by_name, in_template, require_interpreters,
};
use crate::support::sampling::{RATE, at_once};
use crate::support::{
    Capture, Lab, Running, Stacks, bounds, fixture, installed, representative, require_installed, wait_until,
};

/// Samples a script once it has run for long enough that a JIT has compiled it.
fn sample_warm(lab: &Lab, flags: &str, program: &str, samples: u32) -> Stacks {
    let target = lab.start(program);
    target.wait_for_cpu(0.15);
    lab.sample(Capture::Bpf, flags, &target, samples).stacks()
}

/// Up to a share of `rest` goes to other things than the handlers.
#[track_caller]
fn assert_split(stacks: Stacks, rest: f64, what: &dyn std::fmt::Debug) {
    let stacks = by_name(stacks);
    let handlers = ["heavy", "light"];
    let weights = handlers.map(|name| stacks.weight(&format!("{name};*;only_in_{name};*;spin")));
    assert_three_to_one(weights, 0.12, (what, &stacks));
    assert_handlers_stay_apart(&stacks, what);
    let rooted = handlers.map(|name| stacks.weight(&format!("__libc_start_main;*;{name}")));
    bounds::share(rooted.iter().sum(), stacks.taken(), 1.0)
        .allowing(rest, "the code around the handlers")
        .assert(rest + 0.1, (what, &stacks));
}

fn assert_each_tier_gives_the_split_and_the_line(language: Language) {
    let lab = Lab::with_bpf();
    let file = format!("handlers.{}", language.extension());
    let source = std::fs::read_to_string(fixture(&format!("programs/{file}"))).unwrap();
    let call = 1 + source.lines().position(|line| line.contains(") + spin(")).unwrap();
    for (tier, interpreter) in
        language.versions().into_iter().flat_map(|one| one.tiers().into_iter().enumerate())
    {
        // Node is still starting when it is ready, and only V8's top tier has the running line.
        let sample = if language == Language::Node { sample_warm } else { Lab::sample_script };
        let stacks = sample(&lab, "--lines", &interpreter.handlers("split 60"), 1500);
        let in_function = |name| stacks.weight_where(|stack| stack.contains(&format!(";{name} (")));
        let assert_line = |name, line| {
            bounds::share(stacks.weight(&format!("{name} ({file}:{line})_[j]")), in_function(name), 1.0)
                .allowing(0.05, "its other lines")
                .assert(0.15, (name, &interpreter, &stacks));
        };
        match (language, tier) {
            (_, 0) => assert_line("only_in_heavy", call),
            // A function that runs in generated code shows its first line, and no stale one.
            (Language::Php, _) => assert_line("spin", 7),
            _ => {}
        }
        assert_split(stacks, 0.04, &interpreter);
    }
}

fn python_gives_the_split_and_lines() {
    assert_each_tier_gives_the_split_and_the_line(Language::Python);
}

fn perl_gives_the_split_and_lines() {
    assert_each_tier_gives_the_split_and_the_line(Language::Perl);
}

fn php_gives_the_split_and_lines_with_and_without_its_jit() {
    assert_each_tier_gives_the_split_and_the_line(Language::Php);
}

fn ruby_gives_the_split_and_lines_with_and_without_yjit() {
    assert_each_tier_gives_the_split_and_the_line(Language::Ruby);
}

fn node_gives_the_split_and_lines_in_each_tier() {
    assert_each_tier_gives_the_split_and_the_line(Language::Node);
}

fn a_frame_that_is_being_made_is_never_under_the_wrong_caller() {
    let lab = Lab::with_bpf();
    for interpreter in Language::ALL.into_iter().flat_map(Language::newest).flat_map(Interpreter::tiers) {
        let Interpreter { command, language } = &interpreter;
        let program = format!("{command} $FIXTURES/programs/empty_calls.{}", language.extension());
        let stacks = by_name(lab.sample_script("--frames script", &program, 800));
        assert!(stacks.weight("serve") > 0.0, "{interpreter:?}: {stacks:?}");
        assert_handlers_stay_apart(&stacks, &interpreter);
    }
}

fn a_function_that_is_drawn_under_the_c_that_calls_it_is_marked() {
    require_interpreters("perl");
    let lab = Lab::with_bpf();
    let script = r#"sub order { $a <=> $b } $| = 1; print "ready\n"; @all = map { rand } 1 .. 999; @some = sort order @all while 1"#;
    let stacks = by_name(lab.sample_script("", &format!("/usr/bin/perl -e '{script}'"), 1500));
    let marked = stacks.weight("order;[being entered or left by]_[j];Perl_pp_sort");
    assert!(marked > 0.0 && marked == stacks.weight("order;*;Perl_pp_sort"), "{stacks:?}");
    stacks.assert_at_least("Perl_pp_sort;*;order", 0.2);
    stacks.assert_none("Perl_pp_sort;*;[being entered or left by]_[j]");
}

fn the_frames_of_a_ruby_enumerator_are_in_their_own_calls() {
    let lab = Lab::with_bpf();
    let script = "def spin = (i = 0; i += 1 while true); puts :ready; $stdout.flush; Enumerator.new { [1].each { spin } }.next";
    for ruby in Language::Ruby.versions() {
        let stacks = by_name(lab.sample_script("-u", &format!("{} -e '{script}'", ruby.command), 300));
        stacks.assert_nearly_all("each [C]_[j];*;spin", 0.02, "the enumerator's start");
        stacks.assert_none("[being entered or left by]_[j]");
    }
}

fn inlining_that_v8_does_not_record_is_marked() {
    let lab = Lab::with_bpf();
    let Some(Interpreter { command: node, .. }) = Language::Node.usual() else { return };
    let program = |flags| format!("{node} --no-opt {flags} $FIXTURES/programs/handlers.js split 60");
    let stacks = by_name(sample_warm(&lab, "", &program(""), 500));
    stacks.assert_at_least("[unrecorded inlining]_[j]", 0.5);
    ["[anonymous];spin", "heavy;spin", "light;spin"]
        .into_iter()
        .for_each(|frames| stacks.assert_none(frames));
    assert_split(sample_warm(&lab, "", &program("--no-maglev-inlining"), 1500), 0.04, &node);
}

fn the_split_is_the_same_when_launched_into_a_container() {
    require_installed("unshare mount");
    let languages = [Language::Python, Language::Ruby, Language::Perl, Language::Php, Language::Node];
    let lab = Lab::with_bpf();
    for interpreter in representative(2, languages).into_iter().filter_map(Language::usual) {
        // In there, the interpreter is at a path that does not exist outside.
        let (prefix, program) = interpreter.command.rsplit_once("/bin/").unwrap();
        let inside = Interpreter { command: format!("inside/bin/{program}"), ..interpreter.clone() };
        // The kernel ends it after a second of CPU time.
        let script =
            format!("mount --bind {prefix} inside; ulimit -t 1; {} || true", inside.handlers("split 60"));
        let line = format!(
            "mkdir -p inside; $PROFILE -f -F 1999 -- unshare --pid --mount-proc --fork sh -c '{script}'"
        );
        // Up to a fifth of that goes to starting the interpreter.
        assert_split(lab.sh(&line).stacks(), 0.2, &interpreter);
    }
}

fn a_known_wait_is_under_the_function_that_waits() {
    let lab = Lab::with_bpf();
    // A script that is kept from the CPU for its whole second never gets to its nap.
    take_precedence();
    at_once(Language::ALL.into_iter().flat_map(Language::newest), |interpreter| {
        let line = format!("$PROFILE -f --off-cpu -- {}", interpreter.handlers("nap 1"));
        let mut launched = Running::start(&mut lab.shell(&line));
        launched.wait_until_it_says("elapsed");
        // It lives on until its input ends, and meanwhile the names are read.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let launched = launched.finish();
        launched.assert_success();
        let within = by_name(launched.stacks());
        let check =
            |truth| bounds::measured(within.weight("nap"), truth).allowing(0.02, "going to sleep and waking");
        check(1e6).or_more().assert(0.05, (&interpreter, &within));
        check(launched.measured("elapsed")).or_less().assert(0.05, (&interpreter, &within));
    });
    at_once(Interpreter::all(), |interpreter| {
        let sleeper = lab.start_asleep(&interpreter.handlers("nap 60"));
        lab.profile(Capture::Bpf, &format!("--off-cpu -t 0.5 -p {}", sleeper.pid()))
            .assert_threads_wait_throughout(1, "nap", &interpreter);
    });
}

fn calls_from_c_are_interleaved_and_names_survive_a_moving_collection() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::all() {
        let (callers, leaf) = match interpreter.language {
            Language::Python => ("Py_BytesMain;*;<module>;*;main;*", "größe;*;spin"),
            Language::Perl => {
                ("perl_run;[top level];tangle;Perl_pp_entersub;*;__ANON__", "Shop::Cart::compare;spin")
            }
            Language::Php => {
                ("[top level];tangle;usort [C]_[j];*;zend_call_function;{closure}", "Cart::compare;spin")
            }
            Language::Ruby => {
                ("<main>;tangle;sort_by [C]_[j];*;each [C]_[j];*;block in tangle", "compare;spin")
            }
            Language::Node => ("tangle;sort [C]_[j];*;[anonymous]", "compare;spin"),
        };
        // On one CPU, Python's two threads get equal time whatever else runs.
        let program = format!("taskset -c 0 {}", interpreter.handlers("tangle 60"));
        let stacks = by_name(lab.sample_script("", &program, 800));
        // V8 does not record what it has inlined at a call, either in `tangle`'s caller or in the callback.
        let inlined = callers.replace("tangle;sort [C]", "[unrecorded inlining]_[j];sort [C]");
        let forms = [callers, &inlined]
            .map(|callers| [callers.into(), format!("{callers};[unrecorded inlining]_[j]")]);
        let forms = BTreeSet::from_iter(
            forms
                .into_iter()
                .flatten()
                .filter(|form| form == callers || interpreter.language == Language::Node),
        );
        bounds::share(
            forms.iter().map(|callers| stacks.weight(&format!("{callers};{leaf}"))).sum(),
            stacks.weight(leaf),
            1.0,
        )
        .allowing(0.005, "calls that are half made")
        .assert(0.15, (&interpreter, &stacks));
        stacks
            .share_of("[freed function]_[j]", 0.0)
            .allowing(0.005, "functions that move while they are read")
            .assert(0.05, (&interpreter, &stacks));
        if interpreter.language == Language::Perl {
            stacks.assert_at_least("tangle;Perl_pp_match;Perl_regexec_flags", 0.05);
        }
    }
}

fn code_that_is_freed_or_moved_never_gets_another_name() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::all() {
        let stacks = lab.sample_script("--frames script", &interpreter.handlers("churn 60"), 1000);
        assert_templates_stay_apart(&stacks, &interpreter);
        // Until 3.11, Python keeps each code object by its address, and this one is gone within a millisecond.
        let named = in_template(&stacks, 'a', 'a').min(in_template(&stacks, 'b', 'b'));
        assert!(named > 0.0 || interpreter.language == Language::Python, "{interpreter:?}: {stacks:?}");
        by_name(stacks).assert_at_least("fill;*;spin", 0.1);
    }
}

/// Sends one request, as a web server would, and waits for its end.
fn ask_fpm(lab: &Lab, query: &str) {
    let script = crate::support::fixture("programs/handlers.php").display().to_string();
    let pairs = [("SCRIPT_FILENAME", &*script), ("REQUEST_METHOD", "GET"), ("QUERY_STRING", query)];
    let pair = |(name, value): (&str, &str)| {
        [&[name.len() as u8, value.len() as u8], name.as_bytes(), value.as_bytes()].concat()
    };
    let records =
        [(1, vec![0, 1, 0, 0, 0, 0, 0, 0]), (4, pairs.map(pair).concat()), (4, Vec::new()), (5, Vec::new())];
    let mut socket = UnixStream::connect(lab.path("fpm.sock")).unwrap();
    for (kind, body) in records {
        socket.write_all(&[&[1, kind, 0, 1, 0, body.len() as u8, 0, 0], &body[..]].concat()).unwrap();
    }
    socket.read_to_end(&mut Vec::new()).unwrap();
}

fn short_requests_to_fpm_are_named_with_and_without_opcache() {
    require_installed("/usr/sbin/php-fpm8.2 /usr/lib/php/20220829/opcache.so");
    let lab = Lab::with_bpf();
    let pool =
        format!("[www]\nlisten = {}\npm = static\npm.max_children = 2\n", lab.path("fpm.sock").display());
    std::fs::write(lab.path("fpm.conf"), format!("[global]\nerror_log = /dev/null\n{pool}")).unwrap();
    for flags in ["", "-dzend_extension=opcache"] {
        let fpm =
            Running::start(&mut lab.shell(&format!("exec /usr/sbin/php-fpm8.2 -nRF -y fpm.conf {flags}")));
        wait_until("FPM listens", || UnixStream::connect(lab.path("fpm.sock")).is_ok());
        fpm.wait_until_asleep();
        let profile = thread::scope(|scope| {
            let recording = scope.spawn(|| lab.sample(Capture::Bpf, "", &fpm, 1500));
            while !recording.is_finished() {
                ask_fpm(&lab, "work=split&seconds=0.005");
            }
            recording.join().unwrap()
        });
        // A request works for a time on the clock, so the server's share beside it depends on the machine's load.
        let mut stacks = profile.stacks();
        stacks.assert_at_least("php_execute_script", 0.3);
        stacks.lines.retain(|(stack, _)| stack.contains(";php_execute_script;"));
        assert_split(stacks, 0.14, &flags);
        std::fs::remove_file(lab.path("fpm.sock")).unwrap();
    }
}

fn stripped_go_has_the_inlined_frames_that_its_debug_information_gives() {
    let lab = Lab::new();
    let modes = [("exe", ""), ("pie", ""), ("pie", "-linkmode external")];
    let builds =
        [system_go()].into_iter().chain(newest_go()).flat_map(|go| modes.map(|mode| (go.clone(), mode)));
    for (go, (mode, link)) in representative(4, builds) {
        for flags in ["", "-s -w"] {
            build_go(&lab, &go, &format!("-buildmode={mode} -ldflags='{link} {flags}'"), "inlined");
            let stacks = lab.sh(&format!("$PROFILE -f -F {RATE} --lines -- ./inlined")).stacks();
            let chain = ";main.run (inlined.go:20);main.outer (inlined.go:13)_[i];main.inner (inlined.go:";
            bounds::share(stacks.weight_where(|stack| stack.contains(chain)), stacks.taken(), 1.0)
                .allowing(0.1, "the program's start, and the outer loop")
                .assert(0.4, (&go, mode, link, flags, &stacks));
        }
    }
}

fn the_doctor_names_the_runtime_and_says_whether_it_is_read() {
    require_installed("lua5.4");
    let lab = Lab::with_bpf();
    let finding = |program: &str| {
        let target = lab.start(program);
        let said = lab.sh(&format!("$PROFILE doctor -p {}", target.pid())).stdout;
        said.lines().skip_while(|line| !line.contains("runtime: ")).take(2).collect::<String>()
    };
    for interpreter in Interpreter::one_of_each() {
        let name = ["Python", "Perl", "PHP", "Ruby", "JavaScript"][interpreter.language as usize];
        let said = finding(&interpreter.handlers("nap 60"));
        assert!(said.contains(name) && said.contains("its frames are read"), "{said}");
    }
    let said = finding("lua5.4 -e 'print(\"ready\") io.stdout:flush() io.read()'");
    assert!(said.contains("PUC Lua") && said.contains("not read"), "{said}");
}

fn a_wait_for_a_lock_is_kept_and_an_idle_pool_is_hidden() {
    const RUBY: &str = r#"-e 'def take(lock) = lock.synchronize {}; def serve(queue) = queue.pop
        lock, queue = Mutex.new, Queue.new; lock.lock; Thread.new { take(lock) }; 3.times { Thread.new { serve(queue) } }
        sleep 0.1; puts "ready"; $stdout.flush; sleep 60'"#;
    const PERL: &str = r#"-Mthreads -Mthreads::shared -MThread::Queue -e 'my $lock :shared; my $queue = Thread::Queue->new;
        sub take { lock $lock } sub serve { $queue->dequeue } lock $lock; threads->create(\&take); threads->create(\&serve) for 1 .. 3;
        select undef, undef, undef, 0.1; $| = 1; print "ready\n"; sleep 60'"#;
    let lab = Lab::with_bpf();
    let programs = [(Language::Ruby, RUBY), (Language::Perl, PERL)].into_iter();
    let cases = programs
        .flat_map(|(language, program)| language.versions().into_iter().map(move |one| (one, program)));
    at_once(cases, |(interpreter, program)| {
        let target = lab.start_asleep(&format!("{} {program}", interpreter.command));
        let profile = lab.profile(Capture::Bpf, &format!("--off-cpu --hide-idle -t 0.5 -p {}", target.pid()));
        profile.assert_threads_wait_throughout(1, "take", &interpreter);
        by_name(profile.stacks()).assert_none("serve");
    });
}

fn arenas_are_credited_to_no_function() {
    let lab = Lab::with_bpf();
    for (language, program, arenas) in [
        (
            Language::Php,
            r#"-dmemory_limit=-1 -r 'for ($i = 0; $i < 1e6; $i++) $all[$i % 1000][] = "text $i";'"#,
            "[PHP arenas]",
        ),
        (
            Language::Ruby,
            "--disable-gems -e 'all = Array.new(500) { Array.new(1000) { Object.new } }'",
            "[Ruby heap]",
        ),
        (Language::Perl, "-e 'push @{$all[$_ % 1000]}, $_ for 1 .. 1e6'", "[Perl arenas]"),
    ] {
        for interpreter in language.newest() {
            let stacks = lab
                .sh(&format!("$PROFILE -f --frames script --alloc -- {} {program}", interpreter.command))
                .stacks();
            assert!(stacks.weight(arenas) > 10e6, "{interpreter:?}: {stacks:?}");
        }
    }
}

fn a_line_of_javascript_is_the_sources_or_its_file_is_shown_as_generated() {
    let lab = Lab::with_bpf();
    let Some((node, modules)) = Language::Node.usual().zip(installed("node_modules")) else { return };
    let node = node.command;
    lab.sh(&format!(
        "ln -s {modules} .; cp $FIXTURES/programs/typed.ts é.ts; cp é.ts é.mts; cp é.ts e.mts
         node_modules/.bin/esbuild é.ts --minify-whitespace --sourcemap=inline --outfile=dist/bundle.js"
    ));
    let without_map = "require.extensions['.ts'] = (module, file) =>
        module._compile(require('typescript').transpile(require('fs').readFileSync(file, 'utf8'), { target: 9 }), file)";
    std::fs::write(lab.path("loader.js"), without_map).unwrap();
    let cases = [
        ("--import tsx é.ts", "é.ts", [13, 7]),
        ("é.mts", "é.mts", [13, 7]),
        ("dist/bundle.js", "é.ts", [13, 7]),
        ("-r ./loader.js é.ts", "é.ts [generated]", [8, 1]),
        ("--import tsx e.mts", "e.mts", [13, 7]),
    ];
    for (arguments, file, [outer, inner]) in representative(4, cases) {
        let stacks = lab.sample_script("--frames script", &format!("{node} --no-maglev {arguments}"), 600);
        let frames = format!("𠮷野 ({file}:{outer})_[j];*;score ({file}:{inner})_[j]");
        // The two callbacks are on one line, and each has half of the time.
        let first =
            stacks.weight(&format!("[anonymous] ({file}:{})_[j];score ({file}:{inner})_[j]", outer + 1));
        bounds::share(first, stacks.weight(&frames), 0.5)
            .allowing(0.1, "the two copies of the loop, which V8 compiles apart")
            .assert(0.4, (arguments, &stacks));
    }
    sample_warm(&lab, "--lines", &format!("{node} --no-maglev --import tsx é.ts"), 300)
        .assert_at_least("score (é.ts:9)_[j]", 0.3);
}

fn a_script_that_v8_is_moving_keeps_its_file_and_lines() {
    let lab = Lab::with_bpf();
    let page = Regex::new(r";page(\d+) \((.*?)\)_\[j\];").unwrap();
    for node in representative(1, Language::Node.versions()) {
        let program = format!("{} --min-semi-space-size=16 $FIXTURES/programs/moving.js", node.command);
        let stacks = lab.sample_script("--frames script", &program, 5000);
        let pages = Vec::from_iter(stacks.lines.iter().filter_map(|(stack, _)| page.captures(stack)));
        let wrong =
            Vec::from_iter(pages.iter().filter(|found| found[2] != format!("page{}.js:2", &found[1])));
        assert!(!pages.is_empty() && wrong.is_empty(), "{node:?}: {wrong:?} in {stacks:?}");
    }
}

fn nodes_workers_that_follow_each_other_keep_their_own_names() {
    let lab = Lab::with_bpf();
    for node in Language::Node.newest() {
        let stacks = lab.sample_script("", &format!("{} $FIXTURES/programs/twins.js", node.command), 2500);
        for name in ["the_first_of_twins", "the_other_of_twins"] {
            stacks.assert_at_least(&format!("{name} ({name}.js:41)_[j]"), 0.05);
        }
    }
}

crate::tests! {
    python_gives_the_split_and_lines,
    perl_gives_the_split_and_lines,
    php_gives_the_split_and_lines_with_and_without_its_jit,
    ruby_gives_the_split_and_lines_with_and_without_yjit,
    #[long] node_gives_the_split_and_lines_in_each_tier,
    #[long] a_frame_that_is_being_made_is_never_under_the_wrong_caller,
    a_function_that_is_drawn_under_the_c_that_calls_it_is_marked,
    the_frames_of_a_ruby_enumerator_are_in_their_own_calls,
    inlining_that_v8_does_not_record_is_marked,
    #[long] #[slow] a_line_of_javascript_is_the_sources_or_its_file_is_shown_as_generated,
    a_script_that_v8_is_moving_keeps_its_file_and_lines,
    nodes_workers_that_follow_each_other_keep_their_own_names,
    #[long] the_split_is_the_same_when_launched_into_a_container,
    a_known_wait_is_under_the_function_that_waits,
    #[long] calls_from_c_are_interleaved_and_names_survive_a_moving_collection,
    #[long] code_that_is_freed_or_moved_never_gets_another_name,
    short_requests_to_fpm_are_named_with_and_without_opcache,
    #[long] #[slow] stripped_go_has_the_inlined_frames_that_its_debug_information_gives,
    the_doctor_names_the_runtime_and_says_whether_it_is_read,
    a_wait_for_a_lock_is_kept_and_an_idle_pool_is_hidden,
    #[slow] arenas_are_credited_to_no_function,
}

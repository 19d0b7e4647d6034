//! The frames of Perl, PHP, Ruby, Node, the older and the free-threaded Pythons, and stripped Go.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::scripts::by_name;
use crate::support::runtimes::{Interpreter, Language};
use crate::support::{Capture, Lab, Running, Stacks, assert_within, installed, require_installed};

/// Stops before the program does, whose end is not of the script.
fn attach(lab: &Lab, flags: &str, program: &str) -> Stacks {
    let target = lab.start(program);
    lab.sh(&format!("sleep 0.2; $PROFILE -f -F 4999 -t 1.2 {flags} -p {}", target.pid())).stacks()
}

#[track_caller]
fn assert_split(stacks: Stacks, with_script_frames: f64, what: &dyn std::fmt::Debug) {
    let stacks = by_name(stacks);
    let [heavy, light] =
        ["heavy", "light"].map(|name| stacks.weight(&format!("{name};*;only_in_{name};*;spin")));
    assert!(
        heavy > 2000.0 && (heavy / (heavy + light) - 0.75).abs() < 0.03,
        "{what:?}: {heavy} to {light} in {stacks:?}"
    );
    for frames in ["heavy;*;only_in_light", "light;*;only_in_heavy", "heavy;*;light", "light;*;heavy"] {
        assert_eq!(stacks.weight(frames), 0.0, "{what:?}: {frames} in {stacks:?}");
    }
    let rooted = ["heavy", "light"].map(|name| stacks.weight(&format!("__libc_start_main;*;{name}")));
    // This is about the samples that were taken. At this rate, a build for tests may miss some while it starts.
    let missed = stacks.weight("[unsampled]") + stacks.weight("[lost]");
    let measured = stacks.total() - missed.min(0.15 * stacks.total());
    assert!(rooted[0] + rooted[1] >= with_script_frames * measured, "{what:?}: {rooted:?} in {stacks:?}");
}

fn assert_each_tier_gives_the_split(language: Language) {
    let lab = Lab::with_bpf();
    for interpreter in language.versions().into_iter().flat_map(Interpreter::tiers) {
        assert_split(attach(&lab, "", &interpreter.handlers("split 9")), 0.95, &interpreter);
    }
}

fn python_gives_the_split() {
    assert_each_tier_gives_the_split(Language::Python);
}

fn perl_gives_the_split() {
    assert_each_tier_gives_the_split(Language::Perl);
}

fn php_gives_the_split_with_and_without_its_jit() {
    assert_each_tier_gives_the_split(Language::Php);
}

fn ruby_gives_the_split_with_and_without_yjit() {
    assert_each_tier_gives_the_split(Language::Ruby);
}

fn node_gives_the_split_in_each_tier() {
    assert_each_tier_gives_the_split(Language::Node);
}

fn a_frame_that_is_being_made_is_never_under_the_wrong_caller() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::all().flat_map(Interpreter::tiers) {
        let Interpreter { command, language } = &interpreter;
        let program = format!("{command} $FIXTURES/programs/empty_calls.{}", language.extension());
        let stacks = by_name(attach(&lab, "--frames script", &program));
        assert!(stacks.weight("serve") > 200.0, "{interpreter:?}: {stacks:?}");
        for frames in ["heavy;*;only_in_light", "light;*;only_in_heavy", "heavy;*;light", "light;*;heavy"] {
            assert_eq!(stacks.weight(frames), 0.0, "{interpreter:?}: {frames} in {stacks:?}");
        }
    }
}

fn a_function_that_is_drawn_under_the_c_that_calls_it_is_marked() {
    let lab = Lab::with_bpf();
    let script = r#"sub order { $a <=> $b } $| = 1; print "ready\n"; @all = map { rand } 1 .. 999; @some = sort order @all while 1"#;
    let stacks = by_name(attach(&lab, "", &format!("perl -e '{script}'")));
    let marked = stacks.weight("order;[being entered or left by]_[j];Perl_pp_sort");
    assert!(marked > 0.0 && marked == stacks.weight("order;*;Perl_pp_sort"), "{stacks:?}");
    stacks.assert_share("Perl_pp_sort;*;order", 0.2);
    stacks.assert_none("Perl_pp_sort;*;[being entered or left by]_[j]");
}

fn the_frames_of_a_ruby_enumerator_are_in_their_own_calls() {
    let lab = Lab::with_bpf();
    let script = "def spin = (i = 0; i += 1 while true); puts :ready; $stdout.flush; Enumerator.new { [1].each { spin } }.next";
    for ruby in Language::Ruby.versions() {
        let target = lab.start(&format!("{} -e '{script}'", ruby.command));
        let stacks = by_name(lab.profile(Capture::Bpf, &format!("-u -t 0.3 -p {}", target.pid())).stacks());
        stacks.assert_share("each [C]_[j];*;spin", 0.9);
        stacks.assert_none("[being entered or left by]_[j]");
    }
}

fn inlining_that_v8_does_not_record_is_marked() {
    let lab = Lab::with_bpf();
    let Some(node) = installed("node24/bin/node") else { return };
    let program = |flags| format!("{node} --no-opt {flags} $FIXTURES/programs/handlers.js split 9");
    let stacks = by_name(attach(&lab, "", &program("")));
    stacks.assert_share("[unrecorded inlining]_[j]", 0.5);
    ["[anonymous];spin", "heavy;spin", "light;spin"]
        .into_iter()
        .for_each(|frames| stacks.assert_none(frames));
    assert_split(attach(&lab, "", &program("--no-maglev-inlining")), 0.95, &node);
}

fn the_split_is_the_same_when_launched_into_a_container() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::one_of_each() {
        // In there, the interpreter is at a path that does not exist outside.
        let (prefix, program) = interpreter.command.rsplit_once("/bin/").unwrap();
        let inside = Interpreter { command: format!("inside/bin/{program}"), ..interpreter.clone() };
        let script = format!("mount --bind {prefix} inside; exec {}", inside.handlers("split 3"));
        let line = format!(
            "mkdir -p inside; $PROFILE -f -F 4999 -- unshare --pid --mount-proc --fork sh -c '{script}'"
        );
        // Up to a tenth of the time goes to starting the interpreter.
        assert_split(lab.sh(&line).stacks(), 0.85, &interpreter);
    }
}

fn a_known_wait_is_under_the_function_that_waits() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::all() {
        let within = by_name(
            lab.sh(&format!("$PROFILE -f --off-cpu -- {}", interpreter.handlers("nap 0.5"))).stacks(),
        );
        assert_within(within.weight("nap"), 500e3, 0.02, (&interpreter, &within));
        let sleeper = lab.start(&interpreter.handlers("nap 30"));
        let around = by_name(
            lab.sh(&format!("sleep 0.1; $PROFILE -f --off-cpu -t 0.3 -p {}", sleeper.pid())).stacks(),
        );
        assert_within(around.weight("nap"), 300e3, 0.05, (&interpreter, &around));
    }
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
        let stacks = by_name(attach(&lab, "", &interpreter.handlers("tangle 9")));
        let all = stacks.weight(leaf);
        assert!(
            all > 200.0 && stacks.weight(&format!("{callers};{leaf}")) > 0.99 * all,
            "{interpreter:?}: {stacks:?}"
        );
        assert!(stacks.weight("[freed function]_[j]") < 0.01 * stacks.total(), "{interpreter:?}: {stacks:?}");
        if interpreter.language == Language::Perl {
            assert!(stacks.weight("tangle;Perl_pp_match;Perl_regexec_flags") > 200.0, "{stacks:?}");
        }
    }
}

fn code_that_is_freed_or_moved_never_gets_another_name() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::all() {
        let stacks = attach(&lab, "--frames script", &interpreter.handlers("churn 9"));
        let under =
            |caller, file| stacks.weight_where(|stack| stack.contains(caller) && stack.contains(file));
        assert_eq!(
            [under(";fill_a ", "template_b"), under(";fill_b ", "template_a")],
            [0.0; 2],
            "{interpreter:?}"
        );
        // Until 3.11, Python keeps each code object by its address, and this one is gone within a millisecond.
        let named = under(";fill_a ", "template_a").min(under(";fill_b ", "template_b"));
        assert!(named > 100.0 || interpreter.language == Language::Python, "{interpreter:?}: {stacks:?}");
        assert!(by_name(stacks).weight("fill;*;spin") > 200.0, "{interpreter:?}");
    }
}

fn the_running_line_is_shown_on_request() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::all() {
        let file = format!("handlers.{}", interpreter.language.extension());
        let source = std::fs::read_to_string(crate::support::fixture(&format!("programs/{file}"))).unwrap();
        let call = 1 + source.lines().position(|line| line.contains(") + spin(")).unwrap();
        let stacks = attach(&lab, "--lines", &interpreter.handlers("split 9"));
        assert!(
            stacks.share(&format!("only_in_heavy ({file}:{call})_[j]")) > 0.65,
            "{interpreter:?}: {stacks:?}"
        );
    }
}

fn a_function_that_runs_in_phps_generated_code_shows_its_first_line_and_no_stale_one() {
    let lab = Lab::with_bpf();
    for interpreter in Language::Php.versions().pop().into_iter().flat_map(Interpreter::tiers).skip(1) {
        let stacks = attach(&lab, "-u --lines", &interpreter.handlers("split 9"));
        let in_spin = stacks.weight_where(|stack| stack.contains(";spin ("));
        let at_first_line = stacks.weight("spin (handlers.php:7)_[j]");
        assert!(at_first_line > 0.95 * in_spin && in_spin > 1000.0, "{interpreter:?}: {stacks:?}");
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
    require_installed("/usr/sbin/php-fpm8.2");
    let lab = Lab::with_bpf();
    let pool =
        format!("[www]\nlisten = {}\npm = static\npm.max_children = 2\n", lab.path("fpm.sock").display());
    std::fs::write(lab.path("fpm.conf"), format!("[global]\nerror_log = /dev/null\n{pool}")).unwrap();
    for flags in ["", "-dzend_extension=opcache"] {
        let fpm = Running::start(
            &mut lab.shell(&format!("rm -f fpm.sock; exec php-fpm8.2 -nRF -y fpm.conf {flags}")),
        );
        lab.sh("sleep 0.3; until [ -S fpm.sock ]; do sleep 0.1; done");
        let recording = Running::until_recording(
            &mut lab.shell(&format!("exec $PROFILE -f -F 4999 -p {} --children", fpm.pid())),
        );
        (0..300).for_each(|_| ask_fpm(&lab, "work=split&seconds=0.005"));
        recording.signal(rustix::process::Signal::INT);
        assert_split(recording.finish().stacks(), 0.85, &flags);
    }
}

fn stripped_go_has_the_inlined_frames_that_its_debug_information_gives() {
    require_installed("go");
    let lab = Lab::new();
    for go in ["go".into()].into_iter().chain(installed("go1.26/bin/go")) {
        for mode in ["exe", "pie"] {
            let [full, stripped] = ["", "-s -w"].map(|flags| {
                lab.sh(&format!("GOCACHE=$PWD/cache {go} build -buildmode={mode} -ldflags='{flags}' -o inlined $FIXTURES/programs/inlined.go"));
                lab.sh("$PROFILE -f --lines -- ./inlined").stacks()
            });
            let chain = "main.run (inlined.go:20);main.outer (inlined.go:13)_[i]";
            let share = |stacks: &Stacks| {
                stacks.weight_where(|stack| stack.contains(&format!("{chain};main.inner (inlined.go:")))
                    / stacks.total()
            };
            assert!(
                share(&full) > 0.8 && (share(&stripped) - share(&full)).abs() < 0.1,
                "{go} {mode}: {full:?} {stripped:?}"
            );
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
    for (interpreter, name) in Interpreter::one_of_each().zip(["Python", "Perl", "PHP", "Ruby", "JavaScript"])
    {
        let said = finding(&interpreter.handlers("nap 30"));
        assert!(said.contains(name) && said.contains("its frames are read"), "{said}");
    }
    let said = finding("lua5.4 -e 'print(\"ready\") io.stdout:flush() io.read()'");
    assert!(said.contains("PUC Lua") && said.contains("not read"), "{said}");
}

fn a_wait_for_a_lock_is_kept_and_an_idle_pool_is_hidden() {
    const RUBY: &str = r#"-e 'def take(lock) = lock.synchronize {}; def serve(queue) = queue.pop
        lock, queue = Mutex.new, Queue.new; lock.lock; Thread.new { take(lock) }; 3.times { Thread.new { serve(queue) } }
        sleep 0.1; puts "ready"; $stdout.flush; sleep 30'"#;
    const PERL: &str = r#"-Mthreads -Mthreads::shared -MThread::Queue -e 'my $lock :shared; my $queue = Thread::Queue->new;
        sub take { lock $lock } sub serve { $queue->dequeue } lock $lock; threads->create(\&take); threads->create(\&serve) for 1 .. 3;
        select undef, undef, undef, 0.1; $| = 1; print "ready\n"; sleep 30'"#;
    let lab = Lab::with_bpf();
    for (language, program) in [(Language::Ruby, RUBY), (Language::Perl, PERL)] {
        for interpreter in language.versions() {
            let target = lab.start(&format!("{} {program}", interpreter.command));
            let stacks = by_name(
                lab.sh(&format!("$PROFILE -f --off-cpu --hide-idle -t 0.3 -p {}", target.pid())).stacks(),
            );
            assert_within(stacks.weight("take"), 300e3, 0.05, (&interpreter, &stacks));
            assert_eq!(stacks.weight("serve"), 0.0, "{interpreter:?}: {stacks:?}");
        }
    }
}

fn arenas_are_credited_to_no_function() {
    let lab = Lab::with_bpf();
    for (language, program, arenas) in [
        (
            Language::Php,
            r#"-dmemory_limit=-1 -r 'for ($i = 0; $i < 1e6; $i++) $all[$i % 1000][] = "text $i";'"#,
            "[PHP arenas]",
        ),
        (Language::Ruby, "-e 'all = Array.new(1000) { Array.new(1000) { Object.new } }'", "[Ruby heap]"),
        (Language::Perl, "-e 'push @{$all[$_ % 1000]}, $_ for 1 .. 1e6'", "[Perl arenas]"),
    ] {
        for interpreter in language.versions() {
            let stacks =
                lab.sh(&format!("$PROFILE -f --alloc -- {} {program}", interpreter.command)).stacks();
            assert!(stacks.weight(arenas) > 10e6, "{interpreter:?}: {stacks:?}");
        }
    }
}

fn a_line_of_javascript_is_the_sources_or_its_file_is_shown_as_generated() {
    let lab = Lab::with_bpf();
    let Some((node, modules)) = installed("node24/bin/node").zip(installed("node_modules")) else { return };
    lab.sh(&format!(
        "ln -s {modules} .; cp $FIXTURES/programs/typed.ts é.ts; cp é.ts é.mts; cp é.ts e.mts
         node_modules/.bin/esbuild é.ts --minify-whitespace --sourcemap=inline --outfile=dist/bundle.js"
    ));
    let without_map = "require.extensions['.ts'] = (module, file) =>
        module._compile(require('typescript').transpile(require('fs').readFileSync(file, 'utf8'), { target: 9 }), file)";
    std::fs::write(lab.path("loader.js"), without_map).unwrap();
    for (arguments, file, [outer, inner]) in [
        ("--import tsx é.ts", "é.ts", [13, 7]),
        ("--import tsx e.mts", "e.mts", [13, 7]),
        ("é.mts", "é.mts", [13, 7]),
        ("dist/bundle.js", "é.ts", [13, 7]),
        ("-r ./loader.js é.ts", "é.ts [generated]", [8, 1]),
    ] {
        let stacks = attach(&lab, "--frames script", &format!("{node} --no-maglev {arguments}"));
        let frames = format!("𠮷野 ({file}:{outer})_[j];*;score ({file}:{inner})_[j]");
        assert!(stacks.weight(&frames) > 200.0, "{arguments}: {stacks:?}");
        // The two callbacks are on one line, and each has half of the time.
        let first =
            stacks.weight(&format!("[anonymous] ({file}:{})_[j];score ({file}:{inner})_[j]", outer + 1));
        assert!((0.3..0.7).contains(&(first / stacks.weight(&frames))), "{arguments}: {stacks:?}");
    }
    let stacks = attach(&lab, "--lines", &format!("{node} --no-maglev --import tsx é.ts"));
    assert!(stacks.weight("score (é.ts:9)_[j]") > 200.0, "{stacks:?}");
}

fn nodes_workers_that_follow_each_other_keep_their_own_names() {
    let lab = Lab::with_bpf();
    for node in Language::Node.versions() {
        let stacks = attach(&lab, "", &format!("{} $FIXTURES/programs/twins.js", node.command));
        for name in ["the_first_of_twins", "the_other_of_twins"] {
            assert!(stacks.weight(&format!("{name} ({name}.js:41)_[j]")) > 20.0, "{node:?}: {stacks:?}");
        }
    }
}

crate::tests! {
    python_gives_the_split,
    perl_gives_the_split,
    php_gives_the_split_with_and_without_its_jit,
    ruby_gives_the_split_with_and_without_yjit,
    node_gives_the_split_in_each_tier,
    a_frame_that_is_being_made_is_never_under_the_wrong_caller,
    a_function_that_is_drawn_under_the_c_that_calls_it_is_marked,
    the_frames_of_a_ruby_enumerator_are_in_their_own_calls,
    inlining_that_v8_does_not_record_is_marked,
    a_line_of_javascript_is_the_sources_or_its_file_is_shown_as_generated,
    nodes_workers_that_follow_each_other_keep_their_own_names,
    the_split_is_the_same_when_launched_into_a_container,
    a_known_wait_is_under_the_function_that_waits,
    calls_from_c_are_interleaved_and_names_survive_a_moving_collection,
    code_that_is_freed_or_moved_never_gets_another_name,
    the_running_line_is_shown_on_request,
    a_function_that_runs_in_phps_generated_code_shows_its_first_line_and_no_stale_one,
    short_requests_to_fpm_are_named_with_and_without_opcache,
    stripped_go_has_the_inlined_frames_that_its_debug_information_gives,
    the_doctor_names_the_runtime_and_says_whether_it_is_read,
    a_wait_for_a_lock_is_kept_and_an_idle_pool_is_hidden,
    arenas_are_credited_to_no_function,
}

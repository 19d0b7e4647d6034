//! A script's function keeps its own name, and the same one in every run.

use std::collections::BTreeSet;

use crate::support::runtimes::{Language, assert_three_to_one, by_name, luajits, require_interpreters};
use crate::support::{Lab, Stacks, bounds, require_installed};

/// The script has to run for longer than the recording.
fn record(lab: &Lab, interpreter: &str, script: &str) -> Stacks {
    std::fs::write(lab.path("main"), script).unwrap();
    lab.sample_script("--frames script", &format!("{interpreter} main"), 600)
}

fn frames_with(stacks: &Stacks, part: &str) -> BTreeSet<String> {
    let frames = stacks.lines.iter().flat_map(|(stack, _)| stack.split(';'));
    frames.filter(|frame| frame.contains(part)).map(String::from).collect()
}

/// The twins differ in one letter, far from both ends of their names or their paths.
fn twins_stay_apart_wherever_they_differ() {
    let (lab, far) = (Lab::with_bpf(), "w".repeat(150));
    let php = r#"<?php
        foreach (['a', 'b'] as $x) {
            eval("class FAR{$x}FAR { static function run(\$n) { for (\$i = 0; \$i < \$n; \$i++) \$y = \$i % 7; } }");
        }
        echo "ready\n";
        while (true) { FARaFAR::run(90000); FARbFAR::run(30000); }"#;
    let ruby = r#"%w[a b].each { |x| eval "def FAR#{x}FAR(n) = (i = 0; i += 1 while i < n)", binding, "twin.rb" }
        puts "ready"; $stdout.flush
        loop { FARaFAR(90_000); FARbFAR(30_000) }"#;
    let perl = r#"my ($a, $b) = map { eval qq(#line 1 "FAR${_}FAR"\nsub { my \$y; \$y = \$_ % 7 for 1 .. shift }) } qw(a b);
        $| = 1; print "ready\n";
        while (1) { $a->(9000); $b->(3000) }"#;
    for (language, script) in [(Language::Php, php), (Language::Ruby, ruby), (Language::Perl, perl)] {
        for interpreter in language.newest() {
            let stacks = record(&lab, &interpreter.command, &script.replace("FAR", &far));
            let weights =
                ["a", "b"].map(|x| stacks.weight_where(|stack| stack.contains(&format!("{far}{x}{far}"))));
            assert_three_to_one(weights, 0.22, (&interpreter, &stacks));
        }
    }
}

/// The twins differ only in a constant, or in what they call.
fn functions_on_one_line_stay_apart_and_have_the_same_names_in_each_run() {
    let lab = Lab::with_bpf();
    let python = "a, b = lambda: [i % 7 for i in range(9000)], lambda: [i % 7 for i in range(3000)]\n\
        print('ready', flush=True)\n\
        while True: a(); b()";
    let generated = "def make(rounds):\n  \
          exec(f'def made():\\n for i in range({rounds}): pass', found := {}); return found['made']\n\
        a, b = make(15000), make(5000)\n\
        print('ready', flush=True)\n\
        while True: a(); b()";
    let ruby = r#"a, b = -> { i = 0; i += 1 while i < 90_000 }, -> { i = 0; i += 1 while i < 30_000 }
        puts "ready"; $stdout.flush
        while true do a.call; b.call end"#;
    let perl = r#"sub long { my $y; $y = $_ % 7 for 1 .. 9000 } sub short { my $y; $y = $_ % 7 for 1 .. 3000 }
        my ($a, $b) = (sub { long() }, sub { short() });
        $| = 1; print "ready\n";
        while (1) { $a->(); $b->() }"#;
    let lua = r#"local all = { function() local y for i = 1, 27000 do y = i % 7 end end, function() local y for i = 1, 9000 do y = i % 7 end end }
        print "ready" io.stdout:flush()
        while true do for i = 1, 2 do all[i]() end end"#;
    let node = r#"const all = [9e5, 3e5].map((n) => new Function(`let s = 0; for (let i = 0; i < ${n}; i++) s ^= i; return s`));
        console.log("ready");
        for (;;) for (const one of all) one();"#;
    let all = [
        (Language::Python, python, "<lambda>"),
        (Language::Ruby, ruby, "block in"),
        (Language::Perl, perl, "__ANON__"),
    ];
    let all = all.into_iter().flat_map(|(language, script, name)| {
        // Python tells them apart by a digest until 3.10, and by a column from then on.
        let versions = if language == Language::Python { language.versions() } else { language.newest() };
        versions.into_iter().map(move |interpreter| (interpreter.command, script, name))
    });
    require_interpreters("luajit python");
    require_installed("node");
    let others = [
        ("/usr/bin/python3".into(), generated, "made"),
        ("luajit -joff".into(), lua, "[anonymous]"),
        ("node --no-opt".into(), node, "[eval]"),
    ];
    for (interpreter, script, name) in all.chain(others) {
        let twins = || {
            let stacks = record(&lab, &interpreter, script);
            let frames = frames_with(&stacks, name).into_iter().filter(|frame| !frame.contains("<listcomp>"));
            let mut twins = Vec::from_iter(
                frames.map(|frame| (stacks.weight_where(|stack| stack.contains(&frame)), frame)),
            );
            twins.sort_by(|one, other| other.0.total_cmp(&one.0));
            let [(a, first), (b, second)] = &twins[..] else { panic!("{interpreter}: {stacks:?}") };
            assert_three_to_one([*a, *b], 0.22, (&interpreter, &stacks));
            [first.clone(), second.clone()]
        };
        let names = twins();
        assert!(!names[0].contains('#') || names == twins(), "{interpreter}: {names:?}");
    }
}

fn generated_code_has_the_same_names_in_each_run() {
    require_interpreters("luajit perl ruby");
    let lab = Lab::with_bpf();
    let perl = r#"eval "1" for 1 .. $$ % 1000;
        my @subs = map { eval "sub { my \$y; \$y = \$_ % 7 for 1 .. $_ }" } 9000, 3000;
        $| = 1; print "ready\n";
        while (1) { $_->() for @subs }"#;
    let ruby = r#"names = ["_app_views_index_html_erb__#{rand(1 << 40..1 << 60)}_#{$$}", "__tilt_#{$$}"]
        names.each { |name| eval "def #{name} = (i = 0; i += 1 while i < 30_000)", binding, "page.erb" }
        puts "ready"; $stdout.flush
        loop { names.each { |name| send name } }"#;
    let lua = r#"local parts = {}
        for _, count in ipairs { 90000, 30000 } do
            local text = "local y for i = 1, " .. count .. ".5 do y = i % 7 end"
            table.insert(parts, load(text))
            table.insert(parts, load(text, "=" .. tostring {}))
        end
        print "ready" io.stdout:flush()
        while true do for _, part in ipairs(parts) do part() end end"#;
    for (interpreter, script, part, count) in
        [("perl", perl, "(eval", 2), ("ruby", ruby, "page.erb", 2), ("luajit -joff", lua, "#", 4)]
    {
        let [first, second] = [(); 2].map(|()| frames_with(&record(&lab, interpreter, script), part));
        assert!(first == second && first.len() == count, "{first:?} {second:?}");
    }
}

fn a_perl_sub_that_is_being_left_does_not_lend_its_file_to_its_caller() {
    require_interpreters("perl");
    let script = r#"eval "sub first { 1 } sub second { 2 }";
        $| = 1; print "ready\n";
        while (1) { first(); second() }"#;
    let stacks = record(&Lab::with_bpf(), "perl", script);
    assert_eq!(Vec::from_iter(frames_with(&stacks, "[top level]")), ["[top level] (main:1)_[j]"]);
}

fn names_survive_in_any_encoding() {
    require_interpreters("luajit perl php ruby");
    let lab = Lab::with_bpf();
    let ruby = r#"names = { "Shift_JIS" => "計算", "ISO-8859-1" => "größe", "UTF-8" => "𠀀" }.map do |encoding, name|
          eval "def #{name} = (i = 0; i += 1 while i < 30_000)".encode(encoding)
        end
        puts "ready"; $stdout.flush
        loop { names.each { |name| send name } }"#;
    let perl = r#"use utf8;
        sub größe { my $y; $y = $_ % 7 for 1 .. 9000 }
        sub 𠀀 { my $y; $y = $_ % 7 for 1 .. 9000 }
        $| = 1; print "ready\n";
        while (1) { größe(); 𠀀() }"#;
    let php = r#"<?php $names = ["gr\xf6n", "gr\xfcn", "𠀀"];
        foreach ($names as $name) eval("function $name() { for (\$i = 0; \$i < 30000; \$i++) \$y = \$i % 7; }");
        echo "ready\n";
        while (true) foreach ($names as $name) $name();"#;
    let lua = r#"local function नमस्ते😀() local y for i = 1, 90000 do y = i % 7 end end
        print "ready" io.stdout:flush()
        while true do नमस्ते😀() end"#;
    for (interpreter, script, names) in [
        ("ruby", ruby, "計算 größe 𠀀"),
        ("perl", perl, "größe 𠀀"),
        ("php", php, r"gr\xf6n gr\xfcn 𠀀"),
        ("luajit -joff", lua, "नमस्ते😀"),
    ] {
        let stacks = record(&lab, interpreter, script);
        for name in names.split(' ') {
            let weight = stacks.weight_where(|stack| stack.contains(&format!(";{name} (")));
            bounds::share(weight, stacks.taken(), 0.25).or_more().assert(0.2, (name, &stacks));
        }
    }
}

/// The module has no source to take its names from.
fn a_lua_function_never_gets_the_name_of_the_one_that_tail_called_it() {
    let lab = Lab::with_bpf();
    let script = r#"local M = load([[
        local M, ffi = {}, require "ffi"
        ffi.cdef "size_t strlen(const char *)"
        local text = string.rep("x", 2e6)
        function M.work() local y for i = 1, 50000 do y = i % 7 end end
        function M.forward() return M.work() end
        function M.pad() return string.rep("ab", 50000) end
        function M.measure() return ffi.C.strlen(text) end
        function M.directly() M.work() string.rep("ab", 50000) ffi.C.strlen(text) end
        return M]], "=module")()
        print "ready" io.stdout:flush()
        while true do M.forward() M.pad() M.measure() M.directly() end"#;
    for luajit in luajits() {
        let stacks = record(&lab, &format!("{luajit} -joff"), script);
        for callee in ["[anonymous] (module:4)_[j]", "[anonymous] [C]_[j]"] {
            assert!(
                stacks.weight(&format!("[main chunk] (main:1)_[j];{callee}")) > 0.0,
                "{callee}: {stacks:?}"
            );
        }
        for wrong in ["forward (module:4)_[j]", "pad [C]_[j]", "measure [C]_[j]"] {
            stacks.assert_none(wrong);
        }
        let stacks = by_name(stacks);
        for name in ["work", "rep [C]_[j]", "strlen [C]_[j]"] {
            assert!(stacks.weight(&format!("directly;{name}")) > 0.0, "{name}: {stacks:?}");
        }
    }
}

fn only_a_trace_that_has_inlined_a_function_is_marked() {
    let lab = Lab::with_bpf();
    let script = r#"local function wave(x) return math.sin(x) * x end
        local function calls() local y = 0 for i = 1, 50000 do y = y + wave(i) end return y end
        local function alone() local y = 0 for i = 1, 50000 do y = y + math.sin(i) * i end return y end
        jit.off(true)
        print "ready" io.stdout:flush()
        while true do calls() alone() end"#;
    for luajit in luajits() {
        let stacks = by_name(record(&lab, &luajit, script));
        for (name, truth) in [("calls", 1.0), ("alone", 0.0)] {
            bounds::share(
                stacks.weight(&format!("{name};[unrecorded inlining]_[j]")),
                stacks.weight(name),
                truth,
            )
            .allowing(0.02, "the code around the loop")
            .assert(0.25, (&luajit, name, &stacks));
        }
    }
}

fn php_generators_that_have_delegated_are_marked() {
    let lab = Lab::with_bpf();
    let script = r#"<?php
        function inner() { while (true) { for ($i = 0; $i < 90000; $i++) $y = $i % 7; yield; } }
        function outer() { yield from inner(); }
        function consume() { foreach (outer() as $_); }
        echo "ready\n";
        consume();"#;
    for php in Language::Php.versions() {
        by_name(record(&lab, &php.command, script)).assert_nearly_all(
            "consume;[yield from]_[j];inner",
            0.02,
            "the switches between generators",
        );
    }
}

crate::tests! {
    php_generators_that_have_delegated_are_marked,
    twins_stay_apart_wherever_they_differ,
    #[long] #[slow] functions_on_one_line_stay_apart_and_have_the_same_names_in_each_run,
    generated_code_has_the_same_names_in_each_run,
    a_perl_sub_that_is_being_left_does_not_lend_its_file_to_its_caller,
    names_survive_in_any_encoding,
    a_lua_function_never_gets_the_name_of_the_one_that_tail_called_it,
    only_a_trace_that_has_inlined_a_function_is_marked,
}

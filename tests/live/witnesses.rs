//! Script frames, held against what each language says of itself inside its own libraries.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::precedence::turn_to_be_busy;
use crate::support::runtimes::{Interpreter, Language};
use crate::support::{Lab, Stacks, bounds, require_installed};

/// Each program prints its frames as `file:line`, leaf first, from deep in a library, and waits on that same line.
fn program(language: Language) -> &'static str {
    match language {
        Language::Python => {
            r#"-c 'import argparse, os, time, traceback
def tell(text): print("ready", *(f"{os.path.basename(one.filename)}:{one.lineno}" for one in traceback.extract_stack()[::-1]), flush=True); time.sleep(30)
parser = argparse.ArgumentParser(); parser.add_argument("word", type=tell)
parser.parse_args(["x"])'"#
        }
        Language::Perl => {
            r#"-MPod::Text -e '$| = 1; @Reader::ISA = "Pod::Text";
sub Reader::cmd_para { my @all = ("-e:" . __LINE__); while (my @one = caller $depth++) { push @all, "$one[1]:$one[2]" =~ s{.*/}{}r } print "ready @all\n"; sleep 30 }
my $reader = Reader->new; $reader->output_string(\my $text); $reader->parse_string_document("=pod\n\nText\n\n")'"#
        }
        Language::Php => {
            r#"-r 'class Shelf implements IteratorAggregate { function getIterator(): Iterator { yield $this->item(); }
function item() { return preg_replace_callback("/x/",
function () { echo "ready Command line code:" . __LINE__; foreach (debug_backtrace() as $one) if (isset($one["line"])) echo " $one[file]:$one[line]"; echo "\n"; sleep(30); }, "x"); } }
iterator_to_array(new CachingIterator(new IteratorIterator(new Shelf())));'"#
        }
        Language::Ruby => {
            r##"-roptparse -e 'def tell() = (puts "ready " + caller_locations(0).map { |one| "#{File.basename one.path}:#{one.lineno}" }.join(" "); $stdout.flush; sleep 30)
OptionParser.new { |parser| parser.on("-x") { tell } }.parse(["-x"])'"##
        }
        Language::Node => unreachable!("it has a profiler of its own"),
    }
}

fn a_languages_own_backtrace_has_the_same_files_and_lines() {
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::all().filter(|one| one.language != Language::Node) {
        let target = lab.start(&format!("{} {}", interpreter.command, program(interpreter.language)));
        target.wait_until_asleep();
        let stacks = lab
            .sh(&format!("$PROFILE -f --off-cpu --lines --frames script -t 0.2 -p {}", target.pid()))
            .stacks();
        target.signal(rustix::process::Signal::KILL);
        let (stack, _) = stacks.lines.iter().max_by_key(|(stack, _)| stack.matches("_[j]").count()).unwrap();
        let places =
            stack.rsplit(';').filter_map(|frame| Some(frame.strip_suffix(")_[j]")?.rsplit_once(" (")?.1));
        // Ruby gives a method in C its caller's line, and from 3.4 on leaves out those that are built in.
        let comparable = |mut places: Vec<&str>| {
            places.retain(|place| !place.starts_with("<internal:") && place.contains(':'));
            places.dedup();
            places.join(" ")
        };
        let (ours, theirs) =
            (comparable(places.flat_map(str::split_whitespace).collect()), target.finish().stdout);
        assert!(ours.matches(':').count() >= 3, "{interpreter:?}: {stack}");
        assert_eq!(ours, comparable(theirs.split_whitespace().collect()), "{interpreter:?}: {stack}");
    }
}

/// Node 24's samples are not evenly spaced, so each is weighted by the time since the one before.
fn by_time(cpuprofile: &[u8]) -> Stacks {
    let profile: Value = serde_json::from_slice(cpuprofile).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (mut stacks, mut micros) = (HashMap::<Value, String>::new(), HashMap::<Value, i64>::new());
    // A node comes before its children.
    for node in list(&profile["nodes"]) {
        let stack = stacks.entry(node["id"].clone()).or_default();
        *stack += &format!("{};", node["callFrame"]["functionName"].as_str().unwrap());
        let stack = stack.clone();
        stacks.extend(list(&node["children"]).into_iter().map(|child| (child, stack.clone())));
    }
    for (id, delta) in list(&profile["samples"]).into_iter().zip(list(&profile["timeDeltas"])) {
        *micros.entry(id).or_default() += delta.as_i64().unwrap();
    }
    Stacks::parse(
        &String::from_iter(micros.iter().map(|(id, time)| format!("{} {}\n", stacks[id], time.max(&0)))),
        "",
    )
}

fn v8s_own_profiler_gives_the_same_shares_of_the_typescript_compiler() {
    require_installed("target/ci-tools/node_modules/typescript");
    let (lab, root) = (Lab::with_bpf(), env!("CARGO_MANIFEST_DIR"));
    for Interpreter { command, .. } in Language::Node.versions() {
        // V8 counts the time for which it waits for a CPU too.
        let _turn = turn_to_be_busy();
        let compiler = format!("{root}/target/ci-tools/node_modules/typescript/lib/tsc.js -p {root}/web");
        let run = lab.sh(&format!(
            "$PROFILE -f --frames script -- {command} --cpu-prof --cpu-prof-name=theirs.json {compiler}"
        ));
        let (ours, theirs) = (run.stacks(), by_time(&std::fs::read(lab.path("theirs.json")).unwrap()));
        let weight = |stacks: &Stacks, name: &str| {
            stacks.weight_where(|stack| {
                stack.split(';').any(|frame| frame.split([' ', '_']).next() == Some(name))
            })
        };
        // V8 does not see the time that it takes to write its profile.
        let whole = |stacks| weight(stacks, "createProgram") + weight(stacks, "emitFilesAndReportErrors");
        for name in [
            "createProgram",
            "parseSourceFile",
            "bindSourceFile",
            "checkSourceFile",
            "checkExpression",
            "scan",
        ] {
            let truth = weight(&theirs, name) / whole(&theirs);
            assert!(truth > 0.005, "{command}: V8 has no {name}");
            bounds::share(weight(&ours, name), whole(&ours), truth)
                .allowing(0.03, "V8's own figure is sampled too, and by the wall clock")
                .assert(0.15, (&command, name, &ours));
        }
        assert!(
            ours.weight("[truncated]") + ours.weight("[freed function]_[j]") < 0.02 * ours.total(),
            "{ours:?}"
        );
    }
}

crate::tests! {
    #[sleeps] a_languages_own_backtrace_has_the_same_files_and_lines,
    #[all_versions] v8s_own_profiler_gives_the_same_shares_of_the_typescript_compiler,
}

//! That holding deep stacks and many processes to a budget leaves the picture true. The benchmarks measure the loss.

use flame_profile::machine::Machine;

use crate::support::precedence::turn_to_be_busy;
use crate::support::runtimes::descents;
use crate::support::{Capture, Finished, Lab, PROFILE, Running, Stacks, bounds, require_installed, run};

const PYTHON: &str = "/usr/bin/python3 $FIXTURES/programs/descend.py";

fn record(lab: &Lab, flags: &str, program: &str) -> Finished {
    let target = lab.start(program);
    lab.profile(Capture::Bpf, &format!("-u {flags} -p {}", target.pid()))
}

/// Records a busy program until it has used that much CPU time.
fn record_work(lab: &Lab, flags: &str, program: &str, seconds: f64) -> Finished {
    Lab::profile_for_cpu(
        &mut lab.profiler(Capture::Bpf, &format!("-u {flags}")),
        &lab.start(program),
        seconds,
    )
}

fn weight_in(stacks: &Stacks, function: &str) -> f64 {
    stacks.weight_where(|stack| stack.contains(&format!(";{function} (")))
}

fn passed_over(said: &Finished) -> f64 {
    let line = said.stderr.lines().find(|line| line.contains("passed over"));
    line.map_or(0.0, |line| line.split(' ').next().unwrap().replace(',', "").parse().unwrap())
}

#[track_caller]
fn assert_three_to_one(said: &Finished, samples: f64, real_error: f64, program: &str) {
    let stacks = said.stacks().without_runnable();
    let [deep, shallow] = ["deep_part", "shallow_part"].map(|part| weight_in(&stacks, part));
    bounds::share(samples * deep / (deep + shallow), samples, 0.75)
        .allowing(0.02, "the recording cuts a round in two")
        .assert(real_error, (program, deep, shallow, &said.stderr));
    assert!(deep + shallow >= 0.9 * stacks.ticks(), "{program}: {deep} and {shallow}\n{}", said.stderr);
}

/// Weights may be microseconds or calls, so the samples are reckoned from the CPU time.
#[track_caller]
fn assert_split(lab: &Lab, flags: &str, program: &str, seconds: f64, real_error: f64) -> Finished {
    let said = record_work(lab, flags, program, seconds);
    assert_three_to_one(&said, 999.0 * seconds, real_error, &format!("{flags} {program}"));
    said
}

/// The least estimate is what the programs measured, and that leaves the machine's speed out of it.
#[track_caller]
fn assert_within_budget(said: &Finished, percent: f64) {
    assert!(said.estimated_loss()[0] <= percent, "{}", said.stderr);
}

fn a_deep_stack_keeps_its_share_beside_a_shallow_one_in_every_language() {
    let lab = Lab::with_bpf();
    for program in descents() {
        let command = format!("{program} 2000 split");
        // Node's loader makes the shallow part's stack deep too. Both are then drawn by lot, so only the copies count.
        let said = if program.ends_with(".js") {
            let said = record_work(&lab, "", &command, 3.0);
            assert_three_to_one(&said, said.stacks().ticks() - passed_over(&said), 0.2, &command);
            said
        } else {
            assert_split(&lab, "", &command, 0.6, 0.15)
        };
        said.assert_says("deep stacks were passed over");
        assert_within_budget(&said, 3.0);
    }
}

/// What a stack leaves of its budget is saved up, to a limit.
fn a_stack_that_is_only_just_deep_keeps_all_its_weight() {
    let lab = Lab::with_bpf();
    assert_split(&lab, "", &format!("{PYTHON} 60 split"), 1.5, 0.1);
}

/// A copy of that megabyte takes several times what a sample earns at this rate.
fn the_room_that_ruby_reserves_in_a_threads_stack_is_not_copied() {
    require_installed("/usr/bin/ruby");
    let lab = Lab::with_bpf();
    let program =
        "/usr/bin/ruby -e 'def spin = loop {}; puts :ready; $stdout.flush; Thread.new { spin }.join'";
    let said = record_work(&lab, "-F 299", program, 0.6);
    said.stacks().assert_all_in("[libc.so.6];*;rb_vm_invoke_proc;*;spin (-e:1)_[j]");
    assert!(passed_over(&said) < 60.0, "{}", said.stderr);
}

fn deep_stacks_keep_their_share_of_wall_clock_time_and_of_events() {
    let lab = Lab::with_bpf();
    for flags in ["--wall", "-e syscall:write"] {
        assert_split(&lab, flags, &format!("{PYTHON} 500 split"), 1.0, 0.12);
    }
}

/// Five points would be far beyond chance if each of the 2,000 samples had been taken.
fn a_comparison_allows_for_the_samples_that_were_passed_over() {
    let lab = Lab::with_bpf();
    let target = lab.start(&format!("{PYTHON} 2000 split"));
    let arguments = "-u -o a.folded -o a.pb.gz -o a.html".split(' ');
    Lab::profile_for_cpu(lab.command(PROFILE).args(arguments), &target, 2.0);
    drop(target);
    let shifted = |line: &str| {
        let (stack, weight) = line.rsplit_once(' ').unwrap();
        let factor = if stack.contains("shallow_part") { 130 } else { 100 };
        format!("{stack} {}\n", factor * weight.parse::<u64>().unwrap())
    };
    let folded = std::fs::read_to_string(lab.path("a.folded")).unwrap();
    std::fs::write(lab.path("before.folded"), String::from_iter(folded.lines().map(shifted))).unwrap();
    let gate = |file| {
        run(&mut lab.shell(&format!("$PROFILE diff before.folded {file} -o change.txt --fail-above 1")))
    };
    gate("a.folded").assert_fails(1, &["grew by"]);
    gate("a.pb.gz").assert_success();
    gate("a.html").assert_success();
}

/// One of the two threads always waits for the other.
fn deep_waits_add_up_and_keep_their_deep_wakers() {
    let lab = Lab::with_bpf();
    // The lot for a wait is drawn at its waking, so a long wait for a CPU after that makes the total rough.
    let _turn = turn_to_be_busy();
    for flags in ["--off-cpu", "--off-cpu --wakers"] {
        let said = record(&lab, &format!("{flags} -t 1.5"), &format!("taskset -c 0 {PYTHON} 1000 relay"));
        let stacks = said.stacks();
        // Other work on that CPU makes both wait.
        // Each thread's total may be off by the wait that one sample stands for.
        let (recorded, step) = (said.recorded_micros(), said.stated_micros("sampled under (.*),"));
        let possible = (0.93 * recorded - 2.0 * step).max(0.5 * recorded)..=2.0 * (recorded + step);
        assert!(possible.contains(&weight_in(&stacks, "relay")), "{}", said.stderr);
        bounds::share(stacks.weight("[waker not seen]") / step, stacks.total() / step, 0.0)
            .allowing(0.02, "waits that grew long only after their waking")
            .assert(0.7, &stacks);
        said.assert_says("deep stacks were passed over");
        // The ordinary part of each copy is outside the budget, and here there are thousands a second.
        assert_within_budget(&said, 8.0);
    }
}

/// The large blocks are all exact at first, and must not leave the small ones' stratum in force as the debt grows.
fn deep_allocations_of_mixed_sizes_add_up() {
    let lab = Lab::with_bpf();
    let script = "import time\ndef down(n):\n  if n: return down(n - 1)\n  for size in [600] * 300 + [100000] * 30000:\n    \
                  bytes(size); sum(range(2000))\ndown(300)";
    std::fs::write(lab.path("deep.py"), script).unwrap();
    let said = lab.profile(Capture::Bpf, "--alloc -- /usr/bin/python3 deep.py");
    said.assert_says("calls were passed over");
    bounds::measured(weight_in(&said.stacks(), "down"), 3e9)
        .allowing(0.03, "the last calls that were passed over")
        .assert(0.05, &said.stderr);
}

/// The interpreter spends the budget, and the native program shares its CPU.
fn shallow_native_hits_stay_exact_beside_deep_ones() {
    let lab = Lab::with_bpf();
    lab.build("crowd");
    let python = lab.start(&format!("taskset -c 0 {PYTHON} 500 work"));
    let mut native = lab.start("taskset -c 0 sh -c 'echo ready; read line; exec ./crowd fetch 1 5000'");
    let flags = format!("-u -e syscall:write -e syscall:pread64 -p {},{}", python.pid(), native.pid());
    let recording = Running::until_recording(&mut lab.profiler(Capture::Bpf, &flags));
    python.wait_for_cpu(0.4);
    native.go();
    let counted = native.finish().measured("counted");
    drop(python);
    let said = recording.finish();
    said.assert_says("calls were passed over");
    assert_eq!(said.stacks().weight("fetch"), counted, "{}", said.stderr);
}

/// Each span has at most a sample or two, and one wait.
fn short_spans_in_deep_stacks_keep_their_time() {
    let lab = Lab::with_bpf();
    let script = "import os, time\ndef burn(): sum(range(60000))\ndef nap(): time.sleep(0.001)\n\
                  def span(): os.getppid(); start = time.monotonic(); burn(); nap(); end = time.monotonic(); os.getuid(); return end - start\n\
                  def down(n):\n  if n: return down(n - 1)\n  print('ready', flush=True); input()\n  \
                  print('spans', 1e6 * sum(span() for _ in range(400)))\ndown(900)";
    std::fs::write(lab.path("deep.py"), script).unwrap();
    let mut profiler = lab.profiler(Capture::Bpf, "-u --during syscall:getppid..syscall:getuid");
    let (said, fixture) = Lab::profile_to_end(&mut profiler, lab.start("/usr/bin/python3 deep.py"));
    let stacks = said.stacks();
    said.assert_says("deep stacks were passed over");
    assert!(weight_in(&stacks, "nap") >= 0.9 * 400e3 && weight_in(&stacks, "burn") > 0.0, "{stacks:?}");
    bounds::measured(stacks.total(), fixture.measured("spans"))
        .allowing(0.05, "the calls at each end of a span, and the time after the last sample")
        .assert(0.1, &said.stderr);
}

fn trace_prints_every_event_though_it_passes_over_deep_stacks() {
    let lab = Lab::with_bpf();
    let script = "import os\ndef down(n):\n  if n: return down(n - 1)\n  for _ in range(3000): os.getppid()\n\
                  print('ready', flush=True); input(); down(900); print('ready', flush=True); input()";
    std::fs::write(lab.path("deep.py"), script).unwrap();
    let mut target = lab.start("/usr/bin/python3 deep.py");
    let line = format!("exec $PROFILE trace syscall:getppid --stack --json -p {}", target.pid());
    let profiler = Running::until_recording(&mut lab.shell(&line));
    target.go();
    target.wait_until_ready();
    let said = profiler.interrupt();
    let count = |words| said.stdout.lines().filter(|line| line.contains(words)).count();
    let (whole, passed_over) = (count("\"down (deep.py"), count("[unsampled]"));
    assert!(whole > 0 && passed_over > 0 && whole + passed_over == 3000, "{whole} and {passed_over}");
    said.assert_says("3,000 events");
}

/// The thread has frames for a quarter of its time, which a miss that is remembered must not hide.
fn a_native_thread_does_not_search_all_of_pythons_at_each_sample() {
    let lab = Lab::with_bpf();
    lab.build_once(r#"cc -O2 -g -shared -fPIC "$FIXTURES/bystander.c" -o libbystander.so"#);
    let said = record_work(&lab, "", "/usr/bin/python3 $FIXTURES/programs/idlers.py 3000", 1.0);
    let stacks = said.stacks();
    bounds::share(weight_in(&stacks, "called_back"), stacks.taken(), 0.25)
        .allowing(0.02, "a miss is remembered for a few samples")
        .assert(0.12, &stacks);
    assert_within_budget(&said, 3.0);
}

fn a_dear_recording_is_warned_of_and_a_cheap_one_is_not() {
    const WARNING: &str = "more than 5% of its time";
    let lab = Lab::with_bpf();
    let program = format!("{PYTHON} 2 work");
    let (cheap, dear) =
        (record_work(&lab, "-F 99", &program, 0.4), record_work(&lab, "-F 20000", &program, 0.3));
    assert!(cheap.estimated_loss()[1] < 5.0 && !cheap.stderr.contains(WARNING), "{}", cheap.stderr);
    assert!(dear.estimated_loss()[1] > 5.0, "{}", dear.stderr);
    dear.assert_says(&format!("{WARNING}; lower the rate with -F"));
}

/// The workers have a copy of the C library to themselves, so that nothing else on the machine is probed.
fn many_processes_are_probed_at_once_and_each_call_counts_once() {
    require_installed("ldd");
    let lab = Lab::with_bpf();
    lab.build("workers");
    lab.sh("cp $(ldd workers | grep -o '/\\S*/libc.so.6') .");
    let start = |arguments| lab.start(&format!("env LD_LIBRARY_PATH=. ./workers {arguments}"));
    let (_bystanders, crowd) = (start("50"), start("300"));
    let said = lab.profile(Capture::Bpf, &format!("-u --leaks --children -t 2 -p {}", crowd.pid()));
    said.assert_says("every process that uses libc.so.6 pays for its probes");
    bounds::measured(said.stacks().weight("leak"), said.recorded_micros() / 1e6 * 300.0 * 100.0)
        .allowing(0.08, "the workers' turns are not evenly spread")
        .assert(0.15, said.stacks());
    // This one grows past the limit while it is recorded.
    let (said, growing) = Lab::profile_to_end(&mut lab.profiler(Capture::Bpf, "-u --leaks"), start("0 200"));
    said.assert_says("pays for its probes");
    bounds::measured(said.stacks().weight("counted"), 100.0 * growing.measured("calls"))
        .allowing(0.001, "calls while the probes are exchanged")
        .assert(0.002, said.stacks());
}

fn diagnose_maps_only_the_rings_that_it_needs() {
    let lab = Lab::with_bpf();
    let profiler = Running::until_recording(&mut lab.shell("exec $PROFILE diagnose -t 5 -- sleep 5"));
    let mappings = std::fs::read_to_string(format!("/proc/{}/maps", profiler.pid())).unwrap();
    let size = |line: &str| {
        let ends =
            Vec::from_iter(line.split(['-', ' ']).take(2).flat_map(|end| u64::from_str_radix(end, 16)));
        ends[1] - ends[0]
    };
    let megabytes = mappings.lines().filter(|line| line.ends_with("bpf-map")).map(size).sum::<u64>() >> 20;
    let cpus = Machine::this().online_cpus().len().next_power_of_two() as u64;
    assert!((16..=if cpus <= 8 { 20 } else { 2 * cpus }).contains(&megabytes), "{megabytes} MiB");
}

/// Nothing in the mappings says where such a stack ends. A guess of 64 KiB for each would take 250 MiB.
fn many_stacks_without_guards_are_copied_only_to_their_tops() {
    let lab = Lab::with_bpf();
    lab.build("threads");
    let target = lab.start("./threads unguarded 4000");
    target.wait_until_asleep();
    let [assisted, plain, dump] = ["-f -u --off-cpu -t 0.3", "-f -u --off-cpu -t 0.3 --no-bpf", "dump"]
        .map(|mode| lab.sh(&format!("/usr/bin/time -f 'peak %M' $PROFILE {mode} -p {}", target.pid())));
    assisted.stacks().assert_all_in("idle");
    plain.stacks().assert_all_in("idle");
    assert!(dump.stdout.contains("idle"), "{}", dump.stdout);
    for said in [assisted, plain, dump] {
        assert!(said.measured("peak") < 120.0 * 1024.0, "{}", said.stderr);
    }
}

crate::tests! {
    #[long] a_deep_stack_keeps_its_share_beside_a_shallow_one_in_every_language,
    a_stack_that_is_only_just_deep_keeps_all_its_weight,
    the_room_that_ruby_reserves_in_a_threads_stack_is_not_copied,
    deep_stacks_keep_their_share_of_wall_clock_time_and_of_events,
    a_comparison_allows_for_the_samples_that_were_passed_over,
    deep_waits_add_up_and_keep_their_deep_wakers,
    deep_allocations_of_mixed_sizes_add_up,
    shallow_native_hits_stay_exact_beside_deep_ones,
    short_spans_in_deep_stacks_keep_their_time,
    trace_prints_every_event_though_it_passes_over_deep_stacks,
    a_native_thread_does_not_search_all_of_pythons_at_each_sample,
    a_dear_recording_is_warned_of_and_a_cheap_one_is_not,
    #[long] many_processes_are_probed_at_once_and_each_call_counts_once,
    diagnose_maps_only_the_rings_that_it_needs,
    many_stacks_without_guards_are_copied_only_to_their_tops,
}

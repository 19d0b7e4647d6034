//! What a recording costs, and that saving on it changes no picture.

use rustix::process::Signal;

use crate::harness::figures::assert_ticks;
use crate::support::{Lab, Running, bounds, require_installed};

fn samples_are_shed_evenly_from_deep_and_shallow_stacks() {
    let lab = Lab::new();
    lab.build("uneven");
    for capture in lab.captures() {
        let mut target = lab.start("./uneven 1.6");
        let profiler =
            Running::until_recording(&mut lab.profiler(capture, &format!("-F 4999 -p {}", target.pid())));
        target.go();
        for _ in 0..4 {
            for (signal, seconds) in [(Signal::STOP, 0.3), (Signal::CONT, 0.06)] {
                profiler.signal(signal);
                target.wait_for_cpu(seconds);
            }
        }
        let (stacks, said) = (profiler.finish().stacks(), target.finish());
        assert!(stacks.share("[lost]") > 0.25, "{stacks:?}");
        let [deep, shallow] = ["deep", "shallow"].map(|name| stacks.weight(name));
        let micros = said.measured("deep") + said.measured("shallow");
        bounds::share(deep, deep + shallow, said.measured("deep") / micros).assert(0.12, &stacks);
        assert_ticks(stacks.ticks(), micros * 4999e-6, 0.1, &stacks);
    }
}

fn the_summary_gives_what_the_kernel_charged_us_and_no_part_of_a_launched_target() {
    require_installed("/usr/bin/time");
    let lab = Lab::new();
    lab.build("uneven");
    for capture in lab.captures() {
        let flags = capture.flags().join(" ");
        let said = lab.sh(&format!(
            "/usr/bin/time -f 'user %U\nsystem %S\nlargest %M' $PROFILE -f {flags} -- ./uneven 0.3 < /dev/null"
        ));
        let line = said.stderr.lines().find_map(|line| line.strip_prefix("cost: ")).expect(&said.stderr);
        let words = Vec::from_iter(line.split([' ', '%']));
        let number = |index: usize| words[index].trim_start_matches('<').parse::<f64>().expect(line);
        let millis = number(0) * if words[1] == "s" { 1e3 } else { 1.0 };
        let in_all = 1e3 * (said.measured("user") + said.measured("system"));
        let ours = in_all - (said.measured("deep") + said.measured("shallow")) / 1e3;
        assert!((0.5 * ours - 20.0..=ours + 30.0).contains(&millis), "{line}, beside {ours} ms");
        // `time` gives the largest process, and there is one helper.
        assert!((1.0..=2.1).contains(&(1e3 * number(5) / said.measured("largest"))), "{}", said.stderr);
        assert!(line.ends_with("of the target's time") && number(9) < 1.0, "{line}");
    }
}

crate::tests! {
    #[long] samples_are_shed_evenly_from_deep_and_shallow_stacks,
    the_summary_gives_what_the_kernel_charged_us_and_no_part_of_a_launched_target,
}

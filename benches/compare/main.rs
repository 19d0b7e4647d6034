//! Runs this profiler, perf, samply, py-spy and bpftrace in turn on the same workloads, and prints medians of paired
//! ratios. It needs root. Arguments choose sections by name; `ROUNDS` sets how many pairs there are.

#[path = "../../tests/support/fake.rs"]
mod fake;
#[path = "../../tests/support/mod.rs"]
mod support;

mod budget;
mod cost;
mod events;
mod fleet;
mod floor;
mod growth;
mod inspection;
mod render;
mod report;
mod runtimes;
mod throughput;
mod tools;
mod whole;
mod windows;

use support::Lab;

type Section = fn(&Lab);

const SECTIONS: [(&str, Section); 23] = [
    ("python", cost::python),
    ("allocations", cost::allocations),
    ("start-up", cost::start_up),
    ("debug-info", cost::large_debug_info),
    ("losses", cost::losses),
    ("switching", throughput::switching),
    ("nginx", throughput::nginx),
    ("nginx-lua", throughput::nginx_with_lua),
    ("diagnose", throughput::diagnose),
    ("off-cpu", throughput::off_cpu),
    ("depth", budget::depth),
    ("deep-events", budget::depth_at_events),
    ("many-processes", budget::many_processes),
    ("events", events::each_mode),
    ("render", render::million_stacks),
    ("report-page", report::page),
    ("report-cost", report::recording),
    ("runtimes", runtimes::each),
    ("growth", growth::growth),
    ("large-machine", growth::large_machine),
    ("inspection", inspection::each),
    ("whole", whole::real_programs),
    ("fleet", fleet::hour),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if wanted == [tools::COLLAPSE] {
        return tools::collapse();
    }
    if wanted == [render::INFERNO] {
        return render::inferno();
    }
    // `cargo test --benches` runs this too, without the flag.
    if !std::env::args().any(|word| word == "--bench") {
        return;
    }
    assert!(support::is_root(), "the comparison needs root");
    println!("the binary has {:.1} MB", std::fs::metadata(support::PROFILE).unwrap().len() as f64 / 1e6);
    for (name, section) in SECTIONS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("\n## {name}");
        section(&Lab::new());
    }
}

fn rounds(usual: usize) -> usize {
    std::env::var("ROUNDS").ok().and_then(|rounds| rounds.parse().ok()).unwrap_or(usual)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

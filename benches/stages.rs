//! Each stage of the pipeline, alone.

#[path = "../tests/support/fake.rs"]
mod fake;

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use flame_profile::capture::perf_event::decode;
use flame_profile::elf::Binary;
use flame_profile::format::Format;
use flame_profile::host::host;
use flame_profile::process::{AddressSpace, Contents};
use flame_profile::profile::{Frame, FrameKind, Profile, Tree, Unit};
use flame_profile::symbolize::NamePool;
use flame_profile::units::{BinaryId, FileOffset, Weight};
use flame_profile::unwind::{CallGraph, Unwinder};

fn binary(path: &std::path::Path) -> Arc<Binary> {
    let file = std::fs::File::open(path).unwrap();
    Arc::new(Binary::new(
        BinaryId(0),
        path.into(),
        Arc::new(host().own_root().unwrap()),
        Some(file),
        [].into(),
    ))
}

fn decoding(criterion: &mut Criterion) {
    const STACK_WORDS: usize = 1024;
    let size = 8 * (25 + STACK_WORDS as u64);
    let words = [
        &[size << 48 | 9, 1, 2, 3, 0, 2][..],
        &[7; 17],
        &[8 * STACK_WORDS as u64],
        &[0; STACK_WORDS],
        &[8 * STACK_WORDS as u64],
    ]
    .concat();
    let ring = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes)).repeat(100);
    let mut group = criterion.benchmark_group("decoding");
    group.throughput(Throughput::Elements(100)).bench_function("samples of 8 kB", |bencher| {
        bencher.iter(|| {
            decode::split(&ring, &[], &mut Vec::new(), |record| {
                _ = black_box(decode::record(record).unwrap())
            })
        });
    });
}

fn unwinding(criterion: &mut Criterion) {
    let (program, mut space) = (fake::Program::new(), AddressSpace::default());
    space.map(program.entry.range.clone(), Contents::File(binary(&program.entry.path), program.entry.offset));
    let (stack, mut unwinder, mut frames) =
        (fake::raw_stack(48).user.unwrap(), Unwinder::new(CallGraph::Auto), Vec::new());
    let mut group = criterion.benchmark_group("unwinding");
    group.throughput(Throughput::Elements(50)).bench_function("frames", |bencher| {
        bencher.iter(|| unwinder.unwind(black_box(&stack), false, &space, &mut frames).unwrap());
    });
}

fn random_stacks(count: usize) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut stack = || {
        std::iter::successors(Some(0), |at| Some((at * 31 + u32::from(random.u8(..4) == 0)) % 5000))
            .take(30)
            .collect()
    };
    (0..count).map(|_| stack()).collect()
}

fn tree_of(stacks: &[Vec<u32>]) -> Tree<u32> {
    let mut tree = Tree::default();
    stacks.iter().for_each(|stack| _ = tree.add(stack, Weight::ONE));
    tree
}

fn aggregation(criterion: &mut Criterion) {
    let stacks = random_stacks(10_000);
    let mut group = criterion.benchmark_group("aggregation");
    group
        .throughput(Throughput::Elements(10_000))
        .bench_function("stacks of 30 frames", |bencher| bencher.iter(|| tree_of(&stacks)));
}

/// In the profiler itself, from a helper's start to its end.
fn naming(criterion: &mut Criterion) {
    let plan = fake::names();
    let program = binary(&plan.program);
    let code = program.elf().unwrap().section(".text").unwrap();
    let offsets: Vec<_> =
        (0..2000).map(|step| FileOffset(code.offset.0 + code.size.0 / 2000 * step)).collect();
    let mut group = criterion.benchmark_group("naming");
    group.sample_size(10).throughput(Throughput::Elements(2000)).bench_function("addresses", |bencher| {
        bencher.iter(|| {
            let pool = NamePool::start(&plan, 1, false).unwrap();
            pool.requests.in_file(Default::default(), program.clone(), offsets.clone());
            let names = pool.of_period(Default::default()).wait();
            pool.finish();
            names
        });
    });
}

fn drawing(criterion: &mut Criterion) {
    let stacks = tree_of(&random_stacks(10_000))
        .map(|number| Frame::new(format!("function_{number}"), FrameKind::Native));
    let profile = Profile::new(Unit::Samples, stacks);
    let mut group = criterion.benchmark_group("drawing 10,000 stacks");
    for format in [Format::Svg, Format::Folded] {
        group.sample_size(10).bench_function(format.extension(), |bencher| {
            bencher.iter(|| format.write(&profile, &Default::default(), &mut Vec::new()).unwrap())
        });
    }
}

criterion_group!(stages, decoding, unwinding, aggregation, naming, drawing);
criterion_main!(stages);

//! The exported calls, beneath cudarc. Each test has a process to itself, since faults and settings are for life.
#![allow(unsafe_code)]

use std::env;
use std::fmt::Debug;
use std::process::Command;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUresult, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DriverError};
use cudarc::driver::{LaunchConfig, PushKernelArg};

use crate::bench::module;

const IN_CHILD: &str = "INFLIGHT_EMULATOR_TEST_CHILD";

/// Runs this binary again for one test, in an empty folder with the emulator as its driver.
fn run_in_child(test: &str, settings: &[(&str, &str)]) {
    let (binary, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(binary.with_file_name("libinflight_emulator.so"), folder.path().join("libcuda.so"))
        .unwrap();
    let output = Command::new(binary)
        .args(["--exact", &format!("driver::{test}")])
        .current_dir(&folder)
        .env_clear()
        .envs(settings.iter().map(|(name, value)| (format!("INFLIGHT_EMULATOR_{name}"), value)))
        .env("LD_LIBRARY_PATH", folder.path())
        .env(IN_CHILD, "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

macro_rules! isolated {
    ($test:ident $(, $name:ident = $value:literal)*) => {
        mod $test {
            #[test]
            fn alone() {
                match std::env::var_os(super::IN_CHILD) {
                    Some(_) => super::$test(),
                    None => super::run_in_child(concat!(stringify!($test), "::alone"), &[$((stringify!($name), $value)),*]),
                }
            }
        }
    };
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T, DriverError>, code: CUresult, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.0 == code && error.error_string().unwrap().to_string_lossy().contains(cause), "{error:?}");
    assert_eq!(error.error_name().unwrap().to_string_lossy(), format!("{code:?}"));
}

/// A kernel that adds its second argument to a word for each thread.
struct Adder {
    stream: Arc<CudaStream>,
    function: CudaFunction,
    words: CudaSlice<u32>,
}

impl Adder {
    fn new() -> Self {
        let context = CudaContext::new(0).unwrap();
        // SAFETY: there is one stream.
        unsafe { context.disable_event_tracking() };
        let body =
            "ld.global.u32 %r0, [%word]; cvt.u32.u64 %r1, %blank; add.u32 %r0, %r0, %r1; st.global.u32 [%word], %r0;";
        let ptx = module(body).replace("blank) {", "blank) .maxntid 512, 1, 1 {");
        let function = context.load_module(ptx.into()).unwrap().load_function("probe").unwrap();
        let stream = context.new_stream().unwrap();
        Self { words: stream.clone_htod(&[10, 20]).unwrap(), stream, function }
    }

    fn launch(&self, amount: u64, blocks_deep: u32, threads: u32, shared_mem_bytes: u32) -> Result<(), DriverError> {
        let config = LaunchConfig { grid_dim: (1, 1, blocks_deep), block_dim: (threads, 1, 1), shared_mem_bytes };
        // SAFETY: the arguments match the parameters, and the emulator checks the rest.
        unsafe { self.stream.launch_builder(&self.function).arg(&self.words).arg(&amount).launch(config) }.map(drop)
    }

    fn add(&self, amount: u64) {
        self.launch(amount, 1, 2, 0).unwrap();
    }

    fn record(&self, work: impl FnOnce()) -> Result<CudaGraph, DriverError> {
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        work();
        self.stream.end_capture(CUgraphInstantiate_flags(0)).map(Option::unwrap)
    }

    fn read(&self) -> Vec<u32> {
        self.stream.clone_dtoh(&self.words).unwrap()
    }
}

isolated!(a_graph_runs_only_when_launched_and_keeps_its_arguments, TRACE = "trace");
fn a_graph_runs_only_when_launched_and_keeps_its_arguments() {
    let adder = Adder::new();
    adder.add(1);
    let graph = adder.record(|| [100, 1000].into_iter().for_each(|amount| adder.add(amount))).unwrap();
    assert_eq!(adder.read(), [11, 21]);
    graph.launch().unwrap();
    graph.launch().unwrap();
    adder.stream.synchronize().unwrap();
    assert_eq!(adder.read(), [2211, 2221]);
    drop(adder);
    assert_eq!(
        std::fs::read_to_string("trace").unwrap().replace('\n', ", "),
        "cuMemAllocAsync 8, cuMemcpyHtoDAsync_v2 8, cuLaunchKernel probe, cuStreamBeginCapture_v2 0, \
         cuMemcpyDtoHAsync_v2 8, cuGraphLaunch 2, cuGraphLaunch 2, cuStreamSynchronize 0, cuMemcpyDtoHAsync_v2 8, \
         cuMemFreeAsync 8, "
    );
    assert_fails(graph.launch(), CUresult::CUDA_ERROR_INVALID_HANDLE, "module was unloaded");
}

isolated!(synchronising_or_allocating_spoils_a_capture);
fn synchronising_or_allocating_spoils_a_capture() {
    let adder = Adder::new();
    let forbidden: [fn(&Arc<CudaStream>) -> _; 3] = [
        |stream| stream.synchronize(),
        |stream| stream.context().synchronize(),
        |stream| stream.alloc_zeros::<u8>(1).map(drop),
    ];
    for call in forbidden {
        let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        let graph = adder.record(|| assert_fails(call(&adder.stream), code, "not permitted"));
        assert_fails(graph.map(drop), CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "spoilt");
        call(&adder.stream).unwrap();
    }
}

isolated!(a_capture_cannot_wait_for_an_event_from_before_it);
fn a_capture_cannot_wait_for_an_event_from_before_it() {
    let adder = Adder::new();
    let event = adder.stream.record_event(None).unwrap();
    adder.stream.wait(&event).unwrap();
    let wait = || assert_fails(adder.stream.wait(&event), CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "outside");
    assert!(adder.record(wait).is_err());
}

isolated!(a_launch_beyond_the_limits_is_refused_and_does_no_harm, COMPUTE_CAPABILITY = "89");
fn a_launch_beyond_the_limits_is_refused_and_does_no_harm() {
    let (adder, invalid) = (Adder::new(), CUresult::CUDA_ERROR_INVALID_VALUE);
    assert_fails(adder.launch(1, 0, 2, 0), invalid, "grid");
    assert_fails(adder.launch(1, 65536, 2, 0), invalid, "grid");
    assert_fails(adder.launch(1, 1, 513, 0), invalid, "up to 512 threads");

    // The kernel has 1 KB of static shared memory, and this device 99 KB in all.
    adder.launch(1, 1, 2, 47 << 10).unwrap();
    assert_fails(adder.launch(1, 1, 2, (47 << 10) + 1), invalid, "shared memory");
    let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    assert_fails(adder.function.set_attribute(attribute, (98 << 10) + 1), invalid, "shared memory");
    adder.function.set_attribute(attribute, 98 << 10).unwrap();
    adder.launch(1, 1, 2, 98 << 10).unwrap();
    assert_eq!(adder.stream.clone_dtoh(&adder.stream.clone_dtod(&adder.words).unwrap()).unwrap(), [12, 22]);
}

isolated!(a_fault_surfaces_after_its_launch_and_never_clears);
fn a_fault_surfaces_after_its_launch_and_never_clears() {
    let (adder, code) = (Adder::new(), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
    adder.launch(1, 1, 3, 0).unwrap();
    assert_fails(adder.stream.synchronize(), code, "in kernel probe, block [0, 0, 0], thread 2, PTX line 17");
    assert_fails(adder.launch(1, 1, 2, 0), code, "out of bounds");
    assert_fails(adder.stream.alloc_zeros::<u8>(1), code, "out of bounds");
}

isolated!(the_fail_file_faults_the_next_replay, FAIL_FILE = "fail");
fn the_fail_file_faults_the_next_replay() {
    let adder = Adder::new();
    let graph = adder.record(|| adder.add(1)).unwrap();
    graph.launch().unwrap();
    std::fs::write("fail", "").unwrap();
    assert_eq!(adder.read(), [11, 21]);
    graph.launch().unwrap();
    std::fs::remove_file("fail").unwrap();
    assert_fails(adder.stream.synchronize(), CUresult::CUDA_ERROR_LAUNCH_FAILED, "injected");
}

isolated!(memory_runs_out_and_comes_back, MEMORY_BYTES = "1000");
fn memory_runs_out_and_comes_back() {
    let context = CudaContext::new(0).unwrap();
    let stream = context.new_stream().unwrap();
    let most = stream.alloc_zeros::<u8>(900).unwrap();
    assert_eq!(context.mem_get_info().unwrap(), (100, 1000));
    assert_fails(stream.alloc_zeros::<u8>(101), CUresult::CUDA_ERROR_OUT_OF_MEMORY, "100 free");
    drop(most);
    // SAFETY: any bits are a valid `u8`.
    let mut all = unsafe { stream.alloc::<u8>(1000) }.unwrap();
    stream.memcpy_htod(&[7; 999], &mut all).unwrap();
    assert_fails(stream.clone_dtoh(&all), CUresult::CUDA_ERROR_INVALID_VALUE, "uninitialised: a read of byte 999 ");
}

isolated!(a_machine_without_a_device_says_so, DEVICES = "0");
fn a_machine_without_a_device_says_so() {
    assert_fails(CudaContext::new(0), CUresult::CUDA_ERROR_NO_DEVICE, "no CUDA-capable device");
}

isolated!(an_old_driver_or_device_refuses_newer_ptx, DRIVER_VERSION = "12010", COMPUTE_CAPABILITY = "75");
fn an_old_driver_or_device_refuses_newer_ptx() {
    let context = CudaContext::new(0).unwrap();
    assert_eq!(
        (context.name().unwrap().as_str(), context.compute_capability().unwrap()),
        ("Inflight PTX emulator", (7, 5))
    );
    let (newest, older) = (module(""), module("").replace("8.2", "8.1"));
    assert_fails(context.load_module(newest.into()), CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "8.2");
    assert_fails(context.load_module(older.clone().into()), CUresult::CUDA_ERROR_INVALID_PTX, "sm_80");
    context.load_module(older.replace("sm_80", "sm_75").into()).unwrap();
}

isolated!(threads_launch_side_by_side_but_each_needs_the_context);
fn threads_launch_side_by_side_but_each_needs_the_context() {
    let _context = CudaContext::new(0).unwrap();
    std::thread::scope(|scope| {
        for amount in 1..=4 {
            scope.spawn(move || {
                assert_fails(cudarc::driver::result::mem_get_info(), CUresult::CUDA_ERROR_INVALID_CONTEXT, "thread");
                let adder = Adder::new();
                (0..100).for_each(|_| adder.add(amount.into()));
                assert_eq!(adder.read(), [10 + 100 * amount, 20 + 100 * amount]);
            });
        }
    });
}

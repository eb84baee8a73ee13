//! Prints, as JSON, the most that all cores together can read and multiply in a second. `make bench` takes
//! its limits from it.
#![allow(unsafe_code)]

#[cfg(not(target_arch = "x86_64"))]
fn main() {
    panic!("peaks are measured on x86-64 only");
}

#[cfg(target_arch = "x86_64")]
fn main() {
    x86::print();
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::hint::black_box;
    use std::time::Instant;

    use bytemuck::cast;

    const ROUNDS: usize = 10_000_000;
    /// Enough independent sums to keep every multiplier busy.
    const SUMS: usize = 12;
    const READ_BYTES: usize = 256 << 20;

    /// Defines a function that repeats `$step` on every sum, and returns the operations done, two for each product.
    macro_rules! peak {
        ($name:ident, $features:literal, $products:literal, $zero:expr, |$sum:ident, $x:ident| $step:expr) => {
            #[target_feature(enable = $features)]
            fn $name() -> usize {
                // Each sum has its own `black_box`. One around the array would keep it out of registers.
                let mut sums = [(); SUMS].map(|()| black_box($zero));
                let $x = black_box($zero);
                for _ in 0..ROUNDS {
                    for sum in &mut sums {
                        let $sum = *sum;
                        *sum = $step;
                    }
                }
                black_box(sums);
                2 * $products * SUMS * ROUNDS
            }
        };
    }

    peak!(f32_avx2, "avx2,fma", 8, _mm256_setzero_ps(), |sum, x| _mm256_fmadd_ps(x, x, sum));
    peak!(f32_avx512, "avx512f", 16, _mm512_setzero_ps(), |sum, x| _mm512_fmadd_ps(x, x, sum));
    peak!(int8_avx2, "avx2", 32, _mm256_setzero_si256(), |sum, x| _mm256_madd_epi16(_mm256_maddubs_epi16(sum, x), x));
    peak!(int8_avx512, "avx512f,avx512vnni", 64, _mm512_setzero_si512(), |sum, x| _mm512_dpbusd_epi32(sum, x, x));
    peak!(bf16_avx512, "avx512f,avx512bf16", 32, _mm512_setzero_ps(), |sum, x| _mm512_dpbf16_ps(sum, cast(x), cast(x)));

    #[target_feature(enable = "avx2")]
    fn read(lines: &[[u64; 8]]) -> usize {
        let mut sums = [0; 8];
        for line in lines {
            _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().wrapping_byte_add(16 << 10).cast());
            sums = std::array::from_fn(|word| sums[word] ^ line[word]);
        }
        black_box(sums);
        size_of_val(lines)
    }

    /// The best of several tries, since noise only ever slows one.
    fn per_second(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
        let work = &work;
        let mut best = 0.0f64;
        for _ in 0..20 {
            let start = Instant::now();
            let done: usize = std::thread::scope(|scope| {
                let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
                running.into_iter().map(|thread| thread.join().unwrap()).sum()
            });
            best = best.max(done as f64 / start.elapsed().as_secs_f64());
        }
        best
    }

    pub fn print() {
        assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"), "peaks need AVX2 and FMA");
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let mut memory = memmap2::MmapMut::map_anon(threads * READ_BYTES).unwrap();
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        memory.fill(1);
        let part = |thread: usize| bytemuck::cast_slice(&memory[thread * READ_BYTES..][..READ_BYTES]);
        let wide = is_x86_feature_detected!("avx512vnni");
        let has_bf16 = is_x86_feature_detected!("avx512bf16");
        // SAFETY: each function runs only where its instructions were detected.
        let [bytes, float, int8, bf16] = unsafe {
            [
                per_second(threads, |thread| read(part(thread))),
                per_second(threads, |_| if wide { f32_avx512() } else { f32_avx2() }),
                per_second(threads, |_| if wide { int8_avx512() } else { int8_avx2() }),
                per_second(threads, |_| if has_bf16 { bf16_avx512() } else { 0 }),
            ]
        };
        println!(
            r#"{{"threads": {threads}, "wide": {wide}, "bytes": {bytes:.0}, "f32": {float:.0}, "int8": {int8:.0}, "bf16": {bf16:.0}}}"#
        );
    }
}

//! One lane's arithmetic, at the edges where the PTX ISA and Rust's operators differ.

use crate::fixture::{Fixture, results};

#[track_caller]
fn check(cases: &[(&str, u32)]) {
    for (body, expected) in cases {
        assert_eq!(results(32, &format!("{body};")), [*expected; 32], "{body}");
    }
}

/// `1.5` stands for its PTX literal.
fn with_floats(body: &str) -> String {
    let literal = |word: &str| match word.trim_end_matches(',').parse::<f32>() {
        Ok(value) => format!("0f{:08X}{}", value.to_bits(), if word.ends_with(',') { "," } else { "" }),
        Err(_) => word.into(),
    };
    body.split(' ').map(literal).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn check_floats(cases: &[(&str, u32)]) {
    for &(body, expected) in cases {
        check(&[(&with_floats(body), expected)]);
    }
}

#[test]
fn integers_wrap_and_respect_their_sign() {
    check(&[
        ("add.s32 %r0, 0x7fffffff, 1", 0x8000_0000),
        ("sub.u32 %r0, 1, 2", 0xffff_ffff),
        ("mad.lo.s32 %r0, -3, 4, 100", 88),
        ("mul.hi.u32 %r0, -1, -1", 0xffff_fffe),
        ("mul.hi.s32 %r0, -1, 2", 0xffff_ffff),
        ("div.s32 %r0, -7, 2", -3i32 as u32),
        ("rem.s32 %r0, -7, 2", -1i32 as u32),
        ("div.u32 %r0, -7, 2", 0x7fff_fffc),
        ("min.s32 %r0, -1, 1", 0xffff_ffff),
        ("min.u32 %r0, -1, 1", 1),
        ("abs.s32 %r0, -5", 5),
        ("neg.s32 %r0, 5", -5i32 as u32),
        ("setp.lt.s32 %p0, -1, 0; selp.u32 %r0, 1, 2, %p0", 1),
        ("setp.lt.u32 %p0, -1, 0; selp.u32 %r0, 1, 2, %p0", 2),
        ("mov.pred %p0, -1; not.pred %p1, %p0; or.pred %p2, %p0, %p1; mov.u32 %r0, 1; @%p2 mov.u32 %r0, 2", 2),
        ("add.u16 %h0, 0xffff, 2; cvt.u32.u16 %r0, %h0", 1),
    ]);
}

#[test]
fn wide_results_carry_into_their_high_half() {
    for (body, expected) in [
        ("add.s64 %rd0, 0xffffffff, 1", 1u64 << 32),
        ("mul.wide.s32 %rd0, -2, 3", -6i64 as u64),
        ("mul.wide.u32 %rd0, -2, 3", 0x2_ffff_fffa),
        ("mul.hi.u64 %rd0, -1, -1", u64::MAX - 1),
        ("mov.u32 %r0, -2; cvt.s64.s32 %rd0, %r0", -2i64 as u64),
        ("mov.u32 %r0, -2; cvt.u64.u32 %rd0, %r0", 0xffff_fffe),
        ("mov.u64 %rd1, 0x180000000; cvt.s64.s32 %rd0, %rd1", 0xffff_ffff_8000_0000),
        ("bfi.b64 %rd0, 0x700000005, 9, 32, 32", 0x5_0000_0009),
        ("mov.u32 %r0, 1; mov.u32 %r1, 2; mov.b64 %rd0, {%r0, %r1}", 0x2_0000_0001),
        ("mov.u64 %rd1, 0x300000004; mov.b64 {%r0, %r1}, %rd1; sub.u32 %r0, %r0, %r1; cvt.u64.u32 %rd0, %r0", 1),
        ("st.global.u32 [%data], -2; ld.global.s32 %rd0, [%data]", -2i64 as u64),
    ] {
        let words = Fixture::new(1).run(&format!("{body}; st.global.u64 [%data], %rd0;")).unwrap();
        assert_eq!(words[..2], [expected as u32, (expected >> 32) as u32], "{body}");
    }
}

#[test]
fn shifts_and_bit_fields_clamp_at_the_width() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shr.u32 %r0, -8, 1", 0x7fff_fffc),
        ("shr.s32 %r0, -8, 1", -4i32 as u32),
        ("shr.s32 %r0, -8, 40", 0xffff_ffff),
        ("bfi.b32 %r0, 0x1ab, 0x11111111, 8, 8", 0x1111_ab11),
        ("bfi.b32 %r0, 0xff, 0, 28, 8", 0xf000_0000),
        ("bfe.u32 %r0, 0x12f45678, 20, 8", 0x2f),
        ("bfe.s32 %r0, 0x12f45678, 16, 8", 0xffff_fff4),
        ("bfe.s32 %r0, -1, 4, 0", 0),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741", 0xff77_4411),
        ("popc.b32 %r0, 0xf1", 5),
        ("clz.b32 %r0, 0xf1", 24),
    ]);
}

#[test]
fn narrow_loads_extend_and_vectors_lie_low_to_high() {
    let body = "st.global.v4.u16 [%data], {1, 0xfffe, 3, 4}; ld.global.v2.s16 {%r0, %r1}, [%data];
        ld.global.u16 %r2, [%data+2]; st.global.v2.u32 [%data+8], {%r1, %r2}; st.global.u8 [%data+17], %r1;";
    assert_eq!(Fixture::new(1).run(body).unwrap()[..5], [0xfffe_0001, 0x4_0003, 0xffff_fffe, 0xfffe, 0xfe04]);
}

#[test]
fn floats_round_once_and_treat_nan_as_a_gpu_does() {
    check_floats(&[
        ("add.f32 %r0, 1.5, 2.25", 3.75f32.to_bits()),
        // 4097 squared is 16,785,409, which needs 25 bits.
        ("fma.rn.f32 %r0, 4097, 4097, -16785408", 1f32.to_bits()),
        ("sub.f32 %r0, inf, inf", 0x7fff_ffff),
        ("max.f32 %r0, NaN, -3", (-3f32).to_bits()),
        ("min.f32 %r0, 2, NaN", 2f32.to_bits()),
        ("min.f32 %r0, 0, -0", 0x8000_0000),
        ("div.rn.f32 %r0, 1, 3", 0x3eaa_aaab),
        ("div.approx.f32 %r0, 3e38, 3e38", 0),
        ("copysign.f32 %r0, -1, 2", (-2f32).to_bits()),
        ("ex2.approx.ftz.f32 %r0, -3", 0.125f32.to_bits()),
        ("ex2.approx.ftz.f32 %r0, -130", 0),
        ("ex2.approx.f32 %r0, -130", 1 << 19),
        ("lg2.approx.f32 %r0, 32", 5f32.to_bits()),
        ("rsqrt.approx.f32 %r0, 16", 0.25f32.to_bits()),
        ("rcp.rn.f32 %r0, -0", 0xff80_0000),
        ("sin.approx.f32 %r0, 0", 0),
        ("cos.approx.f32 %r0, 0", 1f32.to_bits()),
    ]);
}

#[test]
fn a_pair_of_bf16_is_multiplied_and_added_half_by_half() {
    check(&[
        // (2, -1) x (3, 0.5) + (1, 4)
        ("fma.rn.bf16x2 %r0, 0x4000bf80, 0x40403f00, 0x3f804080", 0x40e0_4060),
        // 17 x 17 is 289, which needs 9 bits. Less 288 it is 1, and alone it rounds to 288.
        ("fma.rn.bf16x2 %r0, 0x41884188, 0x41884188, 0xc3900000", 0x3f80_4390),
    ]);
}

#[test]
fn only_unordered_comparisons_accept_a_nan() {
    // The outcomes for less, equal, greater and NaN.
    let tests = "eq 0100 ne 1010 lt 1000 le 1100 gt 0010 ge 0110 equ 0101 neu 1011 ltu 1001 leu 1101 gtu 0011 \
        geu 0111 num 1110 nan 0001";
    for [test, outcomes] in tests.split(' ').collect::<Vec<_>>().as_chunks().0 {
        for (left, outcome) in ["1", "2", "3", "NaN"].into_iter().zip(outcomes.bytes()) {
            let compare = with_floats(&format!("setp.{test}.f32 %p0, {left}, 2"));
            check(&[(&format!("{compare}; selp.u32 %r0, 1, 0, %p0"), u32::from(outcome - b'0'))]);
        }
    }
}

#[test]
fn conversions_round_ties_to_even_and_saturate() {
    check_floats(&[
        ("cvt.rn.bf16x2.f32 %r0, 1, -2", 0x3f80_c000),
        // Between 256 and 512, bf16 has only the even numbers.
        ("cvt.rn.bf16x2.f32 %r0, 257, 259", 0x4380_4382),
        ("cvt.rn.bf16x2.f32 %r0, NaN, 3.4e38", 0x7fff_7f80),
        ("cvt.rni.f32.f32 %r0, 2.5", 2f32.to_bits()),
        ("cvt.rni.u32.f32 %r0, 3.5", 4),
        ("cvt.rzi.s32.f32 %r0, -1.9", -1i32 as u32),
        ("cvt.rmi.s32.f32 %r0, -1.1", -2i32 as u32),
        ("cvt.rzi.u32.f32 %r0, -5", 0),
        ("cvt.rzi.u32.f32 %r0, 1e10", u32::MAX),
        ("cvt.rzi.u32.f32 %r0, NaN", 0),
    ]);
    check(&[("cvt.rn.f32.s32 %r0, -16777217", 0xcb80_0000), ("cvt.rn.f32.u32 %r0, -1", 0x4f80_0000)]);
}

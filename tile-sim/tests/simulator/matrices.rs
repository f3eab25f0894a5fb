//! Tensor-core instructions against the PTX manual's separate formulas for each shape.
//!
//! The simulator derives all layouts from one rule, and this file deliberately does not.

use half::{bf16, f16};

use crate::hardware::simulate;

/// The row and column of element `i` in the lane at `place` in `group`.
type Position = fn(usize, usize, usize) -> (usize, usize);

/// The bytes of a small whole number. The fp8 formats take only 0, 1, 2 and 3.
fn encode(ty: &str, value: i32) -> Vec<u8> {
    match ty {
        "s8" | "u8" => vec![value as u8],
        "e4m3" => vec![[0, 0x38, 0x40, 0x44][value as usize]],
        "e5m2" => vec![[0, 0x3c, 0x40, 0x42][value as usize]],
        "f16" => f16::from_f32(value as f32).to_le_bytes().into(),
        "bf16" => bf16::from_f32(value as f32).to_le_bytes().into(),
        // The tensor cores ignore the low 13 bits.
        "tf32" => ((value as f32).to_bits() | 0x1fff).to_le_bytes().into(),
        "f32" => (value as f32).to_le_bytes().into(),
        "f64" => f64::from(value).to_le_bytes().into(),
        _ => value.to_le_bytes().into(),
    }
}

fn check(m: usize, k: usize, [d, a, b]: [&str; 3], in_a: Position, in_b: Position) {
    let in_c: Position = |group, place, i| (group + 8 * (i / 2), 2 * place + i % 2);
    let value = |ty: &str, salt: usize, (row, column): (usize, usize)| {
        let hash = ((row * 32 + column + salt).pow(2) % 251 % 4) as i32;
        if ty == "s8" { -hash } else { hash }
    };
    let fragment = |lane: usize, count: usize, position: Position, ty, value: &dyn Fn(_) -> i32| {
        let elements = (0..count / 32).map(|i| value(position(lane / 4, lane % 4, i)));
        elements.flat_map(|element| encode(ty, element)).collect::<Vec<u8>>()
    };
    let parts = |lane| {
        [
            fragment(lane, m * k, in_a, a, &|at| value(a, 1, at)),
            fragment(lane, k * 8, in_b, b, &|at| value(b, 50, at)),
            fragment(lane, m * 8, in_c, d, &|at| value(d, 99, at)),
        ]
    };
    let ([input, output], bytes) = if d == "f64" { (["%l", "%ol"], 8) } else { (["%i", "%o"], 4) };
    let [a_count, b_count, c_count] = parts(0).map(|part| part.len() / bytes);
    let vector = |prefix: &str, first: usize, count: usize| {
        let names: Vec<_> =
            (first..first + count).map(|index| format!("{prefix}{index}")).collect();
        format!("{{{}}}", names.join(", "))
    };
    let mut ptx = format!(
        "mma.sync.aligned.m{m}n8k{k}.row.col.{d}.{a}.{b}.{d} {}, {}, {}, {};",
        vector(output, 0, c_count),
        vector(input, 0, a_count),
        vector(input, a_count, b_count),
        vector(input, a_count + b_count, c_count),
    );
    if d == "f64" {
        ptx += "mov.b64 {%o0, %o1}, %ol0; mov.b64 {%o2, %o3}, %ol1;";
    }
    let outputs = simulate(&ptx, &(0..32).map(|lane| parts(lane).concat()).collect::<Vec<_>>());
    let product = |(row, column)| {
        let terms = (0..k).map(|i| value(a, 1, (row, i)) * value(b, 50, (i, column)));
        terms.sum::<i32>() + value(d, 99, (row, column))
    };
    for (lane, output) in outputs.chunks(16).enumerate() {
        let expected = fragment(lane, m * 8, in_c, d, &product);
        assert_eq!(output[..expected.len()], expected, "lane {lane} of {ptx}");
    }
}

#[test]
fn sixteen_bit_products() {
    for types in [["f32", "f16", "f16"], ["f32", "bf16", "bf16"], ["f16", "f16", "f16"]] {
        check(16, 8, types, |g, p, i| (g + 8 * (i / 2), 2 * p + i % 2), |g, p, i| (2 * p + i, g));
        let in_a: Position = |g, p, i| (g + 8 * (i / 2 % 2), 2 * p + i % 2 + 8 * (i / 4));
        check(16, 16, types, in_a, |g, p, i| (2 * p + i % 2 + 8 * (i / 2), g));
    }
}

#[test]
fn eight_bit_products() {
    let integers = [["s32", "s8", "s8"], ["s32", "u8", "s8"], ["s32", "u8", "u8"]];
    for types in integers {
        check(8, 16, types, |g, p, i| (g, 4 * p + i), |g, p, i| (4 * p + i, g));
        check(16, 16, types, |g, p, i| (g + 8 * (i / 4), 4 * p + i % 4), |g, p, i| (4 * p + i, g));
    }
    for types in integers.into_iter().chain([["f32", "e4m3", "e5m2"], ["f32", "e5m2", "e4m3"]]) {
        let in_a: Position = |g, p, i| (g + 8 * (i / 4 % 2), 4 * p + i % 4 + 16 * (i / 8));
        check(16, 32, types, in_a, |g, p, i| (4 * p + i % 4 + 16 * (i / 4), g));
    }
}

#[test]
fn wide_products() {
    let in_a: Position = |g, p, i| (g + 8 * (i % 2), p + 4 * (i / 2));
    check(16, 8, ["f32", "tf32", "tf32"], in_a, |g, p, i| (p + 4 * i, g));
    check(8, 4, ["f64", "f64", "f64"], |g, p, _| (g, p), |g, p, _| (p, g));
}

#[test]
fn matrix_stores_undo_the_loads() {
    let rows: Vec<Vec<u8>> =
        (0..32u16).map(|row| (8 * row..8 * row + 8).flat_map(u16::to_le_bytes).collect()).collect();
    for (form, first_words) in [("", [0, 0, 1, 0]), (".trans", [0, 0, 8, 0])] {
        let form = format!("sync.aligned.m8n8.x4{form}.shared.b16");
        let load = format!("ldmatrix.{form} {{%o0, %o1, %o2, %o3}}, [%mine];");
        assert_eq!(simulate(&load, &rows)[..4], first_words);
        let ptx = format!(
            "{load} bar.sync 0; stmatrix.{form} [%row], {{%o0, %o1, %o2, %o3}}; bar.sync 0;
             ld.shared.v4.b32 {{%o0, %o1, %o2, %o3}}, [%row];"
        );
        assert_eq!(simulate(&ptx, &rows), rows.concat());
    }
}

//! Which kernels a backward pass has, and what it saves.

use super::models::{attention, embedding, layer_norm, linear, recurrence, stencil};
use super::*;
use tile::{CompiledGradient, Target, placeholder};

fn count(gradient: &CompiledGradient, text: &str) -> usize {
    gradient.backward().iter().filter(|kernel| kernel.ptx().contains(text)).count()
}

fn has_atomics(gradient: &CompiledGradient) -> bool {
    let is_atomic =
        |word: &str| ["atom.", "red.", "cp.reduce"].iter().any(|it| word.starts_with(it));
    gradient.backward().iter().any(|kernel| kernel.ptx().split_whitespace().any(is_atomic))
}

#[test]
fn a_products_gradients_are_products_and_only_those_that_are_wanted() {
    let (x, w, bias) =
        (placeholder::<bf16, 2>([512, 256]), placeholder([384, 256]), placeholder([384]));
    let mut out = placeholder([512, 384]);
    let all =
        linear(&x, &w, &bias, &mut out).compile_gradient(Target::Sm80, (&x, &w, &bias)).unwrap();
    assert_eq!((count(&all, "mma.sync"), has_atomics(&all)), (2, false));
    assert_eq!(all.saved_bytes(), 512 * 384 * 4);
    let one = linear(&x, &w, &bias, &mut out).compile_gradient(Target::Sm80, &w).unwrap();
    assert_eq!(count(&one, "mma.sync"), 1);
    let none = linear(&x, &w, &bias, &mut out).compile_gradient(Target::Sm80, &bias).unwrap();
    assert_eq!(count(&none, "mma.sync"), 0);
}

#[test]
fn attention_saves_linear_memory_and_needs_no_tape() {
    for (len, group) in [(1024, 1), (4096, 2)] {
        let [q, mut out] = [(); 2].map(|()| placeholder([2, len, 64]));
        let [k, v] = [(); 2].map(|()| placeholder([2 / group, len, 64]));
        let gradient = attention(&q, &k, &v, 0.1, &mut out, group)
            .compile_gradient(Target::Sm80, (&q, &k, &v))
            .unwrap();
        let (report, bytes) = (gradient.explain().to_string(), 2 * len * (64 + 2) * 4);
        assert_eq!(gradient.saved_bytes(), bytes);
        assert!(report.contains(&format!("Saved by the forward pass: {bytes} bytes")), "{report}");
        assert!(!report.contains("tape"), "{report}");
        // The row sums come from what was saved, with no product.
        assert_eq!((count(&gradient, "mma.sync"), has_atomics(&gradient)), (2, false));
    }
}

#[test]
fn a_norm_and_a_stencil_need_no_atomics() {
    let (x, w) = (placeholder::<f32, 2>([4096, 512]), placeholder([512]));
    let norm = layer_norm(&x, &w, &mut placeholder([4096, 512]))
        .compile_gradient(Target::Sm90, (&x, &w))
        .unwrap();
    let shifted =
        stencil(&x, &mut placeholder([4096, 512])).compile_gradient(Target::Sm90, &x).unwrap();
    assert!(!has_atomics(&norm) && !has_atomics(&shifted));
    assert_eq!((norm.backward().len(), shifted.backward().len(), shifted.saved_bytes()), (2, 1, 0));
}

#[test]
fn the_report_names_the_lines_of_atomics_and_tapes() {
    let (x, gain, ids) =
        (placeholder::<f32, 2>([64, 32]), placeholder([64, 32]), placeholder([64]));
    let gathered =
        embedding(&x, &ids, &mut placeholder([64, 32])).compile_gradient(Target::Sm90, &x).unwrap();
    let taped = recurrence(&x, &gain, &mut placeholder([64, 32]))
        .compile_gradient(Target::Sm90, &gain)
        .unwrap();
    assert!(has_atomics(&gathered));
    for (gradient, word) in [(gathered, "by atomics"), (taped, "from a tape")] {
        let report = gradient.explain().to_string();
        assert!(
            report.lines().any(|line| line.contains("models.rs:") && line.contains(word)),
            "{report}"
        );
    }
}

/// The stored state of a loop once gave its layout to the scan that it was sliced from.
#[test]
fn the_threads_of_a_taped_loop_share_its_scan() {
    let (x, gain) = (placeholder::<f32, 2>([64, 32]), placeholder([64, 32]));
    let gradient = recurrence(&x, &gain, &mut placeholder([64, 32]))
        .compile_gradient(Target::Sm90, &gain)
        .unwrap();
    let report = gradient.backward()[0].explain().to_string();
    assert!(
        report.contains("scan along axis 0") && !report.contains("scan along axis 0: 8 in each"),
        "{report}"
    );
}

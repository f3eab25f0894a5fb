use crate::kernel;
use tile_ir::*;

const EVERYTHING: &str = r#"kernel "a \"name\"\n{"
dim N
dim "x.len()"
dim N
tensor x: f16["x.len()"]
tensor out: mut f32[#0, 4]
tensor "größe": mut u32[]
scalar if: bool
grid 1: #2 by 64
limit #0: 128 @0:3
fast_math
file "C:\\src\\a b.rs"
source 2 "fn f() {\n\t// \u{7f}\n}"
{
  %0: i64[4] = arange 4 @0:4
  %1: bool = param if
  %2: f16 = const f16 0xfe01
  %3: f16[4] = load x[%0] if %1, %2
  %4: f32[4] = cast f32 %3
  %5: f32[4] = pow fast %4, %4
  %6: f32[1, 4] = reshape [1, 4] %5
  %7: f32[4, 4] = broadcast [4, 4] %6
  %8: f32[4, 4] = permute [1, 0] %7
  %9: f32[4, 4] = dot tf32 %7, %8, %7
  %10: f32[4, 2] = slice axis 1 start 1 len 2 %9
  %11: f32[8] = concat axis 0 %4, %5
  %12: f32[4] = gather axis 0 %11, %0
  %13: f32[4] = scatter axis 0 add %12, %0, %4
  %14: f32[4] = scan axis 0 reverse %13 { |%15: f32, %16: f32|
    yield %15
  } @0:9
  %17: f32[1] = reduce axis 0 commutative %14 { |%18: f32, %19: f32|
    %20: f32 = fma %18, %19, %19
    yield %20
  }
  %21: u32[1] = inline_ptx "mov.b32 $0, $1; // $$" %17 { |%22: f32|
    %23: u32 = bitcast u32 %22
    yield %23
  }
  %24: i64 = extent "x.len()"
  %25: i64 = program_id 2
  %26: i64 = num_programs 1
  %27: u32 = const u32 4294967295
  %28: u32 = for %25, %24, %26, %27 { |%29: i64, %30: u32|
    %31: u32 = atomic compare_exchange acq_rel "größe"[] if %1, %30, %27
    yield %31
  }
  if %1 {
    exit
  } {
  }
  while {
    store out[%25, %0] if %1, %4
    yield %1
  }
  print "a = " "\n" %28
  assert "yield }" %1
}
"#;

#[test]
fn nothing_is_lost() {
    let parsed = kernel(EVERYTHING);
    assert_eq!(parsed.with_locations().to_string(), EVERYTHING);
    assert_eq!(parsed.signature.name, "a \"name\"\n{");
    assert_eq!(parsed.source_line(parsed.limits[0].loc), Some("\t// \u{7f}"));
}

#[test]
fn the_snapshot_form_has_no_places() {
    let plain = kernel(EVERYTHING).to_string();
    assert!(!plain.contains('@') && !plain.contains(".rs"), "{plain}");
    assert_eq!(kernel(&plain).to_string(), plain);
}

#[test]
fn constants_keep_their_bits() {
    let edges =
        [0, 1, 0x7F80_0000, 0x7FC0_0000, 0xFFC0_0001, 0x3DCC_CCCD, 0x7FF << 52, 1 << 63, u64::MAX];
    for elem in ElemType::ALL {
        for bits in (0..=0xFFFF).step_by(127).chain(edges) {
            let constant = Constant::from_bits(elem, bits);
            let parsed = kernel(&format!("kernel k {{ %c = const {elem} {constant} }}"));
            assert_eq!(parsed.constant(Value::new(0)), Some(constant));
        }
    }
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (body, want) in [
        ("%b = frobnicate %a", "no operation is named `frobnicate`"),
        ("%b = neg %c", "%c is not defined here"),
        ("%a = neg %a", "%a is defined twice"),
        ("%b: f32 = neg %a", "%b is i64[4], not f32"),
        ("neg %a", "0 names for 1 results"),
        ("%b = sqrt %a", "this operation does not take i64"),
        ("%b = const u8 256", "expected a value of u8, found `256`"),
        ("%b = const bool 0x2", "expected a value of bool, found `0x2`"),
        ("%b = param n", "no scalar is named \"n\""),
        ("%b = neg %a %a", "expected the end of the line, found `%a`"),
        ("assert \"open", "a string has no closing quote"),
        ("assert \"\\u{d800}\"", "a string has a bad escape"),
        ("%b = map %a { |%x|", "%x needs a type"),
        ("%b = map %a { |%x: i64|\n yield %a\n}", "the region yields (i64[4]), not (i64)"),
    ] {
        let error =
            parse(&format!("kernel k {{\n %a = arange 4 // four\n {body}\n}}")).unwrap_err();
        assert_eq!(error.to_string(), format!("line 3: {want}"));
    }
}

#[test]
fn damaged_text_is_an_error_or_a_valid_kernel() {
    for (at, c) in EVERYTHING.trim_end().char_indices() {
        assert!(parse(&EVERYTHING[..at]).is_err());
        for patch in ["", "18446744073709551615"] {
            match parse(&[&EVERYTHING[..at], patch, &EVERYTHING[at + c.len_utf8()..]].concat()) {
                Ok(parsed) => verify(&parsed).unwrap(),
                Err(error) => assert!(error.to_string().starts_with("line "), "{error}"),
            }
        }
    }
    let deep = format!("kernel k {{\n{}", "while {\n".repeat(100_000));
    assert_eq!(parse(&deep).unwrap_err().to_string(), "line 66: regions nest more than 64 deep");
}

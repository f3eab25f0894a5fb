//! For each reason, the smallest change to a kernel or its launch that makes `explain()` give it.

use super::Refusal::{self, *};
use crate::testing::{dense_facts, header};
use crate::{Facts, IntFacts, ListFacts, Options, Target, TensorFacts, compile};
use tile_ir::{DimId, Id, ScalarId, TensorId};

const MATMUL: &str = include_str!("../../tests/kernels/matmul.ir");
const SUM: &str = include_str!("../../tests/kernels/sum.ir");
/// The largest element of `%sum`, as an index that only the consumers can compute.
const FROM_SUM: &str = "%flat = reshape [4096] %sum
    %most = reduce axis 0 commutative %flat { |%p: f32, %q: f32|
      %r = max %p, %q
      yield %r
    }
    %scalar = reshape [] %most
    %found = cast i64 %scalar";

struct Case {
    text: String,
    target: Target,
    options: Options,
    change_facts: fn(&mut Facts),
}

impl Case {
    fn of(text: &str) -> Case {
        let (target, options) = header(text);
        Case { text: text.into(), target, options, change_facts: |_| {} }
    }

    fn with(self, old: &str, new: &str) -> Case {
        assert!(self.text.contains(old), "{old}");
        Case { text: self.text.replace(old, new), ..self }
    }

    fn options(mut self, change: fn(&mut Options)) -> Case {
        change(&mut self.options);
        self
    }

    fn facts(self, change_facts: fn(&mut Facts)) -> Case {
        Case { change_facts, ..self }
    }

    fn notes(&self) -> Vec<String> {
        let kernel = tile_ir::parse(&self.text).unwrap();
        let mut facts = dense_facts(&kernel.signature);
        (self.change_facts)(&mut facts);
        let output = compile(&kernel, &facts, &self.options, self.target, &mut |_, _| {}).unwrap();
        output.notes.into_iter().map(|note| note.text).collect()
    }
}

fn set_first_tensor(facts: &mut Facts, address: u64, strides: [i64; 2]) {
    facts.tensors[TensorId::new(0)] = TensorFacts::of(address, 2, &[1024, 1024], &strides);
}

fn case(refusal: Refusal) -> Case {
    let (matmul, sum) = (Case::of(MATMUL), Case::of(SUM));
    let load_a = "%a = load a[%rows, %across] if %on, %fill";
    let store = "store c[%rows, %columns] if %on, %result";
    let with_mutable_a = || Case::of(MATMUL).with("a: bf16", "a: mut bf16");
    match refusal {
        NotMatrix => matmul.with(
            load_a,
            "%all = arange 4096
            %line = load a[%start, %all] if %on, %fill
            %a = reshape [64, 64] %line",
        ),
        Masked => matmul.with(
            load_a,
            "%below = lt %across, %rows
            %a = load a[%rows, %across] if %below, %fill",
        ),
        Gathered => matmul.with(
            load_a,
            "%picked = load table[%rows] if %on, %zero
            %a = load a[%picked, %across] if %on, %fill",
        ),
        NoUnitStride => matmul.facts(|facts| set_first_tensor(facts, 0, [2048, 2])),
        Misaligned => matmul.facts(|facts| set_first_tensor(facts, 0, [1026, 1])),
        UnalignedStart => matmul.with(
            "%k = add %start, %span",
            "%divisor = const i64 16\n%from = div %start, %divisor\n%k = add %from, %span",
        ),
        Unmappable => matmul.facts(|facts| set_first_tensor(facts, 0, [-1024, 1])),
        OddTile => matmul
            .with("%k = add %start, %span", "%few = arange 8\n%k = add %start, %few")
            .with("[1, 64] %k", "[1, 8] %k")
            .with("[64, 1] %k", "[8, 1] %k"),
        NonZeroFill => matmul.with("bf16 0.0", "bf16 1.0"),
        RaggedRowEnd => matmul.facts(|facts| facts.dims[DimId::new(1)] = IntFacts::of_extent(1001)),
        NegativeIndex => matmul.with(
            store,
            "%above = sub %rows, %size
            store c[%above, %columns] if %on, %result",
        ),
        Schedule => matmul.options(|options| options.schedule = crate::Schedule::Warpgroups),
        TooManyWarps => matmul.options(|options| options.warps = 32),
        Lists => matmul.with("grid 0", "scalar member: i64\ngrid 0").facts(|facts| {
            let (len, index) = (DimId::new(2), ScalarId::new(0));
            facts.lists = Some(ListFacts { len, index, tensors: vec![TensorId::new(3)] });
        }),
        TooFewRegisters => Case { target: Target::Sm100, ..matmul }
            .with("i64", "wide")
            .with("64", "128")
            .with("wide", "i64")
            .options(|options| options.warps = 2),
        TooManyExits => {
            let exit = |at: usize| {
                format!(
                    "%at{at} = const i64 {at}
                    %is{at} = eq %i, %at{at}
                    if %is{at} {{\nexit\n}} {{\n}}\n"
                )
            };
            matmul.with("// before", &(1..=tile_ir::MAX_DEPTH).map(exit).collect::<String>())
        }
        PositionFromTile => matmul.with("// first", FROM_SUM).with("add %start,", "add %found,"),
        ControlFromTile => matmul.with(
            "// last",
            &format!("{FROM_SUM}\n%done = gt %found, %size\nif %done {{\nexit\n}} {{\n}}"),
        ),
        NothingInLoop => matmul
            .with("%product = for", "%start = add %zero, %zero\n// for")
            .with("%next = dot exact %a, %b, %sum", "%product = dot exact %a, %b, %zeros")
            .with("yield %next\n  }", ""),
        GivesPosition => matmul
            .with("a: bf16", "a: i8")
            .with("b: bf16", "b: i8")
            .with("bf16 0.0", "i8 0")
            .with("f32 0.0", "i32 0")
            .with("f32[", "i32[")
            .with("%zeros = broadcast [64,", "%zeros = broadcast [16,")
            .with("%sum: i32[64,", "%sum: i32[16,")
            .with("%m = add %top, %span", "%few = arange 16\n%m = add %top, %few")
            .with("[64, 1] %m", "[16, 1] %m")
            .with(
                "%b = load b[%down, %columns] if %on, %fill",
                "%flat = reshape [1024] %a
                %most = reduce axis 0 commutative %flat { |%p: i8, %q: i8|
                  %r = max %p, %q
                  yield %r
                }
                %scalar = reshape [] %most
                %needed = gt %scalar, %fill
                %b = load b[%down, %columns] if %needed, %fill",
            ),
        Written => with_mutable_a().with("// last", "store a[%rows, %across] if %on, %b"),
        Synchronized => with_mutable_a().with(
            "// before",
            "%one = const i32 1
            %old = atomic add acquire flags[%zero] if %on, %one",
        ),
        PositionUnknownAhead => sum
            .with("%at = add %start, %span", "%at = cast i64 %sum")
            .with("add %sum, %x", "max %sum, %x"),
        MayNotRun => sum.with(
            "%x = load x[%at] if %on, %fill",
            "%most = reduce axis 0 commutative %sum { |%p: f32, %q: f32|
              %r = max %p, %q
              yield %r
            }
            %scalar = reshape [] %most
            %needed = gt %scalar, %fill
            %x = if %needed {
              %loaded = load x[%at] if %on, %fill
              yield %loaded
            } {
              yield %sum
            }",
        ),
        OneStage => sum.options(|options| options.stages = 1),
        OuterLoop => sum.with(
            "// first",
            "for %zero, %start, %size { |%inner: i64|
              store out[%inner] if %on, %fill
            }",
        ),
        Realigned => sum.facts(|facts| {
            facts.tensors[TensorId::new(0)] = TensorFacts::of(4, 4, &[1024], &[1]);
        }),
        ComputeBound => sum.with(
            "%next = add %sum, %x",
            "%row = reshape [1, 256] %x
            %column = reshape [256, 1] %sum
            %pairs = mul %column, %row
            %sums = reduce axis 1 commutative %pairs { |%p: f32, %q: f32|
              %r = add %p, %q
              yield %r
            }
            %next = reshape [256] %sums",
        ),
        Stencil => sum.with(
            "%next = add %sum, %x",
            "%one = const i64 1
            %beside = add %at, %one
            %y = load x[%beside] if %on, %fill
            %both = add %x, %y
            %next = add %sum, %both",
        ),
        TooLarge => sum.with("256", "16384"),
        StoreMayRepeat => matmul
            .with(store, "")
            .with("// last", "%part = cast bf16 %next\nstore c[%rows, %columns] if %on, %part"),
        OtherAccess => matmul.with(store, &format!("{store}\nstore c[%zero, %zero] if %on, %fill")),
        NotAccumulator => matmul.with(
            "%result = cast bf16 %product",
            "%turned = permute [1, 0] %product
            %result = cast bf16 %turned",
        ),
        NoRoom => matmul.options(|options| options.max_shared_bytes = Some(52 * 1024)),
    }
}

#[test]
fn each_reason_is_given_where_it_holds() {
    let is_missing = |refusal: &&Refusal| {
        let notes = case(**refusal).notes();
        let is_given = notes.iter().any(|note| note.ends_with(&format!("because {refusal}")));
        if !is_given {
            eprintln!("{refusal:?}: {notes:#?}");
        }
        !is_given
    };
    assert_eq!(Vec::from_iter(Refusal::ALL.iter().filter(is_missing)), [] as [&Refusal; 0]);
}

#[test]
fn the_unchanged_kernels_get_no_refusal() {
    for text in [MATMUL, SUM] {
        let notes = Case::of(text).notes();
        assert!(!notes.iter().any(|note| note.contains("remedy")), "{notes:#?}");
    }
}

#[test]
fn a_quotient_keeps_what_is_left_of_its_alignment() {
    let notes =
        case(UnalignedStart).with("%divisor = const i64 16", "%divisor = const i64 8").notes();
    assert!(!notes.iter().any(|note| note.contains("cannot use TMA")), "{notes:?}");
}

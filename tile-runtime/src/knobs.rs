//! The knobs: the fields that every `Config` ends in, which steer the compiler.
//!
//! They are listed in `tile-macros/src/kernel/knobs.rs`. The tuner keeps a configuration as a flat
//! list of numbers, one for each field, and only this file knows where the knobs lie in that list.

use crate::error::fail;
use crate::{Result, Schedule};
use tile_codegen::Options;

/// The type of a knob.
pub(crate) trait Knob: Copy {
    /// The value that a number in a configuration stands for.
    fn decode(number: usize) -> Self;
    /// The number that stands for this value where a launch pins it.
    fn pinned(self) -> usize;
    /// Its value among a kernel's settings, if it is listed there.
    fn setting(self) -> Option<usize>;
}

impl Knob for usize {
    #[inline]
    fn decode(number: usize) -> usize {
        number
    }

    fn pinned(self) -> usize {
        self
    }

    fn setting(self) -> Option<usize> {
        Some(self)
    }
}

impl Knob for Schedule {
    #[inline]
    fn decode(position: usize) -> Schedule {
        schedule(position)
    }

    fn pinned(self) -> usize {
        // Any other schedule is pinned by being named, so only the default needs a second number.
        if self == Schedule::default() { Schedule::ALL.len() } else { self as usize }
    }

    fn setting(self) -> Option<usize> {
        None
    }
}

/// The schedule at this position among all. Past their end it is the default.
#[inline]
pub fn schedule(position: usize) -> Schedule {
    Schedule::ALL.get(position).copied().unwrap_or_default()
}

macro_rules! declare {
    ($(#[$doc:meta] $name:ident: $ty:ty $(=> $option:ident)? $(, if $is_valid:expr, $words:literal)?;)*) => {
        /// The numbers that a configuration holds for its knobs.
        #[derive(Clone, Copy)]
        pub(crate) struct Knobs {
            $(pub(crate) $name: usize,)*
        }

        impl Knobs {
            pub(crate) const COUNT: usize = [$(stringify!($name)),*].len();
            pub(crate) const NAMES: [&'static str; Knobs::COUNT] = [$(stringify!($name)),*];

            /// Those of a configuration.
            #[inline]
            pub(crate) fn of(config: &[usize]) -> Knobs {
                let [.., $($name),*] = *config else { unreachable!("it has every knob") };
                Knobs { $($name),* }
            }

            /// Replaces those of a configuration.
            pub(crate) fn store(self, config: &mut [usize]) {
                *config.last_chunk_mut().expect("it has every knob") = [$(self.$name),*];
            }

            /// The compiler's default options, with these knobs set.
            #[inline]
            pub(crate) fn options(self) -> Options {
                Options { $($($option: Knob::decode(self.$name),)?)* ..Options::default() }
            }

            /// Those that give these options. The others are 0.
            pub(crate) fn of_options(options: &Options) -> Knobs {
                Knobs { $($name: 0 $(+ options.$option as usize)?),* }
            }

            /// Fails on every device for what no GPU could run.
            #[inline]
            pub(crate) fn check(self) -> Result<()> {
                $($(
                    let $name = self.$name;
                    if !$is_valid {
                        fail!(Argument, "`{}` is {}, and must be {}", stringify!($name), $name, $words);
                    }
                )?)*
                Ok(())
            }
        }

        /// The name and value of each option that is a number.
        pub(crate) fn settings(options: &Options) -> impl Iterator<Item = (&'static str, usize)> {
            [$($(options.$option.setting().map(|value| (stringify!($name), value)),)?)*].into_iter().flatten()
        }
    };
}

tile_macros::with_knobs!(declare);

impl Knobs {
    /// Whether the configuration asks for its schedule, and does not merely take the default.
    #[inline]
    pub(crate) fn pins_schedule(self) -> bool {
        self.schedule != Schedule::default() as usize
    }
}

//! Rewrites what hardware lacks (math functions, small floats) as operations that it has.

//! Warp roles, mbarriers, TMA and `wgmma`.

mod reference;

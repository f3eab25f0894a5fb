//! Attention and serving kernels, written as a user would from the manual. `serving_races.py` times them.

mod attention;
mod decoding;
mod online;
mod products;
mod sampling;

const HIDDEN: f32 = f32::NEG_INFINITY;

tile::python_module!(serving:
    attention::dense_attention, attention::halved_attention, attention::varlen_prefill,
    attention::paged_prefill, attention::block_sparse, attention::linear_attention,
    decoding::plain_decode, decoding::decode_parts, decoding::decode_merge, decoding::mla_decode,
    decoding::mla_halved,
    products::fused_moe, products::fp8_blocks, products::fp8_ahead, products::w4a16,
    products::w4a16_swapped, products::w4a16_row, products::mxfp4_linear,
    sampling::argmax_parts, sampling::argmax_merge, sampling::top_parts, sampling::top_sample
);

//! The fused kernels of a training step, and a plain matmul for a sweep over shapes.
//! `training_races.py` times them.

mod convolutions;
mod elementwise;
mod norms;
mod products;
mod reductions;

tile::python_module!(training:
    convolutions::causal_conv, convolutions::causal_conv_last, convolutions::selective_scan,
    convolutions::selective_scan_unrolled, convolutions::conv3x3, convolutions::conv3x3_flat,
    convolutions::conv3x3_boxes, convolutions::conv3x3_rows, convolutions::conv3x3_shifted,
    elementwise::rotary, elementwise::geglu_backward, elementwise::quantize_rows,
    elementwise::quantize_groups, elementwise::adamw, elementwise::dropout_add,
    elementwise::dropout_add4,
    norms::add_rms_norm, norms::add_rms_norm_backward, norms::add_rms_norm_backward_ahead,
    norms::group_norm_silu_unrolled, norms::group_norm_silu, norms::head_rms_norm,
    products::matmul, products::matmul_192, products::matmul_128_64, products::matmul_split,
    products::sum_parts, products::matmul_tf32, products::matmul_exact, products::matmul_int8,
    reductions::cross_entropy, reductions::cross_entropy_reversed, reductions::embedding_backward,
    reductions::embedding_backward_narrow, reductions::column_sum
);

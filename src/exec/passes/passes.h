/* The rewrites of a plan. Each lives in a file of its own, and plan/build.c gives their order. */
#pragma once

#include "exec/plan/edit.h"

typedef Status Pass(Plan *plan);

Pass fuse_attention;
Pass fuse_normalizations;
Pass compute_only_read_rows;
Pass express_batch_norms;
Pass tabulate_bytes;
Pass fuse_elementwise_chains;
Pass fuse_epilogues;
Pass fuse_norms_with_pools;
Pass fuse_convolution_inputs;
Pass split_norms;
Pass drop_biases_before_norms;
Pass gather_line_means;
Pass match_byte_signs;
Pass store_results_as_bfloat16;

/* These need strides, so they run after layouts are chosen. */
Pass concatenate_in_place;
Pass join_convolutions;

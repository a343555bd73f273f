# ONNX's tests of single operators. scripts/test fetches the data.
root: ../../build/onnx-data
cases:
  - node
skip:
  test_bernoulli: &chance It has no seed, and now and then draws the ten expected bits by chance.
  test_bernoulli_double: *chance
  test_bernoulli_double_expanded: *chance
  test_bernoulli_expanded: *chance

  test_logsoftmax_small_log_probability_float32_axis_-1_expanded: &fused >-
    It passes only with optimisation, which finds the LogSoftmax that it spells out. So pytest runs it.
  test_logsoftmax_small_log_probability_float32_axis_-1_expanded_ver18: *fused
  test_logsoftmax_small_log_probability_float32_axis_0_expanded: *fused
  test_logsoftmax_small_log_probability_float32_axis_0_expanded_ver18: *fused
  test_logsoftmax_small_log_probability_float32_axis_1_expanded: *fused
  test_logsoftmax_small_log_probability_float32_axis_1_expanded_ver18: *fused
  test_logsoftmax_small_log_probability_float64_axis_-1_expanded: *fused
  test_logsoftmax_small_log_probability_float64_axis_-1_expanded_ver18: *fused
  test_logsoftmax_small_log_probability_float64_axis_0_expanded: *fused
  test_logsoftmax_small_log_probability_float64_axis_0_expanded_ver18: *fused
  test_logsoftmax_small_log_probability_float64_axis_1_expanded: *fused
  test_logsoftmax_small_log_probability_float64_axis_1_expanded_ver18: *fused
  # These need it only on a GPU, which rounds float16 after each node.
  test_logsoftmax_small_log_probability_float16_axis_-1_expanded: *fused
  test_logsoftmax_small_log_probability_float16_axis_-1_expanded_ver18: *fused
  test_logsoftmax_small_log_probability_float16_axis_0_expanded: *fused
  test_logsoftmax_small_log_probability_float16_axis_0_expanded_ver18: *fused
  test_logsoftmax_small_log_probability_float16_axis_1_expanded: *fused
  test_logsoftmax_small_log_probability_float16_axis_1_expanded_ver18: *fused
known_failures:
  test_bernoulli_seed: &stream The expected output is one draw from NumPy's random stream.
  test_bernoulli_seed_expanded: *stream
  test_training_dropout: *stream
  test_training_dropout_default: *stream
  test_training_dropout_default_mask: *stream
  test_training_dropout_mask: *stream

  test_dft_inverse: &noise >-
    Where the exact result and ours are 0, the expected output holds rounding noise of 1.9e-7,
    which is past atol.
  test_dft_inverse_opset19: *noise

  test_attention_4d_causal_fp16_expanded: >-
    The expected output has the reference's own roundings to float16, inside Softmax. Two elements
    of 192 are two units in the last place away.

  test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True: >-
    It counts as padding what ceil_mode lets a window overhang. PyTorch, ONNX Runtime and this same
    case in onnx 1.22 do not.

  test_cast_FLOAT_to_INT2: &undefined >-
    It casts floats that the integer type cannot hold, which ONNX leaves undefined. We wrap, and the
    expected zeros are what one version of ml_dtypes gives.
  test_castlike_FLOAT_to_INT2: *undefined
  test_castlike_FLOAT_to_INT2_expanded: *undefined
  test_cast_FLOAT_to_INT4: *undefined
  test_castlike_FLOAT_to_INT4: *undefined
  test_castlike_FLOAT_to_INT4_expanded: *undefined
  test_cast_FLOAT_to_UINT2: *undefined
  test_castlike_FLOAT_to_UINT2: *undefined
  test_castlike_FLOAT_to_UINT2_expanded: *undefined
  test_cast_FLOAT_to_UINT4: *undefined
  test_castlike_FLOAT_to_UINT4: *undefined
  test_castlike_FLOAT_to_UINT4_expanded: *undefined
  test_cast_FLOAT16_to_INT2: *undefined
  test_castlike_FLOAT16_to_INT2: *undefined
  test_castlike_FLOAT16_to_INT2_expanded: *undefined
  test_cast_FLOAT16_to_INT4: *undefined
  test_castlike_FLOAT16_to_INT4: *undefined
  test_castlike_FLOAT16_to_INT4_expanded: *undefined
  test_cast_FLOAT16_to_UINT2: *undefined
  test_castlike_FLOAT16_to_UINT2: *undefined
  test_castlike_FLOAT16_to_UINT2_expanded: *undefined
  test_cast_FLOAT16_to_UINT4: *undefined
  test_castlike_FLOAT16_to_UINT4: *undefined
  test_castlike_FLOAT16_to_UINT4_expanded: *undefined

  test_image_decoder_decode_bmp_rgb: &codecs ImageDecoder is left out, as it needs image codecs.
  test_image_decoder_decode_jpeg2k_rgb: *codecs
  test_image_decoder_decode_jpeg_bgr: *codecs
  test_image_decoder_decode_jpeg_grayscale: *codecs
  test_image_decoder_decode_jpeg_rgb: *codecs
  test_image_decoder_decode_png_rgb: *codecs
  test_image_decoder_decode_pnm_rgb: *codecs
  test_image_decoder_decode_tiff_rgb: *codecs
  test_image_decoder_decode_webp_rgb: *codecs

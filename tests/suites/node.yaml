# ONNX's tests of single operators. scripts/test fetches the data.
root: ../../build/onnx-data
cases:
  - node
skip:
  test_bernoulli: &chance It has no seed, and now and then draws the ten expected bits by chance.
  test_bernoulli_double: *chance
  test_bernoulli_double_expanded: *chance
  test_bernoulli_expanded: *chance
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

  test_image_decoder_decode_bmp_rgb: &codecs ImageDecoder is left out, as it needs image codecs.
  test_image_decoder_decode_jpeg2k_rgb: *codecs
  test_image_decoder_decode_jpeg_bgr: *codecs
  test_image_decoder_decode_jpeg_grayscale: *codecs
  test_image_decoder_decode_jpeg_rgb: *codecs
  test_image_decoder_decode_png_rgb: *codecs
  test_image_decoder_decode_pnm_rgb: *codecs
  test_image_decoder_decode_tiff_rgb: *codecs
  test_image_decoder_decode_webp_rgb: *codecs

/* Resize's attributes and formulas. */
#include "ops/image/resize_geometry.h"

#include "engines/blend.h"
#include "engines/copy/copy.h"
#include "ops/shape/lists.h"

enum { CROP_INPUT = 1, SCALES_INPUT, SIZES_INPUT };

typedef enum AspectPolicy { ASPECT_STRETCH, ASPECT_NOT_LARGER, ASPECT_NOT_SMALLER } AspectPolicy;

static int64_t to_dimension(double size) { return (int64_t)fmin(size, 0x1p62); }

static Status apply_scales(const Call *call, const AxisList *listed, ResizeGeometry *geometry) {
    TRY(expect_length(call, SCALES_INPUT, "scales", listed->count));
    const float *scales = call->inputs[SCALES_INPUT]->data;
    for (int index = 0; index < listed->count; index++) {
        ResizeAxis *axis = &geometry->axes[listed->axes[index]];
        if (!(scales[index] > 0 && isfinite(scales[index]))) {
            return call_fail(call, "the scale %g is not a positive number", scales[index]);
        }
        /* 0.7f is a little under 0.7, and yet 10 elements must become 7. */
        double exact = (double)scales[index] * (double)axis->input;
        double rounded = exact < 0x1p24 ? (float)exact : exact;
        axis->exact_output = rounded == floor(rounded) ? rounded : exact;
        axis->output = to_dimension(axis->exact_output);
    }
    return ONNXRUN_OK;
}

static Status apply_sizes(const Call *call, const AxisList *listed, ResizeGeometry *geometry) {
    TRY(expect_length(call, SIZES_INPUT, "sizes", listed->count));
    int policy = 0;
    TRY(call_choice(call, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller", &policy));
    ResizeAxis leader = {0}; /* the axis whose scale all others take */
    for (int index = 0; index < listed->count; index++) {
        ResizeAxis *axis = &geometry->axes[listed->axes[index]];
        axis->output = tensor_index_at(call->inputs[SIZES_INPUT], index);
        axis->exact_output = (double)axis->output;
        if (axis->output < 0 || (axis->input == 0 && axis->output > 0)) {
            return call_fail(call, "axis %d of %s cannot be resized to %" PRId64,
                             listed->axes[index], shape_text(call->inputs[0]).text, axis->output);
        }
        bool smaller =
            axis->exact_output * (double)leader.input < leader.exact_output * (double)axis->input;
        if (axis->input > 0 && (leader.input == 0 || smaller == (policy == ASPECT_NOT_LARGER))) {
            leader = *axis;
        }
    }
    for (int index = 0; policy != ASPECT_STRETCH && leader.input > 0 && index < listed->count;
         index++) {
        ResizeAxis *axis = &geometry->axes[listed->axes[index]];
        axis->exact_output = (double)axis->input * leader.exact_output / (double)leader.input;
        axis->output = to_dimension(axis->exact_output + 0.5);
    }
    return ONNXRUN_OK;
}

static Status read_attributes(const Call *call, ResizeGeometry *geometry) {
    int mode = 0;
    int rounding = 0;
    int transform = 0;
    TRY(call_choice(call, "mode", "nearest|linear|cubic", &mode));
    TRY(call_choice(call, "nearest_mode", "round_prefer_floor|round_prefer_ceil|floor|ceil",
                    &rounding));
    TRY(call_choice(call, "coordinate_transformation_mode",
                    "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
                    "tf_crop_and_resize|tf_half_pixel_for_nn",
                    &transform));
    geometry->mode = mode;
    geometry->rounding = rounding;
    geometry->transform = transform;
    geometry->antialias = attribute_int(call->node, "antialias", 0) != 0;
    geometry->exclude_outside = attribute_int(call->node, "exclude_outside", 0) != 0;
    geometry->cubic_coefficient = attribute_float(call->node, "cubic_coeff_a", -0.75F);
    return ONNXRUN_OK;
}

/* The specification's text also scales the output by the crop, but ONNX's shape inference and every
 * implementation do not. */
Status resize_read(const Call *call, ResizeGeometry *geometry) {
    const Tensor *input = call->inputs[0];
    TRY(read_attributes(call, geometry));
    AxisList listed;
    TRY(read_axes_attribute(call, "axes", input->rank, &listed));
    for (int axis = 0; axis < input->rank; axis++) {
        int64_t size = input->shape[axis];
        geometry->axes[axis] = (ResizeAxis){size, size, (double)size, 0, 1};
    }
    if (call_is_given(call, SCALES_INPUT) == call_is_given(call, SIZES_INPUT)) {
        return call_fail(call, "exactly one of 'scales' and 'sizes' must be given");
    }
    TRY(call_is_given(call, SCALES_INPUT) ? apply_scales(call, &listed, geometry)
                                          : apply_sizes(call, &listed, geometry));
    call->outputs[0]->rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) {
        call->outputs[0]->shape[axis] = geometry->axes[axis].output;
    }
    return ONNXRUN_OK;
}

Status resize_read_crop(const Call *call, ResizeGeometry *geometry) {
    if (!call_is_given(call, CROP_INPUT)) {
        return ONNXRUN_OK;
    }
    AxisList listed;
    TRY(read_axes_attribute(call, "axes", call->inputs[0]->rank, &listed));
    TRY(expect_length(call, CROP_INPUT, "roi", 2 * listed.count));
    for (int index = 0; index < listed.count; index++) {
        ResizeAxis *axis = &geometry->axes[listed.axes[index]];
        axis->crop_begin = call_number_at(call, call->inputs[CROP_INPUT], index);
        axis->crop_end = call_number_at(call, call->inputs[CROP_INPUT], listed.count + index);
        if (!isfinite(axis->crop_begin) || !isfinite(axis->crop_end)) {
            return call_fail(call, "'roi' is not finite");
        }
    }
    return ONNXRUN_OK;
}

bool resize_axis_unchanged(const ResizeGeometry *geometry, int axis) {
    const ResizeAxis *along = &geometry->axes[axis];
    return along->exact_output == (double)along->input && along->crop_begin == 0 &&
           along->crop_end == 1;
}

/* Multiplying before dividing keeps whole and half coordinates exact, where rounding is decided. */
static double coordinate(const ResizeGeometry *geometry, const ResizeAxis *axis, int64_t output) {
    double x = (double)output;
    double size = (double)axis->input;
    double resized = axis->exact_output;
    double last = (double)axis->output - 1; /* corners are those of the real output */
    double centre = (x + 0.5) * size / resized;
    switch (geometry->transform) {
    case RESIZE_HALF_PIXEL_SYMMETRIC:
        return size / 2 * (1 - (double)axis->output / resized) + centre - 0.5;
    case RESIZE_PYTORCH_HALF_PIXEL:
        return axis->output > 1 ? centre - 0.5 : 0;
    case RESIZE_ALIGN_CORNERS:
        return axis->output > 1 ? x * (size - 1) / last : 0;
    case RESIZE_ASYMMETRIC:
        return x * size / resized;
    case RESIZE_CROP: {
        double extent = (axis->crop_end - axis->crop_begin) * (size - 1);
        return axis->crop_begin * (size - 1) + (axis->output > 1 ? x * extent / last : extent / 2);
    }
    case RESIZE_HALF_PIXEL_FOR_NEAREST:
        return centre;
    default:
        return centre - 0.5;
    }
}

bool resize_is_outside(const ResizeGeometry *geometry, int axis, int64_t output) {
    const ResizeAxis *along = &geometry->axes[axis];
    double x = coordinate(geometry, along, output);
    return !(x >= 0 && x <= (double)along->input - 1);
}

/* Only a crop can lead further out, and those outputs are replaced. */
static double bounded_coordinate(const ResizeGeometry *geometry, const ResizeAxis *axis,
                                 int64_t output) {
    double x = coordinate(geometry, axis, output);
    double limit = 2 * (double)axis->input;
    return x > -limit ? (x < limit ? x : limit) : -limit;
}

int64_t resize_nearest_source(const ResizeGeometry *geometry, int axis, int64_t output) {
    const ResizeAxis *along = &geometry->axes[axis];
    double x = bounded_coordinate(geometry, along, output);
    if (along->exact_output != (double)along->output) {
        /* The scale was rounded to float32: 3 / 0.6f is meant to be 5, not 4.9999998. */
        double half = (double)floor_to_integer(2 * x + 0.5) / 2;
        x = fabs(x - half) <= fmin((fabs(x) + 0.5) * 0x1p-24, 0x1p-10) ? half : x;
    }
    int64_t below = floor_to_integer(x);
    double fraction = x - (double)below;
    bool up[] = {[ROUND_HALF_DOWN] = (fraction > 0.5),
                 [ROUND_HALF_UP] = (fraction >= 0.5),
                 [ROUND_DOWN] = false,
                 [ROUND_UP] = (fraction > 0)};
    return clamp(below + up[geometry->rounding], 0, along->input - 1);
}

/* Keys' cubic convolution filter, at a distance x. */
static double cubic_weight(double x, double a) {
    if (x <= 1) {
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    }
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/* How much wider antialiasing makes the filter. */
static double filter_stretch(const ResizeGeometry *geometry, const ResizeAxis *axis) {
    return geometry->antialias ? fmax((double)axis->input / axis->exact_output, 1) : 1;
}

int64_t resize_tap_count(const ResizeGeometry *geometry, int axis) {
    double radius = geometry->mode == RESIZE_CUBIC ? 2 : 1;
    return 2 * (int64_t)ceil(radius * filter_stretch(geometry, &geometry->axes[axis]));
}

void resize_taps(const ResizeGeometry *geometry, int axis, int64_t output, BlendTap *taps) {
    const ResizeAxis *along = &geometry->axes[axis];
    int64_t count = resize_tap_count(geometry, axis);
    double stretch = filter_stretch(geometry, along);
    double x = bounded_coordinate(geometry, along, output);
    int64_t first = floor_to_integer(x) - count / 2 + 1;
    double total = 0;
    for (int64_t tap = 0; tap < count; tap++) {
        double distance = fabs((double)(first + tap) - x) / stretch;
        double weight = geometry->mode == RESIZE_CUBIC
                            ? cubic_weight(distance, geometry->cubic_coefficient)
                            : (distance < 1 ? 1 - distance : 0);
        taps[tap].offset = clamp(first + tap, 0, along->input - 1);
        taps[tap].weight =
            geometry->exclude_outside && taps[tap].offset != first + tap ? 0 : weight;
        total += taps[tap].weight;
    }
    for (int64_t tap = 0; total != 1 && total != 0 && tap < count; tap++) {
        taps[tap].weight /= total;
    }
}

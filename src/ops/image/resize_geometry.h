/* What a Resize means: its output shape, and where in the input each output comes from. */
#pragma once

#include "kernels/sampling/blend.h"
#include "runtime/call.h"

/* Each is in the order of its attribute's words. */
typedef enum ResizeMode { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC } ResizeMode;
typedef enum ResizeRounding { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } ResizeRounding;
typedef enum ResizeTransform {
    RESIZE_HALF_PIXEL,
    RESIZE_HALF_PIXEL_SYMMETRIC,
    RESIZE_PYTORCH_HALF_PIXEL,
    RESIZE_ALIGN_CORNERS,
    RESIZE_ASYMMETRIC,
    RESIZE_CROP,
    RESIZE_HALF_PIXEL_FOR_NEAREST, /* only in opset 11 */
} ResizeTransform;

typedef struct ResizeAxis {
    int64_t input, output;
    double exact_output; /* input * scale, which may have a fraction */
    double crop_begin, crop_end;
} ResizeAxis;

typedef struct ResizeGeometry {
    ResizeMode mode;
    ResizeRounding rounding;
    ResizeTransform transform;
    bool antialias, exclude_outside;
    double cubic_coefficient;
    ResizeAxis axes[MAX_RANK];
} ResizeGeometry;

/* Validates the call, and gives output 0 its shape. The crop is left out: see resize_read_crop. */
Status resize_read(const Call *call, ResizeGeometry *geometry);

/* The region of interest changes no shape, so it is read on each run. */
Status resize_read_crop(const Call *call, ResizeGeometry *geometry);

bool resize_axis_unchanged(const ResizeGeometry *geometry, int axis);

/* Whether an output lies outside the input, and so takes the extrapolation value. */
bool resize_is_outside(const ResizeGeometry *geometry, int axis, int64_t output);

int64_t resize_nearest_source(const ResizeGeometry *geometry, int axis, int64_t output);

/* For the other modes. The taps' offsets are positions along the axis. */
int64_t resize_tap_count(const ResizeGeometry *geometry, int axis);
void resize_taps(const ResizeGeometry *geometry, int axis, int64_t output, BlendTap *taps);

/* Of a Resize, after `infer`. */
const ResizeGeometry *resize_geometry(const Call *call);

/* For passes, after `infer`: whether the call is a Resize in which output o is input o / factor
 * along every axis. If so, sets one factor for each axis. */
bool resize_repeats(const Call *call, int64_t *factors);

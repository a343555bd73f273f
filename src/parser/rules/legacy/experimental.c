/* Experimental operators that ONNX has since dropped, and that older published models still hold.
 */
#include "parser/lower/rewrite.h"

static void lower_affine(Rewrite *rewrite) {
    float alpha = rewrite_take_float(rewrite, "alpha", 1);
    float beta = rewrite_take_float(rewrite, "beta", 0);
    rewrite_expect(rewrite, 1, 1, 1);
    Value *scaled = rewrite_with_number(rewrite, "Mul", rewrite_input(rewrite, 0), alpha);
    rewrite_result(rewrite, 0, rewrite_with_number(rewrite, "Add", scaled, beta));
}

static void lower_scale(Rewrite *rewrite) {
    float scale = rewrite_take_float(rewrite, "scale", 1);
    rewrite_expect(rewrite, 1, 1, 1);
    rewrite_result(rewrite, 0,
                   rewrite_with_number(rewrite, "Mul", rewrite_input(rewrite, 0), scale));
}

static void lower_image_scaler(Rewrite *rewrite) {
    float scale = rewrite_take_float(rewrite, "scale", 1);
    Attribute biases = rewrite_take(rewrite, "bias", ATTRIBUTE_FLOATS);
    rewrite_expect(rewrite, 1, 1, 1);
    Value *image = rewrite_with_number(rewrite, "Mul", rewrite_input(rewrite, 0), scale);
    if (biases.count) {
        Value *bias = EMIT(rewrite, "CastLike", rewrite_floats(rewrite, biases), image);
        bias = EMIT(rewrite, "Reshape", bias, INTS(rewrite, -1, 1, 1));
        image = EMIT(rewrite, "Add", image, bias);
    }
    rewrite_result(rewrite, 0, image);
}

/* A height and a width in `scale` take the place of the bottom and right borders. */
static void lower_crop(Rewrite *rewrite) {
    enum { LEFT, TOP, RIGHT, BOTTOM, SIDES };
    Attribute border = rewrite_take(rewrite, "border", ATTRIBUTE_INTS);
    Attribute size = rewrite_take(rewrite, "scale", ATTRIBUTE_INTS);
    if (border.count != SIDES || (size.count != 0 && size.count != 2)) {
        rewrite_fail(rewrite, "'border' needs four entries, and 'scale' none or two");
        return;
    }
    rewrite_expect(rewrite, 1, 1, 1);
    Value *image = rewrite_input(rewrite, 0);
    Value *starts = INTS(rewrite, border.ints[TOP], border.ints[LEFT]);
    Value *ends = NULL;
    if (size.count) {
        ends = EMIT(rewrite, "Add", starts, INTS(rewrite, size.ints[0], size.ints[1]));
    } else {
        ends = rewrite_dimensions(rewrite, image, 2, 4);
        ends = EMIT(rewrite, "Sub", ends, INTS(rewrite, border.ints[BOTTOM], border.ints[RIGHT]));
    }
    rewrite_result(rewrite, 0, EMIT(rewrite, "Slice", image, starts, ends, INTS(rewrite, 2, 3)));
}

static void lower_dynamic_slice(Rewrite *rewrite) { rewrite->node->type = "Slice"; }

const Rule experimental_rules[] = {
    {"Affine", 1, NEWEST, lower_affine, .only_form = true},
    {"Crop", 1, NEWEST, lower_crop, .only_form = true},
    {"DynamicSlice", 1, NEWEST, lower_dynamic_slice, .only_form = true},
    {"ImageScaler", 1, NEWEST, lower_image_scaler, .only_form = true},
    {"Scale", 1, NEWEST, lower_scale, .only_form = true},
    {0},
};

/* ONNX Runtime's rotary embeddings, as ONNX's. */
#include "parser/rules/microsoft/attention.h"

enum { INPUT, POSITIONS, COSINES, SINES };

Value *emit_rotation(Rewrite *rewrite, Value *const *inputs, int64_t heads, int64_t features,
                     int64_t interleaved) {
    Value *result = rewrite_emit(rewrite, "RotaryEmbedding", 4, inputs);
    rewrite_set_int(rewrite, "num_heads", heads);
    rewrite_set_int(rewrite, "rotary_embedding_dim", features);
    rewrite_set_int(rewrite, "interleaved", interleaved);
    rewrite_set_int(rewrite, "sized_by_cache", 1);
    return result;
}

static void finish_rotation(Rewrite *rewrite, Value *cosines, Value *sines, Value *positions) {
    int64_t heads = rewrite_take_int(rewrite, "num_heads", 0);
    int64_t features = rewrite_take_int(rewrite, "rotary_embedding_dim", 0);
    int64_t interleaved = rewrite_take_int(rewrite, "interleaved", 0);
    /* It only lets a sequence be longer than the tables, which we allow anyway. */
    rewrite_take_int(rewrite, "is_packed_batching", 0);
    rewrite_expect(rewrite, 4, 4, 1);
    Value *inputs[] = {rewrite_input(rewrite, INPUT), cosines, sines, positions};
    rewrite_result(rewrite, 0, emit_rotation(rewrite, inputs, heads, features, interleaved));
}

static void lower_rotary_embedding(Rewrite *rewrite) {
    rewrite_take_float(rewrite, "scale", 1); /* ONNX Runtime does not use it either */
    finish_rotation(rewrite, rewrite_input(rewrite, COSINES), rewrite_input(rewrite, SINES),
                    rewrite_input(rewrite, POSITIONS));
}

/* A token has three positions: in time, height and width. This tells which of them turns each pair
 * of features. */
static Value *take_streams(Rewrite *rewrite) {
    enum { STREAMS = 3, MAX_SECTION = 1 << 16 };
    Attribute sections = rewrite_take(rewrite, "mrope_section", ATTRIBUTE_INTS);
    int64_t layout = rewrite_take_int(rewrite, "mrope_layout", 0);
    bool is_valid = sections.count == STREAMS && (layout == 0 || layout == 1);
    for (int stream = 0; is_valid && stream < STREAMS; stream++) {
        is_valid = sections.ints[stream] >= 0 && sections.ints[stream] <= MAX_SECTION;
    }
    if (!is_valid) {
        rewrite_fail(rewrite,
                     "'mrope_section' must hold three sizes, and 'mrope_layout' be 0 or 1");
        return NULL;
    }
    const int64_t *sizes = sections.ints;
    int64_t pairs = sizes[0] + sizes[1] + sizes[2];
    int64_t *streams = rewrite_allocate(rewrite, pairs + 1, sizeof *streams);
    for (int64_t pair = 0; streams && pair < pairs; pair++) {
        int64_t in_turn = pair / STREAMS < sizes[pair % STREAMS] ? pair % STREAMS : 0;
        streams[pair] = layout == 1 ? in_turn : (pair >= sizes[0]) + (pair >= sizes[0] + sizes[1]);
    }
    return rewrite_constant(rewrite, ONNXRUN_INT64, 1, pairs, streams);
}

static void lower_multimodal_rotation(Rewrite *rewrite) {
    static const int64_t pairs_last[] = {1, 2, 0};
    float scale = rewrite_take_float(rewrite, "scale", 1);
    Value *streams = take_streams(rewrite);
    Value *positions = EMIT(rewrite, "Gather", rewrite_input(rewrite, POSITIONS), streams);
    positions = EMIT(rewrite, "Transpose", positions);
    rewrite_set_ints(rewrite, "perm", COUNT_OF(pairs_last), pairs_last);
    Value *shape = EMIT(rewrite, "Shape", positions);
    positions = rewrite_rows(rewrite, positions, ONNXRUN_INT64);
    Value *angles[2];
    for (int side = 0; side < 2; side++) {
        Value *rows =
            EMIT(rewrite, "GatherElements", rewrite_input(rewrite, COSINES + side), positions);
        rows = scale == 1 ? rows : rewrite_with_number(rewrite, "Mul", rows, scale);
        angles[side] = EMIT(rewrite, "Reshape", rows, shape);
        rewrite_set_int(rewrite, "allowzero", 1);
    }
    finish_rotation(rewrite, angles[0], angles[1], NULL);
}

const Rule microsoft_rotary_rules[] = {
    MICROSOFT_RULE("RotaryEmbedding", lower_rotary_embedding),
    MICROSOFT_RULE("MRotaryEmbedding", lower_multimodal_rotation),
    {0},
};

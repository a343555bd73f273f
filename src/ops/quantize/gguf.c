/* DequantizePacked: the block formats of GGUF files. Nearly all of them mean
 *
 *     element = (d * scale) * code + (m * offset)
 *
 * with d and m in float16 for the whole block, and a small scale and offset for each run of 16 or
 * 32 elements. They differ in where the bits lie. The formats that look codes up in large codebooks
 * (IQ1, IQ2 and IQ3) are not supported. */
#include <math.h>
#include <string.h>

#include "engines/copy/copy.h"

enum { MAX_BLOCK = 256, ABSENT = -1 };

/* Some bits of each item. `width` bytes give their lowest bits to as many items, then their next
 * bits to the next items, and so on; then the following bytes do the same. */
typedef struct BitField {
    uint8_t start, bits, width;
} BitField;

typedef struct Factors {
    float scale, offset;
} Factors;

typedef struct Format {
    const char *name;
    int16_t elements, bytes;
    int16_t d_at, m_at;  /* in bytes, or ABSENT */
    BitField low, high;  /* of the codes */
    int16_t zero_point;  /* subtracted from the codes */
    const int8_t *table; /* or NULL: what the codes stand for */
    /* Of the run that holds element `index`. NULL if both are 1. */
    Factors (*factors)(const uint8_t *block, int index);
} Format;

static int read_field(const uint8_t *block, BitField field, int item) {
    if (field.bits == 0) {
        return 0;
    }
    int per_byte = 8 / field.bits;
    int plane = item / field.width;
    uint8_t byte = block[field.start + plane / per_byte * field.width + item % field.width];
    return byte >> (plane % per_byte * field.bits) & ((1 << field.bits) - 1);
}

static int read_split(const uint8_t *block, BitField low, BitField high, int item) {
    return read_field(block, low, item) | read_field(block, high, item) << low.bits;
}

static Factors scale_only(int scale) { return (Factors){(float)scale}; }

static Factors factors_q2_k(const uint8_t *block, int index) {
    int both = block[index / 16];
    return (Factors){(float)(both & 15), -(float)(both >> 4)};
}

static Factors factors_q3_k(const uint8_t *block, int index) {
    return scale_only(read_split(block, (BitField){96, 4, 8}, (BitField){104, 2, 4}, index / 16) -
                      32);
}

/* Sixteen numbers of 6 bits. The last runs keep their top bits above those of the first. */
static Factors factors_q4_k(const uint8_t *block, int index) {
    const uint8_t *bytes = block + 4 + index / 32 % 4;
    bool is_first = index < MAX_BLOCK / 2;
    int scale = is_first ? bytes[0] & 63 : (bytes[8] & 15) | bytes[0] >> 6 << 4;
    int offset = is_first ? bytes[4] & 63 : bytes[8] >> 4 | bytes[4] >> 6 << 4;
    return (Factors){(float)scale, -(float)offset};
}

static Factors factors_q6_k(const uint8_t *block, int index) {
    return scale_only((int8_t)block[192 + index / 16]);
}

static Factors factors_q8_k(const uint8_t *block, int index) {
    (void)index;
    Factors factors = {0};
    memcpy(&factors.scale, block, sizeof factors.scale);
    return factors;
}

static Factors factors_iq4_xs(const uint8_t *block, int index) {
    return scale_only(read_split(block, (BitField){4, 4, 1}, (BitField){2, 2, 1}, index / 32) - 32);
}

/* The float4 formats halve their scales, as the table doubles the codes to make them whole. */
static Factors factors_mxfp4(const uint8_t *block, int index) {
    (void)index;
    return (Factors){ldexpf(0.5F, block[0] - 127)};
}

/* An unsigned float8 with three bits of mantissa, whose NaN counts as 0. */
static Factors factors_nvfp4(const uint8_t *block, int index) {
    int code = block[index / 16] == 127 ? 0 : block[index / 16] & 127;
    int exponent = code >> 3;
    return (Factors){
        ldexpf((float)((exponent ? 8 : 0) + (code & 7)), (exponent ? exponent : 1) - 11)};
}

/* TQ1_0 holds five ternary digits in a byte, as a fraction of 256. Its bytes come in three sets. */
static int read_ternary(const uint8_t *block, int index) {
    static const uint8_t powers_of_three[] = {1, 3, 9, 27, 81};
    int start = index < 160 ? 0 : index < 240 ? 32 : 48;
    int width = index < 160 ? 32 : index < 240 ? 16 : 4;
    index -= 5 * start;
    return (uint8_t)(block[start + index % width] * powers_of_three[index / width]) * 3 >> 8;
}

static const int8_t signs[] = {-1, 1};
static const int8_t doubled_float4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
static const int8_t nonlinear[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};

/* Codes of 8 bits are signed, and those of no bits ternary. */
static const Format formats[] = {
    {"gguf:q1_0", 128, 18, 0, ABSENT, {2, 1, 1}, .table = signs},
    {"gguf:q2_0", 64, 18, 0, ABSENT, {2, 2, 1}, .zero_point = 1},
    {"gguf:q4_0", 32, 18, 0, ABSENT, {2, 4, 16}, .zero_point = 8},
    {"gguf:q4_1", 32, 20, 0, 2, {4, 4, 16}},
    {"gguf:q5_0", 32, 22, 0, ABSENT, {6, 4, 16}, {2, 1, 1}, .zero_point = 16},
    {"gguf:q5_1", 32, 24, 0, 2, {8, 4, 16}, {4, 1, 1}},
    {"gguf:q8_0", 32, 34, 0, ABSENT, {2, 8, 1}},
    {"gguf:q8_1", 32, 36, 0, ABSENT, {4, 8, 1}},
    {"gguf:q2_k", 256, 84, 80, 82, {16, 2, 32}, .factors = factors_q2_k},
    {"gguf:q3_k", 256, 110, 108, ABSENT, {32, 2, 32}, {0, 1, 32}, 4, .factors = factors_q3_k},
    {"gguf:q4_k", 256, 144, 0, 2, {16, 4, 32}, .factors = factors_q4_k},
    {"gguf:q5_k", 256, 176, 0, 2, {48, 4, 32}, {16, 1, 32}, .factors = factors_q4_k},
    {"gguf:q6_k", 256, 210, 208, ABSENT, {0, 4, 64}, {128, 2, 32}, 32, .factors = factors_q6_k},
    {"gguf:q8_k", 256, 292, ABSENT, ABSENT, {4, 8, 1}, .factors = factors_q8_k},
    {"gguf:iq4_nl", 32, 18, 0, ABSENT, {2, 4, 16}, .table = nonlinear},
    {"gguf:iq4_xs", 256, 136, 0, ABSENT, {8, 4, 16}, .table = nonlinear, factors_iq4_xs},
    {"gguf:tq1_0", 256, 54, 52, ABSENT, .zero_point = 1},
    {"gguf:tq2_0", 256, 66, 64, ABSENT, {0, 2, 32}, .zero_point = 1},
    {"gguf:mxfp4", 32, 17, ABSENT, ABSENT, {1, 4, 16}, .table = doubled_float4, factors_mxfp4},
    {"gguf:nvfp4", 64, 36, ABSENT, ABSENT, {4, 4, 8}, .table = doubled_float4, factors_nvfp4},
};

static int read_code(const Format *format, const uint8_t *block, int index) {
    int code = format->low.bits ? read_split(block, format->low, format->high, index)
                                : read_ternary(block, index);
    code = format->low.bits == 8 ? (int8_t)code : code;
    return format->table ? format->table[code] : code - format->zero_point;
}

static float read_half(const Kernels *kernels, const uint8_t *block, int at) {
    float value = 1;
    if (at != ABSENT) {
        uint16_t bits = block[at] | block[at + 1] << 8;
        convert_elements(kernels, &value, ONNXRUN_FLOAT32, &bits, ONNXRUN_FLOAT16, 1);
    }
    return value;
}

static void decode_block(const Kernels *kernels, const Format *format, const uint8_t *block,
                         float *elements) {
    enum { RUN = 16 };
    float d = read_half(kernels, block, format->d_at);
    float m = read_half(kernels, block, format->m_at);
    for (int first = 0; first < format->elements; first += RUN) {
        Factors factors = format->factors ? format->factors(block, first) : (Factors){1, 1};
        for (int index = first; index < first + RUN; index++) {
            float product = d * factors.scale * (float)read_code(format, block, index);
            elements[index] = format->m_at == ABSENT ? product : product + m * factors.offset;
        }
    }
}

static Status find_format(const Call *call, const Format **format) {
    const char *name = attribute_text(call->node, "format", "");
    for (*format = formats; *format < formats + COUNT_OF(formats); ++*format) {
        if (strcmp((*format)->name, name) == 0) {
            return ONNXRUN_OK;
        }
    }
    return call_unsupported(call, "the format '%.100s' is not supported", name);
}

static Status infer(Call *call) {
    TRY(find_format(call, call->state));
    const Format *format = *(const Format **)call->state;
    Tensor *output = call->outputs[0];
    Attribute shape = attribute_get(call->node, "shape", ATTRIBUTE_INTS);
    TRY(call_check_rank(call, shape.count));
    TRY(call_type_attribute(call, "output_dtype", ONNXRUN_FLOAT32, TYPES_FLOAT, &output->type));
    tensor_set_shape(output, (int)shape.count, shape.ints);
    TRY(tensor_check_shape(output, call->runtime->error));
    if (output->rank == 0 || output->shape[output->rank - 1] % format->elements) {
        return call_fail(call, "shape %s does not end in whole blocks of %d",
                         shape_text(output).text, format->elements);
    }
    return call_expect_shape(call, 0, 1,
                             (int64_t[]){tensor_count(output) / format->elements * format->bytes});
}

static void decode_blocks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const Kernels *kernels = call->runtime->kernels;
    const Format *format = *(const Format **)call->state;
    const Tensor *output = call->outputs[0];
    for (int64_t block = begin; block < end; block++) {
        float elements[MAX_BLOCK];
        decode_block(kernels, format, tensor_at(call->inputs[0], block * format->bytes), elements);
        convert_elements(kernels, tensor_at(output, block * format->elements), output->type,
                         elements, ONNXRUN_FLOAT32, format->elements);
    }
}

static Status run(Call *call) {
    const Format *format = *(const Format **)call->state;
    call_parallel(call, tensor_count(call->outputs[0]) / format->elements,
                  parallel_grain(16 * format->elements), decode_blocks, call);
    return ONNXRUN_OK;
}

static DataType element_type(const Node *node, int output) {
    (void)output;
    return attribute_type(node, "output_dtype", ONNXRUN_FLOAT32);
}

const Operator gguf_operators[] = {
    {.name = "DequantizePacked",
     .since = 29,
     .signature = "T->U",
     .types = {TYPE_BIT(UINT8), TYPES_FLOAT},
     .attributes = "format:string! output_dtype:int shape:ints!",
     .state_size = sizeof(const Format *),
     .output_type = element_type,
     .infer = infer,
     .run = run},
    {0},
};

/* Pack and Unpack: small codes to a stream of bits along an axis, and back. A group of codes is one
 * number, whose digits they are. Digits and bits both go from the least significant up. */
#include <string.h>

#include "runtime/call.h"

enum { PACK, UNPACK };

typedef struct Grouping {
    int axis;
    int64_t radix, group_size, group_bits;
    int64_t code_count, word_count; /* along the axis */
    int64_t inner;                  /* the stride of that axis */
    int word_bytes;
} Grouping;

static Status read_grouping(const Call *call, Grouping *grouping) {
    const Node *node = call->node;
    TRY(call_axis(call, attribute_int(node, "axis", -1), call->inputs[0]->rank, &grouping->axis));
    bool has_bits = attribute_find(node, "bits");
    if (has_bits == !!attribute_find(node, "radix") ||
        has_bits == !!attribute_find(node, "group_size")) {
        return call_fail(call, "either bits, or both radix and group_size, must be given");
    }
    int64_t radix = attribute_int(node, "radix", 1 << clamp(attribute_int(node, "bits", 0), 0, 9));
    int64_t size = attribute_int(node, "group_size", 1);
    int64_t range = 1;
    bool fits = radix >= 2 && radix <= 256 && size >= 1;
    for (int64_t digit = 0; fits && digit < size; digit++) {
        fits = !__builtin_mul_overflow(range, radix, &range);
    }
    if (!fits) {
        return call_fail(call, "codes must have 1 to 8 bits or a radix of 2 to 256, and a group of "
                               "one or more must fit in 63 bits");
    }
    grouping->radix = radix;
    grouping->group_size = size;
    grouping->group_bits = 64 - __builtin_clzll(range - 1);
    grouping->inner =
        tensor_count_between(call->inputs[0], grouping->axis + 1, call->inputs[0]->rank);
    return ONNXRUN_OK;
}

static void count_words(Grouping *grouping, int64_t code_count, DataType type) {
    grouping->code_count = code_count;
    grouping->word_bytes = (int)type_size(type);
    int64_t bits = divide_up(code_count, grouping->group_size) * grouping->group_bits;
    grouping->word_count = divide_up(bits, 8 * grouping->word_bytes);
}

static Status infer_pack(Call *call) {
    Grouping *grouping = call->state;
    Tensor *output = call->outputs[0];
    TRY(read_grouping(call, grouping));
    TRY(call_type_attribute(call, "output_type", ONNXRUN_UINT8, call->op->types[1], &output->type));
    tensor_copy_shape(output, call->inputs[0]);
    count_words(grouping, output->shape[grouping->axis], output->type);
    output->shape[grouping->axis] = grouping->word_count;
    return ONNXRUN_OK;
}

static Status infer_unpack(Call *call) {
    Grouping *grouping = call->state;
    const Tensor *input = call->inputs[0];
    Tensor *output = call->outputs[0];
    TRY(read_grouping(call, grouping));
    TRY(call_expect_scalar(call, 1));
    tensor_copy_shape(output, input);
    output->shape[grouping->axis] = tensor_index_at(call->inputs[1], 0);
    TRY(tensor_check_shape(output, call->runtime->error));
    count_words(grouping, output->shape[grouping->axis], input->type);
    if (grouping->word_count != input->shape[grouping->axis]) {
        return call_fail(
            call, "%" PRId64 " codes take %" PRId64 " words, which axis %d of %s does not have",
            grouping->code_count, grouping->word_count, grouping->axis, shape_text(input).text);
    }
    return ONNXRUN_OK;
}

/* Moves `width` bits between a number and the words from bit `start` on, which are zero if they are
 * written. Words are little-endian, so the stream is one of bytes. */
static uint64_t move_bits(const Grouping *grouping, uint8_t *words, int64_t start, uint64_t number,
                          bool writes) {
    int size = grouping->word_bytes;
    for (int64_t done = 0; done < grouping->group_bits;) {
        int64_t byte = (start + done) / 8;
        int shift = (int)((start + done) % 8);
        int width = (int)minimum(8 - shift, grouping->group_bits - done);
        uint8_t *place = words + byte / size * grouping->inner * size + byte % size;
        unsigned mask = (1U << width) - 1;
        if (writes) {
            *place |= (number >> done & mask) << shift;
        } else {
            number |= (uint64_t)(*place >> shift & mask) << done;
        }
        done += width;
    }
    return number;
}

static void convert_row(const Grouping *grouping, uint8_t *codes, uint8_t *words, bool packs) {
    int64_t bit = 0;
    for (int64_t first = 0; first < grouping->code_count; first += grouping->group_size) {
        int64_t end = minimum(first + grouping->group_size, grouping->code_count);
        uint64_t number = 0;
        for (int64_t code = end - 1; packs && code >= first; code--) {
            number = number * grouping->radix + codes[code * grouping->inner];
        }
        number = move_bits(grouping, words, bit, number, packs);
        for (int64_t code = first; !packs && code < end; code++) {
            codes[code * grouping->inner] = number % grouping->radix;
            number /= grouping->radix;
        }
        bit += grouping->group_bits;
    }
}

/* The usual case, for weights and caches: adjacent codes of 1, 2, 4 or 8 bits. */
static bool fills_bytes(const Grouping *grouping) {
    return grouping->inner == 1 && grouping->group_size == 1 && 8 % grouping->group_bits == 0 &&
           grouping->radix == 1 << grouping->group_bits;
}

static void pack_bytes(const Grouping *grouping, const uint8_t *codes, uint8_t *bytes) {
    const int bits = (int)grouping->group_bits;
    const unsigned mask = (1U << bits) - 1;
    for (int64_t code = 0, bit = 0, count = grouping->code_count; code < count;
         code++, bit += bits) {
        bytes[bit >> 3] |= (codes[code] & mask) << (bit & 7);
    }
}

static void convert_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const Call *call = context;
    const Grouping *grouping = call->state;
    bool packs = call->op->variant == PACK;
    const Tensor *codes = packs ? call->inputs[0] : call->outputs[0];
    const Tensor *words = packs ? call->outputs[0] : call->inputs[0];
    for (int64_t row = begin; row < end; row++) {
        int64_t column = row % grouping->inner;
        uint8_t *own_codes = tensor_at(codes, (row - column) * grouping->code_count + column);
        uint8_t *own_words = tensor_at(words, (row - column) * grouping->word_count + column);
        if (packs && fills_bytes(grouping)) {
            pack_bytes(grouping, own_codes, own_words);
        } else {
            convert_row(grouping, own_codes, own_words, packs);
        }
    }
}

static Status run(Call *call) {
    const Grouping *grouping = call->state;
    const Tensor *output = call->outputs[0];
    memset(output->data, 0, tensor_bytes(output));
    int64_t rows = tensor_count(output) / output->shape[grouping->axis];
    call_parallel(call, rows, parallel_grain(16 * grouping->code_count), convert_rows, call);
    return ONNXRUN_OK;
}

static DataType word_type(const Node *node, int output) {
    (void)output;
    return attribute_type(node, "output_type", ONNXRUN_UINT8);
}

enum { WORD_TYPES = TYPE_BIT(UINT8) | TYPE_BIT(UINT32) };

const Operator pack_operators[] = {
    {.name = "Pack",
     .since = 29,
     .signature = "T->U",
     .types = {TYPE_BIT(UINT8), WORD_TYPES},
     .attributes = "axis:int bits:int group_size:int output_type:int radix:int",
     .variant = PACK,
     .state_size = sizeof(Grouping),
     .output_type = word_type,
     .infer = infer_pack,
     .run = run},
    {.name = "Unpack",
     .since = 29,
     .signature = "T,L->U",
     .types = {WORD_TYPES, TYPE_BIT(UINT8)},
     .attributes = "axis:int bits:int group_size:int radix:int",
     .shape_inputs = 1 << 1,
     .variant = UNPACK,
     .state_size = sizeof(Grouping),
     .infer = infer_unpack,
     .run = run},
    {0},
};

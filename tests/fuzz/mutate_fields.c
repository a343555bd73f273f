/* Random choices, and mutations that follow protobuf-c's descriptors. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "mutate.h"

size_t pick(Mutator *mutator, size_t count) {
    mutator->random = mutator->random * 6364136223846793005U + 1442695040888963407U;
    return (mutator->random >> 33) % count;
}

int64_t pick_int(Mutator *mutator) {
    static const int exponents[] = {4, 5, 6, 7, 8, 10, 16, 20, 24, 30, 31, 32, 40, 46, 62};
    static const int64_t ends[] = {INT64_MIN, INT64_MIN + 1, INT64_MAX - 1, INT64_MAX};
    size_t kind = pick(mutator, 16);
    if (kind < 11) {
        return (int64_t)pick(mutator, 12) - 3;
    }
    int64_t power = ((int64_t)1 << PICK(mutator, exponents)) + (int64_t)pick(mutator, 3) - 1;
    return kind < 14 ? power : kind == 14 ? -power : PICK(mutator, ends);
}

float pick_float(Mutator *mutator) {
    static const float odd[] = {0,     0.5F,    0.01F,   1.5F,     1e-9F, FLT_TRUE_MIN,
                                1e19F, FLT_MAX, 0.9999F, INFINITY, NAN};
    float number = pick(mutator, 3) ? PICK(mutator, odd) : (float)pick_int(mutator);
    return pick(mutator, 4) ? number : -number;
}

void *longer_list(Mutator *mutator, const void *items, size_t count, size_t item_size) {
    void *longer = region_allocate(&mutator->region, count + 1, item_size);
    return count ? memcpy(longer, items, count * item_size) : longer;
}

/* The values that a message has in one field. */
typedef struct Items {
    char *start;
    size_t count, item_size;
} Items;

static size_t item_size_of(ProtobufCType type) {
    if (type == PROTOBUF_C_TYPE_BYTES) {
        return sizeof(ProtobufCBinaryData);
    }
    bool narrow = type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_ENUM ||
                  type == PROTOBUF_C_TYPE_FLOAT;
    return narrow ? sizeof(int32_t) : sizeof(int64_t);
}

static Items items_of(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    char *member = (char *)message + field->offset;
    const void *quantifier = (char *)message + field->quantifier_offset;
    Items items = {member, 0, item_size_of(field->type)};
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        items.start = *(char **)member;
        items.count = *(const size_t *)quantifier;
    } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        items.count = *(const uint32_t *)quantifier == field->id;
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE || field->type == PROTOBUF_C_TYPE_STRING) {
        items.count = *(void **)member != NULL;
    } else {
        items.count = *(const protobuf_c_boolean *)quantifier != 0;
    }
    return items;
}

typedef struct Walk {
    Mutator *mutator;
    const ProtobufCMessageDescriptor *kind;
    void (*visit)(Mutator *mutator, void *message, void *context);
    void *context;
} Walk;

static void walk_message(const Walk *walk, ProtobufCMessage *message) {
    const ProtobufCMessageDescriptor *descriptor = message->descriptor;
    if (descriptor == walk->kind) {
        walk->visit(walk->mutator, message, walk->context);
    }
    for (unsigned number = 0; number < descriptor->n_fields; number++) {
        if (descriptor->fields[number].type == PROTOBUF_C_TYPE_MESSAGE) {
            Items items = items_of(message, &descriptor->fields[number]);
            for (size_t index = 0; index < items.count; index++) {
                walk_message(walk, ((ProtobufCMessage **)items.start)[index]);
            }
        }
    }
}

void for_each_message(Mutator *mutator, const ProtobufCMessageDescriptor *kind,
                      void (*visit)(Mutator *mutator, void *message, void *context),
                      void *context) {
    walk_message(&(Walk){mutator, kind, visit, context}, &mutator->model->base);
}

typedef struct Sample {
    size_t seen;
    void *chosen;
} Sample;

static void sample_message(Mutator *mutator, void *message, void *context) {
    Sample *sample = context;
    sample->chosen = pick(mutator, ++sample->seen) == 0 ? message : sample->chosen;
}

void *pick_message(Mutator *mutator, const ProtobufCMessageDescriptor *kind) {
    Sample sample = {0};
    for_each_message(mutator, kind, sample_message, &sample);
    return sample.chosen;
}

/* The name of some value, or none. */
static char *pick_name(Mutator *mutator) {
    const Onnx__NodeProto *node = pick_message(mutator, &onnx__node_proto__descriptor);
    size_t index = node ? pick(mutator, node->n_input + node->n_output + 1) : 0;
    if (!node || index == node->n_input + node->n_output) {
        return "";
    }
    return index < node->n_input ? node->input[index] : node->output[index - node->n_input];
}

static void mutate_item(Mutator *mutator, ProtobufCType type, void *item) {
    if (type == PROTOBUF_C_TYPE_INT64) {
        *(int64_t *)item = pick_int(mutator);
    } else if (type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_ENUM) {
        *(int32_t *)item = (int32_t)pick(mutator, 30) - 1;
    } else if (type == PROTOBUF_C_TYPE_FLOAT) {
        *(float *)item = pick_float(mutator);
    } else if (type == PROTOBUF_C_TYPE_STRING) {
        *(char **)item = pick_name(mutator);
    } else if (type == PROTOBUF_C_TYPE_BYTES) {
        enum { ROOM = 8 };
        ProtobufCBinaryData *bytes = item;
        uint8_t *copy = region_allocate(&mutator->region, bytes->len + ROOM, 1);
        bytes->data = bytes->len ? memcpy(copy, bytes->data, bytes->len) : copy;
        bytes->len = LLVMFuzzerMutate(copy, bytes->len, bytes->len + ROOM);
    }
}

static void mutate_list(Mutator *mutator, ProtobufCMessage *message,
                        const ProtobufCFieldDescriptor *field, Items items) {
    size_t *count = (size_t *)((char *)message + field->quantifier_offset);
    size_t size = items.item_size;
    char *list = longer_list(mutator, items.start, items.count, size);
    char *chosen = list + pick(mutator, items.count) * size;
    char *spare = list + items.count * size;
    *(char **)((char *)message + field->offset) = list;
    memcpy(spare, chosen, size);
    size_t action = pick(mutator, 3);
    if (action == 0) {
        ++*count;
    } else if (action == 1) {
        memmove(chosen, chosen + size, spare - chosen);
        --*count;
    } else {
        char *other = list + pick(mutator, items.count) * size;
        memmove(chosen, other, size);
        memcpy(other, spare, size);
    }
}

void mutate_field(Mutator *mutator, ProtobufCMessage *message) {
    enum { TRIES = 30 };
    for (int attempt = 0; message && attempt < TRIES; attempt++) {
        const ProtobufCMessageDescriptor *descriptor = message->descriptor;
        const ProtobufCFieldDescriptor *field =
            &descriptor->fields[pick(mutator, descriptor->n_fields)];
        Items items = items_of(message, field);
        bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED;
        /* A new name or kind is only ever refused, so those change rarely. */
        bool is_label = !is_list && (field->type == PROTOBUF_C_TYPE_STRING ||
                                     field->type == PROTOBUF_C_TYPE_ENUM);
        if (items.count == 0 || (is_label && pick(mutator, 16) != 0)) {
            continue;
        }
        if (is_list && (field->type == PROTOBUF_C_TYPE_MESSAGE || pick(mutator, 3) == 0)) {
            mutate_list(mutator, message, field, items);
        } else {
            mutate_item(mutator, field->type,
                        items.start + pick(mutator, items.count) * items.item_size);
        }
        return;
    }
}

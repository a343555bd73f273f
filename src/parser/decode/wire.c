/* The scan that comes before protobuf-c, which has no recursion limit, merges a repeated message in
 * quadratic time, cuts names at a NUL, copies every weight, and fails without a reason.
 *
 * Steered by protobuf-c's own descriptors, it checks the bytes and makes a compact copy, in which a
 * Payload stands for each tensor's data and lists of numbers are packed. It runs twice: to measure
 * that copy, and to write it. */
#include "parser/decode/wire.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/limits.h"

enum {
    /* A field's length is known only after it is copied, so it gets the widest encoding. */
    LENGTH_BYTES = 5,
    FLOAT_DATA_FIELD = 4,
    RAW_DATA_FIELD = 9,
};

/* A range of offsets in the source. */
typedef struct Cursor {
    int64_t next, end;
} Cursor;

typedef struct Field {
    int64_t start; /* of its tag */
    uint64_t number;
    int wire_type;
    Cursor content; /* after the tag, and after the length if it has one */
} Field;

typedef struct Scan {
    Source *source;
    uint8_t *copy; /* NULL while measuring */
    int64_t size, capacity;
    int64_t length_count, node_count;
    Error *error;
} Scan;

static bool read_varint(Source *source, Cursor *cursor, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && cursor->next < cursor->end; shift += 7) {
        uint8_t byte = source_byte(source, cursor->next++);
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

/* `rest` starts after a field's tag. False if it ends before the content does. */
static inline bool find_content(Source *source, Cursor rest, int wire_type, Cursor *content) {
    *content = rest;
    uint64_t length = wire_type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
    if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT) {
        bool is_whole = read_varint(source, &rest, &length);
        content->end = rest.next;
        return is_whole;
    }
    if ((wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED &&
         !read_varint(source, &rest, &length)) ||
        length > (uint64_t)(rest.end - rest.next)) {
        return false;
    }
    *content = (Cursor){rest.next, rest.next + (int64_t)length};
    return true;
}

/* Returns what is wrong, or NULL. */
static const char *read_field(Source *source, Cursor *cursor, Field *field) {
    field->start = cursor->next;
    uint64_t tag = 0;
    if (!read_varint(source, cursor, &tag) || tag >> 3 == 0 || tag > UINT32_MAX) {
        return "a field has no valid tag";
    }
    field->number = tag >> 3;
    field->wire_type = (int)(tag & 7);
    if (field->wire_type > PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED &&
        field->wire_type != PROTOBUF_C_WIRE_TYPE_32BIT) {
        return "a field has an unknown encoding";
    }
    if (!find_content(source, *cursor, field->wire_type, &field->content)) {
        return "a field runs past the end; the file may be truncated";
    }
    cursor->next = field->content.end;
    return NULL;
}

static bool encoding_fits(const ProtobufCFieldDescriptor *expected, int wire_type) {
    bool prefixed = wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    bool packed = prefixed && expected->label == PROTOBUF_C_LABEL_REPEATED;
    switch (expected->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE:
        return prefixed;
    case PROTOBUF_C_TYPE_FLOAT:
        return packed || wire_type == PROTOBUF_C_WIRE_TYPE_32BIT;
    case PROTOBUF_C_TYPE_DOUBLE:
        return packed || wire_type == PROTOBUF_C_WIRE_TYPE_64BIT;
    default:
        return packed || wire_type == PROTOBUF_C_WIRE_TYPE_VARINT;
    }
}

/* Exporters put stack traces in these, which can be most of a file. The model's own are kept, and
 * so is the description of its main graph. */
static bool is_needed(const ProtobufCMessageDescriptor *message,
                      const ProtobufCFieldDescriptor *field, int depth) {
    static const char *const unneeded[] = {"doc_string", "metadata_props", "value_info"};
    if (depth == 0) {
        return field->descriptor != &onnx__training_info_proto__descriptor;
    }
    if (depth == 1 && message == &onnx__graph_proto__descriptor &&
        strcmp(field->name, "doc_string") == 0) {
        return true;
    }
    for (size_t index = 0; index < COUNT_OF(unneeded); index++) {
        if (field->name[0] == unneeded[index][0] && strcmp(field->name, unneeded[index]) == 0) {
            return false;
        }
    }
    return true;
}

static void write_bytes(Scan *scan, const void *bytes, int64_t size) {
    if (scan->size + size <= scan->capacity) {
        memcpy(scan->copy + scan->size, bytes, size);
    }
    scan->size += size;
}

static void copy_range(Scan *scan, int64_t start, int64_t end) {
    if (scan->size + end - start <= scan->capacity) {
        source_read(scan->source, start, scan->copy + scan->size, end - start, NULL);
    }
    scan->size += end - start;
}

/* Leaves room for a length, and returns where the content starts. */
static int64_t skip_length(Scan *scan) {
    scan->length_count++;
    return scan->size += LENGTH_BYTES;
}

static void fill_length(const Scan *scan, int64_t start) {
    for (int index = 0; start <= scan->capacity && index < LENGTH_BYTES; index++) {
        uint8_t more = index < LENGTH_BYTES - 1 ? 0x80 : 0;
        scan->copy[start - LENGTH_BYTES + index] =
            ((scan->size - start) >> 7 * index & 0x7F) | more;
    }
}

/* Whether a number with a tag of one byte is followed by another with the same tag. */
static bool starts_list(Source *source, const ProtobufCFieldDescriptor *expected,
                        const Field *field, Cursor rest) {
    return expected->label == PROTOBUF_C_LABEL_REPEATED &&
           field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED &&
           field->content.next == field->start + 1 && rest.next < rest.end &&
           source_byte(source, field->start) == source_byte(source, rest.next);
}

/* Attributes have a field for each number, millions in a forest, and protobuf-c would keep a record
 * of 32 bytes for each. Stops before anything that is damaged. */
static void write_list(Scan *scan, const Field *first, Cursor *rest) {
    Source *source = scan->source;
    const uint8_t tag = source_byte(source, first->start);
    write_bytes(scan, &(uint8_t){(tag & ~7) | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED}, 1);
    int64_t start = skip_length(scan);
    Cursor number = first->content;
    do {
        rest->next = number.end;
        for (; number.next < number.end; number.next++) {
            write_bytes(scan, &(uint8_t){source_byte(source, number.next)}, 1);
        }
    } while (rest->next < rest->end && source_byte(source, rest->next) == tag &&
             find_content(source, (Cursor){rest->next + 1, rest->end}, first->wire_type, &number));
    fill_length(scan, start);
}

static void write_payload(Scan *scan, const Field *field) {
    Payload payload = {scan->source, field->content.next, field->content.end - field->content.next,
                       field->number == FLOAT_DATA_FIELD};
    uint8_t head[] = {RAW_DATA_FIELD << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, sizeof payload};
    write_bytes(scan, head, sizeof head);
    write_bytes(scan, &payload, sizeof payload);
}

/* The number of the field that becomes a tensor's Payload. One packed run of float_data has the
 * same bytes as raw_data would, and older exporters store all weights that way. */
static uint64_t payload_field(Source *source, Cursor tensor) {
    int count = 0;
    bool packed_floats = false;
    Field field;
    while (count < 2 && tensor.next < tensor.end && !read_field(source, &tensor, &field)) {
        if (field.number == FLOAT_DATA_FIELD || field.number == RAW_DATA_FIELD) {
            count++;
            packed_floats = field.number == FLOAT_DATA_FIELD &&
                            field.wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        }
    }
    return count == 1 && packed_floats ? FLOAT_DATA_FIELD : RAW_DATA_FIELD;
}

static Status scan_message(Scan *scan, const ProtobufCMessageDescriptor *descriptor, Cursor cursor,
                           int depth);

static Status scan_nested(Scan *scan, const ProtobufCMessageDescriptor *descriptor,
                          const Field *field, int depth) {
    if (depth > MAX_MESSAGE_DEPTH) {
        return error_set(scan->error, ONNXRUN_LIMIT_EXCEEDED,
                         "messages are nested more than %d deep at byte %" PRId64,
                         MAX_MESSAGE_DEPTH, field->start);
    }
    if (descriptor == &onnx__node_proto__descriptor && ++scan->node_count > MAX_NODES) {
        return error_set(scan->error, ONNXRUN_LIMIT_EXCEEDED, "the model has more than %d nodes",
                         MAX_NODES);
    }
    Cursor tag = {field->start, field->content.next};
    uint64_t unused = 0;
    read_varint(scan->source, &tag, &unused);
    copy_range(scan, field->start, tag.next);
    int64_t start = skip_length(scan);
    TRY(scan_message(scan, descriptor, field->content, depth));
    fill_length(scan, start);
    return ONNXRUN_OK;
}

static bool holds_nul(Source *source, Cursor text) {
    while (text.next < text.end && source_byte(source, text.next) != 0) {
        text.next++;
    }
    return text.next < text.end;
}

/* Returns what is wrong, or NULL. */
static const char *check_field(Source *source, const ProtobufCFieldDescriptor *expected,
                               const Field *field, bool seen, bool has_names) {
    if (!encoding_fits(expected, field->wire_type)) {
        return "has the wrong encoding";
    }
    if (seen && expected->type == PROTOBUF_C_TYPE_MESSAGE &&
        expected->label != PROTOBUF_C_LABEL_REPEATED) {
        return "occurs twice";
    }
    if (has_names && expected->type == PROTOBUF_C_TYPE_STRING &&
        holds_nul(source, field->content)) {
        return "holds a NUL character";
    }
    return NULL;
}

static Status scan_message(Scan *scan, const ProtobufCMessageDescriptor *descriptor, Cursor cursor,
                           int depth) {
    uint64_t payload =
        descriptor == &onnx__tensor_proto__descriptor ? payload_field(scan->source, cursor) : 0;
    bool is_metadata = descriptor == &onnx__model_proto__descriptor ||
                       (depth == 1 && descriptor == &onnx__string_string_entry_proto__descriptor);
    uint64_t seen = 0; /* a bit for each of the descriptor's fields */
    while (cursor.next < cursor.end) {
        Field field;
        const char *problem = read_field(scan->source, &cursor, &field);
        if (problem) {
            return error_set(scan->error, ONNXRUN_INVALID_MODEL,
                             "damaged or not ONNX: at byte %" PRId64 ", %s", field.start, problem);
        }
        const ProtobufCFieldDescriptor *expected =
            protobuf_c_message_descriptor_get_field(descriptor, field.number);
        if (!expected || !is_needed(descriptor, expected, depth)) {
            continue;
        }
        uint64_t bit = (uint64_t)1 << (expected - descriptor->fields);
        problem = check_field(scan->source, expected, &field, seen & bit, !is_metadata);
        if (problem) {
            return error_set(scan->error, ONNXRUN_INVALID_MODEL,
                             "damaged or not ONNX: at byte %" PRId64 ", %s.%s %s", field.start,
                             descriptor->short_name, expected->name, problem);
        }
        seen |= bit;
        if (field.number == payload) {
            write_payload(scan, &field);
        } else if (expected->type == PROTOBUF_C_TYPE_MESSAGE) {
            TRY(scan_nested(scan, expected->descriptor, &field, depth + 1));
        } else if (starts_list(scan->source, expected, &field, cursor)) {
            write_list(scan, &field, &cursor);
        } else {
            copy_range(scan, field.start, field.content.end);
        }
    }
    return ONNXRUN_OK;
}

typedef struct Budget {
    Region *region;
    int64_t left;
    bool out_of_memory;
} Budget;

static void *budget_allocate(void *context, size_t size) {
    Budget *budget = context;
    budget->left -= (int64_t)size;
    if (budget->left < 0) {
        return NULL;
    }
    void *memory = region_allocate(budget->region, size, 1);
    budget->out_of_memory |= !memory;
    return memory;
}

static void budget_release(void *context, void *memory) {
    (void)context;
    (void)memory;
}

static Status unpack(Region *region, const ProtobufCMessageDescriptor *descriptor, const Scan *scan,
                     ProtobufCMessage **message) {
    int64_t unpadded_size = scan->size - scan->length_count * (LENGTH_BYTES - 1);
    Budget budget = {region, MAX_DECODED_BYTES + MAX_DECODED_RATIO * unpadded_size};
    ProtobufCAllocator hooks = {budget_allocate, budget_release, &budget};
    *message = protobuf_c_message_unpack(descriptor, &hooks, scan->size, scan->copy);
    if (budget.out_of_memory) {
        return error_out_of_memory(scan->error);
    }
    if (budget.left < 0) {
        return error_set(scan->error, ONNXRUN_LIMIT_EXCEEDED,
                         "decoding would take more than %d times the size of the file",
                         MAX_DECODED_RATIO);
    }
    return *message ? ONNXRUN_OK
                    : error_set(scan->error, ONNXRUN_INVALID_MODEL,
                                "damaged or not ONNX: a number is malformed");
}

Status wire_decode(Region *region, const ProtobufCMessageDescriptor *descriptor, Source *source,
                   ProtobufCMessage **message, Error *error) {
    Cursor all = {0, source->size};
    Scan measured = {.source = source, .error = error};
    TRY(scan_message(&measured, descriptor, all, 0));
    if (measured.size > MAX_MESSAGE_BYTES) {
        return error_set(error, ONNXRUN_LIMIT_EXCEEDED,
                         "without its weights, the file is past protobuf's limit of 2 GiB");
    }
    Scan scan = {source, allocator_allocate(region->allocator, measured.size),
                 .capacity = measured.size, .error = error};
    if (!scan.copy) {
        return error_out_of_memory(error);
    }
    Status status = scan_message(&scan, descriptor, all, 0);
    if (status == ONNXRUN_OK) {
        /* protobuf-c gets only a copy that is whole, and that both passes saw alike. */
        source->failure = scan.size == measured.size ? source->failure : SOURCE_CHANGED;
        status = source_verify(source, error);
    }
    status = status == ONNXRUN_OK ? unpack(region, descriptor, &scan, message) : status;
    allocator_release(region->allocator, scan.copy, measured.size);
    return status;
}

Payload wire_payload(const Onnx__TensorProto *tensor) {
    Payload payload = {0};
    if (tensor->has_raw_data) {
        memcpy(&payload, tensor->raw_data.data, sizeof payload);
    }
    return payload;
}

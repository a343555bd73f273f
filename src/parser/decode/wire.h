/* Decodes untrusted bytes with protobuf-c, without copying the weights in them. */
#pragma once

#include "base/region.h"
#include "base/source.h"
#include "onnx/onnx-data.pb-c.h"

/* The message lives in `region`. Fields that running a model never needs are left out. */
Status wire_decode(Region *region, const ProtobufCMessageDescriptor *descriptor, Source *source,
                   ProtobufCMessage **message, Error *error);

/* Where a tensor's little-endian elements lie. */
typedef struct Payload {
    Source *source; /* NULL if the tensor has none */
    int64_t offset;
    size_t size;
    bool is_float_data; /* they came from that field, and not from raw_data */
} Payload;

Payload wire_payload(const Onnx__TensorProto *tensor);

/* protobuf-c leaves absent strings NULL. */
static inline const char *text_or_empty(const char *text) { return text ? text : ""; }

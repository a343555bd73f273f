/* Turns ONNX's dense and sparse tensors into constants. */
#pragma once

#include "parser/decode/files.h"

typedef struct TensorReader {
    Store *store;
    Files *files;         /* NULL where external data is refused */
    int64_t sparse_bytes; /* what sparse tensors have expanded to, beyond MAX_SPARSE_RATIO */
} TensorReader;

Status read_tensor(TensorReader *reader, const Onnx__TensorProto *proto, Constant **constant);
Status read_sparse_tensor(TensorReader *reader, const Onnx__SparseTensorProto *proto,
                          Constant **constant);

/* Copies strings into the store, each followed by a NUL. */
Status read_strings(Store *store, const ProtobufCBinaryData *sources, size_t count,
                    String *strings);

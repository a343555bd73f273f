/* The files of a model: its own, and those that hold its external data. */
#pragma once

#include "parser/decode/wire.h"
#include "parser/parser.h"
#include "parser/table.h"

typedef struct MappedFile {
    const uint8_t *bytes;
    size_t size;
    Buffer *buffer; /* for a pipe, which is read and not mapped */
    struct MappedFile *next;
} MappedFile;

typedef struct Files {
    Store *store;
    Region *scratch;
    ParsedModel *model;
    const char *folder;      /* of external data; NULL if there may be none */
    const char *linked_path; /* of the model, if it is a regular file: it may be a link */
    Table opened;            /* real path -> MappedFile */
} Files;

/* Maps a regular file, whose folder becomes that of external data, or reads all of a pipe. */
Status files_open_model(Files *files, const char *path, const MappedFile **file);

/* payload->size starts as what the tensor needs, which is the default of its length. */
Status files_external_payload(Files *files, const Onnx__TensorProto *tensor, Payload *payload);

/* What a clone holds in place of a large file that was never fetched. */
bool files_is_lfs_pointer(const uint8_t *bytes, size_t size);

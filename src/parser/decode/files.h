/* The files of a model: its own, and those that hold its external data. */
#pragma once

#include "parser/decode/wire.h"
#include "parser/parser.h"
#include "parser/table.h"

typedef struct ModelFile {
    Source source;
    const char *location; /* for external data: as the model names it */
    Buffer *buffer;       /* for a pipe: all that it held */
    uint64_t digest;      /* of its state, if that is wanted */
    struct ModelFile *next;
} ModelFile;

typedef struct Files {
    Store *store;
    Region *scratch;
    ParsedModel *model;
    const char *folder;      /* of external data; NULL if there may be none */
    const char *linked_path; /* of the model, if it is a regular file: it may be a link */
    Table opened;            /* real path -> ModelFile */
    Table located;           /* location -> ModelFile */
    int file_count;
    bool digests; /* for the model's `contents` */
    bool settles; /* because what is read now will be kept under that digest */
} Files;

Files files_start(Store *store, Region *scratch, ParsedModel *model,
                  const onnxrun_model_options *options);

/* Opens a regular file, whose folder becomes that of external data, or reads all of a pipe. */
Status files_open_model(Files *files, const char *path, Source **source);

/* The same for a model in memory. */
Status files_adopt_bytes(Files *files, const void *bytes, size_t size, Source **source);

/* payload->size starts as what the tensor needs, which is the default of its length. */
Status files_external_payload(Files *files, const Onnx__TensorProto *tensor, Payload *payload);

/* What a clone holds in place of a large file that was never fetched. */
bool files_is_lfs_pointer(Source *source);

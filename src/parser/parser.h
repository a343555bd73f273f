/* From the bytes of an ONNX file to a sorted graph in canonical form.
 *
 * Canonical means that opsets no longer matter: each node has the inputs, attributes and meaning of
 * its operator's newest version, functions are inlined, and Constant nodes are constants. A node
 * that the parser knows nothing about passes through unchanged, for the loader to bind or refuse.
 */
#pragma once

#include "graph/graph.h"

typedef struct ParsedModel {
    Graph *graph;
    /* One for each of the graph's inputs and outputs, in the order of the public header. */
    onnxrun_port *inputs;
    onnxrun_port *outputs;
    onnxrun_metadata metadata;
    struct ModelFile *files; /* the sources of unread constants */
    /* Only with a cache_folder: the names of its external data, and a digest that changes whenever
     * one of them or the model's file does. */
    const char **locations;
    int64_t location_count;
    uint64_t contents;
} ParsedModel;

/* Both report to store->error. `model` starts zeroed, and needs parsed_model_close before the store
 * closes, whether or not they succeed. The options that count are cann_strict,
 * external_data_folder, extra_outputs, dimensions and cache_folder. */
Status parse_model_file(Store *store, const char *path, const onnxrun_model_options *options,
                        ParsedModel *model);
Status parse_model_bytes(Store *store, const void *bytes, size_t size,
                         const onnxrun_model_options *options, ParsedModel *model);

/* Sets `contents` as parsing would now, for a model with those `locations`. Its file is at `path`,
 * or if that is NULL it has none. This too needs parsed_model_close. */
Status parsed_model_examine(Store *store, const char *path, const onnxrun_model_options *options,
                            ParsedModel *model);

/* Ends the reading of constants, and gives the status of the load. That is `status`, unless a file
 * could not be read or has changed meanwhile, which explains any other failure. */
Status parsed_model_close(ParsedModel *model, Status status, Error *error);

/* The newest opset of a domain that this version follows, or 0 for an unknown domain. */
int parser_newest_opset(const char *domain);

/* Lists the operators that are always rewritten into others, as onnxrun_operator_at does. */
bool parser_lowered_operator_at(size_t index, onnxrun_operator *entry);

/* The command line, parsed. */
#pragma once

#include "formats/suite.h"

typedef enum Action {
    ACTION_RUN,
    ACTION_INSPECT,
    ACTION_TEST,
    ACTION_BENCH,
    ACTION_OPS,
    ACTION_COUNT
} Action;

typedef struct Words {
    const char **items;
    size_t count;
} Words;

typedef struct Options {
    Action action;
    const char *model_path;
    Words paths; /* the inputs; for `test`, the cases and suites */
    bool help, version;

    onnxrun_model_options model;
    onnxrun_session_options session;
    double timeout;

    const char *output_path;
    Words fetched, expected;
    bool fetch_all;
    Tolerance tolerance;
    onnxrun_window_options windows;

    bool json, dot, plan, profile;
    const char *trace_path;
    double seconds;
    Words dimensions, shapes;

    Words filters;
    const char *root, *junit_path;
    bool verbose;
} Options;

/* A failure is wrong usage. */
bool options_parse(Scope *scope, int count, char **arguments, Options *options);
void options_print_help(void);

void words_add(Scope *scope, Words *words, const char *word);

/* Reads a size such as "224", and moves *text past it. */
bool parse_dimension(const char **text, int64_t *size);

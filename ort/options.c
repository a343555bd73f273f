/* A session's options. Those that are only hints are in hints.c. */
#include "session.h"

static OrtStatus *create(OrtSessionOptions **options) {
    return check_allocated(*options = calloc(1, sizeof **options));
}

static void release(OrtSessionOptions *options) {
    if (!options) {
        return;
    }
    for (size_t index = 0; index < options->dimension_count; index++) {
        free((char *)options->dimensions[index].name);
    }
    free(options->dimensions);
    pairs_clear(&options->configuration);
    free(options);
}

static OrtStatus *add_dimension(OrtSessionOptions *options, onnxrun_dimension dimension) {
    onnxrun_dimension *grown =
        realloc(options->dimensions, (options->dimension_count + 1) * sizeof *grown);
    TRY(check_allocated(grown));
    options->dimensions = grown;
    TRY(check_allocated(dimension.name = strdup(dimension.name)));
    grown[options->dimension_count++] = dimension;
    return NULL;
}

static OrtStatus *fix_by_denotation(OrtSessionOptions *options, const char *name, int64_t size) {
    return add_dimension(options, (onnxrun_dimension){name, size, true});
}

static OrtStatus *fix_by_name(OrtSessionOptions *options, const char *name, int64_t size) {
    return add_dimension(options, (onnxrun_dimension){name, size, false});
}

static OrtStatus *clone_options(const OrtSessionOptions *options, OrtSessionOptions **result) {
    OrtSessionOptions *copy = NULL;
    TRY(create(&copy));
    copy->threads = options->threads;
    copy->uses_environment_threads = options->uses_environment_threads;
    OrtStatus *status = pairs_add_all(&copy->configuration, &options->configuration);
    for (size_t index = 0; !status && index < options->dimension_count; index++) {
        status = add_dimension(copy, options->dimensions[index]);
    }
    if (status) {
        release(copy);
        return status;
    }
    *result = copy;
    return NULL;
}

static OrtStatus *set_threads(OrtSessionOptions *options, int threads) {
    options->threads = threads;
    return NULL;
}

static OrtStatus *use_environment_threads(OrtSessionOptions *options) {
    options->uses_environment_threads = true;
    return NULL;
}

static OrtStatus *add_entry(OrtSessionOptions *options, const char *key, const char *value) {
    return pairs_set(&options->configuration, key, value);
}

static OrtStatus *has_entry(const OrtSessionOptions *options, const char *key, int *result) {
    *result = pairs_find(&options->configuration, key) != NULL;
    return NULL;
}

static OrtStatus *get_entry(const OrtSessionOptions *options, const char *key, char *text,
                            size_t *size) {
    const char *value = pairs_find(&options->configuration, key);
    if (!value) {
        return fail(ORT_INVALID_ARGUMENT, "there is no configuration entry '%s'", key);
    }
    size_t room = *size;
    *size = strlen(value) + 1;
    if (text && room < *size) {
        return fail(ORT_INVALID_ARGUMENT, "the entry '%s' needs %zu bytes", key, *size);
    }
    if (text) {
        memcpy(text, value, *size);
    }
    return NULL;
}

static OrtStatus *get_entries(const OrtSessionOptions *options, OrtKeyValuePairs **entries) {
    return pairs_clone(&options->configuration, entries);
}

/* Bindings pass an empty path for "none". */
static OrtStatus *set_optimized_path(OrtSessionOptions *options, const char *path) {
    (void)options;
    return path && *path ? fail(ORT_NOT_IMPLEMENTED,
                                "SetOptimizedModelFilePath is not implemented in onnxrun")
                         : NULL;
}

const Row option_rows[] = {
    ROW(CreateSessionOptions, create),
    ROW(CloneSessionOptions, clone_options),
    ROW(ReleaseSessionOptions, release),
    ROW(AddFreeDimensionOverride, fix_by_denotation),
    ROW(AddFreeDimensionOverrideByName, fix_by_name),
    ROW(SetIntraOpNumThreads, set_threads),
    ROW(DisablePerSessionThreads, use_environment_threads),
    ROW(AddSessionConfigEntry, add_entry),
    ROW(HasSessionConfigEntry, has_entry),
    ROW(GetSessionConfigEntry, get_entry),
    ROW(GetSessionOptionsConfigEntries, get_entries),
    ROW(SetOptimizedModelFilePath, set_optimized_path),
    {0},
};

/* What a model says about itself. It is a copy, since it may outlive its session. */
#include "session.h"

enum { PRODUCER, GRAPH_NAME, DOMAIN, DESCRIPTION, GRAPH_DESCRIPTION, FIELD_COUNT };

struct OrtModelMetadata {
    int64_t version;
    size_t property_count;
    char *texts[]; /* the fields, then each property's key and value */
};

static const char *key_at(const OrtModelMetadata *metadata, size_t index) {
    return metadata->texts[FIELD_COUNT + 2 * index];
}

static void release(OrtModelMetadata *metadata) {
    for (size_t index = 0; metadata && index < FIELD_COUNT + 2 * metadata->property_count;
         index++) {
        free(metadata->texts[index]);
    }
    free(metadata);
}

static OrtStatus *get_metadata(const OrtSession *session, OrtModelMetadata **result) {
    const onnxrun_metadata *source = onnxrun_model_metadata(session->model);
    const char *fields[FIELD_COUNT] = {source->producer, source->graph_name, source->domain,
                                       source->description, source->graph_description};
    size_t count = FIELD_COUNT + 2 * source->property_count;
    OrtModelMetadata *metadata = calloc(1, sizeof *metadata + count * sizeof(char *));
    TRY(check_allocated(metadata));
    metadata->version = source->version;
    metadata->property_count = source->property_count;
    for (size_t index = 0; index < count; index++) {
        size_t half = index - FIELD_COUNT;
        metadata->texts[index] =
            strdup(index < FIELD_COUNT ? fields[index]
                                       : (half % 2 ? source->values : source->keys)[half / 2]);
        if (!metadata->texts[index]) {
            release(metadata);
            return fail_out_of_memory();
        }
    }
    *result = metadata;
    return NULL;
}

#define GETTER(name, field)                                                                        \
    static OrtStatus *name(const OrtModelMetadata *metadata, OrtAllocator *allocator,              \
                           char **text) {                                                          \
        return copy_text_with(allocator, metadata->texts[field], text);                            \
    }

GETTER(get_producer, PRODUCER)
GETTER(get_graph_name, GRAPH_NAME)
GETTER(get_domain, DOMAIN)
GETTER(get_description, DESCRIPTION)
GETTER(get_graph_description, GRAPH_DESCRIPTION)

static OrtStatus *get_version(const OrtModelMetadata *metadata, int64_t *version) {
    *version = metadata->version;
    return NULL;
}

/* Of properties with the same key, the last counts. A missing key gives NULL. */
static OrtStatus *look_up(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                          const char *key, char **value) {
    *value = NULL;
    for (size_t index = metadata->property_count; index-- > 0;) {
        if (strcmp(key_at(metadata, index), key) == 0) {
            return copy_text_with(allocator, metadata->texts[FIELD_COUNT + 2 * index + 1], value);
        }
    }
    return NULL;
}

static int compare_texts(const void *one, const void *other) {
    return strcmp(*(char *const *)one, *(char *const *)other);
}

/* Each key once: bindings put them into dictionaries that refuse a second. */
static OrtStatus *get_keys(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                           char ***result, int64_t *result_count) {
    *result = NULL;
    *result_count = 0;
    if (metadata->property_count == 0) {
        return NULL;
    }
    void *memory = NULL;
    TRY(allocate_with(allocator, metadata->property_count * sizeof(char *), &memory));
    char **keys = memory;
    for (size_t index = 0; index < metadata->property_count; index++) {
        keys[index] = (char *)key_at(metadata, index);
    }
    qsort(keys, metadata->property_count, sizeof *keys, compare_texts);
    int64_t count = 0;
    for (size_t index = 0; index < metadata->property_count; index++) {
        if (count > 0 && strcmp(keys[count - 1], keys[index]) == 0) {
            continue;
        }
        OrtStatus *status = copy_text_with(allocator, keys[index], &keys[count]);
        if (status) {
            while (count-- > 0) {
                allocator->Free(allocator, keys[count]);
            }
            allocator->Free(allocator, keys);
            return status;
        }
        count++;
    }
    *result = keys;
    *result_count = count;
    return NULL;
}

const Row metadata_rows[] = {
    ROW(SessionGetModelMetadata, get_metadata),
    ROW(ReleaseModelMetadata, release),
    ROW(ModelMetadataGetProducerName, get_producer),
    ROW(ModelMetadataGetGraphName, get_graph_name),
    ROW(ModelMetadataGetDomain, get_domain),
    ROW(ModelMetadataGetDescription, get_description),
    ROW(ModelMetadataGetGraphDescription, get_graph_description),
    ROW(ModelMetadataGetVersion, get_version),
    ROW(ModelMetadataLookupCustomMetadataMap, look_up),
    ROW(ModelMetadataGetCustomMetadataMapKeys, get_keys),
    {0},
};

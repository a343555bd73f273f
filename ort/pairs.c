#include "pairs.h"

static size_t position_of(const OrtKeyValuePairs *pairs, const char *key) {
    size_t index = 0;
    while (index < pairs->count && strcmp(pairs->keys[index], key) != 0) {
        index++;
    }
    return index;
}

static bool make_room(char ***list, size_t count) {
    char **grown = realloc(*list, count * sizeof *grown);
    *list = grown ? grown : *list;
    return grown != NULL;
}

OrtStatus *pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value) {
    if (!key || !*key || !value) {
        return fail(ORT_INVALID_ARGUMENT, "an entry needs a key and a value");
    }
    size_t index = position_of(pairs, key);
    char *own_key = strdup(key);
    char *own_value = strdup(value);
    if (!own_key || !own_value || !make_room(&pairs->keys, pairs->count + 1) ||
        !make_room(&pairs->values, pairs->count + 1)) {
        free(own_key);
        free(own_value);
        return fail_out_of_memory();
    }
    if (index < pairs->count) {
        free(pairs->keys[index]);
        free(pairs->values[index]);
    } else {
        pairs->count++;
    }
    pairs->keys[index] = own_key;
    pairs->values[index] = own_value;
    return NULL;
}

const char *pairs_find(const OrtKeyValuePairs *pairs, const char *key) {
    size_t index = key ? position_of(pairs, key) : pairs->count;
    return index < pairs->count ? pairs->values[index] : NULL;
}

OrtStatus *pairs_add_all(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *others) {
    for (size_t index = 0; index < others->count; index++) {
        TRY(pairs_set(pairs, others->keys[index], others->values[index]));
    }
    return NULL;
}

void pairs_clear(OrtKeyValuePairs *pairs) {
    for (size_t index = 0; index < pairs->count; index++) {
        free(pairs->keys[index]);
        free(pairs->values[index]);
    }
    free(pairs->keys);
    free(pairs->values);
    *pairs = (OrtKeyValuePairs){0};
}

static void create(OrtKeyValuePairs **pairs) { *pairs = calloc(1, sizeof **pairs); }

static void release(OrtKeyValuePairs *pairs) {
    if (pairs) {
        pairs_clear(pairs);
        free(pairs);
    }
}

OrtStatus *pairs_clone(const OrtKeyValuePairs *pairs, OrtKeyValuePairs **copy) {
    create(copy);
    OrtStatus *status = *copy ? pairs_add_all(*copy, pairs) : fail_out_of_memory();
    if (status) {
        release(*copy);
        *copy = NULL;
    }
    return status;
}

static void add(OrtKeyValuePairs *pairs, const char *key, const char *value) {
    release_status(pairs_set(pairs, key, value));
}

static void get_all(const OrtKeyValuePairs *pairs, const char *const **keys,
                    const char *const **values, size_t *count) {
    *keys = (const char *const *)pairs->keys;
    *values = (const char *const *)pairs->values;
    *count = pairs->count;
}

static void remove_pair(OrtKeyValuePairs *pairs, const char *key) {
    size_t index = key ? position_of(pairs, key) : pairs->count;
    if (index == pairs->count) {
        return;
    }
    free(pairs->keys[index]);
    free(pairs->values[index]);
    for (pairs->count--; index < pairs->count; index++) {
        pairs->keys[index] = pairs->keys[index + 1];
        pairs->values[index] = pairs->values[index + 1];
    }
}

const Row pair_rows[] = {
    ROW(CreateKeyValuePairs, create),
    ROW(AddKeyValuePair, add),
    ROW(GetKeyValue, pairs_find),
    ROW(GetKeyValuePairs, get_all),
    ROW(RemoveKeyValuePair, remove_pair),
    ROW(ReleaseKeyValuePairs, release),
    {0},
};

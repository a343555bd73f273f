/* A small map from text to text, in the order of insertion. All zeros is an empty one. */
#pragma once

#include "table.h"

struct OrtKeyValuePairs {
    size_t count;
    char **keys, **values;
};

OrtStatus *pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value);
const char *pairs_find(const OrtKeyValuePairs *pairs, const char *key);
OrtStatus *pairs_add_all(OrtKeyValuePairs *pairs, const OrtKeyValuePairs *others);
void pairs_clear(OrtKeyValuePairs *pairs);

/* A copy for the program, which releases it. */
OrtStatus *pairs_clone(const OrtKeyValuePairs *pairs, OrtKeyValuePairs **copy);

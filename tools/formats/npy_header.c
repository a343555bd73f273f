/* Parses the Python literal in a .npy file: {'descr': '<f4', 'fortran_order': False, 'shape': ()}.
 */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "formats/npy.h"

typedef struct Cursor {
    Scope *scope;
    const char *next;
} Cursor;

static bool accept(Cursor *cursor, const char *token) {
    cursor->next += strspn(cursor->next, " \t\r\n");
    REQUIRE(strncmp(cursor->next, token, strlen(token)) == 0);
    cursor->next += strlen(token);
    return true;
}

static bool fail_expecting(const Cursor *cursor, const char *expected) {
    return scope_fail(cursor->scope, "the header is damaged: expected %s before \"%.20s\"",
                      expected, cursor->next);
}

static bool expect(Cursor *cursor, const char *token) {
    return accept(cursor, token) || fail_expecting(cursor, token);
}

static bool parse_string(Cursor *cursor, char *text, size_t capacity) {
    const char *quote = accept(cursor, "\"") ? "\"" : "'";
    REQUIRE(*quote == '"' || expect(cursor, quote));
    size_t length = strcspn(cursor->next, quote);
    length = length < capacity ? length : capacity - 1;
    memcpy(text, cursor->next, length);
    text[length] = '\0';
    cursor->next += length;
    return expect(cursor, quote);
}

static bool parse_descriptor(Cursor *cursor, NpyHeader *header) {
    if (accept(cursor, "[") || accept(cursor, "(")) {
        return scope_fail(cursor->scope,
                          "this is a structured array; save the field that you need by itself");
    }
    return parse_string(cursor, header->descriptor, sizeof header->descriptor);
}

static bool parse_order(Cursor *cursor, NpyHeader *header) {
    header->fortran_order = accept(cursor, "True");
    return header->fortran_order || expect(cursor, "False");
}

static bool parse_shape(Cursor *cursor, NpyHeader *header) {
    REQUIRE(expect(cursor, "("));
    for (header->rank = 0; !accept(cursor, ")");) {
        if (header->rank == MAX_ARRAY_RANK) {
            return scope_fail(cursor->scope, "the array has more than %d axes", MAX_ARRAY_RANK);
        }
        char *end = NULL;
        errno = 0;
        header->shape[header->rank++] = strtoll(cursor->next, &end, 10);
        if (!isdigit((unsigned char)*cursor->next) || errno) {
            return fail_expecting(cursor, "a dimension, neither negative nor huge,");
        }
        cursor->next = end;
        accept(cursor, "L"); /* as Python 2 wrote it */
        if (!accept(cursor, ",")) {
            return expect(cursor, ")");
        }
    }
    return true;
}

static const struct {
    const char *name;
    bool (*parse)(Cursor *cursor, NpyHeader *header);
} keys[] = {{"descr", parse_descriptor}, {"fortran_order", parse_order}, {"shape", parse_shape}};

enum { KEY_COUNT = sizeof keys / sizeof *keys };

static bool parse_entry(Cursor *cursor, NpyHeader *header, bool *seen) {
    char name[32];
    REQUIRE(parse_string(cursor, name, sizeof name) && expect(cursor, ":"));
    for (int key = 0; key < KEY_COUNT; key++) {
        if (strcmp(name, keys[key].name) == 0 && !seen[key]) {
            seen[key] = true;
            return keys[key].parse(cursor, header);
        }
    }
    return scope_fail(cursor->scope, "the header has an unknown or repeated key '%s'", name);
}

bool npy_parse_header(Scope *scope, const char *text, NpyHeader *header) {
    Cursor cursor = {scope, text};
    bool seen[KEY_COUNT] = {false};
    REQUIRE(expect(&cursor, "{"));
    while (!accept(&cursor, "}")) {
        REQUIRE(parse_entry(&cursor, header, seen));
        if (!accept(&cursor, ",")) {
            REQUIRE(expect(&cursor, "}"));
            break;
        }
    }
    for (int key = 0; key < KEY_COUNT; key++) {
        if (!seen[key]) {
            return scope_fail(scope, "the header lacks the key '%s'", keys[key].name);
        }
    }
    return true;
}

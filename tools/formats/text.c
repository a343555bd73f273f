/* UTF-8, and escaping for each medium that the command writes. */
#include "formats/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_character(uint32_t code) {
    return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
}

static size_t utf8_length(uint32_t code) {
    return 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

int32_t utf8_next(onnxrun_string text, size_t *position) {
    const uint8_t *bytes = (const uint8_t *)text.bytes + (*position)++;
    if (bytes[0] < 0x80) {
        return bytes[0];
    }
    size_t length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    if (bytes[0] < 0xC0 || bytes[0] > 0xF7 || length - 1 > text.length - *position) {
        return -1;
    }
    uint32_t code = bytes[0] & (0x7F >> length);
    for (size_t index = 1; index < length; index++) {
        if ((bytes[index] & 0xC0) != 0x80) {
            return -1;
        }
        code = code << 6 | (bytes[index] & 0x3F);
    }
    if (!is_character(code) || utf8_length(code) != length) {
        return -1;
    }
    *position += length - 1;
    return (int32_t)code;
}

size_t utf8_put(char *bytes, uint32_t code) {
    static const uint8_t lead[] = {0, 0, 0xC0, 0xE0, 0xF0};
    if (!is_character(code)) {
        return 0;
    }
    size_t length = utf8_length(code);
    for (size_t index = length - 1; index > 0; index--, code >>= 6) {
        bytes[index] = (char)(0x80 | (code & 0x3F));
    }
    bytes[0] = (char)(lead[length] | code);
    return length;
}

/* Controls, line separators, changes of writing direction, and the two that XML forbids. */
static bool is_unprintable(int32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
}

enum { LONGEST_ESCAPE = 5 };

/* Writes one byte of a character, and returns the length of its form. */
static int put_byte(char *to, uint8_t byte, bool unprintable, Medium medium) {
    static const char *const special[] = {[MEDIUM_TERMINAL] = "",
                                          [MEDIUM_QUOTED] = "\"\\",
                                          [MEDIUM_XML] = "<>&\"",
                                          [MEDIUM_DOT] = "&\"\\",
                                          [MEDIUM_FILE_NAME] = "%/\\"};
    if (!unprintable && !strchr(special[medium], byte)) {
        *to = (char)byte;
        return 1;
    }
    if (medium == MEDIUM_FILE_NAME) {
        return sprintf(to, "%%%02X", byte);
    }
    if (unprintable) {
        return sprintf(to, "%sx%02x", medium == MEDIUM_DOT ? "\\\\" : "\\", byte);
    }
    bool is_entity = medium == MEDIUM_XML || byte == '&';
    return is_entity ? sprintf(to, "&#%d;", byte) : sprintf(to, "\\%c", byte);
}

const char *text_escape(Scope *scope, onnxrun_string text, Medium medium) {
    char *escaped = scope_allocate(scope, text.length + 1, LONGEST_ESCAPE);
    char *end = escaped;
    for (size_t position = 0; position < text.length;) {
        size_t start = position;
        int32_t code = utf8_next(text, &position);
        bool hides_file = medium == MEDIUM_FILE_NAME && start == 0 && (code == '.' || code == '-');
        for (; start < position; start++) {
            end += put_byte(end, text.bytes[start], is_unprintable(code) || hides_file, medium);
        }
    }
    return escaped;
}

const char *text_for(Scope *scope, const char *text, Medium medium) {
    return text_escape(scope, (onnxrun_string){text, strlen(text)}, medium);
}

json_t *text_as_json(Scope *scope, const char *text) {
    json_t *json = json_string(text);
    return json ? json : json_string(printable(scope, text));
}

bool text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcasecmp(text + length - strlen(suffix), suffix) == 0;
}

bool text_to_amount(const char *text, double *amount) {
    char *end = NULL;
    *amount = strtod(text, &end);
    return end != text && !end[strspn(end, " \t")] && isfinite(*amount) && *amount >= 0;
}

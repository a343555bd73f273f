/* Translates RE2's syntax to PCRE2's. In RE2:
 *
 *   \s lacks the vertical tab, and \v is that one character
 *   \p{Han} is the script itself, without the punctuation that it shares with others
 *   \p{C} lacks the code points that are not assigned
 *   (?i) applies to every class, and before its negation: \w then has the Kelvin sign, \W not
 *   in a class, a hyphen that cannot make a range, and a bracket that starts no [:name:], are plain
 *   \12 is always octal, and a brace that starts no well-formed count is plain
 *   an assertion can be repeated, and a group's name can be any word */
#include "ops/text/re2_syntax.h"

#ifdef ONNXRUN_WITH_PCRE2
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Since 10.40, a bare name also takes in the script's extensions. */
#define SCRIPT_PREFIX (PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40 ? "sc:" : "")

enum { LONGEST_NAME = 40, CASED_CODES = 0x1F000 /* no later code point has a case */ };

typedef struct Translator {
    const char *start, *next, *end; /* of the pattern, which a NUL follows */
    const char *part;               /* the start of what is being translated */
    Region *region;
    pcre2_general_context *memory;
    Translation *out;
    bool lacks_memory;
    int folded_properties;
    int depth;
    bool folds[MAX_REGEX_DEPTH + 1]; /* whether (?i) holds, in each open group */
} Translator;

/* A class that has a name. The kind is d, s or w; p for a property; or : for one of POSIX's. */
typedef struct Set {
    char kind;
    bool negated;
    char name[LONGEST_NAME + 1];
} Set;

static void put_bytes(Translator *translator, const char *bytes, size_t count) {
    Translation *out = translator->out;
    for (size_t index = 0; index < count && !translator->lacks_memory; index++) {
        out->text = region_grow(translator->region, out->text, out->length, 1);
        out->origins = region_grow(translator->region, out->origins, out->length, sizeof(size_t));
        translator->lacks_memory = !out->text || !out->origins;
        if (!translator->lacks_memory) {
            out->text[out->length] = bytes[index];
            out->origins[out->length++] = translator->part - translator->start;
        }
    }
}

PRINTF_LIKE(2) static void put(Translator *translator, const char *format, ...) {
    char text[2 * LONGEST_NAME];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    put_bytes(translator, text, length);
}

static void copy(Translator *translator, size_t count) {
    count = minimum((int64_t)count, translator->end - translator->next);
    put_bytes(translator, translator->next, count);
    translator->next += count;
}

static bool take(Translator *translator, const char *text) {
    bool found = strncmp(translator->next, text, strlen(text)) == 0;
    translator->next += found ? strlen(text) : 0;
    return found;
}

static bool is_one_of(char byte, const char *bytes) { return byte && strchr(bytes, byte); }

static bool folds(const Translator *translator) { return translator->folds[translator->depth]; }

/* Reads a name that may start with ^, and its closing text. */
static bool take_name(Translator *translator, const char *from, const char *closing, Set *set) {
    set->negated ^= *from == '^';
    from += *from == '^';
    size_t length = strspn(from, LETTERS "_");
    if (length > LONGEST_NAME || strncmp(from + length, closing, strlen(closing)) != 0) {
        return false;
    }
    memcpy(set->name, from, length);
    translator->next = from + length + strlen(closing);
    return true;
}

static bool take_set(Translator *translator, bool in_class, Set *set) {
    const char *at = translator->next;
    if (in_class && at[0] == '[' && at[1] == ':') {
        *set = (Set){':'};
        return take_name(translator, at + 2, ":]", set);
    }
    if (at[0] != '\\' || !is_one_of(at[1], "dswpDSWP")) {
        return false;
    }
    *set = (Set){(char)(at[1] | ' '), .negated = at[1] < 'a'};
    if (set->kind == 'p' && !is_one_of(at[2], LETTERS)) {
        return at[2] == '{' && take_name(translator, at + 3, "}", set);
    }
    set->name[0] = (char)(set->kind == 'p' ? at[2] : '\0');
    translator->next += set->kind == 'p' ? 3 : 2;
    return true;
}

static bool is_named(const Set *set, const char *names) {
    char word[LONGEST_NAME + 3];
    snprintf(word, sizeof word, " %s ", set->name);
    return strstr(names, word) != NULL;
}

static const char *script_prefix(const Set *set) {
    bool is_category = strlen(set->name) <= 2 && !is_named(set, " Yi ");
    return is_category || is_named(set, " Any ") ? "" : SCRIPT_PREFIX;
}

/* Whether (?i) holds, and the set has a character whose other case it lacks. */
static bool grows_by_folding(const Translator *translator, const Set *set) {
    const char *names = set->kind == 'p' ? " L Ll Lt Lu M Mn Common Greek Inherited "
                                         : " alnum alpha ascii graph lower print upper word ";
    return folds(translator) && (set->kind == 'w' || is_named(set, names));
}

static bool has_code(const pcre2_code *property, pcre2_match_data *data, uint32_t code) {
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    int last = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4];
    for (int index = last; index > 0; index--, code >>= 6) {
        bytes[index] = 0x80 | (code & 0x3F);
    }
    bytes[0] = leads[last] | code;
    return pcre2_match(property, bytes, last + 1, 0, 0, data, NULL) >= 0;
}

/* PCRE2 folds ranges but no properties, so this asks it for the ranges of one. */
static void put_ranges_of(Translator *translator, const Set *set) {
    if (++translator->folded_properties > MAX_REGEX_FOLDED_PROPERTIES) {
        return;
    }
    char text[2 * LONGEST_NAME];
    int length = snprintf(text, sizeof text, "\\p{%s%s}", script_prefix(set), set->name);
    int problem = 0;
    size_t offset = 0;
    pcre2_compile_context *context = pcre2_compile_context_create(translator->memory);
    const pcre2_code *property =
        context ? pcre2_compile((PCRE2_SPTR)text, length, PCRE2_UTF | PCRE2_ANCHORED, &problem,
                                &offset, context)
                : NULL;
    pcre2_match_data *data = pcre2_match_data_create(1, translator->memory);
    /* The first match allocates what all others use. */
    translator->lacks_memory |=
        !property || !data ||
        pcre2_match(property, (PCRE2_SPTR) "a", 1, 0, 0, data, NULL) == PCRE2_ERROR_NOMEMORY;
    for (uint32_t code = 0; code < CASED_CODES && !translator->lacks_memory; code++) {
        uint32_t first = code;
        while (code < CASED_CODES && has_code(property, data, code)) {
            code++;
        }
        if (code > first) {
            put(translator, "\\x{%x}-\\x{%x}", first, code - 1);
        }
    }
}

/* Writes the set as members of a class. If it grows by folding, it is not negated. */
static void put_set(Translator *translator, const Set *set) {
    bool negated = set->negated;
    if (set->kind == 's') {
        put(translator, negated ? "\\S\\x0b" : "\\t\\n\\f\\r ");
    } else if (set->kind == ':') {
        put(translator, "[:%s%s:]", negated ? "^" : "", set->name);
    } else if (set->kind != 'p') {
        put(translator, "\\%c", negated ? set->kind - ' ' : set->kind);
    } else if (is_named(set, " C ")) {
        put(translator, negated ? "\\pL\\pM\\pN\\pP\\pS\\pZ\\p{Cn}" : "\\p{Cc}\\p{Cf}\\p{Co}");
    } else {
        put(translator, "\\%c{%s%s}", negated ? 'P' : 'p', script_prefix(set), set->name);
    }
    if (grows_by_folding(translator, set) && set->kind == 'p') {
        put_ranges_of(translator, set);
    } else if (grows_by_folding(translator, set)) {
        put(translator, "ks"); /* the two letters with a third form beyond ASCII */
    }
}

/* Translates what a backslash starts, unless that is a set. */
static void translate_escape(Translator *translator) {
    const char *at = translator->next + 1;
    size_t octal = minimum((int64_t)strspn(at, "01234567"), 3);
    if (octal > 1 || *at == '0') {
        put(translator, "\\o{%.*s}", (int)octal, at);
        translator->next = at + octal;
    } else if (take(translator, "\\v")) {
        put(translator, "\\x0b");
    } else if (is_one_of(*at, "xopPNgk") && at[1] == '{') {
        copy(translator, strcspn(at, "}") + 2);
    } else {
        copy(translator,
             *at == 'x' ? 2 + minimum((int64_t)strspn(at + 1, DIGITS "abcdefABCDEF"), 2) : 2);
    }
}

/* One character of a class, escaped if it could mean anything else. */
static void translate_character(Translator *translator) {
    if (*translator->next == '\\') {
        translate_escape(translator);
        return;
    }
    put(translator, "%s", is_one_of(*translator->next, "-[]^:.=") ? "\\" : "");
    do {
        copy(translator, 1);
    } while ((*translator->next & 0xC0) == 0x80);
}

/* The kinds of set that a class has had so far. */
typedef struct Seen {
    bool named, negated_ascii;
} Seen;

/* Translates the next member of a class. As an alternative, it is a class of its own and a bar.
 * False means that it has to be one: for a negation that comes after folding, and because PCRE2
 * 10.42 loses the wide characters of \W and its kind in a class that has \p or [:name:] too. */
static bool translate_member(Translator *translator, bool as_alternative, Seen *seen) {
    Set set;
    bool is_set = take_set(translator, true, &set);
    bool negates_last = is_set && set.negated && grows_by_folding(translator, &set);
    seen->named |= is_set && (set.kind == 'p' || set.kind == ':');
    seen->negated_ascii |= is_set && set.kind != 'p' && set.negated;
    if (!as_alternative && (negates_last || (seen->named && seen->negated_ascii))) {
        return false;
    }
    put(translator, "%s%s", as_alternative ? "[" : "", negates_last ? "^" : "");
    if (is_set) {
        set.negated &= !negates_last;
        put_set(translator, &set);
    } else {
        translate_character(translator);
        if (translator->next[0] == '-' && translator->next[1] != ']') {
            copy(translator, 1);
            translate_character(translator);
        }
    }
    put(translator, "%s", as_alternative ? "]|" : "");
    return true;
}

/* A class in brackets, or a lone set. */
static bool translate_class_as(Translator *translator, bool alternatives) {
    bool bracketed = take(translator, "[");
    bool negated = bracketed && take(translator, "^");
    put(translator, alternatives ? negated ? "(?:(?!" : "(?:(?=" : negated ? "[^" : "[");
    Seen seen = {0};
    do {
        if (!translate_member(translator, alternatives, &seen)) {
            return false;
        }
    } while (bracketed && translator->next < translator->end && *translator->next != ']');
    if (!bracketed || take(translator, "]")) {
        put(translator, alternatives ? "(?!))(?s:.))" : "]");
    }
    return true;
}

static void translate_class(Translator *translator) {
    size_t length = translator->out->length;
    if (!translate_class_as(translator, false)) {
        translator->out->length = length;
        translator->next = translator->part;
        translate_class_as(translator, true);
    }
}

/* "(", "(?P<name>", "(?flags:", or "(?flags)", which opens nothing. */
static void translate_opening(Translator *translator) {
    const char *at = translator->next;
    size_t flags = at[1] == '?' ? strspn(at + 2, "imsU-") : 0;
    bool folding = folds(translator);
    for (size_t index = 0; index < flags; index++) {
        folding = at[2 + index] == 'i' ? !memchr(at + 2, '-', index) : folding;
    }
    bool only_sets_flags = at[1] == '?' && at[2 + flags] == ')';
    translator->depth += !only_sets_flags && translator->depth < MAX_REGEX_DEPTH;
    translator->folds[translator->depth] = folding;
    copy(translator, only_sets_flags ? flags + 3 : 1);
    bool is_named_group = !only_sets_flags && (take(translator, "?P<") || take(translator, "?<"));
    if (is_named_group) {
        const char *closing = translator->next + strcspn(translator->next, ">=!()");
        translator->next = *closing == '>' ? closing + 1 : at + 1;
    }
}

static size_t number_length(const char *text) { return *text == '0' ? 1 : strspn(text, DIGITS); }

/* Whether the text starts with {n}, {n,} or {n,m}. */
static bool starts_count(const char *text) {
    size_t length = number_length(++text);
    text += length;
    text += *text == ',' ? 1 + number_length(text + 1) : 0;
    return length > 0 && *text == '}';
}

static bool starts_set(const Translator *translator) {
    Translator ahead = {.next = translator->next};
    Set set;
    return take_set(&ahead, false, &set);
}

static void translate_part(Translator *translator) {
    const char *at = translator->part = translator->next;
    if (*at == '[' || (*at == '\\' && starts_set(translator))) {
        translate_class(translator);
    } else if (*at == '(') {
        translate_opening(translator);
    } else if (is_one_of(*at, "^$") || (*at == '\\' && is_one_of(at[1], "AbBz"))) {
        put(translator, "(?:");
        copy(translator, *at == '\\' ? 2 : 1);
        put(translator, ")");
    } else if (*at == '\\' && at[1] == 'Q') {
        const char *closing = memmem(at, translator->end - at, "\\E", 2);
        copy(translator, (closing ? closing + 2 : translator->end) - at);
    } else if (*at == '\\') {
        translate_escape(translator);
    } else {
        translator->depth -= *at == ')' && translator->depth > 0;
        put(translator, "%s", *at == '{' && !starts_count(at) ? "\\" : "");
        copy(translator, 1);
    }
}

Status re2_translate(const Packing *packing, String pattern, Region *region,
                     pcre2_general_context *memory, Translation *translation) {
    if (pattern.length > MAX_REGEX_BYTES) {
        return packing_fail(packing, "the pattern is past the limit of %d bytes", MAX_REGEX_BYTES);
    }
    *translation = (Translation){0};
    const char *start = pattern.bytes;
    Translator translator = {start,  start,      start + pattern.length, start, region,
                             memory, translation};
    while (translator.next < translator.end) {
        translate_part(&translator);
    }
    if (translator.folded_properties > MAX_REGEX_FOLDED_PROPERTIES) {
        return packing_fail(packing, "the pattern ignores the case of more than %d \\p classes",
                            MAX_REGEX_FOLDED_PROPERTIES);
    }
    return translator.lacks_memory ? error_out_of_memory(packing->store->error) : ONNXRUN_OK;
}
#endif

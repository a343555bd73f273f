/* Reads a suite through libyaml, adding the checks that it leaves out. The walk follows the suite's
 * fixed shape, so an alias that makes a cycle is refused as a value of the wrong kind. */
#include "formats/suite.h"

#include <string.h>
#include <yaml.h>

#include "base/limits.h"
#include "formats/text.h"

typedef struct Reader {
    Scope *scope;
    yaml_document_t *document;
    Suite *suite;
} Reader;

typedef bool PairReader(Reader *reader, const yaml_node_t *key, const yaml_node_t *value);

static size_t line_of(const yaml_node_t *node) { return node->start_mark.line + 1; }

static const char *text_of(const yaml_node_t *node) { return (char *)node->data.scalar.value; }

static bool is_key(const yaml_node_t *key, const char *name) { return !strcmp(text_of(key), name); }

static bool is_blank(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE && node->data.scalar.length == 0;
}

static bool fail_expecting(const Reader *reader, const yaml_node_t *node, const char *expected) {
    if (node->type == YAML_SCALAR_NODE && !is_blank(node)) {
        return scope_fail(reader->scope, "line %zu: expected %s, not '%.80s'", line_of(node),
                          expected, text_of(node));
    }
    return scope_fail(reader->scope, "line %zu: expected %s", line_of(node), expected);
}

static bool read_text(const Reader *reader, const yaml_node_t *node, const char *expected,
                      const char **text) {
    if (node->type != YAML_SCALAR_NODE || is_blank(node) ||
        strlen(text_of(node)) != node->data.scalar.length) {
        return fail_expecting(reader, node, expected);
    }
    *text = text_of(node);
    return true;
}

static bool read_mapping(Reader *reader, const yaml_node_t *node, const char *expected,
                         PairReader *read_pair) {
    if (node->type != YAML_MAPPING_NODE) {
        return fail_expecting(reader, node, expected);
    }
    NameTable *seen = name_table_create(reader->scope);
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(reader->document, pair->key);
        const char *name = NULL;
        REQUIRE(read_text(reader, key, "a name", &name));
        if (name_table_get(seen, name) >= 0) {
            return scope_fail(reader->scope, "line %zu: '%s' is given twice", line_of(key), name);
        }
        name_table_set(seen, name, 0);
        REQUIRE(read_pair(reader, key, yaml_document_get_node(reader->document, pair->value)));
    }
    return true;
}

/* The last choice of key: `keys` lists all of them for the message. */
static bool read_tolerance(const Reader *reader, const yaml_node_t *key, const yaml_node_t *value,
                           const char *keys, Tolerance *tolerance) {
    if (!is_key(key, "rtol") && !is_key(key, "atol")) {
        return fail_expecting(reader, key, keys);
    }
    const char *expected = "a number such as 0.001 or 1e-3";
    const char *text = NULL;
    REQUIRE(read_text(reader, value, expected, &text));
    double *part = is_key(key, "rtol") ? &tolerance->relative : &tolerance->absolute;
    return text_to_amount(text, part) || fail_expecting(reader, value, expected);
}

static bool read_entry_pair(Reader *reader, const yaml_node_t *key, const yaml_node_t *value) {
    SuiteEntry *entry = &reader->suite->entries[reader->suite->entry_count];
    return is_key(key, "path")
               ? read_text(reader, value, "a path", &entry->path)
               : read_tolerance(reader, key, value, "path, rtol or atol", &entry->tolerance);
}

static bool read_entries(Reader *reader, const yaml_node_t *list) {
    if (list->type != YAML_SEQUENCE_NODE) {
        return fail_expecting(reader, list, "a list of paths, each after '- '");
    }
    Suite *suite = reader->suite;
    const yaml_node_item_t *items = list->data.sequence.items.start;
    size_t count = list->data.sequence.items.top - items;
    suite->entries = scope_allocate(reader->scope, count, sizeof(SuiteEntry));
    for (; suite->entry_count < count; suite->entry_count++) {
        const yaml_node_t *item =
            yaml_document_get_node(reader->document, items[suite->entry_count]);
        SuiteEntry *entry = &suite->entries[suite->entry_count];
        *entry = (SuiteEntry){.tolerance = TOLERANCE_UNSET, .line = line_of(item)};
        REQUIRE(item->type == YAML_SCALAR_NODE
                    ? read_text(reader, item, "a path", &entry->path)
                    : read_mapping(reader, item, "a path", read_entry_pair));
        REQUIRE(entry->path || fail_expecting(reader, item, "the key 'path'"));
    }
    return true;
}

static bool read_known_failure(Reader *reader, const yaml_node_t *key, const yaml_node_t *value) {
    Suite *suite = reader->suite;
    suite->known_failures = scope_grow(reader->scope, suite->known_failures,
                                       suite->known_failure_count, sizeof(KnownFailure));
    KnownFailure *failure = &suite->known_failures[suite->known_failure_count++];
    *failure = (KnownFailure){.name = text_of(key), .line = line_of(key)};
    return read_text(reader, value, "the reason why the case fails", &failure->reason);
}

static bool read_skipped(Reader *reader, const yaml_node_t *key, const yaml_node_t *value) {
    REQUIRE(read_known_failure(reader, key, value));
    reader->suite->known_failures[reader->suite->known_failure_count - 1].is_not_run = true;
    return true;
}

static bool read_suite_pair(Reader *reader, const yaml_node_t *key, const yaml_node_t *value) {
    if (is_key(key, "cases")) {
        return read_entries(reader, value);
    }
    if (is_key(key, "known_failures") || is_key(key, "skip")) {
        PairReader *read_pair = is_key(key, "skip") ? read_skipped : read_known_failure;
        return is_blank(value) || read_mapping(reader, value, "lines of 'case: reason'", read_pair);
    }
    if (is_key(key, "root")) {
        return read_text(reader, value, "a path", &reader->suite->root);
    }
    return read_tolerance(reader, key, value, "cases, known_failures, skip, root, rtol or atol",
                          &reader->suite->tolerance);
}

static void delete_parser(void *parser) { yaml_parser_delete(parser); }

static void delete_document(void *document) { yaml_document_delete(document); }

static yaml_parser_t *create_parser(Scope *scope, onnxrun_string text) {
    yaml_parser_t *parser = scope_allocate(scope, 1, sizeof *parser);
    if (!yaml_parser_initialize(parser)) {
        scope_fail(scope, "out of memory");
        return NULL;
    }
    yaml_parser_set_input_string(parser, (const unsigned char *)text.bytes, text.length);
    return scope_adopt(scope, parser, delete_parser);
}

static bool fail_parsing(Scope *scope, const yaml_parser_t *parser) {
    if (parser->error == YAML_READER_ERROR) {
        return scope_fail(scope, "byte %zu: %s; save the suite as UTF-8", parser->problem_offset,
                          parser->problem);
    }
    return scope_fail(scope, "line %zu: %s", parser->problem_mark.line + 1,
                      parser->problem ? parser->problem : "out of memory");
}

static bool has_anchor(const yaml_event_t *event) {
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
}

/* A pass over the events, which can stop early where loading the document cannot. */
static bool check_limits(Scope *scope, yaml_parser_t *parser) {
    int depth = 0;
    int anchors = 0;
    int top_levels = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        REQUIRE(yaml_parser_parse(parser, &event) || fail_parsing(scope, parser));
        size_t line = event.start_mark.line + 1;
        type = event.type;
        anchors += has_anchor(&event);
        yaml_event_delete(&event);
        bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        top_levels += opens && depth == 0;
        depth += opens - (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT);
        if (depth > MAX_SUITE_DEPTH || anchors > MAX_SUITE_ANCHORS) {
            return scope_fail(scope, "line %zu: past the limit of %d levels or %d anchors", line,
                              MAX_SUITE_DEPTH, MAX_SUITE_ANCHORS);
        }
        if (top_levels > 1) {
            return scope_fail(scope, "line %zu: a second document; give it its own file", line);
        }
    }
    return true;
}

static bool parse_suite(Scope *scope, onnxrun_string text, Suite *suite) {
    yaml_parser_t *checker = create_parser(scope, text);
    yaml_parser_t *loader = create_parser(scope, text);
    REQUIRE(checker && loader && check_limits(scope, checker));
    Reader reader = {scope, scope_allocate(scope, 1, sizeof(yaml_document_t)), suite};
    REQUIRE(yaml_parser_load(loader, reader.document) || fail_parsing(scope, loader));
    scope_adopt(scope, reader.document, delete_document);
    const yaml_node_t *root = yaml_document_get_root_node(reader.document);
    REQUIRE(!root || read_mapping(&reader, root, "'cases:'", read_suite_pair));
    return suite->entry_count > 0 || scope_fail(scope, "the suite lists no cases");
}

/* Text pasted from a page brings along what YAML then trips over, often a line later. */
static bool blame_pasting(Scope *scope, onnxrun_string text) {
    static const struct {
        const char *bytes, *name;
    } suspects[] = {{"\xC2\xA0", "a no-break space"}, {"```", "a Markdown fence"}};
    for (size_t index = 0; index < sizeof suspects / sizeof *suspects; index++) {
        const char *found =
            memmem(text.bytes, text.length, suspects[index].bytes, strlen(suspects[index].bytes));
        size_t line = 1;
        for (const char *byte = text.bytes; found && byte < found; byte++) {
            line += *byte == '\n';
        }
        if (found) {
            return scope_fail(scope, "%s (line %zu has %s)",
                              scope_format(scope, "%s", scope->error.message), line,
                              suspects[index].name);
        }
    }
    return false;
}

bool suite_read(Scope *scope, Stream *stream, Suite *suite) {
    *suite = (Suite){.tolerance = TOLERANCE_UNSET};
    onnxrun_string text;
    REQUIRE(stream_take_rest(scope, stream, MAX_SUITE_BYTES, &text));
    return parse_suite(scope, text, suite) || blame_pasting(scope, text);
}

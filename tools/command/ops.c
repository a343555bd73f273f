/* onnxrun ops: the supported operators, with their opsets and types. */
#include <stdlib.h>
#include <string.h>

#include "command/actions.h"
#include "command/print.h"

static const char *domain_of(const onnxrun_operator *entry) {
    return entry->domain && entry->domain[0] ? entry->domain : "ai.onnx";
}

static int compare_operators(const void *first, const void *second) {
    const onnxrun_operator *a = first;
    const onnxrun_operator *b = second;
    int order = strcmp(domain_of(a), domain_of(b));
    order = order ? order : strcmp(a->name, b->name);
    return order ? order : a->first_opset - b->first_opset;
}

static json_t *operator_as_json(const onnxrun_operator *entry) {
    json_t *types = json_array();
    for (onnxrun_type type = 1; element_kind(type); type++) {
        if (entry->types >> type & 1) {
            json_array_append_new(types, json_string(onnxrun_type_name(type)));
        }
    }
    return json_pack("{ss ss si si sb so}", "domain", domain_of(entry), "name", entry->name,
                     "first_opset", entry->first_opset, "last_opset", entry->last_opset, "lowered",
                     entry->lowered, "types", types);
}

static void print_operator(const onnxrun_operator *entry) {
    printf("%-26s %-28s %2d-%-2d ", domain_of(entry), entry->name, entry->first_opset,
           entry->last_opset);
    for (onnxrun_type type = 1; element_kind(type); type++) {
        if (entry->types >> type & 1) {
            printf(" %s", onnxrun_type_name(type));
        }
    }
    puts(entry->lowered ? " (lowered)" : "");
}

bool action_ops(Scope *scope, const Options *options) {
    onnxrun_operator *entries = NULL;
    size_t count = 0;
    for (onnxrun_operator entry; onnxrun_operator_at(count, &entry); count++) {
        entries = scope_grow(scope, entries, count, sizeof entry);
        entries[count] = entry;
    }
    if (entries) {
        qsort(entries, count, sizeof *entries, compare_operators);
    }
    json_t *list = options->json ? json_array() : NULL;
    for (size_t index = 0; index < count; index++) {
        if (options->json) {
            json_array_append_new(list, operator_as_json(&entries[index]));
        } else {
            print_operator(&entries[index]);
        }
    }
    return !options->json || print_json(scope, list);
}

/* Finds the rules for a node, and tells which operators and opsets they cover. */
#include <string.h>

#include "parser/lower/rewrite.h"
#include "parser/parser.h"

#define RULES(name) extern const Rule name##_rules[];
#include "parser/lower/rule_lists.h"
#undef RULES

static const Rule *const rule_lists[] = {
#define RULES(name) name##_rules,
#include "parser/lower/rule_lists.h"
#undef RULES
};

int parser_newest_opset(const char *domain) {
    static const struct {
        const char *domain;
        int opset;
    } newest[] = {{"", 29},
                  {"ai.onnx.ml", 5},
                  {"ai.onnx.preview", 1},
                  {"ai.onnx.preview.training", 1},
                  {"com.microsoft", 1},
                  {"npu", 1}};
    for (size_t index = 0; index < COUNT_OF(newest); index++) {
        if (strcmp(newest[index].domain, domain) == 0) {
            return newest[index].opset;
        }
    }
    return 0;
}

static const char *domain_of(const Rule *rule) { return rule->domain ? rule->domain : ""; }

bool parser_lowered_operator_at(size_t index, onnxrun_operator *entry) {
    static const Rule constant = {"Constant", 1, NEWEST};
    const Rule *found = index-- == 0 ? &constant : NULL;
    for (size_t list = 0; !found && list < COUNT_OF(rule_lists); list++) {
        for (const Rule *rule = rule_lists[list]; !found && rule->name; rule++) {
            found = rule->only_form && index-- == 0 ? rule : NULL;
        }
    }
    if (found) {
        *entry = (onnxrun_operator){domain_of(found), found->name, found->first_opset,
                                    parser_newest_opset(domain_of(found)), .lowered = true};
    }
    return found != NULL;
}

void rewrite_apply_rules(Rewrite *rewrite) {
    const Node *node = rewrite->node;
    for (size_t list = 0; list < COUNT_OF(rule_lists); list++) {
        for (const Rule *rule = rule_lists[list]; rule->name; rule++) {
            if (rule->name[0] == node->type[0] && rewrite->opset >= rule->first_opset &&
                rewrite->opset <= rule->last_opset && strcmp(rule->name, node->type) == 0 &&
                strcmp(domain_of(rule), node->domain) == 0 && !rewrite->replaced &&
                rewrite->status == ONNXRUN_OK) {
                rewrite->current = rewrite->node;
                rule->apply(rewrite);
            }
        }
    }
}

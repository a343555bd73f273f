/* Lists every family of operators. Constructors would not survive a static link. */
#include <string.h>

#include "runtime/operator.h"

/* The build writes a line there for each file that defines `const Operator NAME_operators[]`. */
#define FAMILY(name) extern const Operator name##_operators[];
#include "ops/families.h"
#undef FAMILY

static const Operator *const families[] = {
#define FAMILY(name) name##_operators,
#include "ops/families.h"
#undef FAMILY
    NULL,
};

const Operator *operator_find(const char *domain, const char *name) {
    for (const Operator *const *family = families; *family; family++) {
        for (const Operator *op = *family; op->name; op++) {
            if (op->name[0] == name[0] && strcmp(op->name, name) == 0 &&
                strcmp(op->domain ? op->domain : "", domain) == 0) {
                return op;
            }
        }
    }
    return NULL;
}

const Operator *operator_at(size_t index) {
    for (const Operator *const *family = families; *family; family++) {
        for (const Operator *op = *family; op->name; op++) {
            if (index-- == 0) {
                return op;
            }
        }
    }
    return NULL;
}

/* Making an image copies all that a model's graphs lead to, as a copying garbage collector does,
 * and turns each pointer into an offset. Loading copies that back, and adds addresses to the places
 * on a list of relocations. Only the same build ever reads an image, so structs go as they are.
 *
 * An image is a Preamble, the structs, the relocations, the weights and the tables. */
#include "exec/load/image.h"

#include <string.h>

#include "base/hash.h"
#include "parser/table.h"
#include "runtime/weights.h"

_Static_assert(sizeof(Constant) == 344 && sizeof(Value) == 48 && sizeof(Node) == 136 &&
                   sizeof(Attribute) == 40 && sizeof(Graph) == 72 && sizeof(onnxrun_port) == 56 &&
                   sizeof(ParsedModel) == 128 && sizeof(KeptWeights) == 32,
               "if a new field is a pointer, its struct's function below must follow or clear it");

typedef enum Section { STRUCTS, WEIGHTS, TABLES, SECTION_COUNT } Section;

enum {
    /* Smaller constants go with the structs, so that reading them touches no further pages. */
    LEAST_MAPPED_BYTES = 1 << 10,
    /* Reading rows from the disk one by one is slow, so it has to save something. */
    LEAST_TABLE_BYTES = 16 << 20,
};

typedef struct Preamble {
    _Alignas(MEMORY_ALIGNMENT) uint64_t checksum; /* of the structs and the relocations */
    int64_t struct_bytes, relocation_count;
    int64_t weights_offset, tables_offset;
} Preamble;

/* The first of the structs. */
typedef struct Root {
    ParsedModel parsed;
    Graph **graphs;
    int graph_count, node_count;
    int64_t weight_count;
} Root;

typedef struct Copier Copier;

/* Follows or clears each pointer of one item, which is a copy. */
typedef void Visit(Copier *copier, void *item);

/* An array, or a single struct. */
typedef struct Object {
    void *bytes; /* a copy if it has a `visit`; otherwise the original */
    int64_t size, item_size, offset;
    Visit *visit;
    Section section;
    struct Object *next;
} Object;

struct Copier {
    Region *region;
    Table objects; /* by the address of the original */
    Table gathers; /* Constant -> how many of its readers take only some rows of it */
    Object *current, **end;
    int64_t sizes[SECTION_COUNT];
    int64_t *relocations; /* SECTION_COUNT * the pointer's offset + the section that it points to */
    int64_t relocation_count;
    bool failed;
};

/* ---- Copying --------------------------------------------------------------------------------- */

/* Every object is followed by a zero, which ends a string. */
static Object *add_object(Copier *copier, Object object) {
    Object *added = region_copy(copier->region, &object, 1, sizeof object);
    void *bytes =
        object.visit ? region_copy(copier->region, object.bytes, object.size, 1) : object.bytes;
    if (!added || !bytes) {
        return NULL;
    }
    int64_t *used = &copier->sizes[object.section];
    added->bytes = bytes;
    added->offset = round_up(*used, object.size < MEMORY_ALIGNMENT ? 16 : MEMORY_ALIGNMENT);
    *used = added->offset + object.size + 1;
    *copier->end = added;
    copier->end = &added->next;
    return added;
}

/* `field` is a pointer within the current object. */
static void follow_into(Copier *copier, const void *field, Object wanted) {
    memcpy(&wanted.bytes, field, sizeof wanted.bytes);
    if (!wanted.bytes || copier->failed) {
        return;
    }
    Object *object = table_find(&copier->objects, wanted.bytes);
    if (!object || object->size != wanted.size || object->visit != wanted.visit) {
        const bool is_first = !object && wanted.size > 0;
        object = add_object(copier, wanted);
        copier->failed |= is_first && table_put(&copier->objects, wanted.bytes, object, NULL);
    }
    copier->relocations =
        region_grow(copier->region, copier->relocations, copier->relocation_count, sizeof(int64_t));
    copier->failed |= !object || !copier->relocations;
    if (!copier->failed) {
        const int64_t place =
            copier->current->offset + ((char *)field - (char *)copier->current->bytes);
        copier->relocations[copier->relocation_count++] = SECTION_COUNT * place + object->section;
        memcpy((void *)field, &object->offset, sizeof object->offset);
    }
}

static void follow(Copier *copier, const void *field, int64_t count, int64_t item_size,
                   Visit *visit) {
    follow_into(copier, field, (Object){NULL, count * item_size, item_size, .visit = visit});
}

static void follow_data(Copier *copier, const void *field, int64_t size, Section section) {
    follow_into(copier, field,
                (Object){NULL, size, .section = size < LEAST_MAPPED_BYTES ? STRUCTS : section});
}

/* ---- What points where ----------------------------------------------------------------------- */

static Visit visit_node, visit_graph, visit_constant;

static void follow_text(Copier *copier, void *field) {
    const char *text = *(const char **)field;
    follow(copier, field, text ? (int64_t)strlen(text) : 0, 1, NULL);
}

static void visit_string(Copier *copier, void *item) {
    String *string = item;
    follow(copier, &string->bytes, (int64_t)string->length, 1, NULL);
}

static void follow_constant(Copier *copier, Constant **field) {
    follow(copier, field, 1, sizeof **field, visit_constant);
}

/* The constant is a copy by now, so it is known by its data. */
static bool is_table(const Copier *copier, const Constant *constant) {
    const int *gathers = table_find(&copier->gathers, constant->tensor.data);
    return gathers && *gathers == constant->readers;
}

static void visit_constant(Copier *copier, void *item) {
    Constant *constant = item;
    *constant =
        (Constant){constant->tensor, .readers = constant->readers, .is_tied = constant->is_tied};
    Tensor *tensor = &constant->tensor;
    tensor->buffer = NULL;
    if (tensor->type == ONNXRUN_STRING) {
        follow(copier, &tensor->data, tensor_count(tensor), sizeof(String), visit_string);
    } else if (tensor->data) {
        follow_data(copier, &tensor->data, tensor_bytes(tensor),
                    is_table(copier, constant) ? TABLES : WEIGHTS);
    }
}

static void follow_node(Copier *copier, void *field) {
    follow(copier, field, 1, sizeof(Node), visit_node);
}

static void follow_graph(Copier *copier, void *field) {
    follow(copier, field, 1, sizeof(Graph), visit_graph);
}

static void visit_value(Copier *copier, void *item) {
    Value *value = item;
    follow_text(copier, &value->name);
    follow_node(copier, &value->producer);
    follow_constant(copier, &value->constant);
    follow_constant(copier, &value->default_value);
}

static void follow_value(Copier *copier, void *field) {
    follow(copier, field, 1, sizeof(Value), visit_value);
}

static void visit_attribute(Copier *copier, void *item) {
    Attribute *attribute = item;
    const AttributeKind kind = attribute->kind;
    follow_text(copier, &attribute->name);
    if (kind == ATTRIBUTE_TENSOR) {
        follow_constant(copier, &attribute->tensor);
    } else if (kind == ATTRIBUTE_GRAPH) {
        follow_graph(copier, &attribute->graph);
    } else if (kind == ATTRIBUTE_STRING || kind == ATTRIBUTE_STRINGS) {
        follow(copier, &attribute->strings, attribute->count, sizeof(String), visit_string);
    } else {
        const bool has_ints = kind == ATTRIBUTE_INT || kind == ATTRIBUTE_INTS;
        const int64_t size = has_ints ? sizeof *attribute->ints : sizeof *attribute->floats;
        follow_data(copier, &attribute->ints, attribute->count * size, WEIGHTS);
    }
}

static void visit_record(Copier *copier, void *item) {
    KeptWeights *record = item;
    follow_into(copier, &record->data, (Object){NULL, record->size, .section = WEIGHTS});
    follow(copier, &record->next, 1, sizeof *record, visit_record);
}

static void visit_node(Copier *copier, void *item) {
    Node *node = item;
    node->op = NULL;
    node->packed = NULL;
    node->derived = NULL;
    follow_text(copier, &node->name);
    follow_text(copier, &node->domain);
    follow_text(copier, &node->type);
    follow_text(copier, &node->origin.name);
    follow_text(copier, &node->origin.type);
    follow(copier, &node->inputs, node->input_count, sizeof(Value *), follow_value);
    follow(copier, &node->outputs, node->output_count, sizeof(Value *), follow_value);
    follow(copier, &node->attributes, node->attribute_count, sizeof(Attribute), visit_attribute);
    follow(copier, &node->packing_log, 1, sizeof(KeptWeights), visit_record);
}

static void visit_port(Copier *copier, void *item) {
    onnxrun_port *port = item;
    follow_text(copier, &port->name);
    follow(copier, &port->shape, maximum(port->rank, 0), sizeof(int64_t), NULL);
    follow(copier, &port->dimension_names, maximum(port->rank, 0), sizeof(char *), follow_text);
    follow(copier, &port->contents, 1, sizeof *port, visit_port);
}

static void visit_graph(Copier *copier, void *item) {
    Graph *graph = item;
    graph->store = NULL;
    follow(copier, &graph->nodes, graph->node_count, sizeof(Node *), follow_node);
    follow(copier, &graph->values, graph->value_count, sizeof(Value *), follow_value);
    follow(copier, &graph->inputs, graph->input_count, sizeof(Value *), follow_value);
    follow(copier, &graph->outputs, graph->output_count, sizeof(Value *), follow_value);
    follow(copier, &graph->declared_outputs, graph->output_count, sizeof(onnxrun_port), visit_port);
}

static void visit_root(Copier *copier, void *item) {
    Root *root = item;
    ParsedModel *parsed = &root->parsed;
    onnxrun_metadata *about = &parsed->metadata;
    parsed->files = NULL;
    follow(copier, &parsed->inputs, parsed->graph->input_count, sizeof(onnxrun_port), visit_port);
    follow(copier, &parsed->outputs, parsed->graph->output_count, sizeof(onnxrun_port), visit_port);
    follow(copier, &parsed->locations, parsed->location_count, sizeof(char *), follow_text);
    follow_graph(copier, &parsed->graph);
    follow(copier, &root->graphs, root->graph_count, sizeof(Graph *), follow_graph);
    follow_text(copier, &about->producer);
    follow_text(copier, &about->domain);
    follow_text(copier, &about->description);
    follow_text(copier, &about->graph_name);
    follow_text(copier, &about->graph_description);
    follow(copier, &about->keys, (int64_t)about->property_count, sizeof(char *), follow_text);
    follow(copier, &about->values, (int64_t)about->property_count, sizeof(char *), follow_text);
}

/* ---- The image ------------------------------------------------------------------------------- */

static void count_gathers(Copier *copier, const Node *node) {
    enum { INDICES = 1 };
    const bool gathers = node_is(node, "Gather") || strcmp(node->type, "GatherBlockQuantized") == 0;
    if (!gathers || attribute_int(node, "axis", 0) || attribute_int(node, "gather_axis", 0)) {
        return;
    }
    for (int index = 0; index < node->input_count; index++) {
        const Constant *table = node->inputs[index] ? node->inputs[index]->constant : NULL;
        if (index != INDICES && table && tensor_bytes(&table->tensor) >= LEAST_TABLE_BYTES) {
            int *count = table_find(&copier->gathers, table->tensor.data);
            count = count ? count : region_allocate(copier->region, 1, sizeof *count);
            copier->failed |=
                !count || table_put(&copier->gathers, table->tensor.data, count, NULL);
            if (count) {
                ++*count;
            }
        }
    }
}

static Object *copy_model(Copier *copier, const Model *model) {
    for (int number = 0; number < model->store.graph_count; number++) {
        const Graph *graph = model->graphs[number];
        for (int index = 0; graph && index < graph->node_count; index++) {
            count_gathers(copier, graph->nodes[index]);
        }
    }
    Root root = {model->parsed, model->graphs, model->store.graph_count, model->store.node_count,
                 model->weight_count};
    Object *first = NULL;
    copier->end = &first;
    add_object(copier, (Object){&root, sizeof root, sizeof root, .visit = visit_root});
    for (Object *object = first; object && !copier->failed; object = object->next) {
        copier->current = object;
        for (int64_t offset = 0; object->visit && offset < object->size;
             offset += object->item_size) {
            object->visit(copier, (char *)object->bytes + offset);
        }
    }
    return copier->failed ? NULL : first;
}

static bool add_piece(Image *image, Region *region, const void *bytes, int64_t size) {
    image->pieces = region_grow(region, image->pieces, image->piece_count, sizeof(CachePiece));
    if (image->pieces) {
        image->pieces[image->piece_count++] = (CachePiece){bytes, size};
    }
    return image->pieces;
}

/* With zeros before each object, and at the end. */
static bool add_section(Image *image, const Copier *copier, const Object *object, Section section) {
    static const char zeros[2 * MEMORY_ALIGNMENT];
    int64_t end = 0;
    for (; object; object = object->next) {
        if (object->section != section) {
            continue;
        }
        if (!add_piece(image, copier->region, zeros, object->offset - end) ||
            !add_piece(image, copier->region, object->bytes, object->size)) {
            return false;
        }
        end = object->offset + object->size;
    }
    return add_piece(image, copier->region, zeros, copier->sizes[section] - end);
}

bool image_make(const Model *model, Region *scratch, Image *image) {
    Copier copier = {scratch, {scratch, .by_address = true}, {scratch, .by_address = true}};
    const Object *first = copy_model(&copier, model);
    for (int section = 0; section < SECTION_COUNT; section++) {
        copier.sizes[section] = round_up(copier.sizes[section], MEMORY_ALIGNMENT);
    }
    const int64_t relocation_bytes = copier.relocation_count * (int64_t)sizeof(int64_t);
    const int64_t start = (int64_t)sizeof(Preamble) + copier.sizes[STRUCTS] +
                          round_up(relocation_bytes, MEMORY_ALIGNMENT);
    Preamble *preamble = first ? region_allocate(scratch, start, 1) : NULL;
    if (!preamble) {
        return false;
    }
    char *structs = (char *)(preamble + 1);
    for (const Object *object = first; object; object = object->next) {
        if (object->section == STRUCTS) {
            memcpy(structs + object->offset, object->bytes, object->size);
        }
    }
    memcpy(structs + copier.sizes[STRUCTS], copier.relocations, relocation_bytes);
    *preamble = (Preamble){0, copier.sizes[STRUCTS], copier.relocation_count, start,
                           start + copier.sizes[WEIGHTS]};
    preamble->checksum = hash_bytes(0, &preamble->struct_bytes, start - sizeof(uint64_t));
    *image = (Image){.sparse_bytes = copier.sizes[TABLES]};
    return add_piece(image, scratch, preamble, start) &&
           add_section(image, &copier, first, WEIGHTS) &&
           add_section(image, &copier, first, TABLES);
}

Status image_load(Model *model, const CacheEntry *entry) {
    const Preamble *preamble = (const void *)entry->bytes;
    if (entry->size < (int64_t)sizeof *preamble ||
        preamble->weights_offset !=
            clamp(preamble->weights_offset, sizeof *preamble, entry->size) ||
        preamble->checksum !=
            hash_bytes(0, &preamble->struct_bytes, preamble->weights_offset - sizeof(uint64_t))) {
        return ONNXRUN_INVALID_MODEL;
    }
    char *structs = region_copy(&model->store.region, preamble + 1, preamble->struct_bytes, 1);
    TRY(structs ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    const char *sections[] = {structs, entry->bytes + preamble->weights_offset,
                              entry->bytes + preamble->tables_offset};
    const int64_t *relocations =
        (const void *)((const char *)(preamble + 1) + preamble->struct_bytes);
    for (int64_t index = 0; index < preamble->relocation_count; index++) {
        char *field = structs + relocations[index] / SECTION_COUNT;
        int64_t offset = 0;
        memcpy(&offset, field, sizeof offset);
        const char *address = sections[relocations[index] % SECTION_COUNT] + offset;
        memcpy(field, &address, sizeof address);
    }
    const Root *root = (const Root *)structs;
    model->parsed = root->parsed;
    model->graphs = root->graphs;
    model->store.graph_count = root->graph_count;
    model->store.node_count = root->node_count;
    model->weight_count = root->weight_count;
    return ONNXRUN_OK;
}

/* Copies what a model says about itself. Nothing in the library depends on it. */
#include "parser/read/reader.h"

Status read_metadata(Store *store, const Onnx__ModelProto *proto, onnxrun_metadata *metadata) {
    Region *region = &store->region;
    size_t count = proto->n_metadata_props;
    const char **texts = store_allocate(store, 2 * count, sizeof *texts);
    TRY(texts ? ONNXRUN_OK : ONNXRUN_OUT_OF_MEMORY);
    *metadata = (onnxrun_metadata){
        .producer = region_text(region, text_or_empty(proto->producer_name)),
        .domain = region_text(region, text_or_empty(proto->domain)),
        .description = region_text(region, text_or_empty(proto->doc_string)),
        .graph_name = region_text(region, text_or_empty(proto->graph->name)),
        .version = proto->model_version,
        .property_count = count,
        .keys = texts,
        .values = texts + count,
        .graph_description = region_text(region, text_or_empty(proto->graph->doc_string))};
    bool copied = metadata->producer && metadata->domain && metadata->description &&
                  metadata->graph_name && metadata->graph_description;
    for (size_t index = 0; copied && index < count; index++) {
        const Onnx__StringStringEntryProto *entry = proto->metadata_props[index];
        texts[index] = region_text(region, text_or_empty(entry->key));
        texts[count + index] = region_text(region, text_or_empty(entry->value));
        copied = texts[index] && texts[count + index];
    }
    return copied ? ONNXRUN_OK : error_out_of_memory(store->error);
}

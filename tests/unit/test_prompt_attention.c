/* A panel of attention against its definition in float64. */
#include <math.h>

#include "kernels/attention/prompt.h"
#include "kernels/kernels.h"
#include "support/testing.h"

enum { TRIALS = 150, MOST_KEYS = 200, MOST_FEATURES = 21 };

static float *random_floats(int64_t count, double size) {
    float *numbers = guarded_allocate(count * sizeof(float));
    for (int64_t index = 0; index < count; index++) {
        numbers[index] = (float)random_uniform(-size, size);
    }
    return numbers;
}

/* By rows or by columns. */
static MapPlane random_plane(int64_t rows, int64_t columns) {
    float *data = random_floats(rows * columns, 2);
    return random_between(0, 1) ? (MapPlane){data, columns, 1} : (MapPlane){data, 1, rows};
}

static double element(MapPlane plane, int64_t row, int64_t column) {
    return *(const float *)plane_from(plane, row, column, sizeof(float)).data;
}

static PanelMask random_mask(int64_t queries, int64_t keys, bool is_last) {
    PanelMask mask = {.query_stride = keys * random_between(0, 1),
                      .effect = (MaskEffect)random_between(MASK_ADDS, MASK_SELECTS),
                      .fill = -3};
    float *data = random_floats(queries * keys, 1.5);
    for (int64_t index = 0; mask.effect == MASK_SELECTS && index < queries * keys; index++) {
        data[index] = data[index] > 0 ? 1 : 0;
    }
    /* Padding at both ends, or a band. */
    const bool hides = is_last && mask.effect == MASK_ADDS && random_between(0, 1);
    const int64_t begin = random_between(0, keys - 1);
    const int64_t end = random_between(begin + 1, keys);
    for (int64_t index = 0; hides && index < queries * keys; index++) {
        const int64_t key = index % keys;
        data[index] = key < begin - index / keys || key >= end ? -INFINITY : data[index];
    }
    mask.data = data;
    return mask;
}

static double logit(const QueryPanel *panel, MapPlane queries, int64_t query, int64_t key) {
    double z = 0;
    for (int64_t feature = 0; feature < panel->depth; feature++) {
        z += element(queries, query, feature) * element(panel->keys, key, feature) * panel->scale;
    }
    z = panel->softcap > 0 ? panel->softcap * tanh(z / panel->softcap) : z;
    for (const PanelMask *mask = panel->masks; mask < panel->masks + panel->mask_count; mask++) {
        double given = mask->data[query * mask->query_stride + key];
        z = mask->effect == MASK_ADDS         ? z + given
            : mask->effect == MASK_MULTIPLIES ? z * given
            : given == mask->blocking         ? mask->fill
                                              : z;
    }
    return z;
}

static void check_query(const QueryPanel *panel, MapPlane queries, int64_t query, int64_t width) {
    double sums[MOST_FEATURES] = {0};
    double total = exp((double)panel->sink);
    for (int64_t key = panel->begins[query]; key < panel->ends[query]; key++) {
        double weight = exp(logit(panel, queries, query, key));
        total += weight;
        for (int64_t feature = 0; feature < panel->features; feature++) {
            sums[feature] += weight * element(panel->values, key, feature);
        }
    }
    for (int64_t feature = 0; feature < panel->features; feature++) {
        double expected = total > 0 ? sums[feature] / total : 0;
        assert_true(fabs(panel->results[feature * width + query] - expected) < 1e-5);
    }
}

static void check_panel(const Kernels *kernels) {
    const int64_t width = PANEL_VECTORS * kernels->lanes;
    const int64_t keys = random_between(1, MOST_KEYS);
    QueryPanel panel = {.count = random_between(1, width),
                        .depth = random_between(1, MOST_FEATURES),
                        .features = random_between(1, MOST_FEATURES),
                        .scale = (float)random_uniform(-0.5, 0.5),
                        .softcap = (float)random_between(0, 1),
                        .mask_count = (int)random_between(0, MAX_MASKS),
                        .sink = random_between(0, 1) ? 2 : -INFINITY,
                        .zeroes_masked = true,
                        .boundedness = &(Boundedness){BOUNDS_UNKNOWN},
                        .key_count = keys};
    const int64_t result_count = (panel.features + PANEL_SPARE_ROWS) * width;
    const MapPlane queries = random_plane(panel.count, panel.depth);
    panel.queries = random_floats(panel.depth * width, 1e30);
    panel.results = random_floats(result_count, INFINITY);
    panel.keys = random_plane(keys, panel.depth);
    panel.values = random_plane(keys, panel.features);
    const bool sees_all = random_between(0, 1);
    for (int64_t query = 0; query < panel.count; query++) {
        panel.begins[query] = sees_all ? 0 : (int32_t)random_between(keys / 3, keys);
        panel.ends[query] = (int32_t)(sees_all ? keys : random_between(panel.begins[query], keys));
        for (int64_t feature = 0; feature < panel.depth; feature++) {
            panel.queries[feature * width + query] = (float)element(queries, query, feature);
        }
    }
    for (int mask = 0; mask < panel.mask_count; mask++) {
        panel.masks[mask] = random_mask(panel.count, keys, mask == panel.mask_count - 1);
    }
    kernels->prompt->attend(&panel);
    for (int64_t query = 0; query < panel.count; query++) {
        check_query(&panel, queries, query, width);
    }
    for (int mask = 0; mask < panel.mask_count; mask++) {
        guarded_release((void *)panel.masks[mask].data, panel.count * keys * sizeof(float));
    }
    guarded_release(queries.data, panel.count * panel.depth * sizeof(float));
    guarded_release(panel.queries, panel.depth * width * sizeof(float));
    guarded_release(panel.results, result_count * sizeof(float));
    guarded_release(panel.keys.data, keys * panel.depth * sizeof(float));
    guarded_release(panel.values.data, keys * panel.features * sizeof(float));
}

static void test_panels(void **state) {
    (void)state;
    for (int table = 0; kernels_at(table); table++) {
        for (int trial = 0; trial < TRIALS; trial++) {
            check_panel(kernels_at(table));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_panels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

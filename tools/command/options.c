/* One table of options drives parsing, the check of what goes with which action, and --help. */
#include "command/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/text.h"

#define DEFAULT_OVERLAP 0.25 /* as in MONAI */

static const char *const action_names[] = {"run", "inspect", "test", "bench", "ops"};

enum {
    RUN = 1 << ACTION_RUN,
    INSPECT = 1 << ACTION_INSPECT,
    TEST = 1 << ACTION_TEST,
    BENCH = 1 << ACTION_BENCH,
    OPS = 1 << ACTION_OPS,
    MODELS = RUN | INSPECT | TEST | BENCH,
};

void words_add(Scope *scope, Words *words, const char *word) {
    words->items = scope_grow(scope, words->items, words->count, sizeof *words->items);
    words->items[words->count++] = word;
}

bool parse_dimension(const char **text, int64_t *size) {
    REQUIRE(isdigit((unsigned char)**text));
    char *end = NULL;
    errno = 0;
    *size = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0;
}

/* Each of these stores an option's argument in its field, or says what it should have been. */

static bool set_flag(Scope *scope, const char *text, void *field) {
    (void)scope, (void)text;
    *(bool *)field = true;
    return true;
}

static bool set_text(Scope *scope, const char *text, void *field) {
    *(const char **)field = text;
    return *text || scope_fail(scope, "a value");
}

static bool add_word(Scope *scope, const char *text, void *field) {
    words_add(scope, field, text);
    return true;
}

static bool set_amount(Scope *scope, const char *text, void *field) {
    return text_to_amount(text, field) || scope_fail(scope, "a number that is not negative");
}

static bool set_count(Scope *scope, const char *text, void *field) {
    int64_t count = 0;
    if (!parse_dimension(&text, &count) || *text || count < 1 || count > INT32_MAX) {
        return scope_fail(scope, "a whole number from 1 up");
    }
    *(int *)field = (int)count;
    return true;
}

static bool set_bytes(Scope *scope, const char *text, void *field) {
    static const char units[] = "KMGT";
    char *end = NULL;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        end += 1 + (end[1] == 'i');
    }
    if (end[*end == 'B'] || !(bytes >= 1 && bytes < 0x1p62)) {
        return scope_fail(scope, "a size such as 512M or 2G");
    }
    *(size_t *)field = (size_t)bytes;
    return true;
}

/* The position of the word in a list, or of the NULL that ends it. */
static int find_word(const char *const *words, const char *word) {
    int index = 0;
    while (words[index] && strcmp(words[index], word) != 0) {
        index++;
    }
    return index;
}

static bool set_precision(Scope *scope, const char *text, void *field) {
    static const char *const names[] = {"f32", "bf16", "tf32", NULL};
    int index = find_word(names, text);
    *(onnxrun_precision *)field = index;
    return names[index] || scope_fail(scope, "f32, bf16 or tf32");
}

static bool set_device(Scope *scope, const char *text, void *field) {
    static const char *const names[] = {"cpu", "cuda", NULL};
    int index = find_word(names, text);
    *(onnxrun_device *)field = index;
    return names[index] || scope_fail(scope, "cpu or cuda");
}

static bool add_dimension(Scope *scope, const char *text, void *field) {
    const char *size = strrchr(text, '=');
    int64_t value = 0;
    words_add(scope, field, text);
    return (size && (size++, parse_dimension(&size, &value)) && !*size) ||
           scope_fail(scope, "NAME=SIZE, as in batch=8");
}

static bool add_shape(Scope *scope, const char *text, void *field) {
    const char *next = strrchr(text, '=');
    int64_t size = 0;
    bool is_valid = next;
    while (is_valid && *next) {
        is_valid = strchr("=x,", *next++) && parse_dimension(&next, &size);
    }
    words_add(scope, field, text);
    return is_valid || scope_fail(scope, "INPUT=SIZES, as in x=1x3x224x224");
}

static bool set_window(Scope *scope, const char *text, void *field) {
    onnxrun_window_options *windows = field;
    const int most = sizeof windows->shape / sizeof *windows->shape;
    for (windows->rank = 0; windows->rank < most; text++) {
        int64_t *size = &windows->shape[windows->rank++];
        if (!parse_dimension(&text, size) || *size < 1 || !strchr("xX,", *text)) {
            break;
        }
        if (!*text) {
            return true;
        }
    }
    return scope_fail(scope, "one to three sizes, as in 96x96x96");
}

static bool set_share(Scope *scope, const char *text, void *field) {
    return (text_to_amount(text, field) && *(double *)field < 1) ||
           scope_fail(scope, "a share of at least 0 and below 1, as in 0.5");
}

typedef struct Option {
    const char *name, *argument;
    int actions;
    bool (*store)(Scope *scope, const char *text, void *field);
    size_t offset;
    const char *help;
} Option;

#define AT(field) offsetof(Options, field)

/* The first also has the short form -o, and the last -h. */
static const Option table[] = {
    {"output", "PATH", RUN, set_text, AT(output_path),
     "write FILE.npy, FILE.npz, FILE.nii[.gz] or a directory"},
    {"window", "DxHxW", RUN, set_window, AT(windows),
     "slide over the input's last axes, and blend"},
    {"overlap", "F", RUN, set_share, AT(windows.overlap),
     "the share that windows overlap by (0.25)"},
    {"argmax", NULL, RUN, set_flag, AT(windows.argmax), "keep the index of the largest channel"},
    {"fetch", "NAME", RUN, add_word, AT(fetched), "also output this intermediate value"},
    {"fetch-all", NULL, RUN, set_flag, AT(fetch_all), "also output every intermediate value"},
    {"expect", "FILE", RUN, add_word, AT(expected),
     "compare with FILE, NAME=FILE or an .npz of any values"},
    {"rtol", "X", RUN | TEST, set_amount, AT(tolerance.relative), "relative tolerance (1e-3)"},
    {"atol", "X", RUN | TEST, set_amount, AT(tolerance.absolute), "absolute tolerance (1e-7)"},
    {"filter", "TEXT", TEST, add_word, AT(filters),
     "only cases whose name contains this text or pattern"},
    {"root", "FOLDER", TEST, set_text, AT(root), "where the paths in suites start"},
    {"junit", "FILE", TEST, set_text, AT(junit_path), "write a JUnit XML report"},
    {"verbose", NULL, TEST, set_flag, AT(verbose), "list passes and known failures too"},
    {"plan", NULL, INSPECT, set_flag, AT(plan), "run once, and list the optimised steps"},
    {"dot", NULL, INSPECT, set_flag, AT(dot), "print the graph for Graphviz"},
    {"seconds", "S", BENCH, set_amount, AT(seconds), "how long to measure (1)"},
    {"profile", NULL, BENCH, set_flag, AT(profile), "time each step too"},
    {"trace", "FILE", BENCH, set_text, AT(trace_path), "write the profile as a Chrome trace"},
    {"dim", "NAME=SIZE", INSPECT | BENCH, add_dimension, AT(dimensions),
     "a dynamic dimension of the random inputs (1)"},
    {"shape", "INPUT=AxB", INSPECT | BENCH, add_shape, AT(shapes), "the shape of a random input"},
    {"json", NULL, INSPECT | BENCH | OPS, set_flag, AT(json), "print JSON"},
    {"threads", "N", MODELS, set_count, AT(session.threads), "(the cores that it may use)"},
    {"no-optimize", NULL, MODELS, set_flag, AT(model.no_optimize), "no rewrites after lowering"},
    {"cann-strict", NULL, MODELS, set_flag, AT(model.cann_strict),
     "lower Clip exactly as CANN's parser plugin does"},
    {"try-newer-opset", NULL, MODELS, set_flag, AT(model.try_newer_opset),
     "run an opset that is newer than this version knows"},
    {"precision", "P", MODELS, set_precision, AT(model.precision),
     "f32; or bf16, or on a GPU tf32, for products (f32)"},
    {"device", "NAME", MODELS, set_device, AT(model.device), "cpu or cuda (cpu)"},
    {"isa", "NAME", MODELS, set_text, AT(model.instruction_set),
     "generic, avx2, avx512 or neon (the best available)"},
    {"memory-limit", "SIZE", MODELS, set_bytes, AT(session.memory_limit),
     "for the weights, and for a run, as in 2G (the machine's)"},
    {"cache", "FOLDER", MODELS, set_text, AT(model.cache_folder),
     "keep prepared models there, and map them"},
    {"cache-limit", "SIZE", MODELS, set_bytes, AT(model.cache_limit), "for that folder (16G)"},
    {"timeout", "S", MODELS, set_amount, AT(timeout), "fail after S seconds; in test, each case"},
    {"separate-allocations", NULL, MODELS, set_flag, AT(session.separate_allocations),
     "no arena, so that sanitizers see overruns"},
    {"version", NULL, MODELS | OPS, set_flag, AT(version), "print the version"},
    {"help", NULL, MODELS | OPS, set_flag, AT(help), "print this"},
};

enum { OPTION_COUNT = sizeof table / sizeof *table, FIRST_LONG_CODE = 256 };

static void print_actions(int actions) {
    const char *separator = "\nFor ";
    for (int action = 0; action < ACTION_COUNT; action++) {
        if (actions >> action & 1) {
            printf("%s%s", separator, action_names[action]);
            separator = ", ";
        }
    }
    puts(":");
}

void options_print_help(void) {
    puts("Usage: onnxrun MODEL [INPUT...] [-o PATH]   run a model\n"
         "       onnxrun inspect MODEL [INPUT...]     show its inputs, outputs and lowered graph\n"
         "       onnxrun test PATH...                 run ONNX test directories or YAML suites\n"
         "       onnxrun bench MODEL [INPUT...]       time it, on random inputs if none is given\n"
         "       onnxrun ops                          list the supported operators\n\n"
         "An INPUT is a .npy, TensorProto .pb or NIfTI .nii[.gz] file, bound in order; NAME=FILE;\n"
         "or an .npz, bound by name. Defaults are in parentheses.");
    for (int index = 0; index < OPTION_COUNT; index++) {
        const Option *option = &table[index];
        if (index == 0 || option->actions != option[-1].actions) {
            print_actions(option->actions);
        }
        int width = printf("  %s--%s %s", index == 0 ? "-o, " : "", option->name,
                           option->argument ? option->argument : "");
        printf("%*s%s\n", 27 - width, "", option->help);
    }
    puts(
        "\nExit status: 0 success; 1 a bad model or input, or a failed comparison; 2 wrong usage.");
}

static bool read_options(Scope *scope, int count, char **arguments, Options *options, bool *given) {
    struct option long_options[OPTION_COUNT + 1] = {{0}};
    for (int index = 0; index < OPTION_COUNT; index++) {
        long_options[index] = (struct option){table[index].name, table[index].argument != NULL,
                                              NULL, FIRST_LONG_CODE + index};
    }
    for (int code = 0; (code = getopt_long(count, arguments, ":o:h", long_options, NULL)) != -1;) {
        if (code == ':' || code == '?') {
            bool is_short = optopt > 0 && optopt < FIRST_LONG_CODE;
            const char *name =
                is_short ? scope_format(scope, "-%c", optopt) : arguments[optind - 1];
            return scope_fail(scope, code == ':' ? "%s needs a value" : "unknown option %s", name);
        }
        int short_index = code == 'o' ? 0 : OPTION_COUNT - 1;
        int index = code >= FIRST_LONG_CODE ? code - FIRST_LONG_CODE : short_index;
        given[index] = true;
        if (!table[index].store(scope, optarg, (char *)options + table[index].offset)) {
            return scope_fail(scope, "--%s needs %s, not '%s'", table[index].name,
                              scope_format(scope, "%s", scope->error.message), optarg);
        }
    }
    return true;
}

static bool read_operands(Scope *scope, int count, char **operands, Options *options) {
    int next = 0;
    for (int action = 0; count > 0 && action < ACTION_COUNT; action++) {
        if (strcmp(operands[0], action_names[action]) == 0) {
            options->action = action;
            next = 1;
        }
    }
    if (options->action == ACTION_OPS) {
        return next == count || scope_fail(scope, "ops takes no operand such as '%s'", operands[1]);
    }
    if (next == count) {
        return scope_fail(scope, "name a %s",
                          options->action == ACTION_TEST ? "test directory or suite" : "model");
    }
    if (options->action != ACTION_TEST) {
        options->model_path = operands[next++];
    }
    while (next < count) {
        words_add(scope, &options->paths, operands[next++]);
    }
    return true;
}

bool options_parse(Scope *scope, int count, char **arguments, Options *options) {
    *options = (Options){.model.size = sizeof options->model,
                         .session.size = sizeof options->session,
                         .tolerance = TOLERANCE_UNSET,
                         .windows = {sizeof options->windows, .overlap = NAN},
                         .seconds = 1};
    bool given[OPTION_COUNT] = {false};
    REQUIRE(read_options(scope, count, arguments, options, given));
    if (options->help || options->version) {
        return true;
    }
    REQUIRE(read_operands(scope, count - optind, arguments + optind, options));
    for (int index = 0; index < OPTION_COUNT; index++) {
        if (given[index] && !(table[index].actions >> options->action & 1)) {
            return scope_fail(scope, "--%s does not go with %s", table[index].name,
                              action_names[options->action]);
        }
    }
    if (isnan(options->windows.overlap)) {
        options->windows.overlap = DEFAULT_OVERLAP;
    } else if (!options->windows.rank) {
        return scope_fail(scope, "--overlap needs --window");
    }
    if (options->model.cache_limit && !options->model.cache_folder) {
        return scope_fail(scope, "--cache-limit needs --cache");
    }
    options->model.threads = options->session.threads;
    options->model.memory_limit = options->session.memory_limit;
    return !options->dot || !(options->json || options->plan) ||
           scope_fail(scope, "--dot goes with neither --json nor --plan");
}

/* `price ls`, `price set`, `price rm` and `price import`. */
#include <stdlib.h>

#include "api/models/price.h"
#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/text_decode.h"
#include "common/units.h"
#include "ctl/cli/command_groups.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/state_change.h"
#include "ctl/limits/price_lists.h"

enum { LIST_BYTES_MAX = 32 << 20 };

static const struct flag set_flags[] = {
    {.name = "input", .value = "DOLLARS", .help = "for a million tokens of input"},
    {.name = "output", .value = "DOLLARS", .help = "for a million tokens of output"},
    {.name = "cache-read", .value = "DOLLARS", .help = "for cached input; default: as for input"},
    {.name = "cache-write",
     .value = "DOLLARS",
     .help = "for caching it; default: 1.25 times input"},
    {.name = "priority", .value = "FACTOR", .help = "how many times as much priority costs"},
    {0},
};

/* One change to the state directory's file. Its `apply` returns an exit status. */
struct price_change {
    int (*apply)(const struct invocation *invocation, json_t *own, const json_t *given,
                 struct buffer *summary, struct diag *diag);
    const json_t *given;
};

static int run_price_ls(struct invocation *invocation)
{
    static const char *const headings[] = {"MODEL",        ">INPUT", ">OUTPUT", ">CACHE READ",
                                           ">CACHE WRITE", "SOURCE", NULL};
    struct diag diag;
    json_t *models = prices_in_force(&invocation->state, &diag), *entry;

    if (!models)
        return fail_with(EXIT_REFUSED, &diag);

    json_t *list = must(json_array()), *shipped = prices_load(NULL, NULL);
    struct grid *grid = invocation->json ? NULL : grid_new(headings);
    char *of_package = xasprintf("the package, %s", message_text(shipped, "date"));
    const char *name;

    json_object_foreach (models, name, entry) {
        const char *source =
            *message_text(entry, "source") ? message_text(entry, "source") : of_package;
        json_t *row = must(json_pack("{ss ss}", "model", name, "source", source));
        struct price price;

        price_read(entry, clock_wall_ms(), &price, NULL);
        json_object_update(row, entry);
        json_array_append_new(list, row);
        if (!grid)
            continue;
        grid_cell(grid, COLOUR_NONE, "%s", name);
        grid_cell(grid, COLOUR_NONE, "%g", price.usual.input);
        grid_cell(grid, COLOUR_NONE, "%g", price.usual.output);
        grid_cell(grid, COLOUR_NONE, "%g", price.usual.cache_read);
        grid_cell(grid, COLOUR_NONE, "%g", price.usual.cache_write);
        grid_cell(grid, COLOUR_DIM, "%s", source);
    }
    if (grid)
        grid_print(grid, stdout);
    else
        print_json(json_incref(list));
    json_decref(list);
    json_decref(shipped);
    json_decref(models);
    free(of_package);
    return EXIT_DONE;
}

static bool save(const struct state *state, const json_t *file, struct diag *diag)
{
    char *text = must(json_dumps(file, JSON_INDENT(1) | JSON_REAL_PRECISION(15)));
    bool ok = strlen(text) <= PRICES_FILE_MAX
                  ? state_write(state, PRICES_FILE, slice_of(text), STATE_DURABLE, diag)
                  : diag_set(diag, "the prices would take more than 8 MiB");

    free(text);
    return ok;
}

static int change_prices(const struct invocation *invocation, struct price_change change)
{
    const struct state *state = &invocation->state;
    struct buffer summary = {0};
    struct diag diag;
    int lock = change_begin(state, &diag);
    json_t *file = lock >= 0 ? prices_load(state, &diag) : NULL;
    int status = file ? change.apply(invocation, json_object_get(file, "models"), change.given,
                                     &summary, &diag)
                      : EXIT_REFUSED;

    if (status == EXIT_DONE &&
        (!save(state, file, &diag) || !change_publish(state, NULL, buffer_text(&summary), &diag)))
        status = EXIT_REFUSED;
    if (status != EXIT_DONE)
        fail_with(status, &diag);
    else if (invocation->json)
        print_json(json_pack("{so}", "changed", message_string(buffer_text(&summary))));
    else
        notice("%s", buffer_text(&summary));
    file_close(lock);
    json_decref(file);
    buffer_free(&summary);
    return status;
}

static bool read_set_flags(const struct invocation *invocation, json_t *entry,
                           struct buffer *summary, struct diag *diag)
{
    static const char *const keys[] = {"input", "output", "cache_read", "cache_write", "priority"};

    for (size_t i = 0; set_flags[i].name; i++) {
        const char *value = flag_value(invocation, set_flags[i].name);
        uint64_t nano;

        if (!value)
            continue;
        if (!dollars_parse(slice_of(value), &nano, diag))
            return diag_prefix(diag, "--%s", set_flags[i].name);
        json_object_set_new(entry, keys[i], json_real((double)nano / NANO_DOLLARS));
        buffer_printf(summary, " --%s %s", set_flags[i].name, value);
    }
    return (json_object_get(entry, "input") && json_object_get(entry, "output")) ||
           diag_set(diag, "give --input and --output, in dollars a million tokens");
}

/* New rates replace the whole entry, since its other rates go with the old ones. */
static int set_price(const struct invocation *invocation, json_t *own, const json_t *in_force,
                     struct buffer *summary, struct diag *diag)
{
    const char *name = invocation->operands[0];
    const json_t *old = prices_entry(in_force, slice_of(name));
    bool replaces = !old || flag_given(invocation, "input") || flag_given(invocation, "output");
    json_t *entry = must(replaces ? json_object() : json_deep_copy(old));

    buffer_printf(summary, "price set %s", name);
    json_object_set(entry, "max_output", json_object_get(old, "max_output"));
    json_object_set_new(entry, "source", json_string("set"));

    bool ok = read_set_flags(invocation, entry, summary, diag) &&
              ((*name && json_object_set(own, name, entry) == 0) ||
               diag_set(diag, "a model's name is text"));

    json_decref(entry);
    return ok ? EXIT_DONE : EXIT_USAGE;
}

static int run_price_set(struct invocation *invocation)
{
    json_t *in_force = prices_in_force(&invocation->state, NULL);
    int status = change_prices(invocation, (struct price_change){set_price, in_force});

    json_decref(in_force);
    return status;
}

static int remove_prices(const struct invocation *invocation, json_t *own, const json_t *unused,
                         struct buffer *summary, struct diag *diag)
{
    (void)unused;
    buffer_append(summary, SLICE("price rm"));
    for (char **name = invocation->operands; *name; name++) {
        if (json_object_del(own, *name) != 0) {
            diag_quote(diag, slice_of(*name),
                       "has no price that was set or imported; see `egressctl price ls`");
            return EXIT_REFUSED;
        }
        buffer_printf(summary, " %s", *name);
    }
    return EXIT_DONE;
}

static int run_price_rm(struct invocation *invocation)
{
    return change_prices(invocation, (struct price_change){remove_prices, NULL});
}

/* A list that does not say how long an answer can be leaves that as the package has it. */
static int import_prices(const struct invocation *invocation, json_t *own, const json_t *imported,
                         struct buffer *summary, struct diag *diag)
{
    json_t *shipped = prices_load(NULL, diag), *entry;
    const char *name;
    size_t count = 0;

    json_object_foreach ((json_t *)imported, name, entry) {
        if (strcmp(message_text(json_object_get(own, name), "source"), "set") == 0)
            continue;
        if (!json_object_get(entry, "max_output"))
            json_object_set(
                entry, "max_output",
                json_object_get(prices_entry(json_object_get(shipped, "models"), slice_of(name)),
                                "max_output"));
        json_object_set_new(entry, "source", json_string("import"));
        json_object_set(own, name, entry);
        count++;
    }
    buffer_printf(summary, "price import %s: %zu models", file_input_name(invocation->operands[0]),
                  count);
    json_decref(shipped);
    return EXIT_DONE;
}

static json_t *read_list(const char *path, struct diag *diag)
{
    struct buffer bytes = {0}, decoded = {0};
    json_t *list = NULL, *models = NULL;
    struct slice text;
    json_error_t error;

    if (!file_read_input(path, LIST_BYTES_MAX, &bytes, diag))
        return NULL;
    if (text_decode(buffer_slice(&bytes), &decoded, &text, diag) &&
        json_file_check_size(text, diag) &&
        !(list = json_loadb(text.length ? text.data : "", text.length, 0, &error)))
        diag_set(diag, "line %d, column %d: %s", error.line, error.column, error.text);
    if (!list || !(models = price_list_read(list, clock_wall_ms(), diag)))
        diag_prefix(diag, "%s", file_input_name(path));
    json_decref(list);
    buffer_free(&decoded);
    buffer_free(&bytes);
    return models;
}

static int run_price_import(struct invocation *invocation)
{
    struct diag diag;
    json_t *models = read_list(invocation->operands[0], &diag);
    int status = models ? change_prices(invocation, (struct price_change){import_prices, models})
                        : fail_with(EXIT_USAGE, &diag);

    json_decref(models);
    return status;
}

const struct command price_commands[] = {
    {
        .name = "price ls",
        .summary = "List what models cost, in dollars a million tokens",
        .examples = "egressctl price ls",
        .run = run_price_ls,
    },
    {
        .name = "price set",
        .operands = "MODEL",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Give a model its price",
        .details =
            "Prices hold for every sandbox. One that you set comes before the package's, and "
            "no import replaces it.",
        .examples = "egressctl price set my-model --input 3 --output 15 --cache-read 0.3",
        .flags = {set_flags},
        .run = run_price_set,
    },
    {
        .name = "price rm",
        .operands = "MODEL...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Forget a price that was set or imported",
        .examples = "egressctl price rm my-model",
        .run = run_price_rm,
    },
    {
        .name = "price import",
        .operands = "FILE",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Take prices from a public list",
        .details = "FILE is data.json of pydantic's genai-prices, api.json of models.dev, or "
                   "model_prices_and_context_window.json of LiteLLM; - is standard input.",
        .examples = "egressctl price import litellm.json",
        .run = run_price_import,
    },
    {0},
};

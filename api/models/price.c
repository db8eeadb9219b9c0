#include "api/models/price.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/units.h"

#define RATE_KEYS "input, output, cache_read, cache_write, cache_write_1h"

/* For a reply that turns out to have had priority, where the table has no factor. */
static const double usual_priority = 2;

uint64_t price_cost(const struct price *price, const struct token_counts *counts, bool is_priority)
{
    uint64_t input = token_counts_total(counts) - counts->output;
    const struct rates *rates =
        price->long_above && input > price->long_above ? &price->long_context : &price->usual;
    uint64_t lasting =
        counts->cache_write_1h < counts->cache_write ? counts->cache_write_1h : counts->cache_write;
    double millionths = rates->input * (double)counts->input +
                        rates->output * (double)counts->output +
                        rates->cache_read * (double)counts->cache_read +
                        rates->cache_write * (double)(counts->cache_write - lasting) +
                        rates->cache_write_1h * (double)lasting;

    if (is_priority)
        millionths *= price->priority > 0 ? price->priority : usual_priority;
    return dollars_from_real(millionths / 1e6 + price->search * (double)counts->searches / 1e3);
}

/* `absent` is negative if the key is needed. */
static bool read_number(const json_t *entry, const char *key, double absent, double *number,
                        struct diag *diag)
{
    const json_t *value = json_object_get(entry, key);

    *number = !value ? absent : json_is_number(value) ? json_number_value(value) : -1;
    return (*number >= 0 && *number <= 1e9) ||
           diag_set(diag, "\"%s\" must be a number of 0 or more", key);
}

/* A cache that has no price is taken to cost as much as providers ever ask. */
static bool read_rates(const json_t *entry, struct rates *rates, struct diag *diag)
{
    return read_number(entry, "input", -1, &rates->input, diag) &&
           read_number(entry, "output", -1, &rates->output, diag) &&
           read_number(entry, "cache_read", rates->input, &rates->cache_read, diag) &&
           read_number(entry, "cache_write", rates->input * 1.25, &rates->cache_write, diag) &&
           read_number(entry, "cache_write_1h",
                       rates->cache_write > rates->input * 2 ? rates->cache_write
                                                             : rates->input * 2,
                       &rates->cache_write_1h, diag);
}

static bool read_long_context(json_t *entry, struct price *price, struct diag *diag)
{
    double above = 0;
    bool ok = !entry || (json_file_check_keys(entry, "above, " RATE_KEYS, diag) &&
                         read_number(entry, "above", -1, &above, diag) &&
                         read_rates(entry, &price->long_context, diag));

    price->long_above = ok ? (uint64_t)above : 0;
    return ok || diag_prefix(diag, "\"long_context\"");
}

bool price_read(json_t *entry, int64_t now_ms, struct price *price, struct diag *diag)
{
    json_t *later = json_object_get(entry, "later");
    const char *from = json_string_value(json_object_get(later, "from"));
    double max_output;
    int64_t from_ms;

    *price = (struct price){0};
    if (later && !time_parse(slice_of(from), &from_ms, diag))
        return diag_prefix(diag, "\"later\" needs \"from\"");
    if (later && now_ms >= from_ms)
        return price_read(later, now_ms, price, diag);
    if (!json_file_check_keys(entry,
                              RATE_KEYS ", long_context, priority, web_search, max_output, later, "
                                        "from, source",
                              diag) ||
        !read_rates(entry, &price->usual, diag) ||
        !read_long_context(json_object_get(entry, "long_context"), price, diag) ||
        !read_number(entry, "priority", 0, &price->priority, diag) ||
        !read_number(entry, "web_search", 0, &price->search, diag) ||
        !read_number(entry, "max_output", 0, &max_output, diag))
        return false;
    price->max_output = (uint64_t)max_output;
    return true;
}

static bool check_file(json_t *file, struct diag *diag)
{
    json_t *models = json_object_get(file, "models"), *entry;
    struct price price;
    const char *name;

    if (!json_file_check_version(file, diag) ||
        !json_file_check_keys(file, "version, date, sources, models", diag))
        return false;
    json_object_foreach (models, name, entry)
        if (!price_read(entry, 0, &price, diag) || !price_read(entry, INT64_MAX, &price, diag))
            return diag_prefix(diag, "%.100s", name);
    return json_is_object(models) || diag_set(diag, "\"models\" must be an object");
}

json_t *prices_load(const struct state *state, struct diag *diag)
{
    char *path = state ? xasprintf("%s/" PRICES_FILE, state->path) : file_find_data(PRICES_FILE);
    struct buffer text = {0};
    json_t *file = NULL;

    if (path && file_read(AT_FDCWD, path, PRICES_FILE_MAX, &text, diag)) {
        file = json_file_parse(buffer_slice(&text), diag);
        if (!file || !check_file(file, diag)) {
            diag_prefix(diag, "%s", path);
            json_decref(file);
            file = NULL;
        }
    } else if (!path || errno == ENOENT) {
        file = must(json_pack("{si s{}}", "version", 1, "models"));
    }
    buffer_free(&text);
    free(path);
    return file;
}

json_t *prices_in_force(const struct state *state, struct diag *diag)
{
    json_t *shipped = prices_load(NULL, diag), *own = shipped ? prices_load(state, diag) : NULL;
    json_t *models = own ? json_incref(json_object_get(shipped, "models")) : NULL;

    json_object_update(models, json_object_get(own, "models"));
    json_decref(shipped);
    json_decref(own);
    return models;
}

bool prices_pack(const struct state *state, struct buffer *out, struct diag *diag)
{
    char *shipped = file_find_data(PRICES_FILE);
    json_t *own = prices_load(state, diag);
    char *text = own ? must(json_dumps(own, JSON_COMPACT)) : NULL;

    buffer_printf(out, "[%s%s", text ? text : "", shipped ? "," : "");

    bool ok = own && (!shipped || file_read(AT_FDCWD, shipped, PRICES_FILE_MAX, out, diag));

    buffer_append_byte(out, ']');
    json_decref(own);
    free(shipped);
    free(text);
    return ok;
}

json_t *prices_unpack(struct slice text)
{
    json_t *files = json_loadb(text.data, text.length, 0, NULL);
    json_t *models = json_incref(json_object_get(json_array_get(files, 0), "models"));

    json_object_update_missing(models, json_object_get(json_array_get(files, 1), "models"));
    json_decref(files);
    return models;
}

/* In `pattern`, a 0 stands for any digit. */
static bool ends_like(struct slice name, struct slice pattern)
{
    for (size_t i = 1; i <= pattern.length; i++) {
        char wanted = pattern.data[pattern.length - i];
        char c = (char)(i < name.length ? name.data[name.length - i] : '\0');

        if (wanted == '0' ? c < '0' || c > '9' : c != wanted)
            return false;
    }
    return true;
}

json_t *prices_entry(const json_t *models, struct slice model)
{
    static const char *const versions[] = {"", "-00000000", "-0000-00-00", "-000", "-latest"};

    for (size_t i = 0; model.length && i < COUNT_OF(versions); i++) {
        json_t *entry =
            ends_like(model, slice_of(versions[i]))
                ? json_object_getn(models, model.data, model.length - strlen(versions[i]))
                : NULL;

        if (entry)
            return entry;
    }
    return NULL;
}

bool prices_find(const json_t *models, struct slice model, int64_t now_ms, struct price *price)
{
    json_t *entry = prices_entry(models, model);

    return entry && price_read(entry, now_ms, price, NULL);
}

#include "ctl/limits/price_lists.h"

#include <stdlib.h>

#include "api/models/price.h"
#include "common/control/message.h"
#include "common/units.h"

/* Ours, and those of genai-prices, models.dev and LiteLLM. */
enum { OURS, GENAI, MODELS_DEV, LITELLM };
static const char *const rate_keys[][4] = {
    {"input", "input_mtok", "input", "input_cost_per_token"},
    {"output", "output_mtok", "output", "output_cost_per_token"},
    {"cache_read", "cache_read_mtok", "cache_read", "cache_read_input_token_cost"},
    {"cache_write", "cache_write_mtok", "cache_write", "cache_creation_input_token_cost"},
    {"cache_write_1h", "cache_write_1h_mtok", "", "cache_creation_input_token_cost_above_1hr"},
};

struct import {
    json_t *models, *of_makers;
    int64_t now_ms;
    struct diag *diag;
    bool has_failed;
};

static double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* Rounded, since a price for one token times a million is seldom exact. Text stays, to be refused:
 * to pass over it would give the model a lower price. */
static void set_number(json_t *entry, const char *key, const json_t *value, double factor)
{
    if (json_is_string(value))
        json_object_set_new(entry, key, json_deep_copy(value));
    else if (json_is_number(value))
        json_object_set_new(
            entry, key,
            json_real((double)dollars_from_real(json_number_value(value) * factor) / NANO_DOLLARS));
}

static void set_priority(json_t *entry, double usual, double priority)
{
    json_t *factor = usual > 0 ? json_real(priority / usual) : NULL;

    if (json_number_value(factor) > number_at(entry, "priority") + 1e-6)
        set_number(entry, "priority", factor, 1);
    json_decref(factor);
}

/* A rate that the higher tier lacks stays as it is. Takes the reference to `rates`. */
static void set_long_context(json_t *entry, double above, json_t *rates)
{
    for (size_t i = 0; i < COUNT_OF(rate_keys); i++)
        if (i < 2 && !json_object_get(rates, rate_keys[i][OURS]))
            json_object_set(rates, rate_keys[i][OURS], json_object_get(entry, rate_keys[i][OURS]));
    json_object_set_new(rates, "above",
                        json_integer(above > 0 && above < 1e9 ? (json_int_t)above : 0));
    if (number_at(rates, "above") > 0)
        json_object_set(entry, "long_context", rates);
    json_decref(rates);
}

static void check_numbers(struct import *import, const char *name, json_t *entry)
{
    const char *key;
    json_t *value;

    json_object_foreach (entry, key, value) {
        check_numbers(import, name, value);
        if (json_is_string(value) && strcmp(key, "from") != 0 && !import->has_failed) {
            diag_quote(import->diag, slice_of(json_string_value(value)),
                       "is text, and must be a number without quotes");
            diag_prefix(import->diag, "%.100s: %s", name, key);
            import->has_failed = true;
        }
    }
}

static void offer(struct import *import, const char *provider, const char *name, json_t *entry)
{
    bool is_maker = !strcmp(provider, "anthropic") || !strcmp(provider, "openai") ||
                    ((!strcmp(provider, "google") || !strcmp(provider, "gemini")) &&
                     strncmp(name, "claude", strlen("claude")) != 0);
    const json_t *old = json_object_get(import->models, name);
    struct price price;

    check_numbers(import, name, entry);
    /* Embeddings have no output. */
    if (!json_object_get(entry, "output") && strstr(name, "embed"))
        json_object_set_new(entry, "output", json_real(0));
    if (!*name || !price_read(entry, 0, &price, NULL) ||
        !price_read(entry, INT64_MAX, &price, NULL) || json_object_get(import->of_makers, name) ||
        (!is_maker && old && number_at(old, "output") >= number_at(entry, "output")))
        return;
    json_object_set(import->models, name, entry);
    if (is_maker)
        json_object_set_new(import->of_makers, name, json_true());
}

/* A price is a number, or has a base and tiers. */
static const json_t *genai_base(const json_t *price)
{
    return json_is_object(price) ? json_object_get(price, "base") : price;
}

static json_t *genai_entry(const json_t *prices, const json_t *variants)
{
    json_t *entry = must(json_object()), *higher = must(json_object()), *variant;
    double above = 0;
    size_t index;

    for (size_t i = 0; i < COUNT_OF(rate_keys); i++) {
        const json_t *price = json_object_get(prices, rate_keys[i][GENAI]);
        const json_t *tiers = json_object_get(price, "tiers");

        set_number(entry, rate_keys[i][OURS], genai_base(price), 1);
        set_number(higher, rate_keys[i][OURS],
                   json_object_get(json_array_get(tiers, json_array_size(tiers) - 1), "price"), 1);
        above = above > 0 ? above : number_at(json_array_get(tiers, 0), "start");
        json_array_foreach (variants, index, variant) {
            const char *tier = message_text(json_object_get(variant, "when"), "service_tier");

            if (!strcmp(tier, "priority") || !strcmp(tier, "fast"))
                set_priority(entry, json_number_value(genai_base(price)),
                             json_number_value(genai_base(json_object_get(
                                 json_object_get(variant, "prices"), rate_keys[i][GENAI]))));
        }
    }
    set_long_context(entry, above, higher);
    set_number(entry, "web_search", json_object_get(prices, "web_searches_kcount"), 1);
    return entry;
}

/* Prices may be a list, in which a later one holds from its date. */
static json_t *genai_model(const struct import *import, const json_t *model)
{
    const json_t *prices = json_object_get(model, "prices"),
                 *variants = json_object_get(model, "price_variants");
    json_t *entry = json_is_array(prices) ? NULL : genai_entry(prices, variants), *step;
    size_t index;

    json_array_foreach (prices, index, step) {
        const char *from = message_text(json_object_get(step, "constraint"), "start_date");
        json_t *next = genai_entry(json_object_get(step, "prices"), variants);
        int64_t from_ms = 0;

        if (entry && time_parse(slice_of(from), &from_ms, NULL) && from_ms > import->now_ms) {
            json_object_set_new(next, "from", json_string(from));
            json_object_set_new(entry, "later", next);
        } else if (!entry || from_ms || number_at(next, "output") > number_at(entry, "output")) {
            json_decref(entry);
            entry = next;
        } else {
            json_decref(next);
        }
    }
    return entry;
}

static void read_genai(struct import *import, const json_t *provider)
{
    json_t *model, *clause;
    size_t index, at;

    json_array_foreach (json_object_get(provider, "models"), index, model) {
        json_t *entry = genai_model(import, model);

        offer(import, message_text(provider, "id"), message_text(model, "id"), entry);
        json_array_foreach (json_object_get(json_object_get(model, "match"), "or"), at, clause)
            offer(import, message_text(provider, "id"), message_text(clause, "equals"), entry);
        json_decref(entry);
    }
}

static json_t *rates_of(const json_t *object, size_t list, const char *suffix)
{
    json_t *rates = must(json_object());

    for (size_t i = 0; i < COUNT_OF(rate_keys); i++) {
        char *key = xasprintf("%s%s", rate_keys[i][list], suffix);

        set_number(rates, rate_keys[i][OURS], json_object_get(object, key),
                   list == LITELLM ? 1e6 : 1);
        free(key);
    }
    return rates;
}

static void read_models_dev(struct import *import, const char *provider, json_t *models)
{
    const char *name;
    json_t *model;

    json_object_foreach (models, name, model) {
        const json_t *cost = json_object_get(model, "cost");
        const json_t *tier = json_array_get(json_object_get(cost, "tiers"), 0);
        const json_t *over = json_object_get(cost, "context_over_200k");
        json_t *entry = rates_of(cost, MODELS_DEV, "");

        if (tier || over)
            set_long_context(entry,
                             tier ? number_at(json_object_get(tier, "tier"), "size") : 200000,
                             rates_of(tier ? tier : over, MODELS_DEV, ""));
        set_number(entry, "max_output", json_object_get(json_object_get(model, "limit"), "output"),
                   1);
        offer(import, provider, name, entry);
        json_decref(entry);
    }
}

/* Its names may start with the provider's, which is not sent. */
static void read_litellm(struct import *import, const char *name, const json_t *model)
{
    static const struct {
        const char *suffix;
        double above;
    } tiers[] = {{"_above_272k_tokens", 272000},
                 {"_above_200k_tokens", 200000},
                 {"_above_128k_tokens", 128000}};
    const char *provider = message_text(model, "litellm_provider");
    json_t *entry = rates_of(model, LITELLM, "");

    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        json_t *higher = rates_of(model, LITELLM, tiers[i].suffix);

        set_long_context(entry, json_object_size(higher) ? tiers[i].above : 0, higher);
    }
    set_priority(entry, number_at(model, "input_cost_per_token"),
                 number_at(model, "input_cost_per_token_priority"));
    set_priority(entry, number_at(model, "output_cost_per_token"),
                 number_at(model, "output_cost_per_token_priority"));
    set_number(entry, "max_output", json_object_get(model, "max_output_tokens"), 1);
    if (strncmp(name, provider, strlen(provider)) == 0 && name[strlen(provider)] == '/')
        name += strlen(provider) + 1;
    if (strcmp(name, "sample_spec") != 0)
        offer(import, provider, name, entry);
    json_decref(entry);
}

json_t *price_list_read(json_t *list, int64_t now_ms, struct diag *diag)
{
    struct import import = {must(json_object()), must(json_object()), now_ms, diag, false};
    const char *key;
    json_t *value;
    size_t index;

    json_array_foreach (list, index, value)
        read_genai(&import, value);
    json_object_foreach (list, key, value) {
        if (json_is_object(json_object_get(value, "models")))
            read_models_dev(&import, key, json_object_get(value, "models"));
        else
            read_litellm(&import, key, value);
    }
    json_decref(import.of_makers);
    if (json_object_size(import.models) && !import.has_failed)
        return import.models;
    json_decref(import.models);
    if (!import.has_failed)
        diag_set(diag, "it has no prices in the form of genai-prices, models.dev or LiteLLM");
    return NULL;
}

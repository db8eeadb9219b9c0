#include "log/model_totals.h"

#include <stdlib.h>

#include "common/text.h"
#include "common/units.h"

static json_int_t number_at(const json_t *row, const char *key)
{
    return json_integer_value(json_object_get(row, key));
}

static void increase(json_t *row, const char *key, uint64_t more)
{
    uint64_t room = (uint64_t)(INT64_MAX - number_at(row, key));

    json_object_set_new(
        row, key, json_integer(number_at(row, key) + (json_int_t)(more < room ? more : room)));
}

void model_totals_add(json_t *totals, const struct record *record)
{
    const struct model_usage *usage = &record->usage;

    if (!usage->model.length)
        return;

    char *name = text_printable_copy(usage->model);
    const char *key = json_object_get(totals, name) || json_object_size(totals) < MODEL_TOTALS_MAX
                          ? name
                          : "(others)";

    if (!json_object_get(totals, key))
        json_object_set_new(totals, key, json_object());

    json_t *row = json_object_get(totals, key);

    increase(row, "requests", 1);
    increase(row, "input", usage->input);
    increase(row, "output", usage->output);
    increase(row, "cache_read", usage->cache_read);
    increase(row, "cache_write", usage->cache_write);
    increase(row, "tokens", model_usage_tokens(usage));
    increase(row, "nano_dollars", usage->cost);
    increase(row, "estimated", usage->estimated);
    increase(row, "unpriced", !usage->priced);
    free(name);
}

json_t *model_totals_list(const json_t *totals)
{
    json_t *list = must(json_array()), *row;
    const char *name;

    json_object_foreach ((json_t *)totals, name, row) {
        json_t *entry = must(json_pack("{ss sf}", "model", name, "cost",
                                       (double)number_at(row, "nano_dollars") / NANO_DOLLARS));

        json_object_update(entry, row);
        json_object_del(entry, "nano_dollars");
        json_array_append_new(list, entry);
    }
    return list;
}

void model_totals_describe(const json_t *row, struct buffer *out)
{
    json_int_t requests = number_at(row, "requests");
    char cost[DOLLARS_TEXT_SIZE];

    dollars_show(dollars_from_real(json_number_value(json_object_get(row, "cost"))), cost);
    buffer_printf(out, "%.*s: %s, %lld tokens, %lld request%s",
                  SLICE_ARGS(slice_of(json_string_value(json_object_get(row, "model")))),
                  number_at(row, "unpriced") == requests ? "no price" : cost,
                  number_at(row, "tokens"), requests, requests == 1 ? "" : "s");
    if (number_at(row, "estimated"))
        buffer_printf(out, " (%lld estimated)", number_at(row, "estimated"));
}

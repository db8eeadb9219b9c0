#include "log/losses.h"

#include <inttypes.h>
#include <stdlib.h>

#define LOSSES_FILE "log/losses.json"

enum { LOSSES_VERSION = 1, LOSSES_FILE_MAX = 4096 };

bool log_losses_add(struct log_losses *losses, const struct record *record, uint64_t seq)
{
    if (record->event != EVENT_DAEMON)
        return false;
    if (slice_equals(record->kind, SLICE("gap")))
        losses->records += record_weight(record);
    else if (slice_equals(record->kind, SLICE("recovered")))
        losses->cuts++;
    else
        return false;
    losses->last_seq = seq;
    return true;
}

json_t *log_losses_to_json(const struct log_losses *losses)
{
    return must(json_pack("{sI sI sI}", "records", (json_int_t)losses->records, "cuts",
                          (json_int_t)losses->cuts, "last_seq", (json_int_t)losses->last_seq));
}

struct log_losses log_losses_from_json(const json_t *json)
{
    return (struct log_losses){
        .records = (uint64_t)json_integer_value(json_object_get(json, "records")),
        .cuts = (uint64_t)json_integer_value(json_object_get(json, "cuts")),
        .last_seq = (uint64_t)json_integer_value(json_object_get(json, "last_seq")),
    };
}

void log_losses_load(const struct state *state, struct log_losses *losses)
{
    struct buffer text = {0};
    json_t *json = state_read(state, LOSSES_FILE, LOSSES_FILE_MAX, &text, NULL)
                       ? json_loads(buffer_text(&text), 0, NULL)
                       : NULL;

    *losses = log_losses_from_json(json);
    json_decref(json);
    buffer_free(&text);
}

void log_losses_save(const struct state *state, const struct log_losses *losses)
{
    json_t *json = log_losses_to_json(losses);

    json_object_set_new(json, "version", json_integer(LOSSES_VERSION));

    char *text = must(json_dumps(json, 0));

    state_write(state, LOSSES_FILE, slice_of(text), STATE_VOLATILE, NULL);
    free(text);
    json_decref(json);
}

char *log_losses_describe(const struct log_losses *losses)
{
    struct buffer text = {0};

    if (losses->records)
        buffer_printf(&text, "%" PRIu64 " %s lost%s", losses->records,
                      losses->records == 1 ? "record was" : "records were",
                      losses->cuts ? ", and " : "");
    if (losses->cuts)
        buffer_printf(&text, "the end of the log was cut off");
    if (losses->cuts > 1)
        buffer_printf(&text, " %" PRIu64 " times", losses->cuts);

    char *sentence = xasprintf("%s; see record %" PRIu64 " in: egressctl log --event daemon --json",
                               buffer_text(&text), losses->last_seq);

    buffer_free(&text);
    return sentence;
}

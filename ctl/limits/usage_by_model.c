#include "ctl/limits/usage_by_model.h"

#include "ctl/log/filter.h"
#include "log/model_totals.h"

enum { RECORDS_MAX = 200000 };

json_t *usage_by_model(const struct invocation *invocation, uint64_t tokens)
{
    struct filter filter = {.sandbox = invocation->sandbox};
    struct reader *reader = reader_open(&invocation->state, NULL);
    json_t *totals = must(json_object());
    struct log_entry entry;
    uint64_t found = 0;

    if (reader)
        reader_to_end(reader);
    for (size_t i = 0;
         reader && i < RECORDS_MAX && found < tokens && reader_previous(reader, &entry); i++) {
        if (!filter_accepts(&filter, &entry))
            continue;
        found += model_usage_tokens(&entry.record.usage);
        model_totals_add(totals, &entry.record);
    }
    if (reader)
        reader_close(reader, NULL);

    json_t *list = model_totals_list(totals);

    json_decref(totals);
    return list;
}

#include "ctl/ui/selection.h"

#include <stdlib.h>

#include "common/units.h"

bool selection_read_number(struct ui_call *call, const char *name, uint64_t *number)
{
    const char *text = ui_parameter(call, name);

    return !text || slice_to_number(slice_of(text), number) ||
           diag_set(&call->diag, "\"%s\" must be a number", name);
}

bool selection_read(struct selection *selection, struct ui_call *call)
{
    const char *sandbox = ui_parameter(call, "sandbox"), *since = ui_parameter(call, "since");

    *selection =
        (struct selection){.sandbox = sandbox ? xstrdup(sandbox) : NULL, .last = UINT64_MAX};
    return selection_read_number(call, "first", &selection->first) &&
           selection_read_number(call, "last", &selection->last) &&
           (selection->first ||
            duration_parse(slice_of(since ? since : "1h"), &selection->span_ms, &call->diag));
}

void selection_free(struct selection *selection)
{
    free(selection->sandbox);
}

bool selection_accepts(const struct selection *selection, const struct log_entry *entry)
{
    if (!selection->first)
        return filter_accepts(&(struct filter){.sandbox = selection->sandbox}, entry);
    return entry->seq >= selection->first && entry->seq <= selection->last &&
           slice_equals(entry->record.sandbox, slice_of(selection->sandbox));
}

bool selection_has_words(struct buffer *text, const char *words)
{
    const char *whole = buffer_text(text);

    for (struct slice rest = slice_of(words); rest.length;) {
        char *word = slice_dup(slice_split(&rest, ' '));
        bool found = strcasestr(whole, word) != NULL;

        free(word);
        if (!found)
            return false;
    }
    return true;
}

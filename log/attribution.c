#include "log/attribution.h"

#include <stdlib.h>

static char *keep_text(struct buffer *text)
{
    char *copy = buffer_length(text) ? xstrdup(buffer_text(text)) : NULL;

    buffer_free(text);
    return copy;
}

void attribution_read(struct attribution *attribution, const struct state *state,
                      const struct sandbox_spec *chain, size_t count)
{
    struct buffer ancestors = {0}, labels = {0};

    attribution_free(attribution);
    for (size_t i = 0; i < count; i++) {
        if (i > 1)
            buffer_printf(&ancestors, "%s%s", i > 2 ? " " : "", chain[i].name);
        for (struct slice rest = slice_of(chain[i].labels); rest.length;) {
            struct slice label = slice_split(&rest, '\t'), value = label;

            if (!labels_find(buffer_slice(&labels), slice_split(&value, '=')).length)
                buffer_printf(&labels, "%s%.*s", buffer_length(&labels) ? "\t" : "",
                              SLICE_ARGS(label));
        }
    }
    if (count)
        sandbox_instance(state, chain[0].name, attribution->instance);
    attribution->parent = count > 1 ? xstrdup(chain[1].name) : NULL;
    attribution->ancestors = keep_text(&ancestors);
    attribution->labels = keep_text(&labels);
}

void attribution_apply(const struct attribution *attribution, struct record *record)
{
    record->instance = slice_of(*attribution->instance ? attribution->instance : NULL);
    record->parent = slice_of(attribution->parent);
    record->ancestors = slice_of(attribution->ancestors);
    record->labels = slice_of(attribution->labels);
}

void attribution_free(struct attribution *attribution)
{
    free(attribution->parent);
    free(attribution->ancestors);
    free(attribution->labels);
    *attribution = (struct attribution){0};
}

bool record_is_below(const struct record *record, struct slice sandbox)
{
    for (struct slice rest = record->ancestors; rest.length;)
        if (slice_equals(slice_split(&rest, ' '), sandbox))
            return true;
    return slice_equals(record->parent, sandbox);
}

bool record_has_label(const struct record *record, struct slice label)
{
    struct slice value = label, key = slice_split(&value, '=');
    struct slice found = labels_find(record->labels, key);

    return found.length && (key.length == label.length || slice_equals(found, label));
}

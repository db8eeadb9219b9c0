#include "ctl/firewall/backend.h"

#include <inttypes.h>
#include <stdio.h>

#define LABEL_START "egressd:"

enum { LABEL_VERSION = 1 };

/* The tools disagree on how to quote a backslash, and no subject has a question mark. */
static void substitute(char *text, char old, char new)
{
    while ((text = strchr(text, old)))
        *text = new;
}

const char *label_format(const struct rule_plan *plan, size_t rule_count, char label[LABEL_SIZE])
{
    struct buffer text = {0};

    buffer_printf(&text, LABEL_START "%d:%zu:%" PRIu64 ":%s:%s", LABEL_VERSION, rule_count,
                  plan->subject->cgroup_inode, plan->sandbox, plan->subject->text);
    snprintf(label, LABEL_SIZE, "%.*s", LABEL_SIZE - 1, buffer_text(&text));
    buffer_free(&text);
    substitute(label, '\\', '?');
    return label;
}

struct installed *survey_entry(struct installed_list *survey, const struct backend *backend,
                               struct slice text)
{
    char id[SUBJECT_ID_LENGTH + 1];

    snprintf(id, sizeof id, "%.*s", SLICE_ARGS(slice_take(text, SUBJECT_ID_LENGTH)));
    if (strspn(id, "0123456789abcdef") != SUBJECT_ID_LENGTH)
        return NULL;
    for (size_t i = 0; i < survey->count; i++)
        if (survey->items[i].backend == backend && strcmp(survey->items[i].id, id) == 0)
            return &survey->items[i];

    survey->items = xreallocarray(survey->items, survey->count + 1, sizeof *survey->items);
    struct installed *installed = &survey->items[survey->count++];
    *installed = (struct installed){.backend = backend};
    memcpy(installed->id, id, sizeof id);
    return installed;
}

bool installed_note_rule(struct installed *installed, struct slice text, struct diag *diag)
{
    const char *start =
        text.length ? memmem(text.data, text.length, LABEL_START, strlen(LABEL_START)) : NULL;
    uint64_t version = 0, count = 0;

    installed->rules_found++;
    if (!start)
        return true;

    struct slice rest = slice_skip(text, (size_t)(start - text.data) + strlen(LABEL_START));
    struct slice label = slice_split(&rest, '"');
    installed->subject_cut = strlen(LABEL_START) + label.length == LABEL_SIZE - 1;
    if (!slice_to_number(slice_split(&label, ':'), &version) || version > LABEL_VERSION)
        return diag_set(diag, "a newer egressctl applied the firewall %s; use that", installed->id);
    slice_to_number(slice_split(&label, ':'), &count);
    slice_to_number(slice_split(&label, ':'), &installed->cgroup_inode);
    installed->rules_applied = (size_t)count;

    struct slice sandbox = slice_split(&label, ':');
    snprintf(installed->sandbox, sizeof installed->sandbox, "%.*s", SLICE_ARGS(sandbox));
    snprintf(installed->subject, sizeof installed->subject, "%.*s", SLICE_ARGS(label));
    substitute(installed->subject, '?', '\\');
    return true;
}

#include "ctl/run/project_grants.h"

#include "ctl/rules/flags.h"
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"

enum { DIGEST_SHOWN = 12, SCREENFUL = 1000 };

/* Empties `line`. */
static void add_line(json_t *grants, struct buffer *line)
{
    char *text = text_printable_copy(buffer_slice(line));

    json_array_append_new(grants, json_string(text));
    free(text);
    buffer_clear(line);
}

static void add_json(json_t *grants, const char *label, const json_t *value)
{
    char *text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) : NULL;
    struct buffer line = {0};

    if (text) {
        buffer_printf(&line, "%s %s", label, text);
        add_line(grants, &line);
    }
    buffer_free(&line);
    free(text);
}

json_t *project_grants(const struct run_file *file)
{
    const json_t *rules = json_object_get(file->policy, "rules");
    json_t *grants = must(json_array());
    struct buffer line = {0};

    for (size_t i = 0; i < file->count; i++) {
        const struct flag *flag = file->arguments[i].flag;

        buffer_printf(&line, "%s--%s%s", buffer_length(&line) ? " " : "", flag->name,
                      flag->value ? " " : "");
        if (flag->value)
            text_shell_word(&line, slice_of(file->arguments[i].value));
        else if (!flag_is_rule_option(flag))
            buffer_printf(&line, "  (%s)", flag->help);
        if (i + 1 == file->count || !flag_is_rule_option(file->arguments[i + 1].flag))
            add_line(grants, &line);
    }
    add_json(grants, "default", json_object_get(file->policy, "default"));
    for (size_t i = 0; i < json_array_size(rules); i++)
        add_json(grants, "rule", json_array_get(rules, i));
    add_json(grants, "limits", json_object_get(file->policy, "limits"));
    buffer_free(&line);
    return grants;
}

void project_grants_add_facts(json_t *grants, const json_t *facts)
{
    const char *path;
    json_t *fact;

    json_object_foreach (json_object_get(facts, "links"), path, fact)
        json_array_append_new(grants, json_sprintf("link %s -> %s", path, json_string_value(fact)));
    json_object_foreach (json_object_get(facts, "files"), path, fact)
        json_array_append_new(grants, json_sprintf("file %s, with SHA-256 %.*s...", path,
                                                   DIGEST_SHOWN, json_string_value(fact)));
}

/* Shows the lines that `others` lacks, and returns how many. `*size` grows by their bytes. */
static size_t show_missing(const char *mark, const json_t *lines, const json_t *others,
                           size_t *size)
{
    json_t *set = must(json_object());
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(others); i++)
        json_object_set_new(set, json_string_value(json_array_get(others, i)), json_true());
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *line = json_string_value(json_array_get(lines, i));

        if (!line || json_object_get(set, line))
            continue;
        (void)fprintf(stderr, "  %s%s\n", mark, line);
        *size += strlen(line);
        count++;
    }
    json_decref(set);
    return count;
}

void project_grants_show(const json_t *grants, const json_t *earlier)
{
    size_t size = 0;
    size_t count = show_missing("- ", earlier, grants, &size);

    count += show_missing(earlier ? "+ " : "", grants, earlier, &size);
    if (count == 0 && earlier) {
        (void)fputs("  Only its order or layout changed. It grants:\n", stderr);
        count = show_missing("", grants, NULL, &size);
    }
    if (count == 0)
        (void)fputs("  nothing\n", stderr);
    /* Padding could have pushed the line that matters off the screen. */
    if (size > SCREENFUL || count > 20)
        (void)fprintf(stderr, "  That is %zu lines: scroll up to read them all.\n", count);
}

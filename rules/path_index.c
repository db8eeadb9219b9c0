/* A glob fits only paths that have each of its literal segments, so a rule is filed under the
 * rarest such segment of each of its globs. A rule that does not fit still has a say: it owns its
 * host, and has it decrypted. That say is the same for all rules that differ only in their paths
 * and their life, so a few stand in for each such class. */
#include "rules/path_index.h"

#include <stdlib.h>

#include "common/table.h"
#include "rules/rule.h"

enum {
    FEW_RULES = 16,
    SEGMENT_KEY_MAX = 128,
    SEGMENTS_FOUND_MAX = 16,
    STAND_INS = 2, /* the trial of a fix may suppose one of them gone */
};

struct rule_list {
    const struct rule **at;
    size_t count;
};

struct segment {
    size_t uses;
    struct rule_list rules;
    char key[];
};

struct rule_class {
    const struct rule *lasting[STAND_INS]; /* those that expire last, the very last first */
    char *key;
};

struct path_index {
    const struct rule *all;
    struct rule_list always;
    struct table segments;
};

static void list_add(struct rule_list *list, const struct rule *rule)
{
    if (list->count && list->at[list->count - 1] == rule)
        return;
    if ((list->count & (list->count - 1)) == 0)
        list->at = xreallocarray(list->at, list->count ? 2 * list->count : 1, sizeof(void *));
    list->at[list->count++] = rule;
}

static void list_visit(const struct rule_list *list, rule_visitor *visit, void *context)
{
    for (size_t i = 0; i < list->count; i++)
        visit(list->at[i], context);
}

/* In lower case, as filters ignore case. */
static struct slice key_of(struct slice segment, char key[SEGMENT_KEY_MAX])
{
    segment = slice_take(segment, SEGMENT_KEY_MAX);
    for (size_t i = 0; i < segment.length; i++)
        key[i] = ascii_lower(segment.data[i]);
    return (struct slice){key, segment.length};
}

/* NULL if the glob has no literal segment. Adds `uses` to the count of each that it has. */
static struct segment *rarest_segment(struct path_index *index, const char *glob, size_t uses)
{
    struct segment *rarest = NULL;
    char room[SEGMENT_KEY_MAX];

    for (struct slice rest = slice_of(glob); rest.length;) {
        struct slice text = slice_split(&rest, '/'), key = key_of(text, room);

        if (!text.length || memchr(text.data, '*', text.length))
            continue;
        struct segment *segment = table_get(&index->segments, key);
        if (!segment) {
            segment = xcalloc(1, sizeof(*segment) + key.length);
            memcpy(segment->key, key.data, key.length);
            table_put(&index->segments, (struct slice){segment->key, key.length}, segment);
        }
        segment->uses += uses;
        if (!rarest || segment->uses < rarest->uses)
            rarest = segment;
    }
    return rarest;
}

static struct words globs_of(const struct rule *rule)
{
    if (!rule->scope)
        return (struct words){0};
    return rule->action == RULE_GRANT ? rule->scope->paths : rule->scope->globs;
}

/* False if some path could fit the rule without having a segment that it is filed under. */
static bool file_rule(struct path_index *index, const struct rule *rule)
{
    struct words globs = globs_of(rule);

    for (size_t i = 0; i < globs.count; i++) {
        struct segment *segment = rarest_segment(index, globs.at[i], 0);

        if (!segment)
            return false;
        list_add(&segment->rules, rule);
    }
    return globs.count > 0;
}

static bool outlasts(const struct rule *rule, const struct rule *other)
{
    return !other ||
           (other->expires_ms && (!rule->expires_ms || rule->expires_ms > other->expires_ms));
}

static void join_class(struct table *classes, const struct rule *rule)
{
    static const char *const ignored[] = {"paths", "expires", "note", "source"};
    json_t *json = rule_to_json(rule);

    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        json_object_del(json, ignored[i]);

    char *key = must(json_dumps(json, JSON_COMPACT));
    struct rule_class *class = table_get(classes, slice_of(key));

    if (!class) {
        class = xcalloc(1, sizeof(*class));
        class->key = xstrdup(key);
        table_put(classes, slice_of(class->key), class);
    }
    for (size_t i = 0; rule && i < STAND_INS; i++) {
        const struct rule *other = class->lasting[i];

        if (outlasts(rule, other)) {
            class->lasting[i] = rule;
            rule = other;
        }
    }
    free(key);
    json_decref(json);
}

static void class_free(void *class)
{
    free(((struct rule_class *)class)->key);
    free(class);
}

static int in_file_order(const void *left, const void *right)
{
    const struct rule *a = *(const struct rule *const *)left;
    const struct rule *b = *(const struct rule *const *)right;

    return (a > b) - (a < b);
}

struct path_index *path_index_new(const struct rule *list)
{
    struct table classes = {0};
    size_t count = 0, cursor = 0;

    for (const struct rule *rule = list; rule; rule = rule->next)
        count += globs_of(rule).count > 0;
    if (count <= FEW_RULES)
        return NULL;

    struct path_index *index = xcalloc(1, sizeof(*index));

    index->all = list;
    for (const struct rule *rule = list; rule; rule = rule->next)
        for (size_t i = 0; i < globs_of(rule).count; i++)
            rarest_segment(index, globs_of(rule).at[i], 1);
    for (const struct rule *rule = list; rule; rule = rule->next) {
        if (file_rule(index, rule))
            join_class(&classes, rule);
        else
            list_add(&index->always, rule);
    }
    for (const struct rule_class *class; (class = table_next(&classes, &cursor));)
        for (size_t i = 0; i < STAND_INS && class->lasting[i]; i++)
            list_add(&index->always, class->lasting[i]);
    qsort(index->always.at, index->always.count, sizeof(void *), in_file_order);
    table_free(&classes, class_free);
    return index;
}

static void segment_free(void *segment)
{
    free(((struct segment *)segment)->rules.at);
    free(segment);
}

void path_index_free(void *index)
{
    struct path_index *whole = index;

    table_free(&whole->segments, segment_free);
    free(whole->always.at);
    free(whole);
}

void path_index_visit(const struct path_index *index, struct slice path, rule_visitor *visit,
                      void *context)
{
    const struct segment *found[SEGMENTS_FOUND_MAX];
    char room[SEGMENT_KEY_MAX];
    size_t count = 0;

    while (path.length) {
        const struct segment *segment =
            table_get(&index->segments, key_of(slice_split(&path, '/'), room));

        if (!segment || !segment->rules.count)
            continue;
        /* A path must not be able to have the same rules tried thousands of times. */
        if (count == SEGMENTS_FOUND_MAX) {
            for (const struct rule *rule = index->all; rule; rule = rule->next)
                visit(rule, context);
            return;
        }
        found[count++] = segment;
    }
    list_visit(&index->always, visit, context);
    for (size_t i = 0; i < count; i++)
        list_visit(&found[i]->rules, visit, context);
}

/* The counts are kept as the JSON that is saved. A row is one destination with one reason.
 *
 * One attempt can be refused as a lookup, a connection and a request, and once more as it closes.
 * So each kind of record is counted apart, and the largest count is that of the attempts. */
#include "log/run_counts.h"

#include <stdlib.h>

#include "common/text.h"
#include "log/model_totals.h"

static const char *const classes[] = {"blocked", "would_block", "failed"};

struct run_counts {
    json_t *json;
    json_t *rows;     /* by class, destination and reason */
    json_t *unlisted; /* a row for each class */
    size_t text_size; /* of all that was ever put in the rows */
};

static json_t *member(json_t *object, const char *key, json_t *(*make)(void))
{
    json_t *found = json_object_get(object, key), *made = must(make());

    if (found && json_typeof(found) == json_typeof(made)) {
        json_decref(made);
        return found;
    }
    json_object_set_new(object, key, made);
    return json_object_get(object, key);
}

static const char *text_at(const json_t *row, const char *key)
{
    const char *text = json_string_value(json_object_get(row, key));

    return text ? text : "";
}

static json_int_t number_at(const json_t *row, const char *key)
{
    return json_integer_value(json_object_get(row, key));
}

/* It stops at a number that every reader of JSON can hold. */
static void increase(json_t *row, const char *key, uint64_t more)
{
    const uint64_t most = UINT64_C(1) << 53;
    uint64_t old = (uint64_t)number_at(row, key);

    json_object_set_new(
        row, key, json_integer((json_int_t)(old < most && more < most - old ? old + more : most)));
}

struct run_counts *run_counts_new(const json_t *saved)
{
    struct run_counts *counts = xcalloc(1, sizeof(*counts));

    counts->json = must(json_is_object(saved) ? json_deep_copy(saved) : json_object());
    counts->rows = member(counts->json, "rows", json_object);
    counts->unlisted = member(counts->json, "unlisted", json_object);
    counts->text_size = json_dumpb(counts->rows, NULL, 0, JSON_COMPACT);
    return counts;
}

void run_counts_free(struct run_counts *counts)
{
    json_decref(counts->json);
    free(counts);
}

static bool tells_of_withheld(const struct record *record)
{
    return record->event == EVENT_REQUEST &&
           slice_equals(record->kind, SLICE(RECORD_KIND_WITHHELD));
}

static bool tells_of_trouble(const struct record *record)
{
    if (record->event > EVENT_PACKET)
        return false;
    if (record->verdict >= OUTCOME_BLOCK)
        return true;
    /* A connection that has been answered often ends in a reset or a timeout, and that is fine. */
    return record->reason != REASON_NONE && record->reason != REASON_CLIENT_CLOSED &&
           (record->event != EVENT_CLOSE || record->bytes_down == 0);
}

bool run_counts_wants(const struct record *record)
{
    return record->usage.model.length || record->tools_removed.length || tells_of_trouble(record) ||
           tells_of_withheld(record);
}

static const char *class_of(const struct record *record)
{
    if (record->verdict == OUTCOME_BLOCK)
        return "blocked";
    return record->verdict == OUTCOME_WOULD_BLOCK &&
                   (record->reason == REASON_NONE || record->reason == REASON_CLIENT_CLOSED ||
                    reason_is_refusal(record->reason))
               ? "would_block"
               : "failed";
}

/* "evil.test", "db.test:5432", "192.0.2.7:123 (udp)" */
static void append_destination(struct buffer *out, const struct record *record)
{
    bool has_port = record->port != 0 && record->port != 80 && record->port != 443;
    bool brackets = has_port && memchr(record->host.data, ':', record->host.length);

    buffer_append(out, brackets ? SLICE("[") : SLICE(""));
    text_printable(out, record->host);
    if (has_port)
        buffer_printf(out, "%s:%u", brackets ? "]" : "", record->port);
    if (record->event == EVENT_PACKET && !record->count) {
        buffer_append(out, SLICE(" ("));
        text_printable(out, record->kind);
        buffer_append_byte(out, ')');
    }
}

/* NULL if there is no room for it. */
static json_t *new_text(struct run_counts *counts, const char *text)
{
    if (counts->text_size + strlen(text) > RUN_COUNTS_TEXT_MAX)
        return NULL;
    counts->text_size += strlen(text);
    return json_string(text);
}

/* NULL if there is no room for another. */
static json_t *find_row(struct run_counts *counts, const struct record *record)
{
    struct buffer destination = {0};

    append_destination(&destination, record);

    const char *class = class_of(record), *reason = reason_name(record->reason);
    char *key = xasprintf("%s %s %s", class, reason, buffer_text(&destination));
    json_t *row = json_object_get(counts->rows, key);
    size_t size = 3 * strlen(key); /* the key, the destination and the host */

    if (!row && json_object_size(counts->rows) < RUN_COUNTS_ROWS_MAX &&
        counts->text_size + size <= RUN_COUNTS_TEXT_MAX) {
        char *host = text_printable_copy(record->host);

        row = must(json_pack("{ss ss ss ss}", "class", class, "reason", reason, "destination",
                             buffer_text(&destination), "host", host));
        json_object_set_new(counts->rows, key, row);
        counts->text_size += size;
        free(host);
    }
    free(key);
    buffer_free(&destination);
    return row;
}

static bool lists(const json_t *fixes, struct slice fix)
{
    for (size_t i = 0; i < json_array_size(fixes); i++)
        if (slice_equals(slice_of(json_string_value(json_array_get(fixes, i))), fix))
            return true;
    return false;
}

/* For any other reason the latest fix is the best: for a limit, it asks for the most. */
static bool needs_each_fix(enum reason reason)
{
    return reason == REASON_NOT_ALLOWED || reason == REASON_PACKAGE_TOO_NEW ||
           reason == REASON_PROVIDER_TOOL || reason == REASON_LEAK_DETECTED;
}

/* A request knows more than its connection. */
static void keep_fix(struct run_counts *counts, json_t *row, const struct record *record)
{
    json_t *fixes = member(row, "fixes", json_array), *text;
    struct fix fix;
    bool has_requests = number_at(row, event_name(EVENT_REQUEST)) > 0;
    bool adds = has_requests && needs_each_fix(record->reason);

    if (has_requests && record->event != EVENT_REQUEST && json_array_size(fixes))
        return;
    if (json_array_size(fixes) >= RUN_COUNTS_FIXES_MAX || lists(fixes, record->fix) ||
        !fix_unpack(&fix, record->fix) || !(text = new_text(counts, fix.packed)))
        return;
    if (!adds)
        json_array_clear(fixes);
    json_array_append_new(fixes, text);
}

static void keep_program(struct run_counts *counts, json_t *row, const struct record *record)
{
    json_t *programs = member(row, "programs", json_array);
    char *path = text_printable_copy(record->program), *cwd = text_printable_copy(record->cwd);
    bool known = false;

    for (size_t i = 0; i < json_array_size(programs); i++)
        known |= strcmp(text_at(json_array_get(programs, i), "program"), path) == 0 &&
                 strcmp(text_at(json_array_get(programs, i), "cwd"), cwd) == 0;
    if (!known && json_array_size(programs) < RUN_COUNTS_PROGRAMS_MAX)
        json_array_append_new(programs,
                              json_pack("{so so sI}", "program", new_text(counts, path), "cwd",
                                        new_text(counts, cwd), "pid", (json_int_t)record->pid));
    free(path);
    free(cwd);
}

/* The limit on connections is the one that is reached without being used up. */
static bool tells_of_spent_limit(const struct record *record)
{
    return record->reason == REASON_BUDGET_EXHAUSTED &&
           !slice_starts_with(record->detail, SLICE("the connections limit"));
}

/* The latest are kept, since a resolver gives up at the index that lacks what it needs. */
static void keep_withheld(struct run_counts *counts, const struct record *record)
{
    json_t *notes = member(counts->json, "withheld", json_array);
    char *note = text_printable_copy(slice_take(record->detail, RECORD_PROSE_MAX));

    if (!lists(notes, slice_of(note)))
        json_array_append_new(notes, json_string(note));
    if (json_array_size(notes) > RUN_COUNTS_WITHHELD_MAX)
        json_array_remove(notes, 0);
    free(note);
}

static void add_model_use(struct run_counts *counts, const struct record *record)
{
    json_t *tools = member(counts->json, "tools_removed", json_object);

    model_totals_add(member(counts->json, "models", json_object), record);
    for (struct slice rest = record->tools_removed;
         rest.length && json_object_size(tools) < MODEL_TOTALS_MAX;) {
        char *name = text_printable_copy(slice_split(&rest, ','));

        increase(tools, name, 1);
        free(name);
    }
}

void run_counts_add(struct run_counts *counts, const struct record *record)
{
    if (tells_of_withheld(record))
        keep_withheld(counts, record);
    add_model_use(counts, record);
    if (!tells_of_trouble(record))
        return;

    json_t *row = record->host.length ? find_row(counts, record) : NULL;

    if (row && record->fix.length)
        keep_fix(counts, row, record);
    if (row && record->program.length)
        keep_program(counts, row, record);
    if (row && record->detail.length && !json_object_get(row, "detail")) {
        char *detail = text_printable_copy(record->detail);

        json_object_set_new(row, "detail", new_text(counts, detail));
        free(detail);
    }
    if (!row)
        row = member(counts->unlisted, class_of(record), json_object);
    increase(row, event_name(record->event), record_weight(record));
    if (tells_of_spent_limit(record))
        json_object_set_new(counts->json, "limit_spent", json_true());
}

size_t run_counts_rows(const struct run_counts *counts)
{
    return json_object_size(counts->rows);
}

bool run_counts_limit_spent(const struct run_counts *counts)
{
    return json_is_true(json_object_get(counts->json, "limit_spent"));
}

json_t *run_counts_save(const struct run_counts *counts)
{
    return json_incref(counts->json);
}

static json_int_t count_beyond_lookups(const json_t *row)
{
    json_int_t most = 0;

    for (enum record_event event = 0; event <= EVENT_PACKET; event++)
        if (event != EVENT_DNS && number_at(row, event_name(event)) > most)
            most = number_at(row, event_name(event));
    return most;
}

/* Lookups count only for a host that is not among the keys of `connected`. */
static json_int_t count_attempts(const json_t *row, const json_t *connected)
{
    json_int_t most = count_beyond_lookups(row);

    return most || json_object_get(connected, text_at(row, "host"))
               ? most
               : number_at(row, event_name(EVENT_DNS));
}

static int most_frequent_first(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;

    if (number_at(a, "count") != number_at(b, "count"))
        return number_at(a, "count") > number_at(b, "count") ? -1 : 1;
    return strcmp(text_at(a, "destination"), text_at(b, "destination"));
}

static json_t *list_class(const struct run_counts *counts, const char *class,
                          const json_t *connected)
{
    json_t **items = xcalloc(json_object_size(counts->rows) + 1, sizeof(json_t *));
    json_t *list = must(json_array()), *row;
    const char *key;
    size_t count = 0;

    json_object_foreach (counts->rows, key, row)
        if (strcmp(text_at(row, "class"), class) == 0 && count_attempts(row, connected))
            items[count++] = must(
                json_pack("{ss ss sI ss sO* sO*}", "destination", text_at(row, "destination"),
                          "reason", text_at(row, "reason"), "count", count_attempts(row, connected),
                          "detail", text_at(row, "detail"), "fixes", json_object_get(row, "fixes"),
                          "programs", json_object_get(row, "programs")));
    qsort(items, count, sizeof(json_t *), most_frequent_first);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, items[i]);
    free(items);
    return list;
}

json_t *run_counts_totals(const struct run_counts *counts)
{
    json_t *connected = must(json_object()), *unlisted = must(json_object()), *row;
    json_t *totals = must(json_pack(
        "{so sO* so sb}", "models", model_totals_list(json_object_get(counts->json, "models")),
        "tools_removed", json_object_get(counts->json, "tools_removed"), "unlisted", unlisted,
        "limit_spent", run_counts_limit_spent(counts)));
    const char *key;

    if (json_object_get(counts->json, "withheld"))
        json_object_set(totals, "withheld", json_object_get(counts->json, "withheld"));
    json_object_foreach (counts->rows, key, row)
        if (count_beyond_lookups(row))
            json_object_set_new(connected, text_at(row, "host"), json_true());
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        json_object_set_new(totals, classes[i], list_class(counts, classes[i], connected));
        json_object_set_new(
            unlisted, classes[i],
            json_integer(count_attempts(json_object_get(counts->unlisted, classes[i]), NULL)));
    }
    json_decref(connected);
    return totals;
}

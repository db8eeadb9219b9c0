#include "ctl/log/verify_captures.h"

#include <inttypes.h>

#include "ctl/cli/output.h"
#include "ctl/log/capture_file.h"
#include "log/capture.h"

static void match(struct capture_check *check, struct slice hash, bool absent)
{
    hash = slice_take(hash, CAPTURE_SHORT_HASH);
    if (!check->unmatched)
        check->unmatched = must(json_object());
    if (json_object_getn(check->unmatched, hash.data, hash.length) == json_boolean(!absent))
        json_object_deln(check->unmatched, hash.data, hash.length);
    else
        json_object_setn_new(check->unmatched, hash.data, hash.length, json_boolean(absent));
}

bool capture_check_add(struct capture_check *check, const struct record *record)
{
    enum capture_state found = capture_file_read(check->state, record, NULL, NULL);

    if (record->event == EVENT_DAEMON && (slice_equals(record->kind, SLICE(CAPTURES_PRUNED)) ||
                                          slice_equals(record->kind, SLICE(CAPTURES_LOST))))
        for (struct slice rest = record->detail; rest.length;)
            match(check, slice_split(&rest, ' '), false);
    if (found == CAPTURE_MISSING)
        match(check, record->capture, true);
    check->intact += found == CAPTURE_INTACT;
    check->dropped += found == CAPTURE_WAS_DROPPED;
    check->unreadable += found == CAPTURE_UNREADABLE;
    check->absent += found == CAPTURE_MISSING;
    return found != CAPTURE_EDITED;
}

static uint64_t count_unexplained(const struct capture_check *check)
{
    uint64_t count = 0;
    const char *hash;
    json_t *absent;

    json_object_foreach (check->unmatched, hash, absent)
        count += json_is_true(absent);
    return count;
}

static bool has_any(const struct capture_check *check)
{
    return check->intact || check->dropped || check->unreadable || check->absent;
}

json_t *capture_check_to_json(const struct capture_check *check)
{
    uint64_t missing = count_unexplained(check);

    if (!has_any(check))
        return NULL;
    return must(json_pack("{sI sI sI sI sI}", "intact", (json_int_t)check->intact, "dropped",
                          (json_int_t)check->dropped, "removed",
                          (json_int_t)(check->absent - missing), "missing", (json_int_t)missing,
                          "unreadable", (json_int_t)check->unreadable));
}

void capture_check_print(const struct capture_check *check, bool in_words)
{
    uint64_t missing = count_unexplained(check);

    if (missing)
        warning("captures that are gone, and it was not egressd that removed them: %" PRIu64,
                missing);
    if (check->unreadable)
        warning("captures that cannot be read, and so were not checked: %" PRIu64,
                check->unreadable);
    if (in_words && has_any(check))
        printf("Captures: %" PRIu64 " intact, %" PRIu64 " dropped, %" PRIu64
               " removed or lost by egressd.\n",
               check->intact, check->dropped, check->absent - missing);
}

void capture_check_free(struct capture_check *check)
{
    json_decref(check->unmatched);
}

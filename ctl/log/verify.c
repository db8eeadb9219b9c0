/* `egressctl log verify`: follows the hash chain, and names the first record at which it breaks. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"
#include "ctl/log/verify_captures.h"
#include "log/losses.h"

enum { PASSES_MAX = 8 };

struct check {
    struct reader *reader;
    struct log_parser parser;
    struct log_hasher hasher;

    uint64_t records, first, last; /* of the part that holds */
    struct log_hash head;
    struct log_position last_spot;
    bool start_explained; /* retention removed the records before the first */
    const struct log_hash *wanted;
    bool wanted_found;
    uint64_t wanted_seq;
    struct log_losses losses;
    struct capture_check captures;
    json_t *breaks; /* the records that tell of a restore, or of a log in another place */

    const char *problem; /* one word; NULL while the chain holds */
    uint64_t problem_seq;
    char *place, *message;
};

static bool blame(struct check *check, const char *problem, uint64_t seq,
                  struct log_position position, const char *explanation)
{
    check->problem = problem;
    check->problem_seq = seq;
    check->place = reader_describe(check->reader, position);
    check->message = xasprintf("%s: record %" PRIu64 " %s", check->place, seq, explanation);
    return false;
}

static bool comes_later(struct check *check, uint64_t seq)
{
    struct log_entry entry;
    struct slice line;

    while (reader_next_line(check->reader, &line))
        if (log_line_parse(&check->parser, line, &entry) == LOG_LINE_OK && entry.seq == seq)
            return true;
    return false;
}

static bool blame_number(struct check *check, const struct log_entry *entry)
{
    struct log_position position = reader_position(check->reader);
    uint64_t due = check->last + 1;

    if (log_hash_is(&check->head, entry->prev))
        return blame(check, "edited", due, position, "was edited: its number is wrong");
    if (entry->seq < due)
        return blame(check, "reordered", entry->seq, position, "is repeated, or out of order");
    if (comes_later(check, due))
        return blame(check, "reordered", due, position, "is out of order: it belongs here");
    return blame(check, "removed", due, position, "was removed from before this line");
}

/* Either the line before has changed, or this line's link to it. In the second case, this line with
 * the right link is what the next one expects. */
static bool blame_link(struct check *check, struct slice line, const struct log_entry *entry)
{
    struct log_position position = reader_position(check->reader);
    struct buffer mended = {0};
    struct log_hash hash;
    struct log_entry next;
    const char *link = memmem(line.data, line.length, entry->prev.data, entry->prev.length);
    size_t before = link ? (size_t)(link - line.data) : 0;

    buffer_append(&mended, slice_take(line, before));
    buffer_append(&mended, slice_of(check->head.text));
    buffer_append(&mended, slice_skip(line, before + entry->prev.length));
    log_hash_line(&check->hasher, buffer_slice(&mended), &hash);
    buffer_free(&mended);
    if (check->records == 0 || (reader_next_line(check->reader, &line) &&
                                log_line_parse(&check->parser, line, &next) == LOG_LINE_OK &&
                                log_hash_is(&hash, next.prev)))
        return blame(check, "edited", check->last + 1, position, "was edited: its link is wrong");
    return blame(check, "edited", check->last, check->last_spot,
                 "was edited: the next record holds another hash of it");
}

static bool is_remark(const struct log_entry *entry, const char *kind)
{
    return entry->record.event == EVENT_DAEMON && slice_equals(entry->record.kind, slice_of(kind));
}

static void look_for_wanted(struct check *check)
{
    if (check->wanted && log_hash_is(check->wanted, slice_of(check->head.text))) {
        check->wanted_found = true;
        check->wanted_seq = check->last;
    }
}

static void note_break(struct check *check, const struct log_entry *entry)
{
    char *kind = slice_dup(entry->record.kind), *detail = text_printable_copy(entry->record.detail);

    if (!check->breaks)
        check->breaks = must(json_array());
    json_array_append_new(check->breaks, json_pack("{sI ss ss}", "seq", (json_int_t)entry->seq,
                                                   "kind", kind, "detail", detail));
    free(kind);
    free(detail);
}

static bool check_line(struct check *check, struct slice line)
{
    struct log_entry entry;
    enum log_line parsed = log_line_parse(&check->parser, line, &entry);
    struct log_hash link;

    if (parsed == LOG_LINE_NEWER)
        return blame(check, "newer", check->last + 1, reader_position(check->reader),
                     "is from a newer egressd; upgrade egressctl");
    if (parsed != LOG_LINE_OK || !log_hash_parse(entry.prev, &link))
        return blame(check, "damaged", check->last + 1, reader_position(check->reader),
                     "is damaged, or a line was put before it");
    /* Every file but the very first opens with such a record, so the log may begin at one. */
    if (check->records == 0 && entry.seq > 1 &&
        (is_remark(&entry, "rotated") || is_remark(&entry, "reopened"))) {
        check->last = entry.seq - 1;
        check->head = link;
    }
    if (check->records == 0)
        look_for_wanted(check);
    if (entry.seq != check->last + 1)
        return blame_number(check, &entry);
    if (!log_hash_is(&check->head, entry.prev))
        return blame_link(check, line, &entry);
    if (!capture_check_add(&check->captures, &entry.record))
        return blame(check, "capture_edited", entry.seq, reader_position(check->reader),
                     "has a capture that was edited");

    if (check->records++ == 0)
        check->first = entry.seq;
    check->last = entry.seq;
    check->last_spot = reader_position(check->reader);
    log_hash_line(&check->hasher, line, &check->head);
    look_for_wanted(check);
    log_losses_add(&check->losses, &entry.record, entry.seq);
    if (is_remark(&entry, "restored") || is_remark(&entry, "moved"))
        note_break(check, &entry);
    if (is_remark(&entry, "pruned") &&
        log_place_rotated_seq(reader_place(check->reader), entry.record.detail) + 1 == check->first)
        check->start_explained = true;
    return true;
}

static void check_log(struct check *check)
{
    struct slice line;

    check->head = log_hash_origin();
    reader_hold_files(check->reader);
    reader_show_progress(check->reader);
    while (reader_next_line(check->reader, &line) && check_line(check, line))
        continue;
    if (check->records == 0)
        look_for_wanted(check);
    if (!check->problem && check->wanted && !check->wanted_found) {
        check->problem = "head_missing";
        check->message = xasprintf(
            "no record has the hash %s: the log was cut or rewritten since%s", check->wanted->text,
            check->first > 1 ? ", or that record is no longer kept" : "");
    }
}

static void print_as_json(const struct check *check)
{
    json_t *result =
        must(json_pack("{sb sI}", "ok", !check->problem, "records", (json_int_t)check->records));

    if (check->problem) {
        char *message = text_printable_copy(slice_of(check->message));

        json_object_update_new(result,
                               json_pack("{ss ss}", "problem", check->problem, "message", message));
        free(message);
    } else {
        json_object_update_new(result,
                               json_pack("{sI sI ss}", "first", (json_int_t)check->first, "last",
                                         (json_int_t)check->last, "head", check->head.text));
    }
    if (check->losses.last_seq)
        json_object_set_new(result, "losses", log_losses_to_json(&check->losses));
    json_object_update_new(result,
                           json_pack("{so*}", "captures", capture_check_to_json(&check->captures)));
    if (check->breaks)
        json_object_set(result, "breaks", check->breaks);
    if (check->place)
        json_object_set_new(result, "seq", json_integer((json_int_t)check->problem_seq));
    print_json(result);
}

static int report(const struct check *check, bool json)
{
    if (json)
        print_as_json(check);
    if (check->problem)
        return fail(EXIT_REFUSED, "%s", check->message);
    if (check->first > 1 && !check->start_explained)
        warning("the records up to %" PRIu64 " are gone, and it was not egressd that removed them",
                check->first - 1);
    if (check->losses.last_seq) {
        char *losses = log_losses_describe(&check->losses);

        warning("%s", losses);
        free(losses);
    }
    capture_check_print(&check->captures, !json);
    for (size_t i = 0; i < json_array_size(check->breaks); i++) {
        const json_t *item = json_array_get(check->breaks, i);

        warning("record %lld: %s", (long long)json_integer_value(json_object_get(item, "seq")),
                json_string_value(json_object_get(item, "detail")));
    }
    if (json)
        return EXIT_DONE;
    if (check->records)
        printf("The chain is intact%s: records %" PRIu64 " to %" PRIu64 ".\n",
               check->losses.last_seq ? ", but the log is not complete" : "", check->first,
               check->last);
    else
        puts("The log is empty.");
    if (check->wanted)
        printf("The hash given is that of record %" PRIu64 ".\n", check->wanted_seq);
    else if (check->records)
        puts("A chain cannot show that its end was cut off, or that all of it was rewritten.\n"
             "For that, keep the head elsewhere and give it to --head later.");
    printf("head %s\n", check->head.text);
    return EXIT_DONE;
}

/* Retention may have taken files that were still to be read, or told of that in a newer one. */
static bool must_start_over(const struct check *check)
{
    bool misses_records = check->problem ? strcmp(check->problem, "removed") == 0
                                         : check->first > 1 && !check->start_explained;

    return misses_records && reader_was_overtaken(check->reader);
}

static void check_free(struct check *check)
{
    log_parser_free(&check->parser);
    log_hasher_free(&check->hasher);
    capture_check_free(&check->captures);
    json_decref(check->breaks);
    free(check->place);
    free(check->message);
}

int log_command_verify(struct invocation *invocation)
{
    const char *head = flag_value(invocation, "head");
    struct log_hash wanted;
    struct diag diag;

    if (head && !log_hash_parse(slice_trim(slice_of(head)), &wanted))
        return fail(EXIT_USAGE, "--head: expected the 64 hex digits that `log verify` printed");
    for (int pass = 1;; pass++) {
        struct check check = {.wanted = head ? &wanted : NULL,
                              .captures.state = &invocation->state};

        check.reader = filter_open_log(&(struct filter){0}, &invocation->state, &diag);
        if (!check.reader)
            return fail_with(EXIT_REFUSED, &diag);
        check_log(&check);

        bool again = must_start_over(&check);
        int status = -1;

        if (!reader_close(check.reader, &diag))
            status = fail_with(EXIT_REFUSED, &diag);
        else if (!again || (pass == PASSES_MAX && !check.problem))
            status = report(&check, invocation->json);
        else if (pass == PASSES_MAX)
            status = fail(EXIT_REFUSED, "files are removed faster than they can be read; try "
                                        "again when the log is quieter, or verify a copy");
        check_free(&check);
        if (status >= 0)
            return status;
    }
}

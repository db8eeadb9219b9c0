/* `egressctl log show`. */
#include "ctl/log/record_detail.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/log/capture_file.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"

enum { HEX_ROW = 16, HEX_ROWS_MAX = 32 };

static json_t *describe(const struct state *state, struct slice line, const struct record *record)
{
    json_t *detail = json_loadb(line.data, line.length, JSON_ALLOW_NUL, NULL), *capture;
    struct diag why;
    enum capture_state found = capture_file_read(state, record, &capture, &why);

    if (found == CAPTURE_INTACT)
        json_object_set_new(detail, "captured", capture);
    else if (found != CAPTURE_NONE)
        json_object_set_new(detail, "capture_missing", message_string(why.text));
    return detail;
}

json_t *record_detail(const struct state *state, uint64_t seq, struct diag *diag)
{
    struct reader *reader = reader_open(state, diag);
    struct log_parser parser = {0};
    struct log_entry entry;
    struct slice line;
    json_t *detail = NULL;
    char digits[24];

    if (!reader)
        return NULL;

    /* The number stands near the start of a line, and looking is much quicker than parsing. */
    size_t length = (size_t)snprintf(digits, sizeof(digits), "%" PRIu64 ",", seq);

    while (!detail && reader_next_line(reader, &line))
        if (line.length && memmem(line.data, slice_take(line, 40).length, digits, length) &&
            log_line_parse(&parser, line, &entry) == LOG_LINE_OK && entry.seq == seq)
            detail = describe(state, line, &entry.record);
    log_parser_free(&parser);
    if (reader_close(reader, diag) && !detail)
        diag_set(diag, "the log has no record %" PRIu64, seq);
    return detail;
}

/* Every line has a start of ours, so none of a sandbox's can pass for a part of the record. */
static void print_line(const char *start, struct slice text)
{
    char *shown = text_printable_copy(text);

    printf("%s%s\n", start, shown);
    free(shown);
}

static void print_hex(struct slice bytes)
{
    struct buffer row = {0};

    for (int i = 0; i < HEX_ROWS_MAX && bytes.length; i++, bytes = slice_skip(bytes, HEX_ROW)) {
        buffer_clear(&row);
        text_hex(&row, slice_take(bytes, HEX_ROW));
        print_line("  | ", buffer_slice(&row));
    }
    printf("  (binary%s)\n", bytes.length ? "; --json has the rest" : "");
    buffer_free(&row);
}

static void print_body(const json_t *body)
{
    struct buffer bytes = {0}, remark = {0};

    capture_body_bytes(body, &bytes);
    if (json_object_get(body, "base64"))
        print_hex(buffer_slice(&bytes));
    else
        for (struct slice rest = buffer_slice(&bytes); rest.length;)
            print_line("  | ", slice_split(&rest, '\n'));
    capture_body_remark(body, &remark);
    if (buffer_length(&remark))
        print_line("  ", buffer_slice(&remark));
    buffer_free(&bytes);
    buffer_free(&remark);
}

static void print_fields(const char *start, const json_t *fields)
{
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        char *line = xasprintf("%.*s: %.*s", SLICE_ARGS(capture_text(json_array_get(field, 0))),
                               SLICE_ARGS(capture_text(json_array_get(field, 1))));

        print_line(start, slice_of(line));
        free(line);
    }
}

/* Takes over `first_line`. */
static void print_message(const char *start, char *first_line, const json_t *message)
{
    putchar('\n');
    print_line(start, slice_of(first_line));
    print_fields(start, json_object_get(message, "headers"));
    print_body(json_object_get(message, "body"));
    print_fields(start, json_object_get(message, "trailers"));
    free(first_line);
}

static long long number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_capture(const json_t *capture)
{
    const json_t *request = json_object_get(capture, "request");
    const json_t *response = json_object_get(capture, "response");
    const json_t *messages = json_object_get(capture, "messages");

    print_message("> ",
                  xasprintf("%s %s %s", message_text(request, "method"),
                            message_text(capture, "url"), message_text(request, "version")),
                  request);
    if (response)
        print_message("< ",
                      xasprintf("%s %lld %s", message_text(response, "version"),
                                number_at(response, "status"), message_text(response, "phrase")),
                      response);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);

        printf("\n%c WebSocket message with opcode %lld, after %lld ms\n",
               strcmp(message_text(message, "from"), "sandbox") == 0 ? '>' : '<',
               number_at(message, "opcode"), number_at(message, "ms"));
        print_body(message);
    }
    if (number_at(capture, "messages_omitted"))
        printf("\n%lld more messages were not captured.\n", number_at(capture, "messages_omitted"));
}

static void print_detail(json_t *detail)
{
    const char *key;
    json_t *value;

    json_object_foreach (detail, key, value) {
        if (strcmp(key, "v") == 0 || strcmp(key, "captured") == 0 || strcmp(key, "fix_args") == 0)
            continue;

        char *name = text_printable_copy(slice_of(key)), *start = xasprintf("%-12s ", name);
        char *json = must(json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)));

        print_line(start, json_is_string(value) ? capture_text(value) : slice_of(json));
        free(name);
        free(start);
        free(json);
    }
    if (json_object_get(detail, "captured"))
        print_capture(json_object_get(detail, "captured"));
}

int log_command_record(struct invocation *invocation)
{
    struct slice word = slice_of(invocation->operands[0]);
    struct diag diag;
    uint64_t seq;

    if (!slice_to_number(slice_skip(word, slice_starts_with(word, SLICE("#"))), &seq))
        return fail(EXIT_USAGE, "`log show` takes the number of a record, which is its `seq`");

    json_t *detail = record_detail(&invocation->state, seq, &diag);

    if (!detail)
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json)
        print_json(json_incref(detail));
    else
        print_detail(detail);
    json_decref(detail);
    return EXIT_DONE;
}

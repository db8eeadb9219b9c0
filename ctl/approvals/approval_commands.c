/* `pending`, `approve` and `deny`. */
#include <errno.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/approvals/approvals.h"
#include "ctl/cli/output.h"
#include "ctl/secrets/commands.h"

enum { POLL_MS = 250, ANSWER_MAX = 64 };

struct prompt_loop {
    const struct invocation *invocation;
    json_t *shown;  /* the entries that are not to be shown again */
    json_t *asking; /* the one that the prompt is about, or NULL */
    struct buffer answer;
    bool prompts;
};

static void print_field(const char *label, const char *text)
{
    struct slice rest = slice_of(text);
    struct buffer line = {0};

    /* Every line is marked, so that a body cannot pass for another request or for the prompt. */
    while (rest.length) {
        buffer_clear(&line);
        text_printable(&line, slice_split(&rest, '\n'));
        printf("%s%s\n", label, buffer_text(&line));
    }
    buffer_free(&line);
}

static void print_entry(const json_t *entry)
{
    const json_t *length = json_object_get(entry, "length");
    const char *preview = message_text(entry, "preview");
    struct buffer line = {0}, safe = {0};
    char size[SIZE_TEXT_SIZE];

    buffer_printf(&line, "%s  %s  %s %s", message_text(entry, "id"), message_text(entry, "sandbox"),
                  message_text(entry, "method"), message_text(entry, "url"));
    text_printable(&safe, buffer_slice(&line));
    printf("%s%s%s\n", colour(stdout, COLOUR_BOLD), buffer_text(&safe),
           colour(stdout, COLOUR_NONE));
    print_field("    does: ", message_text(entry, "summary"));
    print_field("    | ", preview);
    if (json_is_true(json_object_get(entry, "websocket")))
        puts(*preview ? "    (a message on a WebSocket)"
                      : "    (opens a WebSocket, whose messages will not be held)");
    else if (json_is_null(length))
        puts("    (the body is streamed, and may go on)");
    else if ((uint64_t)json_integer_value(length) > strlen(preview))
        printf("    (the start of %s)\n", size_format((uint64_t)json_integer_value(length), size));
    print_field("    Always, or a time, stores ", message_text(entry, "grant_text"));
    buffer_free(&line);
    buffer_free(&safe);
}

/* With no daemon nothing waits, which is no error. */
static json_t *fetch(const struct invocation *invocation, bool *absent, struct diag *diag)
{
    json_t *list = approvals_list(&invocation->state,
                                  invocation->sandbox_given ? invocation->sandbox : NULL, diag);

    *absent = !list && (errno == ENOENT || errno == ECONNRESET);
    return *absent ? must(json_array()) : list;
}

static void prompt(void)
{
    fputs("Approve? [y]es, [n]o, [a]lways, yes for a time such as 10m, or [s]kip: ", stdout);
}

/* Shows what is new, as far as the first entry that needs an answer. */
static void show_news(struct prompt_loop *loop, const json_t *list)
{
    json_t *entry;
    size_t index;

    for (index = json_array_size(loop->shown); index-- > 0;)
        if (!approvals_find(list, message_text(json_array_get(loop->shown, index), "id")))
            json_array_remove(loop->shown, index);
    if (loop->asking && !approvals_find(list, message_text(loop->asking, "id"))) {
        puts("\nThat request no longer waits.");
        json_decref(loop->asking);
        loop->asking = NULL;
    }
    json_array_foreach (list, index, entry) {
        if (loop->asking || approvals_find(loop->shown, message_text(entry, "id")))
            continue;
        json_array_append(loop->shown, entry);
        if (loop->invocation->json)
            print_json(json_incref(entry));
        else
            print_entry(entry);
        if (loop->prompts) {
            /* What was typed for an earlier request must not decide this one. */
            tcflush(STDIN_FILENO, TCIFLUSH);
            buffer_clear(&loop->answer);
            loop->asking = json_incref(entry);
            prompt();
        }
    }
}

static bool answer_is(struct slice answer, const char *word)
{
    return slice_equals_nocase(answer, slice_of(word)) ||
           slice_equals_nocase(answer, slice_take(slice_of(word), 1));
}

static void obey(struct prompt_loop *loop, struct slice answer)
{
    const struct state *state = &loop->invocation->state;
    const char *id = message_text(loop->asking, "id");
    int64_t grant_ms = answer_is(answer, "always") ? GRANT_FOR_EVER : 0;
    struct diag diag;
    bool ok = true;

    if (answer_is(answer, "no")) {
        ok = approvals_deny(state, id, &diag);
    } else if (grant_ms || answer_is(answer, "yes") ||
               (duration_parse(answer, &grant_ms, NULL) && grant_ms > 0)) {
        ok = approvals_approve(state, id, grant_ms, &diag);
    } else if (!answer_is(answer, "skip")) {
        prompt();
        return;
    }
    if (!ok)
        warning("%s", diag.text);
    json_decref(loop->asking);
    loop->asking = NULL;
}

/* Waits a moment for the answer. It is read by the byte, so that a pipe keeps the later ones.
 * False at the end of the input. */
static bool listen_for_answer(struct prompt_loop *loop)
{
    struct pollfd input = {.fd = loop->asking ? STDIN_FILENO : -1, .events = POLLIN};
    char byte;

    while (poll(&input, 1, POLL_MS) > 0) {
        if (read(STDIN_FILENO, &byte, 1) != 1)
            return false;
        if (byte == '\n') {
            obey(loop, slice_trim(buffer_slice(&loop->answer)));
            buffer_clear(&loop->answer);
            break;
        }
        if (buffer_length(&loop->answer) < ANSWER_MAX)
            buffer_append_byte(&loop->answer, byte);
    }
    return true;
}

static int watch_pending(const struct invocation *invocation)
{
    struct prompt_loop loop = {invocation, must(json_array()), .prompts = !invocation->json};
    struct diag diag;
    json_t *list;
    bool absent, was_absent = false;

    notice("watching for requests that need approval; Ctrl-C ends this");
    while ((list = fetch(invocation, &absent, &diag))) {
        if (absent && !was_absent)
            notice("no daemon runs yet, or it has stopped");
        was_absent = absent;
        show_news(&loop, list);
        json_decref(list);
        if (fflush(stdout) != 0 || !listen_for_answer(&loop))
            break;
    }

    int status = list ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);

    if (loop.asking)
        putchar('\n');
    json_decref(loop.asking);
    json_decref(loop.shown);
    buffer_free(&loop.answer);
    return status;
}

int run_pending(struct invocation *invocation)
{
    struct diag diag;
    bool absent;

    if (flag_given(invocation, "watch"))
        return watch_pending(invocation);

    json_t *list = fetch(invocation, &absent, &diag);

    if (!list)
        return fail_with(EXIT_REFUSED, &diag);
    if (absent)
        notice("%s", diag.text);
    if (invocation->json)
        print_json(json_incref(list));
    else if (json_array_size(list) == 0)
        puts("No request waits for approval.");
    for (size_t i = 0; !invocation->json && i < json_array_size(list); i++)
        print_entry(json_array_get(list, i));
    json_decref(list);
    return EXIT_DONE;
}

static int report(const struct invocation *invocation, const char *decision)
{
    const char *id = invocation->operands[0];

    if (invocation->json)
        print_json(json_pack("{s:s, s:s}", "id", id, "decision", decision));
    else
        printf("%s %s\n", decision, id);
    return EXIT_DONE;
}

int run_approve(struct invocation *invocation)
{
    const char *period = flag_value(invocation, "for");
    int64_t grant_ms = flag_given(invocation, "always") ? GRANT_FOR_EVER : 0;
    struct diag diag;

    if (period && grant_ms)
        return fail(EXIT_USAGE, "give --for or --always, not both");
    if (period && !duration_parse(slice_of(period), &grant_ms, &diag))
        return fail(EXIT_USAGE, "--for: %s", diag.text);

    json_t *list = grant_ms ? approvals_list(&invocation->state, NULL, NULL) : NULL;
    int status = approvals_approve(&invocation->state, invocation->operands[0], grant_ms, &diag)
                     ? report(invocation, "approved")
                     : fail_with(EXIT_REFUSED, &diag);

    if (status == EXIT_DONE && !invocation->json)
        print_field("stored ",
                    message_text(approvals_find(list, invocation->operands[0]), "grant_text"));
    json_decref(list);
    return status;
}

int run_deny(struct invocation *invocation)
{
    struct diag diag;

    if (!approvals_deny(&invocation->state, invocation->operands[0], &diag))
        return fail_with(EXIT_REFUSED, &diag);
    return report(invocation, "denied");
}

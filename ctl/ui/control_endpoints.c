/* What the page can change. Rules go through egressctl itself, so that they meet the same checks
 * and give the same warnings as typed ones. */
#include "ctl/ui/endpoints.h"

#include <errno.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/store/sandbox.h"
#include "common/text.h"
#include "ctl/approvals/approvals.h"
#include "ctl/log/reader.h"
#include "ctl/system/subprocess.h"

enum { WORDS_MAX = 32, PREFIX_WORDS = 5 };

/* On success, `errors` has its warnings. */
static bool run_egressctl(const struct ui *ui, const char *sandbox, const char *const *words,
                          struct buffer *output, struct buffer *errors, struct diag *diag)
{
    const char *argv[PREFIX_WORDS + WORDS_MAX + 1] = {"egressctl", "--state", ui->state->path, "-s",
                                                      sandbox && *sandbox ? sandbox
                                                                          : DEFAULT_SANDBOX};
    struct program program = {
        .path = "/proc/self/exe", .argv = argv, .output = output, .errors = errors};

    for (size_t i = 0; words[i]; i++)
        argv[PREFIX_WORDS + i] = words[i];

    int status = program_run(&program, diag);

    if (status > 0)
        diag_set(diag, "%.*s", SLICE_ARGS(slice_trim(buffer_slice(errors))));
    return status == 0;
}

static bool is_among(const char *word, const char *const *choices)
{
    while (*choices && strcmp(word, *choices) != 0)
        choices++;
    return *choices != NULL;
}

/* The words may come from a `fix` in the log, so they are held to what a denial can suggest. */
static bool read_words(const json_t *list, const char *words[WORDS_MAX + 1], struct diag *diag)
{
    static const char *const verbs[] = {"allow-host", "allow-tcp",  "allow-cidr", "bypass-host",
                                        "block-host", "block-cidr", "remove",     NULL};
    static const char *const flags[] = {
        "--method",        "--path",    "--private",        "--for", "--api", "--where",
        "--provider-tool", "--min-age", "--min-age-except", NULL};
    size_t count = json_array_size(list);

    if (count < 2 || count > WORDS_MAX)
        return diag_set(diag, "\"words\" must be a command and what it applies to");
    for (size_t i = 0; i < count; i++) {
        words[i] = json_string_value(json_array_get(list, i));
        if (!words[i] || (i == 0 && !is_among(words[i], verbs)) ||
            (words[i][0] == '-' && !is_among(words[i], flags)))
            return diag_set(diag, "the page only adds and removes single rules; use a terminal");
    }
    return true;
}

bool ui_rule(struct ui *ui, struct ui_call *call)
{
    const char *words[WORDS_MAX + 1] = {0};
    struct buffer output = {0}, errors = {0};
    bool ok = read_words(json_object_get(call->body, "words"), words, &call->diag) &&
              run_egressctl(ui, message_text(call->body, "sandbox"), words, &output, &errors,
                            &call->diag);

    buffer_append(&output, buffer_slice(&errors));
    buffer_append(&call->answer, SLICE("{\"message\":"));
    text_json(&call->answer, slice_trim(buffer_slice(&output)));
    buffer_append_byte(&call->answer, '}');
    buffer_free(&output);
    buffer_free(&errors);
    return ok;
}

static json_t *sandbox_names(const struct state *state)
{
    struct sandbox_list sandboxes = {0};
    json_t *names = must(json_array());

    sandbox_list(state, &sandboxes, NULL);
    for (size_t i = 0; i < sandboxes.count; i++)
        json_array_append_new(names, json_string(sandboxes.names[i]));
    sandbox_list_free(&sandboxes);
    return names;
}

bool ui_status(struct ui *ui, struct ui_call *call)
{
    json_t *pending = approvals_list(ui->state, NULL, &call->diag);
    bool running = pending != NULL;

    /* With no daemon, nothing waits. */
    if (!running && errno != ENOENT && errno != ECONNRESET)
        return false;

    struct reader *reader = reader_open(ui->state, NULL);
    const char *diverted = reader ? reader_diverted_to(reader) : NULL;

    ui_answer(call, must(json_pack("{sb so so so*}", "running", running, "pending",
                                   running ? pending : json_array(), "sandboxes",
                                   sandbox_names(ui->state), "diverted",
                                   diverted ? message_string(diverted) : NULL)));
    if (reader)
        reader_close(reader, NULL);
    return true;
}

bool ui_decision(struct ui *ui, struct ui_call *call)
{
    const char *id = message_text(call->body, "id"),
               *decision = message_text(call->body, "decision");

    buffer_append(&call->answer, SLICE("{}"));
    if (strcmp(decision, "deny") == 0)
        return approvals_deny(ui->state, id, &call->diag);
    if (strcmp(decision, "approve") == 0 || strcmp(decision, "always") == 0)
        return approvals_approve(ui->state, id,
                                 strcmp(decision, "always") == 0 ? GRANT_FOR_EVER : 0, &call->diag);
    return diag_set(&call->diag, "\"decision\" must be approve, always or deny");
}

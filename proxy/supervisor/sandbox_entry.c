#include "proxy/supervisor/sandbox_entry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/store/usage_file.h"
#include "common/text_decode.h"
#include "proxy/supervisor/attached_run.h"
#include "proxy/supervisor/change_log.h"
#include "proxy/supervisor/file_stamp.h"

/* A part on its way to the proxy process. */
struct delivery {
    struct sandbox_entry *entry;
    enum part part;
    struct text text;
};

struct sandbox_entry *sandbox_entry_new(const struct state *state, struct proxy_link *link,
                                        struct secret_values *values, const char *name,
                                        const char *policy_file)
{
    static uint64_t last_id;
    struct sandbox_entry *entry = xmalloc(sizeof(*entry));

    *entry = (struct sandbox_entry){.id = ++last_id,
                                    .state = state,
                                    .link = link,
                                    .values = values,
                                    .policy_file = policy_file};
    snprintf(entry->spec.name, sizeof(entry->spec.name), "%s", name);
    return entry;
}

static void text_free(struct text *text)
{
    if (text->data)
        explicit_bzero(text->data, text->length);
    free(text->data);
    *text = (struct text){0};
}

static void free_if_unused(struct sandbox_entry *entry)
{
    if (entry->link || entry->unanswered[PART_POLICY] || entry->unanswered[PART_SECRETS] ||
        entry->unanswered[PART_SPEC])
        return;
    for (size_t part = 0; part < PARTS; part++)
        free(entry->faults[part]);
    for (size_t part = 0; part < TEXT_PARTS; part++)
        text_free(&entry->good[part]);
    free(entry);
}

void sandbox_entry_free(void *object)
{
    struct sandbox_entry *entry = object;

    sockets_release(&entry->sockets);
    sockets_release(&entry->handed);
    attached_run_free(entry->run);
    entry->run = NULL;
    entry->link = NULL;
    free_if_unused(entry);
}

static void clear_fault(struct sandbox_entry *entry, enum part part)
{
    free(entry->faults[part]);
    entry->faults[part] = NULL;
}

void sandbox_entry_fail(struct sandbox_entry *entry, enum part part, const char *fault,
                        struct completion *completion)
{
    const char *outcome = part == PART_SPEC || !entry->good[part].known ? ""
                          : part == PART_POLICY ? "; the old policy stays in force"
                                                : "; the old secrets stay in force";

    clear_fault(entry, part);
    entry->faults[part] = xasprintf("%s%s", fault, outcome);
    completion_fail(completion, entry->faults[part]);
}

/* Relative to the state directory, unless it is the daemon's --policy-file. */
static const char *path_of(const struct sandbox_entry *entry, enum part part,
                           char path[SANDBOX_PATH_SIZE])
{
    if (part == PART_SECRETS)
        return sandbox_secrets_path(entry->spec.name, path);
    return entry->policy_file ? entry->policy_file
                              : sandbox_path(entry->spec.name, SANDBOX_POLICY_FILE, path);
}

static void blame(struct sandbox_entry *entry, enum part part, const char *error,
                  struct completion *completion)
{
    char path[SANDBOX_PATH_SIZE];
    struct diag diag;

    if (part == PART_SPEC) {
        entry->announced = false;
        diag_set(&diag, "sandbox %s: %s", entry->spec.name, error);
    } else if (part == PART_POLICY && entry->policy_file) {
        diag_set(&diag, "%s: %s", entry->policy_file, error);
    } else {
        diag_set(&diag, "%s/%s: %s", entry->state->path, path_of(entry, part, path), error);
    }
    sandbox_entry_fail(entry, part, diag.text, completion);
}

static void on_delivered(void *context, const json_t *reply, struct completion *completion)
{
    struct delivery *delivery = context;
    struct sandbox_entry *entry = delivery->entry;

    if (json_object_get(reply, "error")) {
        blame(entry, delivery->part, message_text(reply, "error"), completion);
    } else if (reply && delivery->text.known) {
        if (delivery->part == PART_POLICY && entry->link && !entry->dropped)
            change_log_policy(entry->logger, entry->state, entry->spec.name,
                              (struct slice){delivery->text.data, delivery->text.length},
                              completion);
        text_free(&entry->good[delivery->part]);
        entry->good[delivery->part] = delivery->text;
        delivery->text = (struct text){0};
    }
    entry->unanswered[delivery->part]--;
    text_free(&delivery->text);
    free(delivery);
    free_if_unused(entry);
}

/* Takes over `text`, which becomes the last good one if the proxy process accepts it. */
static void deliver(struct sandbox_entry *entry, enum part part, struct text text,
                    struct proxy_request request, struct completion *completion)
{
    struct delivery *delivery = xmalloc(sizeof(*delivery));

    *delivery = (struct delivery){entry, part, text};
    entry->unanswered[part]++;
    request.answered = on_delivered;
    request.context = delivery;
    json_object_set_new(request.json, "name", json_string(entry->spec.name));
    proxy_link_send(entry->link, completion, &request);
}

static struct proxy_request text_request(enum part part, const struct text *text)
{
    return (struct proxy_request){.json = json_pack("{ss sb}", "op",
                                                    part == PART_POLICY ? "policy" : "secrets",
                                                    "absent", text->absent),
                                  .bytes = {text->data, text->length}};
}

static void offer(struct sandbox_entry *entry, enum part part, struct slice bytes, bool absent,
                  struct completion *completion)
{
    const struct text *good = &entry->good[part];
    char *filled =
        part == PART_SECRETS ? secret_values_fill(entry->values, &entry->spec, bytes) : NULL;
    struct text text = {filled ? filled : slice_dup(bytes), filled ? strlen(filled) : bytes.length,
                        true, absent};

    clear_fault(entry, part);
    if (good->known && !entry->unanswered[part] && good->absent == absent &&
        slice_equals((struct slice){text.data, text.length},
                     (struct slice){good->data, good->length}))
        text_free(&text);
    else
        deliver(entry, part, text, text_request(part, &text), completion);
}

void sandbox_entry_send_text(struct sandbox_entry *entry, enum part part, struct slice bytes,
                             struct completion *completion)
{
    offer(entry, part, bytes, false, completion);
}

void sandbox_entry_send_absence(struct sandbox_entry *entry, enum part part,
                                struct completion *completion)
{
    offer(entry, part, SLICE(""), true, completion);
}

static uint64_t policy_stamp(const struct sandbox_entry *entry)
{
    char path[SANDBOX_PATH_SIZE];

    return file_stamp(entry->state->fd, path_of(entry, PART_POLICY, path));
}

static bool has_unsaved_policy(const struct sandbox_entry *entry)
{
    return entry->policy_unsaved && entry->policy_stamp == policy_stamp(entry);
}

void sandbox_entry_enforce(struct sandbox_entry *entry, struct slice policy,
                           struct completion *completion)
{
    entry->policy_unsaved = true;
    entry->policy_stamp = policy_stamp(entry);
    offer(entry, PART_POLICY, policy, false, completion);
}

struct slice sandbox_entry_unsaved_policy(const struct sandbox_entry *entry)
{
    const struct text *good = &entry->good[PART_POLICY];

    return (struct slice){good->data, has_unsaved_policy(entry) ? good->length : 0};
}

/* The proxy process cannot load what decodes UTF-16. */
static void offer_file(struct sandbox_entry *entry, enum part part, struct slice bytes, bool absent,
                       struct completion *completion)
{
    struct buffer decoded = {0};
    struct slice text;
    struct diag diag;

    if (text_decode(bytes, &decoded, &text, &diag))
        offer(entry, part, text, absent, completion);
    else
        blame(entry, part, diag.text, completion);
    buffer_free(&decoded);
}

void sandbox_entry_reread(struct sandbox_entry *entry, enum part part,
                          struct completion *completion)
{
    if (part == PART_POLICY && (entry->policy_unsaved = has_unsaved_policy(entry)))
        return;

    char room[SANDBOX_PATH_SIZE];
    const char *path = path_of(entry, part, room);
    bool outside = path == entry->policy_file;
    struct buffer text = {0};
    struct diag diag;
    bool read = outside ? file_read(AT_FDCWD, path, POLICY_MAX_BYTES, &text, &diag)
                        : state_read(entry->state, path, POLICY_MAX_BYTES, &text, &diag);

    if (read || (errno == ENOENT && !outside))
        offer_file(entry, part, buffer_slice(&text), !read, completion);
    else
        sandbox_entry_fail(entry, part, diag.text, completion);
    buffer_free(&text);
}

/* Returns true if any of them has to do with synthetic addresses. */
static bool list_sockets(const struct socket_set *set, json_t *list, int *fds)
{
    char text[ENDPOINT_TEXT_SIZE];
    bool captures = false;

    for (size_t i = 0; i < set->count; i++) {
        const struct listening *socket = set->at[i];
        size_t index = json_array_size(list);

        fds[index] = socket->fd;
        captures |= socket->kind != LISTENER_PROXY;
        json_array_append_new(
            list, json_pack("{sI ss sI ss*}", "id", (json_int_t)socket->id, "kind",
                            listener_kind_name(socket->kind), "fd", (json_int_t)index, "address",
                            socket->address.port ? endpoint_format(&socket->address, text) : NULL));
    }
    return captures;
}

/* A damaged file is no reason not to serve the sandbox: the proxy finds its limits spent. `loss`
 * then says what happened. */
static int open_usage(struct sandbox_entry *entry, struct diag *loss, struct diag *diag)
{
    int fd = usage_file_open(entry->state, entry->spec.name, diag);
    bool lost = fd < 0 && errno == EBADMSG;

    if (lost) {
        *loss = *diag;
        fd = usage_file_stand_in(diag);
    }
    if (fd < 0)
        return -1;
    entry->usage_stamp = lost ? 0 : usage_file_stamp(entry->state, entry->spec.name);
    entry->usage_id = usage_file_id(entry->state, entry->spec.name);
    entry->has_usage = true;
    return fd;
}

void sandbox_entry_send_spec(struct sandbox_entry *entry, struct completion *completion)
{
    int fds[MESSAGE_FDS_MAX];
    char path[SANDBOX_PATH_SIZE];
    struct diag diag, loss = {.text = ""};
    json_t *list = must(json_array());
    json_t *json = json_pack("{ss sI so so}", "op", "sandbox", "id", (json_int_t)entry->id, "spec",
                             sandbox_to_json(&entry->spec), "listeners", list);
    bool captures = list_sockets(&entry->sockets, list, fds), whole = true;

    captures |= list_sockets(&entry->handed, list, fds);

    size_t count = json_array_size(list), borrowed = count;

    /* The spec goes out even if a file fails, so that nothing can keep a pause from holding. */
    if (!entry->announced && (whole = (fds[count] = open_usage(entry, &loss, &diag)) >= 0))
        json_object_set_new(json, "usage", json_integer((json_int_t)count++));
    if (whole && captures) {
        sandbox_path(entry->spec.name, SANDBOX_NAMES_FILE, path);
        fds[count] = state_open_file(entry->state, path, O_RDWR | O_CREAT, &diag);
        if ((whole = fds[count] >= 0))
            json_object_set_new(json, "names", json_integer((json_int_t)count++));
    }
    entry->announced = whole;
    clear_fault(entry, PART_SPEC);
    if (!whole)
        sandbox_entry_fail(entry, PART_SPEC, diag.text, completion);
    else if (*loss.text)
        entry->faults[PART_SPEC] = xstrdup(loss.text);
    if (entry->has_usage)
        deliver(entry, PART_SPEC, (struct text){0},
                (struct proxy_request){.json = json_incref(json), .fds = fds, .fd_count = count},
                completion);
    json_decref(json);
    while (count > borrowed)
        close(fds[--count]);
}

void sandbox_entry_replay(struct sandbox_entry *entry, struct completion *completion)
{
    if (!entry->loaded || entry->dropped)
        return;
    entry->announced = false;
    sandbox_entry_send_spec(entry, completion);
    for (enum part part = 0; part < PART_SPEC; part++)
        if (entry->good[part].known)
            deliver(entry, part, (struct text){0}, text_request(part, &entry->good[part]),
                    completion);
}

void sandbox_entry_drop(struct sandbox_entry *entry, struct completion *completion)
{
    if (entry->dropped)
        return;
    entry->dropped = true;
    sockets_release(&entry->sockets);
    sockets_release(&entry->handed);
    proxy_link_send(entry->link, completion,
                    &(struct proxy_request){
                        .json = json_pack("{ss ss}", "op", "drop", "name", entry->spec.name)});
}

bool sandbox_entry_is_replaced(struct sandbox_entry *entry)
{
    if (!entry->has_usage ||
        (entry->usage_stamp &&
         entry->usage_stamp == usage_file_stamp(entry->state, entry->spec.name)))
        return false;
    entry->announced = false;
    return entry->usage_id && entry->usage_id != usage_file_id(entry->state, entry->spec.name);
}

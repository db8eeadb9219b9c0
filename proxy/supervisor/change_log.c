#include "proxy/supervisor/change_log.h"

#include <stdlib.h>

#include "common/control/socket.h"
#include "log/rule_history.h"
#include "proxy/supervisor/supervisor.h"

void change_log_write(const struct control_client *client, struct record record)
{
    char *user = control_user_name(client->uid);

    record.event = EVENT_CHANGE;
    record.user = slice_of(user);
    record.login = slice_of(client->login);
    logger_write(client->supervisor->logger, &record);
    free(user);
}

void change_log_begin(const struct control_client *client, const json_t *request,
                      struct completion *completion)
{
    char *user = control_user_name(client->uid);

    completion->change = must(json_copy((json_t *)request));
    json_object_set_new(completion->change, "user", message_string(user));
    free(user);
}

static struct record record_of(const json_t *change)
{
    return (struct record){.event = EVENT_CHANGE,
                           .sandbox = slice_of(message_text(change, "sandbox")),
                           .detail = slice_of(message_text(change, "summary")),
                           .user = slice_of(message_text(change, "user")),
                           .login = slice_of(message_text(change, "login")),
                           .note = slice_of(message_text(change, "note"))};
}

static void write_record(void *logger, const struct record *record)
{
    logger_write(logger, record);
}

void change_log_policy(struct logger *logger, const struct state *state, const char *sandbox,
                       struct slice policy, struct completion *completion)
{
    json_t *change = completion ? completion->change : NULL;
    bool owned = json_is_true(json_object_get(change, "edits_policy"));
    struct record record =
        owned ? record_of(change)
              : (struct record){.event = EVENT_CHANGE, .detail = SLICE(RULES_FOUND)};

    if (rule_history_update(state, sandbox, policy, &record, write_record, logger) && owned)
        json_object_set_new(change, "logged", json_true());
}

void change_log_end(struct logger *logger, struct completion *completion)
{
    struct record record = record_of(completion->change);

    if (!record.detail.length || json_object_get(completion->change, "logged"))
        return;
    logger_write(logger, &record);
    json_object_set_new(completion->change, "logged", json_true());
}

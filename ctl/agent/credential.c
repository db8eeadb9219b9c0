#include "ctl/agent/credential.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/store/sandbox.h"
#include "ctl/daemon/state_change.h"
#include "ctl/jail/channel.h"
#include "ctl/secrets/secrets_file.h"
#include "secrets/login_file.h"

/* `stored` has a key for each secret of the sandbox. */
static struct credential_choice choose(const struct profile *profile, const json_t *stored)
{
    for (size_t i = 0; i < profile->credential_count; i++) {
        const struct profile_credential *credential = &profile->credentials[i];

        for (size_t j = 0; j < json_array_size(credential->secrets); j++) {
            const char *name = json_string_value(json_array_get(credential->secrets, j));
            bool is_stored = json_object_get(stored, name) != NULL;

            if (is_stored || credential->token_url || slice_trim(slice_of(getenv(name))).length)
                return (struct credential_choice){credential, name, is_stored, NULL};
        }
    }
    return (struct credential_choice){0};
}

static bool load_login(const struct invocation *invocation, const json_t *entry,
                       struct credential_choice *choice, struct diag *diag)
{
    /* The agent would log in past the proxy, and hold the real tokens. */
    if (strcmp(message_text(entry, "oauth"), choice->credential->token_url) != 0)
        return diag_set(diag,
                        "the secret %s is not a login at %s; remove it with `egressctl secret rm`",
                        choice->secret, choice->credential->token_url);

    json_t *login = login_file_load(&invocation->state, invocation->sandbox, choice->secret, entry);

    if (login)
        choice->login = must(json_pack("{sO* sO*}", "answer", json_object_get(login, "answer"),
                                       "stored", json_object_get(login, "stored")));
    json_decref(login);
    return true;
}

/* The provider would get the placeholder, and would take a stranger's key as well. */
static bool check_host(const struct invocation *invocation, const struct secrets *secrets,
                       const struct credential_choice *choice, struct diag *diag)
{
    struct slice first = slice_of(json_string_value(json_array_get(choice->credential->hosts, 0)));
    struct pattern *wanted = must(secret_parse_host(slice_trim(slice_split(&first, ',')), NULL));
    const char *sandbox = strcmp(invocation->sandbox, DEFAULT_SANDBOX) ? invocation->sandbox : "";
    bool ok = false;

    for (const struct secret *at = secrets->list; at < secrets->list + secrets->count; at++)
        for (size_t i = 0; strcmp(at->name, choice->secret) == 0 && i < at->host_count; i++)
            ok |= pattern_overlaps(at->hosts[i], wanted);
    if (!ok)
        diag_set(diag,
                 "the stored secret %s is not for %s, where the agent sends it. Remove it with "
                 "`egressctl%s%s secret rm %s`, or give -s a sandbox that lacks it",
                 choice->secret, pattern_text(wanted), *sandbox ? " -s " : "", sandbox,
                 choice->secret);
    pattern_free(wanted);
    return ok;
}

bool credential_choose(const struct profile *profile, const struct invocation *invocation,
                       struct credential_choice *choice, struct diag *diag)
{
    struct secrets *secrets = secrets_file_load(&invocation->state, invocation->sandbox, diag);
    const json_t *stored = secrets ? json_object_get(secrets->document, "secrets") : NULL;
    bool ok = secrets != NULL;

    *choice = choose(profile, stored);
    if (ok && choice->stored && choice->credential->token_url)
        ok = load_login(invocation, json_object_get(stored, choice->secret), choice, diag);
    ok = ok && (!choice->stored || check_host(invocation, secrets, choice, diag));
    secrets_free(secrets);
    return ok;
}

/* Another run may have done so meanwhile; its placeholders then stay. */
bool credential_store_login(const struct invocation *invocation,
                            const struct credential_choice *choice, struct diag *diag)
{
    const struct state *state = &invocation->state;
    int lock = change_begin_in(state, invocation->sandbox, CHANGE_POLICY, diag);
    struct secrets *secrets = lock < 0 ? NULL : secrets_file_load(state, invocation->sandbox, diag);
    json_t *source = must(json_pack("{ss}", "oauth", choice->credential->token_url));
    char *summary = xasprintf("secret set %s, for an agent's login", choice->secret);

    bool ok = secrets &&
              secret_document_put_source(secrets->document, choice->secret, source,
                                         choice->credential->hosts, ADMITS_OWN, diag) &&
              secrets_file_save(state, invocation->sandbox, secrets->document, summary, diag);
    free(summary);
    json_decref(source);
    secrets_free(secrets);
    file_close(lock);
    return ok;
}

static json_t *prepare(const struct profile *profile, const struct invocation *invocation)
{
    struct credential_choice choice;
    struct diag diag;

    if (!credential_choose(profile, invocation, &choice, &diag))
        return message_error("%s", diag.text);
    return choice.stored
               ? json_pack("{s{sb} so*}", "stored", choice.secret, true, "login", choice.login)
               : json_object();
}

bool credential_prepare(const struct profile *profile, const struct invocation *invocation,
                        struct credential_choice *choice, struct diag *diag)
{
    struct message reply = {0};
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return diag_errno(diag, "cannot make a socket pair");

    pid_t child = fork();

    if (child == 0)
        _exit(!jail_channel_send(ends[1], prepare(profile, invocation), NULL, 0));
    file_close(ends[1]);

    bool ok = jail_channel_receive(ends[0], &reply) || diag_set(diag, "cannot read the secrets");

    if (ok && json_object_get(reply.json, "error"))
        ok = diag_set(diag, "%s", message_text(reply.json, "error"));
    *choice = choose(profile, json_object_get(reply.json, "stored"));
    choice->login = json_incref(json_object_get(reply.json, "login"));
    if (child > 0)
        waitpid(child, NULL, 0);
    message_free(&reply);
    file_close(ends[0]);
    return ok;
}

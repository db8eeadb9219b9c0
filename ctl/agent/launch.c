#include "ctl/agent/launch.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/control/message.h"
#include "ctl/agent/credential.h"
#include "ctl/agent/default_model.h"
#include "ctl/agent/profile_files.h"
#include "ctl/agent/template.h"
#include "ctl/cli/output.h"
#include "ctl/run/options.h"
#include "ctl/run/project.h"
#include "ctl/run/run.h"

struct launch {
    struct run_agent agent;
    const struct invocation *invocation;
    struct profile profile;
    struct credential_choice choice;
};

static const char *word_at(const json_t *list, size_t index)
{
    return json_string_value(json_array_get(list, index));
}

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool agent_is_installed(const struct profile *profile)
{
    const char *program = word_at(profile->command, 0);
    bool found = false;

    if (strchr(program, '/'))
        return is_program(program);
    for (struct slice rest = slice_of(getenv("PATH")); !found && rest.length;) {
        struct slice folder = slice_split(&rest, ':');
        char *path = xasprintf("%.*s%s%s", SLICE_ARGS(folder), folder.length ? "/" : "", program);

        found = is_program(path);
        free(path);
    }
    return found;
}

static bool has_logged_in(const struct run_agent *agent)
{
    const struct launch *launch = CONTAINER_OF(agent, struct launch, agent);
    struct credential_choice now;
    bool has =
        credential_choose(&launch->profile, launch->invocation, &now, NULL) && now.login != NULL;

    json_decref(now.login);
    return has;
}

static bool store_login(const struct run_agent *agent, struct diag *diag)
{
    const struct launch *launch = CONTAINER_OF(agent, struct launch, agent);
    const struct credential_choice *choice = &launch->choice;

    return !choice->credential || !choice->credential->token_url || choice->stored ||
           credential_store_login(launch->invocation, choice, diag);
}

static void add_edits(json_t *edits, const char *how, json_t *files)
{
    const char *path;
    json_t *content;

    json_object_foreach (files, path, content) {
        if (!json_object_get(edits, path))
            json_object_set_new(edits, path, json_object());

        json_t *edit = json_object_get(edits, path);

        if (json_object_update(json_object_get(edit, how), content) != 0)
            json_object_set_new(edit, how, json_deep_copy(content));
    }
}

/* What a credential that is not in use may have left in the home is taken out. */
static void set_up(const struct run_agent *agent, const json_t *placeholders, json_t *variables,
                   json_t *edits)
{
    const struct launch *launch = CONTAINER_OF(agent, struct launch, agent);
    const struct profile *profile = &launch->profile;
    const struct credential_choice *choice = &launch->choice;
    json_t *values = NULL;

    if (choice->login)
        values = template_login_values(choice->login);
    else if (choice->credential && !choice->credential->token_url)
        values = template_key_values(message_text(placeholders, choice->secret));
    json_object_update(variables, profile->setup.variables);
    add_edits(edits, "default", profile->setup.files);
    for (size_t i = 0; i < profile->credential_count; i++) {
        const struct profile_setup *setup = &profile->credentials[i].setup;
        bool chosen = &profile->credentials[i] == choice->credential;
        json_t *files = template_fill(setup->files, values);

        if (chosen)
            json_object_update_new(variables, template_fill(setup->variables, values));
        if (chosen && values)
            add_edits(edits, "set", files);
        else
            add_edits(edits, "remove", setup->files);
        json_decref(files);
    }
    json_decref(values);
}

static void print_notices(const struct run_agent *agent, const json_t *policy)
{
    const struct launch *launch = CONTAINER_OF(agent, struct launch, agent);
    const struct profile_credential *credential = launch->choice.credential;
    bool has_own = credential && credential->setup.default_model;

    if (credential && credential->token_url && !launch->choice.login)
        notice("%s has no key and no login yet. Log in when it asks: the proxy keeps the tokens, "
               "as the secret %s of the sandbox %s",
               agent->name, launch->choice.secret, launch->invocation->sandbox);
    default_model_check(launch->invocation, has_own ? &credential->setup : &launch->profile.setup,
                        policy);
}

static int refuse_without_key(const struct launch *launch)
{
    const struct profile_credential *first = &launch->profile.credentials[0];
    const char *name = word_at(first->secrets, 0);

    return fail(EXIT_NO_JAIL,
                "%s needs a key: set the variable %s, or store it with `egressctl secret set %s "
                "--host %s`",
                launch->agent.name, name, name, word_at(first->hosts, 0));
}

static int prepare_credential(struct launch *launch)
{
    const struct invocation *invocation = launch->invocation;
    const struct credential_choice *choice = &launch->choice;
    struct diag diag;

    if (!credential_prepare(&launch->profile, invocation, &launch->choice, &diag))
        return run_not_started(diag.text);
    if (!choice->credential)
        return launch->profile.credential_count ? refuse_without_key(launch) : EXIT_DONE;
    launch->agent.files[1] = &choice->credential->setup.run;
    if (!choice->login)
        launch->agent.callback_port = choice->credential->callback_port;
    return EXIT_DONE;
}

/* With the profile's command before the operands, and --secret for the credential. */
static int start_run(const struct launch *launch)
{
    const struct credential_choice *choice = &launch->choice;
    const struct invocation *typed = launch->invocation;
    const json_t *hosts = choice->credential ? choice->credential->hosts : NULL;
    size_t words = json_array_size(launch->profile.command);
    struct argument *arguments = xcalloc(typed->argument_count + 1, sizeof *arguments);
    struct invocation run = *typed;
    struct buffer secret = {0};

    run.arguments = memcpy(arguments, typed->arguments, typed->argument_count * sizeof *arguments);
    if (hosts) {
        bool is_variable = !choice->stored && !choice->credential->token_url;

        buffer_append(&secret, slice_of(choice->secret));
        for (size_t i = 0; is_variable && word_at(hosts, i); i++)
            buffer_printf(&secret, "%c%s", i ? ',' : '=', word_at(hosts, i));
        arguments[run.argument_count++] =
            (struct argument){run_flag_named(SLICE("secret")), buffer_text(&secret)};
    }
    run.operand_count += words - 1;
    run.operands = xcalloc(run.operand_count + 1, sizeof *run.operands);
    for (size_t i = 0; i < run.operand_count; i++)
        run.operands[i] = i < words ? (char *)word_at(launch->profile.command, i)
                                    : typed->operands[i - words + 1];

    int status = run_agent(&run, &launch->agent);

    free(run.operands);
    free(arguments);
    buffer_free(&secret);
    return status;
}

static int check_program(const struct launch *launch)
{
    const struct profile *profile = &launch->profile;

    if (agent_is_installed(profile))
        return EXIT_DONE;
    return fail(EXIT_NOT_FOUND, "%s is not installed, or not on PATH%s%s",
                word_at(profile->command, 0), profile->install ? ". To install it: " : "",
                profile->install ? profile->install : "");
}

int agent_launch(struct invocation *invocation)
{
    struct launch launch = {
        .invocation = invocation,
        .agent = {.name = invocation->operands[0],
                  .files = {&launch.profile.setup.run},
                  .project_path = path_type(PROJECT_FILE) ? PROJECT_FILE : NULL,
                  .store_login = store_login,
                  .set_up = set_up,
                  .print_notices = print_notices,
                  .has_logged_in = has_logged_in},
    };
    struct diag diag;
    char *path = profile_load(&launch.profile, &invocation->state, launch.agent.name, &diag);
    int status = path ? check_program(&launch) : fail(EXIT_USAGE, "%s", diag.text);

    if (status == EXIT_DONE)
        status = prepare_credential(&launch);
    if (status == EXIT_DONE)
        status = start_run(&launch);
    json_decref(launch.choice.login);
    profile_free(&launch.profile);
    free(path);
    return status;
}

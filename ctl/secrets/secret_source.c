#include "ctl/secrets/secret_source.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "common/text_decode.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/secrets/secrets_file.h"

enum { SOURCE_MAX = 4 * SECRET_LONGEST, WEAKLY_SHORT = 8, DEFAULT_TTL_MS = 5 * 60 * 1000 };

static int count_sources(const struct invocation *invocation)
{
    return flag_given(invocation, "from-env") + flag_given(invocation, "from-file") +
           flag_given(invocation, "oauth") +
           (flag_given(invocation, "from-command") || flag_given(invocation, "aws"));
}

/* With no new value, such a command changes only a setting. */
static bool may_keep_value(const struct invocation *invocation)
{
    return (flag_given(invocation, "other-credentials") ||
            flag_given(invocation, "no-other-credentials") || flag_given(invocation, "in-query") ||
            flag_given(invocation, "ttl")) &&
           !flag_given(invocation, "host") && count_sources(invocation) == 0;
}

static bool read_value(const struct invocation *invocation, struct buffer *out, struct diag *diag)
{
    const char *variable = flag_value(invocation, "from-env");
    const char *path =
        flag_given(invocation, "from-file") ? flag_value(invocation, "from-file") : "-";

    if (variable && !getenv(variable))
        return diag_set(diag,
                        "the variable that --from-env names is not set; give its name without "
                        "a $, and export it (sudo drops it, unless told --preserve-env)");
    if (variable)
        buffer_append(out, slice_of(getenv(variable)));
    else if (strcmp(path, "-") != 0 || !isatty(STDIN_FILENO))
        return file_read_input(path, SOURCE_MAX, out, diag);
    else if (!may_keep_value(invocation))
        buffer_append(out, slice_of(getpass("Value (not shown): ")));
    return true;
}

/* A line copied from a .env file would be sent just as it stands. */
static bool check_bare(const char *name, struct slice value, struct diag *diag)
{
    struct slice rest = value;

    if (slice_starts_with(rest, SLICE("export ")))
        rest = slice_skip(rest, strlen("export "));
    if (slice_starts_with(rest, slice_of(name)) &&
        slice_starts_with(slice_skip(rest, strlen(name)), SLICE("=")))
        return diag_set(diag, "the value starts with %s=; give only what follows that", name);
    return true;
}

static int from_input(const struct invocation *invocation, json_t **source, struct diag *diag)
{
    struct buffer bytes = {0}, storage = {0};
    struct slice value = {0};
    int status = EXIT_USAGE;

    if (!read_value(invocation, &bytes, diag)) {
        status = EXIT_REFUSED;
    } else if (text_decode(buffer_slice(&bytes), &storage, &value, diag) &&
               check_bare(invocation->operands[0], value = slice_trim(value), diag)) {
        if ((value.length == 0 && may_keep_value(invocation)) ||
            (*source = json_pack("{so}", "value", secret_value_text(value, diag))))
            status = EXIT_DONE;
    }
    if (*source && value.length < WEAKLY_SHORT)
        warning("so short a value may turn up in responses by chance, and be masked there");
    buffer_free(&bytes);
    buffer_free(&storage);
    return status;
}

static bool take_variable(json_t *object, const char *key, const char *name, struct diag *diag)
{
    if (!getenv(name))
        return diag_set(diag,
                        "--aws takes its keys from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                        "and %s is not set; export both, or add --from-command 'aws configure "
                        "export-credentials'",
                        name);

    json_t *text = secret_value_text(slice_trim(slice_of(getenv(name))), diag);

    return json_object_set_new(object, key, text) == 0 || diag_prefix(diag, "%s", name);
}

static bool from_aws_variables(json_t *source, struct diag *diag)
{
    json_t *keys = json_object_get(source, "aws");

    return take_variable(keys, "key_id", "AWS_ACCESS_KEY_ID", diag) &&
           take_variable(source, "value", "AWS_SECRET_ACCESS_KEY", diag) &&
           (slice_of(getenv("AWS_SESSION_TOKEN")).length == 0 ||
            take_variable(keys, "session_token", "AWS_SESSION_TOKEN", diag));
}

static bool from_command(json_t *source, const char *command, struct diag *diag)
{
    if (slice_trim(slice_of(command)).length == 0)
        return diag_set(diag, "--from-command needs a command, such as 'gh auth token'");
    json_object_set_new(source, "set", json_integer(clock_wall_ms()));
    return json_object_set_new(source, "command", json_string(command)) == 0 ||
           diag_set(diag, "the command is not UTF-8");
}

static bool from_token_url(json_t *source, const char *url, struct diag *diag)
{
    struct secret_login login = {0};

    if (!secret_parse_token_url(slice_of(url), &login, diag))
        return false;
    json_object_set_new(source, "oauth", json_string(url));
    pattern_free(login.host);
    return true;
}

int secret_source_read(const struct invocation *invocation, json_t **source, struct diag *diag)
{
    const char *command = flag_value(invocation, "from-command");
    const char *url = flag_value(invocation, "oauth");

    *source = NULL;
    if (count_sources(invocation) > 1) {
        diag_set(diag, "give only one of --from-env, --from-file, --from-command, --oauth and "
                       "--aws; only --aws and --from-command go together");
        return EXIT_USAGE;
    }
    if (!command && !url && !flag_given(invocation, "aws"))
        return from_input(invocation, source, diag);
    *source = must(flag_given(invocation, "aws") ? json_pack("{s{}}", "aws") : json_object());

    bool ok = command ? from_command(*source, command, diag)
              : url   ? from_token_url(*source, url, diag)
                      : from_aws_variables(*source, diag);

    return ok ? EXIT_DONE : EXIT_USAGE;
}

static bool add_ttl(const char *text, json_t *source, const json_t *old, struct diag *diag)
{
    const json_t *earlier = json_object_get(old, "ttl_ms");
    int64_t ttl_ms = earlier ? json_integer_value(earlier) : DEFAULT_TTL_MS;

    if (!json_object_get(source, "command"))
        return !text || diag_set(diag, "--ttl goes with --from-command");
    if (text && !duration_parse(slice_of(text), &ttl_ms, diag))
        return diag_prefix(diag, "--ttl");
    if (ttl_ms < SECRET_TTL_SHORTEST_MS || ttl_ms > SECRET_TTL_LONGEST_MS)
        return diag_set(diag, "--ttl must be from 1s to 7d");
    json_object_set_new(source, "ttl_ms", json_integer(ttl_ms));
    /* A value that was fetched under the old one might outlast it. */
    if (text)
        json_object_set_new(source, "set", json_integer(clock_wall_ms()));
    return true;
}

bool secret_source_add_settings(const struct invocation *invocation, json_t *source,
                                const json_t *old, struct diag *diag)
{
    const char *parameter = flag_value(invocation, "in-query");
    bool is_aws = json_object_get(source, "aws");

    if (parameter && is_aws)
        return diag_set(diag, "--in-query does not go with --aws, whose keys are never sent");
    if (parameter && !secret_check_parameter(slice_of(parameter), diag))
        return false;
    if (!parameter && !is_aws && !flag_given(invocation, "host"))
        parameter = json_string_value(json_object_get(old, "in_query"));
    if (parameter)
        json_object_set_new(source, "in_query", json_string(parameter));
    return add_ttl(flag_value(invocation, "ttl"), source, old, diag);
}

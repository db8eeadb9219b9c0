#include "proxy/supervisor/config.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <stdlib.h>

#include "common/control/socket.h"
#include "common/store/file.h"
#include "common/store/json_file.h"
#include "proxy/supervisor/config_options.h"
#include "rules/host_pattern.h"

enum { USUAL_WORKERS_MAX = 4, HELP_COLUMN = 32 };

static uint32_t bit_of(const struct setting *option)
{
    return UINT32_C(1) << (option - options);
}

static const struct setting *option_flagged(struct slice word)
{
    for (const struct setting *option = options; option->take; option++)
        if (option->flag && slice_starts_with(word, SLICE("--")) &&
            slice_equals(slice_skip(word, 2), slice_of(option->flag)))
            return option;
    return NULL;
}

/* Moves `*arguments` to the flag's value if that is a word of its own. */
static bool read_flag(struct config *config, char ***arguments, struct diag *diag)
{
    struct slice rest = slice_of(**arguments), word = slice_split(&rest, '=');
    const struct setting *option = option_flagged(word);

    if (!option)
        return diag_quote(diag, word, "is not an option; see egressd --help");

    const char *value = word.data[word.length] ? word.data + word.length + 1 : *++*arguments;

    if (!value)
        return diag_set(diag, "--%s needs a value: %s", option->flag, option->value);
    if (!option->repeats && (config->flagged & bit_of(option)))
        return diag_set(diag, "--%s can be given only once", option->flag);
    config->flagged |= bit_of(option);
    return option->take(config, value, diag) || diag_prefix(diag, "--%s", option->flag);
}

static int find_predecessor(void)
{
    uint64_t fd;
    bool found = slice_to_number(slice_of(getenv(PREDECESSOR_VARIABLE)), &fd) && fd <= INT32_MAX &&
                 fcntl((int)fd, F_SETFD, FD_CLOEXEC) == 0;

    unsetenv(PREDECESSOR_VARIABLE);
    return found ? (int)fd : -1;
}

bool config_read_flags(struct config *config, char **arguments, struct diag *diag)
{
    *config =
        (struct config){.first_client = -1, .predecessor = find_predecessor(), .confined = true};
    for (; *arguments; arguments++) {
        if (strcmp(*arguments, "--help") == 0 || strcmp(*arguments, "-h") == 0)
            config->help = true;
        else if (strcmp(*arguments, "--version") == 0)
            config->version = true;
        else if (!read_flag(config, &arguments, diag))
            return false;
    }
    return true;
}

static bool check_keys(json_t *file, struct diag *diag)
{
    struct buffer known = {0};

    buffer_printf(&known, "version");
    for (const struct setting *option = options; option->take; option++)
        if (option->key)
            buffer_printf(&known, ", %s", option->key);
    buffer_printf(&known, ", upstream_resolves, confine, log, log_group, timeouts, limits");

    bool checked = json_file_check_keys(file, buffer_text(&known), diag);

    buffer_free(&known);
    return checked;
}

static bool read_key(struct config *config, json_t *file, const struct setting *option,
                     struct diag *diag)
{
    const json_t *value = json_object_get(file, option->key);
    const char *text;

    if (value && option->value && strcmp(option->value, "N") == 0 && !json_is_integer(value) &&
        !json_is_string(value))
        return diag_set(diag, "\"%s\" must be a number, such as 4", option->key);
    if (json_is_integer(value))
        json_object_set_new(file, option->key,
                            json_sprintf("%lld", (long long)json_integer_value(value)));
    return (option->repeats || json_file_text(file, option->key, &text, diag)) &&
           json_file_each(file, option->key, option->take, config, diag);
}

static bool read_log(struct config *config, const json_t *file, struct diag *diag)
{
    const char *group = NULL;

    if (!log_settings_parse(json_object_get(file, "log"), &config->log, diag) ||
        !json_file_text(file, "log_group", &group, diag) ||
        !json_file_each(file, "log_group", log_settings_set_group, &config->log, diag))
        return false;

    char *named = config->log.file;

    if (config->log_flag)
        config->log.file = xstrdup(config->log_flag);
    else if (named && strcmp(named, "-") == 0)
        config->log.file = config->first_client < 0 ? xstrdup(named) : NULL; /* it has no output */
    else if (named)
        config->log.file = options_locate(config, named);
    free(named);
    config->settings.log_queries = config->log.queries;
    return true;
}

/* The cores that this process may run on, or its container's share of them if that is less. */
static unsigned usual_workers(void)
{
    cpu_set_t cores;
    uint64_t count = sched_getaffinity(0, sizeof(cores), &cores) == 0 ? (uint64_t)CPU_COUNT(&cores)
                                                                      : USUAL_WORKERS_MAX;
    uint64_t quota, period;
    struct buffer text = {0};

    file_read(AT_FDCWD, "/sys/fs/cgroup/cpu.max", DOCUMENT_MAX_BYTES, &text, NULL);

    struct slice rest = slice_trim(buffer_slice(&text));

    if (slice_to_number(slice_split(&rest, ' '), &quota) && slice_to_number(rest, &period) &&
        period && quota / period < count)
        count = quota / period + (quota % period != 0);
    buffer_free(&text);
    return count < USUAL_WORKERS_MAX ? (unsigned)count : USUAL_WORKERS_MAX;
}

static bool apply(struct config *config, json_t *file, struct diag *diag)
{
    if (!json_file_check_version(file, diag) || !check_keys(file, diag))
        return false;
    if (!json_object_get(file, "listen"))
        json_object_set_new(file, "listen", json_string(DEFAULT_LISTEN));
    if (!json_object_get(file, "synthetic"))
        json_object_set_new(file, "synthetic", json_string(DEFAULT_SYNTHETIC));
    for (const struct setting *option = options; option->take; option++)
        if (option->key && !(config->flagged & bit_of(option)) &&
            !read_key(config, file, option, diag))
            return false;
    if (!config->settings.workers)
        config->settings.workers = usual_workers();
    if (config->first_client >= 0)
        config->ports[PORT_PROXY].count = 0;
    return json_file_flag(file, "upstream_resolves", &config->settings.parent.resolves, diag) &&
           json_file_flag(file, "confine", &config->confined, diag) &&
           options_read_bounds(&config->settings, file, diag) && read_log(config, file, diag);
}

bool config_read_file(struct config *config, const struct state *state, struct diag *diag)
{
    char *path = config->file ? xstrdup(config->file) : xasprintf("%s/" SETTINGS_FILE, state->path);
    char *folder = xstrdup(path);
    struct buffer text = {0};
    json_t *file = NULL;
    bool read = file_read(AT_FDCWD, path, DOCUMENT_MAX_BYTES, &text, diag);

    if (read || (errno == ENOENT && !config->file)) {
        file = read ? json_file_parse(buffer_slice(&text), diag) : must(json_object());
        config->folder = dirname(folder);
        read = (file && apply(config, file, diag)) || diag_prefix(diag, "%s", path);
        config->folder = NULL;
    }
    json_decref(file);
    buffer_free(&text);
    free(folder);
    free(path);
    return read;
}

void config_free(struct config *config)
{
    struct settings *settings = &config->settings;

    for (size_t i = 0; i < settings->upstream_ca_count; i++)
        free(settings->upstream_cas[i]);
    for (size_t i = 0; i < settings->parent.exception_count; i++)
        pattern_free(settings->parent.exceptions[i]);
    free(settings->upstream_cas);
    free(settings->parent.exceptions);
    free(settings->parent.authorization);
    free(settings->resolvers);
    log_settings_free(&config->log);
    free(config->user);
    free(config->policy_file);
    free(config->log_flag);
}

void config_print_help(FILE *out)
{
    fputs("Usage: egressd [OPTION]...\n\n"
          "A forward proxy for sandboxes that intercepts TLS, denies by default, caps bytes\n"
          "and logs. It stays in the foreground; egressctl sets its rules.\n\n"
          "Options (those with ... may be repeated):\n",
          out);
    for (const struct setting *option = options; option->take; option++) {
        if (!option->flag)
            continue;

        int width =
            fprintf(out, "  --%s %s%s", option->flag, option->value, option->repeats ? "..." : "");

        fprintf(out, "%*s  %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", option->help);
    }
    fputs("  --help, --version\n\n"
          "SIGHUP rereads the policies and reopens the log. SIGTERM lets requests finish.\n\n"
          "Examples:\n"
          "  egressd\n"
          "  egressd --listen 172.17.0.1:3128 --user egress\n"
          "  egressd --policy-file /etc/egress/policy.json --log -\n",
          out);
}

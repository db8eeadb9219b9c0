#include "ctl/workspace/tool_settings.h"

#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>

#include "ctl/run/credential_variables.h"
#include "ctl/workspace/git_folders.h"
#include "ctl/workspace/untrusted_files.h"

static const char *const files_of_lines[] = {
    ".cargo/config",
    ".cargo/config.toml",
    ".config/go/env",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".npmrc",
    ".pip/pip.conf",
    ".yarnrc",
    ".config/mise/config.toml",
};

/* Where `npm config set --global` and `pip config set --site` write, below a toolchain's folder. */
static const char *const toolchain_files[] = {
    "etc/npmrc",
    "pip.conf",
    "installs/nodejs/*/etc/npmrc",            /* asdf */
    "node/*/etc/npmrc",                       /* mise */
    "node-versions/*/installation/etc/npmrc", /* fnm */
    "versions/*/etc/npmrc",                   /* nodenv */
    "versions/*/pip.conf",                    /* pyenv */
    "versions/node/*/etc/npmrc",              /* nvm */
};

/* These hold no credentials. */
static const char *const whole_files[] = {
    ".config/git/attributes",
    ".config/git/ignore",
    ".ssh/known_hosts",
    ".tool-versions",
};

/* To sign through its agent's socket, gpg needs the public keys. */
static const char *const gpg_files[] = {".gnupg/pubring.kbx", ".gnupg/pubring.gpg",
                                        ".gnupg/trustdb.gpg"};

/* Credentials, ways to get them, and proxies that cannot be reached from the jail. */
static const char *const git_keys_left_out[] = {
    "credential.*", "http.*extraheader", "http.*cookiefile", "http.*proxy", "http.*sslcert",
    "http.*sslkey", "http.*sslcainfo",   "imap.*",           "sendemail.*", NULL,
};
static const char *const git_file_keys[] = {
    "commit.template",
    "core.attributesfile",
    "core.excludesfile",
    "gpg.ssh.allowedsignersfile",
    NULL,
};

/* As the name of a variable: "//host/:_authToken" becomes "__host___authToken". */
static bool is_credential(struct slice name, struct slice value)
{
    char *words = slice_dup(name);
    bool is;

    for (char *c = words; *c; c++)
        if (!isalnum((unsigned char)*c))
            *c = '_';
    is = credential_suspected(slice_of(words), value) || strcasestr(words, "proxy") == words ||
         strcasestr(words, "_proxy");
    free(words);
    return is;
}

/* Without its URL the tool would turn to the public registry, so only the user and password go. */
static void copy_without_userinfo(struct slice text, struct buffer *out)
{
    for (const char *at; text.length && (at = memmem(text.data, text.length, "://", 3));) {
        size_t start = (size_t)(at - text.data) + 3, host = 0;

        buffer_append(out, slice_take(text, start));
        text = slice_skip(text, start);
        for (size_t i = 0; i < text.length && !strchr("/ \t\"'", text.data[i]); i++)
            if (text.data[i] == '@')
                host = i + 1;
        if (!slice_starts_with(text, SLICE("git@")))
            text = slice_skip(text, host);
    }
    buffer_append(out, text);
}

/* A TOML table may have several settings on one line, and .yarnrc has no equals signs. */
static bool line_has_credential(struct slice line)
{
    char separator = memchr(line.data, '=', line.length) ? '=' : ' ';
    struct slice rest = line, name = slice_split(&rest, separator);

    if (is_credential(SLICE(""), line) || is_credential(name, slice_trim(rest)))
        return true;
    while (rest.length) {
        name = slice_split(&rest, separator);
        if (is_credential(rest.length && separator == '=' ? name : SLICE(""),
                          rest.length ? rest : name))
            return true;
    }
    return false;
}

static bool opens_long_string(struct slice line)
{
    size_t marks = 0;

    for (; line.length; line = slice_skip(line, 1))
        marks += slice_starts_with(line, SLICE("\"\"\"")) || slice_starts_with(line, SLICE("'''"));
    return marks % 2;
}

/* Cuts a comment that follows a blank, outside quotes. */
static struct slice without_comment(struct slice line)
{
    char quote = 0;

    for (size_t i = 0; i < line.length; i++) {
        char c = line.data[i];

        if (!quote && (c == '#' || c == ';') &&
            (i == 0 || isblank((unsigned char)line.data[i - 1])))
            return slice_take(line, i);
        if (c == quote)
            quote = 0;
        else if (!quote && (c == '"' || c == '\''))
            quote = c;
    }
    return line;
}

void tool_settings_filter_lines(struct slice text, struct buffer *out)
{
    struct buffer line = {0};
    bool in_long_string = false; /* which is left out, as it cannot be judged line by line */

    while (text.length) {
        struct slice raw = slice_split(&text, '\n'), words;
        bool was_in_long_string = in_long_string;

        in_long_string ^= opens_long_string(raw);
        buffer_clear(&line);
        copy_without_userinfo(without_comment(raw), &line);
        words = slice_trim(buffer_slice(&line));
        if (words.length && !in_long_string && !was_in_long_string && !line_has_credential(words))
            buffer_printf(out, "%.*s\n", SLICE_ARGS(buffer_slice(&line)));
    }
    buffer_free(&line);
}

void tool_settings_filter_git(const struct git_config *config, struct buffer *out)
{
    const struct git_setting *previous = NULL;

    for (const struct git_setting *setting = config->at; setting < config->at + config->count;
         setting++) {
        struct slice name = slice_of(strrchr(setting->key, '.') + 1);

        if (git_setting_matches(setting, git_keys_left_out) ||
            is_credential(SLICE(""), slice_of(setting->key)) ||
            is_credential(name, slice_of(setting->value)) || strstr(setting->key, "pass"))
            continue;
        git_config_write(out, setting, previous);
        previous = setting;
    }
}

/* Reads the file, if the command would not see it. Returns where its copy goes, or NULL. The links
 * that lead there, as to a folder of dotfiles, are kept. */
static char *read_hidden(struct mount_plan *plan, const char *named, struct buffer *text)
{
    struct paths links = {0};
    char *real = path_type(named) ? path_resolve(named, &links) : NULL;
    bool wanted = real && !mount_plan_could_plant(plan, &links);

    if (wanted)
        mount_plan_keep_links(plan, &links);
    paths_free(&links);
    if (wanted && mount_plan_access(plan, real) == HOST_HIDDEN &&
        !mount_plan_find(plan, MOUNT_FILE, real) && untrusted_read(AT_FDCWD, real, text))
        return real;
    free(real);
    return NULL;
}

static void copy_file(struct mount_plan *plan, const char *named,
                      void (*filter)(struct slice, struct buffer *))
{
    struct buffer text = {0};
    char *place = read_hidden(plan, named, &text);

    if (place && filter)
        filter(buffer_slice(&text), &mount_plan_add(plan, MOUNT_FILE, place)->text);
    else if (place)
        mount_plan_add_text(plan, MOUNT_FILE, place, buffer_slice(&text));
    buffer_free(&text);
    free(place);
}

static void copy_files(struct mount_plan *plan, const char *home, const char *const *names,
                       size_t count, void (*filter)(struct slice, struct buffer *))
{
    for (size_t i = 0; i < count; i++) {
        char *named = path_join(home, names[i]);

        copy_file(plan, named, filter);
        free(named);
    }
}

/* The setting may name the private key instead, whose public half then lies beside it. */
static void copy_signing_key(struct mount_plan *plan, const char *named)
{
    const char *suffix = strrchr(named, '.');
    char *public = xasprintf("%s%s", named, suffix && strcmp(suffix, ".pub") == 0 ? "" : ".pub");

    copy_file(plan, public, NULL);
    free(public);
}

/* With the files that they name. Settings that the command can write are not followed. */
static void copy_git_settings(struct mount_plan *plan, const char *named, const char *home)
{
    char *folder = path_parent(named);
    struct git_config config = {0};
    struct buffer text = {0};
    char *place = read_hidden(plan, named, &text);

    if (place && git_config_parse(buffer_slice(&text), &config))
        tool_settings_filter_git(&config, &mount_plan_add(plan, MOUNT_FILE, place)->text);
    for (size_t i = 0; i < config.count; i++) {
        const struct git_setting *setting = &config.at[i];
        char *path = git_setting_path(setting, folder, home);

        if (path && git_setting_matches(setting, git_include_keys))
            copy_git_settings(plan, path, home);
        else if (path && git_setting_matches(setting, git_file_keys))
            copy_file(plan, path, NULL);
        else if (path && strcmp(setting->key, "user.signingkey") == 0)
            copy_signing_key(plan, path);
        free(path);
    }
    git_config_free(&config);
    buffer_free(&text);
    free(place);
    free(folder);
}

static void cover_file(struct mount_plan *plan, const char *named)
{
    char *real = path_resolve(named, NULL);
    struct buffer text = {0};

    if (real && mount_plan_access(plan, real) == HOST_READ_ONLY &&
        untrusted_read(AT_FDCWD, real, &text))
        tool_settings_filter_lines(buffer_slice(&text),
                                   &mount_plan_add(plan, MOUNT_FILE, real)->text);
    buffer_free(&text);
    free(real);
}

void tool_settings_cover(struct mount_plan *plan, const char *toolchain)
{
    struct buffer pattern = {0};

    for (size_t i = 0; i < COUNT_OF(toolchain_files); i++) {
        glob_t found = {0};

        buffer_clear(&pattern);
        for (const char *c = toolchain; *c; c++)
            buffer_printf(&pattern, "%s%c", strchr("*?[\\", *c) ? "\\" : "", *c);
        buffer_printf(&pattern, "/%s", toolchain_files[i]);
        if (glob(buffer_text(&pattern), GLOB_NOSORT, NULL, &found) == 0)
            for (size_t j = 0; j < found.gl_pathc; j++)
                cover_file(plan, found.gl_pathv[j]);
        globfree(&found);
    }
    buffer_free(&pattern);
}

void tool_settings_plan(struct mount_plan *plan, const struct run_options *options)
{
    const char *home = run_options_home(options);
    struct paths git_settings = {0};

    if (!home)
        return;
    git_user_settings(home, &git_settings);
    for (size_t i = 0; i < git_settings.count; i++)
        copy_git_settings(plan, git_settings.at[i], home);
    paths_free(&git_settings);
    copy_files(plan, home, files_of_lines, COUNT_OF(files_of_lines), tool_settings_filter_lines);
    copy_files(plan, home, whole_files, COUNT_OF(whole_files), NULL);
    for (size_t i = 0; i < options->allowed_sockets.count; i++)
        if (strstr(path_name(options->allowed_sockets.at[i]), "gpg-agent"))
            copy_files(plan, home, gpg_files, COUNT_OF(gpg_files), NULL);
}

#include "ctl/run/credential_variables.h"

#include <ctype.h>

#include "common/alloc.h"
#include "secrets/leak_patterns.h"

/* A name is words between underscores. One of these ends the word: NPMTOKEN, PGPASSWORD. */
static const char *const telling_endings[] = {
    "token",      "secret", "secrets",   "password",   "passwd",      "passphrase",
    "credential", "apikey", "accesskey", "privatekey", "credentials", NULL,
};

/* These must be the whole word: MONKEY and COMPAT are no credentials. */
static const char *const telling_words[] = {
    "key", "keys",   "pass", "pwd",   "pat",     "auth",   "authorization",
    "jwt", "bearer", "dsn",  "creds", "webhook", "cookie", NULL,
};

/* With this last word, the variable only says where or how to find one. */
static const char *const pointing_words[] = {
    "file",    "path",     "dir",  "sock",   "socket", "helper",
    "backend", "provider", "type", "method", NULL,
};

enum { TOKEN_LENGTH_MIN = 20 };

static bool is_one_of(struct slice word, const char *const *list)
{
    for (; *list; list++)
        if (slice_equals_nocase(word, slice_of(*list)))
            return true;
    return false;
}

static bool ends_with_one_of(struct slice word, const char *const *list)
{
    for (; word.length; word = slice_skip(word, 1))
        if (is_one_of(word, list))
            return true;
    return false;
}

static bool name_tells(struct slice name)
{
    struct slice word = {0};
    bool tells = false;

    if (slice_equals(name, SLICE("PWD")) || slice_starts_with(name, SLICE("GIT_CONFIG_KEY_")))
        return false;
    while (name.length) {
        word = slice_split(&name, '_');
        while (word.length && isdigit((unsigned char)word.data[word.length - 1]))
            word.length--;
        tells |= is_one_of(word, telling_words) || ends_with_one_of(word, telling_endings);
    }
    return tells && !is_one_of(word, pointing_words);
}

/* What follows the first `needle`; empty if there is none. */
static struct slice after(struct slice text, struct slice needle)
{
    const char *at =
        text.length ? memmem(text.data, text.length, needle.data, needle.length) : NULL;

    return at ? slice_skip(text, (size_t)(at - text.data) + needle.length) : (struct slice){0};
}

/* scheme://user:password@host, or a token in the place of the user. */
static bool has_url_with_password(struct slice value)
{
    while ((value = after(value, SLICE("://"))).length) {
        struct slice rest = value, host = slice_split(&rest, '/');
        struct slice user = slice_split(&host, '@');

        if (host.length && (after(user, SLICE(":")).length || user.length >= TOKEN_LENGTH_MIN))
            return true;
    }
    return false;
}

static bool value_tells(struct slice value)
{
    const struct leak_patterns *patterns = leak_patterns_built_in();

    return (value.length >= TOKEN_LENGTH_MIN && leak_patterns_prefix(patterns, value).length) ||
           leak_patterns_occur_in(patterns, value) || has_url_with_password(value) ||
           after(value, SLICE("Authorization:")).length || after(value, SLICE("Password=")).length;
}

bool credential_suspected(struct slice name, struct slice value)
{
    static const char *const switches[] = {"", "0", "1", "true", "false", "yes", "no", NULL};

    return !is_one_of(value, switches) && (name_tells(name) || value_tells(value));
}

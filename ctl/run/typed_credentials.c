#include "ctl/run/typed_credentials.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "ctl/run/credential_variables.h"

#define SPACES " \t\r\n"
#define QUOTES "'\"\\"

/* Elsewhere these letters take a port, a folder or a prompt. "login" is that of docker and az. */
static const struct {
    const char *program;
    char letter;
} password_options[] = {
    {"mysql", 'p'},     {"mysqladmin", 'p'}, {"mysqldump", 'p'}, {"mariadb", 'p'},
    {"mongo", 'p'},     {"mongosh", 'p'},    {"mongodump", 'p'}, {"sshpass", 'p'},
    {"login", 'p'},     {"twine", 'p'},      {"7z", 'p'},        {"zip", 'P'},
    {"unzip", 'P'},     {"sqlcmd", 'P'},     {"redis-cli", 'a'}, {"ldapsearch", 'w'},
    {"smbclient", 'U'}, {"http", 'a'},       {"https", 'a'},     {"curl", 'b'},
};

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool has(struct slice text, char c)
{
    return text.length && memchr(text.data, c, text.length);
}

static struct slice without_quotes(struct slice word)
{
    while (word.length && is_one_of(word.data[0], QUOTES))
        word = slice_skip(word, 1);
    while (word.length && is_one_of(word.data[word.length - 1], QUOTES))
        word.length--;
    return word;
}

/* The end of `text` that has only letters, digits and `others`. */
static struct slice name_at_end(struct slice text, const char *others)
{
    size_t start = text.length;

    while (start &&
           (ascii_is_alnum(text.data[start - 1]) || is_one_of(text.data[start - 1], others)))
        start--;
    return slice_skip(text, start);
}

/* A flag, a header or a property is judged as a variable of that name is. */
static bool names_credential(struct slice name, struct slice value)
{
    char *variable = slice_dup(name);

    for (char *at = variable; (at = strpbrk(at, "-."));)
        *at = '_';

    bool suspected = credential_suspected(slice_of(variable), value);

    free(variable);
    return suspected || slice_equals(name, SLICE("PWD")) || /* ODBC */
           slice_take_suffix(&name, SLICE("storepass")) ||  /* Java's tools */
           slice_take_suffix(&name, SLICE("keypass"));
}

static bool is_user_and_password(struct slice word)
{
    struct slice password = word;

    slice_split(&password, ':');
    return has(word, ':') && !slice_starts_with(password, SLICE("//"));
}

static bool is_user_flag(struct slice flag)
{
    return slice_equals(flag, SLICE("--user")) || slice_equals(flag, SLICE("--proxy-user"));
}

/* NAME=VALUE and NAME:VALUE, anywhere in the word. Returns where the value starts, or NULL. */
static const char *find_assigned(struct slice word, struct slice following)
{
    for (size_t i = 0; i < word.length; i++) {
        if (!is_one_of(word.data[i], "=:"))
            continue;

        struct slice name = name_at_end(without_quotes(slice_take(word, i)), "_-.");
        struct slice value = i + 1 < word.length ? slice_skip(word, i + 1) : slice_trim(following);

        if (value.length && (is_user_flag(name) ? has(value, ':') : names_credential(name, value)))
            return value.data;
    }
    return NULL;
}

/* As in -pVALUE, or -sSu VALUE. Returns where a credential starts in the word, or NULL. */
static const char *read_short_options(struct typed_credentials *state, struct slice word)
{
    for (size_t i = 1; i < word.length && ascii_is_alnum(word.data[i]); i++) {
        struct slice rest = slice_skip(word, i + 1);
        bool is_password = is_one_of(word.data[i], state->options);

        if (!is_password && ascii_lower(word.data[i]) != 'u')
            continue;
        if (!rest.length)
            state->expected = is_password ? EXPECT_PASSWORD : EXPECT_USER_AND_PASSWORD;
        else if (is_password || is_user_and_password(rest))
            return rest.data;
    }
    return NULL;
}

static void read_operand(struct typed_credentials *state, struct slice word)
{
    struct slice program = name_at_end(word, "_-.");

    if (slice_equals(word, SLICE("set"))) /* npm config set NAME VALUE */
        state->expected = EXPECT_SETTING;
    for (size_t i = 0; i < COUNT_OF(password_options); i++)
        if (slice_equals(program, slice_of(password_options[i].program)) &&
            !is_one_of(password_options[i].letter, state->options))
            state->options[strlen(state->options)] = password_options[i].letter;
}

/* Returns where a credential starts in the word or in what follows it, or NULL. */
static const char *read_word(struct typed_credentials *state, struct slice whole,
                             struct slice following)
{
    enum expected_word expected = state->expected;
    struct slice word = without_quotes(whole);
    bool is_flag = slice_starts_with(word, SLICE("-"));
    bool is_long = slice_starts_with(word, SLICE("--"));
    const char *found = NULL;

    state->expected = EXPECT_ANYTHING;
    if (is_user_flag(word))
        state->expected = EXPECT_USER_AND_PASSWORD;
    else if (is_flag && !is_long)
        found = read_short_options(state, word);
    else if (!is_flag)
        read_operand(state, word);
    /* Only the last part counts, or --password-stdin would take a value. */
    if ((is_flag || expected == EXPECT_SETTING) && !has(word, '=') &&
        names_credential(name_at_end(word, ""), SLICE("?")))
        state->expected = EXPECT_PASSWORD;
    if (expected == EXPECT_PASSWORD ||
        (expected == EXPECT_USER_AND_PASSWORD && is_user_and_password(word)))
        return whole.data;
    return found ? found : find_assigned(whole, following);
}

size_t typed_credentials_find(struct typed_credentials *state, struct slice argument)
{
    for (struct slice rest = argument; rest.length;) {
        struct slice word = {rest.data, 0};

        while (word.length < rest.length && !is_one_of(rest.data[word.length], SPACES))
            word.length++;
        /* A user's name may have spaces. */
        if (state->expected == EXPECT_USER_AND_PASSWORD &&
            (rest.data == argument.data || is_one_of(rest.data[0], "'\"")) &&
            is_user_and_password(rest))
            state->expected = EXPECT_PASSWORD;
        rest = slice_skip(rest, word.length + 1);

        const char *found =
            word.length && !slice_equals(word, SLICE("\\")) ? read_word(state, word, rest) : NULL;

        if (found)
            return (size_t)(found - argument.data);
    }
    return argument.length;
}

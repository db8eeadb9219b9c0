#include "ctl/workspace/git_config.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "ctl/jail/paths.h"

/* Each key repeats its section's name, so a long one would multiply the text. */
enum { SECTION_MAX = 1024 };

const char *const git_include_keys[] = {"include.path", "includeif.*.path", NULL};

struct reader {
    struct slice text;
    size_t at;
    struct buffer section, word;
};

static bool at_end(const struct reader *r)
{
    return r->at == r->text.length;
}

/* The end of the text, and CR LF, read as a newline. */
static char next(struct reader *r)
{
    if (slice_starts_with(slice_skip(r->text, r->at), SLICE("\r\n")))
        r->at++;
    return at_end(r) ? '\n' : r->text.data[r->at++];
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

static bool is_key_character(char c)
{
    return isascii(c) && (isalnum(c) || c == '-');
}

static void skip_line(struct reader *r)
{
    while (next(r) != '\n')
        continue;
}

static bool read_header(struct reader *r)
{
    char c;

    buffer_clear(&r->section);
    while (is_key_character(c = next(r)) || (c == '.' && buffer_length(&r->section)))
        buffer_append_byte(&r->section, ascii_lower(c));
    if (!buffer_length(&r->section) || !is_blank(c))
        return buffer_length(&r->section) && c == ']';
    while (is_blank(c))
        c = next(r);
    if (c != '"')
        return false;
    buffer_append_byte(&r->section, '.');
    while ((c = next(r)) != '"') {
        if (c == '\\')
            c = next(r);
        if (c == '\n')
            return false;
        buffer_append_byte(&r->section, c);
    }
    return next(r) == ']';
}

static bool read_escape(struct reader *r)
{
    static const char letters[] = "tbn\\\"", meanings[] = "\t\b\n\\\"";
    char c = next(r);
    const char *letter = strchr(letters, c);

    if (letter)
        buffer_append_byte(&r->word, meanings[letter - letters]);
    /* A line that goes on past the end would swallow what is appended to the text. */
    return letter || (c == '\n' && !at_end(r));
}

static char *read_value(struct reader *r)
{
    size_t length = 0; /* without the blanks at its end */
    bool quoted = false;

    buffer_clear(&r->word);
    for (char c; (c = next(r)) != '\n';) {
        if (!quoted && (c == '#' || c == ';')) {
            skip_line(r);
            break;
        }
        if (!quoted && is_blank(c)) {
            if (length)
                buffer_append_byte(&r->word, c);
            continue;
        }
        if (c == '"')
            quoted = !quoted;
        else if (c != '\\')
            buffer_append_byte(&r->word, c);
        else if (!read_escape(r))
            return NULL;
        length = buffer_length(&r->word);
    }
    return quoted ? NULL : slice_dup(slice_take(buffer_slice(&r->word), length));
}

static bool read_setting(struct reader *r, char c, struct git_setting *setting)
{
    buffer_clear(&r->word);
    for (; is_key_character(c); c = next(r))
        buffer_append_byte(&r->word, ascii_lower(c));
    setting->key = xasprintf("%s.%s", buffer_text(&r->section), buffer_text(&r->word));
    while (c == ' ' || c == '\t')
        c = next(r);
    if (c != '\n' && (c != '=' || !(setting->value = read_value(r))))
        return false;
    setting->end = r->at;
    return true;
}

static struct git_setting *add_setting(struct git_config *config)
{
    if ((config->count & (config->count - 1)) == 0)
        config->at = xreallocarray(config->at, config->count * 2 + 1, sizeof *config->at);
    return &config->at[config->count++];
}

bool git_config_parse(struct slice text, struct git_config *config)
{
    struct reader r = {.text = text, .at = slice_starts_with(text, SLICE("\xef\xbb\xbf")) ? 3 : 0};
    bool ok = !text.length || !memchr(text.data, '\0', text.length);
    size_t header = 0, start = r.at;

    *config = (struct git_config){0};
    while (ok && !at_end(&r)) {
        char c = next(&r);

        if (is_blank(c))
            continue;
        if (c == '#' || c == ';') {
            skip_line(&r);
        } else if (c == '[') {
            header = start;
            ok = read_header(&r) && buffer_length(&r.section) <= SECTION_MAX;
        } else if (c != '\n') {
            struct git_setting *setting = add_setting(config);

            *setting = (struct git_setting){.start = start, .header = header};
            ok = buffer_length(&r.section) && isascii(c) && isalpha(c) &&
                 read_setting(&r, c, setting);
        }
        start = r.at;
    }
    buffer_free(&r.section);
    buffer_free(&r.word);
    if (!ok)
        git_config_free(config);
    return ok;
}

void git_config_free(struct git_config *config)
{
    for (size_t i = 0; i < config->count; i++) {
        free(config->at[i].key);
        free(config->at[i].value);
    }
    free(config->at);
    *config = (struct git_config){0};
}

static struct slice section_of(const struct git_setting *setting)
{
    return (struct slice){setting->key, (size_t)(strrchr(setting->key, '.') - setting->key)};
}

static void write_escaped(struct buffer *out, struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (strchr("\\\"\n", text.data[i]))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, (char)(text.data[i] == '\n' ? 'n' : text.data[i]));
    }
}

void git_config_write(struct buffer *out, const struct git_setting *setting,
                      const struct git_setting *previous)
{
    struct slice section = section_of(setting);

    if (!previous || !slice_equals(section, section_of(previous))) {
        size_t first = strcspn(setting->key, ".");

        buffer_printf(out, "[%.*s%s", (int)first, setting->key,
                      first < section.length ? " \"" : "");
        write_escaped(out, slice_skip(section, first + 1));
        buffer_printf(out, "%s]\n", first < section.length ? "\"" : "");
    }
    buffer_printf(out, "\t%s", setting->key + section.length + 1);
    if (setting->value) {
        const char *quote = strpbrk(setting->value, " \t\r#;") ? "\"" : "";

        buffer_printf(out, " = %s", quote);
        write_escaped(out, slice_of(setting->value));
        buffer_printf(out, "%s", quote);
    }
    buffer_append_byte(out, '\n');
}

bool git_setting_matches(const struct git_setting *setting, const char *const *globs)
{
    for (; *globs; globs++)
        if (**globs == *setting->key && fnmatch(*globs, setting->key, 0) == 0)
            return true;
    return false;
}

char *git_setting_path(const struct git_setting *setting, const char *folder, const char *home)
{
    const char *value = setting->value;

    if (!value || !*value)
        return NULL;
    if (slice_starts_with(slice_of(value), SLICE("~/")))
        return home ? path_join(home, value + 2) : NULL;
    return *value == '/' ? xstrdup(value) : path_join(folder, value);
}

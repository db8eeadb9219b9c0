#include "api/graphql_lexer.h"

#include "content/json_tokenizer.h"

enum { OTHER, IGNORED, PUNCTUATOR, DIGIT, LETTER };

static const uint8_t classes[256] = {
    [' '] = IGNORED,    ['\t'] = IGNORED,       ['\n'] = IGNORED,       ['\r'] = IGNORED,
    [','] = IGNORED,    ['!'] = PUNCTUATOR,     ['$'] = PUNCTUATOR,     ['('] = PUNCTUATOR,
    [')'] = PUNCTUATOR, [':'] = PUNCTUATOR,     ['='] = PUNCTUATOR,     ['@'] = PUNCTUATOR,
    ['['] = PUNCTUATOR, [']'] = PUNCTUATOR,     ['{'] = PUNCTUATOR,     ['}'] = PUNCTUATOR,
    ['_'] = LETTER,     ['a' ... 'z'] = LETTER, ['A' ... 'Z'] = LETTER, ['0' ... '9'] = DIGIT,
};

static inline uint8_t class_at(struct slice text, size_t at)
{
    return at < text.length ? classes[(uint8_t)text.data[at]] : OTHER;
}

static inline bool has_at(struct slice text, size_t at, const char *word)
{
    return slice_starts_with(slice_skip(text, at), slice_of(word));
}

/* Each of these gives the length of what starts `text`, or 0 if that is malformed. */

/* Servers differ on whether a lone CR, or one of Unicode's line breaks, ends a comment. */
static size_t comment_length(struct slice text)
{
    size_t at = 1;

    for (; at < text.length && text.data[at] != '\n' && !has_at(text, at, "\r\n"); at++)
        if (((uint8_t)text.data[at] < ' ' && text.data[at] != '\t') ||
            has_at(text, at, "\xc2\x85") || has_at(text, at, "\u2028") ||
            has_at(text, at, "\u2029"))
            return 0;
    return at;
}

/* They also differ on whether the quotes after two backslashes are escaped. */
static size_t block_string_length(struct slice text)
{
    for (size_t at = 3; at < text.length && text.data[at]; at++) {
        if (has_at(text, at, "\\\\\"\"\""))
            return 0;
        if (has_at(text, at, "\\\"\"\""))
            at += 3;
        else if (has_at(text, at, "\"\"\""))
            return has_at(text, at + 3, "\"") ? 0 : at + 3;
    }
    return 0;
}

static size_t string_length(struct slice text)
{
    if (has_at(text, 0, "\"\"\""))
        return block_string_length(text);
    for (size_t at = 1; (at += json_plain_length(slice_skip(text, at))) < text.length; at++) {
        char c = text.data[at];
        if (c == '"')
            return at + 1;
        if ((uint8_t)c < ' ' && c != '\t')
            return 0;
        if (c == '\\' &&
            (++at == text.length || !text.data[at] || !strchr("\"\\/bfnrtu", text.data[at])))
            return 0;
    }
    return 0;
}

/* A number is spelt as in JSON, and no name may touch it. */
static size_t number_length(struct slice text)
{
    struct json_tokenizer tokenizer = {0};
    struct json_token token;

    json_tokenizer_feed(&tokenizer, text, true);
    if (json_tokenizer_next(&tokenizer, &token) != JSON_STEP_TOKEN ||
        class_at(text, token.end) >= DIGIT || has_at(text, token.end, "."))
        return 0;
    return token.end;
}

static void take(struct graphql_lexer *lexer, struct slice text, char kind, size_t length)
{
    lexer->kind = kind;
    lexer->token = (struct slice){text.data, length};
    lexer->rest = (struct slice){text.data + length, text.length - length};
}

static void take_checked(struct graphql_lexer *lexer, struct slice text, char kind, size_t length,
                         const char *error)
{
    take(lexer, text, kind, length);
    if (!length) {
        lexer->kind = GRAPHQL_END;
        lexer->error = error;
    }
}

/* True if it was a comment or a byte order mark, and so no token. */
static bool take_rare(struct graphql_lexer *lexer, struct slice text)
{
    char c = text.data[0];

    if (c == '"')
        take_checked(lexer, text, GRAPHQL_STRING, string_length(text), "a string is malformed");
    else if (c == '-' || class_at(text, 0) == DIGIT)
        take_checked(lexer, text, GRAPHQL_NUMBER, number_length(text), "a number is malformed");
    else if (c == '#')
        take_checked(lexer, text, '#', comment_length(text), "a comment has no clear end");
    else if (has_at(text, 0, "\ufeff"))
        take(lexer, text, '#', strlen("\ufeff"));
    else
        take_checked(lexer, text, '.', has_at(text, 0, "...") ? 3 : 0, "a character is stray");
    return lexer->kind == '#';
}

/* Takes a name, a punctuator or an integer, or else leaves `rest` just after any white space. */
__attribute__((always_inline)) static inline bool take_common(struct graphql_lexer *lexer)
{
    struct slice text = lexer->rest;
    uint8_t class = OTHER, next = OTHER;
    size_t length = 1;

    while (text.length && (class = classes[(uint8_t)*text.data]) == IGNORED)
        text.data++, text.length--;
    if (class == PUNCTUATOR) {
        take(lexer, text, text.data[0], length);
        return true;
    }
    if (class == LETTER) {
        while (class_at(text, length) >= DIGIT)
            length++;
        take(lexer, text, GRAPHQL_NAME, length);
        return true;
    }
    while (class == DIGIT && (next = class_at(text, length)) == DIGIT)
        length++;
    if (class == DIGIT && (next == PUNCTUATOR || next == IGNORED) &&
        (length == 1 || text.data[0] != '0')) {
        take(lexer, text, GRAPHQL_NUMBER, length);
        return true;
    }
    lexer->token = lexer->rest = text;
    lexer->kind = GRAPHQL_END;
    return !text.length;
}

/* Apart, so that the common tokens do not pay for its stack. */
__attribute__((noinline)) static void advance_from_rare(struct graphql_lexer *lexer)
{
    while (take_rare(lexer, lexer->rest) && !take_common(lexer))
        continue;
}

void graphql_advance(struct graphql_lexer *lexer)
{
    if (!take_common(lexer))
        advance_from_rare(lexer);
}

#include "content/json_tokenizer.h"

#include <endian.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/text.h"

/* What the grammar allows next. */
enum {
    EXPECT_VALUE,
    EXPECT_FIRST_VALUE, /* or the end of the array */
    EXPECT_KEY,
    EXPECT_FIRST_KEY, /* or the end of the object */
    EXPECT_COLON,
    EXPECT_COMMA, /* or the end of the container */
    EXPECT_NOTHING,
};

enum { STRING_TEXT, STRING_ESCAPE, STRING_HEX, STRING_UTF8 };

/* What a number has last read. */
enum {
    NUMBER_NOTHING,
    NUMBER_MINUS,
    NUMBER_ZERO,
    NUMBER_INTEGER,
    NUMBER_POINT,
    NUMBER_FRACTION,
    NUMBER_E,
    NUMBER_E_SIGN,
    NUMBER_EXPONENT,
    NUMBER_OVER,
};

static enum json_step fail(struct json_tokenizer *tokenizer, const char *error)
{
    tokenizer->error = error;
    return JSON_STEP_ERROR;
}

static enum json_step out_of_input(struct json_tokenizer *tokenizer)
{
    return tokenizer->last ? fail(tokenizer, "the text ends too early") : JSON_STEP_MORE;
}

/* Eight bytes at a time. A borrow can only mark bytes after one that is rightly marked. */
static inline size_t plain_length(struct slice text)
{
    const uint64_t ones = 0x0101010101010101;
    size_t at = 0;

    for (uint64_t word; text.length - at >= sizeof(word); at += sizeof(word)) {
        memcpy(&word, text.data + at, sizeof(word));
        word = le64toh(word);
        uint64_t marks = (word | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
                          ((word ^ ones * '\\') - ones)) &
                         ones * 0x80;
        if (marks)
            return at + (size_t)__builtin_ctzll(marks) / 8;
    }
    for (; at < text.length; at++) {
        uint8_t byte = (uint8_t)text.data[at];
        if (byte < ' ' || byte > 0x7f || byte == '"' || byte == '\\')
            break;
    }
    return at;
}

size_t json_plain_length(struct slice text)
{
    return plain_length(text);
}

#ifdef __SSE2__
static inline uint32_t marks_of(__m128i low, __m128i high)
{
    return (uint32_t)_mm_movemask_epi8(low) | (uint32_t)_mm_movemask_epi8(high) << 16;
}

static inline uint32_t places_of(char c, __m128i low, __m128i high)
{
    return marks_of(_mm_cmpeq_epi8(low, _mm_set1_epi8(c)), _mm_cmpeq_epi8(high, _mm_set1_epi8(c)));
}

/* As plain_length(), but it also passes the escapes that source code has on every line. */
static inline size_t simple_length(struct slice text)
{
    const __m128i space = _mm_set1_epi8(' ');
    size_t at = 0;

    while (text.length - at >= 2 * sizeof(__m128i)) {
        __m128i low = _mm_loadu_si128((const void *)(text.data + at));
        __m128i high = _mm_loadu_si128((const void *)(text.data + at + sizeof(low)));
        uint32_t slashes = places_of('\\', low, high), escaped = slashes << 1;
        uint32_t quotes = places_of('"', low, high);
        uint32_t simple = quotes | places_of('n', low, high) | places_of('t', low, high);
        /* The comparison is signed, so it also marks what is not ASCII. */
        uint32_t stops = marks_of(_mm_cmplt_epi8(low, space), _mm_cmplt_epi8(high, space)) |
                         (quotes & ~escaped) | (escaped & ~simple);

        if (stops)
            return at + (size_t)__builtin_ctz(stops) - (escaped >> __builtin_ctz(stops) & 1);
        at += 2 * sizeof(__m128i) - (slashes >> 31);
    }
    return at + plain_length(slice_skip(text, at));
}
#else
#define simple_length plain_length
#endif

/* RFC 3629, section 4: no overlong form, no surrogate, nothing past U+10FFFF. */
static bool begin_utf8(struct json_tokenizer *tokenizer, uint8_t lead)
{
    tokenizer->needed = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    tokenizer->lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    tokenizer->highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    return lead >= 0xc2 && lead <= 0xf4;
}

static bool is_short_escape(uint8_t byte)
{
    return byte == 'n' || byte == '"' || byte == '\\' || byte == 't' || byte == 'r' ||
           byte == '/' || byte == 'b' || byte == 'f';
}

/* Takes one byte of a string that is neither plain nor its closing quote. Returns the fault. */
static inline const char *take_string_byte(struct json_tokenizer *tokenizer, unsigned *state,
                                           uint8_t byte)
{
    switch (*state) {
    case STRING_TEXT:
        *state = byte == '\\' ? STRING_ESCAPE : STRING_UTF8;
        if (byte < ' ')
            return "a string holds a control character";
        return byte == '\\' || begin_utf8(tokenizer, byte) ? NULL : "a string is not valid UTF-8";
    case STRING_ESCAPE:
        *state = byte == 'u' ? STRING_HEX : STRING_TEXT;
        tokenizer->needed = 4;
        return byte == 'u' || is_short_escape(byte) ? NULL : "a string has an unknown escape";
    case STRING_HEX:
        if (--tokenizer->needed == 0)
            *state = STRING_TEXT;
        return text_hex_digit((char)byte) >= 0 ? NULL : "a \\u escape needs four hex digits";
    default:
        if (byte < tokenizer->lowest || byte > tokenizer->highest)
            return "a string is not valid UTF-8";
        tokenizer->lowest = 0x80;
        tokenizer->highest = 0xbf;
        if (--tokenizer->needed == 0)
            *state = STRING_TEXT;
        return NULL;
    }
}

static enum json_step continue_string(struct json_tokenizer *tokenizer)
{
    struct slice piece = tokenizer->piece;
    unsigned state = tokenizer->state;
    size_t at = tokenizer->at;

    for (; at < piece.length; at++) {
        if (state == STRING_TEXT && (uint8_t)piece.data[at] < 0x80) {
            at += simple_length((struct slice){piece.data + at, piece.length - at});
            if (at == piece.length)
                break;
            if (piece.data[at] == '"') {
                tokenizer->at = at + 1;
                return JSON_STEP_TOKEN;
            }
        }
        const char *error = take_string_byte(tokenizer, &state, (uint8_t)piece.data[at]);
        if (error) {
            tokenizer->at = at;
            return fail(tokenizer, error);
        }
    }
    tokenizer->at = at;
    tokenizer->state = (uint8_t)state;
    return out_of_input(tokenizer);
}

static uint8_t number_after(uint8_t state, char c)
{
    bool digit = c >= '0' && c <= '9';

    if (state == NUMBER_NOTHING && c == '-')
        return NUMBER_MINUS;
    if (state <= NUMBER_MINUS)
        return c == '0' ? NUMBER_ZERO : digit ? NUMBER_INTEGER : NUMBER_OVER;
    if (digit && state != NUMBER_ZERO)
        return state == NUMBER_INTEGER ? state
               : state < NUMBER_E      ? NUMBER_FRACTION
                                       : NUMBER_EXPONENT;
    if (c == '.' && state <= NUMBER_INTEGER)
        return NUMBER_POINT;
    if (ascii_lower(c) == 'e' && state < NUMBER_E && state != NUMBER_POINT)
        return NUMBER_E;
    return state == NUMBER_E && (c == '+' || c == '-') ? NUMBER_E_SIGN : NUMBER_OVER;
}

static enum json_step continue_number(struct json_tokenizer *tokenizer)
{
    uint8_t state = tokenizer->state;

    for (; tokenizer->at < tokenizer->piece.length; tokenizer->at++) {
        uint8_t next = number_after(state, tokenizer->piece.data[tokenizer->at]);
        if (next == NUMBER_OVER)
            break;
        state = next;
    }
    tokenizer->state = state;
    if (tokenizer->at == tokenizer->piece.length && !tokenizer->last)
        return JSON_STEP_MORE;
    if (state == NUMBER_ZERO || state == NUMBER_INTEGER || state == NUMBER_FRACTION ||
        state == NUMBER_EXPONENT)
        return JSON_STEP_TOKEN;
    return fail(tokenizer, "a number is incomplete");
}

static enum json_step continue_word(struct json_tokenizer *tokenizer, const char *word)
{
    for (; word[tokenizer->state]; tokenizer->state++, tokenizer->at++) {
        if (tokenizer->at == tokenizer->piece.length)
            return out_of_input(tokenizer);
        if (tokenizer->piece.data[tokenizer->at] != word[tokenizer->state])
            return fail(tokenizer, "a word is not true, false or null");
    }
    return JSON_STEP_TOKEN;
}

static uint8_t after_value(const struct json_tokenizer *tokenizer)
{
    return tokenizer->depth ? EXPECT_COMMA : EXPECT_NOTHING;
}

static enum json_token_type begin_value(struct json_tokenizer *tokenizer, char c)
{
    tokenizer->expected = after_value(tokenizer);
    switch (c) {
    case '{':
    case '[':
        if (tokenizer->depth == JSON_NESTING_MAX) {
            tokenizer->error = "it is nested more than 128 deep";
            return JSON_TOKEN_NONE;
        }
        tokenizer->at++;
        tokenizer->in_object[++tokenizer->depth] = c == '{';
        tokenizer->expected = c == '{' ? EXPECT_FIRST_KEY : EXPECT_FIRST_VALUE;
        return c == '{' ? JSON_TOKEN_OBJECT : JSON_TOKEN_ARRAY;
    case '"':
        tokenizer->at++;
        return JSON_TOKEN_STRING;
    case 't':
        return JSON_TOKEN_TRUE;
    case 'f':
        return JSON_TOKEN_FALSE;
    case 'n':
        return JSON_TOKEN_NULL;
    default:
        if (c == '-' || (c >= '0' && c <= '9'))
            return JSON_TOKEN_NUMBER;
        tokenizer->error = "a value is missing";
        return JSON_TOKEN_NONE;
    }
}

/* Takes `c`, which is no white space. Gives no token for a comma, a colon or an error. */
static enum json_token_type begin_token(struct json_tokenizer *tokenizer, char c)
{
    uint8_t expected = tokenizer->expected;
    bool in_object = tokenizer->in_object[tokenizer->depth];

    if (c == (in_object ? '}' : ']') && (expected == EXPECT_COMMA || expected == EXPECT_FIRST_KEY ||
                                         expected == EXPECT_FIRST_VALUE)) {
        tokenizer->at++;
        tokenizer->partial.depth = --tokenizer->depth;
        tokenizer->expected = after_value(tokenizer);
        return in_object ? JSON_TOKEN_OBJECT_END : JSON_TOKEN_ARRAY_END;
    }
    if (expected <= EXPECT_FIRST_VALUE)
        return begin_value(tokenizer, c);
    if (expected <= EXPECT_FIRST_KEY && c == '"') {
        tokenizer->at++;
        tokenizer->expected = EXPECT_COLON;
        return JSON_TOKEN_KEY;
    }
    if ((expected == EXPECT_COLON && c == ':') || (expected == EXPECT_COMMA && c == ',')) {
        tokenizer->at++;
        tokenizer->expected = c == ',' && in_object ? EXPECT_KEY : EXPECT_VALUE;
    } else {
        tokenizer->error = expected == EXPECT_NOTHING ? "something follows the value"
                           : expected == EXPECT_COLON ? "a colon is missing"
                           : expected == EXPECT_COMMA ? "a comma or a closing bracket is missing"
                                                      : "a key is missing";
    }
    return JSON_TOKEN_NONE;
}

static enum json_step continue_token(struct json_tokenizer *tokenizer)
{
    switch (tokenizer->partial.type) {
    case JSON_TOKEN_KEY:
    case JSON_TOKEN_STRING:
        return continue_string(tokenizer);
    case JSON_TOKEN_NUMBER:
        return continue_number(tokenizer);
    case JSON_TOKEN_TRUE:
        return continue_word(tokenizer, "true");
    case JSON_TOKEN_FALSE:
        return continue_word(tokenizer, "false");
    case JSON_TOKEN_NULL:
        return continue_word(tokenizer, "null");
    default:
        return JSON_STEP_TOKEN;
    }
}

void json_tokenizer_feed(struct json_tokenizer *tokenizer, struct slice piece, bool last)
{
    tokenizer->base += tokenizer->at;
    tokenizer->at = 0;
    tokenizer->piece = piece;
    tokenizer->last = last;
}

enum json_step json_tokenizer_next(struct json_tokenizer *tokenizer, struct json_token *token)
{
    struct json_token *partial = &tokenizer->partial;

    while (!partial->type && !tokenizer->error) {
        if (tokenizer->at == tokenizer->piece.length)
            return tokenizer->last && tokenizer->expected == EXPECT_NOTHING
                       ? JSON_STEP_DONE
                       : out_of_input(tokenizer);
        char c = tokenizer->piece.data[tokenizer->at];
        if (c == ' ' || c == '\n' || c == '\t' || c == '\r') {
            tokenizer->at++;
            continue;
        }
        partial->start = json_tokenizer_offset(tokenizer);
        partial->depth = tokenizer->depth;
        tokenizer->state = 0;
        partial->type = begin_token(tokenizer, c);
    }
    enum json_step step = tokenizer->error ? JSON_STEP_ERROR : continue_token(tokenizer);
    if (step == JSON_STEP_TOKEN) {
        *token = (struct json_token){partial->type, partial->depth, partial->start,
                                     json_tokenizer_offset(tokenizer)};
        partial->type = JSON_TOKEN_NONE;
    }
    return step;
}

/* Encodings that keep untrusted bytes harmless where they are shown, and base64. Each appends. */
#pragma once

#include "common/buffer.h"

/* A JSON string with its quotes, in printable ASCII; invalid UTF-8 becomes U+FFFD. */
void text_json(struct buffer *out, struct slice bytes);

/* For a terminal: every byte outside printable ASCII becomes \xNN. */
void text_printable(struct buffer *out, struct slice bytes);

/* The same as a string, which the caller frees. */
char *text_printable_copy(struct slice bytes);

/* One word of a POSIX shell command, quoted only if it needs to be. */
void text_shell_word(struct buffer *out, struct slice bytes);

void text_hex(struct buffer *out, struct slice bytes);
void text_base64(struct buffer *out, struct slice bytes);

/* A new secret of TOKEN_DIGITS hex digits. On failure errno tells why. */
enum { TOKEN_DIGITS = 48 };
bool text_token(struct buffer *out);

/* The value of an Authorization field (RFC 7617), from the USER[:PASSWORD] of a URL. */
void text_basic_credentials(struct buffer *out, struct slice userinfo);
/* Padding is optional. On false, `out` may hold a part of the result. */
bool text_from_base64(struct buffer *out, struct slice text);
/* Decodes %XX; a % that is not followed by two hex digits stays. */
void text_from_percent(struct buffer *out, struct slice text);

/* The same for a name or a value of a form or a query, in which + is a space. */
void text_from_form(struct buffer *out, struct slice text);
/* Encodes all but the unreserved characters of RFC 3986. */
void text_percent(struct buffer *out, struct slice bytes);
/* The value of a hex digit, or -1. */
int text_hex_digit(char c);

/* A list of patterns: its entries do not depend on how its lines end, and a refusal has a cause. */
#include "tests/fuzz/fuzz.h"

#include "ctl/rules/host_list.h"

static bool collect(struct slice entry, void *entries, struct diag *diag)
{
    (void)diag;
    REQUIRE(entry.length && !memchr(entry.data, '\n', entry.length));
    buffer_append(entries, entry);
    buffer_append_byte(entries, '\n');
    return true;
}

static void fuzz(struct slice input)
{
    struct buffer entries = {0}, crlf = {0}, again = {0};
    struct diag diag = {0};
    bool read = list_each_in_file(input, collect, &entries, &diag), ascii = true;

    REQUIRE(read || (diag.text[0] && is_printable(slice_of(diag.text))));
    for (size_t i = 0; i < input.length; i++) {
        ascii &= input.data[i] != '\r' && input.data[i] && !(input.data[i] & 0x80);
        buffer_append(&crlf,
                      input.data[i] == '\n' ? SLICE("\r\n") : (struct slice){input.data + i, 1});
    }
    if (ascii) {
        REQUIRE(list_each_in_file(buffer_slice(&crlf), collect, &again, NULL) == read);
        REQUIRE(buffers_equal(&entries, &again));
    }
    buffer_free(&entries);
    buffer_free(&crlf);
    buffer_free(&again);
}

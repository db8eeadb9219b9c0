/* A JSON text: it reads as jansson reads it, and the same however it is split. */
#include "tests/fuzz/fuzz.h"

#include "tests/json_oracle.h"

static void fuzz(struct slice input)
{
    static const char *const keys[] = {"name", "id"};
    struct slice values[COUNT_OF(keys)];

    json_require_same_as_jansson(input);
    json_require_same_when_split(input, pick(input, input.length + 1), 1 + pick(input, 11));
    REQUIRE(!json_check(input, JSON_NESTING_MAX, NULL) || json_check(input, 0, NULL));
    if (!json_text_pick(input, keys, COUNT_OF(keys), values))
        REQUIRE(slice_equals(values[0], json_text_member(input, "name")));
}

/* Lock files. The input is a line with the file's name, and then its bytes. One that is read gives
 * a list that a rule accepts and finds again, and a refusal has a cause. */
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

#include "ctl/rules/lockfile.h"

static void require_usable(const struct lockfile *lock)
{
    json_t *options = must(json_pack("{s[]}", "locked")), *value;
    const char *key;

    json_object_foreach (lock->locked, key, value)
        json_array_append_new(json_object_get(options, "locked"), json_string(key));

    struct package_settings *settings = lock->registry->api.compile(options, NULL);

    REQUIRE(settings);
    json_object_foreach (lock->locked, key, value) {
        const char *at = strrchr(key, '@');

        REQUIRE(package_is_locked(lock->registry, settings, (struct slice){key, (size_t)(at - key)},
                                  slice_of(at + 1)));
    }
    package_settings_free(settings);
    json_decref(options);
}

static void fuzz(struct slice input)
{
    char *name = slice_dup(slice_split(&input, '\n'));
    struct lockfile lock = {.path = name, .locked = must(json_object())};
    struct diag diag = {.text = ""};

    if (lockfile_parse(&lock, input, &diag))
        require_usable(&lock);
    else
        REQUIRE(diag.text[0] && is_printable(slice_of(diag.text)));
    json_decref(lock.locked);
    free(name);
}

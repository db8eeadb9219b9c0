/* An agent's profile. A fault names the file, and the files of one that is accepted stay in the
 * home and can be filled in. */
#include "tests/fuzz/fuzz.h"

#include "ctl/agent/profile.h"
#include "ctl/agent/template.h"

static void check_setup(const struct profile_setup *setup, json_t *values)
{
    json_t *files = template_fill(setup->files, values), *content;
    const char *path;

    REQUIRE(!setup->files == !files);
    json_object_foreach (files, path, content)
        REQUIRE(*path && *path != '/' && strncmp(path, "../", 3) != 0 && !strstr(path, "/../"));
    json_decref(files);
}

static void fuzz(struct slice input)
{
    struct profile profile;
    struct diag diag;

    if (profile_parse(&profile, "mine.json", input, &diag)) {
        json_t *login = json_pack("{s{ss? ss?}}", "answer", "id_token", profile.summary, "scope",
                                  profile.install);
        json_t *values = template_login_values(login);

        REQUIRE(json_string_length(json_array_get(profile.command, 0)) > 0);
        check_setup(&profile.setup, NULL);
        for (size_t i = 0; i < profile.credential_count; i++)
            check_setup(&profile.credentials[i].setup, values);
        json_decref(values);
        json_decref(login);
    } else {
        REQUIRE(slice_starts_with(slice_of(diag.text), SLICE("mine.json: ")));
    }
    profile_free(&profile);
}

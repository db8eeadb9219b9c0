#include "tests/unit/bytes.h"

#include "api/pypi.h"

TEST(equal_python_versions_have_one_spelling)
{
    static const char *const cases[][2] = {
        {"1.0.0", "1"},
        {"V01.10", "1.10"},
        {"0.0", "0"},
        {"0!1", "1"},
        {"10!0.0", "10!0"},
        {"1.0-ALPHA.02", "1a2"},
        {"1c", "1rc0"},
        {"1.0preview1", "1rc1"},
        {"1.0-3", "1.post3"},
        {"1_rev_2", "1.post2"},
        {"1b1.r.dev", "1b1.post0.dev0"},
        {"2.0+CPU_x-y", "2+cpu.x.y"},
        {"1.*", NULL},
        {"1.", NULL},
        {"1+", NULL},
        {"1.0-py3", NULL},
        {"", NULL},
        {"1dev1a1", NULL},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer spelt = {0};

        assert_int_equal(pypi_spell_version(slice_of(cases[i][0]), &spelt), cases[i][1] != NULL);
        if (cases[i][1])
            assert_string_equal(buffer_text(&spelt), cases[i][1]);
        buffer_free(&spelt);
    }
}

TEST(a_path_gives_its_package_its_version_and_one_spelling)
{
    static const char *const cases[][3] = {
        {"npm", "/%40a%2Fb", "@a/b  /@a%2fb"},
        {"npm", "/@a%2fb/-/b-1.0.0-x.tgz", "@a/b 1.0.0-x /@a/b/-/b-1.0.0-x.tgz"},
        {"npm", "/@a/b/-/@a/b-1.0.0.tgz", "@a/b 1.0.0 /@a/b/-/@a/b-1.0.0.tgz"},
        {"npm", "/a-1.0.0/-/a-1.0.0-2.0.0.tgz", "a-1.0.0 2.0.0 /a-1.0.0/-/a-1.0.0-2.0.0.tgz"},
        {"npm", "/@a", NULL},
        {"npm", "/a/", NULL},
        {"npm", "/..", NULL},
        {"npm", "/a/-/b-1.0.0.tgz", NULL},
        {"pypi", "/simple/A__b.c/", "a-b-c  /simple/a-b-c/"},
        {"pypi", "/p/a-2-b-1.0-1.tar.gz", "a-2-b 1.0-1 /p/a-2-b-1.0-1.tar.gz"},
        {"pypi", "/+f/A_b-1+c-py3-none-any.whl.metadata",
         "a-b 1+c /+f/A_b-1%2Bc-py3-none-any.whl.metadata"},
        {"pypi", "/pypi/A/1.0/json", "a 1.0 /pypi/a/1.0/json"},
        {"pypi", "/simple/", NULL},
        {"pypi", "/%2e%2e/a-1.zip", NULL},
        {"pypi", "/p%2fq/a-1.zip", NULL},
        {"crates", "/3/s/syn", "syn  /3/s/syn"},
        {"crates", "/do/wn/download", "download  /do/wn/download"},
        {"crates", "/crates/Ab/Ab-1.0.0%2Bx.crate", "ab 1.0.0+x /crates/Ab/Ab-1.0.0%2Bx.crate"},
        {"crates", "/crates/1.0.0/download", "crates 1.0.0 /crates/1.0.0/download"},
        {"crates", "/crates/a/1.0.%30/download", NULL},
        {"crates", "/3/x/syn", NULL},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct api_request request = {.method = SLICE("GET"), .path = slice_of(cases[i][1])};
        struct package_request asked = {0};
        struct buffer seen = {0};

        if (package_request_read(package_registry_of(api_named(slice_of(cases[i][0]))), &request,
                                 &asked, NULL))
            buffer_printf(&seen, "%s %s %s", buffer_text(&asked.name), buffer_text(&asked.version),
                          buffer_text(&asked.path));
        assert_string_equal(buffer_text(&seen), cases[i][2] ? cases[i][2] : "");
        buffer_free(&seen);
        package_request_free(&asked);
    }
}

static struct objection weigh_by_bit(void *withheld, struct slice version, struct slice key)
{
    (void)key;
    return (struct objection){
        *(unsigned *)withheld >> (version.data[0] - '0') & 1 ? REASON_PACKAGE_TOO_NEW : REASON_NONE,
        1};
}

/* The versions are of different lengths, so that the text both shrinks and grows. */
TEST(any_choice_of_versions_leaves_just_the_others_in_an_npm_index)
{
    static const char *const versions[] = {"0.1000000.0", "1.0.0", "2.10.0", "3.0.0", "4.0.0"};

    for (unsigned withheld = 0; withheld < 1U << COUNT_OF(versions); withheld++) {
        struct index_filter filter = {.weigh = weigh_by_bit, .context = &withheld};
        json_t *expected = json_pack("{s{} s{}}", "dist-tags", "versions");
        struct buffer text = {0};

        buffer_append(&text, SLICE("{\"dist-tags\": {\"latest\": \"4.0.0\"}, \"versions\": { "));
        for (size_t i = 0; i < COUNT_OF(versions); i++) {
            buffer_printf(&text, "%s\"%s\" : %zu", i ? " ,\n" : "", versions[i], i);
            if (withheld >> i & 1)
                continue;
            json_object_set_new(json_object_get(expected, "versions"), versions[i],
                                json_integer((json_int_t)i));
            json_object_set_new(json_object_get(expected, "dist-tags"), "latest",
                                json_string(versions[i]));
        }
        buffer_append(&text, SLICE(" }}"));
        npm_registry.filter_index(&(struct package_index){buffer_slice(&text), SLICE("/a")},
                                  &filter);
        edits_apply(&filter.edits, &text);

        json_t *filtered = json_loads(buffer_text(&text), 0, NULL);

        assert_true(json_equal(filtered, expected));
        assert_int_equal(filter.nothing_left, withheld == 31);
        json_decref(filtered);
        json_decref(expected);
        index_filter_free(&filter);
        buffer_free(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_python_versions_have_one_spelling),
        cmocka_unit_test(a_path_gives_its_package_its_version_and_one_spelling),
        cmocka_unit_test(any_choice_of_versions_leaves_just_the_others_in_an_npm_index),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

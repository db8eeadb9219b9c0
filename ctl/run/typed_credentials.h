/* Finds the passwords and keys that are typed on a command line, by what stands before them. It is
 * a guess, which prefers hiding too much. */
#pragma once

#include "common/slice.h"

enum expected_word { EXPECT_ANYTHING, EXPECT_PASSWORD, EXPECT_USER_AND_PASSWORD, EXPECT_SETTING };

/* What the earlier arguments of one command say about the next. Start with a zeroed one. */
struct typed_credentials {
    enum expected_word expected;
    char options[16]; /* the letters that take a password in some program that was named */
};

/* Takes the next argument, which may be a whole script. Returns how many of its bytes come before
 * the first credential: all, if it has none. Where that ends would depend on a shell's quoting. */
size_t typed_credentials_find(struct typed_credentials *state, struct slice argument);

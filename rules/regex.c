#include "rules/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <pthread.h>
#include <stdlib.h>

/* A name is at most 253 bytes, so only exponential backtracking comes near these. */
enum { MATCH_STEPS_MAX = 100000, MATCH_HEAP_KIB_MAX = 1024 };

struct regex {
    pcre2_code *code;
    pcre2_match_context *limits;
};

static pthread_key_t scratch_key;

static void scratch_free(void *scratch)
{
    pcre2_match_data_free(scratch);
}

static void scratch_key_create(void)
{
    if (pthread_key_create(&scratch_key, scratch_free) != 0)
        abort();
}

/* PCRE2 keeps its backtracking frames in the match data, so a thread reuses one. */
static pcre2_match_data *thread_scratch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, scratch_key_create);
    pcre2_match_data *scratch = pthread_getspecific(scratch_key);
    if (!scratch) {
        scratch = must(pcre2_match_data_create(1, NULL));
        pthread_setspecific(scratch_key, scratch);
    }
    return scratch;
}

struct regex *regex_compile(struct slice text, struct diag *diag)
{
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)text.data, text.length,
                      PCRE2_ANCHORED | PCRE2_ENDANCHORED | PCRE2_CASELESS, &error, &offset, NULL);

    if (!code) {
        PCRE2_UCHAR cause[160];
        pcre2_get_error_message(error, cause, sizeof(cause));
        diag_set(diag, "bad regular expression: %s, at offset %zu", (char *)cause, offset);
        return NULL;
    }
    struct regex *regex = xmalloc(sizeof(*regex));
    regex->code = code;
    regex->limits = must(pcre2_match_context_create(NULL));
    pcre2_set_match_limit(regex->limits, MATCH_STEPS_MAX);
    pcre2_set_heap_limit(regex->limits, MATCH_HEAP_KIB_MAX);
    return regex;
}

void regex_free(struct regex *regex)
{
    if (!regex)
        return;
    pcre2_code_free(regex->code);
    pcre2_match_context_free(regex->limits);
    free(regex);
}

enum match regex_match(const struct regex *regex, struct slice name)
{
    int result = pcre2_match(regex->code, (PCRE2_SPTR)name.data, name.length, 0, 0,
                             thread_scratch(), regex->limits);

    if (result >= 0)
        return MATCH_YES;
    return result == PCRE2_ERROR_NOMATCH ? MATCH_NO : MATCH_UNKNOWN;
}

/* Requests for tokens and their answers, AWS's Authorization field, and what a command prints. */
#include "tests/fuzz/fuzz.h"

#include "tests/unit/secrets/credential_properties.h"

static void fuzz(struct slice input)
{
    static const struct secrets *secrets;

    if (!secrets)
        secrets = login_and_aws_keys();
    check_credential_text(secrets, input);
}

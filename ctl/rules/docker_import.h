/* Translates the proxy-config.json of Docker's sandboxes into a policy. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

bool docker_recognise(const json_t *json);

/* `json` is `text`, parsed. Appends a sentence to the array `stricter` for each place where the
 * policy lets less through than Docker would. */
json_t *docker_translate(struct slice text, json_t *json, json_t *stricter, struct diag *diag);

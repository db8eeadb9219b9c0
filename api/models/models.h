/* The APIs of Anthropic, OpenAI and Gemini, and of the servers that speak one of them. An action's
 * `details` are a struct model_request. */
#pragma once

#include "api/api.h"
#include "api/models/request.h"

enum { MODEL_NAME };
enum { MODEL_REQUEST_MAX = 32 << 20 };

extern const struct api anthropic_api, openai_api, gemini_api;

/* The settings of a rule that has one of these. */
struct model_settings {
    unsigned provider_tools; /* a set */
};

bool api_is_model(const struct api *api);

/* The providers' own hosts, by index until it returns NULL. */
const char *provider_host_at(size_t index);
/* The set of APIs that a host is known to speak, and of those the ones that claim a request. */
unsigned provider_apis(struct slice host);
unsigned provider_apis_claiming(struct slice host, struct slice method, struct slice path);
/* For a request to a provider's own host that none claims: whether it is known to cost nothing. */
bool provider_call_is_free(const struct api_request *request);

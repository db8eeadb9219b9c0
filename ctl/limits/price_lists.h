/* Reads the public lists of prices: pydantic's genai-prices, models.dev and LiteLLM's. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

/* Returns entries by model, as prices.json has them. A model that several providers offer gets its
 * maker's price, or else the highest. NULL if `list` is none of the three, has no price, or has
 * text for a number. */
json_t *price_list_read(json_t *list, int64_t now_ms, struct diag *diag);
